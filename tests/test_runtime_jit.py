"""The kernel cache and the dispatch of read-only arrays, which rely on numba internals."""

import os
import subprocess
import sys
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pytest

import matcher
from matcher.runtime import jit
from matcher.runtime.jit import prefetch_element

if not jit.USES_CUSTOM_PIPELINE:
    pytest.skip("plain njit is in use", allow_module_level=True)

from matcher.runtime.jit import dispatcher


class Operands(NamedTuple):
    values: np.ndarray
    structs: np.ndarray


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(dispatcher, "find_cache_directory", lambda: tmp_path)
    return tmp_path


def define_kernel(body, filename="kernels.py", **constants):
    namespace = {"__name__": __name__, "kernel_helper": jit.kernel_helper, "np": np, **constants}
    exec(compile(body, filename, "exec"), namespace)
    return jit.kernel(namespace["compute"])


def create_module(**attributes):
    module = ModuleType("flags")
    vars(module).update(attributes)
    return module


def create_helper(offset):
    return jit.kernel_helper(lambda: offset)


def create_pair_class(*field_names):
    return NamedTuple("Pair", [(name, int) for name in field_names])


@pytest.mark.parametrize(
    ("expression", "create_constant"),
    [
        ("CONSTANT", int),
        ("CONSTANT", np.float32),
        ("CONSTANT[1][0]", lambda value: (0, (value,))),
        ("CONSTANT[1000]", lambda value: np.where(np.arange(2000) == 1000, value, 0)),
        ("CONSTANT[0][1000]", lambda value: (np.where(np.arange(2000) == 1000, value, 0),)),
        ("CONSTANT.FLAG", lambda value: create_module(FLAG=value)),
        ("CONSTANT.flags.FLAG", lambda value: create_module(flags=create_module(FLAG=value))),
        ("CONSTANT.type(1)", lambda value: np.dtype(f"i{value}")),
        ("CONSTANT(1)", lambda value: [np.int8, np.int16][value - 1]),
        ("CONSTANT(1, 2).left", lambda value: create_pair_class(*["left", "right"][:: 3 - 2 * value])),
        ("(lambda: CONSTANT)()", int),
        ("CONSTANT()", create_helper),
        ("CONSTANT.helper()", lambda value: create_module(helper=create_helper(value))),
        ("read_constant()", int),
    ],
)
def test_fingerprint_covers_each_kind_of_constant(expression, create_constant):
    body = f"@kernel_helper\ndef read_constant(): return CONSTANT\ndef compute(): return {expression}"
    first, repeated, changed = (
        dispatcher.compute_fingerprint(define_kernel(body, CONSTANT=create_constant(value))) for value in (1, 1, 2)
    )
    assert first == repeated != changed


def test_fingerprint_ignores_path_line_number_and_unread_constants():
    body = "def compute(): return (lambda: flags.FLAG)()"
    original = define_kernel(body, "one/kernels.py", flags=create_module(FLAG=1, UNREAD=1))
    moved = define_kernel("\n\n" + body, "two/kernels.py", flags=create_module(FLAG=1, UNREAD=2))
    assert dispatcher.compute_fingerprint(original) == dispatcher.compute_fingerprint(moved)


def test_changed_constant_is_recompiled(cache_directory):
    kernels = [define_kernel("def compute(): return flags.FLAG", flags=create_module(FLAG=flag)) for flag in (1, 2, 1)]
    assert [compute() for compute in kernels] == [1, 2, 1]
    assert [len(compute.stats.cache_hits) for compute in kernels] == [0, 0, 1]


def test_reordered_argument_fields_are_recompiled(cache_directory):
    body = "def compute(pair): return pair.left"
    assert define_kernel(body)(create_pair_class("left", "right")(1, 2)) == 1
    assert define_kernel(body)(create_pair_class("right", "left")(1, 2)) == 2
    assert len(list(cache_directory.iterdir())) == 2


@pytest.mark.parametrize(
    "corrupt",
    [lambda content: b"", lambda content: content[:-100], lambda content: content[:500] + b"corrupt" + content[507:]],
    ids=["empty", "truncated", "overwritten"],
)
def test_corrupt_cache_file_is_replaced(cache_directory, corrupt):
    first, second, third = (define_kernel("def compute(value): return value + 1") for _ in range(3))
    assert first(1) == 2
    (path,) = cache_directory.iterdir()
    path.write_bytes(corrupt(path.read_bytes()))
    assert second(1) == 2 and not second.stats.cache_hits
    assert third(1) == 2 and third.stats.cache_hits


def test_unwritable_cache_file_is_ignored(cache_directory):
    body = "def compute(value): return value + 1"
    define_kernel(body)(1)
    (path,) = cache_directory.iterdir()
    path.unlink()
    path.mkdir()  # unlike file permissions, this stops root too
    assert define_kernel(body)(1) == 2
    assert list(cache_directory.iterdir()) == [path]


