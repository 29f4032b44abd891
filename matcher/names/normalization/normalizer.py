"""Normalize a column of raw names. Raw names whose variants are all identical share one normalized name."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.names.normalization import flags
from matcher.names.normalization.learned_affixes import (
    Affix,
    BackgroundCounter,
    build_chain_table,
    count_chain_qualifiers,
    fit_affixes,
    sample_names,
    strip_affixes,
)
from matcher.names.normalization.patterns import apply_patterns
from matcher.names.normalization.rule_compiler import CompiledRules
from matcher.names.normalization.sites import QUALIFIER_DTYPE
from matcher.names.normalization.text_columns import replace_matches
from matcher.names.normalization.unicode import expand_foldings
from matcher.names.normalization.variants import parse_variants
from matcher.runtime.arrays import (
    BoolArray,
    Int8Array,
    Int32Array,
    Int64Array,
    IntArray,
    StructArray,
    compute_offsets,
    concatenate_ranges,
    expand_offsets,
    factorize_keys,
    mark_run_starts,
    rank_within_runs,
    take_or_default,
    to_bool_mask,
)
from matcher.runtime.hashing import HashTable, combine_hashes, find_first_occurrences, hash_strings, lookup_keys
from matcher.runtime.parallel import Workers

_LENGTH_FLAGS = flags.VARIANT_MAYBE_TRUNCATED | flags.VARIANT_FILLS_FIELD
_HASHED_FIELDS = ("legal_form", "region", "head_token_count")  # with the flags, four int16 values read as one int64


@dataclass(frozen=True)
class NormalizedNames:
    """Names and their variants. Name i has the variants `offsets[i]:offsets[i + 1]`, the primary one first."""

    hashes: Int64Array
    offsets: Int64Array
    strings: pa.Array  # each variant's tokens, joined by spaces
    variants: StructArray  # VARIANT_DTYPE

    def __len__(self) -> int:
        return len(self.hashes)

    @cached_property
    def variant_name_indices(self) -> Int32Array:
        return expand_offsets(self.offsets)

    def take(self, name_indices: IntArray) -> "NormalizedNames":
        variant_counts = np.diff(self.offsets)[name_indices]
        variant_indices = concatenate_ranges(self.offsets[name_indices], variant_counts)
        return NormalizedNames(
            self.hashes[name_indices],
            compute_offsets(variant_counts),
            self.strings.take(variant_indices),
            self.variants.take(variant_indices),
        )

    @staticmethod
    def concatenate(parts: list["NormalizedNames"], workers: Workers) -> "NormalizedNames":
        hashes, offsets, strings, variants = workers.run_concurrently(
            lambda: np.concatenate([part.hashes for part in parts]),
            lambda: compute_offsets(np.concatenate([np.diff(part.offsets) for part in parts])),
            lambda: pa.concat_arrays([part.strings for part in parts]),
            # As bytes, because NumPy copies structured arrays field by field.
            lambda: np.concatenate([part.variants.view(np.uint8) for part in parts]),
        )
        return NormalizedNames(hashes, offsets, strings, variants.view(parts[0].variants.dtype))


@dataclass(frozen=True)
class NormalizedRows:
    """The unique names of a column, sorted by hash, and arrays of shape `(row_count,)`."""

    names: NormalizedNames
    name_indices: Int32Array  # -1 for a blank or a placeholder
    raw_name_hashes: Int64Array
    annotation_flags: Int8Array  # HAS_ANNOTATION and IS_RETIRED
    raw_name_count: int  # unique raw names, without blanks and placeholders


class ParsedNames(NamedTuple):
    """One name for each raw name, and the qualifiers from which chains are learned."""

    names: NormalizedNames
    annotation_flags: Int8Array
    qualifiers: StructArray  # QUALIFIER_DTYPE
    qualifier_rows: Int64Array
    text_hashes: Int64Array  # of each raw name after `collapse_whitespace`


def normalize_chunk(raw_names: pa.Array, rules: CompiledRules) -> tuple[NormalizedNames, Int8Array]:
    """Return one name for each of `raw_names`, and its annotation flags. A blank has no variants."""
    parsed = parse_chunk(raw_names, rules)
    return parsed.names, parsed.annotation_flags


def parse_chunk(raw_names: pa.Array, rules: CompiledRules) -> ParsedNames:
    """Apply the steps that take a whole column. `parser._parse_segment` lists those that take one name's tokens."""
    raw_names = collapse_whitespace(raw_names)
    text_hashes = hash_strings(raw_names)
    raw_names, is_rewritten = apply_patterns(raw_names, rules.patterns)
    is_placeholder = pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(raw_names)), rules.placeholders)
    foldings = expand_foldings(pc.if_else(is_placeholder, "", raw_names), rules.use_script_rules)
    stated_affixes = tuple(affix for affix in rules.affixes if not affix.name_count)
    tables = rules.tables._replace(
        chains=build_chain_table(rules.affixes), stated_chains=build_chain_table(stated_affixes)
    )
    strings, variants, variant_counts, annotation_flags, qualifiers = parse_variants(
        foldings.strings, rules.phrases, rules.long_legal_forms, tables
    )
    variants["flags"] |= np.repeat(foldings.variant_flags, variant_counts)
    rows = np.repeat(foldings.source_indices, variant_counts)
    primary_foldings = np.searchsorted(foldings.source_indices, np.arange(len(raw_names)))
    is_name = variant_counts[primary_foldings[rows]] > 0  # False for the transliteration of a stand-in
    if not is_name.all():
        strings, variants, rows = strings.filter(is_name), variants[is_name], rows[is_name]
    site_qualifiers, site_rows = _merge_chain_sites(variants, rows, tables.chains, rules.records_removed_text)
    strings, affixed_variants = _remove_affixes(strings, variants, rules)
    hashed_flags = _compute_hashed_flags(strings, variants, pc.ascii_lower(raw_names).take(rows), rules)
    names = _build_names(strings, variants, hashed_flags, rows, len(raw_names))

    annotation_flags = annotation_flags[primary_foldings]
    annotation_flags[to_bool_mask(is_rewritten)] |= flags.HAS_ANNOTATION
    annotation_flags[rows[affixed_variants]] |= flags.HAS_ANNOTATION
    has_qualifier = qualifiers["stem_hash"] != 0
    return ParsedNames(
        names,
        annotation_flags,
        np.concatenate([qualifiers[has_qualifier], site_qualifiers], dtype=QUALIFIER_DTYPE),
        np.concatenate([foldings.source_indices[has_qualifier], site_rows]),
        text_hashes,
    )


