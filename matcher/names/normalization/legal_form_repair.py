"""Recognize a legal form that is attached to the last word, truncated or misspelled.

An attached form is found by hashing each suffix of the word. A damaged one is aligned with the long spellings that
start with the same three letters. Either way, the result of `match_phrases` is corrected in place.

    "RehbachGmbH" -> "Rehbach GmbH"        "Olivares Sociedda Anonima" -> "Olivares Sociedad Anonima"
"""

from typing import NamedTuple

import numpy as np

from matcher.names.normalization import flags
from matcher.names.normalization.flags import DIGIT_ZERO, LOWERCASE_O
from matcher.names.normalization.phrase_matcher import (
    AnnotatedName,
    PhraseTable,
    find_phrase_end,
    get_entry,
    match_phrases,
)
from matcher.runtime.arrays import Int32Array, Int64Array, UInt8Array, Utf8Buffers, compute_offsets
from matcher.runtime.hashing import HASH_SEED, find_key, hash_bytes
from matcher.runtime.jit import kernel_helper

_MIN_STEM_LENGTH = 3
_MIN_JOINED_LENGTH = 7  # of a stem with its attached form, so that "zinc" stays whole
_MAX_ATTACHED_LENGTH = 18
_MAX_DAMAGED_TOKEN_COUNT = 8
_LETTERS_PER_EDIT = 12  # also the shortest truncation that is accepted on its own
_KEY_LENGTH = 3  # a damaged form must keep this many leading letters
_BUCKET_COUNT = 1 << 10


class LongLegalForms(NamedTuple):
    """The letters of the unambiguous spellings of several words, grouped by a hash of their first letters."""

    letters: Utf8Buffers
    entry_indices: Int32Array
    bucket_offsets: Int64Array


def compute_bucket(letters: bytes | UInt8Array, start: int) -> int:
    return (letters[start] * 961 + letters[start + 1] * 31 + letters[start + 2]) & (_BUCKET_COUNT - 1)


_compute_bucket_compiled = kernel_helper(compute_bucket)


def build_long_legal_forms(entry_indices: dict[str, int]) -> LongLegalForms:
    """Index the spellings that are the keys of `entry_indices`. Shorter spellings take precedence."""
    spellings = [letters.encode() for letters in entry_indices if len(letters) > _KEY_LENGTH]
    spellings.sort(key=lambda letters: (compute_bucket(letters, 0), len(letters), letters))
    buckets = np.array([compute_bucket(letters, 0) for letters in spellings], np.int64)
    offsets = compute_offsets(np.array(list(map(len, spellings)), np.int64))
    return LongLegalForms(
        Utf8Buffers(np.frombuffer(b"".join(spellings), np.uint8), offsets),
        np.array([entry_indices[letters.decode()] for letters in spellings], np.int32),
        compute_offsets(np.bincount(buckets, minlength=_BUCKET_COUNT)),
    )


@kernel_helper
def _find_attached_form(name: AnnotatedName, phrases: PhraseTable, index: int, end: int) -> int:
    """Return the offset inside token `index` at which a legal form starts that ends before token `end`, or 0."""
    start, stop = name.tokens[index].start, name.tokens[index].stop
    if stop - start < _MIN_JOINED_LENGTH or get_entry(name, index, index + 1).legal_form:
        return 0
    for split in range(max(start + _MIN_STEM_LENGTH, stop - _MAX_ATTACHED_LENGTH), stop - _KEY_LENGTH + 1):
        if phrases.prefix_filter[
            hash_bytes(HASH_SEED, name.letters, split, split + _KEY_LENGTH) & (len(phrases.prefix_filter) - 1)
        ]:
            phrase_hash = hash_bytes(HASH_SEED, name.letters, split, name.tokens[end - 1].stop)
            if name.entries[max(find_key(phrases.table, phrase_hash), 0)].form_flags & flags.FORM_ATTACHED:
                return split
    return 0


