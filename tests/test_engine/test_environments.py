"""Beside other MMEngine projects, without a compiler, and without a cache that can be written."""

import errno
import subprocess
import sysconfig

import numpy as np
import pytest
from mmengine import DefaultScope, registry
from scans import SMALL, write_classes
from scenes import FOLDER, write_scans
from support import CLASSIFY, PLAIN, assert_same_run

import pcssl
from pcssl import apis
from pcssl.runtime import cache
from pcssl.runtime.jit import cpu_kernel

pytestmark = pytest.mark.usefixtures("no_report")
# As importing another OpenMMLab project makes them.
OTHERS = [
    registry.Registry(parent.name, parent=parent, scope="other_project")
    for parent in (registry.MODELS, registry.DATASETS, registry.TRANSFORMS, registry.HOOKS)
]


@pytest.mark.parametrize("scope", ["other_project", "mmengine", None])
def test_the_apis_work_in_any_scope_and_leave_it_active(tmp_path, monkeypatch, scope):
    monkeypatch.setattr(DefaultScope, "_instance_dict", type(DefaultScope._instance_dict)())
    if scope:
        registry.init_default_scope(scope)
    metrics = apis.train(CLASSIFY, work_dir=tmp_path / "run")
    final = tmp_path / "run/final.pth"
    assert apis.test(CLASSIFY, final, work_dir=tmp_path / "test") == metrics
    assert pcssl.load_encoder(final).embed(np.random.default_rng(0).random((50, 3))).shape[0] == 1
    active = DefaultScope.get_current_instance()
    assert (active and active.scope_name) == scope


def test_training_asks_for_no_compiler(tmp_path, monkeypatch):
    def missing(*args, **kwargs):
        raise FileNotFoundError("no compiler")

    original = sysconfig.get_config_var
    # Python on Windows names no compiler, and MMEngine then looks for Visual C++.
    monkeypatch.setattr(
        sysconfig, "get_config_var", lambda key: None if key == "CC" else original(key)
    )
    monkeypatch.setattr(subprocess, "check_output", missing)
    apis.train(PLAIN, work_dir=tmp_path)
    (log,) = tmp_path.glob("main/*/*.log")
    assert "PyTorch" in log.read_text()


@pytest.mark.parametrize(
    ("recipe", "write", "options"),
    [
        ("classification/folder", write_classes, SMALL | {"train_cfg.max_epochs": 1}),
        ("semantic_segmentation/folder", write_scans, FOLDER),
    ],
)
def test_an_unusable_cache_changes_no_result(tmp_path, monkeypatch, log, recipe, write, options):
    run = dict(data=write(tmp_path / "data"), cfg_options=options | {"explain": False})
    apis.train(recipe, work_dir=tmp_path / "usual", **run)
    (tmp_path / "file").touch()
    monkeypatch.setenv("PCSSL_CACHE", str(tmp_path / "file/cache"))
    apis.train(recipe, work_dir=tmp_path / "without", **run)
    assert_same_run(tmp_path / "without", tmp_path / "usual")
    assert log.text.count("set PCSSL_CACHE") == 1


def test_a_read_only_cache_is_still_read(tmp_path, monkeypatch):
    monkeypatch.setenv("PCSSL_CACHE", str(tmp_path))
    cache.store_arrays("old", {"value": np.array(1)})
    original = cache.atomic_write

    def refusing(path, **options):
        if path.is_relative_to(tmp_path):
            raise PermissionError(errno.EACCES, "Permission denied")
        return original(path, **options)

    monkeypatch.setattr(cache, "atomic_write", refusing)
    cache.store_arrays("new", {"value": np.array(2)})
    assert [cache.load_arrays(key)["value"] for key in ("old", "new")] == [1, 2]


def test_a_kernel_compiles_where_numba_can_store_nothing(monkeypatch):
    def read_only(locator):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", read_only)
    assert cpu_kernel(lambda value: value + 1)(1) == 2
