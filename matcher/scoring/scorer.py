"""The scorer that clustering, review, `explain`, `train` and Spark all use, and its one factory.

The log-odds of two records are those of their names or, with compared columns, of their names and fields together, plus
the log-odds of each `Evidence` stage. To add a stage, implement `Evidence` and return it from `stages.load_evidence`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from matcher.fields.table_encoder import EncodedTable
from matcher.runtime.arrays import BoolArray, FloatArray, Int64Array, IntArray, pack_pairs
from matcher.scoring.list_prior import ListModel
from matcher.scoring.name_scorer import NameScorer, describe_differences

if TYPE_CHECKING:
    from matcher.scoring.record_scorer import NameScores, RecordScorer


class Evidence(Protocol):
    """A stage that adds log-odds to some pairs.

    Records are identified by their keys, so one picklable object serves a whole table and any partition of it.
    """

    @property
    def label(self) -> str:
        """The `kind` of the stage's term in an explanation."""

    def list_pairs(self) -> tuple[Int64Array, Int64Array]:
        """Return the keys of the pairs that must be scored even if blocking does not propose them."""

    def compute_log_odds(self, left_keys: Int64Array, right_keys: Int64Array, /) -> FloatArray:
        """Return what is added to each pair: 0 if the stage knows nothing about it."""

    def describe_pairs(self, left_keys: Int64Array, right_keys: Int64Array, /) -> list[str]:
        """Return a short reason for each pair: "" if the stage knows nothing about it."""


class ScorerState(NamedTuple):
    """What a scorer knows beyond the two records. It is small, so Spark sends it to every task."""

    model: ListModel
    disagreement_counts: Int64Array | None = None  # of each field among a list's confident matches
    evidence: Sequence[Evidence] = ()


@dataclass(frozen=True)
class Scorer:
    """Scores records of `left` against records of `right`. Methods take the record indices of each pair's sides."""

    left: EncodedTable
    right: EncodedTable
    name_scorer: NameScorer
    record_scorer: "RecordScorer | None"  # None if only the names are compared
    evidence: Sequence[Evidence]
    # By packed pair. Each decision reorders the review, and describing its pairs again would take most of the time.
    _reasons: dict[int, str] = field(default_factory=dict, init=False, repr=False)

    def compute_log_odds(self, left: IntArray, right: IntArray) -> FloatArray:
        log_odds = (self.record_scorer or self.name_scorer).compute_log_odds(left, right)
        for stage in self.evidence:
            log_odds += stage.compute_log_odds(*self.get_keys(left, right))
        return log_odds

    def describe_pairs(self, left: IntArray, right: IntArray) -> list[str]:
        """Return a short reason for each pair's score."""
        keys = pack_pairs(left, right).tolist()
        new = [index for index, key in enumerate(keys) if key not in self._reasons]
        reasons = [self.describe_records(left[new], right[new])]
        reasons += [stage.describe_pairs(*self.get_keys(left[new], right[new])) for stage in self.evidence]
        for index, *parts in zip(new, *reasons, strict=True):
            self._reasons[keys[index]] = "; ".join(filter(None, parts))
        return [self._reasons[key] for key in keys]

    def describe_records(self, left: IntArray, right: IntArray) -> list[str]:
        """Describe the differences between the names, and then each field that both records have."""
        if self.record_scorer is None:
            return describe_differences(self.name_scorer, left, right)
        column_names = [str(column.column_name) for column in self.left.columns if not column.is_partition_key]
        return self.record_scorer.describe_pairs(left, right, column_names)

    def get_keys(self, left: IntArray, right: IntArray) -> tuple[Int64Array, Int64Array]:
        return self.left.record_keys[left], self.right.record_keys[right]

    def mark_unrelated_names(self, left: IntArray, right: IntArray) -> BoolArray:
        """Mark the pairs whose names are unrelated, so that only their compared columns can match them."""
        if self.record_scorer is None:
            return np.zeros(len(left), bool)
        return self.record_scorer.mark_unrelated_names(left, right)

    def find_location_conflicts(self, left: IntArray, right: IntArray) -> BoolArray:
        """Mark the pairs whose locations keep them in different clusters."""
        if self.record_scorer is None:
            return np.zeros(len(left), bool)
        return self.record_scorer.find_location_conflicts(left, right)


def build_scorer(
    left: EncodedTable, right: EncodedTable, state: ScorerState, name_scores: "NameScores | None" = None
) -> Scorer:
    """Return the scorer of `left` against `right`, which is the same table in a dedupe.

    `name_scores` are log-odds of name pairs that are known already. They save time, and never change a result.
    """
    rules = right.names.lexicon.rules
    name_scorer = NameScorer(left.names.arrays, right.names.arrays, rules.legal_form_relations, state.model)
    record_scorer = None
    if left.records is not None and right.records is not None:
        # Imported here, so that a run on names alone starts sooner.
        from matcher.scoring.record_scorer import RecordScorer

        encoder = right.records.encoder
        record_scorer = RecordScorer(
            name_scorer,
            left.records.records,
            right.records.records,
            encoder.weights,
            encoder.is_site_level,
            name_scores=name_scores,
        )
        if state.disagreement_counts is not None:
            record_scorer = record_scorer.fit_disagreement_rates(state.disagreement_counts)
    return Scorer(left, right, name_scorer, record_scorer, state.evidence)
