"""Each name's variants, with their TF-IDF vectors, block keys and prefix counts."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from matcher.blocking.similarity_join import BlockingParameters, compute_norm_levels
from matcher.blocking.sorted_neighborhood import DIRECTIONS, compute_block_keys
from matcher.names.vocabulary.tfidf import compute_prefix_hashes, count_prefixes
from matcher.runtime.arrays import StructArray, rank_within_runs, to_numpy
from matcher.runtime.hashing import combine_hashes
from matcher.runtime.parallel import Workers
from matcher.spark.blocks import (
    Partitioned,
    build_list_array,
    convert_lists_to_matrix,
    convert_matrix_to_lists,
    convert_structs_to_binary,
    group_into_lists,
    partition_by,
)
from matcher.spark.execution import Dataset, Job, Output
from matcher.spark.operators import find_rows
from matcher.spark.partition_encoder import (
    PREFIX_COUNTER,
    PartitionEncoder,
    build_count_table,
    compute_variant_keys,
    pack_prefix_counts,
)


class Variants(NamedTuple):
    """The variants of some names. A variant is identified by its `name` key and its `position` in that name."""

    vectors: Dataset  # `prefix` has the terms that the similarity join's prefix filter keeps
    prefix_term_counts: Dataset  # partial sums, by term
    sort_keys: Dataset  # a row for each direction, by block of the sorted neighborhood
    prefix_hashes: Dataset  # by first token, which variants that share a prefix have in common


def build_variants(job: Job, names: Dataset, encoder: PartitionEncoder, parameters: BlockingParameters) -> Variants:
    """Encode the distinct normalized `names`."""

    def encode_names(table: pa.Table) -> tuple[Output, ...]:
        encoded = encoder.encode_names(table)
        normalized, vectors = encoded.names, encoded.vectors
        levels, entry_rows = compute_norm_levels(vectors, parameters.min_similarity)
        is_prefix = (levels > 0) & (vectors.terms >= 0)
        lengths = np.diff(vectors.offsets)
        name_keys = normalized.hashes[normalized.variant_name_indices]
        identity = {"name": name_keys, "position": rank_within_runs(normalized.variant_name_indices).astype(np.int16)}
        vector_columns = {
            "terms": build_list_array(vectors.terms, lengths),
            "weights": build_list_array(vectors.weights, lengths),
            "prefix": build_list_array(
                vectors.terms[is_prefix], np.bincount(entry_rows[is_prefix], minlength=len(lengths))
            ),
        }
        terms, term_counts = np.unique(vectors.terms[is_prefix], return_counts=True)
        hashes = compute_prefix_hashes(encoded.tokenized)
        prefixes = {
            "name": name_keys,
            "key": compute_variant_keys(normalized),
            "hashes": convert_matrix_to_lists(hashes.T),
        }
        return (
            pa.table(identity | vector_columns),
            Partitioned(pa.table({"term": terms, "count": term_counts}), terms),
            _partition_by_block(pa.table(identity), normalized.variants),
            Partitioned(pa.table(prefixes), hashes[0]),
        )

    return Variants(*job.run_stage(encode_names, names))


def attach_prefix_counts(job: Job, names: Dataset, variants: Variants, reference: Variants) -> Dataset:
    """Add `counts` to `names`: how many `reference` variants share each prefix of each of their `variants`."""

    def count_partition(*tables: pa.Table) -> Partitioned:
        hashes = [np.ascontiguousarray(convert_lists_to_matrix(table["hashes"]).T) for table in tables]
        counts = count_prefixes(hashes[-1], Workers()).lookup_counts(hashes[0], Workers())
        table = tables[0].drop_columns("hashes").append_column("count", pa.array(pack_prefix_counts(counts)))
        return partition_by(table, "name")

    def attach_counts(table: pa.Table, counts: pa.Table) -> pa.Table:
        entries = build_count_table(PREFIX_COUNTER, counts["key"], counts["count"])
        name_indices = find_rows(table, "key", to_numpy(counts["name"]))
        return table.append_column("counts", group_into_lists(entries, name_indices, len(table)))

    sides = [variants] if reference is variants else [variants, reference]
    prefix_counts = job.map_partitions(count_partition, *(side.prefix_hashes for side in sides))
    return job.map_partitions(attach_counts, names, prefix_counts)


def _partition_by_block(identity: pa.Table, variants: StructArray) -> Partitioned:
    table = identity.append_column("variant", convert_structs_to_binary(variants))
    copies, keys = [], []
    for index, direction in enumerate(DIRECTIONS):
        copies.append(table.append_column("direction", pa.array(np.full(len(table), index, np.int8))))
        keys.append(combine_hashes(compute_block_keys(variants, direction), index))
    return Partitioned(pa.concat_tables(copies), np.concatenate(keys))
