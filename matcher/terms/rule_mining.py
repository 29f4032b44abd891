"""Propose rules from a list's minimal pairs: names that differ by one substituted or omitted token.

What the matcher learns by itself only proposes pairs, but a rule rewrites every name. So a suggestion is `sure` only
where the list gives it more than one kind of support, or a great deal of one.

Each token occurrence gets a context: an order-independent hash of the name's other tokens. Two tokens in one context
are a substitution ("Oak Foods", "Oak Fds"), and a context that equals a whole name is an omission ("Oak Foods Ltda",
"Oak Foods"). Their counts, with each token's statistics, become the rows of `Suggestions`, which formats them as TOML.
"""

import json
import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.io.tables.column_lookup import find_name_column
from matcher.io.tables.conversion import to_frame, to_strings
from matcher.io.tables.formatting import format_count, wrap_notebook_html
from matcher.names.encoder import EncodedNames, fit_transform_names
from matcher.names.normalization.learned_affixes import KIND_BY_RULE_KEY, Affix, list_learned_affixes
from matcher.names.normalization.normalizer import fit_normalize_rows
from matcher.names.normalization.unicode import fold_strings
from matcher.names.vocabulary.abbreviations import count_abbreviation_votes
from matcher.names.vocabulary.string_measures import compute_similarities
from matcher.names.vocabulary.synonyms import collect_contexts
from matcher.names.vocabulary.token_attributes import (
    IS_AFFILIATE,
    IS_CJK_CHARACTER,
    IS_FUNCTION_WORD,
    IS_GENERIC,
    IS_LETTER,
    IS_LOCATION,
    IS_NUMBER,
    IS_SERIES,
)
from matcher.names.vocabulary.tokens import load_priors, split_tokens
from matcher.names.vocabulary.vocabulary import ABBREVIATION, MISSPELLING
from matcher.runtime.arrays import (
    AnyArray,
    BoolArray,
    FloatArray,
    Int64Array,
    IntArray,
    concatenate_ranges,
    expand_offsets,
    factorize_keys,
    get_utf8_buffers,
    mark_run_starts,
    rank_within_runs,
    sort_unique,
    take_or_default,
    take_or_null,
    to_bool_mask,
    to_string_array,
    unpack_pairs,
)
from matcher.runtime.hashing import combine_hashes, find_first_occurrences, find_indices, hash_strings, lookup_keys
from matcher.runtime.parallel import create_workers
from matcher.settings import build_settings
from matcher.terms.counting import select_main_tokens

# The words that two names share must be this rare together, or they agree by chance.
_DISCRIMINATIVE_IDF_SUM = 8.0
# More words than this in one context make a family of companies, not spellings of one.
_MAX_TOKENS_PER_CONTEXT = 6
# Tokens that distinguish companies, and are never replaced or removed.
_DISTINGUISHING = IS_AFFILIATE | IS_SERIES | IS_LOCATION | IS_NUMBER | IS_LETTER | IS_CJK_CHARACTER
_COVERED_BY_RULES = IS_FUNCTION_WORD | IS_GENERIC
_MIN_BACKGROUND_COUNT = 10  # names in the built-in counts
_SAME_STEM_SIMILARITY = 0.9  # Jaro-Winkler of "associates" and "association"
_SAME_WORD_SIMILARITY = 0.94  # of "combustivel" and "combustiveis"
_SAME_FORM_SIMILARITY = 0.8  # lower, because one typo changes much of a short form such as "ltda"
_MIN_DOTTED_FRACTION = 0.25  # the fraction of its uses in which an abbreviation has a full stop
# Numbers of names or minimal pairs: enough to list a suggestion, to enable it, and to enable it for any frequent word.
_WEAK_SUPPORT = 3
_MODERATE_SUPPORT = 5
_STRONG_SUPPORT = 20
_MIN_ABBREVIATION_LENGTH = 3  # shorter dotted words are mostly initials
_MAX_LEGAL_FORM_LENGTH = 5  # as long as "sarlu"; a longer last word is usually a trade


