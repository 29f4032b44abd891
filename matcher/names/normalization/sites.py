"""Find site designators: store numbers, facility codes, branch offices, towns and addresses.

A designator runs from the token index that a function returns to `stop`. It is removed unless it identifies the entity.
Text that is too ambiguous to be one is recorded as the qualifier of a stem. Many qualifiers after one stem are evidence
that the stem is a chain, and every qualifier of a chain is a site.

    "Normart Store 12" -> the designator "Store 12"        "Normart-Lamesa" -> the qualifier "Lamesa"
"""

import functools
import gzip

import numpy as np
import pyarrow.compute as pc

from matcher.names.normalization import flags
from matcher.names.normalization.flags import DIGIT_ZERO
from matcher.names.normalization.phrase_matcher import (
    ROLE_ANY_FUND,
    ROLE_ANY_SITE,
    ROLE_SEPARATE_ENTITY,
    AnnotatedName,
    ParserTables,
    collect_roles,
    collect_word_roles,
    ends_with_legal_form,
    find_phrase_end,
    get_entry,
    get_roles,
    get_word_roles,
    has_digits,
    hash_letters,
    is_cjk,
    is_descriptive,
    is_distinctive,
    is_region_code,
    is_site_number,
    is_year,
)
from matcher.names.word_roles import ORGANIZATION_TYPE, OTHER_BODY, PLACE
from matcher.runtime.arrays import Struct, to_string_array
from matcher.runtime.hashing import HASH_SEED, HashTable, build_hash_table, find_key, hash_bytes, hash_strings
from matcher.runtime.jit import kernel_helper
from matcher.runtime.resources import RULES_DIRECTORY

TOWNS_FILE = "towns.txt.gz"  # one town on each line, folded and without spaces


@functools.cache
def load_towns(use_builtin: bool) -> HashTable:
    text = gzip.decompress((RULES_DIRECTORY / TOWNS_FILE).read_bytes()).decode() if use_builtin else ""
    return build_hash_table(hash_strings(pc.split_pattern(to_string_array([text]), "\n").flatten()))


# With `keep_sites`, a variant's region identifies its site. These ids are above those of all states.
MIN_SITE_REGION = 1 << 14

_GAP_SET_OFF = flags.GAP_DASH | flags.GAP_OPEN_BRACKET
_ROLE_CONNECTIVE = flags.ROLE_NUMBER_SIGN | flags.ROLE_FUNCTION_WORD | flags.ROLE_STOP_WORD
_MIN_BARE_NUMBER_LENGTH = 5  # a shorter number without a sign is often part of the name
_MIN_REFERENCE_LENGTH = 8  # no body is numbered in the tens of millions
_MIN_BARE_CODE_LETTERS = 3  # facilities are often named after an airport code
_MAX_CODE_LETTERS = 4
_MAX_CODE_DIGITS = 4
_MAX_COUNTRY_CODE_LENGTH = 3
_MAX_TOWN_TOKEN_COUNT = 3
_MAX_REGION_TOKEN_COUNT = 2
_MAX_CONTRACTOR_TOKEN_COUNT = 4  # a longer name before "at" is usually a part of the venue
_SITE_KEY_LETTER_COUNT = 4  # so that a truncated or misspelled town has the same key
_MAX_SITE_KEY_WORD_COUNT = 2


@kernel_helper
def is_town(name: AnnotatedName, towns: HashTable, start: int, stop: int) -> bool:
    """A state or a country is no town, even if one has its name: it more often names an affiliate."""
    if not 0 < stop - start <= _MAX_TOWN_TOKEN_COUNT:
        return False
    roles = get_entry(name, start, stop).roles
    if roles & (flags.ROLE_LOCATION | ROLE_SEPARATE_ENTITY | flags.ROLE_GENERIC):
        return roles & flags.ROLE_TOWN != 0
    return find_key(towns, hash_letters(name, start, stop)) >= 0


