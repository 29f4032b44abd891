"""Postal codes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.cleaning import (
    NON_ALPHANUMERIC_PATTERN,
    clear_matches,
    compute_match_fraction,
    remove_matches,
    strip_float_suffix,
)
from matcher.fields.types.base import FieldType
from matcher.fields.values import (
    SHORT_NUMBER_TYPO_SIMILARITY,
    ValuePairs,
)
from matcher.names.normalization.text_columns import replace_matches
from matcher.runtime.arrays import Float64Array

_MIN_CEP_FRACTION = 0.01  # the punctuated format is distinctive, so a few values suffice
_ZIP = "zip"  # a column in which eight digits are a ZIP+4 code without its leading zero, not a Brazilian CEP


class PostcodeType(FieldType):
    name = "postcode"
    max_agreement_weight = 2.5
    prior_disagreement_rate = 0.45
    site_conflict_weight = -5.0
    is_location = True
    normalizes_partition_values = True
    # US, UK, Canadian or Dutch.
    value_pattern = r"^(?:\d{5}(?:\.0|-\d{3,4})?|[a-z]{1,2}\d\w? ?\d[a-z]{2}|[a-z]\d[a-z] ?\d[a-z]\d|\d{4} ?[a-z]{2})$"

    def list_variants(self) -> list[str]:
        return [_ZIP]

    def select_variant(self, header: str, sample: pa.Array) -> str:
        sample = strip_float_suffix(sample)
        has_cep = "cep" in header.split() or compute_match_fraction(sample, r"^\d\d\.?\d{3}-\d{3}$") > _MIN_CEP_FRACTION
        zip_fraction = compute_match_fraction(sample, r"^\d{4,5}$|^\d{9}$|^\d{4,5}[- ]\d{4}$")
        return _ZIP if not has_cep and 0 < zip_fraction >= compute_match_fraction(sample, r"^\d{8}$") else ""

    def normalize_values(self, strings: pa.Array) -> pa.Array:
        """Remove a label or country prefix, a ZIP+4 suffix, punctuation and leading zeros."""
        strings = replace_matches(
            strip_float_suffix(strings), r"^(?:[a-z]{1,2}-|(?:cep|zip|plz)[ :.]*)(\d\d[\d.])", r"\1"
        )
        separator = "[- ]?" if self.variant == _ZIP else "[- ]"
        strings = replace_matches(strings, rf"^(\d{{5}})[- ]?\d{{4}}$|^(\d{{4}}){separator}\d{{4}}$", r"\1\2")
        return clear_matches(pc.ascii_ltrim(remove_matches(strings, NON_ALPHANUMERIC_PATTERN), "0"), r"^9{5,}$|^\D*$")

    def compare_unequal_values(self, pairs: ValuePairs) -> Float64Array:
        return np.minimum(super().compare_unequal_values(pairs), SHORT_NUMBER_TYPO_SIMILARITY)
