"""The order of the blocking and scoring stages, which both engines follow, and the local engine's way to run each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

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
from matcher.io.tables.row_keys import KeyedTable
from matcher.options import RowOptions
from matcher.runtime.arrays import (
    BoolArray,
    FloatArray,
    Int64Array,
    IntArray,
    pack_pairs,
    sort_unique,
    take_or_default,
    unpack_pairs,
)
from matcher.runtime.hashing import combine_hashes
from matcher.runtime.parallel import Workers
from matcher.scoring.adapted_model import AdaptedModel, ModelLike, resolve_model
from matcher.scoring.list_prior import build_dedupe_model, build_link_model
from matcher.scoring.model import PairModel, load_builtin_model
from matcher.scoring.scale import MIN_LOG_ODDS, ScoredPairs
from matcher.scoring.scorer import Evidence, Scorer, ScorerState, build_scorer

if TYPE_CHECKING:
    from matcher.scoring.record_pairs import RecordIndex
    from matcher.scoring.record_scorer import NameScores

_SAMPLE_PAIR_COUNT = 50_000  # enough to estimate a rate to about 1%
_SAMPLE_CHUNK_SIZE = _SAMPLE_PAIR_COUNT // 4  # so that several threads share the sample
_SAMPLE_HASH_SHIFT = 16  # the low bits of a hash are the least mixed
_REQUESTED_PAIR_CHUNK_SIZE = 4096  # a round of clustering requests few pairs, and every thread should get some

Pairs = TypeVar("Pairs")
Result = TypeVar("Result")
Scored = TypeVar("Scored", covariant=True)
PairCounter = Callable[[Scorer, IntArray, IntArray], Int64Array]


class Engine(Protocol[Pairs, Scored]):
    """Runs each stage on two encoded tables, or on one against itself: on threads, or on Spark."""

    @property
    def is_link(self) -> bool: ...

    @property
    def has_columns(self) -> bool: ...

    def block_names(self) -> Pairs:
        """Return the candidate pairs of names. Without compared columns, a name is a record."""

    def block_records(self, name_pairs: Pairs, state: ScorerState) -> Pairs:
        """Return the pairs of records that have similar names or share a rare value."""

    def add_pairs(self, pairs: Pairs, left_keys: Int64Array, right_keys: Int64Array) -> Pairs:
        """Return the union of `pairs` and the pairs of records with these keys."""

    def sum_over_sample(self, pairs: Pairs, state: ScorerState, count: PairCounter, *, is_names: bool) -> Int64Array:
        """Sum `count` over chunks of a sample of `pairs`, which are pairs of names or of records."""

    def score_pairs(self, pairs: Pairs, state: ScorerState) -> Scored:
        """Score the pairs of records, and keep those that reach MIN_LOG_ODDS."""


def block_and_score(
    engine: Engine[Pairs, Scored], model: ModelLike | None, evidence: Sequence[Evidence] = ()
) -> tuple[Scored, ScorerState]:
    """Run the stages from encoded tables to scored pairs. A link fits nothing, so one query never affects another."""
    pair_model = load_pair_model(model)
    state = ScorerState(build_link_model(pair_model) if engine.is_link else build_dedupe_model(pair_model))
    pairs = engine.block_names()
    if not engine.is_link:
        band_counts = engine.sum_over_sample(pairs, state, _count_score_bands, is_names=True)
        state = state._replace(model=build_dedupe_model(pair_model, band_counts))
    if engine.has_columns:
        pairs = engine.block_records(pairs, state)
        if not engine.is_link:
            counts = engine.sum_over_sample(pairs, state, _count_disagreements, is_names=False)
            state = state._replace(disagreement_counts=counts)
    for stage in evidence:
        pairs = engine.add_pairs(pairs, *stage.list_pairs())
    state = state._replace(evidence=evidence)
    return engine.score_pairs(pairs, state), state


class Rows(Protocol):
    """The rows of one table, wherever they are stored."""

    @property
    def header(self) -> KeyedTable:
        """A table with the same columns."""

    def map_partitions(self, function: Callable[[KeyedTable, Int64Array, BoolArray], Result], /) -> list[Result]:
        """Call `function` with some rows, the key of each one's record, and whether it has a name, for all rows."""


class LocalRows(NamedTuple):
    header: KeyedTable
    encoded: EncodedTable

    def map_partitions(self, function: Callable[[KeyedTable, Int64Array, BoolArray], Result]) -> list[Result]:
        records = self.encoded.record_of_row
        return [function(self.header, take_or_default(self.encoded.record_keys, records), records >= 0)]


def load_evidence(options: RowOptions, left: Rows, right: Rows | None = None) -> list[Evidence]:
    """Return the stages of evidence that `options` select. `right` is the reference of a link."""
    evidence: list[Evidence] = []
    if options.judgments is not None:
        from matcher.scoring.judgments import JudgmentEvidence, find_judged_records, load_judgments, merge_record_keys

        judgments = load_judgments(options.judgments, left.header, (right or left).header)
        find_records = partial(find_judged_records, judgments)
        sides = [merge_record_keys(rows.map_partitions(find_records)) for rows in (left, right) if rows]
        evidence.append(JudgmentEvidence(judgments, *sides))
    return evidence


def load_pair_model(model: ModelLike | None) -> PairModel:
    """Return the built-in model, with the corrections of `model` if it is a result of `train`."""
    resolved = resolve_model(model)
    if isinstance(resolved, AdaptedModel):
        return resolved.apply_to(load_builtin_model())
    return load_builtin_model() if resolved is None else resolved


def _count_score_bands(scorer: Scorer, left_names: IntArray, right_names: IntArray) -> Int64Array:
    return scorer.name_scorer.count_score_bands(left_names, right_names)


