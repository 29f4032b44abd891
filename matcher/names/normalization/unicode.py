"""Repair and fold non-ASCII text, and derive its alternative foldings: other spellings and transliterations.

Folding lowercases a name and removes its accents. Each step takes a whole column; see text_columns.py.

    "MÃ¼ller" -> "muller", "mueller"        "ООО «Ветер»" -> "ооо  ветер ", "ooo  veter "
"""

import functools
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from anyascii import anyascii

from matcher.names.normalization import flags
from matcher.names.normalization.scripts import (
    Script,
    apply_alternatives,
    apply_rewrites,
    fold_homoglyphs,
    group_by_script,
    transliterate_strings,
)
from matcher.names.normalization.text_columns import rewrite_matches, translate_strings
from matcher.runtime.arrays import BoolArray, Int16Array, Int64Array, mark_run_starts, to_bool_mask

# Patterns with wide ranges take milliseconds to compile, so they are strings, which `re` compiles on first use.
# Han and Hangul are written without spaces, so each character is a token.
_CJK_CHARACTER = "[\u3005\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003ffff]"
_NON_LATIN = "\u0370-\u1dff\u3040-\ud7a3"
_BILINGUAL_NAME = (
    f"^([^{_NON_LATIN}]*[a-z][^{_NON_LATIN}]*)[(/]((?:[^a-z()]*?[{_NON_LATIN}]){{2}}[^a-z]*)$"
    f"|^([^a-z{_NON_LATIN}]*[{_NON_LATIN}][^a-z]*)[(/]([^{_NON_LATIN}(]{{6,}})$"
)
_BILINGUAL_TRIGGER = f"[a-z].*[(/]|[(/][^{_NON_LATIN}(]{{6,}}$"
_MAX_REWRITTEN_LENGTH = 200  # bounds the patterns' backtracking
# NFKC would attach these to a word or split one.
_SYMBOL = re.compile("[™®©℠´º°ª](?:(?<![º°ª])|(?<=[0-9].)|(?<=[Nn]°))")
_SYMBOL_REPLACEMENTS = {"´": "'"}
# Mojibake has a lead byte before a continuation byte, or before what replaced one. ftfy is slow to load and to run.
_MAYBE_DAMAGED = r"[\x80-\u2fff]{2}|[\xc2-\xdf][ ?\x1a]|[\x80-\x9f\ufffd;]"
# ftfy finds no mojibake among ASCII, Greek and Russian letters and CJK text alone, except this Cyrillic pair.
_DAMAGE_TRIGGER = r"[^\x00-\x7f\x{386}-\x{3ce}\x{400}-\x{45f}\x{3000}-\x{f8fe}\x{ff00}-\x{ffef}]|вЂ|;"
_UNFOLDED_TRIGGER = r"(?s)[^\x00-\x7f]|&.*;|;.*&"  # not ASCII, or perhaps escaped as HTML
# Irregular spacing, or a character outside the common letters that NFKC leaves unchanged in any sequence.
_UNNORMALIZED_TRIGGER = "[^ -~À-ÿΆΈ-ώЀ-џぁ-ゖァ-ー一-鿿가-힣]|^ |  | $"
_UMLAUT_EXPANSIONS = {"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"}
# Small kana, which banks cannot write, and Arabic letters that writers interchange.
_LETTER_VARIANTS = dict(zip("ァィゥェォッャュョ・أإآٱىیکة", "アイウエオツヤユヨ ااااييكه", strict=True))
# A hyphen is typed for the length mark, which is optional at the end of a long word.
_KANA_REWRITES = (
    ("[ァ-ヴ]-", ("(?<=[ァ-ヴ])-+(?![a-z0-9 ])", "ー")),
    ("[ァ-ヴ]ー(?:$|[^ァ-ヴ])", ("(?<=[ァ-ヴー]{2}[ァ-ヴ])ー(?![ァ-ヴ])", "")),
)
_DROPPED_MARK = re.compile("[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f\ufe00-\ufe0f]")


class Foldings(NamedTuple):
    """All foldings of some strings, ordered by source string, with the primary folding first."""

    strings: pa.Array
    source_indices: Int64Array
    variant_flags: Int16Array

    def select_rows(self, mask: BoolArray) -> "Foldings":
        return Foldings(self.strings.filter(mask), self.source_indices[mask], self.variant_flags[mask])


def _build_foldings(strings: pa.Array, source_indices: Int64Array, variant_flags: Int16Array | int = 0) -> Foldings:
    return Foldings(strings, source_indices, np.full(len(strings), variant_flags, np.int16))


def _fold_character(character: str) -> str:
    if character.isascii():
        return character
    category = unicodedata.category(character)
    name = unicodedata.name(character, "")
    if character in _LETTER_VARIANTS:
        return _LETTER_VARIANTS[character]
    if re.match(_CJK_CHARACTER, character):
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


@functools.cache
def _fold_any_case(character: str) -> str:
    return "".join(map(_fold_character, character.casefold()))


def _expand_umlaut(character: str) -> str:
    return _UMLAUT_EXPANSIONS.get(character.casefold()) or _fold_any_case(character)


