"""Turn raw names into normalized variants: lowercase tokens, a legal form, flags and a hash of the removed text.

`rule_loader` and `rule_compiler` turn rules/*.toml into hash tables. `normalizer` then applies, to a whole column:

1. `patterns`, which rewrite the raw text, and `unicode` and `scripts`, which fold it.
2. One kernel, in `variants`, that runs `tokenizer`, `phrase_matcher`, `legal_form_repair` and the steps of `parser`.
3. `learned_affixes`, which finds the list's own chains, prefixes and suffixes.

    "POS DEBIT Müller GmbH #12" -> "muller" and "mueller", each with the legal form gmbh and the removed text "12"
"""
