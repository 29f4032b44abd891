"""Built-in knowledge about which tokens can be a brand."""

import functools
import tomllib
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from matcher.names.normalization.normalizer import normalize_chunk
from matcher.names.normalization.rule_compiler import CompiledRules
from matcher.runtime.arrays import Int64Array, take_or_default, to_bool_mask, to_string_array
from matcher.runtime.hashing import HashTable, build_hash_table, combine_hashes, hash_strings, lookup_keys
from matcher.runtime.resources import RULES_DIRECTORY

BACKGROUND_FILE = "continuation_counts.csv.gz"
PERSONAL_NAME = 1
TOWN = 2


class GroupWords(NamedTuple):
    """The word lists of `rules/groups.toml`, as normalized tokens."""

    governments: frozenset[str]
    departments: frozenset[str]
    functions: frozenset[str]
    associations: frozenset[str]


class BackgroundCounts(NamedTuple):
    """How freely each token or bigram is used in a large corpus of names.

    A continuation count is the number of distinct first tokens of the names that contain the token further on. Unlike
    a document frequency it stays low for a brand with many subsidiaries, and is high for a surname or a location.
    """

    table: HashTable  # of token hashes, and of the combined hashes of bigrams
    continuation_counts: Int64Array
    dictionary_counts: Int64Array  # the equivalent for a common word of a language that the corpus covers poorly
    proper_flags: Int64Array  # PERSONAL_NAME and TOWN
    first_token_count: int

    def lookup_values(self, values: Int64Array, hashes: Int64Array) -> Int64Array:
        return take_or_default(values, lookup_keys(self.table, hashes))


@functools.cache
def load_group_rules() -> dict[str, list[str]]:
    return tomllib.loads((RULES_DIRECTORY / "groups.toml").read_text("utf-8"))


def load_group_words(rules: CompiledRules) -> GroupWords:
    """Normalize the word lists with `rules`, which may replace a word by another spelling."""
    word_lists = (to_string_array(load_group_rules()[key]) for key in GroupWords._fields)
    return GroupWords(*(frozenset(normalize_chunk(words, rules)[0].strings.to_pylist()) for words in word_lists))


@functools.cache
def load_background_counts() -> BackgroundCounts:
    """Read the built-in counts. The first row has the number of distinct first tokens."""
    column_types = dict.fromkeys(["token", "next_token"], pa.large_string())
    table = pyarrow.csv.read_csv(
        RULES_DIRECTORY / BACKGROUND_FILE, convert_options=pyarrow.csv.ConvertOptions(column_types=column_types)
    )
    hashes, next_hashes = (hash_strings(table[column].combine_chunks()) for column in column_types)
    hashes = np.where(to_bool_mask(pc.equal(table["next_token"], "")), hashes, combine_hashes(hashes, next_hashes))
    continuation_counts, dictionary_counts, proper_flags = (
        table[column].to_numpy() for column in ("continuations", "dictionary", "proper")
    )
    return BackgroundCounts(
        build_hash_table(hashes), continuation_counts, dictionary_counts, proper_flags, int(continuation_counts[0])
    )
