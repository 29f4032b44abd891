"""Compile the rules into the tables that kernels read. Rules pass through the same folding and tokenizer as names."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.names.normalization import flags
from matcher.names.normalization.learned_affixes import Affix, build_chain_table, compile_affixes
from matcher.names.normalization.legal_form_repair import LongLegalForms, build_long_legal_forms
from matcher.names.normalization.patterns import Pattern, build_pattern
from matcher.names.normalization.phrase_matcher import ParserTables, PhraseTable, build_phrase_table
from matcher.names.normalization.rule_loader import ROLES_BY_SECTION, RuleLayer, build_rule_layers, read_rule_file
from matcher.names.normalization.sites import TOWNS_FILE, load_towns
from matcher.names.normalization.tokenizer import tokenize_strings
from matcher.names.normalization.unicode import expand_foldings
from matcher.names.vocabulary.tokens import load_priors
from matcher.names.word_roles import load_word_roles
from matcher.runtime.arrays import Int8Array, to_string_array
from matcher.runtime.table_cache import cache_on_disk
from matcher.settings import Settings

_COUNTRY_BIT_COUNT = 63
_ALL_COUNTRIES = -1


class _Rule(NamedTuple):
    """One phrase, and what it adds to the `_Entry` of its letters."""

    phrase: str
    roles: int = 0
    replacement: str = ""
    legal_form: int = 0
    region: int = 0
    form_flags: int = 0
    form_countries: int = 0
    prefix_countries: int = 0


def _assign_country_bits(layers: list[RuleLayer]) -> dict[str, int]:
    """Return a bit for each country that has prefixes."""
    codes = sorted({code for layer in layers for code in layer.get("prefixes", {})})
    return {code: 1 << index % _COUNTRY_BIT_COUNT for index, code in enumerate(codes)}


def _iterate_form_rules(form: dict[str, Any], form_id: int, country_bits: dict[str, int]) -> Iterator[_Rule]:
    roles = flags.ROLE_PREFIX_LEGAL_FORM if form["position"] != "end" else 0
    roles |= flags.ROLE_GENERIC_LEGAL_FORM if form["family"] == "any" else 0
    form_flags = flags.FORM_USUALLY_SUFFIX if form["position"] == "usually_end" else 0
    form_flags |= flags.FORM_HAS_PARTNERS if form["partners"] else 0
    countries = sum({country_bits.get(code, 0) for code in form["countries"]}) if form["countries"] else _ALL_COUNTRIES
    for key, key_roles, key_flags in (
        ("ambiguous", 0, flags.FORM_AMBIGUOUS),
        ("spellings", flags.ROLE_LEGAL_FORM, 0),
        ("anywhere", flags.ROLE_LEGAL_FORM | flags.ROLE_UNAMBIGUOUS_LEGAL_FORM, 0),
    ):
        for phrase in form[key]:
            yield _Rule(phrase, roles | key_roles, "", form_id, 0, form_flags | key_flags, countries)
    for phrase in form["attached"]:
        yield _Rule(phrase, form_flags=flags.FORM_ATTACHED)
        yield from (_Rule(word, form_flags=flags.FORM_CONTINUES_ATTACHED) for word in phrase.split()[1:2])
    yield from (_Rule(phrase, form_flags=flags.FORM_PARTNER_MARKER) for phrase in form["partners"])


def _iterate_legal_form_rules(
    layer: RuleLayer, legal_form_ids: dict[str, int], country_bits: dict[str, int]
) -> Iterator[_Rule]:
    """Yield the rules of a layer's legal forms and prefixes."""
    for label, form in layer["legal_forms"].items():
        yield from _iterate_form_rules(form, legal_form_ids[label], country_bits)
    for code, phrases in layer.get("prefixes", {}).items():
        for phrase in phrases:
            form_flags = flags.FORM_PREFIX | (flags.FORM_SLASHED_PREFIX if "/" in phrase else 0)
            yield _Rule(phrase, form_flags=form_flags, prefix_countries=country_bits[code])


# The relation between the legal forms of two names.
NO_LEGAL_FORMS = 0
ONE_LEGAL_FORM = 1
SAME_LEGAL_FORM = 2
COMPATIBLE_LEGAL_FORMS = 3
DIFFERENT_FAMILY_LEGAL_FORMS = 4
DIFFERENT_JURISDICTION_LEGAL_FORMS = 5

