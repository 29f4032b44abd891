"""Each name's variants, with their TF-IDF vectors, block keys and prefix counts."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.lib.recfunctions import require_fields

from matcher.blocking.similarity_join import BlockingParameters, compute_norm_levels
from matcher.blocking.sorted_neighborhood import DIRECTIONS, compute_block_keys
from matcher.names.vocabulary.tfidf import compute_prefix_hashes, compute_tfidf_vectors, count_prefixes
from matcher.runtime.arrays import IntArray, StructArray, rank_within_runs, to_numpy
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
from matcher.spark.execution import Collected, Dataset, Job, Output, get_partition_id
from matcher.spark.operators import find_rows
from matcher.spark.partition_encoder import (
    PREFIX_COUNTER,
    SCORED_VARIANT_DTYPE,
    SORT_KEY_DTYPE,
    AttachedCounts,
    PartitionEncoder,
    build_count_table,
    compute_variant_keys,
    pack_prefix_counts,
    read_names,
    write_names,
)


class Variants(NamedTuple):
    """The variants of some names. A variant is identified by its `name` key and its `position` in that name."""

    vectors: Dataset  # `prefix` has the terms that the similarity join's prefix filter keeps
    sort_keys: Dataset  # a row for each direction, by block of the sorted neighborhood
    prefix_hashes: Dataset  # by first token, which variants that share a prefix have in common
    sampled_prefix_terms: IntArray  # of one partition, which is a uniform sample because names are partitioned by hash


def build_variants(job: Job, names: Dataset, encoder: PartitionEncoder, parameters: BlockingParameters) -> Variants:
    """Encode the distinct normalized `names`."""

    def encode_names(table: pa.Table) -> tuple[Output, ...]:
        normalized = read_names(table)
        tokenized = encoder.tokenize_names(normalized)
        lexicon = encoder.name_encoder.value.lexicon
        vectors = compute_tfidf_vectors(tokenized, lexicon, encoder.options.settings, Workers())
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
        hashes = compute_prefix_hashes(tokenized)
        prefixes = {
            "name": name_keys,
            "key": compute_variant_keys(normalized),
            "hashes": convert_matrix_to_lists(hashes.T),
        }
        return (
            pa.table(identity | vector_columns),
            _partition_by_block(pa.table(identity), normalized.variants),
            Partitioned(pa.table(prefixes), hashes[0]),
            Collected(vectors.terms[is_prefix & (get_partition_id() == 0)]),
        )

    vectors, sort_keys, prefix_hashes, samples = job.run_stage(encode_names, names)
    return Variants(vectors, sort_keys, prefix_hashes, np.concatenate(samples))


def attach_prefix_counts(job: Job, names: Dataset, variants: Variants, reference: Variants) -> Dataset:
    """Return `names` as they are scored: with how many `reference` variants share each prefix of their `variants`."""

    def count_partition(*tables: pa.Table) -> Partitioned:
        hashes = [np.ascontiguousarray(convert_lists_to_matrix(table["hashes"]).T) for table in tables]
        counts = count_prefixes(hashes[-1], Workers()).lookup_counts(hashes[0], Workers())
        table = tables[0].drop_columns("hashes").append_column("count", pa.array(pack_prefix_counts(counts)))
        return partition_by(table, "name")

    def attach_counts(table: pa.Table, counts: pa.Table) -> pa.Table:
        entries = build_count_table(PREFIX_COUNTER, counts["key"], counts["count"])
        if "strings" in table.column_names:  # other columns are compared, so a task encodes the raw name again
            lists = group_into_lists(entries, find_rows(table, "key", to_numpy(counts["name"])), len(table))
            return table.select(["key", "strings"]).append_column("counts", lists)
        normalized = read_names(table)
        scored_variants = require_fields(normalized.variants, SCORED_VARIANT_DTYPE)
        scored_variants["prefix_counts"] = AttachedCounts(entries).lookup_prefix_counts(normalized)
        return write_names(replace(normalized, variants=scored_variants))

    sides = [variants] if reference is variants else [variants, reference]
    prefix_counts = job.map_partitions(count_partition, *(side.prefix_hashes for side in sides))
    return job.map_partitions(attach_counts, names, prefix_counts)


def _partition_by_block(identity: pa.Table, variants: StructArray) -> Partitioned:
    table = identity.append_column("variant", convert_structs_to_binary(require_fields(variants, SORT_KEY_DTYPE)))
    copies, keys = [], []
    for index, direction in enumerate(DIRECTIONS):
        copies.append(table.append_column("direction", pa.array(np.full(len(table), index, np.int8))))
        keys.append(combine_hashes(compute_block_keys(variants, direction), index))
    return Partitioned(pa.concat_tables(copies), np.concatenate(keys))
