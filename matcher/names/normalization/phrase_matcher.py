"""Find the rules' phrases among the tokens of a name, and test the tokens `start:stop` for what was found.

From each token, `match_phrases` extends a hash by one token at a time and looks it up, until no phrase has that prefix.
Every later step reads the resulting table. "Roles" come from the rules, and "word roles" from the lexicon.

    "acme g m b h" -> entry_indices[1, 3] is the entry of "gmbh", which has ROLE_LEGAL_FORM
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from matcher.names.normalization import flags
from matcher.names.normalization.flags import CJK_CHARACTER_BYTE_COUNT, DIGIT_ZERO, MIN_CJK_LEAD_BYTE
from matcher.names.vocabulary.tokens import Priors
from matcher.names.word_roles import ACTIVITY, ORGANIZATION_TYPE, OTHER_BODY, PLACE, WordRoles
from matcher.runtime.arrays import (
    BoolArray,
    Int32Array,
    Int64Array,
    Struct,
    StructArray,
    UInt8Array,
    Utf8Buffers,
    get_utf8_buffers,
)
from matcher.runtime.hashing import HASH_SEED, HashTable, build_hash_table, find_key, hash_bytes, hash_strings, mix_hash
from matcher.runtime.jit import kernel, kernel_helper

_MAX_PHRASE_TOKEN_COUNT = 14
_PREFIX_FILTER_SIZE = 1 << 18


class PhraseTable(NamedTuple):
    """The rules as a kernel input. A phrase is keyed by its letters alone, so "G m b H" is "GmbH"."""

    table: HashTable
    entries: StructArray  # PHRASE_DTYPE; entry 0 represents no phrase
    replacements: UInt8Array
    prefix_filter: BoolArray  # indexed by the low bits of a hash: whether a phrase may have that prefix


class ParserTables(NamedTuple):
    """What the parser looks up besides phrases."""

    towns: HashTable
    words: WordRoles
    background: Priors
    chains: HashTable  # the `letters_hash` of each name whose every qualifier is a site
    stated_chains: HashTable  # those of `chains` that a rule file lists
    keep_sites: bool


class AnnotatedName(NamedTuple):
    """The tokens of one name, and the phrases among them. The buffers are reused from name to name."""

    letters: UInt8Array
    tokens: StructArray  # TOKEN_RANGE_DTYPE
    entry_indices: Int32Array  # [i, n] is the entry of the phrase of n + 1 tokens that starts at token i
    starting_roles: Int64Array  # the union of the roles of the phrases that start at each token
    entries: StructArray


@kernel
def _mark_prefixes(strings: Utf8Buffers, prefix_filter: BoolArray) -> None:
    for row in range(len(strings.offsets) - 1):
        prefix_hash = HASH_SEED
        for offset in range(strings.offsets[row], strings.offsets[row + 1]):
            prefix_hash = mix_hash(prefix_hash, strings.data[offset])
            prefix_filter[prefix_hash & (len(prefix_filter) - 1)] = True


def build_phrase_table(phrase_letters: pa.Array, entries: StructArray, replacements: UInt8Array) -> PhraseTable:
    prefix_filter = np.zeros(_PREFIX_FILTER_SIZE, bool)
    _mark_prefixes(get_utf8_buffers(phrase_letters), prefix_filter)
    return PhraseTable(build_hash_table(hash_strings(phrase_letters)), entries, replacements, prefix_filter)


@kernel_helper
def match_phrases(name: AnnotatedName, phrases: PhraseTable, token_count: int) -> None:
    """Fill `name.entry_indices` and `name.starting_roles`."""
    for start in range(token_count):
        phrase_hash = HASH_SEED
        roles = 0
        is_prefix = True
        for span in range(min(token_count - start, _MAX_PHRASE_TOKEN_COUNT)):
            token = name.tokens[start + span]
            entry_index = 0
            if is_prefix:
                phrase_hash = hash_bytes(phrase_hash, name.letters, token.start, token.stop)
                is_prefix = phrases.prefix_filter[phrase_hash & (len(phrases.prefix_filter) - 1)]
                entry_index = max(find_key(phrases.table, phrase_hash), 0) if is_prefix else 0
            name.entry_indices[start, span] = entry_index
            roles |= name.entries[entry_index].roles
        name.starting_roles[start] = roles


@kernel_helper
def get_entry(name: AnnotatedName, start: int, stop: int) -> Struct:
    """Return the entry of the phrase that consists of the tokens `start:stop`."""
    return name.entries[name.entry_indices[start, stop - start - 1]]


@kernel_helper
def get_roles(name: AnnotatedName, start: int, stop: int) -> int:
    return name.entries[name.entry_indices[start, stop - start - 1]].roles


@kernel_helper
def find_phrase_end(name: AnnotatedName, start: int, limit: int, role: int) -> int:
    """Return the end of the longest phrase with `role` that starts at token `start` and ends by `limit`, or 0."""
    if start >= limit or not name.starting_roles[start] & role:
        return 0
    return _match_longest_phrase(name, start, limit, role)


@kernel_helper
def _match_longest_phrase(name: AnnotatedName, start: int, limit: int, role: int) -> int:
    """Kept apart from `find_phrase_end`, so that the compiler inlines that function's usual early return."""
    tokens = name.tokens
    first = tokens[start]
    for span in range(min(limit - start, _MAX_PHRASE_TOKEN_COUNT), 0, -1):
        entry = name.entries[name.entry_indices[start, span - 1]]
        if not entry.roles & role:
            continue
        end = start + span
        is_match = (
            span == 1 or span == entry.token_count or first.shape & tokens[end - 1].shape & flags.SHAPE_LETTER != 0
        )
        if role & flags.ROLE_ANY_MARKER and entry.roles & flags.ROLE_REQUIRES_SLASH:
            is_match = first.shape & flags.SHAPE_SLASHED != 0 or (
                span > 1 and tokens[start + 1].gap & flags.GAP_SLASH != 0
            )
        elif role == flags.ROLE_LEGAL_FORM and span == 1:
            # A single Han or Hangul character is a legal form only in brackets, as in (株).
            is_cjk_character = (
                first.stop - first.start == CJK_CHARACTER_BYTE_COUNT and name.letters[first.start] >= MIN_CJK_LEAD_BYTE
            )
            is_match = not is_cjk_character or first.gap & flags.GAP_OPEN_BRACKET != 0
        elif role == flags.ROLE_LEGAL_FORM:
            # Legal forms may have any spacing, but in "Series P LLC" the letter belongs to the name.
            subphrase_roles = get_roles(name, start + 1, end) | get_roles(name, start, end - 1)
            is_letter_before_comma = first.stop - first.start == 1 and tokens[start + 1].gap & flags.GAP_COMMA != 0
            is_match = is_match or not subphrase_roles & flags.ROLE_UNAMBIGUOUS_LEGAL_FORM
            is_match = is_match and not is_letter_before_comma
        if is_match:
            return end
    return 0


