"""Find the groups that belong to another one: the second of the two scored steps of grouping.

Four kinds of evidence propose an affiliation of a source group with a target group:

    mention   A name of the source contains or misspells the target's brand: "Fuji Xerox".
    acronym   A name of the source starts with words whose initials are the target's brand.
    alias     Both have a name that the built-in brands give to one group: "Janssen", "Johnson & Johnson".
    pair      The pair model gave two of their names, which start with similar letters, a score too low for a cluster.

The model scores each proposal from all its evidence, and a source joins only its best target.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz.distance import Indel
from rapidfuzz.process import cpdist

from matcher.names.normalization.flags import ROLE_SITE_PREPOSITION
from matcher.resolution.groups.knowledge import MAX_PREFIX_LENGTH, MIN_TRUSTED_FAME, hash_stems
from matcher.resolution.groups.name_list import (
    MAX_ACRONYM_LENGTH,
    MIN_RARE_INFORMATION,
    Features,
    NameList,
    find_integers,
)
from matcher.resolution.groups.prefix_tree import FIRST_FEATURES
from matcher.runtime.arrays import (
    BoolArray,
    FloatArray,
    Int64Array,
    IntArray,
    factorize_keys,
    find_group_argmin,
    get_utf8_buffers,
    pack_pairs,
    sort_unique,
    take_or_default,
    unpack_pairs,
)
from matcher.runtime.hashing import HASH_SEED, combine_hashes, find_first_occurrences, find_indices

_MAX_MENTION_LENGTH = 2  # in tokens
_COMPOUND_LENGTHS = range(4, 11)  # of the brand, in letters
_START_LENGTH = 8  # the letters of two names that are compared for a misspelled brand
_MIN_START_SIMILARITY = 0.6  # below it, the pair owes its score to a shared trade, town or client
_ACRONYM_LENGTHS = (3, 4)  # two initials coincide too often
_MIN_MENTION_INFORMATION = 6.0  # a commoner word is never enough, and would only cost time


class ClusterPairs(NamedTuple):
    left: IntArray
    right: IntArray
    scores: FloatArray


class _Evidence(NamedTuple):
    entries: IntArray  # of the source
    targets: IntArray  # an entry of the target
    strengths: FloatArray | IntArray  # the strongest evidence of each kind describes a proposal
    features: Features


class Affiliations(NamedTuple):
    """One value for each proposal."""

    sources: IntArray  # this and the next field are groups
    targets: IntArray
    kinds: IntArray  # the last of EVIDENCE_KINDS that proposes it
    features: Features


EVIDENCE_KINDS = ("mention", "acronym", "alias", "pair")


class _Brands(NamedTuple):
    """The prefixes of which one group has most of the names."""

    hashes: Int64Array
    entries: IntArray
    lengths: IntArray
    features: Features


def _index_brands(names: NameList, groups: IntArray, is_eligible: BoolArray, sizes: IntArray) -> _Brands:
    """Keep a prefix only if it starts several clusters of its group, or is all of a name."""
    depths, entries = np.nonzero(
        (names.lengths > np.arange(_MAX_MENTION_LENGTH)[:, None]) & is_eligible & ~names.is_query
    )
    hashes = names.prefix_hashes[depths, entries]
    prefix_codes, codes = (
        find_first_occurrences(hashes),
        find_first_occurrences(combine_hashes(hashes, groups[entries])),
    )
    counts, bare_counts, cluster_counts = (
        np.bincount(codes, weights, len(codes))
        for weights in (None, names.core_lengths[entries] <= depths + 1, names.is_main[entries])
    )
    shares = counts / np.bincount(prefix_codes, minlength=len(codes))[prefix_codes]
    kept = np.flatnonzero((shares > 0.5) & ((cluster_counts > 1) | (bare_counts > 0)))
    information = names.sum_information(names.offsets[entries[kept]], depths[kept] + 1)
    known = names.brands.prefixes.lookup_columns(hashes[kept])
    is_distinctive = (information >= _MIN_MENTION_INFORMATION) | (known["fame"] >= MIN_TRUSTED_FAME)
    kept, information = kept[is_distinctive], information[is_distinctive]
    features: Features = {
        "information": information,
        "length": depths[kept] + 1,
        "share": shares[kept],
        "coverage": counts[kept] / sizes[groups[entries[kept]]],
        "bare_count": bare_counts[kept],
        "known_kind": known["kind"][is_distinctive],
        "known_fame": known["fame"][is_distinctive],
    }
    return _Brands(hashes[kept], entries[kept], depths[kept] + 1, features)


def _find_compounds(names: NameList, brands: _Brands) -> IntArray:
    """Return for each token id the longest brand that it starts with and is not: "Dell" for "DellCanada"; or -1."""
    found = np.full(len(names.hashes), -1)
    token_ids = np.flatnonzero(names.token_features["has_no_role"])
    for length in _COMPOUND_LENGTHS:
        token_ids = token_ids[names.token_features["length"][token_ids] > length + 1]
        stems = hash_stems(pc.utf8_slice_codeunits(names.strings.take(token_ids), 0, length))
        matches = find_indices(brands.hashes, combine_hashes(np.full(len(stems), HASH_SEED), stems))
        found[token_ids[matches >= 0]] = matches[matches >= 0]
    return found


def _find_mentions(names: NameList, groups: IntArray, brands: _Brands) -> _Evidence:
    stems = names.corrected_stem_hashes[names.token_ids]
    unigrams = combine_hashes(np.full(len(stems), HASH_SEED), stems)
    has_next = names.positions + 1 < names.lengths[names.entry_of_element]
    found = np.where(has_next, find_indices(brands.hashes, combine_hashes(unigrams, np.roll(stems, -1))), -1)
    # A group's own two words must not hide the first of them: "Philips" in "NV Philips Gloeilampenfabrieken".
    is_own = take_or_default(groups[brands.entries], found, -1) == groups[names.entry_of_element]
    found = np.where((found < 0) | (is_own & (names.positions > 0)), find_indices(brands.hashes, unigrams), found)
    starts = names.offsets[:-1]
    is_compound = np.zeros(len(found), bool)
    is_compound[starts] = (found[starts] < 0) | (take_or_default(groups[brands.entries], found[starts], -1) == groups)
    compounds = _find_compounds(names, brands)[names.token_ids]
    is_compound &= compounds >= 0
    found[is_compound] = compounds[is_compound]
    elements = np.flatnonzero(found >= 0)
    elements = elements[groups[names.entry_of_element[elements]] != groups[brands.entries[found[elements]]]]
    # "Norcater at Zentrava" is a contractor.
    follows_preposition = names.rule_roles[names.token_ids[elements - 1]] & ROLE_SITE_PREPOSITION != 0
    elements = elements[~follows_preposition | (names.positions[elements] == 0)]
    entries, found, positions = names.entry_of_element[elements], found[elements], names.positions[elements]
    features = {name: values[found] for name, values in brands.features.items()} | {
        "position": positions,
        "is_compound": is_compound[elements],
        "remaining_length": names.core_lengths[entries] - positions - brands.lengths[found],
        "is_misspelled": stems[elements] != names.stem_hashes[names.token_ids[elements]],
        "lead_information": names.sum_information(names.offsets[entries], positions.clip(1, 3)) * (positions > 0),
        "bigram_count": names.count_bigrams(elements) * (positions > 0),
        "follows_function_word": names.token_features["is_function_word"][names.token_ids[elements - 1]]
        * (positions > 0),
        **names.select_token_features("token", names.offsets[brands.entries[found]], FIRST_FEATURES),
    }
    return _Evidence(entries, brands.entries[found], features["information"], features)


def _find_acronyms(names: NameList, brands: _Brands) -> _Evidence:
    text = get_utf8_buffers(names.strings)
    is_word = names.token_features["is_function_word"][names.token_ids] == 0
    initials = np.append(
        text.data[text.offsets[:-1]][names.token_ids[is_word]], np.zeros(max(_ACRONYM_LENGTHS), np.uint8)
    )
    word_counts = np.bincount(names.entry_of_element[is_word], minlength=len(names))
    word_starts = np.cumsum(word_counts) - word_counts
    brand_tokens = names.token_ids[names.offsets[brands.entries]]
    token_starts, token_lengths = text.offsets[brand_tokens], np.diff(text.offsets)[brand_tokens]
    found = np.full(len(names), -1)
    initial_keys, brand_keys = np.zeros(len(names), np.int64), np.zeros(len(brand_tokens), np.int64)
    for length in range(1, max(_ACRONYM_LENGTHS) + 1):
        initial_keys = combine_hashes(initial_keys, initials[word_starts + length - 1])
        brand_keys = combine_hashes(brand_keys, text.data[token_starts + np.minimum(length, token_lengths) - 1])
        if length in _ACRONYM_LENGTHS:
            candidates = np.flatnonzero((token_lengths == length) & (brands.lengths == 1))
            matches = take_or_default(candidates, find_indices(brand_keys[candidates], initial_keys), -1)
            found = np.where((matches >= 0) & (word_counts >= length), matches, found)
    entries = np.flatnonzero(found >= 0)
    found = found[entries]
    features = {
        "length": token_lengths[found],
        "remaining_length": word_counts[entries] - token_lengths[found],
        "known_kind": brands.features["known_kind"][found],
    }
    return _Evidence(entries, brands.entries[found], token_lengths[found], features)


def _find_aliases(names: NameList, groups: IntArray, is_eligible: BoolArray, sizes: IntArray) -> _Evidence:
    """Propose, for each name that starts with a known one, the group with its owner's name, or with another of its."""
    lengths = np.zeros(len(names), np.int64)
    entries = np.flatnonzero(is_eligible)
    for length in range(1, MAX_PREFIX_LENGTH + 1):
        known = names.brands.prefixes.lookup_columns(names.prefix_hashes[length - 1, entries], "kind", "extensions")
        lengths[entries[known["kind"] > 0]] = length
        entries = entries[known["extensions"] > 0]
    entries = np.flatnonzero(lengths)
    information = names.sum_information(names.offsets[entries], lengths[entries])
    remaining_lengths = (names.core_lengths - lengths)[entries].clip(0)
    # "Ford Plumbing" and "RBC Bearings" start with a known name that others use too, which says nothing of its owner.
    first_lengths = names.token_features["length"][names.token_ids[names.offsets[entries]]]
    is_acronym = (lengths[entries] == 1) & (first_lengths <= MAX_ACRONYM_LENGTH)
    is_kept = (remaining_lengths == 0) | (information >= MIN_RARE_INFORMATION) & ~is_acronym
    entries, information, remaining_lengths = entries[is_kept], information[is_kept], remaining_lengths[is_kept]
    lengths = lengths[entries]
    hashes = names.prefix_hashes[lengths - 1, entries]
    known = names.brands.prefixes.lookup_columns(hashes)
    own = {
        "kind": known["kind"],
        "fame": known["fame"],
        "length": lengths,
        "remaining_length": remaining_lengths,
        "information": information,
        "is_owner": known["group"] == hashes,
    }
    listed = np.flatnonzero(~names.is_query[entries])
    ranks = (~own["is_owner"][listed], -sizes[groups[entries[listed]]], remaining_lengths[listed])
    listed = listed[find_group_argmin(known["group"][listed], *ranks)]
    partners = take_or_default(listed, find_indices(known["group"][listed], known["group"]), -1)
    selected = np.flatnonzero((partners >= 0) & (hashes != hashes[partners]))
    partners = partners[selected]
    features = {name: values[selected] for name, values in own.items()}
    features |= {f"target_{name}": values[partners] for name, values in own.items()}
    return _Evidence(entries[selected], entries[partners], -features["remaining_length"], features)


