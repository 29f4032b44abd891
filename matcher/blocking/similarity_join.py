"""The cosine join: a prefix filter with L2 bounds (Bayardo 2007; Anastasiu and Karypis 2014).

Terms are numbered rarest first. An entry's suffix norm is the L2 norm of its row from that entry on. If two unit rows
reach cosine t, the product of their suffix norms at their first shared term is at least t. So an entry is indexed only
if its suffix norm reaches t, each term's postings are sorted by descending suffix norm, and a scan stops where the
product falls below t. A pair is found once, at its first shared term, so work partitions by term.

Most postings are rejected without reading their rows, by a bound on the product of the tails, which are the entries
after the shared term. A posting has a bit signature of its tail's terms, and the largest ratio of a tail weight to its
term's IDF. The bound holds for any weights, and is nearly exact for TF-IDF.

For example, at t = 0.5 the rows {a: 0.8, b: 0.6}, {a: 1} and {c: 1} give one pair: (0, 1), with cosine 0.8.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from matcher.names.vocabulary.weighting import SparseRows, compute_idf
from matcher.runtime.arrays import (
    BoolArray,
    Float32Array,
    Float64Array,
    Int32Array,
    Int64Array,
    IntArray,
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
_SIGNATURE_WORD_COUNT = 2
_WORD_BITS = 32  # as wide as a weight, so that both fill the same SIMD lanes

# The capacity of an output batch, in pairs.
_CAPACITY_PER_PROBE = 8
_MIN_CAPACITY = 256
_CAPACITY_GROWTH_LIMIT = 1 << 22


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


class Postings(NamedTuple):
    """Indexed entries, with an array for each field, so that a block of them is filtered by SIMD instructions."""

    rows: Int32Array
    weights: Float32Array
    suffix_norms: Float32Array
    tail_ratios: Float32Array
    signatures: Int32Array  # shape (_SIGNATURE_WORD_COUNT, posting_count)


class InvertedIndex(NamedTuple):
    """Term t has the postings from `offsets[t]` to `offsets[t + 1]`.

    A posting refers to one of `rows`, which are the indexed rows sorted by first term, because probes that are
    consecutive then read nearby memory. `row_ids` has the original index of each.
    """

    rows: SparseRows
    row_ids: Int32Array
    offsets: Int64Array
    postings: Postings
    idf: Float32Array  # of each term, among the indexed rows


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
def _get_signature_bit(term: int) -> tuple[int, int]:
    """Return the index of the signature's word that has the bit of `term`, and the bit."""
    position = (term * _SIGNATURE_MULTIPLIER) >> _SIGNATURE_SHIFT
    return position // _WORD_BITS % _SIGNATURE_WORD_COUNT, 1 << position % _WORD_BITS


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
def _summarize_tails(
    rows: SparseRows, levels: UInt16Array, idf: Float32Array, tail_ratios: Float32Array, signatures: Int32Array
) -> None:
    """Write the tail ratio and the signature of each entry whose level is not 0, consecutively."""
    index = 0
    for row in range(len(rows.offsets) - 1):
        for entry in range(rows.offsets[row], rows.offsets[row + 1]):
            if levels[entry]:
                for tail_entry in range(entry + 1, rows.offsets[row + 1]):
                    word, bit = _get_signature_bit(rows.terms[tail_entry])
                    signatures[word, index] |= bit
                    tail_ratios[index] = max(tail_ratios[index], rows.weights[tail_entry] / idf[rows.terms[tail_entry]])
                index += 1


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
    if entry_mask is not None:
        levels *= entry_mask
    entries = np.flatnonzero(levels).astype(np.int32)
    order = np.argsort(~levels[entries], kind="stable").astype(np.int32)
    terms = rows.terms[entries]
    offsets = compute_offsets(np.bincount(terms, minlength=term_count))
    order = order[np.sort(pack_pairs(terms[order], np.arange(len(order), dtype=np.int32))) & _LOW_32_BITS]
    row_count = len(rows.offsets) - 1
    idf = compute_idf(np.bincount(rows.terms, minlength=term_count), row_count, "smooth").astype(np.float32)
    tail_ratios = np.zeros(len(entries), np.float32)
    signatures = np.zeros((_SIGNATURE_WORD_COUNT, len(entries)), np.int32)
    _summarize_tails(rows, levels, idf, tail_ratios, signatures)
    tail_ratios, signatures, entries = tail_ratios[order], signatures.take(order, axis=1), entries[order]
    row_ids = compute_probe_order(rows, np.arange(row_count))
    sorted_positions = np.empty(row_count, np.int32)
    sorted_positions[row_ids] = np.arange(len(row_ids), dtype=np.int32)
    weights, suffix_norms = rows.weights[entries].astype(np.float32), levels[entries] / np.float32(_MAX_NORM_LEVEL)
    postings = Postings(sorted_positions[row_indices[entries]], weights, suffix_norms, tail_ratios, signatures)
    del levels, row_indices, entries, terms, order  # lowers peak memory
    return InvertedIndex(rows.take_rows(row_ids), row_ids, offsets, postings, idf)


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
def _find_window_start(norms: Float32Array, start: int, stop: int, suffix_norm: float, window_size: int) -> int:
    """Return the start of the `window_size` postings in `start:stop` that are centered on `suffix_norm`."""
    low, high = start, stop
    while low < high:
        middle = (low + high) // 2
        if norms[middle] > suffix_norm + 1 / _MAX_NORM_LEVEL + _FLOAT32_TOLERANCE:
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


