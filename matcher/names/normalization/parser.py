"""Choose the tokens of each variant of one name.

`parse_name` splits the tokens at markers (dba, c/o, DO NOT USE) into segments. `_parse_segment` lists the steps that
each segment goes through. A step reads and narrows the token ranges of one SEGMENT_DTYPE struct.

    The Normart Inc - Leeds Branch dba Normart Foods
        -> "normart", with the legal form inc and the removed text "leeds"; and the alias "normart foods"
"""

import numpy as np

from matcher.names.normalization import flags
from matcher.names.normalization.acronyms import find_adjacent_acronym
from matcher.names.normalization.affixes import (
    find_inner_state,
    find_region_suffix,
    find_street_start,
    is_bracketed_acronym,
    merge_regions,
    parse_address,
    strip_account_code,
    strip_reference_codes,
    strip_stop_words,
)
from matcher.names.normalization.legal_forms import append_legal_form_variants, append_span, find_legal_form_suffix
from matcher.names.normalization.name_types import find_person_name, is_stand_in
from matcher.names.normalization.phrase_matcher import (
    AnnotatedName,
    ParserTables,
    find_phrase_end,
    get_roles,
    is_distinctive,
    is_plain_name,
)
from matcher.names.normalization.sites import (
    compute_site_region,
    describe_removed_text,
    find_chain_qualifier,
    find_site_start,
    is_annotation_after_legal_form,
    is_chain,
    is_identifying_text,
    skip_facility_words,
)
from matcher.runtime.arrays import Struct, StructArray
from matcher.runtime.jit import kernel_helper

SEGMENT_DTYPE = np.dtype(
    [
        # The name is the tokens `start:head_stop` and `tail_start:stop`. Its legal form is between them.
        ("start", "i8"),
        ("head_stop", "i8"),
        ("tail_start", "i8"),
        ("stop", "i8"),
        ("site_stop", "i8"),  # the tokens `stop:site_stop` are the removed text
        ("acronym_index", "i8"),  # of a bracketed acronym, or 0
        ("legal_form", "i8"),
        ("region", "i8"),
        ("flags", "i8"),  # VARIANT_ flags
        ("removed_hash", "i8"),
        ("removed_kinds", "i8"),
        ("is_plain", "?"),  # see `is_plain_name`
        ("is_trimmed", "?"),  # whether a code or a site designator was found
    ],
    align=True,
)

_MIN_STANDALONE_NOTE_LENGTH = 7  # a shorter word on its own may be a name


@kernel_helper
def _parse_segment(
    name: AnnotatedName, tables: ParserTables, segment: Struct, qualifier: Struct, spans: StructArray, span_count: int
) -> int:
    """Apply the normalization steps to `segment`, append its variants to `spans`, and return the new `span_count`."""
    person_span_count = _append_person_variants(name, tables, segment, spans, span_count)
    if person_span_count > span_count:
        return person_span_count
    _strip_edges(name, segment)
    _strip_acronym_and_region(name, segment)
    _strip_site_designator(name, tables, segment)
    _split_at_legal_form(name, segment)
    _strip_trailing_text(name, tables, segment)
    if not span_count:
        _strip_chain_qualifier(name, tables, segment, qualifier)
    _record_removed_text(name, tables, segment)
    _trim_head(name, segment)
    return _append_organization_variants(name, segment, spans, span_count)


@kernel_helper
def _append_person_variants(
    name: AnnotatedName, tables: ParserTables, segment: Struct, spans: StructArray, span_count: int
) -> int:
    """If the segment is a person, append "margaret ellis" for "ELLIS, Dr Margaret", and then the order as written."""
    start, surname_stop, given_start, stop = find_person_name(name, tables, segment.start, segment.stop)
    # A learned chain may be a surname too, so only a stated one makes "Normart, Austin" a site.
    if start == stop or (surname_stop < stop and is_chain(name, tables.stated_chains, start, surname_stop)):
        return span_count
    variant_flags = segment.flags | flags.VARIANT_PERSON
    if surname_stop < stop:
        span_count = append_span(spans, span_count, (given_start, stop, start, surname_stop), 0, 0, variant_flags)
    return append_span(spans, span_count, (start, surname_stop, given_start, stop), 0, 0, variant_flags)


@kernel_helper
def _strip_edges(name: AnnotatedName, segment: Struct) -> None:
    """Remove stop words and reference codes at either end: "The Normart R7T2B9XA" -> "Normart"."""
    start, stop = strip_stop_words(name, segment.start, segment.stop)
    segment.start, segment.stop = start, stop
    segment.is_plain = is_plain_name(name, start, stop)
    if not segment.is_plain:
        segment.start, segment.stop = strip_reference_codes(name, start, stop)
        segment.is_trimmed = segment.stop - segment.start < stop - start


