"""The id and the name of a group."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.table_encoder import EncodedTable
from matcher.names.normalization.normalizer import normalize_rows
from matcher.names.normalization.rule_compiler import CompiledRules
from matcher.resolution.clustering.canonical_name import format_cluster_ids
from matcher.resolution.groups.knowledge import BRAND, MAX_PREFIX_LENGTH, hash_whole_names
from matcher.resolution.groups.name_list import MIN_RARE_INFORMATION, NameList, find_integers
from matcher.runtime.arrays import (
    Int64Array,
    IntArray,
    compute_offsets,
    concatenate_ranges,
    factorize_keys,
    find_group_argmin,
    rank_within_runs,
    take_or_null,
    to_bool_mask,
)
from matcher.runtime.hashing import combine_hashes, find_first_occurrences, find_indices, hash_strings
from matcher.runtime.parallel import Workers

_MAX_SAMPLED_NAMES = 7  # of each group, to find its usual spelling
_MIN_EXTENSION_SHARE = 0.75  # of a group's rows, for a longer prefix to name it: "Lockheed Martin"
_MAX_WORD_COUNT_DIFFERENCE = 2  # between words and tokens: "The" is no token, and "3M" is two
_WORD_PATTERN = r"\p{Han}|[\pL\pM\pN]+(?:['’]\pL+)?"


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


def replace_names(names: pa.Array, keys: Int64Array, candidate_keys: Int64Array, candidates: pa.Array) -> pa.Array:
    """Replace each of `names` by the first candidate with the same key, if there is one."""
    return pc.coalesce(take_or_null(candidates, find_indices(candidate_keys, keys)), names)


def extract_brand_names(
    table: EncodedTable, names: NameList, entries: IntArray, lengths: IntArray, keys: Int64Array
) -> tuple[Int64Array, pa.Array]:
    """Return group keys, and the brand of each as most of its members write it: "KPMG" of "KPMG LLP".

    Args:
        table: The rows of `names`.
        names: The entries.
        entries: Those that start with their group's brand.
        lengths: For each of `entries`, the length of the brand in tokens.
        keys: For each of `entries`, its group.
    """
    is_valid = (lengths > 0) & (lengths <= MAX_PREFIX_LENGTH)
    entries, keys, lengths = entries[is_valid], keys[is_valid], lengths[is_valid]
    # A rare word needs no modifier: "Zentrava" for "Zentrava Fund", but "Compass Group".
    is_rare = names.sum_information(names.offsets[entries], 1) >= MIN_RARE_INFORMATION
    lengths = np.where(is_rare & (names.core_lengths[entries] == 1), 1, lengths)
    entries, keys, lengths = _extend_brands(names, entries, keys, lengths)
    order = np.lexsort((-names.row_counts[entries], keys))
    order = order[rank_within_runs(keys[order]) < _MAX_SAMPLED_NAMES]
    entries, keys, lengths = entries[order], keys[order], lengths[order]
    normalized = table.names.normalized
    rows = np.flatnonzero(np.isin(normalized.name_indices, names.name_indices[entries]))
    raw_hashes = normalized.raw_name_hashes[rows]
    codes = find_first_occurrences(raw_hashes)
    rows = rows[find_group_argmin(normalized.name_indices[rows], -np.bincount(codes, minlength=1)[codes], raw_hashes)]
    raw_names = table.raw_names.take(rows[find_integers(normalized.name_indices[rows], names.name_indices[entries])])

    prefix_hashes = names.prefix_hashes[lengths - 1, entries]
    found, texts = _truncate_prefixes(raw_names, lengths, prefix_hashes, table.names.lexicon.rules)
    keys, weights = keys[found], names.row_counts[entries[found]]
    known = names.brands.prefixes.lookup_columns(prefix_hashes[found])
    labels = take_or_null(names.brands.names, np.where(known["kind"] == BRAND, known["row"], -1))
    letters, label_letters = (
        pc.replace_substring_regex(pc.utf8_lower(values), r"[^\pL\pN]", "") for values in (texts, labels)
    )
    texts = pc.if_else(pc.equal(letters, label_letters).fill_null(False), labels, texts)
    letter_codes, text_codes = (
        find_first_occurrences(combine_hashes(hash_strings(values), keys)) for values in (letters, texts)
    )
    best = find_group_argmin(
        keys,
        -np.bincount(letter_codes, weights, 1)[letter_codes],
        to_bool_mask(pc.or_(pc.utf8_is_upper(texts), pc.utf8_is_lower(texts))) & (pc.utf8_length(texts).to_numpy() > 4),
        -np.bincount(text_codes, weights, 1)[text_codes],
        hash_strings(texts),
    )
    return keys[best], texts.take(best)


def _truncate_prefixes(
    raw_names: pa.Array, lengths: IntArray, prefix_hashes: Int64Array, rules: CompiledRules
) -> tuple[IntArray, pa.Array]:
    """Return the indices of the names whose leading words normalize to their prefix, and the fewest such words."""
    words = pc.split_pattern(pc.replace_substring_regex(raw_names, _WORD_PATTERN, "\\0\x1f"), "\x1f")
    offsets = words.offsets.to_numpy()
    word_counts = (lengths - _MAX_WORD_COUNT_DIFFERENCE).clip(1)
    max_counts = np.minimum(lengths + _MAX_WORD_COUNT_DIFFERENCE, np.diff(offsets) - 1)

    def join_words(indices: IntArray) -> pa.Array:
        prefix_words = words.flatten().take(concatenate_ranges(offsets[indices], word_counts[indices]))
        word_lists = pa.LargeListArray.from_arrays(compute_offsets(word_counts[indices]), prefix_words)
        return pc.utf8_ltrim(pc.binary_join(word_lists, pa.scalar("", prefix_words.type)), " *\"'-")

    pending = np.flatnonzero(word_counts <= max_counts)
    while len(pending):
        prefixes = join_words(pending).dictionary_encode()
        hashes = hash_whole_names(normalize_rows(prefixes.dictionary, rules, Workers()))[prefixes.indices.to_numpy()]
        pending = pending[hashes != prefix_hashes[pending]]
        word_counts[pending] += 1
        pending = pending[word_counts[pending] <= max_counts[pending]]
    found = np.flatnonzero(word_counts <= max_counts)
    return found, join_words(found)


def _extend_brands(
    names: NameList, entries: IntArray, keys: Int64Array, lengths: IntArray
) -> tuple[IntArray, Int64Array, IntArray]:
    """Lengthen each brand that starts with an ordinary word, or starts a known name, as most of its rows go on."""
    group_codes = find_first_occurrences(keys)
    totals = np.bincount(group_codes, names.row_counts[entries], 1)[group_codes]
    is_known = (
        names.brands.prefixes.lookup_column("kind", names.prefix_hashes[:, entries].ravel()).reshape(
            MAX_PREFIX_LENGTH + 1, -1
        )
        == BRAND
    )
    is_open = ~is_known[lengths - 1, np.arange(len(entries))]
    is_ordinary = names.sum_information(names.offsets[entries], 1) < MIN_RARE_INFORMATION
    extended = lengths.copy()
    for length in range(2, MAX_PREFIX_LENGTH + 1):
        codes = find_first_occurrences(combine_hashes(names.prefix_hashes[length - 1, entries], keys))
        last_ids = names.token_ids[names.offsets[entries] + np.minimum(length, names.lengths[entries]) - 1]
        is_word = (names.token_features["is_modifier"][last_ids] == 0) & (names.lengths[entries] >= length)
        is_usual = np.bincount(codes, names.row_counts[entries], 1)[codes] >= _MIN_EXTENSION_SHARE * totals
        is_usual &= np.bincount(codes, names.is_main[entries], 1)[codes] > 1
        extended[is_open & (length > lengths) & is_usual & is_word & (is_ordinary | is_known[length - 1])] = length
    is_extended = extended > lengths
    is_kept = is_extended | (np.bincount(group_codes, is_extended, 1)[group_codes] == 0)
    return entries[is_kept], keys[is_kept], extended[is_kept]
