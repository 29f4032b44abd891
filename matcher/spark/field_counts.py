"""Count the values of the compared columns over a whole table, and attach the counts to its records."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from matcher.fields.frequencies import (
    EntityKeys,
    compute_u_probability,
    count_ordered_pairs,
    estimate_entity_counts,
    list_occurrences,
)
from matcher.fields.records import get_entity_keys
from matcher.runtime.arrays import IntArray, to_numpy
from matcher.runtime.hashing import combine_hashes
from matcher.spark.blocks import Partitioned, explode_lists, group_into_lists, partition_by
from matcher.spark.execution import Collected, Dataset, Job
from matcher.spark.operators import build_requests, drop_duplicates, fetch_rows, find_rows, join_keys, sum_columns
from matcher.spark.partition_encoder import FieldTotals, PartitionEncoder, Statistic, explode_counts, get_records

_ENTITY_COLUMNS = EntityKeys._fields


def list_value_occurrences(job: Job, records: Dataset, encoder: PartitionEncoder) -> Dataset:
    """Return a row for each counted key of each record, with that record's entity keys, in the record's partition."""

    def list_partition(table: pa.Table) -> pa.Table:
        batch = get_records(encoder.encode_shuffled(table))
        counters = [np.empty(0, np.int32)]
        keys = [np.empty(0, np.int64)]
        index_arrays: list[IntArray] = [np.empty(0, np.int64)]
        for index, (type_name, field) in enumerate(zip(batch.type_names, batch.fields, strict=True)):
            exact, coarse, tokens = list_occurrences(type_name, field.values)
            by_statistic = {Statistic.EXACT: exact, Statistic.COARSE: coarse, Statistic.TOKENS: tokens}
            for statistic, occurrences in by_statistic.items():
                if occurrences is not None:
                    counters.append(np.full(len(occurrences.keys), statistic.get_counter(index), np.int32))
                    keys.append(occurrences.keys)
                    index_arrays.append(occurrences.record_indices)
        indices = np.concatenate(index_arrays)
        columns = {"record": batch.keys[indices], "counter": np.concatenate(counters), "key": np.concatenate(keys)}
        for column, values in get_entity_keys(batch)._asdict().items():
            columns[column] = np.zeros(len(indices), np.int64) if values is None else values[indices]
        return pa.table(columns)

    return job.map_partitions(list_partition, records)


def count_values(job: Job, occurrences: Dataset, encoder: PartitionEncoder) -> tuple[Dataset, PartitionEncoder]:
    """Return the `count` of each key, by `key`, and the encoder with its `field_totals` set.

    One value may occur in more records than fit in a task, so its entities are first counted in every partition.
    """
    column_indices = range(len(encoder.compared_type_names))
    token_counters = [Statistic.TOKENS.get_counter(index) for index in column_indices]

    def split_occurrences(table: pa.Table) -> tuple[Partitioned, ...]:
        is_token = np.isin(to_numpy(table["counter"]), token_counters)
        tokens = table.select(["counter", "key"]).filter(is_token)
        outputs = [partition_by(sum_columns(tokens.append_column("count", pa.repeat(1, len(tokens)))), "key")]
        for column in _ENTITY_COLUMNS:
            entities = drop_duplicates(table.select(["counter", "key", column]).filter(~is_token))
            outputs.append(Partitioned(entities, combine_hashes(to_numpy(entities["key"]), to_numpy(entities[column]))))
        return tuple(outputs)

    def count_entities(*tables: pa.Table) -> Partitioned:
        parts = []
        for column, table in zip(_ENTITY_COLUMNS, map(drop_duplicates, tables), strict=True):
            counts = dict.fromkeys(_ENTITY_COLUMNS, np.zeros(len(table), np.int64))
            counts[column] = (to_numpy(table[column]) != 0).astype(np.int64)
            parts.append(pa.table({"counter": table["counter"], "key": table["key"], **counts}))
        return partition_by(sum_columns(pa.concat_tables(parts), _ENTITY_COLUMNS), "key")

    def sum_counts(token_counts: pa.Table, entity_counts: pa.Table) -> tuple[pa.Table, Collected]:
        sums = sum_columns(entity_counts, _ENTITY_COLUMNS)
        counts = estimate_entity_counts(*(to_numpy(sums[column]) for column in _ENTITY_COLUMNS)).astype(np.int64)
        counters = to_numpy(sums["counter"])
        exact_counts = [counts[counters == Statistic.EXACT.get_counter(index)] for index in column_indices]
        totals = [(values.sum(), count_ordered_pairs(values)) for values in exact_counts]
        value_counts = sums.select(["counter", "key"]).append_column("count", pa.array(counts))
        return pa.concat_tables([value_counts, sum_columns(token_counts)]), Collected(totals)

    token_counts, *entities = job.run_stage(split_occurrences, occurrences)
    counts, totals = job.run_stage(sum_counts, token_counts, job.map_partitions(count_entities, *entities))
    field_totals = [
        FieldTotals(entity_count, compute_u_probability(entity_count, agreeing_pair_count))
        for entity_count, agreeing_pair_count in np.sum(totals, axis=0).tolist()
    ]
    return counts, replace(encoder, field_totals=field_totals)


def attach_counts(job: Job, records: Dataset, names: Dataset, occurrences: Dataset, value_counts: Dataset) -> Dataset:
    """Add `counts` to `records`: the counts of their values, and the prefix counts of their names.

    The result is partitioned by `letter_hash`.
    """

    def request_counts(record_table: pa.Table, occurrence_table: pa.Table) -> tuple[Partitioned, Partitioned]:
        name_keys = to_numpy(explode_lists(record_table["names"])[1])
        return build_requests(name_keys), build_requests(to_numpy(occurrence_table["key"]))

    def attach_partition(
        record_table: pa.Table, occurrence_table: pa.Table, name_table: pa.Table, count_table: pa.Table
    ) -> Partitioned:
        occurrence_indices, from_values = join_keys(count_table, "key", to_numpy(occurrence_table["key"]))
        occurrence_table = occurrence_table.select(["record", "counter"]).take(occurrence_indices)
        has_same_counter = to_numpy(occurrence_table["counter"]) == to_numpy(from_values["counter"])
        value_records = find_rows(record_table, "key", to_numpy(occurrence_table["record"])[has_same_counter])
        name_records, name_keys = explode_lists(record_table["names"])
        name_indices, matched_names = join_keys(name_table, "key", to_numpy(name_keys))
        entry_names, from_names = explode_counts(matched_names)
        counts = group_into_lists(
            pa.concat_tables([from_values.filter(has_same_counter), from_names]),
            np.append(value_records, name_records[name_indices[entry_names]]),
            len(record_table),
        )
        return partition_by(record_table.append_column("counts", counts), "letter_hash")

    name_requests, value_requests = job.run_stage(request_counts, records, occurrences)
    fetched = fetch_rows(job, name_requests, names), fetch_rows(job, value_requests, value_counts)
    return job.map_partitions(attach_partition, records, occurrences, *fetched)
