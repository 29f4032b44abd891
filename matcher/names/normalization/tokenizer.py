"""Split a folded string into tokens, and record the punctuation between them.

A token is a run of letters or of digits. Its lowercase bytes go into one buffer without separators, and its struct has
their range, a shape and the gap before it.

    "S.A. Tessel-25th" -> "sa" (SHAPE_INITIALS), "tessel" (GAP_DOT | GAP_SPACE), "25" (GAP_HYPHEN, SHAPE_ORDINAL)
"""

import string

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.names.normalization import flags
from matcher.names.normalization.flags import LOWERCASE_A, MIN_NON_ASCII_BYTE, SPACE, UPPERCASE_A, UPPERCASE_Z
from matcher.names.normalization.unicode import fold_strings
from matcher.runtime.arrays import (
    Int16Array,
    Int64Array,
    StructArray,
    UInt8Array,
    Utf8Buffers,
    build_string_array,
    compute_offsets,
    get_utf8_buffers,
)
from matcher.runtime.jit import kernel, kernel_helper

# Byte classes. A separator's class is its gap flag, which is positive.
_ALPHABETIC = -1
_DIGIT = -2
_IGNORED = -3


def _build_byte_classes() -> Int16Array:
    classes = np.full(256, flags.GAP_SPACE, np.int16)
    classes[MIN_NON_ASCII_BYTE:] = _ALPHABETIC
    for characters, byte_class in {
        string.ascii_letters: _ALPHABETIC,
        string.digits: _DIGIT,
        "'`?": _IGNORED,  # a lossy export turns an apostrophe or an accented letter into a question mark
        ".": flags.GAP_DOT,
        ",;": flags.GAP_COMMA,
        "([{<": flags.GAP_OPEN_BRACKET,
        ")]}>": flags.GAP_CLOSE_BRACKET,
        ":|*~=": flags.GAP_DASH,
        "/\\": flags.GAP_SLASH,
        "-": flags.GAP_HYPHEN,
        "&+": flags.GAP_AMPERSAND,
        "#": flags.GAP_SPACE | flags.GAP_NUMBER_SIGN,
        "@": flags.GAP_SPACE | flags.GAP_AT_SIGN,
        chr(flags.SITE_SEPARATOR): flags.GAP_SITE_SEPARATOR,
        chr(flags.ALIAS_SEPARATOR): flags.GAP_ALIAS_SEPARATOR,
    }.items():
        classes[list(characters.encode())] = byte_class
    return classes


_BYTE_CLASSES = _build_byte_classes()
_APOSTROPHE = ord("'")
_ELIDED_ARTICLES = tuple(b"dl")
_ELIDING_LETTERS = tuple(b"aeiouhAEIOUH")
_ORDINAL_SUFFIXES = tuple(int.from_bytes(suffix) for suffix in (b"st", b"nd", b"rd", b"th"))
_TRADEMARK_SYMBOLS = tuple(int.from_bytes(symbol) for symbol in (b"r", b"tm", b"sm"))


@kernel_helper
def _split_runs(data: UInt8Array, start: int, stop: int, letters: UInt8Array, tokens: StructArray) -> int:
    """Write one token for each run of letters or digits, in lowercase, and return the token count."""
    token_count = letter_count = previous_class = 0
    gap = flags.GAP_SPACE
    for offset in range(start, stop):
        byte = data[offset]
        byte_class = _BYTE_CLASSES[byte]
        if byte == _APOSTROPHE and token_count > 1 and offset + 1 < stop and not gap:
            # An elided article is a word, since ledgers also write "Comité d'Action" with a space or without it.
            is_article = (
                tokens[token_count - 1].start == letter_count - 1 and letters[letter_count - 1] in _ELIDED_ARTICLES
            )
            byte_class = flags.GAP_SPACE if is_article and data[offset + 1] in _ELIDING_LETTERS else byte_class
        if byte_class > 0:
            gap |= byte_class
        elif byte_class != _IGNORED:
            if gap or byte_class != previous_class:
                token = tokens[token_count]
                token.start = letter_count
                token.gap = gap | (flags.GAP_DASH if gap & flags.GAP_HYPHEN and gap & flags.GAP_SPACE else 0)
                token.shape = flags.SHAPE_DIGITS if byte_class == _DIGIT else 0
                token_count += 1
            letters[letter_count] = byte + (LOWERCASE_A - UPPERCASE_A) if UPPERCASE_A <= byte <= UPPERCASE_Z else byte
            letter_count += 1
            tokens[token_count - 1].stop = letter_count
            gap = 0
            previous_class = byte_class
    tokens[token_count].gap = gap
    return token_count


