"""The flat arrays that feature extraction reads, and its working memory for one pair of variants.

The tokens of both variants share one array: the left variant's are `[0, middle)`, the right one's `[middle, stop)`.
"""

from typing import NamedTuple

import numpy as np

from matcher.names.vocabulary.letters import MAX_TOKEN_BYTES
from matcher.names.vocabulary.tfidf import MAX_PREFIX_LENGTH, TokenizedNames
from matcher.runtime.arrays import Int32Array, Int64Array, StructArray, UInt8Array
from matcher.runtime.parallel import Workers

MAX_VARIANT_TOKENS = 128  # rules can produce more tokens than were typed
MAX_EDIT_DISTANCE_BYTES = 48  # longer tokens are never typos of each other
MAX_UNMATCHED_TOKENS = 6  # per pair, that are passed to the model

# Match types, most reliable first. MATCH_LABELS has the text that `explain` shows for each.
UNMATCHED, EQUAL, JOINED, PLURAL, SYNONYM, TYPO, TRANSLATED = range(7)
ABBREVIATION, ACRONYM, INITIAL, TRUNCATED, IGNORED = range(7, 12)
MATCH_LABELS = (
    "unshared",
    "same",
    "joined",
    "plural",
    "learned",
    "misspelt",
    "translated",
    "shortened",
    "acronym",
    "initial",
    "cut off",
    "ignored",
)

_ALIGNED_TOKEN_DTYPE = np.dtype(
    [
        ("hash", "i8"),
        ("idf", "f8"),
        ("canonical_id", "i8"),
        ("log_background_frequency", "i8"),
        ("list_count", "i8"),
        ("flags", "i8"),
        ("legal_form", "i8"),
        ("region", "i8"),
        ("translation_hash", "i8"),
        ("part", "i8"),
        ("list_percent", "i8"),
        ("start", "i8"),  # byte range in `text`
        ("stop", "i8"),
        ("match", "i8"),  # match type
        ("partner", "i8"),  # index of the first token that it matches
    ]
)
# What one variant has that the other lacks.
_UNMATCHED_TOTALS_DTYPE = np.dtype(
    [
        ("specific_count", "f8"),  # words that are not generic
        ("specific_idf", "f8"),
        ("generic_count", "f8"),
        ("designator_count", "f8"),  # numbers and single letters
        ("function_word_count", "f8"),
        ("head_count", "f8"),  # specific and generic words before any legal form, dash or bracket
        ("idf", "f8"),  # of specific and generic words
    ]
)
# A single struct, so that kernel helpers pass one pointer.
PAIR_DTYPE = np.dtype(
    [
        ("tokens", _ALIGNED_TOKEN_DTYPE, (2 * MAX_VARIANT_TOKENS,)),
        ("unmatched_totals", _UNMATCHED_TOTALS_DTYPE, (2,)),  # left, right
        ("distances", "i8", (MAX_EDIT_DISTANCE_BYTES + 1, MAX_EDIT_DISTANCE_BYTES + 1)),
        ("byte_masks", "i8", (256,)),  # for each byte value, its positions in the left variant
        # The tokens' letters, with no separators. A second copy of the unmatched tokens' may follow.
        ("text", "u1", (4 * MAX_VARIANT_TOKENS * MAX_TOKEN_BYTES,)),
    ]
)

# One struct per variant, so that scoring a pair touches few cache lines.
PACKED_VARIANT_DTYPE = np.dtype(
    [
        ("letters_hash", "i8"),
        ("token_offset", "i8"),  # into NameArrays.token_ids
        ("removed_hash", "i4"),
        ("removed_kinds", "i2"),
        ("token_count", "i2"),
        ("flags", "i2"),
        ("legal_form", "i2"),
        ("region", "i2"),
        ("head_token_count", "i2"),
        ("is_description", "?"),
        ("prefix_counts", "u1", (MAX_PREFIX_LENGTH,)),
    ],
    align=True,
)


class NameArrays(NamedTuple):
    """The variants and tokens of a list of names."""

    offsets: Int64Array  # name i has variants[offsets[i]:offsets[i + 1]], its main variant first
    variants: StructArray  # PACKED_VARIANT_DTYPE
    token_ids: Int32Array  # indices into `tokens`
    tokens: StructArray  # TOKEN_DTYPE
    letters: UInt8Array  # of `tokens`


def build_name_arrays(tokenized: TokenizedNames, prefix_counts: UInt8Array, workers: Workers) -> NameArrays:
    """Pack `tokenized` and its `prefix_counts`, of shape `(variant_count, MAX_PREFIX_LENGTH)`, for the kernels."""
    names = tokenized.names
    columns = {
        "letters_hash": names.variants["letters_hash"],
        "token_offset": tokenized.tokens.offsets,
        "removed_hash": names.variants["removed_hash"],
        "removed_kinds": names.variants["removed_kinds"],
        "token_count": np.minimum(tokenized.token_counts, MAX_VARIANT_TOKENS),
        "flags": names.variants["flags"],
        "legal_form": tokenized.legal_forms,
        "region": names.variants["region"],
        "head_token_count": names.variants["head_token_count"],
        "is_description": names.variants["is_description"],
        "prefix_counts": prefix_counts,
    }
    variants = np.empty(len(tokenized.token_counts), PACKED_VARIANT_DTYPE)

    def fill_chunk(start: int, stop: int) -> None:
        for field, values in columns.items():
            variants[field][start:stop] = values[start:stop]

    workers.map_chunks(fill_chunk, len(variants))
    attributes = tokenized.attributes
    return NameArrays(names.offsets, variants, tokenized.tokens.ids, attributes.records, attributes.letters)
