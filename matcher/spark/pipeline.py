"""The stage order from keyed rows to scored record pairs, for both dedupe and link."""

from dataclasses import replace
from typing import NamedTuple

from matcher.blocking.name_candidates import DEDUPE_BLOCKING, LINK_BLOCKING
from matcher.blocking.similarity_join import BlockingParameters
from matcher.scoring.list_prior import build_dedupe_model, build_link_model
from matcher.spark.execution import Dataset, Job
from matcher.spark.field_counts import attach_counts, count_values, list_value_occurrences
from matcher.spark.name_blocking import generate_name_pairs
from matcher.spark.name_vectors import Variants, attach_prefix_counts, build_variants
from matcher.spark.partition_encoder import PartitionEncoder
from matcher.spark.record_blocking import RecordBlocks, build_record_blocks, generate_record_pairs
from matcher.spark.row_keys import KeyedRows
from matcher.spark.schema import InputSchema
from matcher.spark.scoring import (
    EncodableDataset,
    fit_disagreement_rates,
    fit_list_prior,
    score_pairs,
    select_name_pairs,
)
from matcher.spark.vocabulary import broadcast_vocabulary


class EncodedDatasets(NamedTuple):
    variants: Variants
    names: EncodableDataset
    records: EncodableDataset  # the same as `names` if only names are compared
    value_counts: Dataset | None = None
    record_blocks: RecordBlocks | None = None


def fit_transform_rows(
    job: Job, rows: KeyedRows, encoder: PartitionEncoder, *, is_linking: bool, has_unseen_names: bool
) -> EncodedDatasets:
    """Fit on a table to dedupe or on a reference, and encode it.

    With `has_unseen_names`, the fitted encoder will also read other names: queries, or those of a previous result.
    """
    build_model = build_link_model if is_linking else build_dedupe_model
    encoder = replace(
        encoder,
        name_encoder=broadcast_vocabulary(job, rows.names, encoder, has_unseen_names=has_unseen_names),
        model=build_model(encoder.options.get_model()),
    )
    return _encode_rows(job, rows, encoder, None, is_linking=is_linking)


def transform_queries(job: Job, rows: KeyedRows, schema: InputSchema, reference: EncodedDatasets) -> EncodedDatasets:
    encoder = replace(reference.records.encoder, schema=schema, is_query_side=True)
    return _encode_rows(job, rows, encoder, reference, is_linking=True)


def score_candidates(job: Job, left: EncodedDatasets, right: EncodedDatasets) -> tuple[Dataset, EncodableDataset]:
    """Return the scored record pairs, and the right records with the encoder that scored them.

    Pass the same object twice to dedupe, or the queries and then the reference to link.
    """
    is_self_join = left is right
    term_count = len(right.names.encoder.name_encoder.value.lexicon.vocabulary.tokens)
    parameters = _get_blocking_parameters(is_linking=not is_self_join)
    pairs = generate_name_pairs(job, left.variants, right.variants, term_count, parameters)
    if is_self_join:
        encoder_model = fit_list_prior(job, pairs, right.names)
        names = right.names._replace(encoder=replace(right.names.encoder, model=encoder_model))
        records = right.records._replace(encoder=replace(right.records.encoder, model=encoder_model))
        left = right = right._replace(names=names, records=records)
    left_records, right_records = left.records, right.records
    if left.record_blocks is not None and right.record_blocks is not None:
        name_pairs = select_name_pairs(job, pairs, left.names, right.names)
        pairs = generate_record_pairs(job, name_pairs, left.record_blocks, right.record_blocks)
        if is_self_join:
            left_records = right_records = fit_disagreement_rates(job, pairs, right_records)
    return score_pairs(job, pairs, left_records, right_records), right_records


def _get_blocking_parameters(*, is_linking: bool) -> BlockingParameters:
    return LINK_BLOCKING if is_linking else DEDUPE_BLOCKING


def _encode_rows(
    job: Job,
    rows: KeyedRows,
    encoder: PartitionEncoder,
    reference: EncodedDatasets | None,
    *,
    is_linking: bool,
) -> EncodedDatasets:
    """Take the prefix and value counts from `reference`, or from `rows` if it is None."""
    variants = build_variants(job, rows.names, encoder, _get_blocking_parameters(is_linking=is_linking))
    reference_variants = variants if reference is None else reference.variants
    names = EncodableDataset(attach_prefix_counts(job, rows.names, variants, reference_variants), encoder)
    if not encoder.schema.resolved_columns:
        return EncodedDatasets(variants, names, names)
    occurrences = list_value_occurrences(job, rows.records, encoder)
    if reference is None:
        value_counts, encoder = count_values(job, occurrences, encoder)
    else:
        assert reference.value_counts is not None
        value_counts = reference.value_counts
    with_counts = attach_counts(job, rows.records, names.dataset, occurrences, value_counts)
    records, blocks = build_record_blocks(job, with_counts, encoder, count_entities_per_name=not is_linking)
    return EncodedDatasets(variants, names, EncodableDataset(records, encoder), value_counts, blocks)
