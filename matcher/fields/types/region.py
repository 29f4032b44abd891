"""States and provinces, compared by code."""

import functools

import pyarrow as pa

from matcher.fields.cleaning import NON_ALPHANUMERIC_PATTERN, fold_values, map_values, replace_pattern
from matcher.fields.types.base import FieldType, compare_keys
from matcher.fields.values import ValuePairs
from matcher.normalization.rule_loader import load_builtin_rules
from matcher.runtime.arrays import Float64Array, to_string_array

_COUNTRIES_WITH_REGION_CODES = ("AU", "BR", "CA", "CH", "DE", "ES", "IN", "IT", "MX", "NL", "US", "ZA")


def normalize_location_names(strings: pa.Array) -> pa.Array:
    return replace_pattern(strings, rf"^the | and |{NON_ALPHANUMERIC_PATTERN}")


def build_location_codes(*tables: dict[str, list[str]]) -> dict[str, str]:
    """Map each compacted name to its code; later tables take precedence. "US-CA" becomes "ca", as it is written."""
    entries = [
        (name, code.rpartition("-")[2].lower())
        for table in tables
        for code, names in table.items()
        for name in (code, *names)
    ]
    compact_names = normalize_location_names(fold_values(to_string_array([name for name, _ in entries])))
    return dict(zip(compact_names.to_pylist(), [code for _, code in entries], strict=True))


@functools.cache
def _load_region_codes() -> dict[str, str]:
    import pycountry

    iso_names = {
        subdivision.code: [subdivision.name]
        for subdivision in pycountry.subdivisions
        if subdivision.country_code in _COUNTRIES_WITH_REGION_CODES and subdivision.code[-1].isalpha()
    }
    return build_location_codes(iso_names, load_builtin_rules()["states"])


class RegionType(FieldType):
    name = "region"
    max_agreement_weight = 0.8
    prior_disagreement_rate = 0.1
    site_conflict_weight = -5.0
    is_location = True
    normalizes_partition_values = True

    def normalize_values(self, strings: pa.Array) -> pa.Array:
        return map_values(normalize_location_names(strings), _load_region_codes())

    def compute_similarity(self, pairs: ValuePairs) -> Float64Array:
        return compare_keys(pairs)
