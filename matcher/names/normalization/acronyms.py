"""Relate acronyms to the words that they abbreviate. `start` and `stop` are token indices.

`find_adjacent_acronym` finds an acronym inside a name, by dynamic programming over its prefixes.
`compute_initials_key` gives an acronym and its expansion one key, by which blocking pairs two names.

    "ODU - Old Dominion University" -> token 0        "odu", "old dominion university" -> equal keys
"""

from matcher.names.normalization import flags
from matcher.names.normalization.flags import MIN_NON_ASCII_BYTE, SPACE, VOWELS
from matcher.names.normalization.phrase_matcher import AnnotatedName, PhraseTable, get_roles
from matcher.runtime.arrays import UInt8Array
from matcher.runtime.hashing import HASH_SEED, find_key, hash_bytes
from matcher.runtime.jit import kernel_helper

# The low bits of an initials key say how it was derived.
INITIALS_TYPE_BITS = 2
NO_INITIALS = 0
FROM_WORDS = 1  # "Old Dominion University Foundation"
FROM_LEADING_ACRONYM = 2  # "ODU Foundation"
FROM_WHOLE_ACRONYM = 3  # "ODUF"

_MIN_ACRONYM_LENGTH = 3  # two letters match too many names
_MAX_ACRONYM_LENGTH = 8  # a longer token is a word
_MAX_LEADING_ACRONYM_LENGTH = 5
_MAX_LETTERS_PER_WORD = 3  # "Nabisco" takes up to three letters from each word
_MAX_FUNCTION_WORD_LENGTH = 5


@kernel_helper
def _is_acronym_of(name: AnnotatedName, index: int, start: int, stop: int, is_delimited: bool) -> bool:
    """Return whether token `index` abbreviates the tokens `start:stop`.

    It must consist of the initials of their content words. If `is_delimited`, it may instead take up to three letters
    from a word, and omit one word.
    """
    acronym = name.tokens[index]
    length = acronym.stop - acronym.start
    if not _MIN_ACRONYM_LENGTH <= length <= _MAX_ACRONYM_LENGTH or stop - start < 2 or name.entry_indices[index, 0]:
        return False
    if name.letters[acronym.start] != name.letters[name.tokens[start].start] or acronym.shape & flags.SHAPE_DIGITS:
        return False
    # Bit i is set if the words so far can produce the first i letters, with no word omitted or with one.
    exact_lengths = 1
    inexact_lengths = 0
    for word_index in range(start, stop):
        word = name.tokens[word_index]
        is_optional = get_roles(name, word_index, word_index + 1) & flags.ROLE_ANY_LINKING != 0 or word.shape != 0
        next_exact = exact_lengths if is_optional else 0
        next_inexact = inexact_lengths if is_optional else exact_lengths & ~1
        for offset in range(length):
            for taken in range(
                min(_MAX_LETTERS_PER_WORD if is_delimited else 1, length - offset, word.stop - word.start)
            ):
                if name.letters[acronym.start + offset + taken] != name.letters[word.start + taken]:
                    break
                next_exact |= (exact_lengths >> offset & 1) << offset + taken + 1
                next_inexact |= (inexact_lengths >> offset & 1) << offset + taken + 1
        exact_lengths, inexact_lengths = next_exact, next_inexact
    if is_delimited and stop - start > 2:
        exact_lengths |= inexact_lengths
    return exact_lengths >> length & 1 != 0


@kernel_helper
def find_adjacent_acronym(name: AnnotatedName, start: int, stop: int) -> int:
    """Return the index of a first or last token that is an acronym of all the others, or -1."""
    if stop - start < _MIN_ACRONYM_LENGTH or name.letters[name.tokens[start].start] >= MIN_NON_ASCII_BYTE:
        return -1
    if _is_acronym_of(name, start, start + 1, stop, name.tokens[start + 1].gap & flags.GAP_BREAK != 0):
        return start
    if _is_acronym_of(name, stop - 1, start, stop - 1, name.tokens[stop - 1].gap & flags.GAP_BREAK != 0):
        return stop - 1
    return -1


@kernel_helper
def _is_function_word(phrases: PhraseTable, data: UInt8Array, start: int, stop: int) -> bool:
    if stop - start > _MAX_FUNCTION_WORD_LENGTH:
        return False
    entry_index = max(find_key(phrases.table, hash_bytes(HASH_SEED, data, start, stop)), 0)
    return phrases.entries[entry_index].roles & flags.ROLE_ANY_LINKING != 0


@kernel_helper
def compute_initials_key(phrases: PhraseTable, data: UInt8Array, start: int, stop: int, letters_hash: int) -> int:
    """Hash the initials of the content words in a variant's string, `data[start:stop]`.

    A first word that may be an acronym contributes all its letters. A variant with too few initials gets a key from
    `letters_hash`, so that such variants do not form one large block.
    """
    space_count = 0
    for offset in range(start, stop):
        space_count += data[offset] == SPACE
    initials_hash = HASH_SEED
    initials_type = FROM_WORDS
    letter_count = 0
    word_start = start
    while word_start < stop and data[start] < MIN_NON_ASCII_BYTE:
        word_stop = word_start + 1
        has_inner_vowel = False
        while word_stop < stop and data[word_stop] != SPACE:
            has_inner_vowel |= word_stop > word_start + 1 and data[word_stop - 1] in VOWELS
            word_stop += 1
        length = word_stop - word_start
        if length > 1 and not _is_function_word(phrases, data, word_start, word_stop):
            taken = 1
            if word_start == start and not space_count and length <= _MAX_ACRONYM_LENGTH:
                taken = length
                initials_type = FROM_WHOLE_ACRONYM
            elif (
                word_start == start
                and length <= _MAX_LEADING_ACRONYM_LENGTH
                and (space_count == 1 or not has_inner_vowel)
            ):
                taken = length
                initials_type = FROM_LEADING_ACRONYM
            initials_hash = hash_bytes(initials_hash, data, word_start, word_start + taken)
            letter_count += taken
        word_start = word_stop + 1
    if letter_count < _MIN_ACRONYM_LENGTH:
        return letters_hash << INITIALS_TYPE_BITS | NO_INITIALS
    return initials_hash << INITIALS_TYPE_BITS | initials_type
