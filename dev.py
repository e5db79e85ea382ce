"""Run nox with these arguments, first installing it in .nox/runner if need be. Needs only Python."""

import os
import subprocess
import sys
import venv
from pathlib import Path

root = Path(__file__).resolve().parent
home = root / ".nox" / "runner"
python = home / ("Scripts" if os.name == "nt" else "bin") / "python"
ready = home / "ready"

if not ready.exists():
    venv.create(home, clear=True, with_pip=True, symlinks=os.name != "nt")
    subprocess.run([python, "-m", "pip", "install", "--quiet", "nox"], check=True)
    ready.touch()
sys.exit(subprocess.run([python, "-m", "nox", *sys.argv[1:]], cwd=root).returncode)
