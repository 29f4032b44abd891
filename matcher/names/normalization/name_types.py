"""Tell the name of a person, and a stand-in for a name, from the name of an organization.

Both tests look at the role of every word, so one ordinary word or a legal form makes the name an organization's.
`start` and `stop` are token indices.

    ELLIS, Margaret A. -> person        Margaret Ellis Catering -> organization
    Various suppliers -> stand-in       Various Artists Ltd -> organization
"""

from matcher.names.normalization import flags
from matcher.names.normalization.phrase_matcher import (
    ROLE_SEPARATE_ENTITY,
    AnnotatedName,
    ParserTables,
    collect_roles,
    ends_with_legal_form,
    find_phrase_end,
    get_entry,
    get_roles,
    get_word_roles,
    hash_letters,
    is_cjk,
)
from matcher.names.word_roles import ACTIVITY, GIVEN_NAME, ORGANIZATION_TYPE, OTHER_BODY, PLACE, SURNAME
from matcher.runtime.hashing import find_key
from matcher.runtime.jit import kernel_helper

_ROLE_STAND_IN_CORE = flags.ROLE_STAND_IN_TERM | flags.ROLE_STAND_IN_OPENER | flags.ROLE_STAND_IN_MARKER
_ROLE_STAND_IN_FILLER = flags.ROLE_STAND_IN_MODIFIER | flags.ROLE_NOTE | flags.ROLE_ANY_LINKING


@kernel_helper
def is_stand_in(name: AnnotatedName, token_count: int) -> bool:
    """Return whether the name only describes a payee, or says why there is none. rules/words.toml has the words."""
    roles = collect_roles(name, 0, token_count)
    if not roles & _ROLE_STAND_IN_CORE or roles & flags.ROLE_UNAMBIGUOUS_LEGAL_FORM:
        return False
    end = find_phrase_end(name, 0, token_count, flags.ROLE_STAND_IN_OPENER)
    if end and (end == token_count or name.tokens[end].gap & flags.GAP_BREAK & ~flags.GAP_COMMA):
        return True
    has_term = has_other_word = False
    index = 0
    while index < token_count:
        if has_other_word and name.tokens[index].gap & flags.GAP_BREAK:
            return False  # in "Normart (self-employed)" the marker is a note
        if find_phrase_end(name, index, token_count, flags.ROLE_STAND_IN_MARKER):
            # "Association of the Self-Employed" is an organization.
            is_object = has_other_word and name.starting_roles[index - 1] & flags.ROLE_ANY_LINKING != 0
            return not is_object and not ends_with_legal_form(name, 1, token_count)
        term_end = find_phrase_end(name, index, token_count, _ROLE_STAND_IN_CORE)
        end = max(term_end, find_phrase_end(name, index, token_count, _ROLE_STAND_IN_FILLER))
        has_term |= term_end > 0
        # A serial number may follow several words, "Unknown vendor 12", and in Japanese a letter does: "個人A".
        shape = name.tokens[index].shape
        is_serial = has_term and index > 1 and (shape & flags.SHAPE_DIGITS != 0 or (shape != 0 and is_cjk(name, 0)))
        has_other_word |= not end and not is_serial
        index = max(end, index + 1)
    return has_term and not has_other_word


_MAX_PERSON_TOKEN_COUNT = 6  # "Maria del Carmen Ruiz de Soto"
_MIN_ORDINARY_WORD_COUNT = 12  # in the background corpus; a word this frequent is a name only if the lexicon says so
_MAX_UNKNOWN_WORD_COUNT = 1  # no lexicon has every surname, but two unknown words are usually another language's
_MAX_JOINED_INITIALS = 2  # more are an acronym or a legal form: "S.A.T."
_MIN_UNKNOWN_GIVEN_NAME_LENGTH = 5  # a shorter word after a comma is usually a code or a legal form
_GAP_IN_PERSON_NAME = flags.GAP_SPACE | flags.GAP_DOT | flags.GAP_HYPHEN
_ROLE_NOT_PERSONAL = (
    ROLE_SEPARATE_ENTITY
    | flags.ROLE_GENERIC
    | flags.ROLE_FUNCTION_WORD
    | flags.ROLE_STOP_WORD
    | flags.ROLE_LEGAL_FORM
    | flags.ROLE_FACILITY
    | flags.ROLE_VENUE
    | flags.ROLE_INDEPENDENT
)
_PERSONAL_WORD = GIVEN_NAME | SURNAME
_ORGANIZATIONAL_WORD = OTHER_BODY | ORGANIZATION_TYPE | ACTIVITY


@kernel_helper
def _is_initial(name: AnnotatedName, index: int) -> bool:
    token = name.tokens[index]
    is_joined = token.shape == flags.SHAPE_INITIALS and token.stop - token.start <= _MAX_JOINED_INITIALS
    return is_joined or token.shape == flags.SHAPE_LETTER


@kernel_helper
def _is_frequent(name: AnnotatedName, tables: ParserTables, index: int) -> bool:
    word_index = find_key(tables.background.table, hash_letters(name, index, index + 1))
    return word_index >= 0 and tables.background.counts[word_index] >= _MIN_ORDINARY_WORD_COUNT


