"""The attributes of tokens that later stages use. They can be computed for any names, even with unseen tokens."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.names.normalization.flags import (
    DIGIT_NINE,
    DIGIT_ZERO,
    MIN_CJK_LEAD_BYTE,
    MIN_NON_ASCII_BYTE,
    ROLE_AFFILIATE,
    ROLE_FUNCTION_WORD,
    ROLE_FUND,
    ROLE_GENERIC,
    ROLE_LOCATION,
    ROLE_SERIES,
)
from matcher.names.normalization.rule_compiler import CompiledRules
from matcher.names.vocabulary.letters import encode_letters
from matcher.names.vocabulary.spelling_index import SpellingIndex, build_spelling_index
from matcher.names.vocabulary.tokens import Tokens
from matcher.names.vocabulary.vocabulary import (
    ABBREVIATION,
    COMPOUND,
    LONG_TOKEN_LENGTH,
    MISSPELLING,
    NO_SYNONYM,
    Vocabulary,
)
from matcher.names.word_roles import load_word_roles
from matcher.runtime.arrays import (
    BoolArray,
    Float64Array,
    Int16Array,
    Int32Array,
    Int64Array,
    StructArray,
    UInt8Array,
    get_utf8_buffers,
    take_or_default,
    to_string_array,
)
from matcher.runtime.hashing import HashTable, build_hash_table, hash_strings, lookup_keys

IS_FUNCTION_WORD = 1 << 0
IS_GENERIC = 1 << 1
IS_AFFILIATE = 1 << 2
IS_SERIES = 1 << 3
IS_LOCATION = 1 << 4
IS_NUMBER = 1 << 5
IS_CODE = 1 << 6  # a long number, or one with a leading zero
IS_LETTER = 1 << 8
IS_CJK_CHARACTER = 1 << 9
IS_LEGAL_FORM_PREFIX = 1 << 10
IS_FUND = 1 << 11
IS_TYPO = 1 << 12
_FLAG_BY_ROLE = {
    ROLE_FUNCTION_WORD: IS_FUNCTION_WORD,
    ROLE_GENERIC: IS_GENERIC,
    ROLE_AFFILIATE: IS_AFFILIATE,
    ROLE_SERIES: IS_SERIES,
    ROLE_LOCATION: IS_LOCATION,
    ROLE_FUND: IS_FUND,
}

# The part of a name that a token is. From OTHER_BODY_PART to SURNAME_PART they follow the bits in word_roles.py.
DISTINCTIVE_PART, OTHER_BODY_PART, TYPE_PART, ACTIVITY_PART, PLACE_PART, GIVEN_NAME_PART, SURNAME_PART = range(7)
DESIGNATOR_PART, FUNCTION_WORD_PART = 7, 8
PART_LABELS = (
    "distinctive",
    "other body",
    "type",
    "activity",
    "place",
    "given name",
    "surname",
    "number or letter",
    "linking word",
)
_PART_BY_ROLE_MASK = np.array([(mask & -mask).bit_length() for mask in range(256)], np.uint8)  # of the lowest bit

TOKEN_DTYPE = np.dtype(
    [
        ("hash", "i8"),
        ("canonical_id", "i4"),  # the vocabulary id of the token, its expansion or (IS_TYPO) its correction; or -1
        ("idf", "f4"),  # -ln of the fraction of names that contain it, up to MAX_IDF
        ("letter_offset", "u4"),  # into TokenAttributes.letters
        ("list_count", "i4"),  # the number of the list's names that contain it
        ("log_background_frequency", "i2"),  # log2 of the number of background names that contain it
        ("flags", "i2"),
        ("legal_form", "i2"),  # the legal form that it spells, negated if it is a misspelling; or 0
        ("region", "i2"),
        ("translation_hash", "i4"),  # of its English translation, or else of itself
        ("part", "u1"),
        ("list_percent", "u1"),  # the percentage of the list's names that contain it
        ("letter_count", "u1"),
    ],
    align=True,
)

PRIOR_NAME_COUNT = 50_000  # the background corpus has the weight of a list of this many names
MAX_IDF = 10.5
MAX_TERMS_PER_TOKEN = 2  # a compound has one for each part
NO_TERM = -1

_MIN_DOCUMENT_FREQUENCY = 0.5
_LIST_COUNT_DIVISOR = 8  # converts a count in the list to a lower bound on the background frequency
_MIN_WORD_PRIOR_COUNT = 40  # a token this frequent in the background corpus is neither a numeral nor a typo
_MIN_TYPO_FREQUENCY_RATIO = 50  # of the correction to the token, for IS_TYPO
_MIN_LEGAL_FORM_TYPO_LENGTH = 6
# A token without a built-in role is boilerplate if this many names, and this fraction of the list, contain it.
_MIN_BOILERPLATE_COUNT = 20
_MIN_BOILERPLATE_FRACTION = 0.003
_SHORT_LIST_SMOOTHING_COUNT = 20  # added to the size of the list, so that two names do not make a word usual
_MIN_CODE_LENGTH = 5  # so a year is not a code

_MAX_UTF8_CHARACTER_LENGTH = 4

# A Roman numeral that no rule lists, with an optional series letter, marks an affiliate and is not a typo.
_ROMAN_NUMERAL_PATTERN = "^c{0,3}(xc|xl|l?x{0,3})(ix|iv|v?i{0,3})[a-h]?$"
_ROMAN_DIGITS = tuple(b"clxvi")
_MIN_ROMAN_NUMERAL_LENGTH = 3
_MAX_ROMAN_NUMERAL_LENGTH = 8


@dataclass(frozen=True)
class TokenAttributes:
    """The attributes of each of `Tokens.strings`.

    Attributes:
        records: A TOKEN_DTYPE record for each token.
        letters: The tokens, with one byte for each letter.
        terms: The TF-IDF terms of each token, with shape `(tokens, MAX_TERMS_PER_TOKEN)`. A term is a vocabulary id,
            NO_TERM, or for an unseen token a number below NO_TERM that is valid only within these tokens.
        document_frequencies: The document frequency of each of `terms`, blended with the background corpus.
    """

    records: StructArray
    letters: UInt8Array
    terms: Int32Array
    document_frequencies: Float64Array


class LegalFormIndex(NamedTuple):
    """Recognizes truncated and misspelled one-token legal forms.

    Attributes:
        prefixes: The hashes of the spellings' proper prefixes.
        spelling_index: Indexes the long spellings.
        legal_forms: The legal form of each spelling in `spelling_index`.
    """

    prefixes: HashTable
    spelling_index: SpellingIndex
    legal_forms: Int16Array

    def find_nearest(self, tokens: pa.Array) -> Int16Array:
        """Return the legal form that is about one edit from each of `tokens`, or 0."""
        return take_or_default(self.legal_forms, self.spelling_index.find_nearest(tokens))


@dataclass(frozen=True)
class Lexicon:
    """The rules and a fitted vocabulary, with the arrays that `build_lexicon` derives from them. It is read-only.

    Attributes:
        rules: The normalization rules.
        vocabulary: The tokens, their counts and their synonyms.
        document_count: The number of names, including the weight of the background corpus.
        token_terms: The terms of each vocabulary id, with shape `(tokens, MAX_TERMS_PER_TOKEN)`.
        term_document_frequencies: The blended document frequency of each term, summed over its tokens.
        legal_form_index: The one-token legal forms of `rules`.
    """

    rules: CompiledRules
    vocabulary: Vocabulary
    document_count: int
    token_terms: Int32Array
    term_document_frequencies: Float64Array
    legal_form_index: LegalFormIndex

    def compute_attributes(self, tokens: Tokens) -> TokenAttributes:
        """Return the attributes of each of `tokens.strings`."""
        vocabulary, utf8 = self.vocabulary, get_utf8_buffers(tokens.strings)
        ids = lookup_keys(vocabulary.table, tokens.hashes)
        counts = take_or_default(vocabulary.counts, ids)
        prior_counts = vocabulary.priors.lookup_counts(tokens.hashes)
        synonym_types = take_or_default(vocabulary.synonym_types, ids, NO_SYNONYM)
        target_ids = take_or_default(vocabulary.target_ids, ids, -1)
        frequencies = _combine_counts(vocabulary, counts, prior_counts)
        records = self._build_lexical_records(tokens, prior_counts)
        records["list_count"] = counts
        records["list_percent"] = 100 * counts // (vocabulary.name_count + _SHORT_LIST_SMOOTHING_COUNT)
        is_boilerplate = counts >= max(_MIN_BOILERPLATE_COUNT, _MIN_BOILERPLATE_FRACTION * vocabulary.name_count)
        word_roles = load_word_roles()
        role_indices = lookup_keys(word_roles.table, tokens.hashes)
        role_masks = take_or_default(word_roles.roles, role_indices)
        records["part"] = _assign_parts(role_masks, records["flags"], is_boilerplate)
        records["translation_hash"] = np.where(
            role_indices < 0, tokens.hashes, word_roles.translation_hashes[role_indices]
        )
        records["canonical_id"] = np.where(synonym_types == ABBREVIATION, target_ids, ids)

        # Two typos of one long and much more frequent token are equivalent, whatever their own edit distance.
        typos = np.flatnonzero((synonym_types == MISSPELLING) & (np.diff(utf8.offsets) >= LONG_TOKEN_LENGTH))
        target_counts = vocabulary.counts[target_ids[typos]] + vocabulary.prior_counts[target_ids[typos]]
        typos = typos[target_counts >= _MIN_TYPO_FREQUENCY_RATIO * (counts[typos] + prior_counts[typos])]
        correction_ids = target_ids[typos]
        records["flags"][typos] |= IS_TYPO
        records["canonical_id"][typos] = correction_ids
        frequencies[typos] = _combine_counts(
            vocabulary, vocabulary.counts[correction_ids], vocabulary.prior_counts[correction_ids]
        )

        idf = np.log((self.document_count + 1) / np.maximum(frequencies, _MIN_DOCUMENT_FREQUENCY))
        records["idf"] = np.minimum(idf, MAX_IDF)
        background_counts = np.maximum(prior_counts, counts // _LIST_COUNT_DIVISOR)
        records["log_background_frequency"] = np.log2(1 + background_counts).round()

        self._resolve_unseen_tokens(tokens, prior_counts, ids)
        terms, term_frequencies = self._lookup_terms(ids, tokens.hashes, frequencies)
        return TokenAttributes(records, encode_letters(utf8, records), terms, term_frequencies)

    def _resolve_unseen_tokens(self, tokens: Tokens, prior_counts: Int64Array, ids: Int32Array) -> None:
        """Replace -1 in `ids` with the id of the vocabulary token that the unseen token misspells, if any."""
        unseen = np.flatnonzero(ids < 0)
        if len(unseen):
            strings = tokens.strings.take(unseen)
            nearest_ids = self.vocabulary.spelling_index.find_nearest(strings)
            typos = self.vocabulary.select_misspellings(strings, prior_counts[unseen], nearest_ids)
            ids[unseen[typos]] = nearest_ids[typos]

    def _lookup_terms(
        self, ids: Int32Array, hashes: Int64Array, token_frequencies: Float64Array
    ) -> tuple[Int32Array, Float64Array]:
        """Return the terms of each token and their document frequencies."""
        terms = np.stack([take_or_default(column, ids, NO_TERM) for column in self.token_terms.T], axis=1)
        frequencies = take_or_default(self.term_document_frequencies, terms.ravel()).reshape(-1, MAX_TERMS_PER_TOKEN)
        # An unseen token gets a term of its own, below all others, so that it keeps its weight in the norm.
        unseen = np.flatnonzero(ids < 0)
        terms[unseen[np.argsort(hashes[unseen])], 0] = np.arange(NO_TERM - len(unseen), NO_TERM)
        frequencies[unseen, 0] = token_frequencies[unseen]
        return terms, frequencies

    def _build_lexical_records(self, tokens: Tokens, prior_counts: Int64Array) -> StructArray:
        """Return TOKEN_DTYPE records with the fields that do not depend on the list's counts."""
        data, offsets = get_utf8_buffers(tokens.strings)
        lengths = np.diff(offsets)
        first_bytes = data[offsets[:-1]]
        phrases = self.rules.phrases
        rule_entries = phrases.entries[np.maximum(lookup_keys(phrases.table, tokens.hashes), 0)]
        is_rare = prior_counts < _MIN_WORD_PRIOR_COUNT

        flags = np.zeros(len(lengths), np.int16)
        for role, flag in _FLAG_BY_ROLE.items():
            flags[rule_entries["roles"] & role != 0] |= flag
        is_number = first_bytes <= DIGIT_NINE
        flags[is_number] = IS_NUMBER  # replaces any role
        flags[is_number & ((lengths >= _MIN_CODE_LENGTH) | (first_bytes == DIGIT_ZERO))] |= IS_CODE
        flags[~is_number & (lengths == np.where(first_bytes < MIN_NON_ASCII_BYTE, 1, 2))] |= IS_LETTER
        flags[(first_bytes >= MIN_CJK_LEAD_BYTE) & (lengths <= _MAX_UTF8_CHARACTER_LENGTH)] |= IS_CJK_CHARACTER
        has_numeral_length = (lengths >= _MIN_ROMAN_NUMERAL_LENGTH) & (lengths <= _MAX_ROMAN_NUMERAL_LENGTH)
        candidates = np.flatnonzero(np.isin(first_bytes, _ROMAN_DIGITS) & has_numeral_length & is_rare)
        is_numeral = pc.match_substring_regex(tokens.strings.take(candidates), _ROMAN_NUMERAL_PATTERN)
        flags[candidates[is_numeral.to_numpy(zero_copy_only=False)]] |= IS_AFFILIATE
        flags[lookup_keys(self.legal_form_index.prefixes, tokens.hashes) >= 0] |= IS_LEGAL_FORM_PREFIX

        records = np.zeros(len(lengths), TOKEN_DTYPE)
        records["hash"] = tokens.hashes
        records["flags"] = flags
        records["region"] = rule_entries["region"]
        records["legal_form"] = rule_entries["legal_form"]
        if self.vocabulary.synonym_measure != "none":
            has_no_role = rule_entries["roles"] == 0
            candidates = np.flatnonzero(is_rare & (lengths >= _MIN_LEGAL_FORM_TYPO_LENGTH) & has_no_role)
            records["legal_form"][candidates] = -self.legal_form_index.find_nearest(tokens.strings.take(candidates))
        return records