_LEGAL_FORM_ROLES = (
    flags.ROLE_LEGAL_FORM
    | flags.ROLE_UNAMBIGUOUS_LEGAL_FORM
    | flags.ROLE_PREFIX_LEGAL_FORM
    | flags.ROLE_GENERIC_LEGAL_FORM
)
_FORM_SPELLING_FLAGS = flags.FORM_AMBIGUOUS | flags.FORM_USUALLY_SUFFIX | flags.FORM_HAS_PARTNERS
_NUMERAL_ROLES = flags.ROLE_REPLACED | flags.ROLE_NUMERAL
_ROLES_BY_REPLACEMENT_SECTION = {
    "numbers": _NUMERAL_ROLES | flags.ROLE_CARDINAL_WORD,
    "ordinals": _NUMERAL_ROLES | flags.ROLE_ORDINAL,
    "abbreviations": flags.ROLE_REPLACED,
}
_ROMAN_DIGITS = "IVXL"
_MIN_TRANSLITERATION_LENGTH = 10  # a shorter one could collide with an ordinary word


@dataclass(frozen=True)
class CompiledRules:
    phrases: PhraseTable
    long_legal_forms: LongLegalForms
    use_script_rules: bool
    placeholders: pa.Array  # lowercase
    legal_form_labels: list[str]  # by legal form id; id 0 represents no legal form
    legal_form_relations: Int8Array  # indexed by two legal form ids
    legal_form_tokens: dict[str, int]  # the id of each single-token spelling whose typos may be learned
    region_codes: dict[int, str]
    retired_markers: list[str]  # lowercase
    patterns: tuple[Pattern, ...]
    affixes: tuple[Affix, ...]  # from the rule file, and then those learned from a list
    tables: ParserTables  # without chains, which are among `affixes`
    records_removed_text: bool = True

    def add_affixes(self, affixes: list[Affix]) -> "CompiledRules":
        known = {(affix.kind, affix.text) for affix in self.affixes}
        return replace(
            self, affixes=(*self.affixes, *(affix for affix in affixes if (affix.kind, affix.text) not in known))
        )


@dataclass
class _Entry:
    """The merged rules of all phrases that have the same letters."""

    roles: int = 0
    replacement: str = ""
    token_count: int = 0
    legal_form: int = 0
    region: int = 0
    form_flags: int = 0
    form_countries: int = 0
    prefix_countries: int = 0


def load_rules(settings: Settings) -> CompiledRules:
    """Compile the rules that `settings` selects. Raises `MatcherError` if the user's rule file is invalid."""
    user_toml = "" if settings.rules is None else read_rule_file(settings.rules)
    rules = compile_rules(user_toml, settings.shipped_rules, settings.keep_legal_forms)
    # Without learned chains, each of a company's thousands of store numbers would be a name of its own.
    records_removed_text = settings.learns_affixes and not settings.keep_sites
    tables = rules.tables._replace(keep_sites=settings.keep_sites)
    return replace(rules, tables=tables, records_removed_text=records_removed_text)


@functools.lru_cache(maxsize=8)
def compile_rules(user_toml: str = "", use_builtin: bool = True, keep_legal_forms: bool = False) -> CompiledRules:
    if user_toml:
        return _compile_layers(user_toml, use_builtin, keep_legal_forms)
    return _compile_builtin_rules(use_builtin, keep_legal_forms)


@cache_on_disk("*.toml", "word_*", TOWNS_FILE)
def _compile_builtin_rules(use_builtin: bool, keep_legal_forms: bool) -> CompiledRules:
    return _compile_layers("", use_builtin, keep_legal_forms)


