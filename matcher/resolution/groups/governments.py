"""A territorial government and its departments: "County of Tarnwick" with "Tarnwick County Sheriff"."""

import itertools

import numpy as np

from matcher.names.vocabulary.token_attributes import IS_FUNCTION_WORD
from matcher.resolution.groups.brands import NO_BRAND, Brands
from matcher.resolution.groups.lexicon import GroupWords
from matcher.resolution.groups.sequences import TokenSequences
from matcher.runtime.arrays import compute_offsets, concatenate_ranges, sort_unique, to_string_array
from matcher.runtime.hashing import hash_strings

_MAX_LOCATION_LENGTH = 4


def find_governments(sequences: TokenSequences, words: GroupWords) -> Brands:
    """Return, as its brand, the government that each name is or belongs to."""
    is_government = sequences.mark_tokens(words.governments)[sequences.token_ids]
    names = sort_unique(sequences.sequence_indices[is_government])
    lengths = sequences.lengths[names]
    token_ids = sequences.token_ids[concatenate_ranges(sequences.offsets[names], lengths)]
    tokens = sequences.strings.take(token_ids).to_pylist()
    function_words = frozenset(sequences.strings.filter(sequences.flags & IS_FUNCTION_WORD != 0).to_pylist())
    parsed = [
        _parse_government(tokens[start:stop], words, function_words)
        for start, stop in itertools.pairwise(compute_offsets(lengths).tolist())
    ]
    name_count = len(sequences.offsets) - 1
    brands = Brands(np.full(name_count, NO_BRAND, np.int64), np.zeros(name_count, np.int32))
    keys = to_string_array([key for key, _ in parsed])
    brands.hashes[names] = np.where([bool(key) for key, _ in parsed], hash_strings(keys), NO_BRAND)
    brands.lengths[names] = [length for _, length in parsed]
    return brands


def _parse_government(tokens: list[str], words: GroupWords, function_words: frozenset[str]) -> tuple[str, int]:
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
        and all(_is_department_word(token, words) for token in words.associations.intersection(rest))
    )
    if not (is_department and 0 < len(location) <= _MAX_LOCATION_LENGTH and words.associations.isdisjoint(location)):
        return "", 0
    return " ".join([f"{tokens[index]}:", *location]), length


def _is_department_word(token: str, words: GroupWords) -> bool:
    return token in words.departments or token in words.functions
