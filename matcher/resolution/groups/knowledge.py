"""Built-in knowledge for grouping: word lists, how freely each word is used in names, and well-known brands."""

import functools
import itertools
import tomllib
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.names.normalization.normalizer import NormalizedRows, normalize_rows
from matcher.names.normalization.rule_compiler import CompiledRules, load_rules
from matcher.names.vocabulary.tokens import split_tokens
from matcher.names.word_roles import ACTIVITY, ORGANIZATION_TYPE, load_word_roles
from matcher.runtime.arrays import Int64Array, IntArray, take_or_default, to_bool_mask, to_string_array
from matcher.runtime.hashing import (
    HASH_SEED,
    HashTable,
    build_hash_table,
    combine_hashes,
    find_first_occurrences,
    hash_strings,
    lookup_keys,
)
from matcher.runtime.parallel import Workers
from matcher.runtime.resources import RULES_DIRECTORY
from matcher.runtime.table_cache import cache_on_disk, read_builtin_table
from matcher.settings import Settings

BACKGROUND_FILE = "continuation_counts.csv.gz"
BRANDS_FILE = "brands.csv.gz"
MAX_PREFIX_LENGTH = 5  # in tokens; longer brands are rare, and their first five tokens identify them

# The kinds of known name, from the weakest evidence of a brand to the strongest.
ALIAS, COMPANY, BRAND = 1, 2, 3
MIN_TRUSTED_FAME = 5  # a brand with so many entries in the sources is more often itself than a namesake
MIN_NAMESAKE_CONTINUATIONS = 15  # names that start with a rarer word are probably related


class GroupWords(NamedTuple):
    """The word lists of `rules/groups.toml`, as normalized tokens."""

    governments: frozenset[str]
    departments: frozenset[str]
    functions: frozenset[str]
    trades: frozenset[str]


@functools.cache
def load_group_rules() -> dict[str, list[str]]:
    return tomllib.loads((RULES_DIRECTORY / "groups.toml").read_text("utf-8"))


def load_group_words(rules: CompiledRules) -> GroupWords:
    """Normalize the word lists with `rules`, which may replace a word by another spelling."""
    word_lists = [load_group_rules()[key] for key in GroupWords._fields]
    normalized = normalize_rows(to_string_array(list(itertools.chain(*word_lists))), rules, Workers())
    tokens = normalized.names.strings.take(normalized.names.offsets[:-1])
    parts = np.split(normalized.name_indices, np.cumsum(list(map(len, word_lists)))[:-1])
    return GroupWords(*(frozenset(tokens.take(indices[indices >= 0]).to_pylist()) for indices in parts))


class CountTable(NamedTuple):
    """Named columns of integers, with a row for each hash in `table`."""

    table: HashTable
    columns: dict[str, Int64Array]

    def lookup_column(self, name: str, hashes: Int64Array) -> Int64Array:
        """Return the value for each of `hashes`, or 0 if it is absent."""
        return take_or_default(self.columns[name], lookup_keys(self.table, hashes))

    def lookup_columns(self, hashes: Int64Array, *names: str) -> dict[str, Int64Array]:
        """Return `lookup_column` of each of `names`, or of every column."""
        indices = lookup_keys(self.table, hashes)
        return {name: take_or_default(self.columns[name], indices) for name in names or self.columns}


@functools.cache
@cache_on_disk(BACKGROUND_FILE)
def load_background_counts() -> CountTable:
    """Read how each token, and each bigram under its combined hash, is used in a large corpus of names.

    `continuations` is the number of distinct first tokens of the names that contain it further on. Unlike a document
    frequency it stays low for a brand with many subsidiaries, and is high for a surname or a location.
    `tools/build_continuation_counts.py` describes the other columns.
    """
    table = read_builtin_table(BACKGROUND_FILE, token=pa.large_string(), next_token=pa.large_string())
    hashes, next_hashes = (hash_strings(column.combine_chunks().fill_null("")) for column in table.columns[:2])
    hashes = np.where(to_bool_mask(table["next_token"].is_null()), hashes, combine_hashes(hashes, next_hashes))
    return CountTable(build_hash_table(hashes), {name: table[name].to_numpy() for name in table.column_names[2:]})