@kernel_helper
def is_facility_code(name: AnnotatedName, index: int, stop: int) -> bool:
    """Return whether tokens like "SJC13" or "DC-12" start at `index`."""
    letters, digits = name.tokens[index], name.tokens[index + 1]
    return (
        index + 1 < stop
        and letters.gap != 0
        and not letters.shape & flags.SHAPE_DIGITS
        and letters.stop - letters.start <= _MAX_CODE_LETTERS
        and not get_roles(name, index, index + 1) & (ROLE_SEPARATE_ENTITY | flags.ROLE_NUMBER_SIGN | flags.ROLE_NUMERAL)
        and digits.shape & flags.SHAPE_DIGITS != 0
        and digits.stop - digits.start <= _MAX_CODE_DIGITS
        and not is_year(name, index + 1)
    )


@kernel_helper
def _find_region_start(name: AnnotatedName, start: int, stop: int) -> int:
    """Return the start of a final state, country or known city, or `stop`."""
    for index in range(max(start, stop - _MAX_REGION_TOKEN_COUNT), stop):
        if find_phrase_end(name, index, stop, flags.ROLE_ANY_LOCATION) == stop:
            return index
    return stop


@kernel_helper
def _starts_site_number(name: AnnotatedName, towns: HashTable, index: int, stop: int) -> bool:
    token = name.tokens[index]
    digit_count = token.stop - token.start
    if token.gap & flags.GAP_NUMBER_SIGN:
        return digit_count > 1
    if not token.gap & (flags.GAP_SPACE | flags.GAP_BREAK) or not is_site_number(name, index):
        return False
    end = index + 1
    while end < stop and name.tokens[end].shape & flags.SHAPE_DIGITS:  # a telephone number
        end += 1
    if end == stop:
        digit_count = name.tokens[stop - 1].stop - token.start
        is_serial = digit_count >= _MIN_BARE_NUMBER_LENGTH or name.letters[token.start] == DIGIT_ZERO
        is_round = name.letters[token.stop - 1] == DIGIT_ZERO and name.letters[token.stop - 2] == DIGIT_ZERO
        return token.gap & (_GAP_SET_OFF | flags.GAP_SLASH) != 0 or (is_serial and not (is_round and end == index + 1))
    if not name.tokens[end].gap & flags.GAP_SPACE:
        return False
    region_start = _find_region_start(name, end, stop)
    if region_start < stop:
        return region_start - end <= _MAX_TOWN_TOKEN_COUNT
    has_country_code = name.tokens[stop - 1].stop - name.tokens[stop - 1].start <= _MAX_COUNTRY_CODE_LENGTH
    return is_town(name, towns, end, stop) or (has_country_code and is_town(name, towns, end, stop - 1))


@kernel_helper
def _starts_numbered_site(name: AnnotatedName, towns: HashTable, start: int, index: int, stop: int) -> bool:
    token = name.tokens[index]
    is_set_off = token.gap & _GAP_SET_OFF != 0
    end = find_phrase_end(name, index, stop, flags.ROLE_FACILITY)
    end += 0 < end < stop - 1 and name.starting_roles[end] & flags.ROLE_NUMBER_SIGN != 0
    if 0 < end < stop and name.tokens[end].shape & flags.SHAPE_DIGITS:
        has_sign = name.tokens[end].gap & flags.GAP_NUMBER_SIGN != 0
        may_be_series = name.starting_roles[index] & flags.ROLE_SERIES != 0 or is_year(name, end)
        return has_sign or is_set_off or is_site_number(name, end) or not may_be_series
    if name.starting_roles[index - 1] & (flags.ROLE_SERIES | flags.ROLE_NUMBER_SIGN) and not is_set_off:
        return False
    if token.shape & flags.SHAPE_DIGITS:
        return _starts_site_number(name, towns, index, stop)
    if not is_facility_code(name, index, stop) or has_digits(name, start, index):
        return False
    is_typical = token.stop - token.start >= _MIN_BARE_CODE_LETTERS and not name.tokens[index + 1].gap
    if index + 2 < stop:
        return is_set_off and is_typical
    return is_set_off or (is_typical and token.gap == flags.GAP_SPACE)


