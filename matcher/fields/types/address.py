"""Street addresses, parsed into house number, unit, direction and street tokens, and the towns that they are in."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.cleaning import (
    build_alternation,
    compute_match_fraction,
    compute_true_fraction,
    fold_values,
    get_value_list,
    load_column_rules,
    map_tokens,
    normalize_punctuation,
)
from matcher.fields.types.base import MAX_IDENTIFYING_BLOCK_ENTITIES, FieldType
from matcher.fields.values import (
    MINOR_TOKEN_WEIGHT,
    PREFIX_SIMILARITY,
    FieldValues,
    ValuePairs,
    build_field_tokens,
    compute_token_coverage,
    hash_values,
    split_values,
)
from matcher.names.normalization.rule_loader import load_builtin_rules
from matcher.names.normalization.text_columns import replace_matches
from matcher.runtime.arrays import (
    BoolArray,
    Float64Array,
    Int64Array,
    IntArray,
    mark_run_starts,
    to_bool_mask,
    to_string_array,
)
from matcher.runtime.hashing import combine_hashes, hash_strings

_FUNCTION_WORDS = ("de", "la", "the", "of", "at", "and", "no", "po")  # street words that occur in any text
_MIN_STREET_FRACTION = 0.5
_MAX_UNIT_LENGTH = 4  # unless the unit is a number
_MIN_POSTCODE_LENGTH = 5  # house numbers are shorter
_DIRECTION_CODES = {"s": -1, "n": 1, "w": -2, "e": 2}

# Address similarity is linear in street similarity, with coefficients that depend on the house numbers.
_OTHER_BUILDING_SLOPE = 0.16
_ONE_NUMBER_INTERCEPT = 0.2
_ONE_NUMBER_SLOPE = 0.35
_NO_NUMBER_INTERCEPT = 0.1
_NO_NUMBER_SLOPE = 0.7
_OTHER_UNIT_SLOPE = 0.7
_MIN_SAME_NUMBER_SIMILARITY = 0.16


class _AddressTokens(NamedTuple):
    stems: pa.Array  # without an ordinal suffix: 47th Street is also written 47 Street
    stem_hashes: Int64Array
    hashes: Int64Array
    lengths: IntArray
    directions: Int64Array
    is_number: BoolArray
    is_ordinal: BoolArray
    is_minor: BoolArray
    is_unit_word: BoolArray
    is_floor: BoolArray
    is_box: BoolArray


@functools.cache
def load_address_abbreviations() -> dict[str, str]:
    """Map each variant of an address word to its canonical form."""
    tables = [load_column_rules()[table_name] for table_name in ("street_words", "unit_words", "address_words")]
    return {variant: canonical for table in tables for canonical, variants in table.items() for variant in variants}


class AddressType(FieldType):
    name = "address"
    max_agreement_weight = 5.0
    prior_disagreement_rate = 0.5
    site_conflict_weight = -9.5
    is_identifying = True
    is_location = True
    has_street = True
    max_block_entities = MAX_IDENTIFYING_BLOCK_ENTITIES

    def matches_sample(self, sample: pa.Array, placeholders: pa.Array) -> bool:
        street_word = "|".join(word for word in load_column_rules()["street_words"] if word not in _FUNCTION_WORDS)
        pattern = rf"^\d+\w? (?:\w+ ){{0,4}}(?:{street_word})\b|\b(?:{street_word}) \d"
        return compute_match_fraction(self.clean_values(sample, placeholders), pattern) >= _MIN_STREET_FRACTION

    def normalize_values(self, strings: pa.Array) -> pa.Array:
        strings = normalize_punctuation(pc.replace_substring(strings, "#", " ste "))
        strings = replace_matches(strings, rf"(\pL{{3}})({build_alternation('street_endings')})\b", r"\1 \2")
        return map_tokens(replace_matches(strings, r"(\d) (th|nd)\b", r"\1\2"), load_address_abbreviations())

    def parse_values(self, strings: pa.Array) -> FieldValues:
        all_tokens, record_indices = split_values(strings)
        tokens = _classify_tokens(all_tokens)
        is_unit, is_house_number = _classify_numbers(tokens, record_indices)

        def take_first_values(is_selected: BoolArray, token_values: IntArray) -> Int64Array:
            """Return the value of each record's first selected token, or 0."""
            token_indices = _find_first_tokens(is_selected, record_indices)
            record_values = np.zeros(len(strings), np.int64)
            record_values[record_indices[token_indices]] = token_values[token_indices]
            return record_values

        is_street_token = ~(is_unit | tokens.is_unit_word)
        is_street_token[_find_first_tokens(is_house_number, record_indices)] = False
        house_numbers = take_first_values(is_house_number, tokens.hashes)
        streets = take_first_values(is_street_token & ~tokens.is_minor, tokens.stem_hashes)
        common_streets = _classify_tokens(to_string_array(get_value_list("ordinary_streets"))).stem_hashes
        weights = np.where(tokens.is_minor, MINOR_TOKEN_WEIGHT, 1)[is_street_token]
        # A line such as "Suite 200" identifies no location.
        keys = hash_values(strings) * ((house_numbers != 0) | (streets != 0))
        return FieldValues(
            keys=keys,
            coarse_keys=np.where(house_numbers != 0, combine_hashes(house_numbers, streets), keys),
            numbers=house_numbers,
            details=take_first_values(is_unit, tokens.hashes),
            directions=take_first_values((tokens.directions != 0) & is_street_token, tokens.directions),
            is_common=(streets == 0) | np.isin(streets, common_streets),
            is_invalid=np.zeros(len(strings), bool),
            tokens=build_field_tokens(
                tokens.stems.filter(is_street_token), record_indices[is_street_token], weights, len(strings)
            ),
        )

    def compare_unequal_values(self, pairs: ValuePairs) -> Float64Array:
        coverage = compute_token_coverage(pairs)
        street_similarity = np.square(coverage.maximum) * (coverage.first_token_similarity != 0)
        # "100 Main St, Austin" and "100 Main St, Dallas" share most tokens but are different locations.
        is_common = pairs.left.is_common[pairs.left_indices] | pairs.right.is_common[pairs.right_indices]
        street_similarity *= ~(is_common & (coverage.maximum < PREFIX_SIMILARITY))
        left_numbers, right_numbers = pairs.get_parts("numbers")
        left_directions, right_directions = pairs.get_parts("directions")
        is_opposite = (left_directions == -right_directions) & (left_directions != 0)
        same_number_slope = np.where(pairs.mark_conflicts("details"), _OTHER_UNIT_SLOPE, 1)
        return np.select(
            [pairs.mark_conflicts("numbers") | is_opposite, left_numbers != right_numbers, left_numbers == 0],
            [
                _OTHER_BUILDING_SLOPE * street_similarity,
                _ONE_NUMBER_INTERCEPT + _ONE_NUMBER_SLOPE * street_similarity,
                _NO_NUMBER_INTERCEPT + _NO_NUMBER_SLOPE * street_similarity,
            ],
            np.maximum(street_similarity * same_number_slope, _MIN_SAME_NUMBER_SIMILARITY),
        )


