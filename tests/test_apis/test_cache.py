import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from scans import write_classes
from support import python, refusal

from pcssl import apis, io
from pcssl.cli import main
from pcssl.runtime import cache, cache_limit

MEGABYTE = {"values": np.zeros(10**6, np.uint8)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PCSSL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def kept(folder):
    return sorted(path.stem for path in folder.glob("*/*.npz"))


def test_the_least_recently_used_go_first_and_those_in_use_only_at_the_end(folder, monkeypatch):
    for age, key in enumerate(["aa", "bb", "cc", "dd"]):
        cache.store_arrays(key, MEGABYTE)
        os.utime(next(folder.glob(f"{key}/*")), (age, age))
    cache.load_arrays("aa")
    monkeypatch.setenv("PCSSL_CACHE_LIMIT", "0.0035")
    cache.store_arrays("ee", MEGABYTE)
    assert kept(folder) == ["aa", "dd", "ee"]
    for key in ("f0", "f1", "f2", "f3"):
        cache.store_arrays(key, MEGABYTE)
    assert kept(folder) == ["aa", "ee", "f0", "f1", "f2", "f3"]
    result = python("-c", "from pcssl.runtime.cache import *; store_arrays('00', {'a': [1]})")
    assert result.returncode == 0 and apis.cache().size <= 3.5e6 and "00" in kept(folder)


def test_touching_files_adds_nothing_but_changing_one_does():
    write_classes(Path("data"))
    io.write(large := Path("data/rod/large.ply"), np.random.default_rng(0).random((20_000, 3)))
    apis.inspect("data")
    before = apis.cache()
    for path in Path("data").glob("*/*"):
        path.touch()
    apis.inspect("data")
    assert apis.cache() == before and before.entries > 16
    status, fingerprint = large.stat(), cache.file_fingerprint(large)
    large.write_bytes(large.read_bytes()[:-4] + b"\0\0\0\x3f")
    os.utime(large, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert cache.file_fingerprint(large) != fingerprint


def test_clearing_spares_models_and_the_records_of_outputs(folder, capsys):
    cache.store_arrays("aa", MEGABYTE)
    io.write("a.csv", np.random.default_rng(0).random((50, 3)))
    apis.process("a.csv", "b.csv", normals=True)
    shutil.copytree(folder / "aa", folder / "models/aa")
    assert main(["cache"]) == 0 and "1 entries" in capsys.readouterr().out
    assert main(["cache", "--clear"]) == 0 and not cache_limit.entries(folder)
    assert (folder / "models/aa/aa.npz").exists()
    apis.process("a.csv", "b.csv", normals=True)  # which needs no --overwrite


def test_a_limit_that_is_no_number_is_refused(monkeypatch, capsys):
    monkeypatch.setenv("PCSSL_CACHE_LIMIT", "20G")
    assert "number of GB" in refusal(capsys, "cache")


def test_mapped_arrays_are_the_stored_ones_and_writing_to_them_changes_no_file():
    arrays = {
        "a": np.arange(7, dtype="u1"),
        "odd name": np.eye(3, dtype="f2"),
        "c": np.ones((0, 3)),
    }
    cache.store_arrays("ab", arrays)
    for _ in range(3):
        np.testing.assert_equal(mapped := cache.map_arrays("ab"), arrays)
        mapped["a"][:] = 0