@kernel_helper
def _starts_located_site(name: AnnotatedName, towns: HashTable, index: int, stop: int) -> bool:
    """Return whether the tokens are like "Leeds Branch", "Agence de Lyon" or "Akron OH"."""
    if name.starting_roles[index - 1] & flags.ROLE_FUNCTION_WORD:
        return False
    if is_region_code(name, stop - 1):
        return is_town(name, towns, index, stop - 1)
    if name.starting_roles[stop - 1] & flags.ROLE_LOCATED_SITE:
        location_end = find_phrase_end(name, index, stop - 1, flags.ROLE_LOCATION)
        return location_end == stop - 1 or is_town(name, towns, index, stop - 1)
    if not name.starting_roles[index] & flags.ROLE_LOCATED_SITE or index + 1 == stop:
        return False
    town_start = index + 1 + (name.starting_roles[index + 1] & flags.ROLE_FUNCTION_WORD != 0)
    return is_town(name, towns, town_start, stop)


@kernel_helper
def _starts_named_site(name: AnnotatedName, towns: HashTable, start: int, index: int, stop: int) -> bool:
    gap = name.tokens[index].gap
    if gap & flags.GAP_AT_SIGN or name.starting_roles[index] & flags.ROLE_SITE_PREPOSITION:
        has_venue = collect_roles(name, index + 1, stop) & flags.ROLE_VENUE != 0
        return has_venue and index - start <= _MAX_CONTRACTOR_TOKEN_COUNT
    if _starts_located_site(name, towns, index, stop):
        return True
    if not gap & (_GAP_SET_OFF | flags.GAP_COMMA):
        return False
    if collect_roles(name, index, stop) & flags.ROLE_ADDRESS and has_digits(name, index, stop):
        return True
    # After a comma alone, a town's name is as likely a partner's surname.
    if is_town(name, towns, index, stop):
        return gap & _GAP_SET_OFF != 0 or name.tokens[stop].gap & flags.GAP_COMMA != 0
    if is_town(name, towns, index, _find_region_start(name, index + 1, stop)):
        return True
    return gap & _GAP_SET_OFF != 0 and name.starting_roles[stop - 1] & flags.ROLE_FACILITY != 0


@kernel_helper
def find_site_start(name: AnnotatedName, towns: HashTable, start: int, stop: int) -> int:
    """Return the start of a site designator that needs no legal form before it, or `stop`."""
    # Text before a final legal form is part of the registered name: "MSN 4481 Ltd".
    # Folding marks the branches of CJK names, in which brackets and spaces also join the parts of one name.
    may_have_site = not (
        ends_with_legal_form(name, start + 1, stop)
        or is_cjk(name, start)
        or is_cjk(name, stop - 1)
        or collect_roles(name, start, stop) & ROLE_ANY_FUND
    )
    for index in range(start + 1, stop):
        if name.tokens[index].gap & flags.GAP_SITE_SEPARATOR:
            return index
        may_have_site &= not name.starting_roles[index - 1] & flags.ROLE_INDEPENDENT
        if not may_have_site or collect_roles(name, index, stop) & flags.ROLE_UNAMBIGUOUS_LEGAL_FORM:
            continue
        if (
            find_phrase_end(name, index, stop, flags.ROLE_BRANCH) > 0
            or _starts_numbered_site(name, towns, start, index, stop)
            or _starts_named_site(name, towns, start, index, stop)
        ) and is_distinctive(name, start, index):
            return index
    return stop


