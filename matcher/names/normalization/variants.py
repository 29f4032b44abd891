"""Run the parser over a column, and write each variant's tokens after the rules' replacements, and its sort keys.

One kernel handles a name from its bytes to its variants, in buffers that every name reuses. If the output buffers
overflow, it runs again with larger ones.

    "Tessel Intl Fund II LP" -> "tessel international fund 2", and a VARIANT_DTYPE struct with the legal form lp
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from matcher.names.normalization import flags
from matcher.names.normalization.acronyms import compute_initials_key
from matcher.names.normalization.flags import DIGIT_ZERO, QUESTION_MARK, SPACE
from matcher.names.normalization.legal_form_repair import LongLegalForms, repair_legal_form
from matcher.names.normalization.legal_forms import MAX_VARIANT_COUNT, SPAN_DTYPE
from matcher.names.normalization.parser import SEGMENT_DTYPE, parse_name
from matcher.names.normalization.phrase_matcher import (
    AnnotatedName,
    ParserTables,
    PhraseTable,
    find_phrase_end,
    get_roles,
    is_descriptive_word,
    lookup_word_roles,
    match_phrases,
)
from matcher.names.normalization.sites import QUALIFIER_DTYPE
from matcher.names.normalization.tokenizer import allocate_token_buffers, append_bytes, tokenize
from matcher.names.word_roles import ORGANIZATION_TYPE, PLACE
from matcher.runtime.arrays import (
    Int8Array,
    Int32Array,
    Int64Array,
    Struct,
    StructArray,
    UInt8Array,
    Utf8Buffers,
    build_string_array,
    get_utf8_buffers,
)
from matcher.runtime.hashing import HASH_SEED, mix_hash
from matcher.runtime.jit import kernel, kernel_helper

SORT_KEY_LETTER_COUNT = 12
SORT_KEY_LETTER_BITS = 5
_SORT_KEY_LETTER_MASK = (1 << SORT_KEY_LETTER_BITS) - 1
_MAX_LETTER_COUNT = 255
_MIN_TRUNCATED_LENGTH = 20  # no common name column is narrower
_MIN_TRAILING_CODE_LENGTH = 5  # so a year is not a code
# Common widths of a name column. A name truncated at a space is one shorter.
_IS_FIELD_WIDTH = np.isin(np.arange(_MAX_LETTER_COUNT + 1), [25, 30, 32, 34, 35, 40, 50, 60, 64, 70, 80, 100])
_BUFFER_OVERFLOW = -1


class ParsedVariants(NamedTuple):
    strings: pa.Array  # shape (variant_count,)
    variants: StructArray  # shape (variant_count,)
    variant_counts: Int32Array  # for each input string
    annotation_flags: Int8Array  # for each input string
    qualifiers: StructArray  # QUALIFIER_DTYPE, for each input string; `stem_hash` is 0 if it has no qualifier


class _OutputBuffers(NamedTuple):
    data: UInt8Array
    offsets: Int64Array
    variants: StructArray
    variant_counts: Int32Array
    annotation_flags: Int8Array
    qualifiers: StructArray


@kernel_helper
def _write_sort_keys(name: AnnotatedName, span: Struct, variant: Struct) -> None:
    letters_hash = HASH_SEED
    prefix_key = suffix_key = letter_count = 0
    head_length = span.head_stop - span.start
    for position in range(head_length + span.stop - span.tail_start):
        index = position + (span.start if position < head_length else span.tail_start - head_length)
        if position and get_roles(name, index, index + 1) & flags.ROLE_STOP_WORD:
            continue
        for offset in range(name.tokens[index].start, name.tokens[index].stop):
            byte = name.letters[offset]
            letters_hash = mix_hash(letters_hash, byte)
            code = byte & _SORT_KEY_LETTER_MASK
            if letter_count < SORT_KEY_LETTER_COUNT:
                prefix_key |= code << SORT_KEY_LETTER_BITS * (SORT_KEY_LETTER_COUNT - 1 - letter_count)
            suffix_key = suffix_key >> SORT_KEY_LETTER_BITS | code << SORT_KEY_LETTER_BITS * (SORT_KEY_LETTER_COUNT - 1)
            letter_count += 1
    variant.letters_hash = letters_hash
    variant.prefix_key = prefix_key
    variant.suffix_key = suffix_key
    variant.letter_count = min(letter_count, _MAX_LETTER_COUNT)


@kernel_helper
def _find_word_end(name: AnnotatedName, index: int, limit: int) -> int:
    """Return the end of the word that starts at token `index`. Spaced letters, as in "I B M", are one word."""
    tokens = name.tokens
    end = index + 1
    while (
        end < limit
        and tokens[end - 1].shape & tokens[end].shape & flags.SHAPE_LETTER
        and not tokens[end].gap & flags.GAP_BREAK
    ):
        end += 1
    return end


@kernel_helper
def _match_word(name: AnnotatedName, index: int, start: int, limit: int, is_truncated: bool) -> tuple[int, int]:
    """Return the end of the word that starts at token `index`, and the entry that replaces or drops it, or 0."""
    tokens = name.tokens
    end = _find_word_end(name, index, limit)
    phrase_end = find_phrase_end(
        name, index, limit, flags.ROLE_REPLACED | flags.ROLE_STOP_WORD | flags.ROLE_NUMBER_SIGN
    )
    if phrase_end < end:
        return end, 0
    entry_index = name.entry_indices[index, phrase_end - index - 1]
    roles = name.entries[entry_index].roles
    if roles & flags.ROLE_NUMBER_SIGN and phrase_end < limit and tokens[phrase_end].shape & flags.SHAPE_DIGITS:
        return phrase_end, entry_index
    if roles & flags.ROLE_NUMERAL and find_phrase_end(name, max(index - 1, start), limit, flags.ROLE_TOWN) > index:
        return end, 0  # "El Segundo"
    if roles & flags.ROLE_NUMERAL and tokens[index].shape & (flags.SHAPE_LETTER | flags.SHAPE_INITIALS):
        # I, V and X are numerals at the end or after a word such as "Fund". Before a dot they may be initials, and
        # at the end of a truncated name the start of "Inc".
        has_numeral_position = not is_truncated if phrase_end == limit else not tokens[phrase_end].gap & flags.GAP_DOT
        is_numeral = index > start and (has_numeral_position or name.starting_roles[index - 1] & flags.ROLE_SERIES != 0)
        is_single_letter = phrase_end == index + 1 and tokens[index].shape & flags.SHAPE_LETTER != 0
        return end, entry_index if is_numeral and is_single_letter else 0
    return (phrase_end, entry_index) if roles & (flags.ROLE_REPLACED | flags.ROLE_STOP_WORD) else (end, 0)


@kernel_helper
def _write_variant(
    name: AnnotatedName, replacements: UInt8Array, span: Struct, variant: Struct, data: UInt8Array, length: int
) -> int:
    """Fill `variant`, append its string at `data[length:]`, and return the new length."""
    tokens = name.tokens
    word_count = head_token_count = 0
    variant_flags = span.flags
    index, limit = span.start, span.head_stop
    is_head = True
    while index < limit or is_head:
        if index >= limit:
            index, limit, is_head = span.tail_start, span.stop, False
            head_token_count = word_count if span.head_stop < span.tail_start else head_token_count
            continue
        end, entry_index = _match_word(name, index, span.start, limit, variant_flags & flags.VARIANT_FILLS_FIELD != 0)
        entry = name.entries[entry_index]
        has_replacement = entry.replacement_stop > entry.replacement_start
        if word_count and not head_token_count and tokens[index].gap & (flags.GAP_DASH | flags.GAP_OPEN_BRACKET):
            head_token_count = word_count
        variant_flags |= flags.VARIANT_HAS_COMMA if word_count and tokens[index].gap & flags.GAP_COMMA else 0
        if entry.roles & flags.ROLE_ORDINAL or tokens[index].shape & flags.SHAPE_ORDINAL:
            variant_flags |= flags.VARIANT_ORDINAL
        variant_flags |= flags.VARIANT_CARDINAL_WORD if entry.roles & flags.ROLE_CARDINAL_WORD else 0
        if not entry_index or has_replacement or (not word_count and end == span.head_stop):
            if word_count:
                data[length] = SPACE
                length += 1
            word_count += 1
            if has_replacement:
                length = append_bytes(data, length, replacements, entry.replacement_start, entry.replacement_stop)
                for offset in range(entry.replacement_start, entry.replacement_stop):
                    word_count += replacements[offset] == SPACE
            else:
                start, stop = tokens[index].start, tokens[end - 1].stop
                start += stop - start == 2 and name.letters[start] == DIGIT_ZERO  # "01" is "1"
                length = append_bytes(data, length, name.letters, start, stop)
        index = end
    variant.flags = variant_flags
    variant.legal_form = span.legal_form
    variant.region = span.region
    variant.removed_hash = span.removed_hash
    variant.removed_kinds = span.removed_kinds
    variant.head_token_count = head_token_count if head_token_count < word_count else 0
    _write_sort_keys(name, span, variant)
    return length


@kernel_helper
def _is_description(name: AnnotatedName, tables: ParserTables, start: int, stop: int) -> bool:
    """One descriptive word identifies nothing, nor does a type with one more. "Harbor Foods" may be a name."""
    # Words as in the variant's string, because the name's hash does not cover the result.
    word_count = word_roles = 0
    while start < stop:
        end = _find_word_end(name, start, stop)
        word_count += end > start + 1 or not get_roles(name, start, end) & flags.ROLE_STOP_WORD
        if word_count > 2 or not is_descriptive_word(name, tables, start, end, PLACE):
            return False
        word_roles |= lookup_word_roles(name, tables, start, end)
        start = end
    return word_count <= 1 or word_roles & ORGANIZATION_TYPE != 0


@kernel
def _write_variants(
    strings: Utf8Buffers,
    phrases: PhraseTable,
    long_legal_forms: LongLegalForms,
    tables: ParserTables,
    name: AnnotatedName,
    segments: StructArray,
    spans: StructArray,
    max_replacement_length: int,
    output: _OutputBuffers,
) -> int:
    """Return the variant count, or `_BUFFER_OVERFLOW` if `output` is too small."""
    data = strings.data
    variant_count = 0
    for row in range(len(output.variant_counts)):
        start, stop = strings.offsets[row], strings.offsets[row + 1]
        while stop > start and data[stop - 1] == SPACE:
            stop -= 1
        token_count = tokenize(data, start, stop, name.letters, name.tokens)
        match_phrases(name, phrases, token_count)
        token_count, is_repaired = repair_legal_form(name, phrases, long_legal_forms, token_count)
        span_count, output.annotation_flags[row] = parse_name(
            name, tables, segments[0], output.qualifiers[row], token_count, spans
        )
        output.annotation_flags[row] |= flags.HAS_ANNOTATION if is_repaired else 0
        shared_flags = 0
        for offset in range(start + 1, stop - 1):
            if data[offset] == QUESTION_MARK and data[offset + 1] != QUESTION_MARK:
                shared_flags = flags.VARIANT_LOST_CHARACTERS
        last = name.tokens[max(token_count - 1, 0)]
        if token_count > 1 and last.shape & flags.SHAPE_DIGITS and last.stop - last.start >= _MIN_TRAILING_CODE_LENGTH:
            output.annotation_flags[row] |= flags.HAS_ANNOTATION
        for span_index in range(span_count):
            span = spans[span_index]
            span.flags |= shared_flags
            length = output.offsets[variant_count]
            max_length = length + stop - start + token_count * max_replacement_length
            if variant_count == len(output.variants) or max_length > len(output.data):
                return _BUFFER_OVERFLOW
            reaches_end = span.stop == token_count and (span.head_stop == token_count or span.tail_start < token_count)
            if (
                reaches_end
                and span.start <= span.tail_start
                and stop - start >= _MIN_TRUNCATED_LENGTH
                and not name.tokens[token_count].gap
            ):
                span.flags |= flags.VARIANT_MAYBE_TRUNCATED
                if _IS_FIELD_WIDTH[min(stop - start, _MAX_LETTER_COUNT)]:
                    span.flags |= flags.VARIANT_FILLS_FIELD
            variant = output.variants[variant_count]
            variant_count += 1
            output.offsets[variant_count] = _write_variant(
                name, phrases.replacements, span, variant, output.data, length
            )
            variant.is_description = _is_description(name, tables, span.start, span.head_stop)
            variant.initials_key = compute_initials_key(
                phrases, output.data, length, output.offsets[variant_count], variant.letters_hash
            )
        output.variant_counts[row] = span_count
    return variant_count


def parse_variants(
    folded_strings: pa.Array,
    phrases: PhraseTable,
    long_legal_forms: LongLegalForms,
    tables: ParserTables,
) -> ParsedVariants:
    strings = get_utf8_buffers(folded_strings)
    row_count = len(folded_strings)
    token_capacity = flags.MAX_TOKEN_COUNT + 1
    name = AnnotatedName(
        *allocate_token_buffers(strings),
        entry_indices=np.empty((token_capacity, token_capacity), np.int32),
        starting_roles=np.empty(token_capacity, np.int64),
        entries=phrases.entries,
    )
    segments = np.empty(1, SEGMENT_DTYPE)
    spans = np.empty(MAX_VARIANT_COUNT, SPAN_DTYPE)
    max_replacement_length = int((phrases.entries["replacement_stop"] - phrases.entries["replacement_start"]).max()) + 1
    byte_count = strings.offsets[-1] - strings.offsets[0] + flags.MAX_TOKEN_COUNT * max_replacement_length
    growth_factor = 1
    variant_count = _BUFFER_OVERFLOW
    while variant_count == _BUFFER_OVERFLOW:
        growth_factor *= 2
        output = _OutputBuffers(
            data=np.empty(growth_factor * byte_count, np.uint8),
            offsets=np.zeros(growth_factor * row_count + 1, np.int64),
            variants=np.zeros(growth_factor * row_count, flags.VARIANT_DTYPE),
            variant_counts=np.empty(row_count, np.int32),
            annotation_flags=np.empty(row_count, np.int8),
            qualifiers=np.empty(row_count, QUALIFIER_DTYPE),
        )
        if not row_count:  # Spares an empty list the longest compilation.
            variant_count = 0
            break
        variant_count = _write_variants(
            strings, phrases, long_legal_forms, tables, name, segments, spans, max_replacement_length, output
        )
    # The copies release the unused capacity.
    offsets = output.offsets[: variant_count + 1].copy()
    return ParsedVariants(
        build_string_array(output.data[: offsets[-1]].copy(), offsets),
        output.variants[:variant_count].view(np.uint8).copy().view(flags.VARIANT_DTYPE),  # not field by field
        output.variant_counts,
        output.annotation_flags,
        output.qualifiers,
    )
