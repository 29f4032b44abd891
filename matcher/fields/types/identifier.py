"""Tax and registration numbers, with check digits and company roots from python-stdnum and `rules/identifiers.toml`.

A marker is what makes a scheme known: a country key, or a label such as "siret". Numbers are lowercase alphanumeric.

A cleaned value is `[VAT_PREFIX ]ROOT[/BRANCH][?]`, where "?" marks a number that fails its check digit.
"""

import functools
import importlib
import re
import tomllib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.cleaning import (
    NON_ALPHANUMERIC_PATTERN,
    ROUNDED_OR_MASKED_PATTERN,
    clear_matches,
    compute_match_fraction,
    extract_group,
    map_values,
    remove_matches,
    strip_float_suffix,
    transform_selected,
)
from matcher.fields.types.base import MAX_IDENTIFYING_BLOCK_ENTITIES, FieldType, compare_keys
from matcher.fields.values import EncodedField, FieldValues, ValuePairs, build_field_values, hash_values
from matcher.names.normalization.text_columns import replace_matches
from matcher.runtime.arrays import Float64Array, Int64Array, to_bool_mask, to_string_array
from matcher.runtime.resources import RULES_DIRECTORY

_MAX_LOST_ZEROS = 2
_MAX_UNMARKED_PADDED_BRANCH = "00009"
_STDNUM_PREFIXES = {"ch.uid": "che"}  # validators that require the prefix
_BRANCH_NUMBER_LENGTH = 14  # of a CNPJ or SIRET


class NumberFormat(NamedTuple):
    module_name: str
    length: int


class NumberParts(NamedTuple):
    root: str
    branch: str = ""


@functools.cache
def load_identifier_rules() -> dict[str, Any]:
    return tomllib.loads((RULES_DIRECTORY / "identifiers.toml").read_text("utf-8"))


@functools.cache
def load_formats_by_marker() -> dict[str, list[NumberFormat]]:
    formats_by_marker: dict[str, list[NumberFormat]] = {}
    for country, entry in load_identifier_rules()["countries"].items():
        formats = [NumberFormat(name, length) for name, lengths in entry["formats"].items() for length in lengths]
        for marker in {country, *entry.get("labels", ())}:
            formats_by_marker.setdefault(marker, []).extend(formats)
    return dict(sorted(formats_by_marker.items()))


@functools.cache
def list_scheme_labels() -> list[str]:
    return sorted(
        {label for entry in load_identifier_rules()["countries"].values() for label in entry.get("labels", ())}
    )


@functools.cache
def _load_validator(module_name: str) -> Callable[[str], bool]:
    is_valid = importlib.import_module(f"stdnum.{module_name}").is_valid
    prefix = _STDNUM_PREFIXES.get(module_name, "")
    return lambda number: bool(is_valid((prefix + number).upper()))


@functools.cache
def _list_root_formats(number_length: int) -> list[tuple[NumberFormat, re.Pattern[str]]]:
    """Return the formats with a root that a number of `number_length` characters can have."""
    rules = load_identifier_rules()
    lengths = {
        name: max(lengths) for entry in rules["countries"].values() for name, lengths in entry["formats"].items()
    }
    return [
        (NumberFormat(name, lengths[name]), re.compile(pattern))
        for name, pattern in rules["roots"].items()
        if lengths[name] <= number_length + (_MAX_LOST_ZEROS if lengths[name] == _BRANCH_NUMBER_LENGTH else 0)
    ]


@functools.cache
def _find_marked_root_pattern(marker: str) -> str | None:
    rules = load_identifier_rules()
    for country, pattern in rules["marked_roots"].items():
        if marker in (country, *rules["countries"][country].get("labels", ())):
            return str(pattern)
    return None


def _pad_number(number: str, length: int) -> str | None:
    """Return `number` with the leading zeros that make it `length` long, if a spreadsheet may have removed them."""
    if length - len(number) > _MAX_LOST_ZEROS:
        return None
    padded = number.lstrip("0").zfill(length)
    return padded if len(padded) == length else None


def check_number(number: str, marker: str, length_tolerance: int = 0) -> bool | None:
    """Return whether `number` is valid under `marker`, or None if its length fits none of the marker's formats."""
    formats = load_formats_by_marker()[marker]
    for module_name, length in formats:
        if (padded := _pad_number(number, length)) and _load_validator(module_name)(padded):
            return True
    return False if any(abs(len(number) - length) <= length_tolerance for _, length in formats) else None


def may_have_branch(number: str) -> bool:
    return _pad_number(number, _BRANCH_NUMBER_LENGTH) is not None


