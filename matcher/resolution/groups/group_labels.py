"""What a group is called: its id and its name."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.names.normalization.normalizer import normalize_chunk
from matcher.names.normalization.rule_compiler import CompiledRules
from matcher.resolution.clustering.canonical_name import format_cluster_ids
from matcher.runtime.arrays import (
    Int64Array,
    IntArray,
    concatenate_ranges,
    factorize_keys,
    find_group_argmin,
    take_or_default,
    take_or_null,
)
from matcher.runtime.hashing import combine_hashes, hash_strings

_MAX_UNTOKENIZED_WORDS = 3  # "The", "&" and a leading legal form
_TRAILING_PUNCTUATION = " ,;:-–/(&"


def format_group_ids(keys: Int64Array) -> pa.Array:
    """Like a cluster id, but with "G" first."""
    return pc.utf8_replace_slice(format_cluster_ids(keys), 0, 1, "G")


def inherit_group_ids(group_keys: Int64Array, previous_ids: pa.Array, sizes: IntArray, salt: int) -> pa.Array:
    """Pass each previous id to the group that has most of its rows. All arrays have one entry for each cluster.

    Args:
        previous_ids: The id of the group that the cluster was in, or null.
        salt: Keeps a new id from repeating a previous one.
    """
    group_codes = factorize_keys(group_keys).codes
    clusters = np.flatnonzero(previous_ids.is_valid().to_numpy(zero_copy_only=False))
    id_hashes = hash_strings(previous_ids.take(clusters))
    unique, codes = factorize_keys(combine_hashes(id_hashes, group_keys[clusters]))
    overlaps = np.bincount(codes, sizes[clusters])
    clusters, id_hashes = clusters[unique], id_hashes[unique]
    successors = find_group_argmin(id_hashes, -overlaps, group_keys[clusters])
    groups = group_codes[clusters[successors]]
    kept = find_group_argmin(groups, -overlaps[successors], id_hashes[successors])
    donors = np.full(len(group_keys), -1)
    donors[groups[kept]] = clusters[successors[kept]]
    donors = donors[group_codes]
    new_ids = format_group_ids(combine_hashes(group_keys, salt))
    return pc.coalesce(take_or_null(previous_ids, donors), new_ids)


def extract_brand_texts(raw_names: pa.Array, token_counts: IntArray, rules: CompiledRules) -> pa.Array:
    """Return the fewest leading words of each raw name that give `token_counts` tokens: "KPMG" of "KPMG LLP"."""
    words = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(raw_names))
    offsets = words.offsets.to_numpy()
    prefix_counts = np.minimum(np.diff(offsets), token_counts + _MAX_UNTOKENIZED_WORDS)
    name_indices = np.repeat(np.arange(len(raw_names)), prefix_counts)
    word_counts = concatenate_ranges(np.ones(len(raw_names), np.int64), prefix_counts)
    prefix_words = words.flatten().take(concatenate_ranges(offsets[name_indices], word_counts))
    prefix_lists = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(word_counts)), prefix_words)
    prefixes = pc.utf8_rtrim(pc.binary_join(prefix_lists, pa.scalar(" ", pa.large_string())), _TRAILING_PUNCTUATION)

    normalized = normalize_chunk(prefixes, rules)[0]
    variant_token_counts = pc.count_substring(normalized.strings, " ").to_numpy() + 1
    main_variants = np.where(np.diff(normalized.offsets) > 0, normalized.offsets[:-1], -1)
    # A leading legal form or article is a name of one token while it stands alone.
    is_lead_in = np.append(main_variants[1:] >= 0, False) & (np.append(name_indices[1:], -1) == name_indices)
    counts = take_or_default(variant_token_counts, main_variants)
    strings = take_or_null(normalized.strings, main_variants).fill_null("")
    initials = pc.utf8_slice_codeunits(strings, 0, 2).to_numpy(zero_copy_only=False)
    is_lead_in &= initials != np.roll(initials, -1)
    complete = np.flatnonzero((counts >= token_counts[name_indices]) & ~is_lead_in)
    shortest = complete[find_group_argmin(name_indices[complete])]
    selected = np.full(len(raw_names), -1)
    selected[name_indices[shortest]] = shortest
    return pc.coalesce(take_or_null(prefixes, selected), raw_names)
