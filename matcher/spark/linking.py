"""Link a Spark DataFrame to a reference. Each task assigns some queries to their candidates with the local engine."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from matcher.fields.columns import choose_reference_name, resolve_columns, resolve_query_columns
from matcher.io.input_table import InputTable
from matcher.io.tables.column_lookup import find_id_column
from matcher.io.tables.result_columns import format_spark_schema
from matcher.names.normalization.rule_compiler import CompiledRules
from matcher.options import EncodingOptions
from matcher.resolution.decisions.loading import apply_link_decisions, log_warnings
from matcher.resolution.decisions.parser import parse_decisions
from matcher.resolution.linking.assignment import LinkAssigner
from matcher.resolution.linking.entities import Entities, build_reference_column_names
from matcher.runtime.arrays import Int32Array, Int64Array, factorize_keys, sort_unique, take_or_null, to_numpy
from matcher.scoring.scale import ScoredPairs
from matcher.scoring.stages import block_and_score, load_evidence
from matcher.settings import expand_options
from matcher.spark.arguments import SparkLinkOptions
from matcher.spark.blocks import Partitioned
from matcher.spark.execution import Collected, Dataset, Job, Output
from matcher.spark.operators import (
    DECISIONS_NODE,
    build_decision_edges,
    build_requests,
    compute_connected_components,
    fetch_rows,
    partition_by_component,
    select_unique_keys,
)
from matcher.spark.partition_encoder import PartitionEncoder
from matcher.spark.pipeline import SparkEngine, SparkRows, fit_transform_rows, transform_queries
from matcher.spark.row_keys import add_row_keys
from matcher.spark.schema import (
    InputSchema,
    build_packed_schema,
    collect_decision_tables,
    create_empty_frame,
    create_job,
    detect_name_column,
    infer_field_types,
    pack_rows,
    unpack_result,
    validate_unique_ids,
)
from matcher.spark.vocabulary import broadcast_affixes, broadcast_rules


@expand_options(SparkLinkOptions)
def link(queries: DataFrame, reference: DataFrame, options: SparkLinkOptions) -> DataFrame:
    """Find each row of a Spark DataFrame in a reference. The job runs during the call.

    The other arguments are those of `matcher.link`. One that needs the local engine is refused by name.

    Args:
        queries: The rows to look up.
        reference: The rows to search.
        decisions: As for `matcher.link`, or Spark DataFrames.
        partitions: Tasks per stage, which never changes the result. The default depends on the row count.

    Returns:
        Every row of `queries`, in unspecified order, with the columns that `matcher.link` adds.

    Raises:
        MatcherError: If an argument or an input table is invalid.
    """
    with create_job([queries, reference], options.partitions) as job:
        return _run_link(job, queries, reference, options)


def _run_link(job: Job, queries: DataFrame, reference: DataFrame, options: SparkLinkOptions) -> DataFrame:
    encoding = EncodingOptions(**options.select_keywords(EncodingOptions))  # sent to every task, so without tables
    name, top, one_to_one = options.name, options.top, options.one_to_one
    name_encoder = broadcast_rules(job, options.settings)
    rules = name_encoder.value.lexicon.rules
    query_header, reference_header = create_empty_frame(queries.columns), create_empty_frame(reference.columns)
    query_name = detect_name_column(queries, name)
    query_id = find_id_column(query_header, options.id)
    ref_id = find_id_column(reference_header, options.ref_id, "ref_id")
    ref_name = detect_name_column(
        reference, choose_reference_name(reference_header, name, options.ref_name), "ref_name"
    )
    columns = resolve_columns(reference_header, options.comparison, is_linking=True, name_column=ref_name)
    reference_schema = InputSchema(reference.columns, ref_name, ref_id, columns)
    packed_queries, packed_reference = job.load_frame(pack_rows(queries)), job.load_frame(pack_rows(reference))
    job.scale_partitions()
    reference_schema = infer_field_types(job, packed_reference, reference_schema, rules.placeholders)
    query_columns = resolve_query_columns(query_header, columns, query_name)
    query_schema = InputSchema(queries.columns, query_name, query_id, query_columns, reference_schema.type_names)
    decision_tables = collect_decision_tables(options.decisions)
    parsed_decisions = parse_decisions(decision_tables, query_schema.build_table(), reference_schema.build_table())

    name_encoder = broadcast_affixes(job, packed_reference, PartitionEncoder(reference_schema, encoding, name_encoder))
    query_encoder = PartitionEncoder(query_schema, encoding, name_encoder, is_query_side=True)
    keyed_queries = add_row_keys(job, packed_queries, query_encoder, parsed_decisions)
    validate_unique_ids(job, keyed_queries.rows, query_schema)
    reference_encoder = PartitionEncoder(reference_schema, encoding, name_encoder)
    keyed_reference = add_row_keys(job, packed_reference, reference_encoder, parsed_decisions)
    encoded_reference = fit_transform_rows(
        job, keyed_reference, reference_encoder, is_linking=True, has_unseen_names=True
    )
    encoded_queries = transform_queries(job, keyed_queries, query_schema, encoded_reference)
    rows = SparkRows(job, query_schema, keyed_queries), SparkRows(job, reference_schema, keyed_reference)
    engine = SparkEngine(job, encoded_queries, encoded_reference)
    pairs, _ = block_and_score(engine, options.model, load_evidence(options, *rows))

    query_rows = keyed_queries.rows
    if parsed_decisions or one_to_one:
        edges = job.map_partitions(build_decision_edges, query_rows)
        if one_to_one:
            edges = edges.union(job.map_partitions(_build_entity_edges, pairs, keyed_reference.rows))
        components = compute_connected_components(job, edges)
        query_rows, pairs = partition_by_component(job, components, (query_rows, "node"), (pairs, "left"))
    candidate_rows = _select_candidate_rows(job, pairs, keyed_reference.rows, reference_schema)
    task = _AssignmentTask(query_schema, reference_schema, options.threshold, top, one_to_one, decision_tables, rules)
    result, warnings = job.run_stage(task, query_rows, pairs, candidate_rows)
    log_warnings(sorted(set().union(*warnings)))

    match_columns = format_spark_schema("link", *["match_rank"] * bool(top))
    result_schema = build_packed_schema(match_columns, input=queries, reference=reference)
    added_columns = {column: column for column in result_schema.names[2:]}
    for index, column in enumerate(build_reference_column_names(reference_schema.column_names)):
        added_columns[column] = f"reference.c{index}"
    return unpack_result(result, result_schema, query_schema.column_names, added_columns)


def _build_entity_edges(pairs: pa.Table, reference_rows: pa.Table) -> pa.Table:
    """Return the edges that put queries that compete for an entity in one component."""
    to_ids = pa.table({"left": reference_rows["node"], "right": reference_rows["id"]}).drop_null()
    return pa.concat_tables([pairs.select(["left", "right"]), to_ids, build_decision_edges(reference_rows)])


def _index_records(rows: pa.Table) -> tuple[Int32Array, Int64Array]:
    """Return each row's record index (-1 without a name), and the sorted record keys."""
    nodes = to_numpy(rows["node"])
    has_name = to_numpy(rows["has_name"])
    record_keys = sort_unique(nodes[has_name])
    return np.where(has_name, np.searchsorted(record_keys, nodes), -1).astype(np.int32), record_keys


