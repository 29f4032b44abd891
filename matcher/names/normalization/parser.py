"""Split a raw name at its markers (dba, c/o, DO NOT USE), and choose the tokens of each variant."""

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
from matcher.names.normalization.phrase_matcher import AnnotatedName, find_phrase_end, get_roles, is_plain_name
from matcher.names.normalization.sites import (
    SiteRules,
    compute_site_region,
    find_chain_slot,
    find_site_start,
    is_annotation_after_legal_form,
    record_slot,
    skip_facility_words,
)
from matcher.runtime.arrays import Struct, StructArray
from matcher.runtime.jit import kernel_helper

_MIN_STANDALONE_NOTE_LENGTH = 7  # a shorter word on its own may be a name


@kernel_helper
def _parse_segment(
    name: AnnotatedName,
    site_rules: SiteRules,
    slot: Struct,
    start: int,
    stop: int,
    variant_flags: int,
    spans: StructArray,
    span_count: int,
) -> tuple[int, bool]:
    """Append the variants of the tokens between two markers.

    Returns the new `span_count`, and whether a code or a site designator was removed.
    """
    if start >= stop:
        return span_count, False
    start, stop = strip_stop_words(name, start, stop)
    original_token_count = stop - start
    is_plain = is_plain_name(name, start, stop)
    if not is_plain:
        start, stop = strip_reference_codes(name, start, stop)
    is_trimmed = stop - start < original_token_count
    acronym_index = stop - 1 if is_bracketed_acronym(name, start, stop - 1) else 0
    site_stop, region = find_region_suffix(name, start, acronym_index or stop)
    stop = designator_start = site_stop if is_plain else find_site_start(name, site_rules.towns, start, site_stop)
    if stop < site_stop:
        region = 0  # the site's, not the company's
    head_stop, tail_start, legal_form = find_legal_form_suffix(name, start, stop)
    if not legal_form:
        stop = find_street_start(name, start, stop)
    elif tail_start < stop:
        is_address, address_region = parse_address(name, tail_start, stop)
        if is_address:
            region = merge_regions(region, address_region)
        if is_address or is_annotation_after_legal_form(name, start, head_stop, tail_start, stop):
            stop = tail_start
    if not span_count:
        slot.stem_hash = 0
        if designator_start < site_stop:
            record_slot(name, slot, start, min(head_stop, stop), designator_start, site_stop)
        if not (legal_form or is_plain):
            stop = find_chain_slot(name, site_rules, slot, start, stop)
    if not legal_form:
        head_stop = tail_start = stop
        region = region or find_inner_state(name, start, stop)
    if stop < site_stop:
        is_trimmed = True
        if site_rules.keep_sites:
            region = compute_site_region(name, stop, site_stop) or region
            if tail_start == stop:
                tail_start = skip_facility_words(name, stop, site_stop)
            stop = site_stop
    if not acronym_index and is_bracketed_acronym(name, start, head_stop - 1):
        acronym_index = head_stop = head_stop - 1
    head_token_count = head_stop - start
    start, head_stop = strip_account_code(name, start, head_stop)
    is_trimmed |= head_stop - start < head_token_count

    bounds = (start, head_stop, tail_start, stop)
    span_count = append_legal_form_variants(name, spans, span_count, bounds, legal_form, region, variant_flags)
    if not acronym_index:
        acronym_index = find_adjacent_acronym(name, start, head_stop if legal_form else site_stop)
    if acronym_index >= 0:
        bounds = (acronym_index, acronym_index + 1, acronym_index + 1, acronym_index + 1)
        legal_form = spans[span_count - 1].legal_form
        span_count = append_span(spans, span_count, bounds, legal_form, region, flags.VARIANT_ACRONYM)
    return span_count, is_trimmed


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
def parse_name(
    name: AnnotatedName, site_rules: SiteRules, slot: Struct, token_count: int, spans: StructArray
) -> tuple[int, int]:
    """Write `slot`, and a span for each variant, primary first. Returns the span count and the annotation flags."""
    slot.stem_hash = 0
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
        elif index == start or (
            end == token_count
            and (roles & flags.ROLE_COMPANY_AFTER or get_roles(name, end - 1, end) & flags.ROLE_LEGAL_FORM)
        ):
            roles = 0  # "Nordvik Trading AS" has no alias
        elif index < token_count and name.tokens[index].gap & flags.GAP_ALIAS_SEPARATOR:
            roles = flags.ROLE_ALIAS_MARKER
            end = index
        if roles & flags.ROLE_COMPANY_AFTER:
            span_count = variant_flags = 0
            start = index = end
            annotation_flags |= flags.HAS_ANNOTATION
        elif roles or index == token_count:
            span_count, is_trimmed = _parse_segment(
                name, site_rules, slot, start, index, variant_flags, spans, span_count
            )
            annotation_flags |= flags.HAS_ANNOTATION if is_trimmed or roles else 0
            if not roles & (flags.ROLE_ALIAS_MARKER | flags.ROLE_FORMER_NAME_MARKER):
                break
            start = index = end
            variant_flags = flags.VARIANT_FORMER_NAME if roles & flags.ROLE_FORMER_NAME_MARKER else flags.VARIANT_ALIAS
        else:
            index += 1
    return span_count, annotation_flags