ROLE_ANY_FUND = flags.ROLE_FUND | flags.ROLE_UMBRELLA
ROLE_ANY_SITE = flags.ROLE_FACILITY | flags.ROLE_BRANCH
ROLE_SEPARATE_ENTITY = flags.ROLE_AFFILIATE | flags.ROLE_SERIES | flags.ROLE_FUND

_ROLE_NOT_DISTINCTIVE = flags.ROLE_GENERIC | flags.ROLE_FUNCTION_WORD | flags.ROLE_LEGAL_FORM | flags.ROLE_FACILITY
_MIN_SITE_NUMBER_LENGTH = 3  # a shorter number usually counts a series
_MAX_LEGAL_FORM_TOKEN_COUNT = 8
_YEAR_LENGTH = 4
_CENTURIES = (19, 20)


@kernel_helper
def is_plain_name(name: AnnotatedName, start: int, stop: int) -> bool:
    """Return whether the tokens lack all that starts a designator, a qualifier or a code, as most names do."""
    shapes = name.tokens[start].shape
    gaps = roles = 0
    for index in range(start + 1, stop):
        shapes |= name.tokens[index].shape
        gaps |= name.tokens[index].gap
        roles |= name.starting_roles[index]
    if name.starting_roles[stop - 1] & flags.ROLE_UNAMBIGUOUS_LEGAL_FORM:
        gaps &= ~flags.GAP_COMMA
    has_separator = gaps & (flags.GAP_BREAK | flags.GAP_HYPHEN | flags.GAP_AT_SIGN)
    site_roles = ROLE_ANY_SITE | flags.ROLE_SITE_PREPOSITION | flags.ROLE_LOCATED_SITE
    has_site_word = roles & site_roles or is_region_code(name, stop - 1)
    return not (shapes & flags.SHAPE_DIGITS or has_separator or has_site_word)


@kernel_helper
def is_region_code(name: AnnotatedName, index: int) -> bool:
    roles = name.starting_roles[index]
    return roles & flags.ROLE_REGION_CODE != 0 and not roles & (flags.ROLE_LEGAL_FORM | flags.ROLE_FUNCTION_WORD)


@kernel_helper
def collect_roles(name: AnnotatedName, start: int, stop: int) -> int:
    roles = 0
    for index in range(start, stop):
        roles |= name.starting_roles[index]
    return roles


