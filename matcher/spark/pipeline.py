"""Encode keyed rows, and run each of the blocking and scoring stages on Spark."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from matcher.blocking.name_candidates import DEDUPE_BLOCKING, LINK_BLOCKING
from matcher.blocking.similarity_join import BlockingParameters
from matcher.io.tables.row_keys import KeyedTable
from matcher.runtime.arrays import BoolArray, Int64Array, to_numpy
from matcher.scoring.scorer import ScorerState
from matcher.scoring.stages import PairCounter, Result
from matcher.spark.blocks import Partitioned, partition_by
from matcher.spark.execution import Dataset, Job, get_partition_id
from matcher.spark.field_counts import attach_counts, count_values, list_value_occurrences
from matcher.spark.name_blocking import generate_name_pairs
from matcher.spark.name_vectors import Variants, attach_prefix_counts, build_variants
from matcher.spark.operators import drop_duplicates
from matcher.spark.partition_encoder import PartitionEncoder
from matcher.spark.record_blocking import RecordBlocks, build_record_blocks, generate_record_pairs
from matcher.spark.row_keys import KeyedRows
from matcher.spark.schema import InputSchema
from matcher.spark.scoring import EncodableDataset, score_pairs, select_name_pairs, sum_over_sample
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
    name_encoder = broadcast_vocabulary(job, rows.names, rows.token_counts, encoder, has_unseen_names=has_unseen_names)
    encoder = replace(encoder, name_encoder=name_encoder)
    return _encode_rows(job, rows, encoder, None, is_linking=is_linking)


def transform_queries(job: Job, rows: KeyedRows, schema: InputSchema, reference: EncodedDatasets) -> EncodedDatasets:
    encoder = replace(reference.records.encoder, schema=schema, is_query_side=True)
    return _encode_rows(job, rows, encoder, reference, is_linking=True)


class SparkEngine(NamedTuple):
    """The `Engine` of `block_and_score`. Pairs are keys, partitioned by `left`. In a dedupe, `right` is `left`."""

    job: Job
    left: EncodedDatasets
    right: EncodedDatasets

    @property
    def is_link(self) -> bool:
        return self.left is not self.right

    @property
    def has_columns(self) -> bool:
        return self.right.record_blocks is not None

    def block_names(self) -> Dataset:
        term_count = len(self.right.names.encoder.name_encoder.value.lexicon.vocabulary.tokens)
        parameters = _get_blocking_parameters(is_linking=self.is_link)
        return generate_name_pairs(self.job, self.left.variants, self.right.variants, term_count, parameters)

    def block_records(self, name_pairs: Dataset, state: ScorerState) -> Dataset:
        assert self.left.record_blocks is not None and self.right.record_blocks is not None
        name_pairs = select_name_pairs(self.job, name_pairs, self.left.names, self.right.names, state)
        return generate_record_pairs(self.job, name_pairs, self.left.record_blocks, self.right.record_blocks)

    def add_pairs(self, pairs: Dataset, left_keys: Int64Array, right_keys: Int64Array) -> Dataset:
        def emit_pairs(_table: pa.Table) -> Partitioned:
            added = pa.table({"left": left_keys, "right": right_keys})
            return partition_by(added if get_partition_id() == 0 else added[:0], "left")

        def merge_pairs(*tables: pa.Table) -> pa.Table:
            return drop_duplicates(pa.concat_tables(table.select(["left", "right"]) for table in tables))

        return self.job.map_partitions(merge_pairs, pairs, self.job.map_partitions(emit_pairs, pairs))

    def sum_over_sample(self, pairs: Dataset, state: ScorerState, count: PairCounter, *, is_names: bool) -> Int64Array:
        return sum_over_sample(self.job, pairs, self.right.names if is_names else self.right.records, state, count)

    def score_pairs(self, pairs: Dataset, state: ScorerState) -> Dataset:
        return score_pairs(self.job, pairs, self.left.records, self.right.records, state)


class SparkRows(NamedTuple):
    """The `Rows` of `load_evidence`."""

    job: Job
    schema: InputSchema
    keyed: KeyedRows

    @property
    def header(self) -> KeyedTable:
        return self.schema.build_table()

    def map_partitions(self, function: Callable[[KeyedTable, Int64Array, BoolArray], Result]) -> list[Result]:
        schema = self.schema

        def call_function(rows: pa.Table) -> Result:
            return function(schema.build_table(rows), to_numpy(rows["node"]), to_numpy(rows["has_name"]))

        return self.job.collect_results(call_function, self.keyed.rows)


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
