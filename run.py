"""Set up .venv, then dedupe the sample or run the tests. Needs only Python.

python run.py sample [options for matcher dedupe]
python run.py test [options for pytest]

`test` leaves out the tests marked slow, browser or spark. Add `-m ""` to run them all, or `-n 0` to use one process.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
MIN_PYTHON = (3, 11)
QUICK_TIER = ["-m", "not (slow or browser or spark)"]
# Each worker compiles the kernels on a first run, so more than a few gain nothing.
WORKER_OPTIONS = ["-n", "auto", "--maxprocesses=4", "--dist=loadgroup"]
# What each command installs, and the module that it then runs.
COMMANDS = {
    "sample": (".", ["matcher", "dedupe", "sample_data/vendors.csv", "-o", "deduped.csv"]),
    "test": (".[test]", ["pytest", *WORKER_OPTIONS, *QUICK_TIER]),
}


def install_checkout(requirement: str) -> None:
    """Install the checkout into .venv, unless that is done already for this directory and these dependencies."""
    state = os.fsencode(ROOT) + requirement.encode() + (ROOT / "pyproject.toml").read_bytes()
    marker_file = VENV / f"installed-{hashlib.sha256(state).hexdigest()[:12]}"
    if marker_file.exists() and PYTHON.exists():
        return
    print("Installing into .venv; the first time takes a minute or two.", file=sys.stderr, flush=True)
    subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
    pip = [PYTHON, "-m", "pip", "--disable-pip-version-check", "--quiet"]
    subprocess.run([*pip, "install", "--editable", requirement], cwd=ROOT, check=True)
    marker_file.touch()


def main() -> int:
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    if sys.version_info < MIN_PYTHON:
        sys.exit("matcher needs Python {}.{} or newer.".format(*MIN_PYTHON))
    requirement, command = COMMANDS[sys.argv[1]]
    try:
        install_checkout(requirement)
    except subprocess.CalledProcessError:
        sys.exit("Setting up .venv failed; the lines above say why.")
    environment = {**os.environ, "PATH": f"{PYTHON.parent}{os.pathsep}{os.environ.get('PATH', '')}"}
    return subprocess.run([PYTHON, "-m", *command, *sys.argv[2:]], cwd=ROOT, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