def _convert_pairs(names: NameList, groups: IntArray, sizes: IntArray, pairs: ClusterPairs) -> _Evidence:
    """Direct each pair from the smaller group to the larger."""
    main_entries = np.flatnonzero(names.is_main)
    left, right = (
        main_entries[find_integers(names.clusters[main_entries], side)] for side in (pairs.left, pairs.right)
    )
    # The first step has judged the names that start alike.
    is_external = (groups[left] != groups[right]) & (names.prefix_hashes[0, left] != names.prefix_hashes[0, right])
    left, right, scores = left[is_external], right[is_external], pairs.scores[is_external]
    is_reversed = pack_pairs(sizes[groups[left]], groups[left]) > pack_pairs(sizes[groups[right]], groups[right])
    left, right = np.where(is_reversed, (right, left), (left, right))

    def extract_starts(entries: IntArray) -> list[str]:
        first, second = (
            names.strings.take(names.token_ids[names.offsets[entries] + offset])
            for offset in (0, names.lengths[entries] > 1)
        )
        return list(
            pc.utf8_slice_codeunits(
                pc.binary_join_element_wise(first, second, pa.scalar("", first.type)), 0, _START_LENGTH
            ).to_pylist()
        )

    similarities = cpdist(*map(extract_starts, (left, right)), scorer=Indel.normalized_similarity)
    is_similar = similarities >= _MIN_START_SIMILARITY
    left, right, scores = left[is_similar], right[is_similar], scores[is_similar]
    features = {
        "score": scores,
        "length_difference": names.lengths[left] - names.lengths[right],
        "start_similarity": similarities[is_similar],
    }
    return _Evidence(left, right, scores, features)