def collapse_whitespace(raw_names: pa.Array) -> pa.Array:
    """Replace each run of ASCII whitespace with one space, and trim. Folding does the same for other whitespace."""
    return replace_matches(pc.ascii_trim_whitespace(raw_names), r"\s\s+|[\t\n\f\r]", " ")


def _merge_chain_sites(
    variants: StructArray, rows: Int64Array, chains: HashTable, records_removed_text: bool
) -> tuple[StructArray, Int64Array]:
    """Clear the removed text of a chain's `variants`, so that all its sites share one name.

    Returns the removed text of each primary variant as a qualifier, from which chains are learned, and its row.
    """
    primaries = np.flatnonzero(mark_run_starts(rows) & (variants["removed_hash"] != 0))
    qualifiers = np.zeros(len(primaries), QUALIFIER_DTYPE)
    qualifiers["stem_hash"] = variants["letters_hash"][primaries]
    qualifiers["qualifier_hash"] = variants["removed_hash"][primaries]
    qualifiers["is_site"] = True
    is_chain = lookup_keys(chains, qualifiers["stem_hash"]) >= 0
    is_cleared = np.isin(rows, rows[primaries[is_chain]]) | (not records_removed_text)
    variants["removed_hash"][is_cleared] = variants["removed_kinds"][is_cleared] = 0
    return qualifiers, rows[primaries]


