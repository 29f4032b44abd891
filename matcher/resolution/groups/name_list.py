"""The names that groups are found in, as token sequences, and the features of their tokens.

An entry is one normalized name in one cluster: its main variant, without legal forms and other affixes. In `link` the
queries are appended as further entries. They count toward no statistic, so one query never affects another.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.names import word_roles
from matcher.names.encoder import EncodedNames
from matcher.names.normalization.flags import ROLE_INDEPENDENT, ROLE_LOCATED_SITE, ROLE_REGION_CODE
from matcher.names.vocabulary import token_attributes as attributes
from matcher.names.vocabulary.vocabulary import MISSPELLING, Vocabulary
from matcher.resolution.groups.knowledge import (
    GroupWords,
    KnownBrands,
    hash_prefixes,
    hash_stems,
    load_background_counts,
    load_group_words,
    load_known_brands,
)
from matcher.runtime.arrays import (
    AnyArray,
    BoolArray,
    Float32Array,
    Int64Array,
    IntArray,
    StructArray,
    compute_offsets,
    concatenate_ranges,
    expand_offsets,
    find_group_argmin,
    pack_pairs,
    sort_unique,
    take_or_default,
    to_bool_mask,
    to_string_array,
    unpack_pairs,
)
from matcher.runtime.hashing import combine_hashes, find_first_occurrences, find_indices, hash_strings, lookup_keys

Features = dict[str, AnyArray]

# Tokens that tell the members of one group apart: "Holdings", "UK", "Fund II".
_MODIFIER_FLAGS = (
    attributes.IS_GENERIC
    | attributes.IS_AFFILIATE
    | attributes.IS_SERIES
    | attributes.IS_LOCATION
    | attributes.IS_NUMBER
    | attributes.IS_LETTER
    | attributes.IS_FUNCTION_WORD
)
_TAIL_CLASSES = ("is_association", "is_type", "is_place", "is_surname", "is_activity", "is_site", "is_trade")
_BACKGROUND_FIRST_TOKEN_COUNT = 200_000  # about that of the corpus; it only sets the scale of the information
_MIN_COMMON_COUNT = 3  # the first tokens that a common word continues
_MIN_COVERED_SHARE = 0.7  # of a list's common words in one script, for the background counts to cover its language
_PRIOR_COMMON_COUNT = 20  # a list with few common words is taken to be covered in ASCII, and in no other script
_MIN_LONG_LIST_SIZE = 200
_COMPOUND_PART_LENGTHS = range(3, 8)  # of the first part, in letters
_MIN_FOREIGN_RATIO = 15  # of its counts in other sources and in the corpus, for a word of another language
_ROOT_LENGTH = 6  # in letters; tokens that share so many are taken for inflections of one word
_MIN_FIRST_TOKEN_COUNT = 5_000  # a token's share of a shorter list overstates how common it is
MAX_ACRONYM_LENGTH = 4  # in letters
MIN_RARE_INFORMATION = 10.0  # the token continues fewer than ten first tokens of the corpus
# A short list has the family rate of a typical ledger, which weighs as much as this many of its own rare tokens.
PRIOR_FAMILY_RATE, _PRIOR_TOKEN_COUNT = 0.15, 200


def find_integers(keys: IntArray, queries: IntArray) -> IntArray:
    """Like `find_indices` for distinct small integers, which would all collide in its hash table."""
    indices = np.full(max(keys.max(initial=0), queries.max(initial=0)) + 1, -1, np.int32)
    indices[keys] = np.arange(len(keys))
    return indices[queries]


@dataclass(frozen=True)
class NameList:
    """Entry i has the tokens `token_ids[offsets[i]:offsets[i + 1]]`, at least one."""

    offsets: Int64Array
    token_ids: IntArray
    name_indices: IntArray  # this and the next four fields have one value for each entry
    clusters: IntArray  # each query is a cluster of its own, numbered after the others
    row_counts: IntArray
    is_query: BoolArray
    variants: StructArray
    strings: pa.Array  # this and the next three fields have one value for each token id
    hashes: Int64Array
    flags: IntArray
    rule_roles: IntArray
    vocabulary: Vocabulary
    words: GroupWords
    brands: KnownBrands

    def __len__(self) -> int:
        return len(self.clusters)

    @cached_property
    def lengths(self) -> Int64Array:
        return np.diff(self.offsets)

    @cached_property
    def entry_of_element(self) -> IntArray:
        return expand_offsets(self.offsets)

    @cached_property
    def positions(self) -> IntArray:
        """Each element's index within its entry."""
        return np.arange(self.offsets[-1], dtype=np.int32) - self.offsets.astype(np.int32)[self.entry_of_element]

    @cached_property
    def stem_hashes(self) -> Int64Array:
        return hash_stems(self.strings)

    @cached_property
    def corrected_stem_hashes(self) -> Int64Array:
        """For each token id, the stem of the token that it misspells, or its own."""
        vocabulary = self.vocabulary
        ids = lookup_keys(vocabulary.table, self.hashes)
        is_typo = take_or_default(vocabulary.synonym_types, ids) == MISSPELLING
        targets = find_indices(self.hashes, take_or_default(vocabulary.table.keys[vocabulary.target_ids], ids))
        return np.where(is_typo & (targets >= 0), self.stem_hashes[targets], self.stem_hashes)

    @cached_property
    def prefix_hashes(self) -> Int64Array:
        """Row d has the hash of each entry's first d + 1 stems."""
        return hash_prefixes(self.stem_hashes[self.token_ids], self.offsets)

    @cached_property
    def start_counts(self) -> IntArray:
        """For each entry, the number of listed entries with its first stem."""
        codes = find_first_occurrences(self.prefix_hashes[0])
        return np.bincount(codes[~self.is_query], minlength=len(self))[codes]

    @cached_property
    def is_main(self) -> BoolArray:
        """Whether the entry is the most frequent one of its cluster."""
        is_main = np.zeros(len(self), bool)
        is_main[find_group_argmin(self.clusters, -self.row_counts)] = True
        return is_main

    def mark_tokens(self, words: frozenset[str]) -> BoolArray:
        """Return for each token id whether it is one of `words`."""
        return to_bool_mask(pc.is_in(self.strings, to_string_array(sorted(words))))

    def find_ends(self, is_selected: BoolArray) -> IntArray:
        """Return each entry's length up to its last token that `is_selected`, by token id, or 0 if it has none."""
        ends = np.zeros(len(self), np.int32)
        elements = np.flatnonzero(is_selected[self.token_ids])
        np.maximum.at(ends, self.entry_of_element[elements], self.positions[elements] + np.int32(1))
        return ends

    @cached_property
    def class_ends(self) -> dict[str, IntArray]:
        """`find_ends` of the token features that describe what follows a prefix."""
        return {name: self.find_ends(self.token_features[name] > 0) for name in _TAIL_CLASSES}

    @cached_property
    def core_lengths(self) -> IntArray:
        """Each entry's length without its trailing modifiers."""
        return self.find_ends(self.token_features["is_modifier"] == 0)

    @cached_property
    def token_features(self) -> Features:
        """The features of each token id."""
        first_ids = self.token_ids[self.offsets[:-1]]
        is_counted = ~self.is_query[self.entry_of_element] & (self.positions > 0)
        pairs = sort_unique(pack_pairs(self.token_ids, first_ids[self.entry_of_element])[is_counted])
        list_continuations = np.bincount(unpack_pairs(pairs)[0], minlength=len(self.hashes))
        first_token_count = max(len(sort_unique(first_ids[~self.is_query])), _MIN_FIRST_TOKEN_COUNT)
        counts = load_background_counts().lookup_columns(self.hashes)
        background_counts = np.maximum(counts["continuations"], counts["dictionary"])
        background_shares = (background_counts + 1) / _BACKGROUND_FIRST_TOKEN_COUNT
        list_shares = (list_continuations - 1).clip(0) / first_token_count
        roles = word_roles.load_word_roles().lookup_roles(self.hashes)
        roots = find_first_occurrences(hash_strings(pc.utf8_slice_codeunits(self.strings, 0, _ROOT_LENGTH)))
        # Absence from the background counts shows that a token is rare only if they cover the list's language.
        is_ascii = to_bool_mask(pc.string_is_ascii(self.strings)).astype(np.int8)
        is_common = list_continuations >= _MIN_COMMON_COUNT
        covered_counts, common_counts = (
            np.bincount(is_ascii, weights, 2)[is_ascii]
            for weights in (is_common & (background_counts >= _MIN_COMMON_COUNT), is_common)
        )
        is_function_word = self.flags & attributes.IS_FUNCTION_WORD != 0
        is_modifier = (self.flags & _MODIFIER_FLAGS != 0) | (self.rule_roles & ROLE_REGION_CODE != 0)
        features = counts | {
            "information": -np.log(np.maximum(background_shares, list_shares)) * ~is_function_word,
            "list_share": list_shares,
            "root_share": (np.bincount(roots, list_continuations)[roots] - 1).clip(0) / first_token_count,
            "is_covered": covered_counts + is_ascii * _PRIOR_COMMON_COUNT
            >= _MIN_COVERED_SHARE * (common_counts + _PRIOR_COMMON_COUNT),
            "is_foreign": counts["dictionary"] > _MIN_FOREIGN_RATIO * (counts["continuations"] + 1),
            "is_trade": self.mark_tokens(self.words.trades),
            "length": pc.utf8_length(self.strings).to_numpy(),
            "is_modifier": is_modifier,
            "is_function_word": is_function_word,
            "is_association": (self.rule_roles & ROLE_INDEPENDENT != 0) | (roles & word_roles.OTHER_BODY != 0),
            "is_site": self.rule_roles & ROLE_LOCATED_SITE != 0,
            "is_type": roles & word_roles.ORGANIZATION_TYPE != 0,
            "is_activity": roles & word_roles.ACTIVITY != 0,
            "is_place": (roles & word_roles.PLACE != 0) | (self.flags & attributes.IS_LOCATION != 0),
            "is_given_name": roles & word_roles.GIVEN_NAME != 0,
            "is_surname": roles & word_roles.SURNAME != 0,
            "has_no_role": (roles == 0) & ~is_modifier,
        }
        return {name: values.astype(np.float32) for name, values in features.items()}

    @cached_property
    def family_rate(self) -> float:
        """The fraction of the list's rare first tokens that start several clusters: how common groups are in it."""
        is_rare = self.token_features["information"] >= MIN_RARE_INFORMATION
        first_ids = self.token_ids[self.offsets[:-1]][self.is_main & ~self.is_query]
        counts = np.bincount(first_ids[is_rare[first_ids]], minlength=1)
        prior_count = PRIOR_FAMILY_RATE * _PRIOR_TOKEN_COUNT
        return float((np.count_nonzero(counts > 1) + prior_count) / (np.count_nonzero(counts) + _PRIOR_TOKEN_COUNT))

    @cached_property
    def is_short(self) -> bool:
        """Whether the list has so few names that two of them seldom start alike by chance."""
        return bool(np.count_nonzero(~self.is_query) < _MIN_LONG_LIST_SIZE)

    def count_compound_parts(self, token_ids: IntArray) -> Int64Array:
        """Return the background count of the rarer part of each token's best split into two words: "Datasoft"."""
        distinct_ids, codes = np.unique(token_ids, return_inverse=True)
        tokens, counts = self.strings.take(distinct_ids), np.zeros(len(distinct_ids), np.int64)
        for length in _COMPOUND_PART_LENGTHS:
            parts = (pc.utf8_slice_codeunits(tokens, *bounds) for bounds in ((0, length), (length,)))
            columns = [
                load_background_counts().lookup_columns(hash_strings(part), "continuations", "dictionary")
                for part in parts
            ]
            part_counts = [np.maximum(*part.values()) for part in columns]
            is_long = self.token_features["length"][distinct_ids] >= length + _COMPOUND_PART_LENGTHS[0]
            counts = np.maximum(counts, np.minimum(*part_counts) * is_long)
        return counts[codes]

    def select_token_features(self, label: str, elements: IntArray, names: Iterable[str]) -> Features:
        """Return the features of the tokens at `elements`, with `label` before their names."""
        token_ids = self.token_ids[elements]
        return {f"{label}_{name}": self.token_features[name][token_ids] for name in names}

    def count_bigrams(self, elements: IntArray) -> Int64Array:
        """Return the background continuation count of each of `elements` together with the token before it."""
        bigrams = combine_hashes(self.hashes[self.token_ids[elements - 1]], self.hashes[self.token_ids[elements]])
        return load_background_counts().lookup_column("continuations", bigrams)

    def sum_information(self, starts: IntArray, lengths: IntArray | int) -> Float32Array:
        """Return the information of each run of elements. A common bigram, such as "New York", counts as one word."""
        information, continuations = (self.token_features[name] for name in ("information", "continuations"))
        totals = information[self.token_ids[starts]]
        for offset in range(1, np.max(lengths, initial=0)):
            runs = np.flatnonzero(np.broadcast_to(lengths, len(starts)) > offset)
            elements = starts[runs] + offset
            bigram_counts = self.count_bigrams(elements)
            conditional = np.log((continuations[self.token_ids[elements - 1]] + 1) / bigram_counts.clip(1)).clip(0)
            totals[runs] += np.minimum(
                information[self.token_ids[elements]], np.where(bigram_counts, conditional, np.inf)
            )
        return totals


