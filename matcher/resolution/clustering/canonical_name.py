"""What identifies a cluster: its id, which users store between runs, and the name that represents it."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.names.features.pair_buffer import NameArrays
from matcher.names.normalization.flags import HAS_ANNOTATION, IS_RETIRED
from matcher.names.normalization.normalizer import normalize_chunk
from matcher.names.normalization.rule_compiler import CompiledRules
from matcher.names.vocabulary.token_attributes import IS_TYPO
from matcher.names.vocabulary.vocabulary import MISSPELLING
from matcher.runtime.arrays import (
    BoolArray,
    Int64Array,
    IntArray,
    build_string_array,
    compute_offsets,
    concatenate_ranges,
    factorize_keys,
    find_group_argmin,
    rank_within_runs,
    take_or_default,
    to_bool_mask,
    to_string_array,
)
from matcher.runtime.hashing import combine_hashes

_ALPHABET = np.frombuffer(b"0123456789ABCDEFGHJKMNPQRSTVWXYZ", np.uint8)  # Crockford's base 32
_BITS_PER_DIGIT = 5
_DIGIT_MASK = (1 << _BITS_PER_DIGIT) - 1
_DIGIT_COUNT = 13
_ID_PREFIX = ord("C")  # keeps a spreadsheet from parsing the id as a number
_ID_LENGTH = 1 + _DIGIT_COUNT
_BLANK_ROW_SALT = int.from_bytes(b"blank")


def format_cluster_ids(keys: Int64Array) -> pa.Array:
    """Format each key as "C" and 13 base-32 digits of its two's complement, least significant first."""
    characters = np.full((len(keys), _ID_LENGTH), _ID_PREFIX, np.uint8)
    for digit_index in range(_DIGIT_COUNT):
        characters[:, 1 + digit_index] = _ALPHABET[(keys >> _BITS_PER_DIGIT * digit_index) & _DIGIT_MASK]
    return build_string_array(characters.ravel(), np.arange(len(keys) + 1) * _ID_LENGTH)


def make_keys_unique(keys: Int64Array) -> Int64Array:
    """Hash each key with the number of equal keys that precede it."""
    sort_order = np.argsort(keys, kind="stable")
    occurrence_indices = np.empty(len(keys), np.int64)
    occurrence_indices[sort_order] = rank_within_runs(keys[sort_order])
    return combine_hashes(keys, occurrence_indices)


def compute_blank_row_keys(row_hashes: Int64Array) -> Int64Array:
    """Return unique keys for rows that have no name, from the hashes of their ids or of all their values."""
    return combine_hashes(make_keys_unique(row_hashes), _BLANK_ROW_SALT)


# Mojibake, a replacement or control character, an HTML entity, or full-width Latin letters.
_DAMAGED_TEXT_PATTERN = r"[ÂÃ][\x{80}-¿–-›€™ŒœŠšŸ]|â€|[\x00-\x1f\x{fffd}]|&#?\w+;|[Ａ-Ｚａ-ｚ]"
_STRAY_SYMBOL_PATTERN = r"^\s*[`,;:*_~^|\\/-]|[`,;:*_~^|\\-]\s*$"

_WORD = re.compile(r"[^\s#*,:(-]+")
_MAX_WORD_COUNT = 16  # bounds the substrings of a name, whose count is quadratic

# Widths of the fields of a row's priority. Together they must fit in 63 bits.
_FLAG_BITS = 1
_COUNT_BITS = 22
_RANK_BITS = 2
_LENGTH_BITS = 9


def rank_canonical_candidates(
    names: NameArrays, variant_indices: IntArray, synonym_types: IntArray, has_legal_form: BoolArray
) -> IntArray:
    """Rank each of `variant_indices` from 0 to 3: 2 if it has no misspelled token, plus 1 if it `has_legal_form`.

    `synonym_types` has an element for each vocabulary token.
    """
    is_misspelled = take_or_default(synonym_types, names.tokens["canonical_id"]) == MISSPELLING
    is_misspelled |= (names.tokens["flags"] & IS_TYPO > 0) | (names.tokens["legal_form"] < 0)
    variants = names.variants[variant_indices]
    token_ids = names.token_ids[concatenate_ranges(variants["token_offset"], variants["token_count"])]
    cumulative_counts = compute_offsets(is_misspelled[token_ids])[compute_offsets(variants["token_count"])]
    # A legal form that only `names` has was recognized despite a typo, and is no longer among its tokens.
    has_typo = (variants["legal_form"] > 0) & ~has_legal_form
    has_typo |= np.diff(cumulative_counts) > 0
    ranks: IntArray = 2 * ~has_typo + has_legal_form
    return ranks