def _compile_layers(user_toml: str, use_builtin: bool, keep_legal_forms: bool) -> CompiledRules:
    layers = build_rule_layers(user_toml, use_builtin)
    legal_forms = {label: form for layer in layers for label, form in layer["legal_forms"].items()}
    legal_form_ids = {label: form_id for form_id, label in enumerate(legal_forms, 1)}
    region_ids = {
        code: sign * number
        for sign, section in ((1, "states"), (-1, "countries"))
        for number, code in enumerate(sorted({code for layer in layers for code in layer.get(section, {})}), 1)
    }
    country_bits = _assign_country_bits(layers)
    rules = [
        rule
        for layer in layers
        for rule in _iterate_rules(layer, legal_form_ids, region_ids, country_bits, keep_legal_forms)
    ]
    entries, legal_form_tokens = _merge_rules(rules)

    def list_lowercase_values(section: str, key: str) -> list[str]:
        return [value.lower() for layer in layers for value in layer.get(section, {}).get(key, [])]

    phrases = _pack_entries(entries)
    long_legal_forms = build_long_legal_forms(
        {
            letters: index
            for index, (letters, entry) in enumerate(entries.items())
            if entry.roles & flags.ROLE_UNAMBIGUOUS_LEGAL_FORM and entry.token_count > 1 and letters.isascii()
        }
    )
    builtin_patterns, user_patterns = (layer.get("patterns", {}) for layer in layers)
    patterns = user_patterns | {label: table for label, table in builtin_patterns.items() if label not in user_patterns}
    words = load_word_roles()
    if not use_builtin:
        words = words._replace(roles=np.zeros_like(words.roles))
    no_chains = build_chain_table(())
    tables = ParserTables(load_towns(use_builtin), words, load_priors(use_builtin), no_chains, no_chains, False)
    return CompiledRules(
        phrases=phrases,
        long_legal_forms=long_legal_forms,
        use_script_rules=use_builtin,
        placeholders=to_string_array([value.strip() for value in list_lowercase_values("words", "placeholders")]),
        legal_form_labels=["", *legal_forms],
        legal_form_relations=_compute_legal_form_relations(legal_forms),
        legal_form_tokens=legal_form_tokens,
        region_codes={region_id: code for code, region_id in region_ids.items()},
        retired_markers=list_lowercase_values("markers", "retired"),
        patterns=tuple(build_pattern(label, table) for label, table in patterns.items()),
        affixes=compile_affixes(layers[-1].get("affixes", {}), phrases, long_legal_forms, tables),
        tables=tables,
    )


def _iterate_rules(
    layer: RuleLayer,
    legal_form_ids: dict[str, int],
    region_ids: dict[str, int],
    country_bits: dict[str, int],
    keep_legal_forms: bool,
) -> Iterator[_Rule]:
    """Yield a layer's rules in ascending order of precedence."""
    for section, roles_by_key in ROLES_BY_SECTION.items():
        for key, phrases in layer.get(section, {}).items():
            yield from (_Rule(phrase, roles_by_key[key]) for phrase in phrases if key != "placeholders")
    for section in ("countries", "states"):  # so that DE is the state, and WA the first state listed
        for code, phrases in reversed(layer.get(section, {}).items()):
            region = 0 if keep_legal_forms else region_ids[code]
            yield _Rule(code.rpartition("-")[2], flags.ROLE_REGION_CODE, region=region)
            yield from (_Rule(phrase, flags.ROLE_LOCATION, region=region) for phrase in phrases)
    for section, roles in _ROLES_BY_REPLACEMENT_SECTION.items():
        for replacement, phrases in layer.get(section, {}).items():
            yield _Rule(replacement, 0, replacement)  # cancels any earlier rule that replaces it
            for phrase in phrases:  # A Roman numeral is read either way.
                yield _Rule(phrase, roles if phrase.strip(_ROMAN_DIGITS) else roles & _NUMERAL_ROLES, replacement)
    if keep_legal_forms:
        for label, form in layer["legal_forms"].items():
            single_words = [phrase for phrase in form["anywhere"] if " " not in phrase + label]
            yield from (_Rule(phrase, flags.ROLE_REPLACED, label) for phrase in single_words)
    else:
        yield from _iterate_legal_form_rules(layer, legal_form_ids, country_bits)


def _fold_phrases(phrases: list[str]) -> dict[str, list[str]]:
    """Return the tokens of every folding under which each phrase is recognized, the primary one first."""
    spellings = []
    for phrase in dict.fromkeys(phrases):
        template = phrase.replace(" and ", " & ")
        if "&" in template and phrase.isascii():
            spellings += [(phrase, template.replace("&", f" {word} ")) for word in ("", "and", "und", "et")]
        else:
            spellings.append((phrase, phrase))
    foldings = expand_foldings(to_string_array([spelling for _, spelling in spellings]), repair=False)
    letter_counts = pc.utf8_length(pc.replace_substring(foldings.strings, " ", "")).to_numpy()
    is_transliterated = foldings.variant_flags & flags.VARIANT_TRANSLITERATED != 0
    foldings = foldings.select_rows(~is_transliterated | (letter_counts >= _MIN_TRANSLITERATION_LENGTH))
    tokens_by_phrase: dict[str, list[str]] = {}
    for index, tokens in zip(
        foldings.source_indices.tolist(), tokenize_strings(foldings.strings).to_pylist(), strict=True
    ):
        tokens_by_phrase.setdefault(spellings[index][0], []).append(tokens)
    return tokens_by_phrase


