"""Repair and fold non-ASCII text, and derive its alternative foldings: other spellings and transliterations."""

import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from anyascii import anyascii

from matcher.names.normalization import flags
from matcher.names.normalization.scripts import Script, apply_rewrites, find_script, unify_homoglyphs
from matcher.runtime.arrays import Int16Array, Int64Array, mark_run_starts, to_bool_mask, to_string_array

# Han and Hangul are written without spaces, so each character is a token.
_CJK_CHARACTER = re.compile("[\u3005\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003ffff]")
_NON_LATIN = "\u0370-\u1dff\u3040-\ud7a3"
_BILINGUAL_NAME = re.compile(
    f"^([^{_NON_LATIN}]*[a-z][^{_NON_LATIN}]*)[(/]((?:[^a-z()]*?[{_NON_LATIN}]){{2}}[^a-z]*)$"
    f"|^([^a-z{_NON_LATIN}]*[{_NON_LATIN}][^a-z]*)[(/]([^{_NON_LATIN}(]{{6,}})$"
)
_MAX_REWRITTEN_LENGTH = 200  # bounds the patterns' backtracking
# NFKC would attach these to a word or split one.
_SYMBOL = re.compile("[™®©℠´º°ª](?:(?<![º°ª])|(?<=[0-9].)|(?<=[Nn]°))")
_SYMBOL_REPLACEMENTS = {"´": "'"}
# Mojibake has a lead byte before a continuation byte, or before what replaced one. ftfy is slow to load and to run.
_MAYBE_DAMAGED = re.compile(r"[^\x00-\x7f\u3000-\U0010ffff]{2}|[\xc2-\xdf][ ?\x1a]|[\x80-\x9f\ufffd;]")
_UMLAUT = re.compile("[äöüøå]")
_UMLAUT_EXPANSIONS = {"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"}
# Small kana, which banks cannot write, and Arabic letters that writers interchange.
_LETTER_VARIANTS = dict(zip("ァィゥェォッャュョ・أإآٱىیکة", "アイウエオツヤユヨ ااااييكه", strict=True))
_KANA_HYPHEN = re.compile("(?<=[ァ-ヴ])-+(?![a-z0-9 ])")
_KANA_LENGTH_MARK = re.compile("(?<=[ァ-ヴー]{2}[ァ-ヴ])ー(?![ァ-ヴ])")  # optional at the end of a long word
_DROPPED_MARK = re.compile("[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f\ufe00-\ufe0f]")


class Foldings(NamedTuple):
    """All foldings of some strings, ordered by source string, with the primary folding first."""

    strings: pa.Array
    source_indices: Int64Array
    variant_flags: Int16Array


class _LazyTranslationTable(dict[int, str]):
    """A table for `str.translate` that converts each character on first use."""

    def __init__(self, convert: Callable[[str], str]) -> None:
        self._convert = convert

    def __missing__(self, code_point: int) -> str:
        self[code_point] = converted = self._convert(chr(code_point))
        return converted


def _fold_character(character: str) -> str:
    if character.isascii():
        return character
    category = unicodedata.category(character)
    name = unicodedata.name(character, "")
    if character in _LETTER_VARIANTS:
        return _LETTER_VARIANTS[character]
    if _CJK_CHARACTER.match(character):
        return character
    if category == "Cf" or _DROPPED_MARK.match(character):
        return ""
    if character == "\N{REPLACEMENT CHARACTER}":
        return "?"
    if category[0] == "P" or category == "Nd" or name.startswith(("LATIN", "MODIFIER")):
        return anyascii(character).lower().replace("<", " ").replace(">", " ")
    if name.startswith("GREEK") or character == "ё":
        return unicodedata.normalize("NFD", character)[0]
    return character if category[0] in "LMN" else " "


_FOLDING_TABLE = _LazyTranslationTable(_fold_character)
_CJK_SPACING_TABLE = _LazyTranslationTable(lambda character: _CJK_CHARACTER.sub(r" \g<0> ", character))
_TRANSLITERATION_TABLE = _LazyTranslationTable(anyascii)


def repair_encoding(strings: list[str]) -> list[str]:
    """Undo mojibake, and up to two levels of HTML escaping."""
    return list(map(_repair_string, strings))


