"""Score pairs. A task receives its pairs, and one copy of each name or record that they refer to."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from matcher.fields.table_encoder import EncodedTable
from matcher.runtime.arrays import Int64Array, pack_pairs, sort_unique, to_numpy, unpack_pairs
from matcher.runtime.hashing import find_indices
from matcher.runtime.parallel import Workers
from matcher.scoring.record_pairs import filter_name_pairs
from matcher.scoring.scale import to_fixed_point_scores
from matcher.scoring.scorer import Scorer, ScorerState, build_scorer
from matcher.scoring.stages import PairCounter, mark_sampled_pairs, score_and_filter_pairs
from matcher.spark.blocks import Partitioned
from matcher.spark.execution import Dataset, Job
from matcher.spark.operators import build_requests, fetch_rows, find_rows, list_endpoints
from matcher.spark.partition_encoder import PartitionEncoder

PairTask = Callable[[Scorer, Int64Array], pa.Table]


class EncodableDataset(NamedTuple):
    """Distinct names or records, by `key` and with their `counts`, and the encoder that reads them."""

    dataset: Dataset
    encoder: PartitionEncoder


def score_pairs(
    job: Job, pairs: Dataset, left: EncodableDataset, right: EncodableDataset, state: ScorerState
) -> Dataset:
    """Return the pairs that reach the minimum score, with their `log_odds` and fixed-point `score`."""

    def score_batch(scorer: Scorer, packed_pairs: Int64Array) -> pa.Table:
        scored = score_and_filter_pairs(scorer, packed_pairs, Workers())
        left_keys, right_keys = scorer.get_keys(scored.left, scored.right)
        scores = to_fixed_point_scores(scored.log_odds)
        columns: dict[str, Any] = {"left": left_keys, "right": right_keys, "log_odds": scored.log_odds, "score": scores}
        if scorer.record_scorer is not None and scorer.record_scorer.is_linking:
            columns["alias_gain"] = scorer.record_scorer.compute_alias_gains(scored.left, scored.right)
        return pa.table(columns)

    return _map_pairs(job, pairs, left, right, state, score_batch)


def select_name_pairs(
    job: Job, pairs: Dataset, left: EncodableDataset, right: EncodableDataset, state: ScorerState
) -> Dataset:
    """Return the name pairs that are similar enough for their records to be candidates."""

    def filter_batch(scorer: Scorer, packed_pairs: Int64Array) -> pa.Table:
        assert scorer.record_scorer is not None
        name_scores = filter_name_pairs(scorer.record_scorer, packed_pairs, Workers())
        return pa.table(scorer.get_keys(*unpack_pairs(name_scores.packed_pairs)), ["left", "right"])

    return _map_pairs(job, pairs, left, right, state, filter_batch)


def sum_over_sample(
    job: Job, pairs: Dataset, endpoints: EncodableDataset, state: ScorerState, count: PairCounter
) -> Int64Array:
    """Sum `count` over a sample of `pairs`, which must be distinct. Only the sample's endpoints reach its stage."""
    encoder, pair_count = endpoints.encoder, pairs.row_count

    def select_sample(table: pa.Table) -> tuple[pa.Table, Partitioned]:
        sample = table.filter(mark_sampled_pairs(to_numpy(table["left"]), to_numpy(table["right"]), pair_count))
        return sample, build_requests(list_endpoints(sample))

    def count_sample(sample: pa.Table, rows: pa.Table) -> Int64Array:
        table = encoder.encode_shuffled(rows)
        return count(build_scorer(table, table, state), *unpack_pairs(_pack_record_indices(sample, table, table)))

    sample, requests = job.run_stage(select_sample, pairs)
    total: Int64Array = np.sum(
        job.collect_results(count_sample, sample, fetch_rows(job, requests, endpoints.dataset)), 0
    )
    return total


def _map_pairs(
    job: Job, pairs: Dataset, left: EncodableDataset, right: EncodableDataset, state: ScorerState, pair_task: PairTask
) -> Dataset:
    """Call `pair_task` on each partition of `pairs`, which are partitioned by `left`."""
    is_self_join = left is right
    left_encoder, right_encoder = left.encoder, right.encoder

    def run_task(pair_table: pa.Table, left_rows: pa.Table, right_rows: pa.Table) -> pa.Table:
        left_rows = left_rows.take(find_rows(left_rows, "key", sort_unique(to_numpy(pair_table["left"]))))
        if is_self_join:
            left_table = right_table = left_encoder.encode_shuffled(pa.concat_tables([left_rows, right_rows]))
        else:
            left_table, right_table = left_encoder.encode_shuffled(left_rows), right_encoder.encode_shuffled(right_rows)
        scorer = build_scorer(left_table, right_table, state)
        return pair_task(scorer, _pack_record_indices(pair_table, left_table, right_table))

    requests = job.map_partitions(lambda table: build_requests(to_numpy(table["right"])), pairs)
    return job.map_partitions(run_task, pairs, left.dataset, fetch_rows(job, requests, right.dataset))


def _pack_record_indices(pairs: pa.Table, left: EncodedTable, right: EncodedTable) -> Int64Array:
    """Convert pairs of keys to sorted, packed pairs of indices into the two tables' records."""
    left_indices = find_indices(left.record_keys, to_numpy(pairs["left"]))
    return np.sort(pack_pairs(left_indices, find_indices(right.record_keys, to_numpy(pairs["right"]))))
