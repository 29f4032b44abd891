"""Read the built-in rules, validate a user's rule file, and layer one over the other."""

import difflib
import functools
import re
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from matcher.errors import MatcherError
from matcher.names.normalization import flags
from matcher.names.normalization.patterns import build_pattern, find_pattern_error
from matcher.runtime.resources import RULES_DIRECTORY

RuleLayer = dict[str, dict[str, Any]]

BUILTIN_RULE_FILES = (
    "legal_forms",
    "abbreviations",
    "numbers",
    "words",
    "markers",
    "places",
    "sites",
    "patterns",
    "legal_forms_regional",
)
LEGAL_FORM_FAMILIES = (
    "any",
    "corporation",
    "private",
    "llc",
    "partnership",
    "cooperative",
    "nonprofit",
    "fund",
    "sole",
)
# The roles that each key of these sections gives its phrases.
ROLES_BY_SECTION = {
    "words": {
        "stop_words": flags.ROLE_STOP_WORD,
        "linking": flags.ROLE_FUNCTION_WORD,
        "generic": flags.ROLE_GENERIC,
        "sibling": flags.ROLE_AFFILIATE,
        "series": flags.ROLE_SERIES,
        "funds": flags.ROLE_FUND,
        "number_signs": flags.ROLE_NUMBER_SIGN,
        "address": flags.ROLE_ADDRESS,
        "titles": flags.ROLE_TITLE,
        "name_particles": flags.ROLE_NAME_PARTICLE,
        "placeholders": 0,  # whole names, not phrases
        "stand_in_markers": flags.ROLE_STAND_IN_MARKER,
        "stand_in_openers": flags.ROLE_STAND_IN_OPENER,
        "stand_in_terms": flags.ROLE_STAND_IN_TERM,
        "stand_in_modifiers": flags.ROLE_STAND_IN_MODIFIER,
    },
    "markers": {
        "alias": flags.ROLE_ALIAS_MARKER,
        "former": flags.ROLE_FORMER_NAME_MARKER,
        "company_before": flags.ROLE_COMPANY_BEFORE,
        "company_after": flags.ROLE_COMPANY_AFTER,
        "retired": flags.ROLE_RETIRED,
        "notes": flags.ROLE_NOTE,
    },
    "places": {
        "regions": flags.ROLE_LOCATION,
        "cities": flags.ROLE_LOCATION | flags.ROLE_TOWN,
        "adjectives": flags.ROLE_LOCATION,
    },
    "sites": {
        "facilities": flags.ROLE_FACILITY,
        "branches": flags.ROLE_BRANCH,
        "located": flags.ROLE_LOCATED_SITE,
        "venues": flags.ROLE_VENUE,
        "prepositions": flags.ROLE_SITE_PREPOSITION,
        "independent": flags.ROLE_INDEPENDENT,
        "umbrellas": flags.ROLE_UMBRELLA,
    },
}
# The valid keys of each section; empty if any key is valid.
_SECTION_KEYS: dict[str, tuple[str, ...]] = dict.fromkeys(
    ["legal_forms", "prefixes", "abbreviations", "numbers", "ordinals", "countries", "states", "patterns"], ()
) | {section: tuple(roles_by_key) for section, roles_by_key in ROLES_BY_SECTION.items()}
_SECTION_KEYS["off"] = tuple(_SECTION_KEYS)
_SECTION_KEYS["affixes"] = ("prefixes", "suffixes", "chains")
_PATTERN_KEYS = ("regex", "replacement", "unless", "trigger")
_SPELLING_KEYS = ("spellings", "anywhere", "ambiguous", "attached")
_LEGAL_FORM_DEFAULTS: dict[str, Any] = {key: [] for key in (*_SPELLING_KEYS, "partners", "countries", "related")} | {
    "position": "end",
    "family": "any",
}
_LEGAL_FORM_CHOICES = {"position": ("end", "usually_end", "start", "either"), "family": LEGAL_FORM_FAMILIES}
_MAX_LISTED_CHOICES = 12