@kernel_helper
def _fill_cosine_bounds(
    probes: SparseRows, entry: int, row_stop: int, index: InvertedIndex, start: int, count: int, bounds: Float32Array
) -> None:
    """Bound the cosine of a probe row, from `entry` on, with each of `count` postings from `start` on."""
    postings = index.postings
    for offset in range(count):
        bounds[offset] = np.float32(probes.weights[entry]) * postings.weights[start + offset]
    for tail_entry in range(entry + 1, row_stop):
        word, bit = _get_signature_bit(probes.terms[tail_entry])
        factor = np.float32(probes.weights[tail_entry] * index.idf[probes.terms[tail_entry]])
        for offset in range(count):
            is_shared = np.int32(postings.signatures[word, start + offset] & np.int32(bit)) != np.int32(0)
            bounds[offset] += factor * postings.tail_ratios[start + offset] * np.float32(is_shared)


@kernel
def _fill_similar_pairs(
    probes: SparseRows,
    probe_order: Int32Array,
    index: InvertedIndex,
    parameters: BlockingParameters,
    is_self_join: bool,
    bounds: Float32Array,
    selected: Int32Array,
    out: SimilarPairs,
    is_truncated: BoolArray,
) -> tuple[int, int]:
    """Return how many rows of `probe_order` were completed before `out` was full, and their number of pairs.

    `bounds` and `selected` are scratch memory for one block: the bounds on its cosines, and the rows that they admit.
    """
    postings = index.postings
    skip_lower_rows = parameters.top_k == UNBOUNDED
    pair_count = 0
    for completed_count in range(len(probe_order)):
        row = probe_order[completed_count]
        _prefetch_probes(probes, probe_order, completed_count, index)
        row_stop = probes.offsets[row + 1]
        tolerance = _FLOAT32_TOLERANCE * (row_stop - probes.offsets[row])  # each entry adds a rounding error
        first_pair = pair_count
        min_cosine = parameters.min_similarity
        for entry in range(probes.offsets[row], row_stop):
            squared_tail_norm = 0.0
            for tail_entry in range(entry + 1, row_stop):
                squared_tail_norm += probes.weights[tail_entry] * probes.weights[tail_entry]
            term, weight = probes.terms[entry], probes.weights[entry]
            suffix_norm = np.sqrt(squared_tail_norm + weight * weight)
            if suffix_norm < min_cosine - _FLOAT32_TOLERANCE:
                break
            if term < 0:  # an unseen token has no postings
                continue
            start, stop = index.offsets[term], index.offsets[term + 1]
            if stop - start > parameters.max_postings:
                max_skipped_cosine = suffix_norm * postings.suffix_norms[start + parameters.max_postings]
                if max_skipped_cosine >= parameters.high_similarity - _FLOAT32_TOLERANCE:
                    is_truncated[row] = True
                    start = _find_window_start(postings.suffix_norms, start, stop, suffix_norm, parameters.max_postings)
                stop = start + parameters.max_postings
            for block_start in range(start, stop, len(selected)):
                min_bound = np.float32(min_cosine - tolerance)
                if suffix_norm * postings.suffix_norms[block_start] < min_bound:
                    break
                posting_count = min(len(selected), stop - block_start)
                _fill_cosine_bounds(probes, entry, row_stop, index, block_start, posting_count, bounds)
                # The outcome of the filter is unpredictable, so it advances a count instead of taking a branch.
                kept_count = 0
                for offset in range(posting_count):
                    selected[kept_count] = postings.rows[block_start + offset]
                    bound = bounds[kept_count] = bounds[offset]
                    kept_count += bound >= min_bound
                for rank in range(kept_count):
                    prefetch_element(index.rows.offsets, selected[rank])
                for rank in range(kept_count):
                    prefetch_element(index.rows.terms, index.rows.offsets[selected[rank]])
                    prefetch_element(index.rows.weights, index.rows.offsets[selected[rank]])
                    prefetch_element(index.row_ids, selected[rank])
                for rank in range(kept_count):
                    if bounds[rank] < min_cosine - tolerance:  # the minimum has risen within this block
                        continue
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
    bounds, selected = np.empty(_BLOCK_SIZE, np.float32), np.empty(_BLOCK_SIZE, np.int32)
    while len(probe_order):
        out = _allocate_pairs(capacity)
        completed_count, pair_count = _fill_similar_pairs(
            probes, probe_order, index, parameters, is_self_join, bounds, selected, out, is_truncated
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
