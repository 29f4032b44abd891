"""The cosine join: a prefix filter with L2 bounds (Bayardo 2007; Anastasiu and Karypis 2014).

Terms are numbered rarest first. An entry's suffix norm is the L2 norm of its row from that entry on, and its tail norm
that of the entries after it. If two unit rows reach cosine t, the product of their suffix norms at their first shared
term is at least t. So an entry is indexed only if its suffix norm reaches t, each term's postings are sorted by
descending suffix norm, and a scan stops where the product falls below t. A bit signature of the tail's terms rejects
most postings without reading their rows. A pair is found once, at its first shared term, so work partitions by term.

For example, at t = 0.5 the rows {a: 0.8, b: 0.6}, {a: 1} and {c: 1} give one pair: (0, 1), with cosine 0.8.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from matcher.names.vocabulary.weighting import SparseRows
from matcher.runtime.arrays import (
    BoolArray,
    Float64Array,
    Int32Array,
    Int64Array,
    IntArray,
    StructArray,
    UInt16Array,
    compute_offsets,
    pack_pairs,
)
from matcher.runtime.jit import kernel, kernel_helper, prefetch_element

UNBOUNDED = 1 << 40  # above any count, and safe to add to
_FLOAT32_TOLERANCE = 1e-6  # covers the rounding of the postings' fields
_FLOAT64_TOLERANCE = 1e-12
_MAX_NORM_LEVEL = 65_535  # suffix norms are quantized to 16 bits, which NumPy sorts by radix
_LOW_32_BITS = 0xFFFFFFFF

_PREFETCH_DISTANCE = 3  # in probe rows: one for each level of indirection
_BLOCK_SIZE = 32  # postings that are filtered together, against one minimum cosine
_SIGNATURE_MULTIPLIER = 0x9E3779B1
_SIGNATURE_SHIFT = 20  # the low bits of the product are poorly mixed
_SIGNATURE_BIT_MASK = 63

# The capacity of an output batch, in pairs.
_CAPACITY_PER_PROBE = 8
_MIN_CAPACITY = 256
_CAPACITY_GROWTH_LIMIT = 1 << 22

_POSTING_DTYPE = np.dtype(
    [("signature", "i8"), ("row", "i4"), ("weight", "f4"), ("suffix_norm", "f4"), ("tail_norm", "f4")]
)


class BlockingParameters(NamedTuple):
    """Limits on the candidates of one probe row.

    Attributes:
        min_similarity: The minimum cosine of a candidate.
        high_similarity: Candidates from this cosine up are kept beyond `top_k`.
        top_k: The number of most similar candidates that are kept.
        max_candidates: The limit including those from `high_similarity` up.
        max_postings: The number of postings scanned for each term: those of largest suffix norm or, if even more
            could reach `high_similarity`, those whose suffix norms are nearest the probe's.
    """

    min_similarity: float
    high_similarity: float
    top_k: int = UNBOUNDED
    max_candidates: int = UNBOUNDED
    max_postings: int = UNBOUNDED


class InvertedIndex(NamedTuple):
    """Term t has the postings `postings[offsets[t]:offsets[t + 1]]`.

    A posting refers to one of `rows`, which are the indexed rows sorted by first term, because probes that are
    consecutive then read nearby memory. `row_ids` has the original index of each.
    """

    rows: SparseRows
    row_ids: Int32Array
    offsets: Int64Array
    postings: StructArray


class SimilarPairs(NamedTuple):
    """Pairs of a probe row (`left`) and an indexed row (`right`)."""

    left: Int32Array
    right: Int32Array
    cosine: Float64Array


def _allocate_pairs(capacity: int) -> SimilarPairs:
    return SimilarPairs(np.empty(capacity, np.int32), np.empty(capacity, np.int32), np.empty(capacity))


def concatenate_pairs(batches: Iterable[SimilarPairs]) -> SimilarPairs:
    """Concatenate zero or more `batches`."""
    return SimilarPairs(*map(np.concatenate, zip(_allocate_pairs(0), *batches, strict=True)))


def is_within_top_k(ranks: Any, cosines: Any, parameters: BlockingParameters) -> Any:
    """Return whether a row keeps each candidate. Takes arrays or scalars.

    Args:
        ranks: The zero-based rank among the row's candidates, by descending cosine and then ascending indexed row.
        cosines: The cosine of each candidate.
        parameters: The limits to apply.
    """
    is_high = cosines >= parameters.high_similarity
    return (ranks < parameters.top_k) | ((ranks < parameters.max_candidates) & is_high)


_is_within_top_k_compiled = kernel_helper(is_within_top_k)


@kernel_helper
def _get_signature_bit(term: int) -> int:
    return 1 << ((term * _SIGNATURE_MULTIPLIER) >> _SIGNATURE_SHIFT & _SIGNATURE_BIT_MASK)


@kernel_helper
def _summarize_tail(rows: SparseRows, entry: int, row_stop: int) -> tuple[float, int]:
    """Return the squared norm and the signature of the row's entries after `entry`."""
    squared_norm = 0.0
    signature = 0
    for tail_entry in range(entry + 1, row_stop):
        squared_norm += rows.weights[tail_entry] * rows.weights[tail_entry]
        signature |= _get_signature_bit(rows.terms[tail_entry])
    return squared_norm, signature


