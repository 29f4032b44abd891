"""Find the legal form before or after a name, and record the token ranges of each variant.

The first form after the name is taken, with any that follow it. Where a word may be a form or part of the name, both
parses become variants. `start` and `stop` are token indices.

    "S.C. Zorvimex S.R.L." -> "zorvimex", srl        "SAS Thouvenel" -> "sas thouvenel"; and "thouvenel", sas
"""

import numpy as np

from matcher.names.normalization import flags
from matcher.names.normalization.flags import MIN_NON_ASCII_BYTE
from matcher.names.normalization.phrase_matcher import AnnotatedName, find_phrase_end, get_entry, get_roles
from matcher.runtime.arrays import StructArray
from matcher.runtime.jit import kernel_helper

MAX_VARIANT_COUNT = 12
# A variant consists of the tokens `start:head_stop` and then `tail_start:stop`. Its legal form is between them.
# In "Surname, Given" the head is the second range.
_SPAN_FIELDS = ("start", "head_stop", "tail_start", "stop", "legal_form", "region", "flags")
SPAN_DTYPE = np.dtype([(field, "i8") for field in (*_SPAN_FIELDS, "removed_hash", "removed_kinds")])


@kernel_helper
def append_span(
    spans: StructArray,
    span_count: int,
    bounds: tuple[int, int, int, int],
    legal_form: int,
    region: int,
    variant_flags: int,
) -> int:
    if span_count == MAX_VARIANT_COUNT:
        return span_count
    span = spans[span_count]
    span.start, span.head_stop, span.tail_start, span.stop = bounds
    span.legal_form = legal_form
    span.region = region
    span.flags = variant_flags
    span.removed_hash = span.removed_kinds = 0
    return span_count + 1


_MAX_SHORT_PHRASE_TOKEN_COUNT = 4  # of a prefix or an ambiguous legal form, which starting_roles does not index
_MAX_ABBREVIATED_PREFIX_LENGTH = 4


@kernel_helper
def _get_form_flags(name: AnnotatedName, start: int, stop: int) -> int:
    """Return the FORM_ flags of the short phrase `start:stop`, or 0 if the tokens are not spaced as it is."""
    if not 0 < stop - start <= _MAX_SHORT_PHRASE_TOKEN_COUNT:
        return 0
    entry = get_entry(name, start, stop)
    is_spaced_letters = name.tokens[start].shape & name.tokens[stop - 1].shape & flags.SHAPE_LETTER != 0
    is_match = stop == start + 1 or stop == start + entry.token_count or is_spaced_letters
    return entry.form_flags if is_match else 0


@kernel_helper
def _find_flagged_end(name: AnnotatedName, start: int, limit: int, form_flags: int) -> int:
    """Return the end of the longest short phrase at `start` with one of `form_flags` that ends by `limit`, or 0."""
    for end in range(min(limit, start + _MAX_SHORT_PHRASE_TOKEN_COUNT), start, -1):
        if _get_form_flags(name, start, end) & form_flags:
            return end
    return 0


@kernel_helper
def _is_punctuated(name: AnnotatedName, start: int, stop: int) -> bool:
    """Return whether the tokens are written as an abbreviation: "S.C.", "I/S" or "S. Com"."""
    is_dotted = stop - start > 1 and name.tokens[start + 1].gap & flags.GAP_DOT != 0
    return is_dotted or name.tokens[start].shape & flags.SHAPE_INITIALS != 0


@kernel_helper
def _find_ambiguous_suffix(name: AnnotatedName, start: int, stop: int) -> tuple[int, int, int]:
    if name.starting_roles[start] & flags.ROLE_UNAMBIGUOUS_LEGAL_FORM:
        return stop, stop, 0
    for form_start in range(max(start + 1, stop - _MAX_SHORT_PHRASE_TOKEN_COUNT), stop):
        if _get_form_flags(name, form_start, stop) & flags.FORM_AMBIGUOUS:
            entry = get_entry(name, form_start, stop)
            is_state_code = entry.region > 0 and not _is_punctuated(name, form_start, stop)
            if not is_state_code and not name.starting_roles[form_start - 1] & flags.ROLE_SERIES:
                return form_start, stop, entry.legal_form
    return stop, stop, 0


@kernel_helper
def _precedes_partners(name: AnnotatedName, form_start: int, form_end: int, stop: int) -> bool:
    """Return whether the legal form is followed by its partners, as in "SNC di Rossi & C."."""
    if not 0 < form_end - form_start <= _MAX_SHORT_PHRASE_TOKEN_COUNT or stop - form_end < 2:
        return False
    has_partners = get_entry(name, form_start, form_end).form_flags & flags.FORM_HAS_PARTNERS != 0
    return has_partners and _get_form_flags(name, form_end, form_end + 1) & flags.FORM_PARTNER_MARKER != 0