def _remove_affixes(strings: pa.Array, variants: StructArray, rules: CompiledRules) -> tuple[pa.Array, IntArray]:
    """Parse what remains without `rules.affixes`, and update `variants`. Returns the strings and changed indices."""
    stems = strip_affixes(strings, variants, rules.affixes)
    if stems is strings:
        return strings, np.empty(0, np.int64)
    indices = np.flatnonzero(to_bool_mask(pc.not_equal(stems, strings)))
    parsed = parse_variants(stems.take(indices), rules.phrases, rules.long_legal_forms, rules.tables)
    is_name = parsed.variant_counts > 0
    indices = indices[is_name]
    primary_indices = compute_offsets(parsed.variant_counts)[:-1][is_name]
    old, new = variants[indices], parsed.variants[primary_indices]
    new["flags"] |= old["flags"] & ~(_LENGTH_FLAGS | flags.VARIANT_PERSON)
    for field in ("legal_form", "region", "removed_hash", "removed_kinds"):
        new[field] = np.where(old[field], old[field], new[field])

    # An affix from the rule file is certain. A learned one is evidence, and stays if the rest identifies nothing.
    old_strings = strings.take(indices)
    certain_stems = strip_affixes(old_strings, old, tuple(affix for affix in rules.affixes if not affix.name_count))
    is_learned = to_bool_mask(pc.not_equal(certain_stems, stems.take(indices)))
    new["removed_hash"][is_learned] = (combine_hashes(hash_strings(old_strings), new["removed_hash"]) | 1)[is_learned]
    new["removed_kinds"][is_learned] |= flags.REMOVED_AFFIX
    new["flags"][new["legal_form"] != 0] &= ~flags.VARIANT_PERSON
    is_removed = ~(is_learned & new["is_description"])
    indices = indices[is_removed]
    variants[indices] = new[is_removed]
    is_changed = np.zeros(len(strings), bool)
    is_changed[indices] = True
    return pc.replace_with_mask(strings, is_changed, parsed.strings.take(primary_indices[is_removed])), indices


def _compute_hashed_flags(
    strings: pa.Array, variants: StructArray, sources: pa.Array, rules: CompiledRules
) -> IntArray:
    """Return the flags of `variants`, with VARIANT_PERSON set only if it differs from that of the tokens alone.

    Cluster ids derive from the hash, so "John Ellis" must not get a new one when the lexicon changes. "John & Ellis"
    has the same tokens and another flag, so it needs another hash. `sources` has the text of each variant's name.
    """
    hashed_flags = variants["flags"] & ~flags.VARIANT_PERSON
    indices = np.flatnonzero((variants["legal_form"] == 0) & to_bool_mask(pc.not_equal(strings, sources)))
    parsed = parse_variants(strings.take(indices), rules.phrases, rules.long_legal_forms, rules.tables)
    primary_indices = np.where(parsed.variant_counts > 0, compute_offsets(parsed.variant_counts)[:-1], -1)
    plain_flags = take_or_default(parsed.variants["flags"], primary_indices)
    hashed_flags[indices] |= (plain_flags ^ variants["flags"][indices]) & flags.VARIANT_PERSON
    return hashed_flags


def _build_names(
    strings: pa.Array, variants: StructArray, hashed_flags: IntArray, rows: Int64Array, row_count: int
) -> NormalizedNames:
    """Group `variants` by their ascending `rows`, and hash each group."""
    string_hashes = hash_strings(strings)
    # Foldings that differ only in a removed affix produce duplicate variants.
    is_unique = mark_run_starts(rows) | mark_run_starts(string_hashes)
    if not is_unique.all():
        variants, rows, string_hashes = variants[is_unique], rows[is_unique], string_hashes[is_unique]
        strings, hashed_flags = strings.filter(is_unique), hashed_flags[is_unique]
    hashed_fields = [hashed_flags, *(variants[field] for field in _HASHED_FIELDS)]
    packed_fields = np.stack(hashed_fields, axis=1).view(np.int64)[:, 0]
    # Added, so that a name without removed text keeps the hash, and so the cluster id, of earlier releases.
    removed_text = variants["removed_hash"].astype(np.int64) << 16 | variants["removed_kinds"]
    variant_hashes = combine_hashes(
        combine_hashes(string_hashes + removed_text, variants["letters_hash"]), packed_fields
    )
    name_hashes = np.zeros(row_count, np.int64)
    np.add.at(name_hashes, rows, combine_hashes(variant_hashes, rank_within_runs(rows)))
    offsets = compute_offsets(np.bincount(rows, minlength=row_count))
    return NormalizedNames(name_hashes, offsets, strings, variants)