@kernel_helper
def _split_attached_form(name: AnnotatedName, phrases: PhraseTable, token_count: int) -> bool:
    """Split "AcmeGmbH" or "Baugesellschaft mbH" before the form, and return whether a token was added."""
    tokens = name.tokens
    index = token_count - 1
    end = token_count
    for next_index in range(1, token_count):
        if get_entry(name, next_index, next_index + 1).form_flags & flags.FORM_CONTINUES_ATTACHED:
            index = next_index - 1
            end = find_phrase_end(name, next_index, token_count, flags.ROLE_LEGAL_FORM) or token_count
    split = _find_attached_form(name, phrases, index, end)
    if split:
        for moved in range(token_count, index - 1, -1):
            source, target = tokens[moved], tokens[moved + 1]
            target.start, target.stop, target.gap, target.shape = source.start, source.stop, source.gap, source.shape
        tokens[index].stop = tokens[index + 1].start = split
        tokens[index + 1].gap = flags.GAP_SPACE
    return split > 0


@kernel_helper
def _count_edits(
    letters: UInt8Array, offset: int, stop: int, form: UInt8Array, form_offset: int, form_stop: int, max_edits: int
) -> tuple[int, int]:
    """Align `letters[offset:stop]` greedily with the start of a form.

    Returns the number of edits, which is exact up to `max_edits`, and the number of the form's letters left over.
    """
    edit_count = 0
    while offset < stop and form_offset < form_stop and edit_count <= max_edits:
        letter = LOWERCASE_O if letters[offset] == DIGIT_ZERO else letters[offset]
        step = form_step = 1
        if letter != form[form_offset]:
            edit_count += 1
            is_omission = form_offset + 1 < form_stop and letter == form[form_offset + 1]
            is_insertion = offset + 1 < stop and letters[offset + 1] == form[form_offset]
            if is_omission and is_insertion:  # a transposition
                step = form_step = 2
            elif is_omission:
                step = 0
            elif is_insertion:
                form_step = 0
        offset += step
        form_offset += form_step
    return edit_count + stop - offset, form_stop - form_offset


@kernel_helper
def _match_damaged_form(name: AnnotatedName, forms: LongLegalForms, token_count: int) -> bool:
    """Record the last two or more tokens as a legal form if they are a misspelling or the start of a long one."""
    last = name.tokens[token_count - 1]
    series_index = max(token_count - 2, 0) if last.shape else token_count - 1
    if name.starting_roles[series_index] & flags.ROLE_SERIES:  # "Segregated Portfolio C" is no truncated "Company"
        return False
    stop = last.stop
    for start in range(max(1, token_count - _MAX_DAMAGED_TOKEN_COUNT), token_count - 1):
        offset = name.tokens[start].start
        if get_entry(name, start, token_count).legal_form or stop - offset <= _KEY_LENGTH:
            return False
        max_edits = (stop - offset) // _LETTERS_PER_EDIT
        first_roles = get_entry(name, start, start + 1).roles
        starts_with_form = first_roles & flags.ROLE_LEGAL_FORM and not first_roles & flags.ROLE_GENERIC_LEGAL_FORM
        max_truncated_edits = max(max_edits - 1, 0 if starts_with_form else -1)
        bucket = _compute_bucket_compiled(name.letters, offset)
        for form in range(forms.bucket_offsets[bucket], forms.bucket_offsets[bucket + 1]):
            form_start, form_stop = forms.letters.offsets[form], forms.letters.offsets[form + 1]
            edit_count, missing_count = _count_edits(
                name.letters, offset, stop, forms.letters.data, form_start, form_stop, max_edits
            )
            if edit_count + missing_count <= max_edits or edit_count <= max_truncated_edits:
                name.entry_indices[start, token_count - start - 1] = forms.entry_indices[form]
                name.starting_roles[start] |= name.entries[forms.entry_indices[form]].roles
                return True
    return False


@kernel_helper
def repair_legal_form(
    name: AnnotatedName, phrases: PhraseTable, forms: LongLegalForms, token_count: int
) -> tuple[int, bool]:
    """Update the result of `match_phrases` if the name ends in a damaged legal form.

    Returns the new token count, and whether it does.
    """
    if not 0 < token_count < flags.MAX_TOKEN_COUNT:
        return token_count, False
    if _split_attached_form(name, phrases, token_count):
        match_phrases(name, phrases, token_count + 1)
        return token_count + 1, True
    if get_entry(name, token_count - 1, token_count).roles & flags.ROLE_UNAMBIGUOUS_LEGAL_FORM:
        return token_count, False
    return token_count, _match_damaged_form(name, forms, token_count)
