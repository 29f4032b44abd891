"""Recode tokens with one byte for each letter, so that an edit costs the same in every alphabet.

The low seven bits of a letter tell it from the others of its Unicode block. A Hangul syllable takes a byte for each of
its three letters, and an ideograph two.

    "tessel" -> 6 bytes        "ветер" -> 5 bytes        "한국" -> 6 bytes
"""

import numpy as np

from matcher.names.normalization.flags import MIN_NON_ASCII_BYTE
from matcher.names.normalization.text_columns import decode_character
from matcher.runtime.arrays import StructArray, UInt8Array, Utf8Buffers
from matcher.runtime.jit import kernel

MAX_TOKEN_BYTES = 64  # a longer token is represented by its hash
COPY_SIZE = 16  # a reader may copy this many bytes from the start of any token, which takes no branch
_LETTER_BITS = 7
_LETTER_MASK = (1 << _LETTER_BITS) - 1
_MIN_IDEOGRAPH = 0x3400
_HANGUL_START, _HANGUL_STOP = 0xAC00, 0xD7A4
_HANGUL_INITIAL_COUNT, _HANGUL_VOWEL_COUNT, _HANGUL_FINAL_COUNT = 19, 21, 28


@kernel
def _fill_letters(tokens: Utf8Buffers, records: StructArray, letters: UInt8Array) -> None:
    length = 0
    for index in range(len(records)):
        record = records[index]
        record.letter_offset = length
        offset, stop = tokens.offsets[index], tokens.offsets[index + 1]
        if stop - offset > MAX_TOKEN_BYTES:
            for position in range(MAX_TOKEN_BYTES):
                letters[length + position] = MIN_NON_ASCII_BYTE | record.hash >> position & _LETTER_MASK
            length, offset = length + MAX_TOKEN_BYTES, stop
        while offset < stop:
            code, offset = decode_character(tokens.data, offset)
            high_bit = MIN_NON_ASCII_BYTE * (code >= MIN_NON_ASCII_BYTE)
            if _HANGUL_START <= code < _HANGUL_STOP:
                initial_and_vowel = (code - _HANGUL_START) // _HANGUL_FINAL_COUNT
                letters[length] = high_bit | initial_and_vowel // _HANGUL_VOWEL_COUNT
                letters[length + 1] = high_bit | _HANGUL_INITIAL_COUNT + initial_and_vowel % _HANGUL_VOWEL_COUNT
                length += 2
                code = _HANGUL_INITIAL_COUNT + _HANGUL_VOWEL_COUNT + (code - _HANGUL_START) % _HANGUL_FINAL_COUNT
            elif code >= _MIN_IDEOGRAPH:
                letters[length] = high_bit | code >> _LETTER_BITS & _LETTER_MASK
                length += 1
            letters[length] = high_bit | code & _LETTER_MASK
            length += 1
        record.letter_count = length - record.letter_offset


def encode_letters(tokens: Utf8Buffers, records: StructArray) -> UInt8Array:
    """Return the letters of all `tokens`, and write the range of each one's to its TOKEN_DTYPE record."""
    letters = np.zeros(tokens.offsets[-1] - tokens.offsets[0] + COPY_SIZE, np.uint8)
    _fill_letters(tokens, records, letters)
    return letters