@kernel
def _fill_norm_levels(rows: SparseRows, min_similarity: float, levels: UInt16Array, row_indices: Int32Array) -> None:
    for row in range(len(rows.offsets) - 1):
        squared_norm = 0.0
        for entry in range(rows.offsets[row + 1] - 1, rows.offsets[row] - 1, -1):
            squared_norm += rows.weights[entry] * rows.weights[entry]
            suffix_norm = np.sqrt(squared_norm)
            is_indexed = suffix_norm >= min_similarity - _FLOAT32_TOLERANCE
            levels[entry] = min(int(suffix_norm * _MAX_NORM_LEVEL) + 1, _MAX_NORM_LEVEL) if is_indexed else 0
            row_indices[entry] = row


@kernel
def _fill_postings(
    rows: SparseRows,
    levels: UInt16Array,
    row_indices: Int32Array,
    entries: IntArray,
    posting_indices: Int32Array,
    sorted_positions: Int32Array,
    postings: StructArray,
) -> None:
    for index in range(len(entries)):
        entry = entries[index]
        squared_tail_norm, signature = _summarize_tail(rows, entry, rows.offsets[row_indices[entry] + 1])
        posting = postings[posting_indices[index]]
        posting.signature = signature
        posting.row = sorted_positions[row_indices[entry]]
        posting.weight = rows.weights[entry]
        posting.suffix_norm = levels[entry] / _MAX_NORM_LEVEL
        posting.tail_norm = np.sqrt(squared_tail_norm)


def compute_norm_levels(rows: SparseRows, min_similarity: float) -> tuple[UInt16Array, Int32Array]:
    """Return each entry's suffix norm, rounded up to a level, and its row.

    The level is 0 if the entry cannot be the first shared term of a pair that reaches `min_similarity`.
    """
    levels = np.empty(len(rows.terms), np.uint16)
    row_indices = np.empty(len(rows.terms), np.int32)
    _fill_norm_levels(rows, min_similarity, levels, row_indices)
    return levels, row_indices


def build_inverted_index(
    rows: SparseRows, term_count: int, min_similarity: float, entry_mask: BoolArray | None = None
) -> InvertedIndex:
    """Index unit-length `rows`. With `entry_mask`, only those entries: a task can index a subset of the terms."""
    levels, row_indices = compute_norm_levels(rows, min_similarity)
    entries = np.flatnonzero(levels if entry_mask is None else (levels > 0) & entry_mask).astype(np.int32)
    level_order = np.argsort(~levels[entries], kind="stable").astype(np.int32)
    terms = rows.terms[entries]
    offsets = compute_offsets(np.bincount(terms, minlength=term_count))
    sort_keys = pack_pairs(terms[level_order], np.arange(len(entries), dtype=np.int32))
    sort_keys.sort()
    sort_keys &= _LOW_32_BITS
    posting_indices = np.empty(len(entries), np.int32)
    posting_indices[level_order[sort_keys]] = np.arange(len(entries), dtype=np.int32)
    del sort_keys, level_order, terms  # lowers peak memory
    postings = np.empty(len(entries), _POSTING_DTYPE)
    row_ids = compute_probe_order(rows, np.arange(len(rows.offsets) - 1))
    sorted_positions = np.empty(len(rows.offsets) - 1, np.int32)
    sorted_positions[row_ids] = np.arange(len(row_ids), dtype=np.int32)
    _fill_postings(rows, levels, row_indices, entries, posting_indices, sorted_positions, postings)
    del levels, row_indices, entries, posting_indices
    return InvertedIndex(rows.take_rows(row_ids), row_ids, offsets, postings)