def _merge_rules(rules: list[_Rule]) -> tuple[dict[str, _Entry], dict[str, int]]:
    """Return the entries by their letters, and `CompiledRules.legal_form_tokens`."""
    foldings = _fold_phrases([rule.phrase for rule in rules] + [rule.replacement for rule in rules])
    entries = {"": _Entry()}
    legal_form_tokens = {}
    folded_rules = [(rule, phrase) for rule in rules for phrase in foldings[rule.phrase]]
    for rule, phrase in folded_rules:
        if not phrase:
            continue
        letters = phrase.replace(" ", "")
        entry = entries.setdefault(letters, _Entry())
        entry.token_count = max(entry.token_count, phrase.count(" ") + 1)
        if rule.replacement:
            entry.roles &= ~(_NUMERAL_ROLES | flags.ROLE_CARDINAL_WORD | flags.ROLE_ORDINAL)
            entry.replacement = foldings[rule.replacement][0] if rule.roles else ""
        if rule.legal_form:
            entry.roles &= ~_LEGAL_FORM_ROLES
            entry.form_flags &= ~_FORM_SPELLING_FLAGS
            entry.legal_form = rule.legal_form
            entry.form_countries = rule.form_countries
            if (
                letters == phrase
                and rule.roles & flags.ROLE_LEGAL_FORM
                and rule.roles & (flags.ROLE_UNAMBIGUOUS_LEGAL_FORM | flags.ROLE_GENERIC_LEGAL_FORM)
            ):
                legal_form_tokens[phrase] = rule.legal_form
        entry.roles |= rule.roles
        entry.form_flags |= rule.form_flags
        entry.prefix_countries |= rule.prefix_countries
        if rule.roles & flags.ROLE_ANY_MARKER and len(letters) == 2:  # "c/o", "t/a"
            entry.roles |= flags.ROLE_REQUIRES_SLASH
        entry.region = rule.region or entry.region
    return entries, legal_form_tokens


def _normalize_replacement(replacement: str, entries: dict[str, _Entry]) -> str:
    """Apply single-token rules to a replacement, so that "Intl Paper" becomes "international paper"."""
    tokens = []
    for token in replacement.split():
        entry = entries.get(token, entries[""])
        if not entry.roles & flags.ROLE_STOP_WORD:
            tokens.append(entry.replacement if len(token) > 1 and entry.replacement else token)
    return " ".join(tokens)


def _pack_entries(entries: dict[str, _Entry]) -> PhraseTable:
    replacements = bytearray()
    rows = []
    for entry in entries.values():
        start = len(replacements)
        if entry.replacement:
            replacements += _normalize_replacement(entry.replacement, entries).encode()
        values = vars(entry) | {"replacement_start": start, "replacement_stop": len(replacements)}
        rows.append(tuple(values[field] for field in flags.PHRASE_DTYPE.names or ()))
    return build_phrase_table(
        to_string_array(list(entries)), np.array(rows, flags.PHRASE_DTYPE), np.frombuffer(replacements + b" ", np.uint8)
    )


def _compute_legal_form_relations(forms: dict[str, dict[str, Any]]) -> Int8Array:
    form_count = len(forms)
    _, families = np.unique([form["family"] for form in forms.values()], return_inverse=True)
    country_sets = [set(form["countries"]) for form in forms.values()]
    codes = sorted(set().union(*country_sets))
    is_used_in = np.array([[code in countries for code in codes] for countries in country_sets], bool)
    is_used_in = is_used_in.reshape(form_count, len(codes))
    is_global = is_used_in.sum(axis=1) == 0
    is_generic = np.array([form["family"] == "any" for form in forms.values()], bool)
    shares_country = is_used_in @ is_used_in.T | is_global | is_global[:, None]
    shares_family = (families == families[:, None]) | is_generic | is_generic[:, None]
    relations = np.full((form_count + 1, form_count + 1), ONE_LEGAL_FORM, np.int8)
    relations[1:, 1:] = np.where(
        shares_country,
        np.where(shares_family, COMPATIBLE_LEGAL_FORMS, DIFFERENT_FAMILY_LEGAL_FORMS),
        DIFFERENT_JURISDICTION_LEGAL_FORMS,
    )
    form_ids = {label: form_id for form_id, label in enumerate(forms, 1)}
    for label, form in forms.items():
        related_ids = [form_ids[related] for related in form["related"] if related in form_ids]
        relations[form_ids[label], related_ids] = relations[related_ids, form_ids[label]] = COMPATIBLE_LEGAL_FORMS
    np.fill_diagonal(relations, SAME_LEGAL_FORM)
    relations[0, 0] = NO_LEGAL_FORMS
    return relations
