"""Compile kernels with numba, and cache their machine code on disk. No other package imports numba.

A kernel is a function over flat arrays. It releases the GIL and never allocates: the caller passes every buffer, which
avoids the reference counting that would otherwise dominate both compile time and run time.

    @kernel
    def _fill_squares(values: Int64Array, squares: Int64Array) -> None:
        for index in range(len(values)):
            squares[index] = values[index] ** 2

A kernel must write only to output and scratch buffers that its caller allocated, and must not use a negative index.
Nothing checks the former. `NUMBA_BOUNDSCHECK=1` checks every index.

There are two ways to compile the same kernels, with equal results. The modules `dispatcher`, `compiler` and `lowering`
replace private parts of numba, which makes compilation four times as fast and a large run a fifth faster. They are
imported only on the `TESTED_VERSIONS`. Any other version, or `MATCHER_PLAIN_JIT=1`, selects `numba.njit`.
"""

import functools
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from matcher.runtime.resources import PACKAGE_DIRECTORY, find_cache_directory, hash_files

__all__ = ["find_cache_directory", "kernel", "kernel_helper", "prefetch_element", "set_first_compile_hook"]

Function = TypeVar("Function", bound=Callable[..., Any])

# Add a version once the test suite passes with it listed here.
TESTED_VERSIONS = ("0.62.", "0.63.", "0.64.", "0.65.", "0.66.", "0.67.", "0.68.")
USES_CUSTOM_PIPELINE = numba.__version__.startswith(TESTED_VERSIONS) and os.environ.get("MATCHER_PLAIN_JIT") != "1"

# `_nrt` turns off reference counting.
_COMPILE_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

_logger = logging.getLogger("matcher")
_kernels: list[Any] = []
_helpers: list[Any] = []
_first_compile_hooks: list[Callable[[], object]] = []


def kernel(function: Function) -> Function:
    """Compile, on first use, a function that Python calls. The machine code is cached on disk."""
    compiled = create_kernel(function, _COMPILE_OPTIONS) if USES_CUSTOM_PIPELINE else _create_plain_kernel(function)
    _kernels.append(compiled)
    return cast(Function, compiled)


def kernel_helper(function: Function) -> Function:
    """Compile a function that only kernels call. It is cached as part of each caller."""
    if USES_CUSTOM_PIPELINE:
        _helpers.append(create_helper(function, _COMPILE_OPTIONS))
    else:
        _helpers.append(numba.njit(function, **_COMPILE_OPTIONS))
    return cast(Function, _helpers[-1])


def set_first_compile_hook(hook: Callable[[], object]) -> None:
    """Call `hook` at this process's first cache miss, before compilation starts."""
    _first_compile_hooks[:] = [hook]


if USES_CUSTOM_PIPELINE:
    from matcher.runtime.jit.dispatcher import create_helper, create_kernel
    from matcher.runtime.jit.lowering import prefetch_element
else:

    @kernel_helper
    def prefetch_element(array: Any, index: int) -> None:
        """A prefetch is only a hint to the CPU, so it can be omitted."""


def _create_plain_kernel(function: Callable[..., Any]) -> Any:
    directory = _find_plain_cache_directory()
    # numba reads this setting when it decorates a function. Other libraries' functions keep their own directory.
    original_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(directory)
    try:
        return numba.njit(function, cache=directory is not None, **_COMPILE_OPTIONS)
    finally:
        numba.config.CACHE_DIR = original_directory


@functools.cache
def _find_plain_cache_directory() -> Path | None:
    """Return a directory for this version of the source. numba's cache misses a change to a helper in another file."""
    parent = find_cache_directory()
    source_hash = hash_files(PACKAGE_DIRECTORY, ["**/*.py"]).hex()[:16]
    return parent and parent / f"plain-{source_hash}-{numba.config.BOUNDSCHECK}"


@functools.cache
def _report_first_compile() -> None:
    _logger.warning("Compiling kernels for this machine. Later runs load them from a cache.")
    for hook in _first_compile_hooks:
        hook()


def _estimate_progress() -> float:
    """The largest kernel advances only by its helpers, and the helpers of a cached kernel are never compiled."""
    kernel_fraction, helper_fraction = (
        sum(bool(function.signatures) for function in group) / len(group) for group in (_kernels, _helpers or _kernels)
    )
    return 1 - (1 - kernel_fraction) * (1 - helper_fraction)


class _CompileListener(event.Listener):
    """Reports cache misses. On a terminal, a bar shows how many of the imported functions are ready."""

    _progress_bar: Any = None

    def on_start(self, compile_event: Any) -> None:
        if compile_event.data["dispatcher"] not in _kernels:
            return
        _report_first_compile()
        if sys.stderr is not None and sys.stderr.isatty() and _logger.isEnabledFor(logging.WARNING):
            from tqdm import tqdm

            bar_format = "compile   {percentage:3.0f}% {bar}"
            self._progress_bar = tqdm(initial=_estimate_progress(), total=1, leave=False, bar_format=bar_format)

    def on_end(self, compile_event: Any) -> None:
        if self._progress_bar is None:
            return
        self._progress_bar.update(_estimate_progress() - self._progress_bar.n)
        if compile_event.data["dispatcher"] in _kernels:
            self._progress_bar.close()
            self._progress_bar = None


event.register("numba:compile", _CompileListener())