def build_name_list(names: EncodedNames, cluster_of_row: IntArray, queries: EncodedNames | None = None) -> NameList:
    """List the distinct pairs of a name and a cluster, in order of name, and then each distinct name of `queries`."""
    name_of_row = names.normalized.name_indices
    pairs, row_counts = np.unique(pack_pairs(name_of_row, cluster_of_row)[name_of_row >= 0], return_counts=True)
    name_indices, clusters = unpack_pairs(pairs)
    query_names = np.arange(0 if queries is None else len(queries.names), dtype=np.int32)
    parts = [(names.tokenized, name_indices)] + ([] if queries is None else [(queries.tokenized, query_names)])
    hashes = np.concatenate([tokenized.tokens.hashes for tokenized, _ in parts])
    records = np.concatenate([tokenized.attributes.records for tokenized, _ in parts])
    shared_ids = find_first_occurrences(hashes)
    phrases = names.lexicon.rules.phrases
    token_ids, lengths, variants = [], [], []
    for tokenized, indices in parts:
        tokens, main_variants = tokenized.tokens, tokenized.names.offsets[indices]
        lengths.append(tokenized.token_counts[main_variants])
        token_ids.append(shared_ids[tokens.ids[concatenate_ranges(tokens.offsets[main_variants], lengths[-1])]])
        variants.append(tokenized.names.variants[main_variants])
        shared_ids = shared_ids[len(tokens.hashes) :]
    return NameList(
        offsets=compute_offsets(np.concatenate(lengths)),
        token_ids=np.concatenate(token_ids),
        name_indices=np.append(name_indices, query_names),
        clusters=np.append(clusters, cluster_of_row.max(initial=-1) + 1 + query_names),
        row_counts=np.append(row_counts, np.ones_like(query_names)),
        is_query=np.arange(len(pairs) + len(query_names)) >= len(pairs),
        variants=np.concatenate(variants),
        strings=pa.concat_arrays([tokenized.tokens.strings for tokenized, _ in parts]),
        hashes=hashes,
        # A legal form that is still a token, as in "NV Philips", identifies nothing.
        flags=records["flags"] | (records["legal_form"] > 0) * attributes.IS_FUNCTION_WORD,
        rule_roles=phrases.entries["roles"][lookup_keys(phrases.table, hashes).clip(0)],
        vocabulary=names.lexicon.vocabulary,
        words=load_group_words(names.lexicon.rules),
        brands=load_known_brands(names.settings.priors),
    )