def split_number(number: str, marker: str, *, finds_branches: bool = True) -> NumberParts:
    """Return the part of `number` that identifies the company, and the part that identifies a branch.

    A number without a marker is split too if it validates, so that a label or VAT prefix does not change its root.
    """
    marked_pattern = _find_marked_root_pattern(marker)
    if marked_pattern and (match := re.fullmatch(marked_pattern, number)) and check_number(match["root"], marker):
        return NumberParts(match["root"], match.groupdict().get("branch", ""))
    marked_formats = load_formats_by_marker().get(marker, [])
    candidates = []
    for number_format, pattern in _list_root_formats(len(number)):
        padded = _pad_number(number, number_format.length)
        if not (padded and (match := pattern.fullmatch(padded))):
            continue
        parts = NumberParts(match["root"], match.groupdict().get("branch", ""))
        is_marked = number_format in marked_formats
        padded_branch = parts.branch.zfill(len(_MAX_UNMARKED_PADDED_BRANCH))
        # One in 100 shorter numbers validates by chance, and its root would be shared with unrelated numbers.
        is_uncertain = not finds_branches or (padded[0] == "0" and padded_branch > _MAX_UNMARKED_PADDED_BRANCH)
        if parts.branch and is_uncertain and not is_marked:
            continue
        candidates.append((not is_marked, padded_branch, parts, number_format.module_name, padded))
    # If a number is both a valid CNPJ and a valid SIRET, the lower branch number is the more likely.
    for *_, parts, module_name, padded in sorted(candidates):
        if _load_validator(module_name)(padded):
            return parts
    return NumberParts(number)


_MIN_SEQUENCE_ENTITY_COUNT = 4  # assumed for an identifier such as 123456789
_MAX_ENTITY_COUNT = 5  # an identifier that more entities have is a filler, and causes no conflict
_MAX_IMPLAUSIBLE_FRACTION = 0.8  # high, because the heading already names the type
_FILLER_PATTERN = r"^(?:0*|0*9{5,})$|^\D*$|^[a-z]{1,3}(?:0*|9{5,})$"
_SEQUENCE_PATTERN = r"^(?:(?:123456|987654)\d*|1{5,}|2{5,}|3{5,}|4{5,}|5{5,}|6{5,}|7{5,}|8{5,})$"
# A date, a decimal, a percentage, text without digits, or a short code.
_IMPLAUSIBLE_PATTERN = r"^\d{4}-\d\d-\d\d|^\d\d?/\d\d?/\d+$|^\d+[.,]\d\d?$|%|^\D*$|^\w\w?$"
_MIN_ROOTED_LENGTH = 10  # shorter numbers are their own root

# Random numbers pass a check digit one time in ten.
_MAX_CHANCE_VALID_FRACTION = 0.2
_MIN_DETECTION_VALID_FRACTION = 0.8
_MIN_DETECTION_SAMPLE_SIZE = 10
_MAX_DETECTION_SAMPLE_SIZE = 30
# Variants for a column whose values show that they are not what they look like, such as anonymized VAT numbers.
_UNCHECKED = "unchecked"
_UNBRANCHED = "unbranched"


class _Patterns(NamedTuple):
    labels: str
    suffixes: str
    vat_prefix: str
    canonical_prefixes: dict[str, str]
    countries_by_prefix: dict[str, str]


class _Numbers(NamedTuple):
    prefixes: pa.Array
    numbers: pa.Array  # with leading zeros
    markers: pa.Array  # from the cell itself; "" if it has none


def _join_dotted(words: Iterable[str]) -> str:
    """Match any of `words`, also as written in "P.IVA" or "A.B.N"."""
    return "|".join(r"[ .-]{0,2}".join(word) for word in sorted(words, key=len, reverse=True))


@functools.cache
def _build_patterns() -> _Patterns:
    rules = load_identifier_rules()
    prefix_lists = {country: entry.get("vat_prefixes", ()) for country, entry in rules["countries"].items()}
    canonical_prefixes = {prefix: prefixes[0] for prefixes in prefix_lists.values() for prefix in prefixes}
    label = f"(?:{_join_dotted([*rules['labels'], *list_scheme_labels()])}|rcs [a-z -]*[a-z])"
    return _Patterns(
        # Only a label that names a scheme may touch the digits: "ID123" is a code.
        labels=rf"(?:{label}{{1,2}}[ .:#/-]+)*(?:{label}{{1,2}}[ .:#/-]+|{'|'.join(list_scheme_labels())})",
        suffixes=rf"(\d)(?:[ ,/(-]*(?:{'|'.join([*rules['suffixes'], *list_scheme_labels()])})[.)]*)+$",
        vat_prefix=f"(?:{'|'.join(canonical_prefixes)})",
        canonical_prefixes=canonical_prefixes,
        countries_by_prefix={prefix: country for country, prefixes in prefix_lists.items() for prefix in prefixes},
    )


def _find_scheme_label(text: str) -> str:
    return next((label for label in list_scheme_labels() if label in text), "")