@kernel_helper
def has_digits(name: AnnotatedName, start: int, stop: int) -> bool:
    shapes = 0
    for index in range(start, stop):
        shapes |= name.tokens[index].shape
    return shapes & flags.SHAPE_DIGITS != 0


@kernel_helper
def is_cjk(name: AnnotatedName, index: int) -> bool:
    return name.letters[name.tokens[index].start] >= MIN_CJK_LEAD_BYTE


@kernel_helper
def is_year(name: AnnotatedName, index: int) -> bool:
    token = name.tokens[index]
    if not token.shape & flags.SHAPE_DIGITS or token.stop - token.start != _YEAR_LENGTH:
        return False
    return 10 * (name.letters[token.start] - DIGIT_ZERO) + name.letters[token.start + 1] - DIGIT_ZERO in _CENTURIES


@kernel_helper
def is_site_number(name: AnnotatedName, index: int) -> bool:
    token = name.tokens[index]
    is_long = token.stop - token.start >= _MIN_SITE_NUMBER_LENGTH
    return token.shape & flags.SHAPE_DIGITS != 0 and is_long and not is_year(name, index)


@kernel_helper
def is_distinctive(name: AnnotatedName, start: int, stop: int) -> bool:
    """Return whether the tokens can stand as a name on their own."""
    for index in range(max(start, find_phrase_end(name, start, stop, flags.ROLE_LEGAL_FORM)), stop):
        is_letter = name.tokens[index].shape & flags.SHAPE_LETTER
        if not is_letter and not get_roles(name, index, index + 1) & _ROLE_NOT_DISTINCTIVE:
            return True
    return False


@kernel_helper
def get_word_roles(name: AnnotatedName, tables: ParserTables, index: int) -> int:
    """Return the roles that the lexicon, as opposed to the rules, gives token `index`."""
    return lookup_word_roles(name, tables, index, index + 1)


@kernel_helper
def lookup_word_roles(name: AnnotatedName, tables: ParserTables, start: int, stop: int) -> int:
    """Return the roles that the lexicon gives the word that the tokens `start:stop` spell."""
    word_index = find_key(tables.words.table, hash_letters(name, start, stop))
    return np.int64(tables.words.roles[word_index]) if word_index >= 0 else 0  # type: ignore[return-value]


@kernel_helper
def collect_word_roles(name: AnnotatedName, tables: ParserTables, start: int, stop: int) -> int:
    roles = 0
    for index in range(start, stop):
        roles |= get_word_roles(name, tables, index)
    return roles


@kernel_helper
def is_descriptive_word(name: AnnotatedName, tables: ParserTables, start: int, stop: int, more_word_roles: int) -> bool:
    """Return whether one word is generic, a type of organization or an activity, or has one of `more_word_roles`."""
    roles = get_roles(name, start, stop) if stop - start <= _MAX_PHRASE_TOKEN_COUNT else 0
    if roles & (_ROLE_NOT_DISTINCTIVE | flags.ROLE_STOP_WORD):
        return True
    word_roles = PLACE if roles & flags.ROLE_LOCATION else lookup_word_roles(name, tables, start, stop)
    return word_roles & (OTHER_BODY | ORGANIZATION_TYPE | ACTIVITY | more_word_roles) != 0


@kernel_helper
def is_descriptive(name: AnnotatedName, tables: ParserTables, start: int, stop: int, more_word_roles: int) -> bool:
    """Return whether `is_descriptive_word` holds for every token."""
    index = start
    while index < stop and is_descriptive_word(name, tables, index, index + 1, more_word_roles):
        index += 1
    return index >= stop


@kernel_helper
def ends_with_legal_form(name: AnnotatedName, start: int, stop: int) -> bool:
    for index in range(max(start, stop - _MAX_LEGAL_FORM_TOKEN_COUNT), stop):
        if find_phrase_end(name, index, stop, flags.ROLE_LEGAL_FORM) == stop:
            # "CO" after "Denver" is a state.
            is_state = name.starting_roles[index] & flags.ROLE_REGION_CODE != 0 and index == stop - 1
            return not (is_state and name.starting_roles[index - 1] & flags.ROLE_TOWN)
    return False


@kernel_helper
def hash_letters(name: AnnotatedName, start: int, stop: int) -> int:
    """Return the `letters_hash` that a variant of these tokens has."""
    letters_hash = HASH_SEED
    for index in range(start, stop):
        if index == start or not get_roles(name, index, index + 1) & flags.ROLE_STOP_WORD:
            letters_hash = hash_bytes(letters_hash, name.letters, name.tokens[index].start, name.tokens[index].stop)
    return letters_hash