RULE_KINDS = ("abbreviation", "spelling", "synonym", "legal form", "noise word", *KIND_BY_RULE_KEY.values())
_HEADER = """\
# Rules suggested by a list of {names:,} distinct names. Read them, then pass this file with --rules.
# A rule applies to every name, so delete any that is wrong. Uncertain ones are commented out: remove the # to use one.
"""
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x20\x7f-\x9f\u2028\u2029]+")
_MAX_EXAMPLE_LENGTH = 80


@dataclass(frozen=True, repr=False, eq=False)
class Suggestions:
    """`table` has a row for each suggestion: its `kind`, the `word`, what it `means`, how many `names` have it, in how
    many `pairs` of names it is the only difference, whether it is `sure`, an `example` and the name `beside` it.
    """

    table: pd.DataFrame
    names: int

    def __len__(self) -> int:
        return len(self.table)

    def to_toml(self) -> str:
        """The text of a rule file. A suggestion that is not `sure` is commented out."""
        lines = [_HEADER.format(names=self.names), "[abbreviations]"]
        for expansion, rules in self._group_by_expansion("abbreviation", "spelling", "synonym").items():
            lines += _format_list(_format_string(expansion), rules)
        lines += ["", "[legal_forms]"]
        for label, rules in self._group_by_expansion("legal form").items():
            lines += _format_list(f"{_format_string(label)}.spellings", rules)
        lines += ["", "[words]", *_format_list("stop_words", self._list_rules("noise word")), "", "[affixes]"]
        for key, kind in KIND_BY_RULE_KEY.items():
            lines += _format_list(key, self._list_rules(kind))
        return "\n".join(lines) + "\n"

    def _list_rules(self, kind: str) -> list[Any]:
        return list(self.table[self.table.kind == kind].itertuples())

    def _group_by_expansion(self, *kinds: str) -> dict[str, list[Any]]:
        rules_by_expansion: dict[str, list[Any]] = {}
        for rule in self.table[self.table.kind.isin(kinds)].itertuples():
            rules_by_expansion.setdefault(str(rule.means or rule.word), []).append(rule)
        return rules_by_expansion

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return wrap_notebook_html(self.table.to_html(max_rows=40, index=False))


def _format_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _format_list(key: str, rules: list[Any]) -> list[str]:
    if len(rules) == 1:
        return [_format_line(f"{key} = [{_format_string(rules[0].word)}]", rules[0])]
    return (
        [f"{key} = [", *(f"  {_format_line(_format_string(rule.word) + ',', rule)}" for rule in rules), "]"]
        if rules
        else []
    )


def _format_line(entry: str, rule: Any) -> str:
    examples = [
        _CONTROL_CHARACTERS.sub(" ", name).strip()[:_MAX_EXAMPLE_LENGTH] for name in (rule.example, rule.beside) if name
    ]
    count = format_count(rule.names, "name")
    return f"{'' if rule.sure else '# '}{entry}  # {rule.kind} in {count}: {' | '.join(examples)}".rstrip(": ")


@dataclass(frozen=True)
class TokenOccurrences:
    """Each word of each name's main variant, numbered as in the vocabulary."""

    token_ids: IntArray
    name_indices: IntArray
    is_last: BoolArray
    context_hashes: Int64Array  # a hash of the name's other words, in any order
    is_discriminative: BoolArray  # whether those words are rare enough to identify a company
    name_hashes: Int64Array  # for each name, the same hash of all its words


def _list_occurrences(encoded: EncodedNames) -> TokenOccurrences:
    tokenized = encoded.tokenized
    tokens = tokenized.tokens
    local_ids, offsets = select_main_tokens(tokenized)
    name_indices = expand_offsets(offsets)
    hashes = combine_hashes(tokens.hashes, 0)[local_ids]
    idf = tokenized.attributes.records["idf"][local_ids]
    name_hashes = np.zeros(len(encoded.names), np.int64)
    np.add.at(name_hashes, name_indices, hashes)
    context_idf = np.bincount(name_indices, idf, len(encoded.names))[name_indices] - idf
    # Without the built-in frequencies, no word of a short list is that rare.
    min_context_idf = np.clip(np.log(encoded.lexicon.document_count + 1) - 2, 0.1, _DISCRIMINATIVE_IDF_SUM)
    token_ids = lookup_keys(encoded.lexicon.vocabulary.table, tokens.hashes)[local_ids]
    is_last = np.arange(len(local_ids)) == offsets[name_indices + 1] - 1
    return TokenOccurrences(
        token_ids,
        name_indices,
        is_last,
        name_hashes[name_indices] - hashes,
        context_idf >= min_context_idf,
        name_hashes,
    )


