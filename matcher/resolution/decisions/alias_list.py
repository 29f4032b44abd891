"""Distinguish a list of aliases from any other two-column table, which must not merge the rows that share a value."""

import re
import zlib
from collections import Counter
from difflib import SequenceMatcher
from typing import NamedTuple

from matcher.errors import MatcherError
from matcher.io.input_table import InputTable
from matcher.io.tables.column_lookup import ColumnRole, classify_column_name
from matcher.names.normalization.normalizer import normalize_rows
from matcher.names.normalization.rule_compiler import load_rules
from matcher.runtime.arrays import to_string_array
from matcher.runtime.parallel import Workers
from matcher.settings import Settings

_ALIAS_WORDS = "alias(es)?|aka|known|synonyms?|variants?|spellings?|abbreviation|acronym|dba|duplicate|same"
_QUALIFIER_WORDS = (
    "old|new|former|previous|current|official|canonical|standard(i[sz]ed)?|clean(ed)?|correct(ed)?|preferred|raw|"
    "original|normali[sz]ed|trading|trade|legal|registered|master|main|short|long|full|other|alternat(e|ive)|wrong|"
    r"right|left|from|to|source|target|query|ref(erence)?|match(ed)?|map(s|ped)?|also|as|of|one|a|b|\d"
)
_RELATION_WORDS = "parent|owner|group|family|subsidiary|competitor|category|type|sector|industry|id|code|number"
_COMPANY_WORD_PATTERN = re.compile(r"\S \b(group|holdings?|company|corporation|bank|university)\b", re.IGNORECASE)
_NAME_ROLES = (ColumnRole.COMPANY_NAME, ColumnRole.NAME, ColumnRole.COMPANY)
_MAX_SAMPLED_LINES = 200
_MAX_COMPARED_LENGTH = 100
_MIN_SIMILARITY = 0.7


class _Name(NamedTuple):
    tokens: list[str]
    has_company_word: bool


def has_header(table: InputTable, column_indices: tuple[int, int]) -> bool:
    """Return whether the first line of `table` names its columns, as opposed to being a pair of aliases."""
    return any(_is_name_column(table.frame.columns[index]) for index in column_indices)


def validate_alias_list(table: InputTable, column_indices: tuple[int, int]) -> None:
    """Check that the two columns contain alternative names of the same companies.

    The result depends only on `table`, so it is the same for every partition of the input.

    Raises:
        MatcherError: Neither the column names nor the values show that `table` is a list of aliases.
    """
    column_names = [table.frame.columns[index] for index in column_indices]
    if _is_alias_header(column_names):
        return
    columns = [table.read_values(index).to_pylist() for index in column_indices]
    lines = [line for line in zip(*columns, strict=True) if all(line)]
    is_titled = has_header(table, column_indices)
    if not is_titled and all(isinstance(name, str) for name in column_names):
        lines.append((column_names[0], column_names[1]))
    if (is_titled and any(map(_is_other_column, column_names))) or not _has_alias_values(lines, is_titled):
        raise MatcherError(
            f"The columns {column_names[0]!r} and {column_names[1]!r} of {table.title} do not look like two names of "
            "the same company. If every line is such a pair, give the table the column names 'alias' and 'name'."
        )


def _split_words(column_name: object) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(column_name)).casefold())


def _has_word(column_name: object, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in _split_words(column_name))


def _is_name_column(column_name: object) -> bool:
    words = _split_words(column_name)
    remainder = " ".join(word for word in words if not re.fullmatch(f"{_ALIAS_WORDS}|{_QUALIFIER_WORDS}", word))
    return (
        isinstance(column_name, str)
        and bool(words)
        and (not remainder or classify_column_name(remainder) in _NAME_ROLES)
    )


def _is_other_column(column_name: object) -> bool:
    return _has_word(column_name, _RELATION_WORDS) or classify_column_name(column_name) is ColumnRole.ATTRIBUTE


def _is_alias_header(column_names: list[str]) -> bool:
    if all(map(_is_name_column, column_names)):
        return any(_has_word(name, f"{_ALIAS_WORDS}|{_QUALIFIER_WORDS}") for name in column_names)
    has_alias_column = any(_is_name_column(name) and _has_word(name, "alias(es)?") for name in column_names)
    return has_alias_column and not any(map(_is_other_column, column_names))


def _has_alias_values(lines: list[tuple[str, str]], is_titled: bool) -> bool:
    """Accept mostly similar names. With no header, also accept lines whose shared values look like company names."""
    counts = Counter(value.casefold() for line in set(lines) for value in line)
    sample = sorted(set(lines), key=lambda line: (zlib.crc32(repr(line).encode()), line))
    shared_lines = [line for line in sample if any(counts[value.casefold()] > 1 for value in line)]
    sample, shared_lines = sample[:_MAX_SAMPLED_LINES], shared_lines[:_MAX_SAMPLED_LINES]
    names = _parse_names(list({value for line in sample + shared_lines for value in line}))

    def is_similar_line(line: tuple[str, str]) -> bool:
        return _is_similar(names[line[0]].tokens, names[line[1]].tokens)

    def is_plausible_line(line: tuple[str, str]) -> bool:
        shared_names = [names[value] for value in line if counts[value.casefold()] > 1]
        return is_similar_line(line) or all(name.has_company_word or not name.tokens for name in shared_names)

    if 2 * sum(map(is_similar_line, sample)) >= len(sample):
        return True
    return not is_titled and 2 * sum(map(is_plausible_line, shared_lines)) >= len(shared_lines)


def _parse_names(values: list[str]) -> dict[str, _Name]:
    if not values:
        return {}
    normalized = normalize_rows(to_string_array(values), load_rules(Settings()), Workers())
    names = {}
    for value, name_index in zip(values, normalized.name_indices, strict=True):
        names[value] = _Name([], False)
        if name_index >= 0:
            variant = normalized.names.offsets[name_index]
            has_legal_form = normalized.names.variants["legal_form"][variant] > 0
            tokens = normalized.names.strings[variant].as_py()[:_MAX_COMPARED_LENGTH].split()
            names[value] = _Name(tokens, bool(has_legal_form or _COMPANY_WORD_PATTERN.search(value)))
    return names


def _is_similar(left: list[str], right: list[str]) -> bool:
    if not (left and right):
        return False
    shorter, longer = sorted((left, right), key=len)
    is_acronym = len(longer) > 1 and "".join(shorter) == "".join(token[0] for token in longer)
    similarity = SequenceMatcher(None, "".join(left), "".join(right)).ratio()
    return left[0] == right[0] or is_acronym or similarity >= _MIN_SIMILARITY
