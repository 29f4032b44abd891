"""Describe the effect of the rules on one name."""

import difflib
from dataclasses import replace

from matcher.names.normalization import flags
from matcher.names.normalization.learned_affixes import CHAIN
from matcher.names.normalization.normalizer import NormalizedNames, mark_affixed_rows, parse_chunk
from matcher.names.normalization.patterns import trace_patterns
from matcher.names.normalization.rule_compiler import CompiledRules
from matcher.names.normalization.sites import MIN_SITE_REGION
from matcher.names.normalization.tokenizer import tokenize_strings
from matcher.names.normalization.unicode import expand_foldings
from matcher.runtime.arrays import to_string_array

_FOLDING_FLAGS = flags.VARIANT_UMLAUT_EXPANDED | flags.VARIANT_TRANSLITERATED | flags.VARIANT_ROMANIZED_CJK
_FLAG_DESCRIPTIONS = {
    flags.VARIANT_ALIAS: "compared by its alias",
    flags.VARIANT_FORMER_NAME: "compared by its former name",
    flags.VARIANT_ACRONYM: "compared by its acronym",
    flags.VARIANT_UMLAUT_EXPANDED: "umlauts expanded",
    flags.VARIANT_TRANSLITERATED: "transliterated",
    flags.VARIANT_PERSON: "it is a person's name",
}


def describe_applied_rules(
    raw_name: str, names: NormalizedNames, variant_index: int, rules: CompiledRules
) -> list[str]:
    """List the steps that turn `raw_name` into the variant at `variant_index`."""
    variant = names.variants[variant_index]
    steps = []
    for label, rewritten in trace_patterns(raw_name, rules.patterns):
        steps.append(f"the pattern {label} rewrites it as {rewritten.strip()!r}")
        raw_name = rewritten
    foldings = expand_foldings(to_string_array([raw_name]), rules.use_script_rules)
    folding_index = int((foldings.variant_flags == variant["flags"] & _FOLDING_FLAGS).argmax())
    old_tokens = tokenize_strings(foldings.strings)[folding_index].as_py().split()
    new_tokens = names.strings[variant_index].as_py().split()
    steps += [description for flag, description in _FLAG_DESCRIPTIONS.items() if variant["flags"] & flag]
    opcodes = difflib.SequenceMatcher(None, old_tokens, new_tokens, autojunk=False).get_opcodes()
    for operation, old_start, old_stop, new_start, new_stop in opcodes:
        if variant["legal_form"] and old_stop == len(old_tokens):
            old_stop = min(old_stop, old_start + new_stop - new_start)  # the rest is the legal form, reported below
        old_text = " ".join(old_tokens[old_start:old_stop])
        new_text = " ".join(new_tokens[new_start:new_stop])
        if operation != "equal" and old_text:
            steps.append(f"'{old_text}' becomes '{new_text}'" if new_text else f"'{old_text}' is removed")
    steps += _describe_affixes(raw_name, rules)
    if variant["legal_form"]:
        steps.append(f"its legal form is {rules.legal_form_labels[variant['legal_form']]}")
    if variant["region"] >= MIN_SITE_REGION:
        steps.append("it names a site")
    elif variant["region"]:
        steps.append(f"it is tagged {rules.region_codes[variant['region']]}")
    return steps


def _describe_affixes(rewritten_name: str, rules: CompiledRules) -> list[str]:
    unlearned = parse_chunk(to_string_array([rewritten_name]), replace(rules, patterns=(), affixes=()))
    steps = []
    for affix in rules.affixes:
        if mark_affixed_rows(unlearned, (affix,))[0]:
            origin = f"learned from {affix.name_count:,} names" if affix.name_count else "from the rule file"
            effect = "is a chain, so what follows is a site" if affix.kind == CHAIN else f"is a recurring {affix.kind}"
            steps.append(f"'{affix.text}' {effect} ({origin})")
    return steps