def _select_context_occurrences(occurrences: TokenOccurrences) -> IntArray:
    """One occurrence for each word in each discriminative context, in order of context."""
    discriminative = np.flatnonzero(occurrences.is_discriminative)
    hashes = combine_hashes(occurrences.context_hashes[discriminative], occurrences.token_ids[discriminative])
    first_indices = discriminative[sort_unique(find_first_occurrences(hashes))]
    return first_indices[np.argsort(occurrences.context_hashes[first_indices])]


def _aggregate_pairs(pairs: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    pairs = pairs.sort_values(["example", "beside"])
    return pairs.groupby(by).agg(pairs=("example", "size"), example=("example", "first"), beside=("beside", "first"))


def _find_minimal_pairs(occurrences: TokenOccurrences) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The swaps by (word, other), both ways round, and the omissions by word. Each has its count and two names."""
    selected = _select_context_occurrences(occurrences)
    contexts = np.cumsum(mark_run_starts(occurrences.context_hashes[selected]))
    sizes = np.bincount(contexts)[contexts]
    is_contested = (sizes > 1) & (sizes <= _MAX_TOKENS_PER_CONTEXT)
    competing, sizes = selected[is_contested], sizes[is_contested]
    left = np.repeat(competing, sizes)
    right = competing[
        concatenate_ranges(np.arange(len(competing)) - rank_within_runs(occurrences.context_hashes[competing]), sizes)
    ]
    swaps = pd.DataFrame(
        {
            "word": occurrences.token_ids[left],
            "other": occurrences.token_ids[right],
            "example": occurrences.name_indices[left],
            "beside": occurrences.name_indices[right],
        }
    )
    shorter = find_indices(occurrences.name_hashes, occurrences.context_hashes[selected])
    omissions = pd.DataFrame(
        {"word": occurrences.token_ids[selected], "example": occurrences.name_indices[selected], "beside": shorter}
    )
    return _aggregate_pairs(swaps[left != right], ["word", "other"]), _aggregate_pairs(
        omissions[shorter >= 0], ["word"]
    )


def suggest_rules(data: pd.DataFrame | Iterable[Any], name: Hashable | None = None, **settings: Any) -> Suggestions:
    """Find the abbreviations, spellings, synonyms, legal forms, noise words and affixes that the rules lack.

    Args:
        data: A DataFrame, a Series or a list of names.
        name: The column of names, where it is not obvious.
        **settings: The fields of `matcher.settings.Settings`.

    Returns:
        The suggestions, as a table and as the text of a rule file.

    Raises:
        MatcherError: A setting is invalid, or the column of names is not found.
    """
    validated_settings = build_settings(settings, ("name",))
    frame = to_frame(data)
    raw_names = to_strings(frame[find_name_column(frame, name)])
    workers = create_workers(validated_settings)
    encoded = fit_transform_names(raw_names, validated_settings, workers, fit_affixes=False)
    vocabulary = encoded.lexicon.vocabulary
    name_indices = encoded.normalized.name_indices
    # Each name is shown by its spelling of lowest key, so that the order of the rows does not matter.
    rows = factorize_keys(encoded.normalized.raw_name_hashes)[0]
    rows = rows[name_indices[rows] >= 0]
    spellings = raw_names.take(rows[np.unique(name_indices[rows], return_index=True)[1]])
    occurrences = _list_occurrences(encoded)
    statistics = _build_token_statistics(encoded, occurrences, raw_names.take(rows))
    swaps, omissions = _find_minimal_pairs(occurrences)
    parts = [  # in the order of RULE_KINDS
        _mine_abbreviations(encoded, statistics, swaps),
        *_mine_substitutions(encoded, statistics, swaps),
        *_mine_omissions(encoded, statistics, omissions),
    ]
    table = pd.concat([part.assign(kind=kind) for kind, part in enumerate(parts)], ignore_index=True)
    table = table.drop_duplicates("word").fillna({"other": -1, "beside": -1, "form": -1})
    # A replacement is one step. Of two in a chain the first is dropped, unless the second is uncertain.
    is_strong = table.sure | (table.kind == 0)
    table = table[is_strong | ~table.word.isin(table.other[is_strong])]
    table = table[~table.other.isin(table.word)]

    def lookup_strings(candidates: pa.Array, column: str) -> "pd.Series[str]":
        indices = table[column].to_numpy(np.int64)
        return take_or_null(candidates, indices).fill_null("").to_pandas()

    suggestions = pd.DataFrame(
        {
            "kind": table.kind.to_numpy(),
            "word": lookup_strings(vocabulary.tokens, "word"),
            "means": lookup_strings(vocabulary.tokens, "other").str.cat(
                lookup_strings(to_string_array(encoded.lexicon.rules.legal_form_labels), "form")
            ),
            "names": vocabulary.counts[table.word.to_numpy(np.int64)],
            "pairs": table.pairs.to_numpy(np.int64),
            "sure": table.sure.to_numpy(bool),
            "example": lookup_strings(spellings, "example"),
            "beside": lookup_strings(spellings, "beside"),
        }
    ).sort_values(["kind", "sure", "names", "word"], ascending=[True, False, False, True], ignore_index=True)
    suggestions = suggestions.assign(kind=np.array(RULE_KINDS)[suggestions.kind])
    if validated_settings.learns_affixes:
        count_background = load_priors(validated_settings.priors).lookup_counts
        _, rules = fit_normalize_rows(raw_names, encoded.lexicon.rules, workers, count_background)
        learned = list_learned_affixes(rules.affixes)
        suggestions = _append_affixes(suggestions, learned)
    return Suggestions(suggestions, len(encoded.names))


def _append_affixes(suggestions: pd.DataFrame, affixes: list[Affix]) -> pd.DataFrame:
    """Add the learned affixes that no other suggestion covers."""
    covered_words = set(suggestions.word)
    rows = [
        (affix.kind, affix.text, "", affix.name_count, affix.name_count, True, "", "")
        for affix in affixes
        if affix.text not in covered_words
    ]
    affix_table = pd.DataFrame(rows, columns=suggestions.columns).astype(suggestions.dtypes.to_dict())
    return pd.concat([suggestions, affix_table], ignore_index=True)


def _build_token_statistics(encoded: EncodedNames, occurrences: TokenOccurrences, spellings: pa.Array) -> pd.DataFrame:
    """Return one row of statistics for each token of the vocabulary."""
    vocabulary = encoded.lexicon.vocabulary
    attributes = encoded.tokenized.attributes.records
    size = len(vocabulary.tokens)
    records = np.zeros(size, attributes.dtype)
    records[lookup_keys(vocabulary.table, encoded.tokenized.tokens.hashes)] = attributes
    example = np.full(size, len(encoded.names))
    np.minimum.at(example, occurrences.token_ids, occurrences.name_indices)
    has_legal_form = encoded.tokenized.legal_forms[encoded.names.offsets[:-1]] != 0
    uses = np.bincount(occurrences.token_ids, minlength=size)

    def compute_use_fraction(is_selected: BoolArray) -> FloatArray:
        return np.bincount(occurrences.token_ids[is_selected], minlength=size) / np.maximum(uses, 1)

    return pd.DataFrame(
        {
            "uses": uses,
            "length": pc.utf8_length(vocabulary.tokens).to_numpy(),
            "is_known": vocabulary.prior_counts >= _MIN_BACKGROUND_COUNT,
            "is_eligible": (records["flags"] & _DISTINGUISHING == 0) & (records["legal_form"] == 0) & (uses > 0),
            "has_rule": records["flags"] & _COVERED_BY_RULES != 0,
            "last_fraction": compute_use_fraction(occurrences.is_last),
            "legal_form_fraction": compute_use_fraction(has_legal_form[occurrences.name_indices]),
            "dotted_fraction": _count_dotted_uses(encoded, spellings) / np.maximum(uses, 1),
            "example": example,
        }
    )


def _count_dotted_uses(encoded: EncodedNames, spellings: pa.Array) -> AnyArray:
    """How often each word is written with a full stop and more of the name after it."""
    dotted = pc.ascii_lower(fold_strings(spellings.filter(pc.match_substring(spellings, "."))))
    marked = split_tokens(
        pc.replace_substring(pc.ascii_rtrim(dotted, ". "), ".", ". "), create_workers(encoded.settings)
    )
    is_dotted = to_bool_mask(pc.ends_with(marked.strings, "."))
    vocabulary = encoded.lexicon.vocabulary
    token_ids = lookup_keys(vocabulary.table, hash_strings(pc.ascii_rtrim(marked.strings, ".")))
    is_kept = is_dotted & (token_ids >= 0)
    return np.bincount(
        token_ids[is_kept], np.bincount(marked.ids, minlength=len(token_ids))[is_kept], len(vocabulary.tokens)
    )


def _compare_tokens(encoded: EncodedNames, left: "pd.Series[int]", right: "pd.Series[int]") -> FloatArray:
    tokens = encoded.lexicon.vocabulary.tokens
    return compute_similarities(tokens.take(left.to_numpy()), tokens.take(right.to_numpy()), "jaro-winkler")


def _select_rows(statistics: pd.DataFrame, token_ids: "pd.Series[int]") -> pd.DataFrame:
    return statistics.iloc[token_ids.to_numpy(np.int64)].set_axis(token_ids.index)


def _is_prefix_of(encoded: EncodedNames, short: "pd.Series[int]", expansion: "pd.Series[int]") -> BoolArray:
    left, right = (encoded.lexicon.vocabulary.tokens.take(side.to_numpy()).to_pylist() for side in (short, expansion))
    return np.array(list(map(str.startswith, right, left)), bool)


def _rank_expansions(encoded: EncodedNames, statistics: pd.DataFrame, swaps: pd.DataFrame) -> pd.DataFrame:
    """Each short word's best expansion, its `support`, and that as a fraction of the word's total (`agreement`)."""
    vocabulary = encoded.lexicon.vocabulary
    entries = collect_contexts(encoded.tokenized.tokens, vocabulary, create_workers(encoded.settings)).entries
    packed, votes = count_abbreviation_votes(entries, get_utf8_buffers(vocabulary.tokens))
    word, other = unpack_pairs(packed)
    voted = pd.DataFrame({"word": word, "other": other, "votes": votes})[word != other]
    # A swap also shows an abbreviation whose neighbors are too common to vote.
    truncations = swaps.index.to_frame(index=False)
    short = _select_rows(statistics, truncations.word)
    truncations = truncations[
        (short.dotted_fraction >= _MIN_DOTTED_FRACTION) & (short.length >= _MIN_ABBREVIATION_LENGTH)
    ]
    table = voted.merge(truncations[_is_prefix_of(encoded, truncations.word, truncations.other)], how="outer").join(
        swaps, ["word", "other"]
    )
    table = table.fillna({"votes": 0, "pairs": 0}).assign(support=lambda rows: rows.votes + 2 * rows.pairs)
    table = table[_select_rows(statistics, table.other).dotted_fraction < _MIN_DOTTED_FRACTION].sort_values(
        ["support", "other"], ascending=False
    )
    best = table.groupby("word").other.transform("first")
    is_agreeing = (_compare_tokens(encoded, table.other, best) >= _SAME_WORD_SIMILARITY) | _is_prefix_of(
        encoded, table.other, best
    )
    agreeing_support = (table.support * is_agreeing).groupby(table.word).transform("sum")
    return table.assign(agreement=agreeing_support / table.groupby("word").support.transform("sum"))[
        table.other == best
    ]


def _mine_abbreviations(encoded: EncodedNames, statistics: pd.DataFrame, swaps: pd.DataFrame) -> pd.DataFrame:
    """Prefixes and subsequences of longer tokens that have the same neighbors."""
    vocabulary = encoded.lexicon.vocabulary
    table = _rank_expansions(encoded, statistics, swaps)
    short, expansion = _select_rows(statistics, table.word), _select_rows(statistics, table.other)
    is_learned = (vocabulary.synonym_types[table.word] == ABBREVIATION) & (
        vocabulary.target_ids[table.word] == table.other
    )
    is_dotted = short.dotted_fraction >= _MIN_DOTTED_FRACTION
    # Three letters begin many words, so one coincidence is not enough for them.
    has_support = table.support >= np.clip(
        short.uses / 5, np.where((short.length > 3) & ~short.is_known, 1, _MODERATE_SUPPORT), _STRONG_SUPPORT
    )
    is_often_swapped = (table.pairs >= np.where(short.is_known, _MODERATE_SUPPORT, 2)) & (table.pairs >= short.uses / 4)
    table["sure"] = (table.agreement >= 0.75) & (
        (is_dotted & has_support & (expansion.uses >= _WEAK_SUPPORT)) | (is_learned & is_often_swapped)
    )
    table["example"] = table.example.fillna(short.example)
    is_plausible = is_dotted | (is_learned & (table.support >= _WEAK_SUPPORT))
    return table[is_plausible & short.is_eligible & ~short.has_rule & (expansion.uses >= 2)]


def _mine_substitutions(
    encoded: EncodedNames, statistics: pd.DataFrame, swaps: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Words that swap with a more frequent one: those with similar spelling, and those that are not."""
    vocabulary = encoded.lexicon.vocabulary
    table = swaps[swaps.pairs >= 2].reset_index()
    singular = vocabulary.find_singular_ids()
    table = table[(table.word < table.other) & (singular[table.word] != singular[table.other])]
    table = table.sort_values(["pairs", "other"], ascending=False).drop_duplicates("word")
    rare, common = _select_rows(statistics, table.word), _select_rows(statistics, table.other)
    is_usable = rare.is_eligible & common.is_eligible & ~rare.has_rule
    fraction = table.pairs / rare.uses
    is_similar = _compare_tokens(encoded, table.word, table.other) >= _SAME_STEM_SIMILARITY
    is_typo = (vocabulary.synonym_types[table.word] == MISSPELLING) & (vocabulary.target_ids[table.word] == table.other)
    spellings = table.assign(sure=is_typo & ~rare.is_known & (common.uses >= _MODERATE_SUPPORT * rare.uses))
    # Affiliates differ in just this way (Conservative Fund, Balanced Fund), however often the words swap.
    synonyms = table.assign(sure=False)
    return spellings[is_usable & is_similar & (fraction >= 0.1)], synonyms[
        is_usable & ~is_similar & (table.pairs >= _WEAK_SUPPORT) & (fraction >= 0.2)
    ]


def _mine_omissions(
    encoded: EncodedNames, statistics: pd.DataFrame, omissions: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Tokens that other spellings omit: legal forms, which end a name that has no other, and noise words."""
    table = statistics[statistics.is_eligible & ~statistics.has_rule & (statistics.uses >= _WEAK_SUPPORT)].rename_axis(
        "word"
    )
    table = table.join(omissions.rename(columns={"example": "longer"})).fillna({"pairs": 0}).reset_index()
    table["example"] = table.longer.fillna(table.example)
    fraction = table.pairs / table.uses
    is_omitted = (table.pairs >= _WEAK_SUPPORT) & (fraction >= 0.25)
    is_suffix = (table.last_fraction >= 0.9) & (table.legal_form_fraction <= 0.2)
    is_form_like = (table.length <= _MAX_LEGAL_FORM_LENGTH) & ~table.is_known & (table.uses >= _MODERATE_SUPPORT)
    is_form = is_suffix & (is_form_like | (is_omitted & ~table.is_known))
    # A legal form remains a feature after it is stripped, and a noise word does not.
    min_fraction = np.where(is_suffix & is_form_like, 0.15, 0.5)
    table["sure"] = (table.pairs >= _MODERATE_SUPPORT) & (fraction >= min_fraction) & ~table.is_known
    forms = table[is_form]
    # "Ldta" is no new form where the same name is written with "Ltda".
    paired_forms = take_or_default(
        encoded.tokenized.legal_forms[encoded.names.offsets[:-1]], forms.beside.fillna(-1).to_numpy(np.int64)
    )
    labels = to_string_array(encoded.lexicon.rules.legal_form_labels).take(paired_forms)
    tokens = encoded.lexicon.vocabulary.tokens.take(forms.word.to_numpy())
    is_typo = compute_similarities(tokens, labels, "jaro-winkler") >= _SAME_FORM_SIMILARITY
    forms = forms.assign(form=np.where(is_typo, paired_forms, -1), sure=forms.sure | (is_typo & is_omitted[is_form]))
    return forms, table[is_omitted & ~is_form]