@kernel_helper
def _strip_acronym_and_region(name: AnnotatedName, segment: Struct) -> None:
    """Remove a final acronym and a region suffix: "Normart Food Stores, Ohio (NFS)" -> "Normart Food Stores"."""
    last = segment.stop - 1
    segment.acronym_index = last if is_bracketed_acronym(name, segment.start, last) else 0
    segment.stop, segment.region = find_region_suffix(name, segment.start, segment.acronym_index or segment.stop)
    segment.site_stop = segment.stop


@kernel_helper
def _strip_site_designator(name: AnnotatedName, tables: ParserTables, segment: Struct) -> None:
    """Remove a store number, town or branch: "Normart #12" -> "Normart"."""
    if segment.is_plain:
        return
    site_start = find_site_start(name, tables.towns, segment.start, segment.stop)
    if site_start < segment.stop and not is_identifying_text(name, tables, segment.start, site_start, segment.stop):
        segment.stop = strip_reference_codes(name, segment.start, site_start)[1]
        segment.region = 0  # the site's, not the company's


@kernel_helper
def _split_at_legal_form(name: AnnotatedName, segment: Struct) -> None:
    segment.head_stop, segment.tail_start, segment.legal_form = find_legal_form_suffix(
        name, segment.start, segment.stop
    )


@kernel_helper
def _strip_trailing_text(name: AnnotatedName, tables: ParserTables, segment: Struct) -> None:
    """Remove an address, or a note after the legal form: "Normart Ltd (Refunds)" -> "Normart Ltd"."""
    start, tail_start, stop = segment.start, segment.tail_start, segment.stop
    if not segment.legal_form:
        segment.head_stop = segment.tail_start = segment.stop = find_street_start(name, start, stop)
    elif tail_start < stop and not is_identifying_text(name, tables, start, tail_start, stop):
        is_address, address_region = parse_address(name, tail_start, stop)
        if is_address:
            segment.region = merge_regions(segment.region, address_region)
        if is_address or is_annotation_after_legal_form(name, start, segment.head_stop, tail_start, stop):
            segment.stop = tail_start


@kernel_helper
def _strip_chain_qualifier(name: AnnotatedName, tables: ParserTables, segment: Struct, qualifier: Struct) -> None:
    """Write `qualifier`, and remove it if the stem is a chain: "Normart-Lamesa" -> "Normart"."""
    if not (segment.legal_form or segment.is_plain):
        stop = find_chain_qualifier(name, tables, qualifier, segment.start, segment.stop)
        segment.head_stop = segment.tail_start = segment.stop = stop


@kernel_helper
def _record_removed_text(name: AnnotatedName, tables: ParserTables, segment: Struct) -> None:
    """Describe the text that earlier steps removed. With `keep_sites`, restore it."""
    stop, site_stop = segment.stop, segment.site_stop
    if not segment.legal_form:
        segment.region = segment.region or find_inner_state(name, segment.start, stop)
    if stop == site_stop:
        return
    segment.is_trimmed = True
    segment.removed_hash, segment.removed_kinds = describe_removed_text(name, tables, stop, site_stop)
    if tables.keep_sites:
        segment.region = compute_site_region(name, stop, site_stop) or segment.region
        if segment.tail_start == stop:
            segment.tail_start = skip_facility_words(name, stop, site_stop)
        segment.stop = site_stop


@kernel_helper
def _trim_head(name: AnnotatedName, segment: Struct) -> None:
    """Remove an acronym before the legal form, and an account code: "000417 Normart Foods (NF) Ltd"."""
    if not segment.acronym_index and is_bracketed_acronym(name, segment.start, segment.head_stop - 1):
        segment.acronym_index = segment.head_stop = segment.head_stop - 1
    token_count = segment.head_stop - segment.start
    segment.start, segment.head_stop = strip_account_code(name, segment.start, segment.head_stop)
    segment.is_trimmed |= segment.head_stop - segment.start < token_count


@kernel_helper
def _append_organization_variants(name: AnnotatedName, segment: Struct, spans: StructArray, span_count: int) -> int:
    """Append a variant for each parse of the legal form, and one for an acronym."""
    bounds = (segment.start, segment.head_stop, segment.tail_start, segment.stop)
    first_span = span_count
    span_count = append_legal_form_variants(
        name, spans, span_count, bounds, segment.legal_form, segment.region, segment.flags
    )
    index = segment.acronym_index or find_adjacent_acronym(
        name, segment.start, segment.head_stop if segment.legal_form else segment.site_stop
    )
    if index >= 0:
        bounds = (index, index + 1, index + 1, index + 1)
        legal_form = spans[span_count - 1].legal_form
        span_count = append_span(spans, span_count, bounds, legal_form, segment.region, flags.VARIANT_ACRONYM)
    for index in range(first_span, span_count):
        spans[index].removed_hash = segment.removed_hash
        spans[index].removed_kinds = segment.removed_kinds
    return span_count