def generate_affiliations(
    names: NameList, groups: IntArray, is_eligible: BoolArray, pairs: ClusterPairs
) -> Affiliations:
    """Collect the evidence for each pair of groups.

    Args:
        names: The entries.
        groups: For each entry, the first entry of its group.
        is_eligible: Whether each entry may be evidence.
        pairs: The scores of the pair model.
    """
    sizes = np.bincount(groups, minlength=len(names))
    brands = _index_brands(names, groups, is_eligible, sizes)
    evidence = [
        _find_mentions(names, groups, brands),
        _find_acronyms(names, brands),
        _find_aliases(names, groups, is_eligible, sizes),
        _convert_pairs(names, groups, sizes, pairs),
    ]
    entries, targets = (np.concatenate([part[side] for part in evidence]) for side in (0, 1))
    is_valid = (groups[entries] != groups[targets]) & is_eligible[entries] & is_eligible[targets]
    keys = pack_pairs(groups[entries], groups[targets])[is_valid]
    proposal_of_item = np.full(len(entries), -1)
    first_items, proposal_of_item[is_valid] = factorize_keys(keys)
    sources, target_groups = unpack_pairs(keys[first_items])

    features: Features = {}
    row_counts = np.bincount(groups, names.row_counts, 1)
    kinds = np.zeros(len(sources), np.int8)
    for kind_index, (kind, part) in enumerate(zip(EVIDENCE_KINDS, evidence, strict=True)):
        proposals, proposal_of_item = np.split(proposal_of_item, [len(part.entries)])
        items = np.flatnonzero(proposals >= 0)
        best_items = np.full(len(sources), -1)
        best = items[find_group_argmin(proposals[items], -part.strengths[items], part.entries[items])]
        best_items[proposals[best]] = best
        kinds[proposals[best]] = kind_index
        distinct_proposals, distinct_entries = unpack_pairs(
            sort_unique(pack_pairs(proposals[items], part.entries[items]))
        )
        covered_counts = np.bincount(distinct_proposals, names.row_counts[distinct_entries], len(sources))
        features[f"{kind}_source_coverage"] = covered_counts / row_counts[sources]
        for name, values in part.features.items():
            features[f"{kind}_{name}"] = take_or_default(values.astype(np.float32), best_items, -1)
    cluster_counts = np.bincount(groups, names.is_main)
    is_association = names.class_ends["is_association"] > 0
    for side, side_groups in (("source", sources), ("target", target_groups)):
        features[f"{side}_size"] = sizes[side_groups]
        features[f"{side}_cluster_count"] = cluster_counts[side_groups]
        features[f"{side}_is_association"] = np.bincount(groups, is_association)[side_groups] / sizes[side_groups]
        features[f"{side}_first_information"] = names.sum_information(names.offsets[side_groups], 1)
    features["family_rate"] = np.full(len(sources), names.family_rate)
    features["source_target_count"] = np.bincount(sources, minlength=1)[sources]
    is_listed = ~names.is_query[sources]
    features["target_source_count"] = np.bincount(target_groups, is_listed, 1)[target_groups] - is_listed
    return Affiliations(sources, target_groups, kinds, features)
