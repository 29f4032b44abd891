"""Assign each cluster to the group that its names and domains indicate."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.names.vocabulary.tfidf import TokenizedNames
from matcher.names.vocabulary.vocabulary import MISSPELLING, Vocabulary
from matcher.resolution.groups.brands import NO_BRAND, Brands, adopt_inner_brands, find_leading_brands, lookup_brands
from matcher.resolution.groups.governments import find_governments
from matcher.resolution.groups.lexicon import GroupWords, load_group_rules
from matcher.resolution.groups.sequences import NO_POSITION, TokenSequences, build_sequences
from matcher.resolution.groups.token_statistics import compute_token_statistics
from matcher.runtime.arrays import (
    BoolArray,
    Int64Array,
    IntArray,
    factorize_keys,
    find_group_argmin,
    pack_pairs,
    sort_unique,
    take_or_default,
    to_bool_mask,
    unpack_pairs,
)
from matcher.runtime.hashing import build_hash_table, combine_hashes, find_first_occurrences, hash_strings, lookup_keys
from matcher.runtime.parallel import Workers

_MIN_ROW_FRACTION = 0.15
_MIN_TYPO_LENGTH = 7  # a shorter token that is one edit from a brand is as likely another brand
_MAX_GROUPS_PER_DOMAIN = 8  # more suggest an agent, a landlord or a hosting service


class Memberships(NamedTuple):
    """The distinct pairs of a name and a cluster that contains it."""

    names: IntArray
    clusters: IntArray
    row_counts: IntArray


def find_brands(
    tokenized: TokenizedNames, vocabulary: Vocabulary, words: GroupWords, memberships: Memberships, workers: Workers
) -> tuple[Brands, BoolArray]:
    """Return each name's brand, and whether the name is nothing but that brand."""
    sequences = build_sequences(tokenized)
    corrected_ids = _find_corrected_ids(sequences, vocabulary)
    statistics, governments = workers.run_concurrently(
        lambda: compute_token_statistics(sequences, words, corrected_ids), lambda: find_governments(sequences, words)
    )
    is_association = sequences.mark_tokens(words.associations)
    brands = find_leading_brands(sequences, statistics, is_association, workers)
    is_government = governments.hashes != NO_BRAND
    brands = Brands(*(np.where(is_government, *values) for values in zip(governments, brands, strict=True)))
    is_company = ~is_government & (sequences.find_first_positions(is_association[sequences.token_ids]) == NO_POSITION)
    supports = _count_supports(brands, memberships)
    brands = adopt_inner_brands(sequences, statistics, brands, supports, corrected_ids, is_company)
    return brands, sequences.lengths == brands.lengths


def select_cluster_brands(brands: Brands, memberships: Memberships, cluster_keys: Int64Array) -> Int64Array:
    """Return each cluster's group key: the best supported of its names' brands, or else its own key.

    A brand that few of the cluster's rows have is ignored, since it may be an agent's or come from a wrong merge.
    """
    supports = _count_supports(brands, memberships)[memberships.names]
    hashes = brands.hashes[memberships.names]
    codes = find_first_occurrences(combine_hashes(hashes, memberships.clusters))
    cluster_row_counts = np.bincount(memberships.clusters, memberships.row_counts)[memberships.clusters]
    supports = supports * (np.bincount(codes, memberships.row_counts)[codes] >= _MIN_ROW_FRACTION * cluster_row_counts)
    supported = np.flatnonzero(supports)
    best = supported[find_group_argmin(memberships.clusters[supported], -supports[supported], hashes[supported])]
    group_keys = cluster_keys.copy()
    group_keys[memberships.clusters[best]] = hashes[best]
    return group_keys


def lookup_brand_keys(tokenized: TokenizedNames, words: GroupWords, brand_hashes: Int64Array) -> Int64Array:
    """Return which of another list's `brand_hashes` each name has, or NO_BRAND. Names do not affect each other."""
    sequences = build_sequences(tokenized)
    table = build_hash_table(brand_hashes)
    governments = find_governments(sequences, words).hashes
    indices = lookup_brands(sequences, table, sequences.mark_tokens(words.associations))
    indices = np.where(governments == NO_BRAND, indices, lookup_keys(table, governments))
    return take_or_default(brand_hashes, indices, NO_BRAND)