class _RuleError(NamedTuple):
    key_path: tuple[str, ...]
    message: str


@functools.cache
def load_builtin_rules() -> RuleLayer:
    paths = [RULES_DIRECTORY / f"{name}.toml" for name in BUILTIN_RULE_FILES]
    return tomllib.loads("\n".join(path.read_text("utf-8") for path in paths))


def read_rule_file(path: str | Path) -> str:
    """Return the TOML text of a user's rule file.

    Raises:
        MatcherError: If the file is unreadable or invalid. The message lists every error with its line number.
    """
    try:
        text = Path(path).read_text("utf-8-sig")
        layer = tomllib.loads(text)
    except OSError as error:
        raise MatcherError(f"Cannot read the rule file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise MatcherError(f"The rule file {path} is not UTF-8, as TOML must be: save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise MatcherError(f"The rule file {path} is not valid TOML: {error}.") from None
    messages = [f"line {_find_line_number(text, key_path)}: {message}" for key_path, message in _find_errors(layer)]
    if messages:
        raise MatcherError(f"In the rule file {path}, {'; '.join(messages)}.")
    return text


def build_rule_layers(user_toml: str, use_builtin: bool) -> list[RuleLayer]:
    """Return the built-in rules without those disabled by `[off]`, and then the user's, which take precedence."""
    user_layer = tomllib.loads(user_toml)
    disabled = {section: set(map(str.casefold, values)) for section, values in user_layer.pop("off", {}).items()}
    disabled["ordinals"] = disabled.get("ordinals", set()) | disabled.get("numbers", set())
    builtin_layer = {
        section: _remove_disabled(table, disabled.get(section, set()))
        for section, table in (load_builtin_rules() if use_builtin else {}).items()
    }
    builtin_forms = {label: _LEGAL_FORM_DEFAULTS | form for label, form in builtin_layer.get("legal_forms", {}).items()}
    builtin_layer["legal_forms"] = builtin_forms
    user_forms = user_layer.setdefault("legal_forms", {})
    for label, form in user_forms.items():
        base_form = builtin_forms.pop(label, _LEGAL_FORM_DEFAULTS)
        extended_lists = {key: base_form[key] + form.get(key, []) for key in _SPELLING_KEYS}
        user_forms[label] = base_form | form | extended_lists
    return [builtin_layer, user_layer]


def _remove_disabled(value: Any, disabled: set[str]) -> Any:
    if disabled and isinstance(value, dict):
        return {key: _remove_disabled(item, disabled) for key, item in value.items() if key.casefold() not in disabled}
    if disabled and isinstance(value, list):
        return [item for item in value if item.casefold() not in disabled]
    return value


def _describe_invalid_choice(value: str, choices: Collection[str], expected: str) -> str:
    if closest := difflib.get_close_matches(value, choices, n=1):
        hint = f"did you mean {closest[0]!r}?"
    else:
        hint = f"use {', '.join(choices)}" if len(choices) <= _MAX_LISTED_CHOICES else "no close match"
    return f"{value!r} is not {expected} ({hint})"


def _find_errors(layer: dict[str, Any]) -> Iterator[_RuleError]:
    for section, table in layer.items():
        if section not in _SECTION_KEYS:
            yield _RuleError((section,), _describe_invalid_choice(section, _SECTION_KEYS, "a section"))
        elif not isinstance(table, dict):
            yield _RuleError((section,), f"{section} must be a table, with the header [{section}]")
        else:
            for key in table:
                yield from _find_key_errors(section, key, table)


def _find_key_errors(section: str, key: str, table: dict[str, Any]) -> Iterator[_RuleError]:
    key_path = (section, key)
    value = table[key]
    valid_keys = _SECTION_KEYS[section]
    if valid_keys and key not in valid_keys:
        yield _RuleError(key_path, _describe_invalid_choice(key, valid_keys, f"a key of [{section}]"))
    elif section == "legal_forms":
        yield from _find_legal_form_errors(key, value, {*table, *load_builtin_rules()[section]})
    elif section == "patterns":
        yield from _find_pattern_errors(key, value)
    elif not _is_string_list(value):
        yield _build_list_error(key_path)
    elif section in ("numbers", "ordinals") and not (key.isascii() and key.isdigit()):
        yield _RuleError(key_path, f"the key {key!r} of [{section}] must be in digits")
    elif section == "abbreviations" and not any(map(str.isalnum, key)):
        yield _RuleError(key_path, f"the key {key!r} of [abbreviations] has no letters")
    elif section == "off":
        builtin_table = load_builtin_rules()[key]
        if key == "numbers":  # which also disables ordinals
            builtin_table = {"numbers": builtin_table, "ordinals": load_builtin_rules()["ordinals"]}
        builtin_values = set(builtin_table if key == "patterns" else _iterate_strings(builtin_table))
        for item in value:
            if item.casefold() not in builtin_values:
                message = _describe_invalid_choice(item.casefold(), builtin_values, f"among the built-in {key}")
                yield _RuleError((*key_path, item), message)


def _find_legal_form_errors(label: str, form: Any, labels: Collection[str]) -> Iterator[_RuleError]:
    form_path = ("legal_forms", label)
    if not isinstance(form, dict):
        yield _RuleError(form_path, f"a legal form must be a table, with the header [legal_forms.{label}]")
        return
    for key, value in form.items():
        key_path = (*form_path, key)
        if key not in _LEGAL_FORM_DEFAULTS:
            yield _RuleError(key_path, _describe_invalid_choice(key, _LEGAL_FORM_DEFAULTS, "a key of a legal form"))
        elif key in _LEGAL_FORM_CHOICES:
            if value not in _LEGAL_FORM_CHOICES[key]:
                yield _RuleError(key_path, _describe_invalid_choice(str(value), _LEGAL_FORM_CHOICES[key], f"a {key}"))
        elif not _is_string_list(value):
            yield _build_list_error(key_path)
        elif key == "related":
            for related in sorted(set(value) - set(labels)):
                yield _RuleError((*key_path, related), _describe_invalid_choice(related, labels, "a legal form"))
    if label not in load_builtin_rules()["legal_forms"] and not any(map(form.get, _SPELLING_KEYS)):
        yield _RuleError(form_path, f"the new legal form {label!r} needs spellings")


def _find_pattern_errors(label: str, table: Any) -> Iterator[_RuleError]:
    key_path = ("patterns", label)
    if not (isinstance(table, dict) and table.get("regex")):
        yield _RuleError(key_path, f"a pattern must be a table with a regex, under the header [patterns.{label}]")
        return
    for key, value in table.items():
        if key not in _PATTERN_KEYS:
            yield _RuleError((*key_path, key), _describe_invalid_choice(key, _PATTERN_KEYS, "a key of a pattern"))
            return
        if not isinstance(value, str):
            yield _RuleError((*key_path, key), f"patterns.{label}.{key} must be a string")
            return
    if message := find_pattern_error(build_pattern(label, table)):
        yield _RuleError(key_path, f"the pattern {label!r} is invalid ({message})")


def _is_string_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) and item.strip() for item in value)


def _build_list_error(key_path: tuple[str, ...]) -> _RuleError:
    return _RuleError(key_path, f'{".".join(key_path)} must be a list of strings, such as ["one", "two"]')


def _iterate_strings(value: Any) -> Iterator[str]:
    """Yield all keys and list items under `value`, casefolded."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield key.casefold()
            yield from _iterate_strings(item)
    elif isinstance(value, list):
        yield from map(str.casefold, value)


def _find_line_number(text: str, key_path: tuple[str, ...]) -> int:
    """tomllib reports no positions, so search the text for each key in turn, outside comments."""
    text = re.sub(r"(?m)^\s*?#.*$", lambda comment: "\n" * comment[0].count("\n"), text)
    offset = 0
    for key in key_path:
        if match := re.compile(rf"(?<!\w){re.escape(key)}(?!\w)").search(text, offset):
            offset = match.end()
    return text.count("\n", 0, offset) + 1
