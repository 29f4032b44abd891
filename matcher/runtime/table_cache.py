"""Read the built-in tables, and cache on disk what is compiled from them, since building that dominates a small run.

An entry is a pickle in the directory of the compiled kernels, which only its owner can write. Each installation has one
file for each function and arguments, and replaces it when a rule file, the source or a library changes.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.csv

from matcher.runtime.resources import (
    PACKAGE_DIRECTORY,
    RULES_DIRECTORY,
    find_cache_directory,
    hash_files,
    write_cache_file,
)

Function = TypeVar("Function", bound=Callable[..., Any])

# All the code that a cached function may call.
_SOURCE_PATTERNS = ("names/**/*.py", "runtime/*.py", "resolution/groups/knowledge.py")


def read_builtin_table(file_name: str, **column_types: pa.DataType) -> pa.Table:
    """Read a gzipped CSV file in `rules/`. Only an empty cell is null."""
    return pyarrow.csv.read_csv(
        pa.input_stream(pa.py_buffer((RULES_DIRECTORY / file_name).read_bytes()), compression="gzip"),
        read_options=pyarrow.csv.ReadOptions(use_threads=False),
        convert_options=pyarrow.csv.ConvertOptions(
            column_types=column_types, strings_can_be_null=True, null_values=[""]
        ),
    )


@functools.cache
def _hash_environment() -> bytes:
    versions = f"{sys.version} {np.__version__} {pa.__version__}"
    return hash_files(PACKAGE_DIRECTORY, _SOURCE_PATTERNS) + versions.encode()


def cache_on_disk(*rule_file_patterns: str) -> Callable[[Function], Function]:
    """Cache a function of a few positional flags that reads only the rule files that match a pattern."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def load_or_build(*arguments: bool) -> Any:
            directory = find_cache_directory()
            if directory is None:
                return function(*arguments)
            entry_hash = hashlib.sha256(f"{PACKAGE_DIRECTORY!r} {arguments}".encode()).hexdigest()
            path = directory / f"{function.__name__}-{entry_hash[:32]}.pickle"
            key = _hash_environment() + hash_files(RULES_DIRECTORY, rule_file_patterns)
            # Unpickling can raise any exception, and building the table again recovers from all of them.
            with contextlib.suppress(Exception), path.open("rb") as file:
                if file.read(len(key)) == key:
                    return pickle.load(file)
            table = function(*arguments)
            write_cache_file(path, key + pickle.dumps(table))
            return table

        return cast(Function, load_or_build)

    return decorate