def _assign_parts(role_masks: UInt8Array, flags: Int16Array, is_boilerplate: BoolArray) -> UInt8Array:
    """Return each token's part: from the rules' `flags`, else from its built-in roles, else from the list."""
    parts = _PART_BY_ROLE_MASK[role_masks]
    is_descriptive = (parts == DISTINCTIVE_PART) & (is_boilerplate | (flags & (IS_GENERIC | IS_AFFILIATE) != 0))
    parts[is_descriptive] = ACTIVITY_PART
    parts[flags & IS_LOCATION != 0] = PLACE_PART
    parts[flags & (IS_NUMBER | IS_LETTER) != 0] = DESIGNATOR_PART
    parts[flags & IS_FUNCTION_WORD != 0] = FUNCTION_WORD_PART
    return parts


def _combine_counts(vocabulary: Vocabulary, counts: Int64Array, prior_counts: Int64Array) -> Float64Array:
    """Add `prior_counts` to `counts`, scaled to a background corpus of PRIOR_NAME_COUNT names."""
    return counts + prior_counts * (PRIOR_NAME_COUNT / max(vocabulary.priors.name_count, 1))


def _compute_token_terms(vocabulary: Vocabulary) -> Int32Array:
    """Map each token to the singular of its synonym target, or of both parts if that is a compound."""
    synonym_types, target_ids = vocabulary.synonym_types, vocabulary.target_ids
    singular_ids = vocabulary.find_singular_ids() if vocabulary.synonym_measure != "none" else target_ids
    # A typo, an abbreviation or the plural of a compound is split like that compound.
    resolved_ids = np.where(synonym_types == COMPOUND, np.arange(len(synonym_types)), target_ids)
    resolved_ids = np.where(synonym_types[resolved_ids] == NO_SYNONYM, singular_ids[resolved_ids], resolved_ids)
    second_ids = vocabulary.second_target_ids[resolved_ids]
    first_ids = np.where(second_ids < 0, resolved_ids, target_ids[resolved_ids])
    return np.stack([singular_ids[first_ids], take_or_default(singular_ids, second_ids, NO_TERM)], axis=1)