def _extract_numbers(strings: pa.Array) -> _Numbers:
    """Separate each number from its labels, VAT prefix and punctuation."""
    patterns = _build_patterns()
    strings = clear_matches(strip_float_suffix(strings), ROUNDED_OR_MASKED_PATTERN)
    # A label ends at a digit or a word boundary, so the PAN "pancs1234a" has none.
    has_label = pc.match_substring_regex(strings, rf"^{patterns.labels}(?:\d|\b)")
    labels = pc.if_else(has_label, strings, "")
    strings = transform_selected(strings, has_label, lambda labeled: remove_matches(labeled, f"^{patterns.labels}"))
    strings = replace_matches(strings, patterns.suffixes, r"\1")
    numbers = remove_matches(strings, NON_ALPHANUMERIC_PATTERN)
    prefixes = extract_group(numbers, rf"^(?P<prefix>{patterns.vat_prefix})\w{{8,}}$")
    prefixes = pc.if_else(pc.match_substring_regex(numbers, r"^ro\d+$"), "ro", prefixes)  # its numbers can be short
    numbers = pc.if_else(pc.equal(prefixes, ""), numbers, remove_matches(numbers, f"^{patterns.vat_prefix}"))

    labels = remove_matches(labels, r"(?s)\d.*|[^a-z]")
    markers = map_values(labels, {text: _find_scheme_label(text) for text in labels.unique().to_pylist()})
    markers = pc.if_else(pc.equal(prefixes, ""), markers, map_values(prefixes, patterns.countries_by_prefix))
    for country, shape in load_identifier_rules()["shapes"].items():
        markers = pc.if_else(pc.match_substring_regex(strings, f"^{shape}$"), country, markers)
    return _Numbers(map_values(prefixes, patterns.canonical_prefixes), clear_matches(numbers, _FILLER_PATTERN), markers)


def _is_refuted(results: Iterable[bool | None]) -> bool:
    """Return whether some numbers were checked, and no more were valid than chance would explain."""
    checked = [result for result in results if result is not None]
    return bool(checked) and sum(checked) <= _MAX_CHANCE_VALID_FRACTION * len(checked)


def _detect_column_marker(header: str, numbers: list[str]) -> str:
    """Return the scheme of the numbers that have no marker of their own, from the column name or the check digits."""
    words = header.split()
    joined_words = {*words, *map("".join, zip(words, words[1:], strict=False))}  # "P IVA"
    for label in list_scheme_labels():
        if label in joined_words and not _is_refuted(check_number(number, label) for number in numbers):
            return label
    numbers = numbers[:_MAX_DETECTION_SAMPLE_SIZE]
    if len(numbers) < _MIN_DETECTION_SAMPLE_SIZE:
        return ""
    valid_counts = {
        country: sum(check_number(number, country) is True for number in numbers)
        for country in load_identifier_rules()["countries"]
    }
    country = max(valid_counts, key=valid_counts.__getitem__)
    return country if valid_counts[country] >= _MIN_DETECTION_VALID_FRACTION * len(numbers) else ""