def _repair_string(text: str) -> str:
    text = unicodedata.normalize("NFC", text)
    if not _MAYBE_DAMAGED.search(text):
        return text
    from ftfy import fix_encoding
    from ftfy.badness import is_bad
    from ftfy.fixes import unescape_html

    text = unicodedata.normalize("NFC", unescape_html(unescape_html(text)))
    return fix_encoding(text) if is_bad(text) else text  # the test alone is much cheaper


def _split_bilingual_name(folded: str) -> str:
    match = _BILINGUAL_NAME.match(folded) if "(" in folded or "/" in folded else None
    return chr(flags.ALIAS_SEPARATOR).join(part for part in match.groups() if part) if match else folded


def _list_non_latin_foldings(folded: str, use_script_rules: bool) -> list[tuple[str, int]]:
    folded = _KANA_LENGTH_MARK.sub("", _KANA_HYPHEN.sub("ー", folded))
    script = Script()
    if len(folded) <= _MAX_REWRITTEN_LENGTH:
        script = find_script(folded) if use_script_rules else script
        folded = _split_bilingual_name(apply_rewrites(script.rewrites, folded))
    alternative = apply_rewrites(script.alternatives, folded.translate(script.character_map or {}))
    primary = folded.translate(_CJK_SPACING_TABLE)
    foldings = {primary: 0}
    if alternative != folded:
        foldings[alternative.translate(_CJK_SPACING_TABLE)] = flags.VARIANT_UMLAUT_EXPANDED
    latin_flags = flags.VARIANT_TRANSLITERATED | (flags.VARIANT_ROMANIZED_CJK if primary != folded else 0)
    for transliteration in script.transliterations:
        if transliteration.trigger.search(primary):
            foldings.setdefault(transliteration.replace_letters(primary).translate(_TRANSLITERATION_TABLE), latin_flags)
    return list(foldings.items())


def list_foldings(text: str, use_script_rules: bool = False) -> list[tuple[str, int]]:
    """Return the primary folding of `text` and then any alternatives, each with its variant flags."""
    text = _SYMBOL.sub(lambda symbol: _SYMBOL_REPLACEMENTS.get(symbol[0], " "), text.replace("N°", "No"))
    text = unify_homoglyphs(" ".join(unicodedata.normalize("NFKC", text).split())).casefold()
    folded = text.translate(_FOLDING_TABLE)
    if not folded.isascii():
        return _list_non_latin_foldings(folded, use_script_rules)
    expanded = _UMLAUT.sub(lambda vowel: _UMLAUT_EXPANSIONS[vowel[0]], text)
    if expanded == text:
        return [(folded, 0)]
    return [(folded, 0), (expanded.translate(_FOLDING_TABLE), flags.VARIANT_UMLAUT_EXPANDED)]


def expand_foldings(strings: pa.Array, use_script_rules: bool = False) -> Foldings:
    """Repair and fold `strings`. Plain ASCII passes through unchanged; the tokenizer lowercases it."""
    may_be_escaped = pc.and_(pc.match_substring(strings, ";"), pc.match_substring(strings, "&"))
    is_plain = to_bool_mask(pc.and_not(pc.string_is_ascii(strings), may_be_escaped))
    plain_rows, other_rows = np.flatnonzero(is_plain), np.flatnonzero(~is_plain)
    row_foldings = [
        list_foldings(text, use_script_rules) for text in repair_encoding(strings.take(other_rows).to_pylist())
    ]
    foldings = [folding for alternatives in row_foldings for folding in alternatives]
    source_indices = np.concatenate([plain_rows, np.repeat(other_rows, list(map(len, row_foldings)))])
    sort_order = np.argsort(source_indices, kind="stable")
    all_strings = pa.concat_arrays([strings, to_string_array([text for text, _ in foldings])])
    string_indices = np.concatenate([plain_rows, len(strings) + np.arange(len(foldings))])
    variant_flags = np.zeros(len(source_indices), np.int16)
    variant_flags[len(plain_rows) :] = [folding_flags for _, folding_flags in foldings]
    return Foldings(all_strings.take(string_indices[sort_order]), source_indices[sort_order], variant_flags[sort_order])


def fold_strings(strings: pa.Array) -> pa.Array:
    """Return the primary folding of each string."""
    foldings = expand_foldings(strings)
    return foldings.strings.filter(mark_run_starts(foldings.source_indices))
