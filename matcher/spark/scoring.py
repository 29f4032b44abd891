"""Score pairs. A task receives its pairs, and one copy of each name or record that they refer to."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from matcher.runtime.arrays import Int64Array, pack_pairs, sort_unique, to_numpy, unpack_pairs
from matcher.runtime.hashing import build_hash_table, lookup_keys
from matcher.runtime.parallel import Workers
from matcher.scoring.record_pairs import filter_name_pairs
from matcher.scoring.scale import to_fixed_point_scores
from matcher.scoring.scorer import Scorer, ScorerState, build_scorer
from matcher.scoring.stages import PairCounter, mark_sampled_pairs, score_and_filter_pairs
from matcher.spark.execution import Dataset, Job
from matcher.spark.operators import build_requests, fetch_rows, find_rows
from matcher.spark.partition_encoder import PartitionEncoder

PairTask = Callable[[Scorer, Int64Array], Any]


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

    return job.map_partitions(*_build_pair_stage(job, pairs, left, right, state, score_batch))


def select_name_pairs(
    job: Job, pairs: Dataset, left: EncodableDataset, right: EncodableDataset, state: ScorerState
) -> Dataset:
    """Return the name pairs that are similar enough for their records to be candidates."""

    def filter_batch(scorer: Scorer, packed_pairs: Int64Array) -> pa.Table:
        assert scorer.record_scorer is not None
        name_scores = filter_name_pairs(scorer.record_scorer, packed_pairs, Workers())
        return pa.table(scorer.get_keys(*unpack_pairs(name_scores.packed_pairs)), ["left", "right"])

    return job.map_partitions(*_build_pair_stage(job, pairs, left, right, state, filter_batch))


def sum_over_sample(
    job: Job, pairs: Dataset, endpoints: EncodableDataset, state: ScorerState, count: PairCounter
) -> Int64Array:
    """Sum `count` over a sample of `pairs`, which must be distinct."""

    def count_batch(scorer: Scorer, packed_pairs: Int64Array) -> Int64Array:
        return count(scorer, *unpack_pairs(packed_pairs))

    stage = _build_pair_stage(job, pairs, endpoints, endpoints, state, count_batch, is_sampled=True)
    total: Int64Array = np.sum(job.collect_results(*stage), axis=0)
    return total


def _build_pair_stage(
    job: Job,
    pairs: Dataset,
    left: EncodableDataset,
    right: EncodableDataset,
    state: ScorerState,
    pair_task: PairTask,
    *,
    is_sampled: bool = False,
) -> tuple[Callable[..., Any], Dataset, Dataset, Dataset]:
    """Return the task and the inputs of a stage that calls `pair_task` on `pairs`, which are partitioned by `left`."""
    is_self_join = left is right
    left_encoder, right_encoder = left.encoder, right.encoder
    pair_count = pairs.row_count

    def select_keys(table: pa.Table) -> tuple[Int64Array, Int64Array]:
        left_keys, right_keys = to_numpy(table["left"]), to_numpy(table["right"])
        selected = mark_sampled_pairs(left_keys, right_keys, pair_count) if is_sampled else slice(None)
        return left_keys[selected], right_keys[selected]

    def run_task(pair_table: pa.Table, left_rows: pa.Table, right_rows: pa.Table) -> Any:
        left_keys, right_keys = select_keys(pair_table)
        left_rows = left_rows.take(find_rows(left_rows, "key", sort_unique(left_keys)))
        if is_self_join:
            left_table = right_table = left_encoder.encode_shuffled(pa.concat_tables([left_rows, right_rows]))
        else:
            left_table, right_table = left_encoder.encode_shuffled(left_rows), right_encoder.encode_shuffled(right_rows)
        left_indices = lookup_keys(build_hash_table(left_table.record_keys), left_keys)
        right_indices = lookup_keys(build_hash_table(right_table.record_keys), right_keys)
        return pair_task(build_scorer(left_table, right_table, state), np.sort(pack_pairs(left_indices, right_indices)))

    requests = job.map_partitions(lambda table: build_requests(select_keys(table)[1]), pairs)
    return run_task, pairs, left.dataset, fetch_rows(job, requests, right.dataset)
