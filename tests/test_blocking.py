import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics.pairwise import cosine_similarity

import matcher
from matcher.blocking.name_candidates import find_candidates_within
from matcher.blocking.similarity_join import (
    BlockingParameters,
    build_inverted_index,
    concatenate_pairs,
    is_within_top_k,
    probe_index,
)
from matcher.names.encoder import fit_transform_names
from matcher.names.vocabulary.weighting import SparseRows
from matcher.runtime.arrays import to_string_array, unpack_pairs
from matcher.runtime.parallel import Workers
from matcher.settings import Settings

SEEDS = st.integers(0, 2**32 - 1)


def generate_skewed_matrix(seed, row_count, column_count, has_integer_values):
    """Return a matrix with a few frequent columns and many rare ones, like a document-term matrix."""
    random = np.random.default_rng(seed)
    shape = (row_count, column_count)
    is_nonzero = random.random(shape) < 0.9 / np.arange(1, column_count + 1) ** 0.7
    return is_nonzero * (random.integers(1, 3, shape) if has_integer_values else random.exponential(1, shape))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    SEEDS, st.integers(1, 120), st.integers(1, 150), st.booleans(), st.sampled_from([0.01, 0.3, 0.5, 0.8, 0.95, 1.0])
)
def test_cosine_pairs_equals_brute_force(seed, row_count, column_count, has_integer_values, min_cosine):
    matrix = generate_skewed_matrix(seed, row_count, column_count, has_integer_values)
    expected = np.triu(cosine_similarity(matrix), 1)
    expected[expected < min_cosine - 1e-12] = 0
    actual = matcher.cosine_pairs(sparse.coo_array(matrix), min_cosine).toarray()
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_cosine_pairs_has_no_per_row_limit_and_is_independent_of_thread_count():
    matrix = sparse.csr_matrix((np.ones(9_000), (np.arange(9_000), np.arange(9_000) % 30)))
    serial, parallel = (matcher.cosine_pairs(matrix, 0.9, threads=thread_count) for thread_count in (1, 3))
    assert serial.nnz == 30 * 300 * 299 // 2
    assert (serial != parallel).nnz == 0


def test_cosine_pairs_accepts_extreme_values_and_does_not_modify_its_argument():
    matrix = sparse.csr_matrix([[1e200, 2e200], [1e-200, 2e-200], [0, 0]])
    assert matcher.cosine_pairs(matrix, 0.99).toarray()[0].tolist() == pytest.approx([0, 1, 0])
    assert matrix[0, 0] == 1e200


@pytest.mark.parametrize("row_count", [0, 3])
def test_cosine_pairs_accepts_a_matrix_with_no_entries(row_count):
    pairs = matcher.cosine_pairs(sparse.csr_matrix((row_count, 4)), 0.5)
    assert pairs.shape == (row_count, row_count)
    assert pairs.nnz == 0


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        ([[1, -1]], {"threshold": 0.5}, "negative"),
        ([[1, np.nan]], {"threshold": 0.5}, "finite"),
        ([[1]], {"threshold": 0, "threads": 0}, "`threshold`.*`threads`"),
        ([[1]] * 100, {"threshold": 0.5, "most_pairs": 1000}, "1,000 pairs.*`most_pairs`"),
    ],
)
def test_cosine_pairs_rejects_invalid_arguments(matrix, options, message):
    with pytest.raises(matcher.MatcherError, match=message):
        matcher.cosine_pairs(sparse.csr_matrix(matrix), **options)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(SEEDS)
def test_bounded_join_keeps_top_k_and_high_similarity_candidates(seed):
    term_count = 12
    matrix = generate_skewed_matrix(seed, 80, term_count, has_integer_values=False)[:, ::-1]
    matrix = matrix[(matrix > 0).sum(axis=1) > 1]
    row_count = len(matrix)
    normalized = sparse.csr_matrix(matrix / np.linalg.norm(matrix, axis=1, keepdims=True))
    rows = SparseRows(normalized.indptr.astype(np.int64), normalized.indices, normalized.data)
    parameters = BlockingParameters(min_similarity=0.4, high_similarity=0.8, top_k=3, max_candidates=8)
    index = build_inverted_index(rows, term_count, parameters.min_similarity)
    is_truncated = np.zeros(row_count, bool)
    probe_order = np.arange(row_count, dtype=np.int32)

    pairs = concatenate_pairs(probe_index(rows, probe_order, index, parameters, is_truncated, is_self_join=True))

    for row, cosines in enumerate(cosine_similarity(matrix) - 2 * np.eye(row_count)):
        expected_count = min(max((cosines >= 0.8).sum(), min((cosines >= 0.4).sum(), 3)), 8)
        assert pairs.right[pairs.left == row].tolist() == np.argsort(-cosines)[:expected_count].tolist()
        assert is_truncated[row] == (expected_count == 8)


def test_top_k_rule_applies_to_arrays():
    parameters = BlockingParameters(min_similarity=0.4, high_similarity=0.8, top_k=2, max_candidates=4)
    ranks = np.array([1, 2, 3, 4])
    cosines = np.array([0.5, 0.79, 0.8, 1.0])
    assert is_within_top_k(ranks, cosines, parameters).tolist() == [True, False, True, False]


def find_candidate_names(raw_names):
    workers = Workers()
    encoded = fit_transform_names(to_string_array(raw_names), Settings(), workers)
    pairs = find_candidates_within(
        encoded.names, encoded.vectors, len(encoded.lexicon.vocabulary.tokens), workers
    ).pairs
    raw_name_by_index = dict(zip(encoded.normalized.name_indices, raw_names, strict=True))
    return [
        {raw_name_by_index[left], raw_name_by_index[right]} for left, right in zip(*unpack_pairs(pairs), strict=True)
    ]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("QIMR", "Quorne Institute of Marine Research"),
        ("Q.I.M.R. Ltd", "Quorne Institute of Marine Research Ltd"),
        ("QIM Services", "Quorne Industrial Machinery Services"),
        ("QUIMAR", "QUIMAR - Quorne Institute of Marine Research"),
        ("ZorvaneLogistcs", "Zorvane Logistics"),
        ("Zorvane Refrigerat", "Zorvane Refrigeration"),
    ],
)
def test_blocking_proposes_pairs_with_little_token_overlap(left, right):
    assert find_candidate_names([left, right, "Ostrander Mills"]) == [{left, right}]


def test_equal_initials_alone_are_not_a_candidate():
    assert find_candidate_names(["Quorne Industrial Machinery", "Quellis Import Merchants"]) == []


def test_neighbor_pairs_do_not_depend_on_the_chunk_size(monkeypatch):
    from matcher.blocking import sorted_neighborhood

    names = [f"Quillon{first}{second} Forge" for first in "abcde" for second in "vwxyz"]
    variants = matcher.Matches(names).scored.table.names.names.variants
    sorted_variants = sorted_neighborhood.sort_variants(variants, sorted_neighborhood.DIRECTIONS[0])
    expected = np.stack(sorted_neighborhood.find_neighbors_within(sorted_variants))
    monkeypatch.setattr(sorted_neighborhood, "_CHUNK_SIZE", 4)
    assert expected.size and np.array_equal(sorted_neighborhood.find_neighbors_within(sorted_variants), expected)
