"""Rewrite raw names with regular expressions. Arrow's engine, RE2, takes linear time for any pattern."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from matcher.runtime.arrays import to_string_array


class Pattern(NamedTuple):
    label: str
    regex: str
    replacement: str = " "
    unless: str = ""
    trigger: str = ""


def build_pattern(label: str, table: dict[str, str]) -> Pattern:
    """Build a pattern from its table in a rule file."""
    regexes = {key: _to_case_insensitive(table[key]) for key in ("regex", "unless", "trigger") if key in table}
    return Pattern(label, **(table | regexes))


def _to_case_insensitive(regex: str) -> str:
    return f"(?i){''.join(regex.splitlines())}"


def find_pattern_error(pattern: Pattern) -> str | None:
    """Return the engine's message if a regular expression or the replacement is invalid."""
    if r"\C" in pattern.regex.replace(r"\\", ""):
        return r"\C matches single bytes, and could split a character"
    sample = to_string_array([" "])
    try:
        pc.replace_substring_regex(sample, pattern.regex, pattern.replacement)
        for regex in (pattern.regex, pattern.unless, pattern.trigger):
            pc.match_substring_regex(sample, regex)
        pc.match_substring_regex(sample, _combine_patterns([pattern]))
    except pa.ArrowInvalid as error:
        return str(error)
    return None


def _combine_patterns(patterns: Iterable[Pattern]) -> str:
    return "|".join(dict.fromkeys(f"(?:{pattern.trigger or pattern.regex})" for pattern in patterns))


def apply_patterns(raw_names: pa.Array, patterns: tuple[Pattern, ...]) -> tuple[pa.Array, pa.Array]:
    """Return the rewritten names, and a mask of those that changed."""
    if not patterns:
        return raw_names, pa.repeat(False, len(raw_names))
    # Few names match anything, so one pass selects them for all patterns.
    is_candidate = pc.match_substring_regex(raw_names, _combine_patterns(patterns))
    candidates = raw_names.filter(is_candidate)
    if not len(candidates):
        return raw_names, is_candidate
    for pattern in patterns:
        candidates = _apply_pattern(candidates, pattern)
    rewritten = pc.replace_with_mask(raw_names, is_candidate, candidates)
    return rewritten, pc.not_equal(rewritten, raw_names)


def _apply_pattern(strings: pa.Array, pattern: Pattern) -> pa.Array:
    is_match = pc.match_substring_regex(strings, pattern.regex)  # cheaper than a replacement that changes nothing
    if not is_match.true_count:
        return strings
    matches = strings.filter(is_match)
    rewritten = pc.replace_substring_regex(matches, pattern.regex, pattern.replacement)
    applies = pc.and_(
        pc.match_substring_regex(rewritten, r"[0-9A-Za-z]|[^\x00-\x7f]"),
        pc.match_substring_regex(matches, pattern.trigger),
    )
    if pattern.unless:
        applies = pc.and_not(applies, pc.match_substring_regex(matches, pattern.unless))
    return pc.replace_with_mask(strings, is_match, pc.if_else(applies, rewritten, matches))


def trace_patterns(raw_name: str, patterns: tuple[Pattern, ...]) -> Iterator[tuple[str, str]]:
    """Yield the label of each pattern that changes `raw_name`, and the name after it."""
    for pattern in patterns:
        rewritten = _apply_pattern(to_string_array([raw_name]), pattern)[0].as_py()
        if rewritten != raw_name:
            yield pattern.label, rewritten
        raw_name = rewritten