def _build_legal_form_index(legal_form_by_spelling: dict[str, int]) -> LegalFormIndex:
    prefixes = [spelling[:length] for spelling in legal_form_by_spelling for length in range(1, len(spelling))]
    long_spellings = [spelling for spelling in legal_form_by_spelling if len(spelling) > _MIN_LEGAL_FORM_TYPO_LENGTH]
    spelling_index, _ = build_spelling_index(to_string_array(long_spellings))
    return LegalFormIndex(
        prefixes=build_hash_table(hash_strings(to_string_array(prefixes))),
        spelling_index=spelling_index,
        legal_forms=np.array([legal_form_by_spelling[spelling] for spelling in long_spellings], np.int16),
    )


def build_lexicon(rules: CompiledRules, vocabulary: Vocabulary) -> Lexicon:
    """Precompute all the arrays that `Lexicon.compute_attributes` reads."""
    document_count = vocabulary.name_count + (PRIOR_NAME_COUNT if vocabulary.priors.name_count else 0)
    token_terms = _compute_token_terms(vocabulary)
    frequencies = np.repeat(
        _combine_counts(vocabulary, vocabulary.counts, vocabulary.prior_counts), MAX_TERMS_PER_TOKEN
    )
    # Bin 0 collects NO_TERM.
    term_frequencies = np.bincount(token_terms.ravel() + 1, frequencies, len(token_terms) + 1)[1:]
    return Lexicon(
        rules=rules,
        vocabulary=vocabulary,
        document_count=document_count,
        token_terms=token_terms,
        term_document_frequencies=np.minimum(term_frequencies, document_count),
        legal_form_index=_build_legal_form_index(rules.legal_form_tokens),
    )
