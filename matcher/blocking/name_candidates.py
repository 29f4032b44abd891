"""Candidate pairs of names: the union of the bounded cosine join and the sorted neighborhoods.

They do not depend on the match threshold.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from matcher.blocking.similarity_join import (
    BlockingParameters,
    InvertedIndex,
    build_inverted_index,
    compute_dot_product,
    compute_probe_order,
    concatenate_pairs,
    probe_index,
)
from matcher.blocking.sorted_neighborhood import (
    DIRECTIONS,
    SortedVariants,
    find_neighbors_within,
    find_query_neighbors,
    sort_variants,
)
from matcher.errors import Diagnostic
from matcher.names.encoder import EncodedNames
from matcher.names.normalization.normalizer import NormalizedNames
from matcher.names.vocabulary.weighting import SparseRows
from matcher.runtime.arrays import (
    Float64Array,
    Int32Array,
    Int64Array,
    IntArray,
    mark_run_starts,
    pack_pairs,
    sort_unique,
)
from matcher.runtime.jit import kernel
from matcher.runtime.parallel import Workers

# Clustering joins a name's duplicates through each other, so a dedupe needs few candidates. A query has one chance.
DEDUPE_BLOCKING = BlockingParameters(
    min_similarity=0.5, high_similarity=0.8, top_k=3, max_candidates=30, max_postings=256
)
LINK_BLOCKING = BlockingParameters(
    min_similarity=0.4, high_similarity=0.8, top_k=10, max_candidates=40, max_postings=2000
)
_PROBE_CHUNK_SIZE = 8192
_MIN_TERM = -(1 << 31)  # no int32 term is lower


class Candidates(NamedTuple):
    """The result of blocking.

    Attributes:
        pairs: Packed (left name, right name) pairs, unique and ascending.
        top_k_reached_count: The number of variants with at least `top_k` candidates.
        truncated_count: The number of variants that may have more candidates from `high_similarity` up than were kept.
    """

    pairs: Int64Array
    top_k_reached_count: int
    truncated_count: int


class NameIndex(NamedTuple):
    """The variants of some names, indexed by term and sorted in each direction."""

    inverted_index: InvertedIndex
    sorted_variants: list[SortedVariants]


def pack_name_pairs(left: IntArray, right: IntArray, *, is_self_join: bool) -> Int64Array:
    """Pack pairs of indices. In a self-join the lower index comes first, and pairs of equal indices are dropped."""
    if not is_self_join:
        return pack_pairs(left, right)
    return pack_pairs(np.minimum(left, right), np.maximum(left, right))[left != right]


def _count_long_runs(values: Int32Array, min_length: int) -> int:
    """Count the values that occur at least `min_length` times. Equal `values` must be adjacent."""
    window_ends = values[min_length - 1 :]
    return len(sort_unique(window_ends[window_ends == values[: len(window_ends)]]))


def find_candidates_within(
    names: NormalizedNames, vectors: SparseRows, term_count: int, workers: Workers
) -> Candidates:
    """Find the candidate pairs among `names`, whose variants have the unit-length TF-IDF `vectors`."""
    name_indices = names.variant_name_indices

    def to_name_pairs(left_variants: Int32Array, right_variants: Int32Array) -> Int64Array:
        return pack_name_pairs(name_indices[left_variants], name_indices[right_variants], is_self_join=True)

    def find_neighbor_pairs(direction: str) -> Int64Array:
        return to_name_pairs(*find_neighbors_within(sort_variants(names.variants, direction)))

    # Each sort order, and then the index, is released as soon as its pairs are known. That lowers peak memory.
    index, *neighbor_pairs = workers.run_concurrently(
        lambda: build_inverted_index(vectors, term_count, DEDUPE_BLOCKING.min_similarity),
        *(partial(find_neighbor_pairs, direction) for direction in DIRECTIONS),
    )
    joined = _join_vectors(vectors, index.row_ids, index, DEDUPE_BLOCKING, to_name_pairs, workers, is_self_join=True)
    del index
    return _merge_candidates(joined, neighbor_pairs)


def _join_vectors(
    vectors: SparseRows,
    probe_order: Int32Array,
    index: InvertedIndex,
    parameters: BlockingParameters,
    to_name_pairs: Callable[[Int32Array, Int32Array], Int64Array],
    workers: Workers,
    *,
    is_self_join: bool,
) -> list[Candidates]:
    """Return the candidates of each chunk of `probe_order`."""
    is_truncated = np.zeros(len(vectors.offsets) - 1, bool)

    def join_chunk(start: int, stop: int) -> Candidates:
        rows = probe_order[start:stop]
        left, right, _ = concatenate_pairs(
            probe_index(vectors, rows, index, parameters, is_truncated, is_self_join=is_self_join)
        )
        pairs = sort_unique(to_name_pairs(left, right))
        return Candidates(pairs, _count_long_runs(left, parameters.top_k), int(is_truncated[rows].sum()))

    return workers.map_chunks(join_chunk, len(probe_order), _PROBE_CHUNK_SIZE)


def _merge_candidates(chunks: list[Candidates], neighbor_pairs: list[Int64Array]) -> Candidates:
    pairs = np.concatenate([*(chunk.pairs for chunk in chunks), *neighbor_pairs])
    pairs.sort()
    return Candidates(
        pairs[mark_run_starts(pairs)],
        sum(chunk.top_k_reached_count for chunk in chunks),
        sum(chunk.truncated_count for chunk in chunks),
    )


@kernel
def _fill_name_cosines(
    left_vectors: SparseRows,
    left_offsets: Int64Array,
    right_vectors: SparseRows,
    right_offsets: Int64Array,
    left: Int32Array,
    right: Int32Array,
    cosines: Float64Array,
) -> None:
    for pair in range(len(cosines)):
        for left_variant in range(left_offsets[left[pair]], left_offsets[left[pair] + 1]):
            for right_variant in range(right_offsets[right[pair]], right_offsets[right[pair] + 1]):
                cosine = compute_dot_product(left_vectors, left_variant, right_vectors, right_variant, _MIN_TERM)
                cosines[pair] = max(cosines[pair], min(cosine, 1.0))


def compute_name_cosines(
    left_names: NormalizedNames,
    left_vectors: SparseRows,
    right_names: NormalizedNames,
    right_vectors: SparseRows,
    left: IntArray,
    right: IntArray,
) -> Float64Array:
    """Return the maximum cosine between the variants of each pair of names, `left[i]` and `right[i]`."""
    cosines = np.zeros(len(left))
    _fill_name_cosines(
        left_vectors,
        left_names.offsets,
        right_vectors,
        right_names.offsets,
        left.astype(np.int32),
        right.astype(np.int32),
        cosines,
    )
    return cosines


def find_dedupe_candidates(names: EncodedNames, workers: Workers) -> Candidates:
    """Return the candidate pairs within `names`."""
    workers = workers.limit_for_rows(len(names.names))
    vectors = _compute_vectors(names, workers)
    with workers.measure_stage("block"):
        return find_candidates_within(names.names, vectors, len(names.lexicon.vocabulary.tokens), workers)


def index_reference_names(reference: EncodedNames, workers: Workers) -> NameIndex:
    """Build the index that `find_link_candidates` probes."""
    workers = workers.limit_for_rows(len(reference.names))
    vectors = _compute_vectors(reference, workers)
    with workers.measure_stage("block"):
        inverted_index, *sorted_variants = workers.run_concurrently(
            lambda: build_inverted_index(
                vectors, len(reference.lexicon.vocabulary.tokens), LINK_BLOCKING.min_similarity
            ),
            *(partial(sort_variants, reference.names.variants, direction) for direction in DIRECTIONS),
        )
    return NameIndex(inverted_index, sorted_variants)


def find_link_candidates(
    queries: EncodedNames, reference: EncodedNames, index: NameIndex, workers: Workers
) -> Candidates:
    """Return the candidate pairs of a query name and a reference name."""
    query_indices, reference_indices = queries.names.variant_name_indices, reference.names.variant_name_indices

    def to_name_pairs(query_variants: Int32Array, reference_variants: Int32Array) -> Int64Array:
        return pack_pairs(query_indices[query_variants], reference_indices[reference_variants])

    def find_neighbor_pairs(sorted_variants: SortedVariants) -> Int64Array:
        return to_name_pairs(*find_query_neighbors(sorted_variants, queries.names.variants))

    workers = workers.limit_for_rows(len(queries.names))
    with workers.measure_stage("block"):
        probe_order = compute_probe_order(queries.vectors, np.arange(len(query_indices)))
        joined = _join_vectors(
            queries.vectors,
            probe_order,
            index.inverted_index,
            LINK_BLOCKING,
            to_name_pairs,
            workers,
            is_self_join=False,
        )
        return _merge_candidates(joined, workers.map_items(find_neighbor_pairs, index.sorted_variants))


def build_blocking_notes(candidates: Candidates, parameters: BlockingParameters) -> list[str]:
    """Return a note for each candidate limit that was reached."""
    notes = []
    if count := candidates.top_k_reached_count:
        notes.append(f"{count:,} names reached {parameters.top_k} candidates; weaker ones were not scored.")
    if count := candidates.truncated_count:
        notes.append(f"{count:,} names may have more very close candidates than were scored.")
    return list(map(Diagnostic, notes))


def _compute_vectors(names: EncodedNames, workers: Workers) -> SparseRows:
    with workers.measure_stage("weight"):
        return names.vectors
