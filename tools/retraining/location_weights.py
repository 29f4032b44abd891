"""Fit the weights of the location fields on labeled lists that have addresses, postcodes or towns."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from matcher.api.training.labels import compute_pair_weights
from matcher.api.training.metrics import BCubed, compute_bcubed_exclusive, compute_log_loss, count_cluster_sizes
from matcher.blocking.name_candidates import find_dedupe_candidates
from matcher.fields.columns import resolve_columns
from matcher.fields.table_encoder import encode_table
from matcher.options import DEDUPE_THRESHOLD, MatchOptions
from matcher.resolution.clustering.average_linkage import cluster_nodes
from matcher.resolution.clustering.scored_list import build_pair_graph
from matcher.runtime.arrays import BoolArray, Float64Array, Int64Array, IntArray, unpack_pairs
from matcher.runtime.parallel import Workers
from matcher.scoring.field_weights import LocationWeights, NameEvidence, combine_evidence
from matcher.scoring.model import PairModel
from matcher.scoring.record_pairs import generate_record_candidates
from matcher.scoring.record_scorer import RecordScorer
from matcher.scoring.scale import to_fixed_point_scores, to_fixed_point_threshold
from matcher.scoring.scorer import Scorer
from matcher.scoring.stages import score_and_filter_pairs, score_table
from retraining.datasets import DedupeDataset, read_string_table

_PRIOR = LocationWeights(1, 1, 1, 1, 1.5)  # the plain match weights
# A renamed company and two competitors in one building look alike. Labels favor merging both; the bounds prevent it.
_UPPER_BOUNDS = LocationWeights(0.5, 0.6, 1, 4, 4.5)
_L2_PENALTY = 1e-4
_DECIMALS = 2
# Above this a pair is decided by its names, and a label against them is mostly an error in the data.
_MAX_NAME_LOG_ODDS = 5


class LabeledRecords(NamedTuple):
    """A labeled list, encoded and blocked."""

    table_scorer: Scorer
    scorer: RecordScorer
    packed_pairs: Int64Array
    record_of_row: IntArray
    entity_of_row: IntArray


class _Examples(NamedTuple):
    name_evidence: NameEvidence
    type_names: list[str]
    match_weights: Float64Array
    labels: BoolArray
    weights: Float64Array


def load_column_datasets(directory: Path) -> list[DedupeDataset]:
    """Load the datasets of the category `columns`: companies, with further columns after id, name and entity."""
    paths = sorted(directory.glob("columns/*/records.csv*"))
    return [DedupeDataset(f"columns/{path.parent.name}", read_string_table(path)) for path in paths]


def build_labeled_records(rows: pd.DataFrame, model: PairModel | None = None) -> LabeledRecords:
    workers = Workers()
    options = MatchOptions(compare=list(rows.columns.drop(["id", "name", "entity"])), model=model)
    table = encode_table(rows, "name", resolve_columns(rows, options.comparison, is_linking=False), options, workers)
    table_scorer = score_table(table, None, model, workers).scorer
    scorer = table_scorer.record_scorer
    assert isinstance(scorer, RecordScorer)
    _, pairs = generate_record_candidates(scorer, find_dedupe_candidates(table.names, workers).pairs, None, workers)
    has_name = table.record_of_row >= 0
    return LabeledRecords(
        table_scorer, scorer, pairs, table.record_of_row[has_name], pd.factorize(rows.entity)[0][has_name]
    )


def _build_examples(records: LabeledRecords) -> _Examples:
    entities = pd.Series(records.entity_of_row).groupby(records.record_of_row).min().to_numpy()
    left, right = unpack_pairs(records.packed_pairs)
    name_evidence, match_weights = records.scorer.collect_evidence(left, right)
    weights = compute_pair_weights(np.bincount(entities)[entities], left, right)
    is_kept = name_evidence.log_odds < _MAX_NAME_LOG_ODDS
    return _Examples(
        name_evidence=NameEvidence._make(array[is_kept] for array in name_evidence),
        type_names=records.scorer.type_names,
        match_weights=match_weights[:, is_kept],
        labels=(entities[left] == entities[right])[is_kept],
        weights=weights[is_kept] / weights.sum(),  # each list has a total weight of 1
    )


def fit_location_weights(lists: Sequence[LabeledRecords]) -> LocationWeights:
    """Minimize the log loss of the scorer's own formula, with an L2 penalty towards the plain match weights."""
    example_sets = list(map(_build_examples, lists))

    def compute_loss(parameters: Float64Array) -> float:
        loss = _L2_PENALTY * float(np.square(parameters - _PRIOR).sum())
        for name_evidence, type_names, match_weights, labels, weights in example_sets:
            log_odds = combine_evidence(
                name_evidence,
                type_names,
                match_weights,
                LocationWeights(*parameters),
                is_site_level=False,
                is_linking=False,
            ).astype(np.float64)
            loss += compute_log_loss(log_odds, labels, weights)
        return loss

    # Scores are float32, so the finite differences need a large step.
    result = minimize(compute_loss, _PRIOR, bounds=[(0, bound) for bound in _UPPER_BOUNDS], options={"eps": 1e-3})
    return LocationWeights(*result.x.round(_DECIMALS).tolist())


def measure_location_weights(records: LabeledRecords, weights: LocationWeights) -> BCubed:
    """Cluster the list with `weights`, and return exclusive B-cubed."""
    scorer = replace(records.table_scorer, record_scorer=replace(records.scorer, location_weights=weights))
    left, right, log_odds = score_and_filter_pairs(scorer, records.packed_pairs, Workers())
    graph = build_pair_graph(scorer, left, right, to_fixed_point_scores(log_odds))
    labels = cluster_nodes(graph, to_fixed_point_threshold(DEDUPE_THRESHOLD))
    return compute_bcubed_exclusive(*count_cluster_sizes(labels[records.record_of_row], records.entity_of_row))
