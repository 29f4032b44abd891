"""Dedupe a Spark DataFrame. The local engine clusters the rows of each connected component."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql.types import DateType, NumericType, StructField, TimestampNTZType, TimestampType

from matcher.errors import MatcherError, Parameter
from matcher.fields.columns import resolve_columns
from matcher.fields.table_encoder import EncodedTable
from matcher.io.input_table import InputTable
from matcher.io.sources import SOURCE_COLUMN
from matcher.io.tables.result_columns import format_spark_schema, list_survivor_columns
from matcher.io.tables.row_keys import KeyedTable
from matcher.options import EncodingOptions
from matcher.resolution.clustering.distinct_sources import mark_distinct_sources
from matcher.resolution.clustering.result import ClusterResult, build_clustering_input, compute_keep_ranks
from matcher.resolution.clustering.scored_list import ScoredList, build_pair_graph
from matcher.resolution.clustering.survivorship import parse_keep_rule
from matcher.resolution.decisions.loading import apply_cluster_decisions, log_warnings
from matcher.resolution.decisions.parser import parse_decisions
from matcher.resolution.incremental.changes import LostRows, count_lost_rows, validate_lost_rows
from matcher.runtime.arrays import combine_chunks, pack_pairs, to_bool_mask, to_numpy
from matcher.runtime.hashing import build_hash_table, lookup_keys
from matcher.scoring.scale import to_fixed_point_threshold
from matcher.scoring.scorer import ScorerState, build_scorer
from matcher.scoring.stages import block_and_score, load_evidence
from matcher.settings import expand_options
from matcher.spark.arguments import SparkDedupeOptions
from matcher.spark.execution import Collected, Job, Output
from matcher.spark.operators import build_decision_edges, compute_connected_components, partition_by_component
from matcher.spark.partition_encoder import PartitionEncoder
from matcher.spark.pipeline import SparkEngine, SparkRows, fit_transform_rows
from matcher.spark.previous_result import PreviousMetadata, build_previous_edges, load_previous_result
from matcher.spark.row_keys import add_row_keys
from matcher.spark.schema import (
    InputSchema,
    SparkInputs,
    build_packed_schema,
    collect_decision_tables,
    combine_frames,
    create_empty_frame,
    create_job,
    infer_field_types,
    list_frames,
    pack_rows,
    unpack_result,
    validate_unique_ids,
)
from matcher.spark.vocabulary import broadcast_affixes, broadcast_rules


@expand_options(SparkDedupeOptions)
def dedupe(data: SparkInputs, options: SparkDedupeOptions) -> DataFrame:
    """Cluster the rows of a Spark DataFrame by company. The job runs during the call.

    The other arguments are those of `matcher.dedupe`. One that needs the local engine is refused by name.

    Args:
        data: The rows to cluster: a Spark DataFrame, or a list or dict with one for each source.
        decisions, previous: As for `matcher.dedupe`, or Spark DataFrames.
        keep: As for `matcher.dedupe`. The column must contain numbers, dates or timestamps.
        partitions: Tasks per stage, which never changes the result. The default depends on the row count.

    Returns:
        Every row of `data`, in unspecified order, with the columns that `matcher.dedupe` adds.

    Raises:
        MatcherError: If an argument or an input table is invalid.
    """
    with create_job(list_frames(data), options.partitions) as job:
        return _run_dedupe(job, data, options)


def _run_dedupe(job: Job, data: SparkInputs, options: SparkDedupeOptions) -> DataFrame:
    fixed_point_threshold = to_fixed_point_threshold(options.threshold)
    encoding = EncodingOptions(**options.select_keywords(EncodingOptions))  # sent to every task, so without tables
    name_encoder = broadcast_rules(job, options.settings)
    frame, name_column, id_column, source_names = combine_frames(data, options.name, options.id, options.rename)
    header = create_empty_frame(frame.columns)
    columns = resolve_columns(header, options.comparison, is_linking=False, name_column=name_column)
    schema = InputSchema(
        frame.columns, name_column, id_column, columns, source_column=SOURCE_COLUMN if source_names else None
    )
    distinct_sources = _select_distinct_sources(source_names, options.distinct)
    _validate_keep(frame, options.keep)
    decision_tables = collect_decision_tables(options.decisions)
    parsed_decisions = parse_decisions(decision_tables, schema.build_table(), schema.build_table())
    packed_rows = job.load_frame(pack_rows(frame))
    job.scale_partitions()
    previous = options.previous
    previous_rows, metadata = (None, None) if previous is None else load_previous_result(job, previous, schema)

    schema = infer_field_types(job, packed_rows, schema, name_encoder.value.lexicon.rules.placeholders)
    name_encoder = broadcast_affixes(job, packed_rows, PartitionEncoder(schema, encoding, name_encoder))
    encoder = PartitionEncoder(schema, encoding, name_encoder)
    keyed = add_row_keys(job, packed_rows, encoder, parsed_decisions)
    validate_unique_ids(job, keyed.rows, schema)
    encoded = fit_transform_rows(job, keyed, encoder, is_linking=False, has_unseen_names=metadata is not None)
    evidence = load_evidence(options, SparkRows(job, schema, keyed))
    pairs, state = block_and_score(SparkEngine(job, encoded, encoded), options.model, evidence)
    records = encoded.records

    def select_matches(table: pa.Table) -> tuple[pa.Table, pa.Table]:
        matches = table.filter(to_numpy(table["score"]) >= fixed_point_threshold)
        return matches, matches.select(["left", "right"])

    matches, edges = job.run_stage(select_matches, pairs)
    if parsed_decisions:
        edges = edges.union(job.map_partitions(build_decision_edges, keyed.rows))
    # A pair below the threshold can set `match_score` only in a run with constraints.
    has_constraints = parsed_decisions or metadata or distinct_sources
    datasets = [(keyed.rows, "node"), (pairs if has_constraints else matches, "left"), (records.dataset, "key")]
    if previous_rows is not None and metadata is not None:
        edges = edges.union(build_previous_edges(job, keyed.rows, schema, previous_rows, metadata))
        datasets.append((previous_rows, "node"))
    inputs = partition_by_component(job, compute_connected_components(job, edges), *datasets)
    task = _ClusterTask(
        records.encoder, state, fixed_point_threshold, decision_tables, metadata, distinct_sources, options.keep
    )
    result, warnings, lost_rows = job.run_stage(task, *inputs)
    if metadata is not None:
        warnings.append(validate_lost_rows(_sum_lost_rows(lost_rows, source_names), options.max_change))
    log_warnings(sorted(set().union(*warnings)))

    result_schema = build_packed_schema(format_spark_schema("dedupe"), input=frame)
    for column, index in _list_survivor_columns(schema).items():
        result_schema.add(StructField(column, result_schema["input"].dataType[index].dataType))
    added_columns = {column: column for column in result_schema.names[1:]}
    return unpack_result(result, result_schema, schema.column_names, added_columns)


def _select_distinct_sources(source_names: list[str], distinct: str | Sequence[str]) -> list[str]:
    sources = pd.DataFrame({SOURCE_COLUMN: source_names}, dtype="str")
    table = KeyedTable(sources, SOURCE_COLUMN, source_column=SOURCE_COLUMN if source_names else None)
    return [source_names[mask.argmax()] for mask in mark_distinct_sources(table, distinct)]


def _list_survivor_columns(schema: InputSchema) -> dict[str, int]:
    """Return the result columns that are copied from the surviving row, with the indices of their input columns."""
    columns = list_survivor_columns(schema.id_column, schema.source_column)
    return {name: schema.get_column_index(column) for name, column in columns.items()}


def _sum_lost_rows(parts: list[LostRows], source_names: list[str]) -> LostRows:
    return LostRows(
        sum(part.previous_count for part in parts),
        sum(part.gone_count for part in parts),
        sum(part.renamed_count for part in parts),
        min((part.example for part in parts if part.example), default=""),
        tuple(sorted({source for part in parts for source in part.missing_sources} - set(source_names))),
    )


def _validate_keep(data: DataFrame, keep: str | None) -> None:
    """Reject string columns: their sort order is inferred from the whole column, which no task receives."""
    if keep is None:
        return
    column = parse_keep_rule(create_empty_frame(data.columns), keep).column_name
    if not isinstance(data.schema[column].dataType, NumericType | DateType | TimestampType | TimestampNTZType):
        raise MatcherError(
            "On Spark, ", Parameter("keep"), f" must name a column of numbers, dates or timestamps; cast {column!r}."
        )


@dataclass(frozen=True)
class _ClusterTask:
    """Computes the result columns for whole components, their warnings, and their LostRows if any."""

    encoder: PartitionEncoder
    state: ScorerState
    fixed_point_threshold: int
    decision_tables: list[InputTable]
    previous_metadata: PreviousMetadata | None
    distinct_sources: list[str]
    keep: str | None

    def __call__(
        self, rows: pa.Table, pairs: pa.Table, records: pa.Table, previous_rows: pa.Table | None = None
    ) -> tuple[Output, ...]:
        rows = rows.sort_by("row")
        schema = self.encoder.schema
        placeholders = self.encoder.rules.placeholders
        table = schema.build_table(rows)
        scored = self._build_scored_list(self.encoder.encode_rows(rows, schema.read_strings(table), records), pairs)
        constraints = previous = lost_rows = None
        warnings: list[str] = []
        if to_numpy(rows["has_decision"]).any():
            applied = apply_cluster_decisions(self.decision_tables, table, self.encoder.rules)
            constraints = applied.constraints
            warnings += applied.warnings
        if self.previous_metadata is not None:
            previous = self.previous_metadata.match_rows(previous_rows, table, scored.table.record_of_row < 0)
            warnings += previous.warnings
            lost_rows = count_lost_rows(previous, scored.table)
        distinct_masks = [to_bool_mask(pc.equal(table.sources, source)) for source in self.distinct_sources]
        clustering_input = build_clustering_input(scored, table, constraints, previous, distinct_masks)
        warnings += clustering_input.warnings
        result = ClusterResult(clustering_input, self.fixed_point_threshold)
        columns = {"input": rows["input"], **result.build_columns()}
        columns["match_score"] = pa.array(columns["match_score"], from_pandas=True)
        if schema.id_column is not None:
            keep_ranks = None if self.keep is None else compute_keep_ranks(table.frame, self.keep, placeholders)
            survivors = result.select_survivors(table, keep_ranks)
            for column, index in _list_survivor_columns(schema).items():
                columns[column] = combine_chunks(rows["input"]).field(index).take(survivors)
        return pa.table(columns), Collected(warnings), Collected(lost_rows)

    def _build_scored_list(self, table: EncodedTable, pairs: pa.Table) -> ScoredList:
        key_table = build_hash_table(table.record_keys)
        left, right = (lookup_keys(key_table, to_numpy(pairs[side])) for side in ("left", "right"))
        selected = np.flatnonzero(right >= 0)  # a pair below the threshold may end in another task's component
        selected = selected[np.argsort(pack_pairs(left[selected], right[selected]))]
        scorer = build_scorer(table, table, self.state)
        graph = build_pair_graph(scorer, left[selected], right[selected], to_numpy(pairs["score"])[selected])
        return ScoredList(table, graph, scorer)
