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
    count_chain_slots,
    learn_affixes,
    sample_names,
    strip_affixes,
)
from matcher.names.normalization.patterns import apply_patterns
from matcher.names.normalization.rule_compiler import CompiledRules
from matcher.names.normalization.sites import SiteRules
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
    to_bool_mask,
)
from matcher.runtime.hashing import combine_hashes, hash_strings, lookup_keys
from matcher.runtime.parallel import Workers

_LENGTH_FLAGS = flags.VARIANT_MAYBE_TRUNCATED | flags.VARIANT_FILLS_FIELD
_HASHED_FIELDS = ("flags", "legal_form", "region", "head_token_count")  # four int16 values, read as one int64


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
    """One name for each raw name, and the slots from which chains are learned."""

    names: NormalizedNames
    annotation_flags: Int8Array
    slots: StructArray  # SLOT_DTYPE
    slot_rows: Int64Array


def normalize_chunk(raw_names: pa.Array, rules: CompiledRules) -> tuple[NormalizedNames, Int8Array]:
    """Return one name for each of `raw_names`, and its annotation flags. A blank has no variants."""
    parsed = parse_chunk(raw_names, rules)
    return parsed.names, parsed.annotation_flags


def parse_chunk(raw_names: pa.Array, rules: CompiledRules) -> ParsedNames:
    raw_names, is_rewritten = apply_patterns(raw_names, rules.patterns)
    is_placeholder = pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(raw_names)), rules.placeholders)
    foldings = expand_foldings(pc.if_else(is_placeholder, "", raw_names), rules.use_script_rules)
    strings, variants, variant_counts, annotation_flags, slots = parse_variants(
        foldings.strings,
        rules.phrases,
        rules.long_legal_forms,
        SiteRules(rules.towns, build_chain_table(rules.affixes), rules.keep_sites),
    )
    variants["flags"] |= np.repeat(foldings.variant_flags, variant_counts)
    rows = np.repeat(foldings.source_indices, variant_counts)
    strings, affixed_variants = _remove_affixes(strings, variants, rules)
    affixed_rows = rows[affixed_variants]
    string_hashes = hash_strings(strings)

    # Foldings that differ only in a removed affix produce duplicate variants.
    is_unique = mark_run_starts(rows) | mark_run_starts(string_hashes)
    strings = strings.filter(is_unique)
    variants, rows, string_hashes = variants[is_unique], rows[is_unique], string_hashes[is_unique]

    packed_fields = np.stack([variants[field] for field in _HASHED_FIELDS], axis=1).view(np.int64)[:, 0]
    variant_hashes = combine_hashes(combine_hashes(string_hashes, variants["letters_hash"]), packed_fields)
    name_hashes = np.zeros(len(raw_names), np.int64)
    np.add.at(name_hashes, rows, combine_hashes(variant_hashes, rank_within_runs(rows)))
    offsets = compute_offsets(np.bincount(rows, minlength=len(raw_names)))
    primary_foldings = np.searchsorted(foldings.source_indices, np.arange(len(raw_names)))
    annotation_flags = annotation_flags[primary_foldings]
    annotation_flags[to_bool_mask(is_rewritten)] |= flags.HAS_ANNOTATION
    annotation_flags[affixed_rows] |= flags.HAS_ANNOTATION
    has_slot = slots["stem_hash"] != 0
    names = NormalizedNames(name_hashes, offsets, strings, variants)
    return ParsedNames(names, annotation_flags, slots[has_slot], foldings.source_indices[has_slot])


def _remove_affixes(strings: pa.Array, variants: StructArray, rules: CompiledRules) -> tuple[pa.Array, IntArray]:
    """Parse what remains without `rules.affixes`, and update `variants`. Returns the strings and changed indices."""
    stems = strip_affixes(strings, variants, rules.affixes)
    if stems is strings:
        return strings, np.empty(0, np.int64)
    indices = np.flatnonzero(to_bool_mask(pc.not_equal(stems, strings)))
    parsed = parse_variants(
        stems.take(indices),
        rules.phrases,
        rules.long_legal_forms,
        SiteRules(rules.towns, build_chain_table(()), rules.keep_sites),
    )
    is_name = parsed.variant_counts > 0
    indices = indices[is_name]
    primary_indices = compute_offsets(parsed.variant_counts)[:-1][is_name]
    old, new = variants[indices], parsed.variants[primary_indices]
    new["flags"] |= old["flags"] & ~_LENGTH_FLAGS
    for field in ("legal_form", "region"):
        new[field] = np.where(old[field], old[field], new[field])
    variants[indices] = new
    is_changed = np.zeros(len(strings), bool)
    is_changed[indices] = True
    return pc.replace_with_mask(strings, pa.array(is_changed), parsed.strings.take(primary_indices)), indices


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
    raw_name_count = sum(len(chunk.names) for chunk in chunks)
    chain_counts = count_chain_slots(np.concatenate([chunk.slots for chunk in chunks]))
    samples = workers.map_items(
        lambda chunk: sample_names(
            chunk.names.strings, chunk.names.variants, chunk.names.offsets, raw_name_count, chain_counts
        ),
        chunks,
    )
    return learn_affixes(pa.concat_tables(samples), chain_counts, rules.phrases, count_background, workers)


def mark_affixed_rows(chunk: ParsedNames, affixes: tuple[Affix, ...]) -> BoolArray:
    """Mark the rows that `affixes` may change."""
    names = chunk.names
    is_affixed = np.zeros(len(names), bool)
    is_affixed[chunk.slot_rows[lookup_keys(build_chain_table(affixes), chunk.slots["stem_hash"]) >= 0]] = True
    stems = strip_affixes(names.strings, names.variants, affixes)
    if stems is not names.strings:
        is_affixed[names.variant_name_indices[to_bool_mask(pc.not_equal(stems, names.strings))]] = True
    return is_affixed