def _classify_tokens(tokens: pa.Array) -> _AddressTokens:
    encoded = pc.dictionary_encode(tokens)
    distinct, codes = encoded.dictionary, encoded.indices.to_numpy()
    is_ordinal = pc.match_substring_regex(distinct, r"^\d+(?:st|nd|rd|th)$")
    stems = pc.if_else(is_ordinal, pc.ascii_rtrim(distinct, "stndrh"), distinct)
    direction_indices = pc.index_in(distinct, to_string_array(list(_DIRECTION_CODES))).fill_null(-1).to_numpy()

    def mark_words(words: Iterable[str]) -> BoolArray:
        return to_bool_mask(pc.is_in(distinct, to_string_array(list(words))))[codes]

    return _AddressTokens(
        stems=stems.take(codes),
        stem_hashes=hash_strings(stems)[codes],
        hashes=hash_strings(distinct)[codes],
        lengths=pc.binary_length(tokens).to_numpy(),
        directions=np.array([*_DIRECTION_CODES.values(), 0])[direction_indices][codes],
        is_number=to_bool_mask(pc.match_substring_regex(distinct, r"^\d+[a-z]?$"))[codes],
        is_ordinal=to_bool_mask(is_ordinal)[codes],
        is_minor=mark_words(load_column_rules()["street_words"]),
        is_unit_word=mark_words(load_column_rules()["unit_words"]),
        is_floor=mark_words(["floor"]),
        is_box=mark_words(["box"]),
    )


def _find_first_tokens(is_selected: BoolArray, record_indices: IntArray) -> IntArray:
    """Return the index of the first selected token of each record that has one."""
    token_indices = np.flatnonzero(is_selected)
    return token_indices[mark_run_starts(record_indices[token_indices])]


def _classify_numbers(tokens: _AddressTokens, record_indices: IntArray) -> tuple[BoolArray, BoolArray]:
    """Return which tokens are unit numbers, and which can be house numbers."""
    has_previous = ~mark_run_starts(record_indices)
    follows_unit_word = np.roll(tokens.is_unit_word, 1) & has_previous & ~tokens.is_unit_word
    is_unit = follows_unit_word & (tokens.is_number | (tokens.lengths <= _MAX_UNIT_LENGTH))
    # In "2nd floor 12 High St" the unit precedes its unit word.
    is_floor_number = tokens.is_ordinal & np.roll(tokens.is_floor & has_previous, -1)
    is_unit = (is_unit & ~np.roll(is_floor_number, 2)) | is_floor_number
    is_postcode = (tokens.lengths >= _MIN_POSTCODE_LENGTH) & has_previous & ~np.roll(tokens.is_box, 1)
    return is_unit, tokens.is_number & ~is_unit & ~is_postcode


_MIN_KNOWN_CITY_FRACTION = 0.3  # low, because only larger towns are known


class TownType(FieldType):
    name = "town"
    max_agreement_weight = 1.5
    prior_disagreement_rate = 0.35
    site_conflict_weight = -5.0
    is_location = True
    normalizes_partition_values = True

    def matches_sample(self, sample: pa.Array, placeholders: pa.Array) -> bool:
        cities = normalize_punctuation(fold_values(to_string_array(load_builtin_rules()["places"]["cities"])))
        return compute_true_fraction(pc.is_in(normalize_punctuation(sample), cities)) >= _MIN_KNOWN_CITY_FRACTION

    def normalize_values(self, strings: pa.Array) -> pa.Array:
        return map_tokens(normalize_punctuation(strings), load_address_abbreviations())
