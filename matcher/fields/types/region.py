"""States, provinces and countries, compared by code."""

import functools
import gettext

import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.cleaning import (
    NON_ALPHANUMERIC_PATTERN,
    clear_matches,
    compute_true_fraction,
    fold_values,
    load_column_rules,
    map_values,
    remove_matches,
)
from matcher.fields.types.base import FieldType, compare_keys
from matcher.fields.values import ValuePairs
from matcher.names.normalization.rule_loader import load_builtin_rules
from matcher.runtime.arrays import Float64Array, to_string_array

_COUNTRIES_WITH_REGION_CODES = ("AU", "BR", "CA", "CH", "DE", "ES", "IN", "IT", "MX", "NL", "US", "ZA")


def normalize_location_names(strings: pa.Array) -> pa.Array:
    return remove_matches(strings, rf"^the | and |{NON_ALPHANUMERIC_PATTERN}")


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


_MIN_KNOWN_COUNTRY_FRACTION = 0.8  # high, because state codes such as CA are country codes too
_LANGUAGES = ("de", "es", "fr", "it", "nl", "pl", "pt", "pt_BR")


@functools.cache
def _load_country_codes() -> dict[str, str]:
    import pycountry

    catalogs = [gettext.translation("iso3166-1", pycountry.LOCALES_DIR, [language]) for language in _LANGUAGES]
    iso_names = {}
    translated_names = {}
    for country in pycountry.countries:
        names = [dict(country).get(key, country.name) for key in ("name", "official_name", "common_name")]
        # "Korea, Republic of" is also written "Republic of Korea".
        inverted_name = " ".join(reversed(country.name.split(", ")))
        iso_names[country.alpha_2] = [
            *names,
            inverted_name,
            country.alpha_3,
            country.numeric,
            str(int(country.numeric)),
        ]
        translated_names[country.alpha_2] = [catalog.gettext(name) for catalog in catalogs for name in set(names)]
    builtin_names = load_builtin_rules()["countries"]
    return build_location_codes(translated_names, iso_names, builtin_names, load_column_rules()["country_codes"])


class CountryType(FieldType):
    name = "country"
    max_agreement_weight = 0.5
    prior_disagreement_rate = 0.05
    site_conflict_weight = -6.0
    is_location = True
    normalizes_partition_values = True

    def matches_sample(self, sample: pa.Array, placeholders: pa.Array) -> bool:
        codes = to_string_array(list(_load_country_codes().values()))
        is_country = pc.is_in(self.clean_values(clear_matches(sample, r"^\d"), placeholders), codes)
        return compute_true_fraction(is_country) >= _MIN_KNOWN_COUNTRY_FRACTION

    def normalize_values(self, strings: pa.Array) -> pa.Array:
        return map_values(normalize_location_names(strings), _load_country_codes())

    def compute_similarity(self, pairs: ValuePairs) -> Float64Array:
        return compare_keys(pairs)
