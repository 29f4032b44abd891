"""Find the affixes of a name: addresses, region suffixes, acronyms, account codes and payment references.

Each function tests the shapes, gaps and roles of the tokens `start:stop`, and returns an index or narrower bounds.

    "000417 Tolland" -> "Tolland"        "Tessel Corp /DE/" -> "Tessel Corp", with the region US-DE
"""

from matcher.names.normalization import flags
from matcher.names.normalization.flags import DIGIT_ZERO, LOWERCASE_A
from matcher.names.normalization.phrase_matcher import (
    AnnotatedName,
    collect_roles,
    find_phrase_end,
    get_entry,
    get_roles,
    is_distinctive,
    is_region_code,
    is_year,
)
from matcher.runtime.jit import kernel_helper

_GAP_BETWEEN_WORDS = flags.GAP_SPACE | flags.GAP_BREAK & ~flags.GAP_SLASH
_MIN_CODE_LENGTH = 6  # "B2B" and "H2O" are names
_MIN_LEADING_CODE_LENGTH = 8  # "HX2041 Leasing" is a name
_MIN_SET_OFF_CODE_LENGTH = 5
_MIN_ALTERNATION_COUNT = 3  # between letters and digits; "Web2Go" has two
_MAX_LETTER_RUN_LENGTH = 5  # a longer run is a word
_MIN_SERIAL_NUMBER_LENGTH = 4
_ROLE_NOT_IN_CITY = flags.ROLE_GENERIC | flags.ROLE_FUNCTION_WORD | flags.ROLE_NUMERAL
_MAX_SERIES_NUMBER_LENGTH = 4
_MIN_PREFIX_CODE_LENGTH = 4
_MIN_SUFFIX_CODE_LENGTH = 3
_MIN_WORD_LENGTH_BEFORE_CODE = 4
_MAX_CITY_TOKEN_COUNT = 4
_MAX_REGION_TOKEN_COUNT = 3
_MAX_STREET_TOKEN_COUNT = 5  # including the house number
_MAX_EXACT_ACRONYM_LENGTH = 3  # a longer acronym may end in one unmatched letter


@kernel_helper
def _is_reference_code(name: AnnotatedName, start: int, stop: int, min_length: int) -> bool:
    """A code has letters and a serial number, or alternates between letters and digits as no word does."""
    tokens = name.tokens
    if stop - start < 2 or tokens[stop - 1].stop - tokens[start].start < min_length:
        return False
    alternation_count = 0
    has_serial_number = False
    for index in range(start, stop):
        token = tokens[index]
        if token.shape & flags.SHAPE_DIGITS:
            if is_year(name, index):
                return False
            has_serial_number |= token.stop - token.start >= _MIN_SERIAL_NUMBER_LENGTH
        elif token.stop - token.start > _MAX_LETTER_RUN_LENGTH:
            return False
        alternation_count += index > start and (token.shape ^ tokens[index - 1].shape) & flags.SHAPE_DIGITS != 0
    return alternation_count >= _MIN_ALTERNATION_COUNT or (has_serial_number and alternation_count > 0)


@kernel_helper
def strip_reference_codes(name: AnnotatedName, start: int, stop: int) -> tuple[int, int]:
    """Return the bounds without a reference code at either end."""
    tokens = name.tokens
    code_start = stop - 1
    while code_start > start and not tokens[code_start].gap & _GAP_BETWEEN_WORDS:
        code_start -= 1
    if _is_reference_code(name, code_start, stop, _MIN_CODE_LENGTH) and is_distinctive(name, start, code_start):
        head_roles = collect_roles(name, start, code_start)
        is_series = name.starting_roles[code_start - 1] & flags.ROLE_SERIES
        is_series |= name.starting_roles[code_start] & flags.ROLE_NUMBER_SIGN  # "No.1234"
        if not is_series and not head_roles & (flags.ROLE_FUND | flags.ROLE_INDEPENDENT):
            stop = code_start
    code_stop = start + 1
    while code_stop < stop and not tokens[code_stop].gap & _GAP_BETWEEN_WORDS:
        code_stop += 1
    is_set_off = code_stop < stop and tokens[code_stop].gap & flags.GAP_DASH != 0
    min_length = _MIN_SET_OFF_CODE_LENGTH if is_set_off else _MIN_LEADING_CODE_LENGTH
    if _is_reference_code(name, start, code_stop, min_length) and is_distinctive(name, code_stop, stop):
        start = code_stop
    return start, stop


@kernel_helper
def _is_incorporation_clause(name: AnnotatedName, start: int, stop: int) -> bool:
    """Return whether the tokens are like ", a Delaware corporation"."""
    first = name.tokens[start]
    if not (first.gap & flags.GAP_COMMA and stop - start > 2 and name.letters[first.start] == LOWERCASE_A):
        return False
    is_article = first.stop - first.start == 1 or get_roles(name, start, start + 1) & flags.ROLE_FUNCTION_WORD != 0
    return is_article and get_roles(name, stop - 1, stop) & flags.ROLE_LEGAL_FORM != 0


