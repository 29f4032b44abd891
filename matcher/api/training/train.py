"""Adapt the pair model to one user's data."""

from matcher.api.training.adaptation import adapt_model
from matcher.api.training.labels import (
    combine_labels,
    encode_entities,
    label_candidate_pairs,
    label_decided_pairs,
    resolve_training_decisions,
)
from matcher.errors import MatcherError, Parameter
from matcher.fields.columns import build_list_table
from matcher.fields.table_encoder import encode_table
from matcher.io.sources import CombinedInput, Inputs, combine_inputs
from matcher.io.tables.column_lookup import find_column
from matcher.io.tables.conversion import to_strings
from matcher.names.normalization.rule_compiler import load_rules
from matcher.options import MatchOptions, TrainOptions
from matcher.resolution.clustering.scored_list import score_list
from matcher.resolution.decisions.loading import log_warnings
from matcher.runtime.parallel import create_workers
from matcher.scoring.adapted_model import AdaptedModel
from matcher.settings import expand_options


@expand_options(TrainOptions)
def train(data: Inputs | CombinedInput, options: TrainOptions) -> AdaptedModel:
    """Adapt the built-in model to the labels in `decisions`, in `truth`, or in both.

    Args:
        data: The list, or lists, as for `Matches`. So are the arguments that are not listed here.
        decisions: Filled-in review tables of `data`, as DataFrames or paths.
        truth: A column, such as a tax number, that is equal for the rows of one company. It may be partly blank.

    Returns:
        A model to pass as `model`. It prints its cross-validated accuracy, and `save` writes it as JSON.

    Raises:
        MatcherError: If an argument is invalid, or there are too few labeled pairs, or too few of one class.
    """
    decisions, truth = options.decisions, options.truth
    if decisions is None and truth is None:
        raise MatcherError("Training needs labels: pass ", Parameter("decisions"), " or ", Parameter("truth"), ".")
    inputs = combine_inputs(data, options.name, options.rename)
    table, columns = build_list_table(inputs, options.id, options.comparison)
    truth_column = None if truth is None else find_column(inputs.frame, truth, "truth")
    if truth_column in (inputs.name_column, *(column.column_name for column in columns)):
        raise MatcherError(Parameter("truth"), f" {truth_column!r} is also compared, so there is nothing to learn.")
    rules = load_rules(options.settings)
    resolved, warnings = resolve_training_decisions(decisions, table, rules)
    log_warnings(warnings)

    workers = create_workers(options.settings)
    encoded = encode_table(table.frame, table.name_column, columns, options, workers)
    scored = score_list(encoded, MatchOptions(), workers)
    record_of_row = scored.table.record_of_row
    pairs = label_decided_pairs(resolved, record_of_row)
    if truth_column is not None:
        entities = encode_entities(to_strings(inputs.frame[truth_column]), rules.placeholders)
        pairs = combine_labels(
            pairs, label_candidate_pairs(scored.graph, scored.table.record_keys, record_of_row, entities)
        )
    return adapt_model(scored, pairs)