@kernel_helper
def is_separate_entity(name: AnnotatedName, start: int, stop: int) -> bool:
    """Return whether trailing tokens such as "Series B", "II" or "Pension Plan" make another legal entity."""
    roles = collect_roles(name, start, stop)
    if roles & (ROLE_ANY_FUND | flags.ROLE_UNAMBIGUOUS_LEGAL_FORM) or ends_with_legal_form(name, start, stop):
        return True
    if roles & flags.ROLE_ADDRESS and has_digits(name, start, stop):
        return False
    if is_year(name, start) or name.starting_roles[start] & flags.ROLE_NUMERAL:
        return True
    has_word = has_series_number = False
    for index in range(start, stop):
        token = name.tokens[index]
        if token.shape & flags.SHAPE_DIGITS:
            has_series_number |= not is_site_number(name, index) and name.letters[token.start] != DIGIT_ZERO
        elif token.shape & flags.SHAPE_LETTER or get_roles(name, index, index + 1) & flags.ROLE_NUMERAL:
            has_series_number = True
        elif not name.starting_roles[index] & flags.ROLE_NUMBER_SIGN:
            has_word = True
    if not has_word:
        return has_series_number
    last = name.tokens[stop - 1]
    ends_with_series_number = has_series_number and last.shape & flags.SHAPE_DIGITS != 0 and last.gap == flags.GAP_SPACE
    is_site = roles & (flags.ROLE_VENUE | flags.ROLE_BRANCH) != 0
    is_site |= is_site_number(name, start) and not name.tokens[start + 1].shape & flags.SHAPE_LETTER  # not "401k"
    is_site |= (name.starting_roles[start] if has_series_number else roles) & flags.ROLE_FACILITY != 0
    return (roles & ROLE_SEPARATE_ENTITY != 0 or ends_with_series_number) and not is_site


@kernel_helper
def is_annotation_after_legal_form(name: AnnotatedName, start: int, head_stop: int, tail_start: int, stop: int) -> bool:
    """Return whether the tokens after a legal form can be dropped. A registered name ends with its legal form."""
    # A CJK legal form may as well precede the name, after a prefecture or a row number.
    if is_cjk(name, head_stop) or is_cjk(name, tail_start) or collect_roles(name, start, tail_start) & ROLE_ANY_FUND:
        return False
    if not is_distinctive(name, start, head_stop) or is_separate_entity(name, tail_start, stop):
        return False
    first_roles = name.starting_roles[tail_start]
    gap = name.tokens[tail_start].gap
    if gap & (flags.GAP_BREAK | flags.GAP_AT_SIGN | flags.GAP_NUMBER_SIGN) or first_roles & flags.ROLE_SITE_PREPOSITION:
        return not name.tokens[head_stop].gap & flags.GAP_OPEN_BRACKET
    if gap & flags.GAP_HYPHEN or has_digits(name, tail_start, stop) or name.starting_roles[stop - 1] & ROLE_ANY_SITE:
        return True
    # "Public Service Company of Colorado" and "Norbank Ltd Holdings" continue after the legal form.
    is_continued = first_roles & flags.ROLE_FUNCTION_WORD or collect_roles(name, tail_start, stop) & flags.ROLE_GENERIC
    form_roles = name.starting_roles[head_stop] | name.starting_roles[tail_start - 1]
    return not is_continued and not form_roles & flags.ROLE_GENERIC_LEGAL_FORM


@kernel_helper
def _is_bare_type(name: AnnotatedName, tables: ParserTables, start: int, stop: int) -> bool:
    """Return whether the tokens only say what type of organization it is: "Housing Authority", "Stadtwerke"."""
    is_type = collect_word_roles(name, tables, start, stop) & ORGANIZATION_TYPE != 0
    return is_type and is_descriptive(name, tables, start, stop, 0)