def merge_by_domain(group_keys: Int64Array, clusters: IntArray, domain_hashes: Int64Array) -> Int64Array:
    """Merge the groups whose most frequent domain is the same and rare. A group has one, so merges do not chain.

    Args:
        group_keys: For each cluster.
        clusters: With `domain_hashes`, the occurrences of domains.
    """
    if not len(clusters):
        return group_keys
    representatives, group_codes = factorize_keys(group_keys)
    unique, codes = factorize_keys(combine_hashes(group_keys[clusters], domain_hashes))
    groups, domain_hashes = group_codes[clusters[unique]], domain_hashes[unique]
    domain_codes = factorize_keys(domain_hashes).codes
    group_counts = np.bincount(domain_codes)[domain_codes]
    main = find_group_argmin(groups, -np.bincount(codes), domain_hashes)
    main = main[group_counts[main] <= _MAX_GROUPS_PER_DOMAIN]
    # The largest group gives its key, and so its name, to the others.
    sizes = np.bincount(group_codes)[groups[main]]
    keys = group_keys[representatives]
    leaders = find_group_argmin(domain_codes[main], -sizes, keys[groups[main]])
    keys[groups[main]] = keys[groups[main[leaders]]][factorize_keys(domain_codes[main]).codes]
    return keys[group_codes]


def extract_stated_parents(raw_names: pa.Array) -> tuple[IntArray, pa.Array]:
    """Return the rows that read "X, a subsidiary of Y", and each one's Y."""
    markers = "|".join(r"\s+".join(map(re.escape, marker.split())) for marker in load_group_rules()["parent_markers"])
    # "Division of" alone also starts the name of a department, so it needs an article or punctuation before it.
    pattern = rf"(?i)\S(?:\s*[,(\-–]\s*|\s+(?:an?|une?|eine?|una|een)\s+)(?:[\pL-]+\s+){{0,3}}?(?:{markers})\s+"
    rows = np.flatnonzero(to_bool_mask(pc.match_substring_regex(raw_names, rf"(?i)(?:{markers})\s")))
    parents = pc.struct_field(pc.extract_regex(raw_names.take(rows), pattern + r"(?P<parent>[^()]*[^()\s])"), 0)
    return rows[to_bool_mask(parents.is_valid())], parents.drop_null()


def follow_parents(
    group_keys: Int64Array, clusters: IntArray, parent_keys: Int64Array, leaders: tuple[Int64Array, Int64Array]
) -> Int64Array:
    """Move `clusters` to the groups `parent_keys`.

    Args:
        leaders: Pairs of a current key and a new one. A group with only one such new key moves there whole.
    """
    current_keys, new_keys = leaders
    unique = factorize_keys(combine_hashes(current_keys, new_keys)).representative_indices
    codes = factorize_keys(current_keys[unique]).codes
    unique = unique[np.bincount(codes)[codes] == 1]
    indices = lookup_keys(build_hash_table(current_keys[unique]), group_keys)
    group_keys = np.where(indices < 0, group_keys, take_or_default(new_keys[unique], indices))
    order = find_group_argmin(clusters, parent_keys)
    group_keys[clusters[order]] = parent_keys[order]
    return group_keys


def hash_main_variants(tokenized: TokenizedNames) -> Int64Array:
    """Return a hash of each name's tokens, without its legal form."""
    return hash_strings(tokenized.names.strings.take(tokenized.names.offsets[:-1]))


def build_memberships(name_of_row: IntArray, cluster_of_row: IntArray) -> Memberships:
    has_name = name_of_row >= 0
    pairs, row_counts = np.unique(pack_pairs(name_of_row[has_name], cluster_of_row[has_name]), return_counts=True)
    return Memberships(*unpack_pairs(pairs), row_counts)


def _count_supports(brands: Brands, memberships: Memberships) -> IntArray:
    """Return, for each name, the number of clusters in which its brand occurs."""
    codes = find_first_occurrences(brands.hashes)
    brand_codes, _ = unpack_pairs(sort_unique(pack_pairs(codes[memberships.names], memberships.clusters)))
    return np.bincount(brand_codes, minlength=len(codes))[codes] * (brands.hashes != NO_BRAND)


def _find_corrected_ids(sequences: TokenSequences, vocabulary: Vocabulary) -> IntArray:
    """Return, for each token id, the id of the token that it misspells, or its own."""
    vocabulary_ids = lookup_keys(vocabulary.table, sequences.hashes)
    target_hashes = vocabulary.table.keys[vocabulary.target_ids[vocabulary_ids]]
    target_ids = lookup_keys(build_hash_table(sequences.hashes), target_hashes)
    is_typo = (vocabulary.synonym_types[vocabulary_ids] == MISSPELLING) & (target_ids >= 0)
    is_typo &= (vocabulary.prior_counts[vocabulary_ids] == 0) & (
        pc.utf8_length(sequences.strings).to_numpy() >= _MIN_TYPO_LENGTH
    )
    return np.where(is_typo, target_ids, np.arange(len(target_ids)))
