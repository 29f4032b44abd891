"""Candidate name pairs. The similarity join is sharded by prefix term, and the sorted neighborhood by block key."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from matcher.blocking.similarity_join import (
    BlockingParameters,
    build_inverted_index,
    compute_probe_order,
    concatenate_pairs,
    is_within_top_k,
    probe_index,
)
from matcher.blocking.sorted_neighborhood import DIRECTIONS, find_neighbors_within, find_query_neighbors, sort_variants
from matcher.names.vocabulary.weighting import SparseRows
from matcher.runtime.arrays import (
    BoolArray,
    Int64Array,
    IntArray,
    combine_chunks,
    compute_offsets,
    concatenate_ranges,
    expand_offsets,
    mark_run_starts,
    pack_pairs,
    rank_within_runs,
    sort_unique,
    take_or_default,
    to_numpy,
    unpack_pairs,
)
from matcher.runtime.hashing import find_indices
from matcher.spark.blocks import Partitioned, convert_binary_to_structs, explode_lists, partition_by
from matcher.spark.execution import ROWS_PER_TASK, Dataset, Job
from matcher.spark.name_vectors import Variants
from matcher.spark.operators import drop_duplicates
from matcher.spark.partition_encoder import SORT_KEY_DTYPE

HOT_TERM_PROBE_COUNT = ROWS_PER_TASK // 4
KeyPairs = tuple[Int64Array, Int64Array]


class ShardPlan(NamedTuple):
    """The assignment of terms to shards. Ordinary terms are divided among the first `base_count` shards.

    A hot term has several shards of its own. Each gets all of the term's postings, and a fraction of its probes.
    """

    base_count: int
    hot_terms: IntArray
    hot_offsets: Int64Array  # of each hot term's shards, relative to `base_count`

    def assign_entries(self, terms: IntArray, probe_names: Int64Array | None) -> tuple[IntArray, IntArray]:
        """Return indices into `terms`, and a shard for each. `probe_names` is None for postings."""
        hot_indices = find_indices(self.hot_terms, terms)
        first_shards = np.where(
            hot_indices < 0, terms % self.base_count, self.base_count + take_or_default(self.hot_offsets, hot_indices)
        )
        shard_counts = take_or_default(np.diff(self.hot_offsets), hot_indices, 1)
        if probe_names is not None:
            return np.arange(len(terms)), first_shards + probe_names % shard_counts
        return np.repeat(np.arange(len(terms)), shard_counts), concatenate_ranges(first_shards, shard_counts)

    def select_entries(self, shard: int, terms: IntArray, probe_names: Int64Array) -> tuple[BoolArray, IntArray]:
        """Return a mask of the `terms` that `shard` indexes, and the indices of the `probe_names` that it probes."""
        if shard < self.base_count:
            return (terms % self.base_count == shard) & ~np.isin(terms, self.hot_terms), np.arange(len(probe_names))
        hot_shard = shard - self.base_count
        hot_index = expand_offsets(self.hot_offsets)[hot_shard]
        start, stop = self.hot_offsets[hot_index : hot_index + 2]
        return terms == self.hot_terms[hot_index], np.flatnonzero(probe_names % (stop - start) == hot_shard - start)


def generate_name_pairs(
    job: Job, variants: Variants, reference: Variants, term_count: int, parameters: BlockingParameters
) -> Dataset:
    """Return the distinct candidate pairs of name keys, by `left`. It is a self-join if `variants is reference`."""
    is_self_join = variants is reference

    def list_pairs(similar_variants: pa.Table, *neighbor_tables: pa.Table) -> Partitioned:
        pair_sets = [_select_top_k(similar_variants, parameters), *_find_sorted_neighbors(*neighbor_tables)]
        return partition_pairs(pair_sets, is_self_join=is_self_join)

    plan = build_shard_plan(variants.sampled_prefix_terms, job.partition_count)
    similar = find_similar_variants(job, variants.vectors, reference.vectors, plan, term_count, parameters)
    sides = [reference] if is_self_join else [reference, variants]
    pairs = job.map_partitions(list_pairs, similar, *(side.sort_keys for side in sides))
    return job.map_partitions(drop_duplicates, pairs)


def build_shard_plan(sampled_terms: IntArray, partition_count: int) -> ShardPlan:
    """`sampled_terms` are the probes' prefix terms in one partition. The plan never changes a result."""
    shard_counts = -(-np.bincount(sampled_terms) * partition_count // HOT_TERM_PROBE_COUNT)
    hot_terms = np.flatnonzero(shard_counts > 1)
    return ShardPlan(partition_count, hot_terms, compute_offsets(np.minimum(shard_counts[hot_terms], partition_count)))


def partition_pairs(pair_sets: list[KeyPairs], *, is_self_join: bool) -> Partitioned:
    """Concatenate `pair_sets`, and partition them by `left`.

    In a self-join, put the smaller key on the left and drop pairs of equal keys.
    """
    left, right = map(np.concatenate, zip(*pair_sets, strict=True))
    if is_self_join:
        is_distinct = left != right
        left, right = np.minimum(left, right)[is_distinct], np.maximum(left, right)[is_distinct]
    return Partitioned(pa.table({"left": left, "right": right}), left)


def find_similar_variants(
    job: Job, vectors: Dataset, reference: Dataset, plan: ShardPlan, term_count: int, parameters: BlockingParameters
) -> Dataset:
    """Return each variant's top partners in each shard. A pair is found at its first shared term, so only once."""
    is_self_join = vectors is reference

    def join_shard(shard: int, postings: pa.Table, probes: pa.Table) -> pa.Table:
        posting_vectors, probe_vectors = _read_vectors(postings), _read_vectors(probes)
        entry_mask, probe_indices = plan.select_entries(shard, posting_vectors.terms, to_numpy(probes["name"]))
        index = build_inverted_index(posting_vectors, term_count, parameters.min_similarity, entry_mask)
        probe_order = compute_probe_order(probe_vectors, probe_indices)
        is_truncated = np.zeros(len(probes), bool)
        pairs = concatenate_pairs(
            probe_index(probe_vectors, probe_order, index, parameters, is_truncated, is_self_join=is_self_join)
        )
        return pa.table(
            {
                "name": probes["name"].take(pairs.left),
                "position": probes["position"].take(pairs.left),
                "partner": postings["name"].take(pairs.right),
                "partner_position": postings["position"].take(pairs.right),
                "cosine": pairs.cosine,
            }
        )

    def join_shards(*tables: pa.Table) -> Partitioned:
        shards = sort_unique(np.concatenate([to_numpy(table["shard"]) for table in tables])).tolist()
        results = []
        for shard in shards or [0]:  # an empty result needs a schema too
            sides = [_select_variants(table, "shard", shard) for table in tables]
            results.append(join_shard(shard, sides[0], sides[-1]))
        return partition_by(pa.concat_tables(results), "name")

    def assign_shards(*tables: pa.Table) -> tuple[Partitioned, ...]:
        return tuple(_assign_shards(table, plan, is_probe_side=index > 0) for index, table in enumerate(tables))

    sharded = job.run_stage(assign_shards, *([reference] if is_self_join else [reference, vectors]))
    return job.map_partitions(join_shards, *sharded)


def _select_variants(variants: pa.Table, column: str, value: int) -> pa.Table:
    """Return the variants whose `column` equals `value`, in the local engine's order, by which it breaks ties."""
    rows = np.flatnonzero(to_numpy(variants[column]) == value)
    return variants.take(rows[np.lexsort((to_numpy(variants["position"])[rows], to_numpy(variants["name"])[rows]))])


def _read_vectors(variants: pa.Table) -> SparseRows:
    terms, weights = combine_chunks(variants["terms"]), combine_chunks(variants["weights"])
    offsets = compute_offsets(to_numpy(terms.value_lengths()))
    return SparseRows(offsets, to_numpy(terms.flatten()), to_numpy(weights.flatten()))


def _assign_shards(vectors: pa.Table, plan: ShardPlan, *, is_probe_side: bool) -> Partitioned:
    """Repeat each variant once for each shard that has one of its prefix terms."""
    entry_rows, terms = explode_lists(vectors["prefix"])
    probe_names = to_numpy(vectors["name"])[entry_rows] if is_probe_side else None
    entry_indices, shards = plan.assign_entries(to_numpy(terms), probe_names)
    rows, shards = unpack_pairs(sort_unique(pack_pairs(entry_rows[entry_indices], shards)))
    return Partitioned(vectors.drop_columns("prefix").take(rows).append_column("shard", pa.array(shards)), shards)


def _select_top_k(similar: pa.Table, parameters: BlockingParameters) -> KeyPairs:
    """Reduce each variant's top partners in each shard to its top partners overall."""
    sort_columns = ("name", "position", "cosine", "partner", "partner_position")
    similar = similar.sort_by(
        [(column, "descending" if column == "cosine" else "ascending") for column in sort_columns]
    )
    name, position, cosine, partner, _ = (to_numpy(similar[column]) for column in sort_columns)
    ranks = rank_within_runs(np.cumsum(mark_run_starts(name) | mark_run_starts(position)))
    selected = is_within_top_k(ranks, cosine, parameters)
    return name[selected], partner[selected]


def _find_sorted_neighbors(*tables: pa.Table) -> Iterator[KeyPairs]:
    """`tables` are the `sort_keys` of the reference and, unless it is a self-join, of the queries."""
    for direction_index, direction in enumerate(DIRECTIONS):
        sides = [_select_variants(table, "direction", direction_index) for table in tables]
        reference, *queries = (convert_binary_to_structs(side["variant"], SORT_KEY_DTYPE) for side in sides)
        sorted_variants = sort_variants(reference, direction)
        left, right = (
            find_query_neighbors(sorted_variants, *queries) if queries else find_neighbors_within(sorted_variants)
        )
        yield to_numpy(sides[-1]["name"])[left], to_numpy(sides[0]["name"])[right]