@kernel_helper
def _find_partners_start(name: AnnotatedName, start: int, head_stop: int, tail_start: int, stop: int) -> int:
    """Return where the name proper ends if partners are listed after or before its legal form, or 0."""
    if _precedes_partners(name, head_stop, tail_start, stop):
        return head_stop
    if _get_form_flags(name, head_stop, tail_start) & flags.FORM_HAS_PARTNERS:
        for index in range(start + 1, head_stop - 2):
            if _get_form_flags(name, index, index + 1) & flags.FORM_PARTNER_MARKER:
                return index
    return 0


@kernel_helper
def _skip_prefix_before_form(name: AnnotatedName, start: int, stop: int) -> int:
    """Return the end of a prefix that a leading legal form follows, as in "Société SARL Dupont", or `start`."""
    end = _find_flagged_end(name, start, stop - 1, flags.FORM_PREFIX)
    form_end = find_phrase_end(name, end, stop, flags.ROLE_PREFIX_LEGAL_FORM) if end else 0
    is_leading = 0 < form_end < stop and get_roles(name, end, form_end) & flags.ROLE_LEGAL_FORM != 0
    is_leading &= find_phrase_end(name, start, stop, flags.ROLE_LEGAL_FORM) <= end  # not "Soc Coop"
    return end if is_leading and not name.tokens[form_end].gap & flags.GAP_BREAK else start


@kernel_helper
def find_legal_form_suffix(name: AnnotatedName, start: int, stop: int) -> tuple[int, int, int]:
    """Return the start, the end and the id of the legal form that follows the name, or `(stop, stop, 0)`."""
    if find_phrase_end(name, start, stop, flags.ROLE_LEGAL_FORM) == stop:
        return stop, stop, 0
    tokens = name.tokens
    start = _skip_prefix_before_form(name, start, stop)
    first_candidate = max(find_phrase_end(name, start, stop, flags.ROLE_UNAMBIGUOUS_LEGAL_FORM), start + 1)
    for form_start in range(first_candidate, stop):
        end = find_phrase_end(name, form_start, stop, flags.ROLE_LEGAL_FORM)
        is_series_letter = (
            tokens[form_start].shape & flags.SHAPE_LETTER and name.starting_roles[form_start - 1] & flags.ROLE_SERIES
        )
        if not end or (
            is_series_letter
            and name.starting_roles[form_start + 1] & flags.ROLE_UNAMBIGUOUS_LEGAL_FORM
            and end > form_start + 1
        ):
            continue  # "Fund A Limited Partnership"
        entry = get_entry(name, form_start, end)
        legal_form = entry.legal_form
        if _precedes_partners(name, form_start, end, stop):
            return form_start, end, legal_form
        is_generic = entry.roles & flags.ROLE_GENERIC_LEGAL_FORM != 0
        is_unambiguous = (entry.roles | get_roles(name, end - 1, end)) & flags.ROLE_UNAMBIGUOUS_LEGAL_FORM != 0
        next_end = find_phrase_end(name, end, stop, flags.ROLE_LEGAL_FORM)
        # In "Hotel Spa LLC" and "Fund SA Ltd" the first is part of the name; in "Ltda ME" both are legal forms.
        if next_end and not is_unambiguous and not is_generic:
            continue
        while next_end:
            if is_generic:
                next_entry = get_entry(name, end, next_end)
                legal_form = next_entry.legal_form
                is_unambiguous = next_entry.roles & flags.ROLE_UNAMBIGUOUS_LEGAL_FORM != 0
            end = next_end
            next_end = find_phrase_end(name, end, stop, flags.ROLE_LEGAL_FORM)
        is_dotted = tokens[form_start].shape & flags.SHAPE_INITIALS != 0 and tokens[end].gap & flags.GAP_DOT != 0
        for later_start in range(end, stop):
            is_dotted &= find_phrase_end(name, later_start, stop, flags.ROLE_LEGAL_FORM) != stop
        precedes_break = tokens[end].gap & flags.GAP_BREAK != 0 and not tokens[form_start].gap & flags.GAP_OPEN_BRACKET
        is_delimited = is_dotted or end == stop or precedes_break
        if is_unambiguous or is_delimited or find_phrase_end(name, end, stop, flags.ROLE_LOCATION) == stop:
            return form_start, end, legal_form
    return _find_ambiguous_suffix(name, start, stop)


@kernel_helper
def _has_distinctive_token(name: AnnotatedName, start: int, stop: int) -> bool:
    """Return whether any token is unknown to the rules. "Institute" or "International" alone names no company."""
    is_distinctive = False
    for index in range(start, stop):
        is_distinctive |= name.entry_indices[index, 0] == 0
    return is_distinctive


@kernel_helper
def _parse_prefix(name: AnnotatedName, start: int, head_stop: int, tail_start: int) -> tuple[int, bool]:
    """Return the end of a word such as "S.C." or "Ditta" before the name, or 0; and whether that is certain."""
    end = _find_flagged_end(name, start, head_stop - 1, flags.FORM_PREFIX)
    if not end:
        return 0, False
    prefix = get_entry(name, start, end)
    if prefix.form_flags & flags.FORM_SLASHED_PREFIX:
        return (end if name.tokens[start].shape & flags.SHAPE_SLASHED else 0), True
    suffix_end = find_phrase_end(name, head_stop, tail_start, flags.ROLE_LEGAL_FORM)
    if suffix_end:
        if not get_entry(name, head_stop, suffix_end).form_countries & prefix.prefix_countries:
            return 0, False
        if name.tokens[end - 1].stop - name.tokens[start].start <= _MAX_ABBREVIATED_PREFIX_LENGTH:
            return end, True
    return (end if _has_distinctive_token(name, end, head_stop) else 0), False