@kernel_helper
def tokenize(data: UInt8Array, start: int, stop: int, letters: UInt8Array, tokens: StructArray) -> int:
    """Fill `letters` and `tokens`, and return the token count. A sentinel token has the trailing gap.

    Joins initials ("S.A.") and drops ordinal suffixes ("25th") and trademark symbols ("(TM)").
    """
    run_count = _split_runs(data, start, stop, letters, tokens)
    token_count = 0
    for index in range(run_count):
        run_start, run_stop = tokens[index].start, tokens[index].stop
        gap = tokens[index].gap
        shape = tokens[index].shape
        byte_count = run_stop - run_start
        first_byte = letters[run_start]
        if not shape and byte_count == (1 if first_byte < MIN_NON_ASCII_BYTE else 2):
            shape = flags.SHAPE_LETTER
        packed = 0 if byte_count > 2 else first_byte if byte_count == 1 else first_byte * 256 + letters[run_start + 1]
        is_trademark = gap == flags.GAP_OPEN_BRACKET and packed in _TRADEMARK_SYMBOLS
        joins_initials = (
            gap in (flags.GAP_DOT, flags.GAP_HYPHEN, flags.GAP_SLASH)
            or gap & ~(flags.GAP_SPACE | flags.GAP_DOT) == flags.GAP_AMPERSAND
        )
        previous = tokens[max(token_count - 1, 0)]
        follows_initial = token_count > 0 and previous.shape & (flags.SHAPE_LETTER | flags.SHAPE_INITIALS) != 0
        if joins_initials and shape == flags.SHAPE_LETTER and follows_initial:
            previous.stop = run_stop
            previous.shape = flags.SHAPE_INITIALS | (flags.SHAPE_SLASHED if gap == flags.GAP_SLASH else 0)
        elif not gap and packed in _ORDINAL_SUFFIXES:
            previous.shape |= flags.SHAPE_ORDINAL
        elif not is_trademark:
            token = tokens[token_count]
            token.start, token.stop = run_start, run_stop
            token.gap = gap
            token.shape = shape
            token_count += 1
    trailing_gap = tokens[run_count].gap
    if token_count > flags.MAX_TOKEN_COUNT:
        tokens[0].stop = tokens[token_count - 1].stop
        tokens[0].shape = 0
        token_count = 1
    tokens[token_count].gap = trailing_gap
    tokens[token_count].shape = 0
    return token_count


def allocate_token_buffers(strings: Utf8Buffers) -> tuple[UInt8Array, StructArray]:
    """Return `letters` and `tokens` buffers large enough for the longest string."""
    capacity = int(np.diff(strings.offsets).max(initial=0)) + 2
    return np.empty(capacity, np.uint8), np.empty(capacity, flags.TOKEN_RANGE_DTYPE)


@kernel_helper
def append_bytes(destination: UInt8Array, length: int, source: UInt8Array, start: int, stop: int) -> int:
    """Copy `source[start:stop]` to `destination[length:]`, and return the new length."""
    for offset in range(start, stop):
        destination[length] = source[offset]
        length += 1
    return length


@kernel
def _write_tokens(
    strings: Utf8Buffers, letters: UInt8Array, tokens: StructArray, data: UInt8Array, offsets: Int64Array
) -> None:
    length = 0
    for row in range(len(offsets) - 1):
        for index in range(tokenize(strings.data, strings.offsets[row], strings.offsets[row + 1], letters, tokens)):
            if index:
                data[length] = SPACE
                length += 1
            length = append_bytes(data, length, letters, tokens[index].start, tokens[index].stop)
        offsets[row + 1] = length


def tokenize_strings(folded_strings: pa.Array) -> pa.Array:
    """Return each string's tokens joined by spaces, with no rule applied."""
    strings = get_utf8_buffers(folded_strings)
    data = np.empty(2 * (strings.offsets[-1] - strings.offsets[0]), np.uint8)
    offsets = np.zeros(len(folded_strings) + 1, np.int64)
    _write_tokens(strings, *allocate_token_buffers(strings), data, offsets)
    return build_string_array(data, offsets)


def normalize_plain_text(strings: pa.Array) -> pa.Array:
    """Return each string's tokens joined by spaces."""
    # The tokenizer collapses a string of more than MAX_TOKEN_COUNT tokens, so split at whitespace first.
    pieces = pc.ascii_split_whitespace(pc.replace_substring_regex(fold_strings(strings), "[,;:|]", " "))
    words = tokenize_strings(pieces.flatten())
    is_word = np.asarray(pc.not_equal(words, ""))
    lists = pa.LargeListArray.from_arrays(compute_offsets(is_word)[pieces.offsets.to_numpy()], words.filter(is_word))
    return pc.binary_join(lists, pa.scalar(" ", pa.large_string()))
