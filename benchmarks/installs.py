"""Install the last commit from a wheel and from a git URL, each into a new environment, and use it.

In an empty folder each runs the quickstart, and a config that inherits a shipped one.
Needs git, 7 GB of temporary disk, and 10 minutes.
"""

import argparse
import subprocess
import sys
import time
import venv
from pathlib import Path
from tempfile import TemporaryDirectory

URL = f"git+{Path(__file__).resolve().parents[1].as_uri()}"
CONFIG = """
_base_ = "{{$PCSSL_CONFIGS:}}/classification/quickstart.py"
train_cfg = dict(max_epochs=1)
"""
KINDS = ["wheel", "git"]
TOP_LEVEL = """
from importlib.metadata import files
print(*sorted({path.parts[0] for path in files("pcssl")} - {".."}))
"""


def run(folder: Path, *command: str | Path) -> str:
    done = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout.strip()


def build_wheel(scratch: Path, tools: Path) -> str:
    run(scratch, tools / "pip", "wheel", "--quiet", "--no-deps", URL)
    return str(next(scratch.glob("*.whl")))


def check(kind: str, scratch: Path) -> None:
    empty, tools = scratch / "empty", scratch / "env" / "bin"
    empty.mkdir()
    venv.create(tools.parent, with_pip=True)
    source = build_wheel(scratch, tools) if kind == "wheel" else URL
    run(scratch, tools / "pip", "install", "--quiet", source)
    names = run(empty, tools / "python", "-c", TOP_LEVEL).split()
    if stray := [name for name in names if name != "pcssl" and not name.endswith(".dist-info")]:
        sys.exit(f"The {kind} installs {stray} beside pcssl.")

    started = time.monotonic()
    run(empty, tools / "pcssl", "train", "pointsd/quickstart", "--work-dir", "quick")
    scores = " ".join((empty / "quick" / "metrics.json").read_text().split())
    print(f"{kind}: installs {names}; quickstart in {time.monotonic() - started:.0f} s: {scores}")
    (empty / "mine.py").write_text(CONFIG)
    last = run(empty, tools / "pcssl", "train", "mine.py", "--pretrained", "quick/final.pth")
    print(f"{kind}: mine.py: {last.splitlines()[-1]}")
    last = run(empty, tools / "pcssl", "export", "quick/final.pth", "quick.onnx")
    print(f"{kind}: {last.splitlines()[-1]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=KINDS)
    only = parser.parse_args().only
    for kind in [only] if only else KINDS:
        with TemporaryDirectory() as scratch:
            check(kind, Path(scratch))


if __name__ == "__main__":
    main()