def hash_stems(tokens: pa.Array) -> Int64Array:
    """Hash each token without a plural or possessive s. A stem of three letters must be a word: "Inns", not "Mars"."""
    hashes = hash_strings(tokens)
    indices = np.flatnonzero(to_bool_mask(pc.ends_with(tokens, "s")))
    stems = pc.utf8_slice_codeunits(tokens.take(indices), 0, -1)
    stem_hashes, lengths = hash_strings(stems), pc.utf8_length(stems).to_numpy()
    roles = load_word_roles().lookup_roles(stem_hashes) | load_word_roles().lookup_roles(hashes[indices])
    is_stem = (lengths > 3) | ((lengths == 3) & (roles & (ORGANIZATION_TYPE | ACTIVITY) != 0))
    hashes[indices[is_stem]] = stem_hashes[is_stem]
    return hashes


def hash_prefixes(element_hashes: Int64Array, offsets: IntArray) -> Int64Array:
    """Return an array whose row d has the hash of each sequence's first d + 1 elements, padded with zeros."""
    prefixes = np.empty((MAX_PREFIX_LENGTH + 1, len(offsets) - 1), np.int64)
    hashes = np.full(len(offsets) - 1, HASH_SEED)
    for depth in range(len(prefixes)):
        elements = np.minimum(offsets[:-1] + depth, offsets[1:] - 1)
        hashes = prefixes[depth] = combine_hashes(hashes, element_hashes[elements] * (elements - offsets[:-1] == depth))
    return prefixes


def _hash_name_prefixes(normalized: NormalizedRows) -> tuple[Int64Array, IntArray]:
    """Return `hash_prefixes` of each distinct name's stems, and its length up to that of the longest prefix."""
    tokens = split_tokens(normalized.names.strings.take(normalized.names.offsets[:-1]), Workers())
    prefixes = hash_prefixes(hash_stems(tokens.strings)[tokens.ids], tokens.offsets)
    return prefixes, np.minimum(np.diff(tokens.offsets), len(prefixes))


def hash_whole_names(normalized: NormalizedRows) -> Int64Array:
    """Return for each row the hash that its name has as a prefix, or 0 if it is blank."""
    prefixes, lengths = _hash_name_prefixes(normalized)
    return take_or_default(prefixes[lengths - 1, np.arange(len(lengths))], normalized.name_indices)


class KnownBrands(NamedTuple):
    """The prefixes of the known names.

    `prefixes` has the columns `kind` (0 unless the prefix is a whole name), `group` (the hash of its group's name),
    `fame` (how many entries of the sources have it or its group), `row` (of `names`) and `extensions` (the number of
    longer names that start with it).
    """

    prefixes: CountTable
    names: pa.Array


@functools.cache
@cache_on_disk("*.toml", "*.gz")
def load_known_brands(use_builtin: bool) -> KnownBrands:
    """Read the built-in brands, or none if `use_builtin` is false. A blank group is the name itself."""
    table = read_builtin_table(BRANDS_FILE, name=pa.large_string(), group=pa.large_string())
    names, groups = table["name"].combine_chunks(), table["group"].combine_chunks()
    row_count = len(table) * use_builtin
    raw_names = pa.concat_arrays([names, pc.coalesce(groups, names)])[: 2 * row_count]
    normalized = normalize_rows(raw_names, load_rules(Settings()), Workers())
    prefixes, lengths = _hash_name_prefixes(normalized)
    name_indices, group_indices = normalized.name_indices.reshape(2, -1)
    kinds = table["kind"].to_numpy()[:row_count]
    rows = np.flatnonzero((name_indices >= 0) & (group_indices >= 0))
    rows = rows[np.argsort(-kinds[rows], kind="stable")]  # the first of equal hashes is the one that is found
    name_indices = name_indices[rows]
    whole_hashes = prefixes[lengths - 1, np.arange(len(lengths))]
    partial_hashes = prefixes[:, name_indices][np.arange(1, len(prefixes) + 1)[:, None] < lengths[name_indices]]
    hashes = np.append(whole_hashes[name_indices], partial_hashes)
    whole_columns = {"kind": kinds[rows], "group": whole_hashes[group_indices[rows]], "row": rows}
    whole_columns["fame"] = table["fame"].to_numpy()[rows]
    columns = {name: np.pad(values, (0, len(partial_hashes))) for name, values in whole_columns.items()}
    columns["extensions"] = np.bincount(find_first_occurrences(hashes)[len(rows) :], minlength=len(hashes))
    return KnownBrands(CountTable(build_hash_table(hashes), columns), names)
