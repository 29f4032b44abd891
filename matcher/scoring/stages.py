"""The order of the blocking and scoring stages, for dedupe and link, with and without compared columns."""

from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

import numpy as np

from matcher.blocking.name_candidates import (
    DEDUPE_BLOCKING,
    LINK_BLOCKING,
    NameIndex,
    build_blocking_notes,
    find_dedupe_candidates,
    find_link_candidates,
    index_reference_names,
)
from matcher.fields.table_encoder import EncodedTable
from matcher.match_options import MatchOptions
from matcher.names.encoder import EncodedNames
from matcher.runtime.arrays import BoolArray, FloatArray, Int64Array, IntArray, unpack_pairs
from matcher.runtime.hashing import combine_hashes
from matcher.runtime.parallel import Workers
from matcher.scoring.list_prior import ListModel, build_dedupe_model, build_link_model
from matcher.scoring.model import PairModel
from matcher.scoring.name_scorer import NameScorer, describe_differences
from matcher.scoring.scale import MIN_LOG_ODDS, ScoredPairs

if TYPE_CHECKING:
    from matcher.scoring.record_pairs import RecordIndex
    from matcher.scoring.record_scorer import RecordScorer

_SAMPLE_PAIR_COUNT = 50_000
_SAMPLE_HASH_SHIFT = 16
_REQUESTED_PAIR_CHUNK_SIZE = 4096  # a round of clustering requests few pairs, and every thread should get some


class LogOddsScorer(Protocol):
    """A `NameScorer` or a `RecordScorer`."""

    def compute_log_odds(self, left: IntArray, right: IntArray, /) -> FloatArray: ...


def build_name_scorer(left: EncodedNames, right: EncodedNames, model: ListModel) -> NameScorer:
    """Return a scorer of `left` against `right`, which is the same list or the reference."""
    return NameScorer(left.arrays, right.arrays, left.lexicon.rules.legal_form_relations, model)


def mark_sampled_pairs(left_keys: Int64Array, right_keys: Int64Array, pair_count: int) -> BoolArray:
    """Sample by content hash, so that any subset of a list's `pair_count` pairs selects the same ones."""
    stride = pair_count // _SAMPLE_PAIR_COUNT + 1
    is_sampled: BoolArray = (combine_hashes(left_keys, right_keys) >> _SAMPLE_HASH_SHIFT) % stride == 0
    return is_sampled


def fit_dedupe_scorer(
    names: EncodedNames, packed_pairs: Int64Array, pair_model: PairModel, workers: Workers
) -> NameScorer:
    """Return a scorer with the list's prior, estimated from a sample of its candidates, `packed_pairs`."""
    scorer = build_name_scorer(names, names, build_dedupe_model(pair_model))
    hashes = names.names.hashes

    def count_chunk(start: int, stop: int) -> Int64Array:
        left, right = unpack_pairs(packed_pairs[start:stop])
        is_sampled = mark_sampled_pairs(hashes[left], hashes[right], len(packed_pairs))
        return scorer.count_score_bands(left[is_sampled], right[is_sampled])

    with workers.measure_stage("score"):
        band_counts = np.sum(workers.map_chunks(count_chunk, len(packed_pairs)), axis=0)
    return scorer._replace(model=build_dedupe_model(pair_model, band_counts))


def compute_log_odds(scorer: LogOddsScorer, left: IntArray, right: IntArray, workers: Workers) -> FloatArray:
    """Return the log-odds of each pair."""

    def score_chunk(start: int, stop: int) -> FloatArray:
        return scorer.compute_log_odds(left[start:stop], right[start:stop])

    return np.concatenate(workers.map_chunks(score_chunk, len(left), _REQUESTED_PAIR_CHUNK_SIZE))


def score_and_filter_pairs(scorer: LogOddsScorer, packed_pairs: Int64Array, workers: Workers) -> ScoredPairs:
    """Score `packed_pairs`, and keep those with at least MIN_LOG_ODDS."""

    def score_chunk(start: int, stop: int) -> ScoredPairs:
        left, right = unpack_pairs(packed_pairs[start:stop])
        log_odds = scorer.compute_log_odds(left, right)
        is_kept = log_odds >= MIN_LOG_ODDS
        return ScoredPairs(left[is_kept], right[is_kept], log_odds[is_kept])

    with workers.measure_stage("score"):
        chunks = workers.map_chunks(score_chunk, len(packed_pairs))
        return ScoredPairs._make(map(np.concatenate, zip(*chunks, strict=True)))


class ReferenceIndex(NamedTuple):
    table: EncodedTable
    name_index: NameIndex
    record_index: "RecordIndex | None"  # None if only the names are compared


def build_reference_index(table: EncodedTable, workers: Workers) -> ReferenceIndex:
    record_index = None
    if table.records is not None:
        from matcher.scoring.record_pairs import index_records

        record_index = index_records(table.records.records)
    return ReferenceIndex(table, index_reference_names(table.names, workers), record_index)


Scorer: TypeAlias = "NameScorer | RecordScorer"


class ScoringResult(NamedTuple):
    pairs: ScoredPairs
    scorer: Scorer  # for pairs that were not candidates
    notes: list[str]


def score_table(
    table: EncodedTable,
    reference: ReferenceIndex | None,
    options: MatchOptions,
    workers: Workers,
    fixed_labels: IntArray | None = None,
) -> ScoringResult:
    """Score the records of `table` against `reference`, or against each other if `reference` is None.

    `fixed_labels` has each record's fixed cluster, or -1. Pairs between two fixed clusters are not scored.
    """
    if reference is None:
        right_table = table
        candidates = find_dedupe_candidates(table.names, workers)
        name_scorer = fit_dedupe_scorer(table.names, candidates.pairs, options.get_model(), workers)
    else:
        right_table = reference.table
        candidates = find_link_candidates(table.names, right_table.names, reference.name_index, workers)
        name_scorer = build_name_scorer(table.names, right_table.names, build_link_model(options.get_model()))
    notes = table.notes + build_blocking_notes(candidates, DEDUPE_BLOCKING if reference is None else LINK_BLOCKING)

    scorer: Scorer = name_scorer
    pairs = candidates.pairs
    if table.records is not None and right_table.records is not None:
        # Imported here, so that a run on names alone starts sooner.
        from matcher.scoring.record_pairs import build_record_scorer, fit_field_weights, generate_record_candidates

        if reference is None:
            workers = workers.limit_for_rows(len(table.record_keys))
        scorer = build_record_scorer(name_scorer, table.records, right_table.records)
        record_index = reference.record_index if reference else None
        scorer, pairs = generate_record_candidates(scorer, pairs, record_index, workers)
        if reference is None:  # Fitting on queries would let one query affect another.
            scorer = fit_field_weights(scorer, pairs, workers)
    if fixed_labels is not None:
        left_labels, right_labels = (fixed_labels[records] for records in unpack_pairs(pairs))
        pairs = pairs[(left_labels == right_labels) | (left_labels < 0) | (right_labels < 0)]
    return ScoringResult(score_and_filter_pairs(scorer, pairs, workers), scorer, notes)


def get_name_scorer(scorer: Scorer) -> NameScorer:
    return scorer if isinstance(scorer, NameScorer) else scorer.name_scorer


def describe_record_pairs(scorer: Scorer, table: EncodedTable, left: IntArray, right: IntArray) -> list[str]:
    """Return a short reason for each pair's score. `table` has the left records."""
    if isinstance(scorer, NameScorer):
        return describe_differences(scorer, left, right)
    column_names = [str(column.column_name) for column in table.columns if not column.is_partition_key]
    return scorer.describe_pairs(left, right, column_names)
