import os

# Tests run side by side, and threads that share a core wait for each other.
for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[variable] = "1"
# A kernel that gives way to PyTorch fails the test, in a subprocess too.
os.environ["PYTHONWARNINGS"] = "error:pcssl's Triton kernel"

import gc  # noqa: E402
import logging  # noqa: E402
import runpy  # noqa: E402
from pathlib import Path  # noqa: E402

import pytest  # noqa: E402
from support import ROOT, TINY  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["PCSSL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Training collects garbage after each stage, and would walk all imported modules each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("PCSSL_TEST_DATA", ROOT.parent / "shared"))
    if not (folder / "golden").is_dir():
        pytest.skip(f"no goldens or real data at {folder}; set PCSSL_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def published(shared):
    """Case name to a state dict in the authors' format."""
    return runpy.run_path(str(shared / "golden" / "make_checkpoint.py"))["checkpoint"]


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """The folder of an unbroken run of both stages. Tests only read it."""
    from pcssl.apis import train

    folder = tmp_path_factory.mktemp("tiny") / "run"
    train(TINY, work_dir=folder)
    return folder


@pytest.fixture
def log(caplog):
    logger = logging.getLogger("pcssl")
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)


@pytest.fixture
def no_report(monkeypatch):
    """For tests of training, in which drawing would take most of the time."""
    monkeypatch.setattr("pcssl.engine.experiment.run.report_run", lambda *args: None)


@pytest.fixture
def on_disk(monkeypatch):
    """Small arrays are treated as those of a very large scan are."""
    for name, value in {"MOST_ROWS": 500, "CHUNK": 333, "_RESIDENT": -(2**40)}.items():
        monkeypatch.setattr(f"pcssl.runtime.spill.{name}", value)
    monkeypatch.setattr("pcssl.io.las._POINTS_AT_ONCE", 777)
