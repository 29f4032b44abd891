"""Rewrite a column of strings without running Python for every row.

`translate_strings` converts each distinct character once in Python, and a kernel copies the results. `rewrite_matches`
calls a Python function only for the rows that an RE2 expression selects.

    translate_strings(["Äb", "ß"], str.casefold) -> ["äb", "ss"]
"""

import sys
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.runtime.arrays import (
    Int32Array,
    Int64Array,
    UInt8Array,
    Utf8Buffers,
    build_string_array,
    get_utf8_buffers,
    to_string_array,
)
from matcher.runtime.jit import kernel, kernel_helper


@kernel_helper
def decode_character(data: UInt8Array, offset: int) -> tuple[int, int]:
    """Return the code point of the valid UTF-8 sequence at `offset`, and the offset after it."""
    lead_byte = int(np.int64(data[offset]))
    if lead_byte < 0x80:
        return lead_byte, offset + 1
    byte_count = 2 + (lead_byte >= 0xE0) + (lead_byte >= 0xF0)
    code_point = lead_byte & 0x7F >> byte_count
    for index in range(offset + 1, offset + byte_count):
        code_point = code_point << 6 | data[index] & 0x3F
    return code_point, offset + byte_count


@kernel
def _count_characters(strings: Utf8Buffers, counts: Int32Array) -> int:
    """Count each code point, and return the highest."""
    offset, stop = strings.offsets[0], strings.offsets[len(strings.offsets) - 1]
    max_code_point = 0
    while offset < stop:
        code_point, offset = decode_character(strings.data, offset)
        counts[code_point] += 1
        max_code_point = max(max_code_point, code_point)
    return max_code_point


@kernel
def _write_replacements(
    strings: Utf8Buffers,
    replacement_indices: Int32Array,
    replacements: Utf8Buffers,
    data: UInt8Array,
    offsets: Int64Array,
) -> None:
    length = 0
    for row in range(len(offsets) - 1):
        offset = strings.offsets[row]
        while offset < strings.offsets[row + 1]:
            code_point, offset = decode_character(strings.data, offset)
            index = replacement_indices[code_point]
            for source in range(replacements.offsets[index], replacements.offsets[index + 1]):
                data[length] = replacements.data[source]
                length += 1
        offsets[row + 1] = length


def translate_strings(strings: pa.Array, convert: Callable[[str], str]) -> pa.Array:
    """Replace each character with the result of `convert`."""
    if not len(strings):
        return strings
    buffers = get_utf8_buffers(strings)
    has_astral = buffers.data[buffers.offsets[0] : buffers.offsets[-1]].max(initial=0) >= 0xF0
    # By code point: its count, and then the index of its replacement. Zeroing all of Unicode takes a millisecond.
    table = np.zeros(sys.maxunicode + 1 if has_astral else 0x10000, np.int32)
    code_points = np.flatnonzero(table[: _count_characters(buffers, table) + 1])
    replacements = get_utf8_buffers(to_string_array(list(map(convert, map(chr, code_points.tolist())))))
    data = np.empty(np.diff(replacements.offsets) @ table[code_points], np.uint8)
    offsets = np.zeros(len(strings) + 1, np.int64)
    table[code_points] = np.arange(len(code_points))
    _write_replacements(buffers, table, replacements, data, offsets)
    return build_string_array(data, offsets)


def rewrite_matches(strings: pa.Array, trigger: str, rewrite: Callable[[str], str]) -> pa.Array:
    """Apply `rewrite` to each row in which the RE2 expression `trigger` is found."""
    is_match = pc.match_substring_regex(strings, trigger)
    if not is_match.true_count:
        return strings
    rewritten = to_string_array(list(map(rewrite, strings.filter(is_match).to_pylist())))
    return pc.replace_with_mask(strings, is_match, rewritten)


def replace_matches(strings: pa.Array, regex: str, replacement: str) -> pa.Array:
    """Replace each match of an RE2 expression. Selecting the rows first is cheaper than a replacement in all."""
    is_match = pc.match_substring_regex(strings, regex)
    if not is_match.true_count:
        return strings
    return pc.replace_with_mask(
        strings, is_match, pc.replace_substring_regex(strings.filter(is_match), regex, replacement)
    )
