"""A list's records as a graph of scored pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from matcher.fields.table_encoder import EncodedTable
from matcher.options import MatchOptions
from matcher.resolution.clustering.average_linkage import MAX_REPRESENTATIVES
from matcher.resolution.clustering.pair_graph import Conflicts, PairGraph, build_name_conflicts
from matcher.runtime.arrays import Int32Array, IntArray, pack_pairs, sort_unique, unpack_pairs
from matcher.runtime.parallel import Workers
from matcher.scoring.scale import SCORE_SCALE, to_fixed_point_scores
from matcher.scoring.scorer import Evidence, Scorer
from matcher.scoring.stages import compute_log_odds, score_table

# Low enough to outweigh every other pair of representatives. Otherwise rows with no location would join two locations.
_LOCATION_CONFLICT_SCORE = -(MAX_REPRESENTATIVES**2) * SCORE_SCALE
_MAX_LOCATION_CONFLICT_SCORE = SCORE_SCALE // 20  # only pairs that score less are checked for a location conflict


@dataclass(frozen=True)
class ScoredList:
    table: EncodedTable
    graph: PairGraph
    scorer: Scorer
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class _GraphScorer:
    """Scores the pairs that clustering requests, which need not be candidates."""

    scorer: Scorer
    thread_count: int

    def score_pairs(self, left: IntArray, right: IntArray) -> Int32Array:
        scores = to_fixed_point_scores(compute_log_odds(self.scorer, left, right, Workers(self.thread_count)))
        low = np.flatnonzero(scores < _MAX_LOCATION_CONFLICT_SCORE)
        scores[low[self.scorer.find_location_conflicts(left[low], right[low])]] = _LOCATION_CONFLICT_SCORE
        return scores

    def build_conflicts(self, nodes: IntArray) -> Conflicts:
        table, name_scorer = self.scorer.left, self.scorer.name_scorer
        conflicts = build_name_conflicts(
            name_scorer.left, name_scorer.legal_form_relations, table.get_name_indices(nodes)
        )
        if table.records is None:
            return conflicts
        from matcher.fields.records import get_conflict_keys

        field_keys = [keys[nodes] for keys in get_conflict_keys(table.records.records)]
        return conflicts._replace(keys=np.column_stack([conflicts.keys, *field_keys]))

    def list_judged_pairs(self) -> tuple[IntArray, IntArray]:
        keys = np.hstack([np.empty((2, 0), np.int64), *(stage.list_pairs() for stage in self.scorer.evidence)])
        records = np.searchsorted(self.scorer.left.record_keys, keys)
        # A partition of the table lacks some of the records.
        is_present = np.isin(keys, self.scorer.left.record_keys).all(axis=0) if keys.size else slice(None)
        return unpack_pairs(sort_unique(pack_pairs(*records[:, is_present])))


def build_pair_graph(
    scorer: Scorer, left: IntArray, right: IntArray, scores: Int32Array, thread_count: int = 1
) -> PairGraph:
    """Return the graph of the records of `scorer`, with the given pairs and fixed-point `scores` as edges."""
    return PairGraph(len(scorer.left.record_keys), left, right, scores, _GraphScorer(scorer, thread_count))


def score_list(
    table: EncodedTable,
    options: MatchOptions,
    workers: Workers,
    fixed_labels: IntArray | None = None,
    evidence: Sequence[Evidence] = (),
) -> ScoredList:
    """Block and score the records of `table` against each other. See `LocalEngine` for `fixed_labels`."""
    pairs, scorer, notes = score_table(table, None, options.model, workers, fixed_labels, evidence)
    scores = to_fixed_point_scores(pairs.log_odds)
    graph = build_pair_graph(scorer, pairs.left, pairs.right, scores, workers.thread_count)
    return ScoredList(table, graph, scorer, notes)
