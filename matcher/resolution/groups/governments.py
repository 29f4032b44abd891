"""A territorial government and its departments: "County of Tarnwick" with "Tarnwick County Sheriff"."""

import itertools

import numpy as np

from matcher.names.vocabulary.token_attributes import IS_FUNCTION_WORD
from matcher.resolution.groups.knowledge import BRAND, GroupWords
from matcher.resolution.groups.name_list import NameList
from matcher.runtime.arrays import Int64Array, IntArray, compute_offsets, concatenate_ranges, to_string_array
from matcher.runtime.hashing import combine_hashes, find_first_occurrences, hash_strings

NO_BRAND = 0
_MAX_LOCATION_LENGTH = 4


def find_governments(names: NameList) -> tuple[Int64Array, IntArray]:
    """Return the hash of the government that each entry is or belongs to, or NO_BRAND, and its length in tokens."""
    is_government = names.mark_tokens(names.words.governments)
    entries = np.flatnonzero(names.find_ends(is_government))
    # "Party City" is a brand.
    entries = entries[names.brands.prefixes.lookup_column("kind", names.prefix_hashes[1, entries]) != BRAND]
    token_ids = names.token_ids[concatenate_ranges(names.offsets[entries], names.lengths[entries])]
    tokens = names.strings.take(token_ids).to_pylist()
    function_words = frozenset(names.strings.filter(names.flags & IS_FUNCTION_WORD != 0).to_pylist())
    associations = frozenset(names.strings.filter(names.token_features["is_association"] > 0).to_pylist())
    parsed = [
        _parse_government(tokens[start:stop], names.words, function_words, associations)
        for start, stop in itertools.pairwise(compute_offsets(names.lengths[entries]).tolist())
    ]
    lengths = np.zeros(len(names), np.int32)
    lengths[entries] = [length for _, length in parsed]
    entries, keys = entries[lengths[entries] > 0], hash_strings(to_string_array([key for key, _ in parsed if key]))

    # "Sheraton Atlantic City" is no government, unless another cluster names it too.
    codes = find_first_occurrences(keys)
    clusters = names.clusters[entries]
    is_shared = np.bincount(codes, (clusters != clusters[codes]) & ~names.is_query[entries])[codes] > 0
    is_shared |= names.is_query[entries] & ~names.is_query[entries[codes]]
    is_kept = is_shared | (lengths[entries] <= 2) | is_government[names.token_ids[names.offsets[entries]]]
    lengths[entries[~is_kept]] = 0
    entries, keys = entries[is_kept], keys[is_kept]

    # Towns of different states share names. A name with no state joins one only if the list has no second.
    regions = names.variants["region"][entries].astype(np.int64).clip(0)
    codes = find_first_occurrences(keys)
    is_counted = (regions > 0) & ~names.is_query[entries]
    only_regions = np.zeros(len(keys), np.int64)
    np.maximum.at(only_regions, codes[is_counted], regions[is_counted])
    only_regions[codes[is_counted & (regions != only_regions[codes])]] = -1
    is_distinguished = (regions > 0) & (only_regions[codes] != 0) & (regions != only_regions[codes])
    hashes = np.full(len(names), NO_BRAND, np.int64)
    hashes[entries] = np.where(is_distinguished, combine_hashes(keys, regions), keys)
    return hashes, lengths


def _parse_government(
    tokens: list[str], words: GroupWords, function_words: frozenset[str], associations: frozenset[str]
) -> tuple[str, int]:
    """Return the government's type and location as a key, and its length in tokens; or ("", 0) for another name."""
    index = next(index for index, token in enumerate(tokens) if token in words.governments)
    following = tokens[index + 1 :]
    if index == 0 and following and following[0] in function_words:
        location = list(itertools.takewhile(lambda token: not _is_department_word(token, words), following))
        length = 1 + len(location)
    else:
        location = tokens[:index]
        length = index + 1
    rest = [token for token in tokens[length:] if token not in function_words]
    location = [token for token in location if token not in function_words]
    is_department = not rest or (
        _is_department_word(rest[0], words)
        and not words.departments.isdisjoint(rest)
        and all(_is_department_word(token, words) for token in associations.intersection(rest))
    )
    if not (is_department and 0 < len(location) <= _MAX_LOCATION_LENGTH and associations.isdisjoint(location[1:])):
        return "", 0
    return " ".join([f"{tokens[index]}:", *location]), length


def _is_department_word(token: str, words: GroupWords) -> bool:
    return token in words.departments or token in words.functions
