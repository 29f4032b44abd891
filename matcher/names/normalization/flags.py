"""Byte values, bit flags and structured dtypes that normalization shares with later stages."""

import numpy as np

SPACE = ord(" ")
QUESTION_MARK = ord("?")
DIGIT_ZERO, DIGIT_NINE = b"09"
UPPERCASE_A, UPPERCASE_Z = b"AZ"
LOWERCASE_A, LOWERCASE_E, LOWERCASE_I, LOWERCASE_O, LOWERCASE_S, LOWERCASE_Y = b"aeiosy"
VOWELS = tuple(b"aeiou")
MIN_NON_ASCII_BYTE = 0x80
MIN_CJK_LEAD_BYTE = 0xE3
CJK_CHARACTER_BYTE_COUNT = 3

# A longer string is treated as a pasted paragraph. It becomes a single token, which only an exact copy matches.
MAX_TOKEN_COUNT = 60
ALIAS_SEPARATOR = 1  # the byte that folding inserts between a name and the same name in another script
SITE_SEPARATOR = 2  # the byte that folding inserts before the name of a branch

# The separators that precede a token.
GAP_SPACE = 1 << 0
GAP_DOT = 1 << 1
GAP_COMMA = 1 << 2
GAP_OPEN_BRACKET = 1 << 3
GAP_CLOSE_BRACKET = 1 << 4
GAP_DASH = 1 << 5  # a spaced hyphen, colon or the like
GAP_SLASH = 1 << 6
GAP_HYPHEN = 1 << 7
GAP_AMPERSAND = 1 << 8
GAP_ALIAS_SEPARATOR = 1 << 9
GAP_SITE_SEPARATOR = 1 << 10
GAP_NUMBER_SIGN = 1 << 11
GAP_AT_SIGN = 1 << 12
GAP_BREAK = (
    GAP_COMMA | GAP_OPEN_BRACKET | GAP_CLOSE_BRACKET | GAP_DASH | GAP_SLASH | GAP_ALIAS_SEPARATOR | GAP_SITE_SEPARATOR
)

# The shape of a token; 0 for an ordinary word.
SHAPE_DIGITS = 1 << 0
SHAPE_LETTER = 1 << 1
SHAPE_INITIALS = 1 << 2  # letters joined by punctuation: "S.A."
SHAPE_SLASHED = 1 << 3  # initials joined by a slash: "c/o"
SHAPE_ORDINAL = 1 << 4  # digits whose suffix was dropped: "25th"

TOKEN_RANGE_DTYPE = np.dtype([("start", "i8"), ("stop", "i8"), ("gap", "i8"), ("shape", "i8")])

# The roles that rules give a phrase. It may have several: "co" is a legal form, a state and, as "c/o", a marker.
# They are bits of an int64, so 1 << 62 is the last.
ROLE_STOP_WORD = 1 << 0
ROLE_FUNCTION_WORD = 1 << 1
ROLE_GENERIC = 1 << 2
ROLE_AFFILIATE = 1 << 3
ROLE_SERIES = 1 << 4
ROLE_NUMBER_SIGN = 1 << 5
ROLE_ADDRESS = 1 << 6
ROLE_LOCATION = 1 << 7
ROLE_REGION_CODE = 1 << 8
ROLE_LEGAL_FORM = 1 << 9
ROLE_UNAMBIGUOUS_LEGAL_FORM = 1 << 10  # a legal form at any position: the rule key `anywhere`
ROLE_REPLACED = 1 << 11
ROLE_NUMERAL = 1 << 12
ROLE_ALIAS_MARKER = 1 << 13
ROLE_FORMER_NAME_MARKER = 1 << 14
ROLE_COMPANY_BEFORE = 1 << 15
ROLE_COMPANY_AFTER = 1 << 16
ROLE_NOTE = 1 << 17
ROLE_RETIRED = 1 << 18
ROLE_REQUIRES_SLASH = 1 << 19
ROLE_PREFIX_LEGAL_FORM = 1 << 20  # may precede the name
ROLE_GENERIC_LEGAL_FORM = 1 << 21  # of the family "any", such as "Company"
ROLE_FUND = 1 << 22
ROLE_TOWN = 1 << 23
ROLE_FACILITY = 1 << 24
ROLE_BRANCH = 1 << 25
ROLE_VENUE = 1 << 26
ROLE_SITE_PREPOSITION = 1 << 27
ROLE_INDEPENDENT = 1 << 28  # a number or a place after it names a separate body
ROLE_UMBRELLA = 1 << 29  # text after its name names a compartment
ROLE_LOCATED_SITE = 1 << 30  # a site if a town is adjacent
ROLE_ORDINAL = 1 << 31
ROLE_CARDINAL_WORD = 1 << 32  # a numeral that is neither an ordinal nor Roman
ROLE_TITLE = 1 << 33
ROLE_NAME_PARTICLE = 1 << 34
ROLE_STAND_IN_MARKER = 1 << 35
ROLE_STAND_IN_OPENER = 1 << 36
ROLE_STAND_IN_TERM = 1 << 37
ROLE_STAND_IN_MODIFIER = 1 << 38
ROLE_ANY_LOCATION = ROLE_LOCATION | ROLE_REGION_CODE
ROLE_ANY_LINKING = ROLE_FUNCTION_WORD | ROLE_STOP_WORD
ROLE_ANY_MARKER = (
    ROLE_ALIAS_MARKER | ROLE_FORMER_NAME_MARKER | ROLE_COMPANY_BEFORE | ROLE_COMPANY_AFTER | ROLE_NOTE | ROLE_RETIRED
)

