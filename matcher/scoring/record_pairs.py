"""The candidate pairs of a run with compared columns: records that have similar names or share a rare value."""

from typing import NamedTuple

import numpy as np

from matcher.blocking.name_candidates import pack_name_pairs
from matcher.blocking.record_candidates import (
    Blocks,
    build_blocks,
    find_pairs_within,
    probe_blocks,
    should_right_name_probe,
)
from matcher.fields.records import (
    Records,
    build_name_keys,
    build_probe_keys,
    build_rare_value_keys,
    compute_name_sort_keys,
    compute_value_sort_keys,
    index_records_by_name,
)
from matcher.runtime.arrays import Int64Array, IntArray, pack_pairs, sort_unique, unpack_pairs
from matcher.runtime.parallel import Workers
from matcher.scoring.record_scorer import NameScores, RecordScorer

_MIN_NAME_LOG_ODDS = -5.5  # less similar names need a shared rare value, which generates the pair itself


class RecordIndex(NamedTuple):
    """A reference's records, in blocks."""

    name_blocks: Blocks
    value_blocks: Blocks


def index_records(records: Records) -> RecordIndex:
    name_keys = build_name_keys(records, index_records_by_name(records))
    return RecordIndex(build_blocks(name_keys, compute_value_sort_keys(records)), _build_value_blocks(records))


def filter_name_pairs(scorer: RecordScorer, packed_pairs: Int64Array, workers: Workers) -> NameScores:
    """Return the name pairs that are similar enough for their records to be paired."""

    def filter_chunk(start: int, stop: int) -> NameScores:
        pairs = packed_pairs[start:stop]
        left, right = unpack_pairs(pairs)
        log_odds = scorer.name_scorer.compute_log_odds(left, right)
        is_kept = scorer.apply_name_log_odds_floor(left, right, log_odds) >= _MIN_NAME_LOG_ODDS
        return NameScores(pairs[is_kept], log_odds[is_kept])

    with workers.measure_stage("score"):
        pairs, log_odds = map(np.concatenate, zip(*workers.map_chunks(filter_chunk, len(packed_pairs)), strict=True))
        order = np.argsort(pairs, kind="stable")
        return NameScores(pairs[order], log_odds[order])


def generate_record_candidates(
    scorer: RecordScorer, name_pairs: Int64Array, index: RecordIndex | None, workers: Workers
) -> tuple[NameScores, Int64Array]:
    """Find the record pairs that have similar names or share a rare value. `index` is None for a dedupe.

    Returns:
        The scores of the similar names, and the packed record pairs.
    """
    name_scores = filter_name_pairs(scorer, name_pairs, workers)
    left_names, right_names = unpack_pairs(name_scores.packed_pairs)
    with workers.measure_stage("block"):
        if index is None:
            pairs = workers.run_concurrently(
                lambda: _find_pairs_by_name(scorer.left, left_names, right_names),
                lambda: _find_pairs_by_value(scorer.left),
            )
        else:
            pairs = _probe_index(index, scorer.left, left_names, scorer.right.names.hashes[right_names])
        return name_scores, sort_unique(np.concatenate(pairs))


def _build_value_blocks(records: Records) -> Blocks:
    return build_blocks(build_rare_value_keys(records), compute_name_sort_keys(records))


def _find_pairs_by_name(records: Records, left_names: IntArray, right_names: IntArray) -> Int64Array:
    records_by_name = index_records_by_name(records)
    sort_keys = compute_value_sort_keys(records)
    blocks = build_blocks(build_name_keys(records, records_by_name), sort_keys)
    # The name with fewer records probes, so that a chain's many branches do not each probe all its misspellings.
    record_counts = records_by_name.record_counts
    is_swapped = should_right_name_probe(record_counts[left_names], record_counts[right_names])
    probe_names, target_names = np.where(is_swapped, (right_names, left_names), (left_names, right_names))
    probes = build_probe_keys(records, records_by_name, probe_names, records.names.hashes[target_names])
    pair_sets = find_pairs_within(blocks), probe_blocks(blocks, probes, sort_keys)
    return np.concatenate([pack_name_pairs(*pairs, is_self_join=True) for pairs in pair_sets])


def _find_pairs_by_value(records: Records) -> Int64Array:
    return pack_name_pairs(*find_pairs_within(_build_value_blocks(records)), is_self_join=True)


def _probe_index(
    index: RecordIndex, queries: Records, query_names: IntArray, target_name_keys: Int64Array
) -> list[Int64Array]:
    name_probes = build_probe_keys(queries, index_records_by_name(queries), query_names, target_name_keys)
    return [
        pack_pairs(*probe_blocks(index.name_blocks, name_probes, compute_value_sort_keys(queries))),
        pack_pairs(*probe_blocks(index.value_blocks, build_rare_value_keys(queries), compute_name_sort_keys(queries))),
    ]