@kernel_helper
def is_identifying_text(name: AnnotatedName, tables: ParserTables, start: int, text_start: int, stop: int) -> bool:
    """Return whether the tokens `text_start:stop`, which look removable, say which entity the name refers to."""
    if is_cjk(name, start):
        return False
    if collect_roles(name, text_start, stop) & (ROLE_ANY_SITE | flags.ROLE_ADDRESS | flags.ROLE_NOTE):
        # "Warehouse No. 1 Trust" is a trust, not a warehouse.
        is_series = get_roles(name, stop - 1, stop) & (flags.ROLE_SERIES | ROLE_ANY_SITE) == flags.ROLE_SERIES
        return is_series and stop - text_start > 1 and name.tokens[stop - 2].shape & flags.SHAPE_DIGITS != 0
    if name.tokens[text_start].shape & flags.SHAPE_ORDINAL:  # "10th Judicial Circuit"
        return True
    number = name.tokens[skip_facility_words(name, text_start, stop)]
    if number.shape & flags.SHAPE_DIGITS:
        # "Condominium Corporation No. 123". A long or zero-padded number is an account or a transaction.
        is_serial = name.letters[number.start] != DIGIT_ZERO and number.stop - number.start < _MIN_REFERENCE_LENGTH
        is_numbered_body = collect_roles(name, start, text_start) & flags.ROLE_INDEPENDENT != 0 or (
            not number.gap & flags.GAP_NUMBER_SIGN and _is_bare_type(name, tables, start, text_start)
        )
        return is_serial and is_numbered_body
    if get_word_roles(name, tables, stop - 1) & OTHER_BODY or get_word_roles(name, tables, text_start) & OTHER_BODY:
        return True
    if collect_roles(name, start + 1, text_start) & flags.ROLE_LEGAL_FORM:
        return False
    # "Housing Authority - Chicago", and "Freguesia de Valdemor (Braga)": bodies that are named after their place.
    is_type_of_place = get_word_roles(name, tables, start) & ORGANIZATION_TYPE != 0 and (
        name.starting_roles[start + 1] & flags.ROLE_FUNCTION_WORD != 0
    )
    is_type_of_place &= not name.starting_roles[text_start - 1] & flags.ROLE_LOCATION  # "Bank of Ireland" has branches
    return is_type_of_place or _is_bare_type(name, tables, start, text_start)


@kernel_helper
def describe_removed_text(name: AnnotatedName, tables: ParserTables, start: int, stop: int) -> tuple[int, int]:
    """Return the `removed_hash` and the `removed_kinds` of the tokens. "Store No. 012" has the same hash as "#12"."""
    text_hash = HASH_SEED
    kinds = 0
    for index in range(start, stop):
        token = name.tokens[index]
        roles = name.starting_roles[index]
        offset = token.start
        if token.shape & flags.SHAPE_DIGITS:
            kinds |= flags.REMOVED_NUMBER
            while offset < token.stop - 1 and name.letters[offset] == DIGIT_ZERO:
                offset += 1
        elif roles & (ROLE_ANY_SITE | flags.ROLE_ADDRESS) or token.gap & flags.GAP_SITE_SEPARATOR:
            kinds |= flags.REMOVED_SITE_WORD
        elif roles & flags.ROLE_ANY_LOCATION or get_word_roles(name, tables, index) & PLACE:
            kinds |= flags.REMOVED_LOCATION
        elif not roles & _ROLE_CONNECTIVE:
            kinds |= flags.REMOVED_OTHER_WORD
        if not get_roles(name, index, index + 1) & (ROLE_ANY_SITE | _ROLE_CONNECTIVE):
            text_hash = hash_bytes(text_hash, name.letters, offset, token.stop)
    return text_hash >> 32 | 1, kinds  # a nonzero int32


@kernel_helper
def skip_facility_words(name: AnnotatedName, start: int, stop: int) -> int:
    """Return the index after "Store No." in "Store No. 12", so that it equals "#12"."""
    while start < stop - 1 and get_roles(name, start, start + 1) & (flags.ROLE_FACILITY | flags.ROLE_NUMBER_SIGN):
        start += 1
    return start


@kernel_helper
def compute_site_region(name: AnnotatedName, start: int, stop: int) -> int:
    """Identify a site by its first number or, if it is short, by the start of its first proper word.

    Returns 0 for a longer description, which people word in too many ways for a difference to be a conflict.
    """
    skipped_roles = ROLE_ANY_SITE | flags.ROLE_SITE_PREPOSITION | flags.ROLE_FUNCTION_WORD | flags.ROLE_STOP_WORD
    site_hash = word_count = 0
    for index in range(start, stop):
        token = name.tokens[index]
        offset = token.start
        if token.shape & flags.SHAPE_DIGITS:
            while offset < token.stop - 1 and name.letters[offset] == DIGIT_ZERO:
                offset += 1
            site_hash = hash_bytes(HASH_SEED, name.letters, offset, token.stop)
            word_count = 0
            break
        if not name.starting_roles[index] & skipped_roles:
            word_count += 1
            key_stop = min(offset + _SITE_KEY_LETTER_COUNT, token.stop)
            site_hash = site_hash or hash_bytes(HASH_SEED, name.letters, offset, key_stop)
    if not site_hash or word_count > _MAX_SITE_KEY_WORD_COUNT:
        return 0
    return MIN_SITE_REGION | site_hash & (MIN_SITE_REGION - 1)