@kernel_helper
def _is_note(name: AnnotatedName, note_start: int, note_end: int, start: int, stop: int) -> bool:
    """A phrase of several tokens is a note anywhere. One word, such as "old", must be delimited from the name."""
    first = name.tokens[note_start]
    next_gap = name.tokens[note_end].gap
    is_whole_name = note_end - note_start == stop - start
    if note_end - note_start > 1 or (is_whole_name and first.stop - first.start >= _MIN_STANDALONE_NOTE_LENGTH):
        return True
    if note_start == start:
        return note_end < stop and next_gap & (flags.GAP_DASH | flags.GAP_CLOSE_BRACKET) != 0
    follows_legal_form = get_roles(name, note_start - 1, note_start) & flags.ROLE_UNAMBIGUOUS_LEGAL_FORM != 0
    is_delimited = first.gap & flags.GAP_BREAK != 0 or follows_legal_form
    return is_delimited and (note_end == stop or next_gap & flags.GAP_DASH != 0)


@kernel_helper
def _is_leading_marker(name: AnnotatedName, marker_end: int, stop: int) -> bool:
    """Return whether a marker introduces the name, as in "T/A Juno" or "DBA: Juno", unlike "DBA Consulting"."""
    is_delimited = name.tokens[0].shape & flags.SHAPE_SLASHED != 0 or name.tokens[marker_end].gap & flags.GAP_DASH != 0
    is_spelled_out = marker_end > 1 and not name.tokens[0].shape
    return (is_delimited or is_spelled_out) and is_distinctive(name, marker_end, stop)


@kernel_helper
def parse_name(
    name: AnnotatedName, tables: ParserTables, segment: Struct, qualifier: Struct, token_count: int, spans: StructArray
) -> tuple[int, int]:
    """Write `qualifier`, and a span for each variant, primary first. `segment` is scratch space.

    Returns the span count, which is 0 for a stand-in, and the annotation flags.
    """
    qualifier.stem_hash = 0
    if is_stand_in(name, token_count):
        return 0, 0
    span_count = start = index = variant_flags = annotation_flags = 0
    while index <= token_count:
        end = find_phrase_end(name, index, token_count, flags.ROLE_ANY_MARKER)
        roles = get_roles(name, index, end) if end else 0
        if roles & (flags.ROLE_NOTE | flags.ROLE_RETIRED):
            if _is_note(name, index, end, start, token_count):
                annotation_flags |= flags.HAS_ANNOTATION | (flags.IS_RETIRED if roles & flags.ROLE_RETIRED else 0)
                if index == start:
                    start = index = end
                    continue
            else:
                roles = 0
        elif index == 0 and roles & flags.ROLE_ALIAS_MARKER and _is_leading_marker(name, end, token_count):
            annotation_flags |= flags.HAS_ANNOTATION
            start = index = end
            continue
        elif index == start or (
            end == token_count
            and (roles & flags.ROLE_COMPANY_AFTER or get_roles(name, end - 1, end) & flags.ROLE_LEGAL_FORM)
        ):
            roles = 0  # "Nordvik Trading AS" has no alias
        elif index < token_count and name.tokens[index].gap & flags.GAP_ALIAS_SEPARATOR:
            roles = flags.ROLE_ALIAS_MARKER
            end = index
        if roles & flags.ROLE_COMPANY_AFTER:
            span_count = variant_flags = qualifier.stem_hash = 0
            start = index = end
            annotation_flags |= flags.HAS_ANNOTATION
        elif roles or index == token_count:
            segment.start, segment.stop, segment.flags, segment.is_trimmed = start, index, variant_flags, False
            segment.removed_hash = segment.removed_kinds = 0
            if start < index:
                span_count = _parse_segment(name, tables, segment, qualifier, spans, span_count)
            annotation_flags |= flags.HAS_ANNOTATION if segment.is_trimmed or roles else 0
            if not roles & (flags.ROLE_ALIAS_MARKER | flags.ROLE_FORMER_NAME_MARKER):
                break
            start = index = end
            variant_flags = flags.VARIANT_FORMER_NAME if roles & flags.ROLE_FORMER_NAME_MARKER else flags.VARIANT_ALIAS
        else:
            index += 1
    return span_count, annotation_flags