class IdentifierType(FieldType):
    name = "identifier"
    max_agreement_weight = 11.0
    frequency_scale = 2
    prior_disagreement_rate = 0.02
    is_identifying = True
    is_exclusive = True
    max_block_entities = MAX_IDENTIFYING_BLOCK_ENTITIES
    normalizes_partition_values = True

    @property
    def value_pattern(self) -> str:
        ein = r"\d\d-\d{7}|\d{9}"
        vat_number = _build_patterns().vat_prefix + r" ?\w?\d{7,12}\w{0,3}"
        lei = r"\d{4}00\w{12}\d\d"
        return f"^(?:{'|'.join([ein, vat_number, lei, *load_identifier_rules()['shapes'].values()])})$"

    def matches_sample(self, sample: pa.Array, placeholders: pa.Array) -> bool:
        if super().matches_sample(sample, placeholders):
            return True
        # Check digits distinguish a SIRET or an ABN from a phone number.
        numbers = remove_matches(sample, "[ ./-]")
        is_numeric = compute_match_fraction(numbers, r"^\d{8,14}$") >= _MIN_DETECTION_VALID_FRACTION
        return is_numeric and bool(_detect_column_marker("", numbers.unique().to_pylist()))

    def is_plausible_sample(self, sample: pa.Array, placeholders: pa.Array) -> bool:
        is_float_column = compute_match_fraction(sample, r"^\d{5,}\.0$") > 0
        return is_float_column or compute_match_fraction(sample, _IMPLAUSIBLE_PATTERN) < _MAX_IMPLAUSIBLE_FRACTION

    def list_variants(self) -> list[str]:
        return [*load_formats_by_marker(), _UNCHECKED, _UNBRANCHED, f"{_UNCHECKED}+{_UNBRANCHED}"]

    def select_variant(self, header: str, sample: pa.Array) -> str:
        _, numbers, markers = (array.to_pylist() for array in _extract_numbers(sample))
        entries = [entry for entry in dict.fromkeys(zip(numbers, markers, strict=True)) if entry[0]]
        unmarked = [number for number, marker in entries if not marker]
        if column_marker := _detect_column_marker(header, unmarked):
            return column_marker
        is_unchecked = _is_refuted(check_number(number, marker, 1) for number, marker in entries if marker)
        is_unbranched = _is_refuted(
            bool(split_number(number, marker).branch) for number, marker in entries if may_have_branch(number)
        )
        return "+".join([_UNCHECKED] * is_unchecked + [_UNBRANCHED] * is_unbranched)

    def normalize_values(self, strings: pa.Array) -> pa.Array:
        prefixes, numbers, markers = _extract_numbers(strings)
        column_marker = self.variant if self.variant in load_formats_by_marker() else ""
        has_scheme = pc.and_(pc.or_(pc.not_equal(markers, ""), bool(column_marker)), _UNCHECKED not in self.variant)
        may_have_root = pc.greater_equal(pc.binary_length(numbers), _MIN_ROOTED_LENGTH)
        is_selected = pc.and_(pc.or_(has_scheme, may_have_root), pc.not_equal(numbers, ""))
        entries = zip(numbers.filter(is_selected).to_pylist(), markers.filter(is_selected).to_pylist(), strict=True)
        resolved = to_string_array([self._resolve_number(number, marker, column_marker) for number, marker in entries])
        numbers = pc.replace_with_mask(pc.ascii_ltrim(numbers, "0"), is_selected, resolved)
        prefixed = pc.binary_join_element_wise(prefixes, numbers, pa.scalar(" ", numbers.type))
        return pc.if_else(pc.or_(pc.equal(prefixes, ""), pc.equal(numbers, "")), numbers, prefixed)

    def _resolve_number(self, number: str, cell_marker: str, column_marker: str) -> str:
        marker = cell_marker or column_marker
        root, branch = split_number(number, marker, finds_branches=_UNBRANCHED not in self.variant)
        if root != number:
            return (root.lstrip("0") or "0") + (f"/{branch}" if branch else "")
        # In a column of one scheme, a number of another length is more likely foreign than mistyped.
        is_checked = bool(marker) and _UNCHECKED not in self.variant
        is_invalid = is_checked and check_number(number, marker, 1 if cell_marker else 0) is False
        return number.lstrip("0") + "?" * is_invalid

    def clean_partition_values(self, strings: pa.Array) -> pa.Array:
        return replace_matches(super().clean_partition_values(strings), r"(\w)\?$", r"\1")

    def parse_values(self, strings: pa.Array) -> FieldValues:
        """The coarse key is the root. `numbers` is the VAT prefix, and `details` the key of a branch."""
        numbers = remove_matches(strings, r"^\w+ |\?$")
        keys = hash_values(numbers)
        return build_field_values(keys)._replace(
            coarse_keys=hash_values(remove_matches(numbers, "/.*")),
            numbers=hash_values(remove_matches(strings, r" ?[^ ]*$")),
            details=keys * to_bool_mask(pc.match_substring(numbers, "/")),
            is_common=to_bool_mask(pc.match_substring_regex(numbers, _SEQUENCE_PATTERN)),
            is_invalid=to_bool_mask(pc.ends_with(strings, "?")),
        )

    def remove_fillers(self, field: EncodedField) -> EncodedField:
        values = field.values
        min_counts = _MIN_SEQUENCE_ENTITY_COUNT * values.is_common
        entity_counts = np.maximum(field.entity_counts, min_counts)
        is_kept = entity_counts <= _MAX_ENTITY_COUNT
        values = values._replace(
            keys=values.keys * is_kept,
            coarse_keys=values.coarse_keys * is_kept,
            numbers=values.numbers * is_kept,
            details=values.details * is_kept,
        )
        return EncodedField(values, entity_counts, np.maximum(field.coarse_entity_counts, min_counts))

    def get_conflict_keys(self, values: FieldValues, *, is_site_level: bool) -> list[Int64Array]:
        parts = [values.coarse_keys, values.numbers] + [values.details] * is_site_level
        return [keys * ~values.is_invalid for keys in parts]

    def compute_similarity(self, pairs: ValuePairs) -> Float64Array:
        is_conflict = pairs.mark_conflicts("numbers")
        if pairs.is_site_level:
            is_conflict |= pairs.mark_conflicts("details")
        similarities = np.where(is_conflict, 0, compare_keys(pairs, "coarse_keys"))
        has_invalid = np.logical_or(*pairs.get_parts("is_invalid"))
        return np.where(has_invalid & (similarities == 0), np.nan, similarities)