def normalize_rows(raw_names: pa.Array, rules: CompiledRules, workers: Workers) -> NormalizedRows:
    """Normalize each unique raw name once, and map every row to its name."""
    return fit_normalize_rows(raw_names, rules, workers, None)[0]


def fit_normalize_rows(
    raw_names: pa.Array, rules: CompiledRules, workers: Workers, count_background: BackgroundCounter | None
) -> tuple[NormalizedRows, CompiledRules]:
    """Learn affixes from `raw_names`, unless `count_background` is None.

    Returns what `normalize_rows` gives with the extended rules, and those rules.
    """
    workers = workers.limit_for_rows(len(raw_names))
    raw_name_hashes = np.concatenate(
        workers.map_chunks(lambda start, stop: hash_strings(raw_names[start:stop]), len(raw_names))
    )
    unique_rows, raw_name_codes = factorize_keys(raw_name_hashes)
    chunks = workers.map_chunks(
        lambda start, stop: parse_chunk(raw_names.take(unique_rows[start:stop]), rules), len(unique_rows)
    )
    source_indices = np.arange(len(unique_rows))  # of each unique raw name, among the rows of all chunks
    if count_background and (affixes := _fit_affixes(chunks, rules, workers, count_background)):
        rules = rules.add_affixes(affixes)
        stale = np.flatnonzero(
            np.concatenate(workers.map_items(lambda chunk: mark_affixed_rows(chunk, rules.affixes), chunks))
        )
        source_indices[stale] = len(unique_rows) + np.arange(len(stale))
        chunks += workers.map_chunks(
            lambda start, stop: parse_chunk(raw_names.take(unique_rows[stale[start:stop]]), rules), len(stale)
        )
    annotation_flags = np.concatenate([chunk.annotation_flags for chunk in chunks])
    all_names = NormalizedNames.concatenate([chunk.names for chunk in chunks], workers)
    del chunks

    nonblank_indices = source_indices[np.diff(all_names.offsets)[source_indices] > 0]
    representative_indices, name_codes = factorize_keys(all_names.hashes[nonblank_indices])
    name_indices = np.full(len(all_names), -1, np.int32)
    name_indices[nonblank_indices] = name_codes
    unique_indices = nonblank_indices[representative_indices]
    parts = workers.map_chunks(lambda start, stop: all_names.take(unique_indices[start:stop]), len(unique_indices))
    normalized = NormalizedRows(
        names=NormalizedNames.concatenate(parts, workers),
        name_indices=name_indices[source_indices][raw_name_codes],
        raw_name_hashes=raw_name_hashes,
        annotation_flags=annotation_flags[source_indices][raw_name_codes],
        raw_name_count=len(nonblank_indices),
    )
    return normalized, rules


def _fit_affixes(
    chunks: list[ParsedNames], rules: CompiledRules, workers: Workers, count_background: BackgroundCounter
) -> list[Affix]:
    # Repeats with other spacing must not change the sampling rate.
    first_rows = find_first_occurrences(np.concatenate([chunk.text_hashes for chunk in chunks]))
    raw_name_count = int(np.count_nonzero(first_rows == np.arange(len(first_rows))))
    chain_counts = count_chain_qualifiers(np.concatenate([chunk.qualifiers for chunk in chunks]))
    samples = workers.map_items(
        lambda chunk: sample_names(
            chunk.names.strings, chunk.names.variants, chunk.names.offsets, raw_name_count, chain_counts
        ),
        chunks,
    )
    return fit_affixes(pa.concat_tables(samples), chain_counts, rules.phrases, count_background, workers)


def mark_affixed_rows(chunk: ParsedNames, affixes: tuple[Affix, ...]) -> BoolArray:
    """Mark the rows that `affixes` may change."""
    names = chunk.names
    is_affixed = np.zeros(len(names), bool)
    is_affixed[chunk.qualifier_rows[lookup_keys(build_chain_table(affixes), chunk.qualifiers["stem_hash"]) >= 0]] = True
    stems = strip_affixes(names.strings, names.variants, affixes)
    if stems is not names.strings:
        is_affixed[names.variant_name_indices[to_bool_mask(pc.not_equal(stems, names.strings))]] = True
    return is_affixed
