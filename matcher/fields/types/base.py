"""The interface of a field type, with the default behavior: fuzzy comparison of tokens."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.cleaning import (
    compute_match_fraction,
    compute_true_fraction,
    fold_values,
    normalize_punctuation,
    prepare_values,
    strip_float_suffix,
)
from matcher.fields.values import (
    EncodedField,
    FieldValues,
    ValuePairs,
    build_field_values,
    compute_token_coverage,
    hash_values,
)
from matcher.runtime.arrays import Float64Array, Int64Array

MAX_IDENTIFYING_BLOCK_ENTITIES = 30  # a more frequent value weighs too little to make a match
_MIN_PATTERN_FRACTION = 0.6  # a clear majority, since real columns have stray values
_MIN_USABLE_FRACTION = 0.2  # low, because the heading already names the type


class FieldType:
    """How one type of column is detected, cleaned, parsed and compared. Methods work on any slice of the rows.

    Attributes:
        variant: A way of cleaning that inference chose for the whole column, such as a national identifier scheme.
    """

    name: str  # hashed into record keys, so changing it changes cluster ids

    # Prior parameters. Weights are log-odds.
    max_agreement_weight: float
    frequency_scale: float = 8  # this many entities beyond the pair itself halve the agreement weight
    prior_disagreement_rate: float  # 1 - m: how often two records of one entity differ
    site_conflict_weight: float = 0.0  # of a disagreement at site level, if the field locates the site

    # The role of the field in blocking and scoring.
    is_identifying = False  # a value usually belongs to one entity, so agreement counts even in a short list
    is_exclusive = False  # an entity has one value, so a disagreement vetoes the pair
    is_location = False
    is_text = False  # tokens are weighted by IDF
    is_circumstantial = False  # text whose agreement is capped together with that of location and phone
    is_alias = False  # values are also matched as company names
    is_multivalued = False  # cleaned values are space-separated lists, pooled over all columns of the type
    has_street = False  # `FieldValues.is_common` marks a street that many towns have
    max_block_entities: int | None = None  # a value that at most this many entities have is a blocking key
    normalizes_partition_values = False

    def __init__(self, variant: str = "") -> None:
        self.variant = variant

    @property
    def full_name(self) -> str:
        return f"{self.name}/{self.variant}" if self.variant else self.name

    @property
    def public_name(self) -> str:
        return "text" if self.is_text else self.name

    # Inference. A sample contains preprocessed, nonempty values.

    @property
    def value_pattern(self) -> str | None:
        """A regular expression that typical values match."""
        return None

    def matches_sample(self, sample: pa.Array, placeholders: pa.Array) -> bool:
        """Return whether the values alone indicate this type."""
        pattern = self.value_pattern
        return pattern is not None and compute_match_fraction(sample, pattern) >= _MIN_PATTERN_FRACTION

    def is_plausible_sample(self, sample: pa.Array, placeholders: pa.Array) -> bool:
        """Return whether the values are plausible, given a column name that indicates this type."""
        return compute_true_fraction(pc.not_equal(self.clean_values(sample, placeholders), "")) >= _MIN_USABLE_FRACTION

    def list_variants(self) -> list[str]:
        return []

    def select_variant(self, header: str, sample: pa.Array) -> str:
        """Return one of `list_variants`, or "". `header` is the column name as lowercase words."""
        return ""

    # Cleaning.

    def normalize_values(self, strings: pa.Array) -> pa.Array:
        """Return the canonical form of each folded string, or "" if it is not a usable value."""
        return normalize_punctuation(strings)

    def clean_values(self, strings: pa.Array, placeholders: pa.Array) -> pa.Array:
        """Preprocess and normalize raw strings."""
        return self.normalize_values(prepare_values(strings, placeholders))

    def clean_partition_values(self, strings: pa.Array) -> pa.Array:
        """Clean a `within` column. Any text defines a partition, so unusable values are kept."""
        folded = strip_float_suffix(fold_values(strings))
        # Folding replaces symbols, which would make the partitions "€" and "£" equal.
        folded = pc.if_else(pc.match_substring_regex(folded, r"[\pL\pN]"), folded, pc.utf8_trim_whitespace(strings))
        if not self.normalizes_partition_values:
            return folded
        normalized = self.normalize_values(folded)
        return pc.if_else(pc.equal(normalized, ""), folded, normalized)

    # Parsing.

    def parse_values(self, strings: pa.Array) -> FieldValues:
        """Split cleaned strings into the parts that are compared."""
        return build_field_values(hash_values(strings), strings)

    def remove_fillers(self, field: EncodedField) -> EncodedField:
        """Discount or remove the values that their entity counts show to be fillers."""
        return field

    # Comparison.

    def get_conflict_keys(self, values: FieldValues, *, is_site_level: bool) -> list[Int64Array]:
        """Return arrays of which a cluster can contain only one nonzero key. The first identifies the company."""
        return []

    def compute_similarity(self, pairs: ValuePairs) -> Float64Array:
        """Return a similarity from 0 to 1 for each pair, or NaN if either value is missing."""
        similarities = compare_keys(pairs)
        unequal_indices = np.flatnonzero(similarities == 0)
        similarities[unequal_indices] = self.compare_unequal_values(pairs.select_pairs(unequal_indices))
        return similarities

    def compare_unequal_values(self, pairs: ValuePairs) -> Float64Array:
        """Return the similarity of pairs whose keys are present and differ."""
        coverage = compute_token_coverage(pairs)
        return np.minimum((coverage.maximum + coverage.minimum) / 2, 1)


def compare_keys(pairs: ValuePairs, part_name: str = "keys") -> Float64Array:
    """Return 1 for equal keys, 0 for unequal keys, and NaN if either is missing."""
    left_keys, right_keys = pairs.get_parts(part_name)
    return np.where((left_keys == 0) | (right_keys == 0), np.nan, left_keys == right_keys)
