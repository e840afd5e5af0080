"""Run import-linter on the installed layout, the only one in which it can see `projects/`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

checkout = Path(__file__).resolve().parents[1]
with TemporaryDirectory() as staged:
    shutil.copytree(checkout / "pcssl", Path(staged, "pcssl"))
    shutil.copytree(checkout / "projects", Path(staged, "pcssl", "projects"))
    linter = Path(sys.executable).with_name("lint-imports")
    command = [str(linter), "--no-cache", str(checkout / "pyproject.toml")]
    code = subprocess.call(command, cwd=staged, env={**os.environ, "PYTHONPATH": staged})
sys.exit(code)
