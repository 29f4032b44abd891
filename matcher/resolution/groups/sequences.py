"""The token sequences that brands are found in: each name's main variant, without legal forms and other affixes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.names.vocabulary.tfidf import TokenizedNames
from matcher.names.vocabulary.token_attributes import (
    IS_AFFILIATE,
    IS_FUNCTION_WORD,
    IS_GENERIC,
    IS_LETTER,
    IS_LOCATION,
    IS_NUMBER,
    IS_SERIES,
)
from matcher.runtime.arrays import (
    BoolArray,
    Int64Array,
    IntArray,
    compute_offsets,
    concatenate_ranges,
    expand_offsets,
    to_bool_mask,
    to_string_array,
)
from matcher.runtime.hashing import hash_strings

# Tokens that tell the members of one group apart: "Holdings", "UK", "Fund II".
MODIFIER_FLAGS = IS_GENERIC | IS_AFFILIATE | IS_SERIES | IS_LOCATION | IS_NUMBER | IS_LETTER | IS_FUNCTION_WORD
NO_POSITION = np.iinfo(np.int32).max
_MAX_LEAD_IN_LENGTH = 2


@dataclass(frozen=True)
class TokenSequences:
    """Sequence i is `token_ids[offsets[i]:offsets[i + 1]]`. No sequence is empty."""

    offsets: Int64Array
    token_ids: IntArray  # this and the next two fields have one entry for each element
    sequence_indices: IntArray
    positions: IntArray  # within the sequence
    strings: pa.Array  # this and the next three fields have one entry for each token id
    hashes: Int64Array
    stem_hashes: Int64Array  # without a plural or possessive s
    flags: IntArray

    @cached_property
    def lengths(self) -> Int64Array:
        return np.diff(self.offsets)

    def mark_tokens(self, words: frozenset[str]) -> BoolArray:
        """Return for each token id whether it is one of `words`."""
        return to_bool_mask(pc.is_in(self.strings, to_string_array(sorted(words))))

    def find_first_positions(self, is_selected: BoolArray) -> IntArray:
        """Return the position of each sequence's first element that `is_selected`, or NO_POSITION."""
        positions = np.full(len(self.offsets) - 1, NO_POSITION, np.int32)
        elements = np.flatnonzero(is_selected)
        np.minimum.at(positions, self.sequence_indices[elements], self.positions[elements])
        return positions

    def find_last_positions(self, is_selected: BoolArray) -> IntArray:
        """Return the position of each sequence's last element that `is_selected`, or -1."""
        positions = np.full(len(self.offsets) - 1, -1, np.int32)
        elements = np.flatnonzero(is_selected)
        np.maximum.at(positions, self.sequence_indices[elements], self.positions[elements])
        return positions

    @cached_property
    def core_lengths(self) -> IntArray:
        """Each sequence's length without its trailing modifiers; 0 if it has nothing else.

        A location after a function word is no modifier: it is all that identifies "Bank of Montreal".
        """
        flags = self.flags[self.token_ids]
        is_core = flags & MODIFIER_FLAGS == 0
        is_core[1:] |= (flags[1:] & IS_LOCATION != 0) & (flags[:-1] & IS_FUNCTION_WORD != 0)
        return self.find_last_positions(is_core) + 1

    @cached_property
    def lead_in_lengths(self) -> Int64Array:
        """The count of articles and generic words before each first other token: "Les Entreprises Sifec"."""
        lengths = np.zeros(len(self.offsets) - 1, np.int64)
        for _ in range(_MAX_LEAD_IN_LENGTH):
            flags = self.flags[self.token_ids[self.offsets[:-1] + lengths]]
            lengths += (flags & (IS_FUNCTION_WORD | IS_GENERIC) != 0) & (self.lengths > lengths + 1)
        return lengths


def select_main_tokens(tokenized: TokenizedNames) -> tuple[IntArray, Int64Array]:
    """Return the token ids of all main variants, and the offsets of each name's."""
    main_variants = tokenized.names.offsets[:-1]
    lengths = tokenized.token_counts[main_variants]
    tokens = tokenized.tokens
    return tokens.ids[concatenate_ranges(tokens.offsets[main_variants], lengths)], compute_offsets(lengths)


def build_sequences(tokenized: TokenizedNames) -> TokenSequences:
    tokens = tokenized.tokens
    token_ids, offsets = select_main_tokens(tokenized)
    sequence_indices = expand_offsets(offsets)
    return TokenSequences(
        offsets,
        token_ids,
        sequence_indices,
        np.arange(offsets[-1], dtype=np.int32) - offsets.astype(np.int32)[sequence_indices],
        tokens.strings,
        tokens.hashes,
        hash_strings(pc.replace_substring_regex(tokens.strings, "^(.{4,})s$", r"\1")),
        tokenized.attributes.records["flags"],
    )