@kernel_helper
def _count_personal_words(name: AnnotatedName, tables: ParserTables, start: int, stop: int) -> int:
    """Count the words and initials, without particles. Returns 0 if the tokens cannot be part of a person's name."""
    word_count = unknown_count = 0
    for index in range(start, stop):
        token = name.tokens[index]
        entry = get_entry(name, index, index + 1)
        is_particle = entry.roles & flags.ROLE_NAME_PARTICLE != 0
        if index > start and token.gap & ~(_GAP_IN_PERSON_NAME | (flags.GAP_COMMA if is_particle else 0)):
            return 0
        word_count += not is_particle
        is_dotted_form = index > start and token.shape == flags.SHAPE_INITIALS and entry.legal_form != 0  # "S.A."
        if is_particle or (_is_initial(name, index) and not is_dotted_form):
            continue
        if (
            token.shape
            or entry.legal_form
            or entry.form_flags
            or entry.roles & _ROLE_NOT_PERSONAL
            or is_cjk(name, index)
        ):
            return 0
        roles = get_word_roles(name, tables, index)
        is_country = entry.region < 0 and entry.roles & flags.ROLE_LOCATION != 0
        if roles & _ORGANIZATIONAL_WORD or (is_country and index > start):  # "Vidal France"
            return 0
        if not roles & _PERSONAL_WORD:
            unknown_count += 1
            if _is_frequent(name, tables, index) or entry.roles or unknown_count > _MAX_UNKNOWN_WORD_COUNT:
                return 0
    return word_count


@kernel_helper
def _skip_titles(name: AnnotatedName, start: int, stop: int) -> int:
    while start < stop and get_roles(name, start, start + 1) & flags.ROLE_TITLE:
        start += 1
    return start


@kernel_helper
def _has_given_name(name: AnnotatedName, tables: ParserTables, start: int, stop: int) -> bool:
    """Return whether words without a comma start or end with a given name, as a person's name does."""
    has_suffix = get_roles(name, stop - 1, stop) & flags.ROLE_NAME_PARTICLE != 0 or _is_initial(name, stop - 1)
    stop -= has_suffix and stop - start > 2  # "John Ellis Jr.", "ELLIS JOHN R"
    first, last = get_word_roles(name, tables, start), get_word_roles(name, tables, stop - 1)
    if _is_initial(name, start):
        return last & SURNAME != 0
    is_compound = stop - start == 2 and not name.tokens[start + 1].gap & flags.GAP_SPACE  # "Saint-Gobain"
    if is_compound or find_key(tables.towns, hash_letters(name, start, stop)) >= 0:  # "Santa Clara"
        return False
    if first & GIVEN_NAME:
        # An unknown word after a complete name is a trade: "Avery Dennison Mfd".
        follows_surname = get_word_roles(name, tables, stop - 2) & _PERSONAL_WORD == SURNAME
        return last & _PERSONAL_WORD != 0 or not follows_surname
    return last & (GIVEN_NAME | PLACE) == GIVEN_NAME and (stop - start == 2 or first & SURNAME != 0)


@kernel_helper
def find_person_name(name: AnnotatedName, tables: ParserTables, start: int, stop: int) -> tuple[int, int, int, int]:
    """Return the bounds of a person's name before and after its comma, without titles; all 0 if it is not one.

    Without a comma, the second range is empty.
    """
    no_person = (0, 0, 0, 0)
    if not 2 <= stop - start <= _MAX_PERSON_TOKEN_COUNT or ends_with_legal_form(name, start, stop):
        return no_person
    has_title = get_roles(name, start, start + 1) & flags.ROLE_TITLE != 0
    start = _skip_titles(name, start, stop)
    while stop > start and get_roles(name, stop - 1, stop) & flags.ROLE_TITLE:
        stop -= 1
    comma = stop
    for index in range(stop - 1, start, -1):
        is_particle = get_roles(name, index, index + 1) & flags.ROLE_NAME_PARTICLE != 0  # "John Ellis, Jr."
        if name.tokens[index].gap & flags.GAP_COMMA and not is_particle:
            comma = index
    word_count = _count_personal_words(name, tables, start, comma)
    if comma == stop:
        is_person = word_count > 1 and (has_title or _has_given_name(name, tables, start, stop))
        return (start, stop, stop, stop) if is_person else no_person
    given_start = _skip_titles(name, comma, stop)
    if not word_count or not _count_personal_words(name, tables, given_start, stop):
        return no_person
    # After one word and a comma, an unknown word is a given name. A surname is a partner, and a town is an address.
    given = name.tokens[given_start]
    given_roles = get_word_roles(name, tables, given_start)
    is_unknown_name = not given_roles and given.stop - given.start >= _MIN_UNKNOWN_GIVEN_NAME_LENGTH
    is_dotted_initial = _is_initial(name, given_start) and name.tokens[given_start + 1].gap & flags.GAP_DOT != 0
    is_person = given_roles & GIVEN_NAME != 0 or (comma == start + 1 and (is_unknown_name or is_dotted_initial))
    return (start, comma, given_start, stop) if is_person else no_person