# `stem_hash` is 0 for a name without a qualifier. `is_site` is True if the qualifier's own tokens suggest a site.
QUALIFIER_DTYPE = np.dtype([("stem_hash", "i8"), ("qualifier_hash", "i8"), ("is_site", "?")], align=True)

_ROLE_SITE_EVIDENCE = ROLE_ANY_SITE | flags.ROLE_TOWN | flags.ROLE_ADDRESS | flags.ROLE_VENUE
_MIN_STEM_LENGTH = 4  # a shorter stem is an acronym that unrelated names share


@kernel_helper
def is_chain(name: AnnotatedName, chains: HashTable, start: int, stop: int) -> bool:
    return find_key(chains, hash_letters(name, start, stop)) >= 0


@kernel_helper
def _is_qualifier_number(name: AnnotatedName, towns: HashTable, index: int, stop: int) -> bool:
    token = name.tokens[index]
    if not (token.gap and token.shape & flags.SHAPE_DIGITS) or name.starting_roles[index - 1] & flags.ROLE_SERIES:
        return False
    if index + 1 < stop and not is_town(name, towns, index + 1, stop):
        return False
    has_sign = token.gap & flags.GAP_NUMBER_SIGN != 0
    return has_sign or is_site_number(name, index) or name.letters[token.start] == DIGIT_ZERO


@kernel_helper
def _find_qualifier_start(name: AnnotatedName, towns: HashTable, start: int, stop: int) -> int:
    qualifier_start = stop
    for index in range(start + 1, stop):
        gap = name.tokens[index].gap
        if name.starting_roles[index - 1] & (flags.ROLE_INDEPENDENT | ROLE_ANY_FUND):
            break
        if (
            gap & (flags.GAP_BREAK | flags.GAP_AT_SIGN)
            or name.starting_roles[index] & flags.ROLE_SITE_PREPOSITION
            or _is_qualifier_number(name, towns, index, stop)
        ):
            return index
        if gap & flags.GAP_HYPHEN:  # the last one, as in "Wal-Mart-Dallas"
            qualifier_start = index
    return qualifier_start


@kernel_helper
def find_chain_qualifier(name: AnnotatedName, tables: ParserTables, qualifier: Struct, start: int, stop: int) -> int:
    """Record the qualifier of a name that has no legal form. Returns its start in a chain, or else `stop`."""
    qualifier_start = _find_qualifier_start(name, tables.towns, start, stop)
    stem_length = name.tokens[qualifier_start - 1].stop - name.tokens[start].start
    if qualifier_start == stop or stem_length < _MIN_STEM_LENGTH or not is_distinctive(name, start, qualifier_start):
        return stop
    if is_cjk(name, start) or is_cjk(name, stop - 1) or _is_bare_type(name, tables, start, qualifier_start):
        return stop
    gap = name.tokens[qualifier_start].gap
    is_site = is_town(name, tables.towns, qualifier_start, stop)
    if not is_site and not gap & flags.GAP_NUMBER_SIGN:
        is_region = find_phrase_end(name, qualifier_start, stop, flags.ROLE_LOCATION) == stop
        if is_region or is_separate_entity(name, qualifier_start, stop):
            return stop
    is_site |= name.starting_roles[stop - 1] & flags.ROLE_ADDRESS != 0
    if gap != flags.GAP_HYPHEN:  # a hyphen is usually inside a compound, as in "Inter-County Hospital"
        is_site |= collect_roles(name, qualifier_start, stop) & _ROLE_SITE_EVIDENCE != 0
        is_site |= is_site_number(name, qualifier_start) or is_facility_code(name, qualifier_start, stop)
    qualifier.stem_hash = hash_letters(name, start, qualifier_start)
    qualifier.qualifier_hash = describe_removed_text(name, tables, qualifier_start, stop)[0]
    qualifier.is_site = is_site
    return qualifier_start if is_chain(name, tables.chains, start, qualifier_start) else stop