def select_canonical_rows(
    labels: IntArray,
    raw_names: pa.Array,
    raw_name_hashes: Int64Array,
    name_hashes: Int64Array,
    name_ranks: IntArray,
    name_flags: IntArray,
) -> IntArray:
    """Return for each row the index of the row whose raw name is its cluster's canonical name.

    A raw name with no retirement marker, annotation or damaged text is preferred. The next criteria are the most
    frequent normalized name, the highest rank, the most frequent raw name, no stray symbol at either end, mixed case,
    length and no outer spaces.

    Args:
        labels: Each row's cluster. Every argument has shape `(row_count,)`.
        raw_names: The names as written.
        raw_name_hashes: The hashes of `raw_names`, which break the remaining ties.
        name_hashes: The hashes of the normalized names.
        name_ranks: The results of `rank_canonical_candidates`.
        name_flags: The normalizer's flags for what it removed from each raw name.
    """
    is_single_case = to_bool_mask(pc.or_(pc.ascii_is_upper(raw_names), pc.ascii_is_lower(raw_names)))
    trimmed_lengths = pc.utf8_length(pc.utf8_trim_whitespace(raw_names)).to_numpy()
    priorities = np.zeros(len(labels), np.int64)
    for values, bit_count in (
        (name_flags & IS_RETIRED == 0, _FLAG_BITS),
        (name_flags & HAS_ANNOTATION == 0, _FLAG_BITS),
        (~to_bool_mask(pc.match_substring_regex(raw_names, _DAMAGED_TEXT_PATTERN)), _FLAG_BITS),
        (count_occurrences(combine_hashes(name_hashes, labels)), _COUNT_BITS),
        (name_ranks, _RANK_BITS),
        (count_occurrences(combine_hashes(raw_name_hashes, labels)), _COUNT_BITS),
        (~to_bool_mask(pc.match_substring_regex(raw_names, _STRAY_SYMBOL_PATTERN)), _FLAG_BITS),
        (~is_single_case, _FLAG_BITS),
        (trimmed_lengths, _LENGTH_BITS),
        (trimmed_lengths == pc.utf8_length(raw_names).to_numpy(), _FLAG_BITS),
    ):
        priorities = priorities << bit_count | np.minimum(values.astype(np.int64), (1 << bit_count) - 1)

    best_rows = find_group_argmin(labels, -priorities, raw_name_hashes)
    return best_rows[factorize_keys(labels).codes]


def remove_store_numbers(raw_names: pa.Array, is_eligible: BoolArray, rules: CompiledRules) -> pa.Array:
    """Shorten each eligible name, if that removes digits and leaves its normalized name as it is.

    "Normart Store #12 Dayton OH" becomes "Normart". "Normart Fund 2", and any name with `keep_sites`, stays whole.
    """
    is_selected = is_eligible & to_bool_mask(pc.match_substring_regex(raw_names, r"\d"))
    if not is_selected.any():
        return raw_names
    encoded = raw_names.filter(is_selected).dictionary_encode()
    # The last candidate of a name is the name itself.
    candidates = [[*_list_substrings_without_numbers(text), text] for text in encoded.dictionary.to_pylist()]
    candidate_counts = np.array(list(map(len, candidates)))
    texts = to_string_array([text for name_candidates in candidates for text in name_candidates])
    names = normalize_chunk(texts, rules)[0]
    keys = combine_hashes(names.variants["letters_hash"], names.variants["legal_form"])
    keys = take_or_default(keys, np.where(np.diff(names.offsets) > 0, names.offsets[:-1], -1))
    offsets = compute_offsets(candidate_counts)
    equivalent = np.flatnonzero(keys == np.repeat(keys[offsets[1:] - 1], candidate_counts))
    shortest = texts.take(equivalent[np.searchsorted(equivalent, offsets[:-1])])
    return pc.replace_with_mask(raw_names, is_selected, shortest.take(encoded.indices))


def _list_substrings_without_numbers(text: str) -> list[str]:
    """List the runs of words that lack a number of `text`, shortest first. A run starts `text` or follows a number."""
    words = list(_WORD.finditer(text))[:_MAX_WORD_COUNT]
    numbers = [index for index, word in enumerate(words) if any(map(str.isdigit, word[0]))]
    substrings = [
        text[words[first].start() : words[last].end()]
        for first in (0, *(index + 1 for index in numbers))
        for last in range(first, len(words))
        if first or (numbers and last < numbers[-1])
    ]
    return sorted((part for part in substrings if part.count("(") == part.count(")")), key=len)


def count_occurrences(keys: IntArray) -> IntArray:
    """Return for each element the number of elements that equal it."""
    codes = factorize_keys(keys).codes
    return np.bincount(codes)[codes]