def _count_disagreements(scorer: Scorer, left: IntArray, right: IntArray) -> Int64Array:
    assert scorer.record_scorer is not None
    return scorer.record_scorer.count_disagreements(left, right)


def mark_sampled_pairs(left_keys: Int64Array, right_keys: Int64Array, pair_count: int) -> BoolArray:
    """Sample by content hash, so that any subset of a list's `pair_count` pairs selects the same ones."""
    stride = pair_count // _SAMPLE_PAIR_COUNT + 1
    is_sampled: BoolArray = (combine_hashes(left_keys, right_keys) >> _SAMPLE_HASH_SHIFT) % stride == 0
    return is_sampled


class LogOddsScorer(Protocol):
    def compute_log_odds(self, left: IntArray, right: IntArray, /) -> FloatArray: ...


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
    """A reference list, encoded and indexed once for any number of queries."""

    table: EncodedTable
    name_index: NameIndex
    record_index: "RecordIndex | None"  # None if only the names are compared


def build_reference_index(table: EncodedTable, workers: Workers) -> ReferenceIndex:
    record_index = None
    if table.records is not None:
        from matcher.scoring.record_pairs import index_records

        record_index = index_records(table.records.records)
    return ReferenceIndex(table, index_reference_names(table.names, workers), record_index)


@dataclass
class LocalEngine:
    """The `Engine` of one process. Pairs are packed indices, in ascending order."""

    table: EncodedTable
    reference: ReferenceIndex | None  # None in a dedupe
    workers: Workers
    fixed_labels: IntArray | None = None  # each record's fixed cluster, or -1; two fixed clusters are never paired
    notes: list[str] = field(default_factory=list)
    name_scores: "NameScores | None" = None

    @property
    def is_link(self) -> bool:
        return self.reference is not None

    @property
    def has_columns(self) -> bool:
        return self.table.records is not None

    @property
    def right_table(self) -> EncodedTable:
        return self.table if self.reference is None else self.reference.table

    def build_scorer(self, state: ScorerState) -> Scorer:
        return build_scorer(self.table, self.right_table, state, self.name_scores)

    def block_names(self) -> Int64Array:
        names = self.table.names
        if self.reference is None:
            candidates = find_dedupe_candidates(names, self.workers)
        else:
            candidates = find_link_candidates(names, self.right_table.names, self.reference.name_index, self.workers)
        self.notes += build_blocking_notes(candidates, LINK_BLOCKING if self.is_link else DEDUPE_BLOCKING)
        return candidates.pairs

    def block_records(self, name_pairs: Int64Array, state: ScorerState) -> Int64Array:
        from matcher.scoring.record_pairs import generate_record_candidates

        if not self.is_link:
            self.workers = self.workers.limit_for_rows(len(self.table.record_keys))
        scorer = self.build_scorer(state).record_scorer
        assert scorer is not None
        record_index = self.reference.record_index if self.reference else None
        self.name_scores, pairs = generate_record_candidates(scorer, name_pairs, record_index, self.workers)
        return pairs

    def add_pairs(self, pairs: Int64Array, left_keys: Int64Array, right_keys: Int64Array) -> Int64Array:
        left = np.searchsorted(self.table.record_keys, left_keys)
        right = np.searchsorted(self.right_table.record_keys, right_keys)
        return sort_unique(np.append(pairs, pack_pairs(left, right)))

    def sum_over_sample(
        self, pairs: Int64Array, state: ScorerState, count: PairCounter, *, is_names: bool
    ) -> Int64Array:
        scorer = self.build_scorer(state)
        keys = self.table.names.names.hashes if is_names else self.table.record_keys

        def sample_chunk(start: int, stop: int) -> Int64Array:
            left, right = unpack_pairs(pairs[start:stop])
            return pairs[start:stop][mark_sampled_pairs(keys[left], keys[right], len(pairs))]

        with self.workers.measure_stage("score"):
            sample = np.concatenate(self.workers.map_chunks(sample_chunk, len(pairs)))
            counts = self.workers.map_chunks(
                lambda start, stop: count(scorer, *unpack_pairs(sample[start:stop])), len(sample), _SAMPLE_CHUNK_SIZE
            )
        return np.sum(counts, axis=0)

    def score_pairs(self, pairs: Int64Array, state: ScorerState) -> ScoredPairs:
        if self.fixed_labels is not None:
            left_labels, right_labels = (self.fixed_labels[records] for records in unpack_pairs(pairs))
            pairs = pairs[(left_labels == right_labels) | (left_labels < 0) | (right_labels < 0)]
        return score_and_filter_pairs(self.build_scorer(state), pairs, self.workers)


class ScoringResult(NamedTuple):
    pairs: ScoredPairs
    scorer: Scorer  # for pairs that were not candidates
    notes: list[str]


def score_table(
    table: EncodedTable,
    reference: ReferenceIndex | None,
    model: ModelLike | None,
    workers: Workers,
    fixed_labels: IntArray | None = None,
    evidence: Sequence[Evidence] = (),
) -> ScoringResult:
    """Score the records of `table` against `reference`, or against each other if `reference` is None."""
    if reference is None and table.records is not None:
        from matcher.fields.records import add_entities_per_name

        records = add_entities_per_name(table.records.records, is_site_level=table.records.encoder.is_site_level)
        table = replace(table, records=replace(table.records, records=records))
    engine = LocalEngine(table, reference, workers, fixed_labels, table.notes)
    pairs, state = block_and_score(engine, model, evidence)
    return ScoringResult(pairs, engine.build_scorer(state), engine.notes)