@pytest.mark.parametrize("directory", [None, Path("deleted", "directory")])
def test_kernel_runs_without_cache_directory(monkeypatch, directory):
    monkeypatch.setattr(dispatcher, "find_cache_directory", lambda: directory)
    assert define_kernel("def compute(value): return value + 1")(1) == 2


@pytest.mark.parametrize("writable_order", [(True, False), (False, True)])
def test_read_only_arrays_share_one_compiled_version(cache_directory, writable_order):
    compute = define_kernel(
        "def compute(operands, extra): return operands.values[1] + operands.structs[0].x + extra[0]"
    )
    for is_writable in writable_order * 2:
        values = np.arange(3)
        structs = np.array([(5,)], [("x", "i4")])
        values.flags.writeable = structs.flags.writeable = is_writable
        assert compute(Operands(values, structs), values) == 6
    assert len(compute.signatures) == 1


@pytest.mark.slow
def test_concurrent_installations_share_the_cache(tmp_path):
    source = "from matcher.runtime import jit\n@jit.kernel\ndef compute(value): return value == 1\n"
    script = (
        "import kernels; kernels.jit.set_first_compile_hook(lambda: print('miss'));"
        "print(kernels.compute(1), kernels.compute(1.5))"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": str(Path(matcher.__file__).parents[1])}

    def start_process(index):
        directory = tmp_path / f"installation{index}"
        directory.mkdir()
        (directory / "kernels.py").write_text("\n" * index + source)
        command = [sys.executable, "-c", script]
        return subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True)

    outputs = [process.communicate()[0] for process in [start_process(0), start_process(1)]]
    assert set(outputs) - {"True False\n"} == {"miss\nTrue False\n"}
    assert start_process(2).communicate()[0] == "True False\n"
    assert len(list((tmp_path / "company-matcher").iterdir())) == 2


def test_nested_helpers_are_linked_into_each_kernel(cache_directory):
    helpers = (
        "@kernel_helper\ndef double(values, index): return 2 * values[index]\n"
        "@kernel_helper\ndef add_doubles(values): return double(values, 0) + double(values, 2)\n"
    )
    compute = define_kernel(helpers + "def compute(values): return add_doubles(values) - double(values, 1)")
    assert compute(np.array([5, 1, 7])) == 22 and compute(np.array([0.25, 1, 7])) == 12.5
    cached = define_kernel(helpers + "def compute(values): return add_doubles(values) - double(values, 1)")
    assert cached(np.array([5, 1, 7])) == 22 and cached.stats.cache_hits


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.float32, np.float64])
@pytest.mark.parametrize("order", ["C", "F"])
def test_elements_are_read_and_written_as_in_numpy(cache_directory, dtype, order):
    body = (
        "def compute(source, rows, target):\n"
        "    for index in range(len(rows)):\n"
        "        prefetch_element(source, 1 << 40)\n"
        "        for column in range(source.shape[1]):\n"
        "            target[column, index] = source[rows[index], column]\n"
    )
    source = np.random.default_rng(0).integers(0, 3, (200, 3)).astype(dtype, order=order)
    rows = np.array([199, 0, 130, 7], np.uint8)
    target = np.zeros((3, len(rows)))
    define_kernel(body, prefetch_element=prefetch_element)(source, rows, target)
    assert np.array_equal(target, source[rows].T)


@pytest.mark.parametrize("index", [(-1, 0), (0, -1), (2, 0), (0, 3)])
def test_bounds_checking_rejects_negative_and_large_indices(cache_directory, monkeypatch, index):
    monkeypatch.setattr(jit.numba.config, "BOUNDSCHECK", True)
    compute = define_kernel("def compute(values, row, column): return values[row, column]")
    values = np.arange(6).reshape(2, 3)
    assert compute(values, 1, 2) == 5
    with pytest.raises(IndexError):
        compute(values, *index)


def test_background_compilation_has_the_signatures_of_a_run_and_skips_the_parser(monkeypatch):
    from matcher.cli.precompile import compile_later_stages
    from matcher.names.features.extraction import _fill_features

    matcher.dedupe(["Quillon Forge Inc", "Quillon Forges"])
    signatures = list(_fill_features.signatures)
    monkeypatch.delattr("matcher.names.normalization.variants._write_variants")
    compile_later_stages()
    assert _fill_features.signatures == signatures


@pytest.mark.parametrize("is_terminal", [False, True])
def test_compiling_shows_a_progress_bar_only_on_a_terminal(cache_directory, capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    assert define_kernel("def compute(): return helper()", helper=create_helper(7))() == 7
    assert ("compile " in capsys.readouterr().err) == is_terminal