@kernel_helper
def compute_dot_product(left: SparseRows, left_row: int, right: SparseRows, right_row: int, min_term: int) -> float:
    """Return the dot product of two rows, or -1 if they share a term below `min_term`."""
    left_entry, left_stop = left.offsets[left_row], left.offsets[left_row + 1]
    total = 0.0
    for right_entry in range(right.offsets[right_row], right.offsets[right_row + 1]):
        term = right.terms[right_entry]
        while left_entry < left_stop and left.terms[left_entry] < term:
            left_entry += 1
        if left_entry < left_stop and left.terms[left_entry] == term:
            if term < min_term:
                return -1.0
            total += left.weights[left_entry] * right.weights[right_entry]
    return total


@kernel_helper
def _find_window_start(postings: StructArray, start: int, stop: int, suffix_norm: float, window_size: int) -> int:
    """Return the start of the `window_size` postings in `start:stop` that are centered on `suffix_norm`."""
    low, high = start, stop
    while low < high:
        middle = (low + high) // 2
        if postings[middle].suffix_norm > suffix_norm + 1 / _MAX_NORM_LEVEL + _FLOAT32_TOLERANCE:
            low = middle + 1
        else:
            high = middle
    return max(start, min(low - window_size // 2, stop - window_size))


@kernel_helper
def _insert_candidate(
    out: SimilarPairs, start: int, stop: int, parameters: BlockingParameters, candidate: int, cosine: float
) -> tuple[int, float]:
    """Add `candidate` to those of one row, in `out[start:stop]`. They are kept sorted if `top_k` is bounded.

    Returns:
        The new `stop`, and the minimum cosine of a further candidate.
    """
    index = stop
    if parameters.top_k < UNBOUNDED:
        while index > start and (
            cosine > out.cosine[index - 1] or (cosine == out.cosine[index - 1] and candidate < out.right[index - 1])
        ):
            out.right[index], out.cosine[index] = out.right[index - 1], out.cosine[index - 1]
            index -= 1
    out.right[index], out.cosine[index] = candidate, cosine
    if _is_within_top_k_compiled(stop - start, out.cosine[stop], parameters):
        stop += 1
    if stop - start < parameters.top_k:
        return stop, parameters.min_similarity
    if stop - start == parameters.max_candidates:
        return stop, out.cosine[stop - 1]
    return stop, min(out.cosine[stop - 1], parameters.high_similarity)


@kernel_helper
def _prefetch_probes(probes: SparseRows, probe_order: Int32Array, position: int, index: InvertedIndex) -> None:
    """Prefetch for the rows after `probe_order[position]`. Each step reads what an earlier call has prefetched."""
    if position + _PREFETCH_DISTANCE >= len(probe_order):
        return
    prefetch_element(probes.offsets, probe_order[position + _PREFETCH_DISTANCE])
    prefetch_element(probes.terms, probes.offsets[probe_order[position + 2]])
    prefetch_element(probes.weights, probes.offsets[probe_order[position + 2]])
    row = probe_order[position + 1]
    for entry in range(probes.offsets[row], probes.offsets[row + 1]):
        prefetch_element(index.offsets, probes.terms[entry])


@kernel
def _fill_similar_pairs(
    probes: SparseRows,
    probe_order: Int32Array,
    index: InvertedIndex,
    parameters: BlockingParameters,
    is_self_join: bool,
    selected: Int64Array,
    out: SimilarPairs,
    is_truncated: BoolArray,
) -> tuple[int, int]:
    """Return how many rows of `probe_order` were completed before `out` was full, and their number of pairs.

    `selected` is scratch memory for one block: first the indices of its selected postings, and then their rows.
    """
    postings = index.postings
    skip_lower_rows = parameters.top_k == UNBOUNDED
    pair_count = 0
    for completed_count in range(len(probe_order)):
        row = probe_order[completed_count]
        _prefetch_probes(probes, probe_order, completed_count, index)
        row_stop = probes.offsets[row + 1]
        first_pair = pair_count
        min_cosine = parameters.min_similarity
        for entry in range(probes.offsets[row], row_stop):
            squared_tail_norm, signature = _summarize_tail(probes, entry, row_stop)
            term, weight = probes.terms[entry], probes.weights[entry]
            suffix_norm = np.sqrt(squared_tail_norm + weight * weight)
            tail_norm = np.sqrt(squared_tail_norm)
            if suffix_norm < min_cosine - _FLOAT32_TOLERANCE:
                break
            if term < 0:  # an unseen token has no postings
                continue
            start, stop = index.offsets[term], index.offsets[term + 1]
            if stop - start > parameters.max_postings:
                max_skipped_cosine = suffix_norm * postings[start + parameters.max_postings].suffix_norm
                if max_skipped_cosine >= parameters.high_similarity - _FLOAT32_TOLERANCE:
                    is_truncated[row] = True
                    start = _find_window_start(postings, start, stop, suffix_norm, parameters.max_postings)
                stop = start + parameters.max_postings
            for block_start in range(start, stop, len(selected)):
                min_product = min_cosine - _FLOAT32_TOLERANCE
                if suffix_norm * postings[block_start].suffix_norm < min_product:
                    break
                # The outcome of each filter is unpredictable, so it advances a count instead of taking a branch.
                selected_count = 0
                for posting_index in range(block_start, min(block_start + len(selected), stop)):
                    posting = postings[posting_index]
                    max_tail_product = tail_norm * posting.tail_norm * (signature & posting.signature != 0)
                    selected[selected_count] = posting_index
                    selected_count += weight * posting.weight + max_tail_product >= min_product
                kept_count = 0
                for rank in range(selected_count):
                    posting = postings[selected[rank]]
                    # A tighter bound, from only the tail terms that the posting's signature may contain.
                    squared_overlap = 0.0
                    for tail_entry in range(entry + 1, row_stop):
                        is_shared = _get_signature_bit(probes.terms[tail_entry]) & posting.signature != 0
                        squared_overlap += probes.weights[tail_entry] * probes.weights[tail_entry] * is_shared
                    selected[kept_count] = posting.row
                    kept_count += weight * posting.weight + np.sqrt(squared_overlap) * posting.tail_norm >= min_product
                    prefetch_element(index.rows.offsets, posting.row)
                for rank in range(kept_count):
                    prefetch_element(index.rows.terms, index.rows.offsets[selected[rank]])
                    prefetch_element(index.rows.weights, index.rows.offsets[selected[rank]])
                    prefetch_element(index.row_ids, selected[rank])
                for rank in range(kept_count):
                    cosine = compute_dot_product(probes, row, index.rows, selected[rank], term)
                    if cosine < min_cosine - _FLOAT64_TOLERANCE or cosine <= 0:
                        continue
                    candidate = index.row_ids[selected[rank]]
                    if is_self_join and (candidate == row or (skip_lower_rows and candidate < row)):
                        continue
                    if pair_count + 1 >= len(out.right):
                        return completed_count, first_pair
                    pair_count, min_cosine = _insert_candidate(
                        out, first_pair, pair_count, parameters, candidate, cosine
                    )
        for pair in range(first_pair, pair_count):
            out.left[pair] = row
        if pair_count - first_pair >= parameters.max_candidates:
            is_truncated[row] = True
    return len(probe_order), pair_count


def probe_index(
    probes: SparseRows,
    probe_order: Int32Array,
    index: InvertedIndex,
    parameters: BlockingParameters,
    is_truncated: BoolArray,
    *,
    is_self_join: bool,
) -> Iterator[SimilarPairs]:
    """Yield the candidates of the probe rows, in batches.

    Args:
        probes: Unit-length rows.
        probe_order: The indices of the rows to probe with.
        index: The rows to search.
        parameters: The limits on each row's candidates.
        is_truncated: Output. Set for each probe row that may have more candidates from `high_similarity` up.
        is_self_join: Whether `probes` are the indexed rows. If so, an unbounded join gives each pair once, with the
            lower row on the left.
    """
    capacity = _CAPACITY_PER_PROBE * len(probe_order) + _MIN_CAPACITY
    while len(probe_order):
        out = _allocate_pairs(capacity)
        completed_count, pair_count = _fill_similar_pairs(
            probes, probe_order, index, parameters, is_self_join, np.empty(_BLOCK_SIZE, np.int64), out, is_truncated
        )
        yield SimilarPairs(out.left[:pair_count].copy(), out.right[:pair_count].copy(), out.cosine[:pair_count].copy())
        probe_order = probe_order[completed_count:]
        if capacity < _CAPACITY_GROWTH_LIMIT or not completed_count:
            capacity *= 2


def compute_probe_order(rows: SparseRows, row_indices: IntArray) -> Int32Array:
    """Sort the nonempty rows in `row_indices` by first term, so that consecutive probes scan the same postings."""
    row_indices = row_indices[np.diff(rows.offsets)[row_indices] > 0]
    first_terms = rows.terms[rows.offsets[row_indices]]
    return (np.sort(pack_pairs(first_terms, row_indices)) & _LOW_32_BITS).astype(np.int32)
