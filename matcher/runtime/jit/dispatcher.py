"""Dispatch calls to kernels, and cache their machine code under a hash of its content.

numba's own cache is keyed by one source file, so it misses a change to a helper or constant in another. Here the key is
a fingerprint of the kernel's bytecode and of everything that it reads. Read-only and writable arrays share one compiled
version, so numba does not reject a write to a read-only array.
"""

import contextlib
import enum
import functools
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import serialize, types
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher, OmittedArg
from numba.core.registry import CPUDispatcher

from matcher.runtime.jit import compiler, lowering
from matcher.runtime.resources import find_cache_directory, write_cache_file

_VERSIONED_PACKAGES = ("numba", "numpy", "math")  # identified in a cache key by version, not by content
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def create_kernel(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return _Kernel(function, targetoptions=options | {"nopython": True}, pipeline_class=compiler.KernelCompiler)


def create_helper(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    options = options | {"nopython": True, "no_cpython_wrapper": True}
    return _KernelHelper(function, targetoptions=options, pipeline_class=compiler.KernelCompiler)


@functools.cache
def compute_fingerprint(dispatcher: Any) -> str:
    """Hash the bytecode of a kernel or helper and, transitively, every constant and helper that it reads.

    The source path, line numbers and modification time have no effect. Helpers must not be recursive.
    """
    function = dispatcher.py_func
    names = sorted(set(_iterate_names(function.__code__)))
    inputs = (
        function.__module__,
        function.__qualname__,
        tuple(dispatcher.targetoptions.items()),
        function.__code__,
        function.__defaults__,
        tuple(cell.cell_contents for cell in function.__closure__ or ()),
        tuple((name, function.__globals__[name]) for name in names if name in function.__globals__),
    )
    return hashlib.sha256(repr(_describe_value(inputs, names)).encode()).hexdigest()


@functools.cache
def _hash_compiler_source() -> str:
    return hashlib.sha256("".join(map(inspect.getsource, (compiler, lowering))).encode()).hexdigest()


def _iterate_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names in `code` and in its nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)


def _describe_value(value: Any, attribute_names: list[str]) -> object:
    """Return a description whose repr is the same in every process."""
    if value is None or isinstance(value, int | float | complex | str | bytes | np.generic | np.dtype | enum.Enum):
        return repr(value)
    if isinstance(value, tuple):
        return getattr(value, "_fields", None), [_describe_value(item, attribute_names) for item in value]
    if isinstance(value, Dispatcher):
        return compute_fingerprint(value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return repr(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    if isinstance(value, CodeType):
        constants = _describe_value(value.co_consts, attribute_names)
        return value.co_code, value.co_names, value.co_varnames, value.co_exceptiontable, constants
    if isinstance(value, ModuleType) and value.__name__.partition(".")[0] not in _VERSIONED_PACKAGES:
        # Each name is followed once, because modules can refer to each other.
        return [
            (name, _describe_value(vars(value)[name], [other for other in attribute_names if other != name]))
            for name in attribute_names
            if name in vars(value)
        ]
    if isinstance(value, enum.EnumMeta):
        return repr(dict(value.__members__))
    name = getattr(value, "__name__", type(value).__name__)
    return name, getattr(value, "_fields", None), getattr(value, "_field_defaults", None)


def _describe_type(numba_type: Any) -> object:
    """Like `str`, but with the class and field names of named tuples, which numba's own type names omit."""
    if not isinstance(numba_type, types.BaseTuple):
        return str(numba_type)
    tuple_class = getattr(numba_type, "instance_class", tuple)
    item_types = [_describe_type(item_type) for item_type in numba_type]
    return repr(tuple_class), getattr(tuple_class, "_fields", None), item_types


def _to_writable_type(numba_type: Any) -> Any:
    if isinstance(numba_type, types.Array):
        return numba_type.copy(readonly=False)
    if isinstance(numba_type, types.BaseTuple):
        item_types = [_to_writable_type(item_type) for item_type in numba_type]
        return types.BaseTuple.from_types(item_types, getattr(numba_type, "instance_class", None))
    return numba_type


class _ContentAddressedCache(NullCache):
    """One checksummed file for each kernel and signature, named by a hash of all that determines its machine code.

    There is no index and files are renamed atomically, so concurrent processes and installations can share a directory.
    """

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    def _find_path(self, signature: Any) -> Path | None:
        directory = find_cache_directory()
        if directory is None:
            return None
        key = (
            compute_fingerprint(self._dispatcher),
            _hash_compiler_source(),
            [_describe_type(argument_type) for argument_type in signature],
            self._dispatcher.targetctx.codegen().magic_tuple(),  # OS, CPU model and CPU features
            (sys.implementation.cache_tag, getattr(sys, "abiflags", ""), numba.__version__, np.__version__),
            (numba.config.BOUNDSCHECK, repr(numba.config.OPT)),
        )
        return directory / f"{self._dispatcher.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.bin"

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # numba would refresh `target_context` here, which takes a seventh of a small run. Only compiling needs it.
        if path := self._find_path(signature):
            # Unpickling can raise any exception, and compiling again recovers from all of them.
            with contextlib.suppress(Exception):
                content = path.read_bytes()
                payload = content[_CHECKSUM_SIZE:]
                # LLVM aborts the process on corrupt object code, so verify it first.
                if hashlib.sha256(payload).digest() == content[:_CHECKSUM_SIZE]:
                    return CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        path = self._find_path(signature)
        if path is None or result.library.has_dynamic_globals:  # such code contains this process's addresses
            return
        payload = serialize.dumps(result._reduce())
        write_cache_file(path, hashlib.sha256(payload).digest() + payload)


class _Kernel(CPUDispatcher):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._cache = _ContentAddressedCache(self)
        self._read_only_signatures: set[tuple[Any, ...]] = set()

    def typeof_pyval(self, value: Any) -> Any:
        return _to_writable_type(super().typeof_pyval(value))

    def _compile_for_args(self, *args: Any) -> Any:
        """Compile for writable arrays, and dispatch the actual argument types to the same machine code."""
        with global_compiler_lock:
            entry_point = super()._compile_for_args(*args)
            get_actual_type = super().typeof_pyval
            signature = tuple(
                types.Omitted(arg.value) if isinstance(arg, OmittedArg) else get_actual_type(arg) for arg in args
            )
            if signature not in self.overloads and signature not in self._read_only_signatures:
                self._read_only_signatures.add(signature)
                self._insert([argument_type._code for argument_type in signature], entry_point, False)
        return entry_point


class _KernelHelper(CPUDispatcher):
    def add_overload(self, result: Any) -> None:
        # A helper has no entry point for Python calls.
        self.overloads[tuple(result.signature.args)] = result

    def get_call_template(self, args: Any, kwargs: Any) -> Any:
        # numba would otherwise compile one version for each literal argument value.
        return super().get_call_template(tuple(map(types.unliteral, args)), kwargs)