@functools.cache
def _pad_cjk_character(character: str) -> str:
    return f" {character} " if re.match(_CJK_CHARACTER, character) else character


def _repair_string(text: str) -> str:
    """Undo mojibake, and up to two levels of HTML escaping."""
    text = unicodedata.normalize("NFC", text)
    if not re.search(_MAYBE_DAMAGED, text):
        return text
    from ftfy import fix_encoding
    from ftfy.badness import is_bad
    from ftfy.fixes import unescape_html

    text = unicodedata.normalize("NFC", unescape_html(unescape_html(text)))
    return fix_encoding(text) if is_bad(text) else text  # the test alone is much cheaper


def _replace_symbols(text: str) -> str:
    return _SYMBOL.sub(lambda symbol: _SYMBOL_REPLACEMENTS.get(symbol[0], " "), text.replace("N°", "No"))


def _normalize_unicode(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split())


def _split_bilingual_name(folded: str) -> str:
    match = re.match(_BILINGUAL_NAME, folded) if len(folded) <= _MAX_REWRITTEN_LENGTH else None
    return chr(flags.ALIAS_SEPARATOR).join(part for part in match.groups() if part) if match else folded


def _iterate_foldings(strings: pa.Array, rows: Int64Array, use_script_rules: bool) -> Iterator[Foldings]:
    """Yield the foldings of `strings`, whose source indices are `rows`. A string's primary folding comes first."""
    strings = rewrite_matches(strings, "[™®©℠´º°ª]", _replace_symbols)
    strings = fold_homoglyphs(rewrite_matches(strings, _UNNORMALIZED_TRIGGER, _normalize_unicode))
    folded = translate_strings(strings, _fold_any_case)

    is_latin = to_bool_mask(pc.string_is_ascii(folded))
    latin = _build_foldings(folded, rows).select_rows(is_latin)
    yield latin
    expanded = translate_strings(strings.filter(is_latin), _expand_umlaut)
    has_umlaut = to_bool_mask(pc.not_equal(expanded, latin.strings))
    yield _build_foldings(expanded, latin.source_indices, flags.VARIANT_UMLAUT_EXPANDED).select_rows(has_umlaut)
    if is_latin.all():
        return

    folded, rows = apply_rewrites(folded.filter(~is_latin), _KANA_REWRITES), rows[~is_latin]
    is_short = pc.utf8_length(folded).to_numpy() <= _MAX_REWRITTEN_LENGTH
    for script, indices in group_by_script(folded, is_short & use_script_rules):
        yield from _iterate_script_foldings(folded.take(indices), rows[indices], script)


def _iterate_script_foldings(folded: pa.Array, rows: Int64Array, script: Script) -> Iterator[Foldings]:
    folded = rewrite_matches(apply_rewrites(folded, script.rewrites), _BILINGUAL_TRIGGER, _split_bilingual_name)
    primary = translate_strings(folded, _pad_cjk_character)
    yield _build_foldings(primary, rows)

    alternative = translate_strings(apply_alternatives(folded, script), _pad_cjk_character)
    has_alternative = to_bool_mask(pc.not_equal(alternative, primary))
    yield _build_foldings(alternative, rows, flags.VARIANT_UMLAUT_EXPANDED).select_rows(has_alternative)

    is_cjk = to_bool_mask(pc.not_equal(primary, folded))
    latin_flags = flags.VARIANT_TRANSLITERATED | np.where(is_cjk, flags.VARIANT_ROMANIZED_CJK, 0)
    earlier_foldings = [primary, alternative]
    for table in script.transliterations:
        latin = transliterate_strings(primary, table)
        if "trigger" in table:
            latin = pc.if_else(pc.match_substring_regex(primary, table["trigger"]), latin, primary)
        is_new = np.all([to_bool_mask(pc.not_equal(latin, earlier)) for earlier in earlier_foldings], axis=0)
        yield _build_foldings(latin, rows, latin_flags).select_rows(is_new)
        earlier_foldings.append(latin)


def expand_foldings(strings: pa.Array, use_script_rules: bool = False, *, repair: bool = True) -> Foldings:
    """Repair and fold `strings`. Plain ASCII passes through unchanged; the tokenizer lowercases it."""
    is_plain = ~to_bool_mask(pc.match_substring_regex(strings, _UNFOLDED_TRIGGER))
    unchanged = _build_foldings(strings, np.arange(len(strings)))
    if is_plain.all():
        return unchanged
    strings = strings.filter(~is_plain)
    if repair:
        strings = rewrite_matches(strings, _DAMAGE_TRIGGER, _repair_string)
    others = _iterate_foldings(strings, np.flatnonzero(~is_plain), use_script_rules)
    part_strings, part_indices, part_flags = zip(unchanged.select_rows(is_plain), *others, strict=True)
    source_indices = np.concatenate(part_indices)
    order = np.argsort(source_indices, kind="stable")
    return Foldings(
        pa.concat_arrays(part_strings).take(order), source_indices[order], np.concatenate(part_flags)[order]
    )


def fold_strings(strings: pa.Array) -> pa.Array:
    """Return the primary folding of each string."""
    foldings = expand_foldings(strings)
    return foldings.strings.filter(mark_run_starts(foldings.source_indices))
