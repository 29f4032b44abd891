import os
import pickle
import re
import subprocess
import sys
from contextvars import copy_context
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import matcher
from matcher.errors import MatcherError
from matcher.runtime.arrays import (
    factorize_keys,
    find_connected_components,
    find_group_argmin,
    take_or_default,
    to_string_array,
)
from matcher.runtime.hashing import build_hash_table, find_indices, hash_strings, lookup_keys
from matcher.runtime.parallel import Workers, progress_listener
from matcher.runtime.resources import import_optional
from matcher.settings import build_settings


@pytest.mark.parametrize("key_count", [0, 1, 1000])
def test_read_only_hash_table_agrees_with_dict(key_count):
    random = np.random.default_rng(0)
    keys = random.integers(-500, 500, key_count)
    queries = np.arange(-600, 600)
    first_indices = {key: index for index, key in reversed(list(enumerate(keys)))}
    table = build_hash_table(keys)
    for array in table:
        array.flags.writeable = False
    assert lookup_keys(table, queries).tolist() == [first_indices.get(query, -1) for query in queries]
    assert find_indices(keys, queries).tolist() == lookup_keys(table, queries).tolist()


def test_string_hashes_are_independent_of_slicing():
    strings = to_string_array(["", "acme", "acmé", "acme"])
    hashes = hash_strings(strings)
    assert hash_strings(strings[2:]).tolist() == hashes[2:].tolist()
    assert hashes[1] == hashes[3] and len(set(hashes)) == 3


def test_factorize_keys_agrees_with_numpy():
    keys = np.random.default_rng(0).integers(0, 50, 200)
    unique_keys, expected_codes = np.unique(keys, return_inverse=True)
    representative_indices, codes = factorize_keys(keys)
    assert keys[representative_indices].tolist() == unique_keys.tolist()
    assert codes.tolist() == expected_codes.tolist()


@pytest.mark.parametrize("edge_count", [0, 30, 150, 300, 1000])
def test_connected_components_agree_with_scipy(edge_count):
    left, right = np.random.default_rng(edge_count).integers(300, size=(2, edge_count))
    _, components = connected_components(coo_array((np.ones(edge_count), (left, right)), (300, 300)), directed=False)
    expected = [components.tolist().index(component) for component in components]
    assert find_connected_components(300, left, right).tolist() == expected


def test_take_or_default_accepts_empty_values():
    assert take_or_default(np.empty(0, int), np.array([-1]), default=7).tolist() == [7]


@pytest.mark.parametrize("thread_count", [1, 3])
def test_map_chunks_preserves_order(thread_count):
    workers = Workers(thread_count)
    for row_count in range(1, 200):
        chunks = workers.map_chunks(range, row_count, chunk_size=16)
        sizes = list(map(len, chunks))
        assert [row for chunk in chunks for row in chunk] == list(range(row_count))
        assert max(sizes) - 1 <= min(sizes) > 0
        assert max(sizes) <= 16
        assert row_count < 16 or len(chunks) % thread_count == 0
    assert workers.map_chunks(lambda *bounds: bounds, 0) == [(0, 0)]
    assert pickle.loads(pickle.dumps(workers)) == workers


def test_missing_optional_dependency_names_the_extra():
    with pytest.raises(MatcherError, match=r"absent_package.*company-matcher\[plots\]"):
        import_optional("absent_package.module", "plots")


def test_settings_report_every_invalid_value():
    with pytest.raises(MatcherError, match="`tf`.*'raw'.*`threads`.*0"):
        build_settings({"tf": "raw", "threads": 0})


@pytest.mark.parametrize(("keyword", "suggestion"), [("thread", "threads"), ("treshold", "threshold")])
def test_misspelled_keyword_gets_a_suggestion(keyword, suggestion):
    with pytest.raises(MatcherError, match=f"Did you mean '{suggestion}'"):
        build_settings({keyword: 1}, other_keywords=["threshold"])


@pytest.mark.parametrize("count", [0, 1, 40, 3000])
def test_group_argmin_equals_a_lexicographic_sort(count):
    generator = np.random.default_rng(count)
    groups = generator.integers(-1, count // 4 + 1, count)
    keys = [
        generator.random(count) < 0.5,
        generator.choice([np.nan, -np.inf, 1.5], count),
        generator.integers(0, 2, count) + 2**62,
    ]
    for key_count in range(4):
        order = np.lexsort((*reversed(keys[:key_count]), groups))
        expected = order[np.unique(groups[order], return_index=True)[1]]
        assert find_group_argmin(groups, *keys[:key_count]).tolist() == expected.tolist()


@pytest.mark.parametrize("thread_count", [1, 2])
def test_progress_listener_receives_each_stage_and_fraction(thread_count):
    events = []

    def run_stage():
        progress_listener.set(lambda *event: events.append(event))
        workers = Workers(thread_count)
        with workers.measure_stage("score"):
            workers.map_items(str, range(2))

    copy_context().run(run_stage)
    assert events == [("score", 0), ("score", 0.5), ("score", 1)]


def test_only_one_subpackage_imports_numba():
    sources = Path(matcher.__file__).parent.rglob("*.py")
    pattern = re.compile(r"^\s*(import|from) (numba|llvmlite)\b", re.MULTILINE)
    assert {path.parent.name for path in sources if pattern.search(path.read_text("utf-8"))} == {"jit"}


@pytest.mark.slow
def test_untested_numba_version_uses_plain_njit_and_its_cache(tmp_path):
    script = """
import sys, numba, numpy as np
numba.__version__ = "0.999.0"
from matcher.runtime.hashing import find_indices
print(find_indices(np.array([7, 9]), np.array([9, 8])).tolist(), [name for name in sys.modules if ".jit." in name])
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    cold, warm = (
        subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
        for _ in range(2)
    )
    assert cold.stdout == warm.stdout == "[1, -1] []\n"
    assert "Compiling kernels" in cold.stderr and not warm.stderr
    assert list(tmp_path.glob("company-matcher/plain-*/*/*.nbi"))