def _select_candidate_rows(job: Job, pairs: Dataset, reference_rows: Dataset, schema: InputSchema) -> Dataset:
    """Return, in each partition of `pairs`, the reference rows that its pairs or decisions refer to."""

    def select_rows(rows: pa.Table) -> tuple[Output, ...]:
        decision_rows = Partitioned(rows.filter(rows["has_decision"]), DECISIONS_NODE)
        return _select_representative_rows(rows.filter(rows["has_name"]), schema), decision_rows

    def request_rows(pair_table: pa.Table, decision_table: pa.Table) -> Partitioned:
        return build_requests(np.append(to_numpy(pair_table["right"]), to_numpy(decision_table["node"])))

    representative_rows, decision_rows = job.run_stage(select_rows, reference_rows)
    requests = job.map_partitions(request_rows, pairs, decision_rows)
    return fetch_rows(job, requests, representative_rows, "node").union(decision_rows)


def _select_representative_rows(rows: pa.Table, schema: InputSchema) -> pa.Table:
    """Keep only the rows of each record that a link can return, so that large records are not copied to every task."""
    record_of_row, record_keys = _index_records(rows)
    selected = Entities(schema.build_table(rows), record_of_row, record_keys).select_linkable_rows()
    # A row's key depends on whether its record has other rows, so one of those is kept too.
    remaining = np.setdiff1d(np.arange(len(rows)), selected)
    return rows.take(np.append(selected, remaining[factorize_keys(record_of_row[remaining]).representative_indices]))


@dataclass(frozen=True)
class _AssignmentTask:
    """Computes the result columns for some queries, and their warnings."""

    query_schema: InputSchema
    reference_schema: InputSchema
    threshold: float
    top: int | None
    one_to_one: bool
    decision_tables: list[InputTable]
    rules: CompiledRules

    def __call__(self, queries: pa.Table, pairs: pa.Table, references: pa.Table) -> tuple[pa.Table, Collected]:
        queries = queries.sort_by("row")
        references = select_unique_keys(references, "row")
        query_records, query_keys = _index_records(queries)
        reference_records, reference_keys = _index_records(references)
        query_table = self.query_schema.build_table(queries)
        entities = Entities(self.reference_schema.build_table(references), reference_records, reference_keys)
        constraints = None
        warnings = []
        if to_numpy(queries["has_decision"]).any():
            applied = apply_link_decisions(self.decision_tables, query_table, entities, self.rules)
            constraints = applied.constraints
            warnings = applied.warnings
        scored_pairs = ScoredPairs(
            np.searchsorted(query_keys, to_numpy(pairs["left"])),
            np.searchsorted(reference_keys, to_numpy(pairs["right"])),
            to_numpy(pairs["log_odds"]),
        )
        assigner = LinkAssigner(
            query_table,
            entities,
            query_records,
            scored_pairs,
            one_to_one=self.one_to_one,
            constraints=constraints,
            alias_gains=to_numpy(pairs["alias_gain"]) if "alias_gain" in pairs.column_names else None,
        )
        query_rows, reference_rows, columns = assigner.build_columns(self.threshold, self.top)
        result = {
            "input": queries["input"].take(query_rows),
            "reference": take_or_null(references["input"], reference_rows),
            **{column: pa.array(values, from_pandas=True) for column, values in columns.items()},
        }
        return pa.table(result), Collected(warnings)