# What the legal form rules say about a phrase, beyond its roles.
FORM_AMBIGUOUS = 1 << 0  # as often part of the name; it has no ROLE_LEGAL_FORM
FORM_USUALLY_SUFFIX = 1 << 1
FORM_ATTACHED = 1 << 2  # may be joined to the word before it
FORM_CONTINUES_ATTACHED = 1 << 3  # the second token of such a form: "mbH"
FORM_HAS_PARTNERS = 1 << 4
FORM_PARTNER_MARKER = 1 << 5
FORM_PREFIX = 1 << 6  # introduces a name: "Ditta"
FORM_SLASHED_PREFIX = 1 << 7

PHRASE_DTYPE = np.dtype(
    [
        ("roles", "i8"),
        ("replacement_start", "i4"),
        ("replacement_stop", "i4"),
        ("token_count", "i4"),
        ("legal_form", "i4"),
        ("region", "i4"),  # positive for a state, negative for a country
        ("form_flags", "i4"),
        ("form_countries", "i8"),  # where the legal form is used, as a bit for each country that has prefixes
        ("prefix_countries", "i8"),  # where the phrase is a prefix
    ],
    align=True,
)

# How a variant was derived, and what its punctuation indicates. These values are part of a name's hash.
VARIANT_ALIAS = 1 << 0
VARIANT_FORMER_NAME = 1 << 1
VARIANT_ACRONYM = 1 << 2
VARIANT_UMLAUT_EXPANDED = 1 << 3
VARIANT_TRANSLITERATED = 1 << 4
VARIANT_ROMANIZED_CJK = 1 << 5
VARIANT_AMBIGUOUS_LEGAL_FORM = 1 << 6
VARIANT_MISPLACED_LEGAL_FORM = 1 << 7
VARIANT_HAS_COMMA = 1 << 8
VARIANT_MAYBE_TRUNCATED = 1 << 9
VARIANT_FILLS_FIELD = 1 << 10  # its length is a common database column width
VARIANT_LOST_CHARACTERS = 1 << 11
VARIANT_PERSON = 1 << 12
VARIANT_ORDINAL = 1 << 13  # "First" or "1st"; the token is "1"
VARIANT_CARDINAL_WORD = 1 << 14  # "One"

# What the text that was removed from a variant consists of.
REMOVED_NUMBER = 1 << 0
REMOVED_LOCATION = 1 << 1
REMOVED_SITE_WORD = 1 << 2  # "Store", "Branch", "Street"
REMOVED_OTHER_WORD = 1 << 3
REMOVED_AFFIX = 1 << 4  # a prefix or suffix that was learned from the list

VARIANT_DTYPE = np.dtype(
    [
        ("letters_hash", "i8"),  # of the letters before replacement, without spaces
        ("prefix_key", "i8"),  # the first letters, packed into a sort key
        ("suffix_key", "i8"),  # the last letters, reversed
        ("initials_key", "i8"),  # equal for an acronym and its expansion; see acronyms.py
        ("flags", "i2"),
        ("legal_form", "i2"),
        ("region", "i2"),  # from a suffix such as "/DE/" or ", Ohio"
        ("head_token_count", "u1"),  # tokens before a legal form, dash or bracket that more tokens follow; else 0
        ("letter_count", "u1"),  # saturates at 255
        ("removed_hash", "i4"),  # of removed text that may tell two entities apart, else 0; always 0 in a chain
        ("removed_kinds", "i2"),  # REMOVED_ flags
        ("is_description", "?"),  # "Plumbing", "Bochum" or "Dental Clinic", which identifies no organization
        ("padding", "u1"),
    ]
)

# What was removed from a raw name. A trailing numeric code counts as an annotation too.
HAS_ANNOTATION = 1 << 0
IS_RETIRED = 1 << 1