@kernel_helper
def parse_address(name: AnnotatedName, start: int, stop: int) -> tuple[bool, int]:
    """Return whether the tokens after a legal form are only an address or a code, and the region that they name."""
    if _is_incorporation_clause(name, start, stop):
        return True, 0
    region = word_count = number_count = series_number_count = roles = 0
    ends_with_location = False
    index = start
    while index < stop:
        token = name.tokens[index]
        end = find_phrase_end(name, index, stop, flags.ROLE_ANY_LOCATION)
        ends_with_location = end > 0 and token.gap & flags.GAP_COMMA != 0
        if end:
            region = merge_regions(region, get_entry(name, index, end).region)
        elif token.shape & flags.SHAPE_DIGITS:
            number_count += 1
            series_number_count += (
                token.stop - token.start <= _MAX_SERIES_NUMBER_LENGTH and name.letters[token.start] != DIGIT_ZERO
            )
        else:
            word_count += 1
            roles |= get_roles(name, index, index + 1) | (flags.ROLE_NUMERAL if token.shape & flags.SHAPE_LETTER else 0)
        index = max(end, index + 1)
    if not word_count:
        return series_number_count == 0 or region != 0, region
    is_street = number_count > 0 and roles & flags.ROLE_ADDRESS != 0
    if roles & (flags.ROLE_AFFILIATE | flags.ROLE_SERIES) and not is_street:
        return False, 0
    is_city = word_count <= _MAX_CITY_TOKEN_COUNT and not number_count and not roles & _ROLE_NOT_IN_CITY
    follows_comma = name.tokens[start].gap & flags.GAP_COMMA != 0
    return is_street or (follows_comma and (is_city or ends_with_location)), region


@kernel_helper
def merge_regions(region: int, new_region: int) -> int:
    """A state overrides any region; a country applies only if there is none."""
    return new_region if new_region > 0 or not region else region


@kernel_helper
def find_street_start(name: AnnotatedName, start: int, stop: int) -> int:
    """Return the index of a house number that a street follows, in a name without a legal form, or `stop`."""
    for index in range(start + 1, stop - 2):
        token = name.tokens[index]
        follows_name = index > start + 1 or token.gap & flags.GAP_BREAK != 0
        if follows_name and token.shape & flags.SHAPE_DIGITS and not name.starting_roles[index - 1] & flags.ROLE_SERIES:
            for street_index in range(index + 2, min(index + _MAX_STREET_TOKEN_COUNT, stop)):
                if get_roles(name, street_index, street_index + 1) & flags.ROLE_ADDRESS:
                    return index
    return stop


@kernel_helper
def find_region_suffix(name: AnnotatedName, start: int, stop: int) -> tuple[int, int]:
    """Return the start and the region of a suffix such as "/DE/" or ", Ohio", or `(stop, 0)`."""
    for index in range(max(start + 1, stop - _MAX_REGION_TOKEN_COUNT), stop):
        gap = name.tokens[index].gap & (flags.GAP_SLASH | flags.GAP_COMMA)
        if gap and find_phrase_end(name, index, stop, flags.ROLE_ANY_LOCATION) == stop:
            entry = get_entry(name, index, stop)
            if entry.region and (gap & flags.GAP_SLASH or not entry.roles & flags.ROLE_LEGAL_FORM):
                return index, entry.region
    return stop, 0


@kernel_helper
def find_inner_state(name: AnnotatedName, start: int, stop: int) -> int:
    """Return the region of a state code after a comma, as in "Lake County, IL Sheriff", or 0."""
    for index in range(start + 1, stop - 1):
        if name.tokens[index].gap & flags.GAP_COMMA and is_region_code(name, index):
            return max(get_entry(name, index, index + 1).region, 0)
    return 0


@kernel_helper
def strip_account_code(name: AnnotatedName, start: int, stop: int) -> tuple[int, int]:
    """Return the bounds without an account code: "000417 Tolland", "4170 - Tolland", "Tolland002"."""
    tokens = name.tokens
    first, last = tokens[start], tokens[stop - 1]
    if stop - start > 1 and first.shape & flags.SHAPE_DIGITS and first.stop - first.start >= _MIN_PREFIX_CODE_LENGTH:
        second = tokens[start + 1]
        is_code = name.letters[first.start] == DIGIT_ZERO or second.gap & flags.GAP_DASH != 0
        # In "0812345 B.C. Ltd" the number is the name.
        if is_code and not second.shape and not find_phrase_end(name, start + 1, stop, flags.ROLE_ANY_LOCATION):
            return start + 1, stop
    if stop - start > 2 and last.shape & flags.SHAPE_DIGITS and not last.gap and name.letters[last.start] == DIGIT_ZERO:
        word = tokens[stop - 2]
        if (
            last.stop - last.start >= _MIN_SUFFIX_CODE_LENGTH
            and word.stop - word.start >= _MIN_WORD_LENGTH_BEFORE_CODE
            and not name.starting_roles[stop - 2] & flags.ROLE_SERIES
        ):
            return start, stop - 1
    return start, stop


@kernel_helper
def is_bracketed_acronym(name: AnnotatedName, start: int, index: int) -> bool:
    """Return whether token `index` is in brackets and consists of initials of the tokens `start:index`."""
    tokens = name.tokens
    letters = name.letters
    token = tokens[index]
    if not (token.gap & flags.GAP_OPEN_BRACKET and tokens[index + 1].gap & flags.GAP_CLOSE_BRACKET):
        return False
    if token.shape & (flags.SHAPE_DIGITS | flags.SHAPE_LETTER) or letters[token.start] != letters[tokens[start].start]:
        return False
    if name.starting_roles[index] & (flags.ROLE_LOCATION | flags.ROLE_NUMERAL):
        return False
    offset = token.start
    for word_index in range(start, index):
        offset += offset < token.stop and letters[offset] == letters[tokens[word_index].start]
    return token.stop - offset <= (1 if token.stop - token.start > _MAX_EXACT_ACRONYM_LENGTH else 0)


@kernel_helper
def strip_stop_words(name: AnnotatedName, start: int, stop: int) -> tuple[int, int]:
    while stop - start > 1 and get_roles(name, start, start + 1) & flags.ROLE_STOP_WORD:
        start += 1
    while stop - start > 1 and get_roles(name, stop - 1, stop) & flags.ROLE_STOP_WORD:
        stop -= 1
    return start, stop
