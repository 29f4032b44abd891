"""Suggested rules, as a table and as a rule file."""

import json
import re
from dataclasses import dataclass
from typing import Any

import pandas as pd

from matcher.io.tables.formatting import format_count, wrap_notebook_html
from matcher.names.normalization.learned_affixes import KIND_BY_RULE_KEY

ABBREVIATION, SPELLING, SYNONYM, LEGAL_FORM, NOISE_WORD, *_ = RULE_KINDS = (
    "abbreviation", "spelling", "synonym", "legal form", "noise word", *KIND_BY_RULE_KEY.values(),
)  # fmt: skip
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
        for expansion, rules in self._group_by_expansion(ABBREVIATION, SPELLING, SYNONYM).items():
            lines += _format_list(_format_string(expansion), rules)
        lines += ["", "[legal_forms]"]
        for label, rules in self._group_by_expansion(LEGAL_FORM).items():
            lines += _format_list(f"{_format_string(label)}.spellings", rules)
        lines += ["", "[words]", *_format_list("stop_words", self._list_rules(NOISE_WORD)), "", "[affixes]"]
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
