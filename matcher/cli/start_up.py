"""Shorten the first run with a subprocess, which the library itself must not start."""

import atexit
import subprocess
import sys

from matcher.runtime.jit import find_cache_directory
from matcher.runtime.parallel import count_usable_cores


def start_background_compilation() -> None:
    """numba compiles on one core, so a second process compiles the later stages."""
    if find_cache_directory() and count_usable_cores() > 1:
        # -P prevents a directory named "matcher" in the working directory from shadowing this package.
        command = [sys.executable, "-P", "-m", "matcher.cli.precompile"]
        devnull = subprocess.DEVNULL
        atexit.register(subprocess.Popen(command, stdin=devnull, stdout=devnull, stderr=devnull).terminate)