@kernel_helper
def _parse_leading_form(name: AnnotatedName, start: int, head_stop: int, legal_form: int) -> tuple[int, int, bool]:
    """Examine a legal form at the start of a name whose trailing form is `legal_form`.

    Returns:
        Its end, or 0. The variant flag of the name without it, or 0 if it is certainly a legal form. Whether the name
        without it is the primary variant.
    """
    end = find_phrase_end(name, start, head_stop - 1, flags.ROLE_LEGAL_FORM)
    end = end or _find_flagged_end(name, start, head_stop - 1, flags.FORM_AMBIGUOUS)
    if not end:
        return 0, 0, False
    entry = get_entry(name, start, end)
    may_lead = entry.roles & flags.ROLE_PREFIX_LEGAL_FORM != 0
    is_unambiguous = entry.roles & flags.ROLE_UNAMBIGUOUS_LEGAL_FORM != 0 or name.letters[0] >= MIN_NON_ASCII_BYTE
    is_ambiguous = entry.form_flags & flags.FORM_AMBIGUOUS != 0
    if may_lead and is_unambiguous:
        return end, 0, True
    agrees_with_suffix = legal_form == entry.legal_form or entry.roles & flags.ROLE_GENERIC_LEGAL_FORM != 0
    if (legal_form and not (may_lead and agrees_with_suffix)) or (is_ambiguous and not may_lead):
        return 0, 0, False
    if not may_lead:
        return end, flags.VARIANT_MISPLACED_LEGAL_FORM, is_unambiguous and name.tokens[end].gap & flags.GAP_DOT != 0
    if legal_form or not (is_ambiguous or entry.form_flags & flags.FORM_USUALLY_SUFFIX):
        return end, flags.VARIANT_AMBIGUOUS_LEGAL_FORM, True
    # "SAS Dupont" starts with its legal form and "SAS Institute" does not.
    return (end if _has_distinctive_token(name, end, head_stop) else 0), flags.VARIANT_AMBIGUOUS_LEGAL_FORM, False


@kernel_helper
def append_legal_form_variants(
    name: AnnotatedName,
    spans: StructArray,
    span_count: int,
    bounds: tuple[int, int, int, int],
    legal_form: int,
    region: int,
    variant_flags: int,
) -> int:
    """Append the name without its prefix and leading legal form, and return the new `span_count`.

    Where a legal form or a prefix may also be part of the name, both parses are appended.
    """
    start, head_stop, tail_start, stop = bounds
    if legal_form and tail_start == stop and _get_form_flags(name, head_stop, stop) & flags.FORM_AMBIGUOUS:
        is_likely = _is_punctuated(name, head_stop, stop) or name.tokens[head_stop].gap & flags.GAP_COMMA != 0
        flag = flags.VARIANT_AMBIGUOUS_LEGAL_FORM if is_likely else flags.VARIANT_MISPLACED_LEGAL_FORM
        span_count = append_span(spans, span_count, bounds, legal_form, region, variant_flags | flag)
        head_stop = stop
        legal_form = 0

    start = _skip_prefix_before_form(name, start, head_stop)
    end, flag, is_primary = _parse_leading_form(name, start, head_stop, legal_form)
    stripped_form = legal_form or (get_entry(name, start, end).legal_form if end else 0)
    prefix_end, is_certain = _parse_prefix(name, start, head_stop, tail_start)
    if prefix_end > end:
        end = prefix_end
        flag = 0 if is_certain else flags.VARIANT_AMBIGUOUS_LEGAL_FORM
        is_primary = is_certain
        prefix = get_entry(name, start, end)
        stripped_form = prefix.legal_form if prefix.roles & flags.ROLE_LEGAL_FORM else legal_form  # "Oy Acme Ab"

    stripped_bounds = (end, head_stop, tail_start, stop)
    if end and is_primary:
        span_count = append_span(spans, span_count, stripped_bounds, stripped_form, region, variant_flags | flag)
    if not end or flag:
        whole_bounds = (start, head_stop, tail_start, stop)
        span_count = append_span(spans, span_count, whole_bounds, legal_form, region, variant_flags)
    if end and not is_primary:
        span_count = append_span(spans, span_count, stripped_bounds, stripped_form, region, variant_flags | flag)

    partners_start = _find_partners_start(name, start, head_stop, tail_start, stop)
    if partners_start:
        alias_bounds = (end if 0 < end < partners_start else start, partners_start, stop, stop)
        span_count = append_span(
            spans, span_count, alias_bounds, legal_form, region, variant_flags | flags.VARIANT_ALIAS
        )
    return span_count
