"""Learn affixes from a list: prefixes and suffixes that recur with unrelated names, and chains with many sites.

An affix is learned if removing it often gives another name of the list. Each step takes a slice of the names or a
group of rows with one stem, so a distributed engine can run it too.

    "zedpay normart", "normart", "zedpay tessel", "tessel", ... -> the prefix "zedpay"
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.names.normalization import flags
from matcher.names.normalization.flags import SPACE
from matcher.names.normalization.legal_form_repair import LongLegalForms
from matcher.names.normalization.phrase_matcher import ParserTables, PhraseTable
from matcher.names.normalization.unicode import fold_strings
from matcher.names.normalization.variants import SORT_KEY_LETTER_BITS, SORT_KEY_LETTER_COUNT, parse_variants
from matcher.names.word_roles import GIVEN_NAME, ORGANIZATION_TYPE, OTHER_BODY, PLACE, load_word_roles
from matcher.runtime.arrays import (
    BoolArray,
    Int64Array,
    StructArray,
    build_string_array,
    combine_chunks,
    compute_offsets,
    factorize_keys,
    get_utf8_buffers,
    rank_within_runs,
    take_or_default,
    to_bool_mask,
    to_string_array,
)
from matcher.runtime.hashing import HashTable, build_hash_table, combine_hashes, find_indices, hash_strings, lookup_keys
from matcher.runtime.parallel import Workers

PREFIX, SUFFIX, CHAIN = "prefix", "suffix", "chain"
KIND_BY_RULE_KEY = {"prefixes": PREFIX, "suffixes": SUFFIX, "chains": CHAIN}

_MAX_AFFIX_TOKEN_COUNT = 4  # bounds the splits of a name
_MIN_STEM_LENGTH = 4  # a shorter stem equals another name by chance
_TARGET_SAMPLE_SIZE = 40_000  # bounds the time; a rare affix may be missed
_SAMPLING_MULTIPLIER = 0x9E3779B1  # Knuth's multiplicative hash
_MIN_SUPPORT = 5  # fewer names may be the sister companies of a few groups
_MIN_SUPPORT_RATE = 1 / 3  # an ordinary word seldom leaves another name
_RATE_PSEUDOCOUNT = 5  # so that a rare affix needs a higher rate
_MIN_COMMON_WORD_COUNT = 50  # in the background corpus
_MAX_AFFIXES_PER_STEM = 3  # a stem with more is a brand that many affiliates share
_MAX_AFFIX_COUNT = 200  # bounds the regular expression that removes them
_MIN_QUALIFIER_COUNT = 4  # two or three may be sister companies
_MIN_SITE_QUALIFIER_COUNT = 2  # one may be a surname that is also a town
_MIN_SITE_QUALIFIER_RATE = 0.2  # low, because the list of towns lacks the small ones
_MEANINGFUL_ROLES = (
    flags.ROLE_AFFILIATE
    | flags.ROLE_SERIES
    | flags.ROLE_FUND
    | flags.ROLE_GENERIC
    | flags.ROLE_LOCATION
    | flags.ROLE_REGION_CODE
    | flags.ROLE_INDEPENDENT
)
_MEANINGFUL_WORDS = OTHER_BODY | ORGANIZATION_TYPE | PLACE | GIVEN_NAME


# Maps token hashes to the number of names that have them in a background corpus of registered names.
BackgroundCounter = Callable[[Int64Array], Int64Array]


class Affix(NamedTuple):
    kind: str  # PREFIX, SUFFIX or CHAIN
    text: str  # normalized tokens
    name_count: int = 0  # that support it; 0 if it comes from a rule file
    letters_hash: int = 0  # of a chain's name


class ChainCounts(NamedTuple):
    stem_hashes: Int64Array
    qualifier_counts: Int64Array


def compile_affixes(
    section: dict[str, list[str]], phrases: PhraseTable, long_legal_forms: LongLegalForms, tables: ParserTables
) -> tuple[Affix, ...]:
    """Normalize the `[affixes]` section of a rule file."""
    affixes = []
    for key, texts in section.items():
        folded = fold_strings(to_string_array(texts))
        parsed = parse_variants(folded, phrases, long_legal_forms, tables)
        for index in compute_offsets(parsed.variant_counts)[:-1][parsed.variant_counts > 0]:
            letters_hash = int(parsed.variants["letters_hash"][index])
            affixes.append(Affix(KIND_BY_RULE_KEY[key], parsed.strings[index].as_py(), letters_hash=letters_hash))
    return tuple(affixes)


def build_chain_table(affixes: tuple[Affix, ...]) -> HashTable:
    return build_hash_table(np.array([affix.letters_hash for affix in affixes if affix.kind == CHAIN], np.int64))


def list_learned_affixes(affixes: tuple[Affix, ...]) -> list[Affix]:
    """Return those that come from a list, by kind and then most frequent first."""
    kinds = list(KIND_BY_RULE_KEY.values())
    learned = [affix for affix in affixes if affix.name_count]
    return sorted(learned, key=lambda affix: (kinds.index(affix.kind), -affix.name_count, affix.text))


def strip_affixes(strings: pa.Array, variants: StructArray, affixes: tuple[Affix, ...]) -> pa.Array:
    """Return normalized `strings` without prefixes and suffixes. A suffix inside the legal form stays."""
    for kind, template in ((PREFIX, r"^(?:(?:{}) )+(.{{3}})"), (SUFFIX, r"(...)(?: (?:{}))+$")):
        texts = sorted((affix.text for affix in affixes if affix.kind == kind), key=len, reverse=True)
        if not texts:
            continue
        regex = template.format("|".join(re.sub(r"([^\w \x80-\U0010ffff])", r"\\\1", text) for text in texts))
        has_affix = to_bool_mask(pc.match_substring_regex(strings, regex))
        if kind == SUFFIX:
            has_affix = has_affix & ~_ends_with_legal_form(variants)
        if not has_affix.any():
            continue
        stems = pc.replace_substring_regex(strings.filter(has_affix), regex, r"\1")
        strings = pc.replace_with_mask(strings, pa.array(has_affix), stems)
    return strings


def _ends_with_legal_form(variants: StructArray) -> BoolArray:
    return np.asarray((variants["legal_form"] != 0) & (variants["head_token_count"] == 0))


def count_chain_qualifiers(qualifiers: StructArray) -> ChainCounts:
    """Find the stems that precede many different qualifiers, of which some are clearly sites.

    `qualifiers` has QUALIFIER_DTYPE, and must include all the qualifiers of any stem that it has.
    """
    rows, codes = factorize_keys(combine_hashes(qualifiers["stem_hash"], qualifiers["qualifier_hash"]))
    is_site = np.bincount(codes, qualifiers["is_site"]) > 0
    stem_hashes = qualifiers["stem_hash"][rows]
    stem_rows, stem_codes = factorize_keys(stem_hashes)
    qualifier_counts = np.bincount(stem_codes)
    site_counts = np.bincount(stem_codes, is_site)
    is_chain = (qualifier_counts >= _MIN_QUALIFIER_COUNT) & (site_counts >= _MIN_SITE_QUALIFIER_COUNT)
    is_chain &= site_counts >= _MIN_SITE_QUALIFIER_RATE * qualifier_counts
    return ChainCounts(stem_hashes[stem_rows][is_chain], qualifier_counts[is_chain])


def sample_names(
    strings: pa.Array, variants: StructArray, offsets: Int64Array, raw_name_count: int, chain_counts: ChainCounts
) -> pa.Table:
    """Select the primary variants that `fit_affixes` needs from a slice of a list of `raw_name_count` unique names.

    A long list is sampled by the letters at the end of the name that an affix leaves unchanged, so that a name and its
    stems are selected together.
    """
    indices = offsets[:-1][np.diff(offsets) > 0]
    modulus = max(raw_name_count // _TARGET_SAMPLE_SIZE, 1)
    columns = {"letters_hash": variants["letters_hash"][indices], "is_open": ~_ends_with_legal_form(variants)[indices]}
    for kind, key in ((PREFIX, "suffix_key"), (SUFFIX, "prefix_key")):
        letters = variants[key][indices] >> SORT_KEY_LETTER_BITS * (SORT_KEY_LETTER_COUNT - _MIN_STEM_LENGTH)
        columns[kind] = (letters * _SAMPLING_MULTIPLIER >> 16) % modulus == 0
    columns[CHAIN] = find_indices(chain_counts.stem_hashes, columns["letters_hash"]) >= 0
    is_selected = columns[PREFIX] | columns[SUFFIX] | columns[CHAIN]
    selected_columns = {name: column[is_selected] for name, column in columns.items()}
    return pa.table({"string": strings.take(indices[is_selected]), **selected_columns})


def fit_affixes(
    sample: pa.Table,
    chain_counts: ChainCounts,
    phrases: PhraseTable,
    count_background: BackgroundCounter,
    workers: Workers,
) -> list[Affix]:
    """Learn from the concatenated results of `sample_names`. Their order and any repeated rows have no effect."""

    def find_affixes(kind: str) -> list[Affix]:
        rows = sample.filter(sample[kind])
        strings = combine_chunks(rows["string"]).cast(pa.large_string())
        candidates = _find_recurring_affixes(strings, to_bool_mask(rows["is_open"]), kind)
        plausible = [affix for affix in candidates if _is_plausible_affix(affix, phrases, count_background)]
        return plausible[:_MAX_AFFIX_COUNT]

    prefixes, suffixes = workers.map_items(find_affixes, (PREFIX, SUFFIX))
    return _build_chain_affixes(sample.filter(sample[CHAIN]), chain_counts) + prefixes + suffixes


def _build_chain_affixes(stems: pa.Table, chain_counts: ChainCounts) -> list[Affix]:
    """Keep the stems that also occur as names, each under its smallest normalized string."""
    qualifier_counts = dict(zip(chain_counts.stem_hashes.tolist(), chain_counts.qualifier_counts.tolist(), strict=True))
    names = set(zip(stems["letters_hash"].to_pylist(), stems["string"].to_pylist(), strict=True))
    texts = dict(sorted(names, reverse=True))
    return [Affix(CHAIN, text, qualifier_counts[letters_hash], letters_hash) for letters_hash, text in texts.items()]


def _find_recurring_affixes(strings: pa.Array, is_open: BoolArray, kind: str) -> list[Affix]:
    """Find the affixes whose removal often gives another name. `is_open` is False if a legal form ends the name."""
    rows, codes = factorize_keys(hash_strings(strings))
    is_open = np.bincount(codes, is_open) > 0
    strings = strings.take(rows)
    affixes, stems, name_indices = _split_names(strings, kind)
    affix_rows, affix_codes = factorize_keys(hash_strings(affixes))
    stem_indices = find_indices(hash_strings(strings), hash_strings(stems))
    is_supporting = (stem_indices >= 0) & (is_open[name_indices] | (kind == PREFIX))
    affixes_per_stem = np.bincount(stem_indices[is_supporting], minlength=len(strings))
    is_supporting &= take_or_default(affixes_per_stem, stem_indices) <= _MAX_AFFIXES_PER_STEM
    support = np.bincount(affix_codes[is_supporting], minlength=len(affix_rows))
    rates = support / (np.bincount(affix_codes) + _RATE_PSEUDOCOUNT)
    selected = np.flatnonzero((support >= _MIN_SUPPORT) & (rates >= _MIN_SUPPORT_RATE))
    learned = [
        Affix(kind, text, int(count))
        for text, count in zip(affixes.take(affix_rows[selected]).to_pylist(), support[selected], strict=True)
    ]
    return sorted(learned, key=lambda affix: (-affix.name_count, affix.text))


def _split_names(strings: pa.Array, kind: str) -> tuple[pa.Array, pa.Array, Int64Array]:
    """Split each string at each of its first or last few spaces. Returns affixes, stems and string indices."""
    data, offsets = get_utf8_buffers(strings)
    spaces = np.flatnonzero(data[offsets[0] : offsets[-1]] == SPACE) + offsets[0]
    spaces = spaces if kind == PREFIX else spaces[::-1]
    rows = np.searchsorted(offsets, spaces, "right") - 1
    stem_lengths = offsets[rows + 1] - spaces - 1 if kind == PREFIX else spaces - offsets[rows]
    ranks = np.where(stem_lengths >= _MIN_STEM_LENGTH, rank_within_runs(rows), -1)
    affixes, stems, name_indices = [], [], []
    for rank in range(_MAX_AFFIX_TOKEN_COUNT):
        order = slice(None, None, 1 if kind == PREFIX else -1)
        split_rows, split_spaces = rows[ranks == rank][order], spaces[ranks == rank][order]
        # Four pieces for each string, without copying: left part, space, right part, and the gap to the next string.
        bounds = np.stack([offsets[split_rows], split_spaces, split_spaces + 1, offsets[split_rows + 1]], axis=1)
        pieces = build_string_array(data, np.append(bounds.ravel(), offsets[-1]))
        left, right = (pieces.take(np.arange(first, bounds.size, 4)) for first in (0, 2))
        affixes.append(left if kind == PREFIX else right)
        stems.append(right if kind == PREFIX else left)
        name_indices.append(split_rows)
    return pa.concat_arrays(affixes), pa.concat_arrays(stems), np.concatenate(name_indices)


def _is_plausible_affix(affix: Affix, phrases: PhraseTable, count_background: BackgroundCounter) -> bool:
    tokens = affix.text.split()
    # Single characters include series letters and CJK characters, whose words the rules do not know.
    if any(len(token) == 1 or token.isdigit() for token in tokens):
        return False
    hashes = hash_strings(to_string_array([*tokens, "".join(tokens)]))
    # "Garage" and "Real Estate" name a sister company. A prefix of several such words is boilerplate: "Online Payment".
    if (affix.kind == SUFFIX or len(tokens) == 1) and (count_background(hashes[:-1]) >= _MIN_COMMON_WORD_COUNT).all():
        return False
    entry_indices = lookup_keys(phrases.table, hashes)
    roles = take_or_default(phrases.entries["roles"], entry_indices)
    is_function_word = roles & flags.ROLE_FUNCTION_WORD != 0
    # "Supporters of" makes the name of another body, in any language.
    if is_function_word.all() or (affix.kind == PREFIX and is_function_word[len(tokens) - 1]):
        return False
    is_meaningful = (load_word_roles().lookup_roles(hashes) & _MEANINGFUL_WORDS != 0) & (
        roles & flags.ROLE_LEGAL_FORM == 0
    )
    is_meaningful |= roles & _MEANINGFUL_ROLES != 0
    return not is_meaningful[~is_function_word].any()
