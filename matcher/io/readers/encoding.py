"""Transcode a text file to UTF-8. Unless it is Unicode, chardet detects its encoding from the non-ASCII lines."""

import codecs
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from matcher.errors import MatcherError, Message, Parameter
from matcher.io.readers.records import count_line_terminators
from matcher.io.tables.formatting import format_count
from matcher.runtime.arrays import build_string_array

# UTF-32 precedes UTF-16, whose little-endian mark is a prefix of its own.
_ENCODINGS_BY_BOM = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# These are almost never used, and chardet prefers them to cp1252 for real Italian, Spanish and Swedish lists.
_RARE_ENCODINGS = ("johab", *(f"iso8859-{part}" for part in (3, 4, 10, 14, 15, 16)))
_PREFIX_BYTES = 4096
_MIN_WIDE_NUL_FRACTION = 0.08  # fewer NUL bytes are padding, not UTF-16
_NON_ASCII_VALUE_PATTERN = re.compile(r'[^,;|\t"\r\n]{0,30}[^\x00-\x7f][^,;|\t"\r\n]{0,30}')
# Legacy bytes can be valid UTF-8 by chance, as SPÓŁKA in cp1250 is, but then spell no word: no accented letter beside
# a letter of its own case, no typographic punctuation, and no run of letters in one other script.
_UTF8_WORD_PATTERN = (
    "[a-z][À-ɏḀ-ỿ]|[À-ɏḀ-ỿ][a-z]|[A-Z][À-ÞĀ-ɏ]|[À-Þ][A-Z]|[–-€]|[Ά-ώ]{4}|[Ё-ґ]{4}|[א-ي]{4}|[\u0900-\ud7a3]{3}"
)


class DecodedText(NamedTuple):
    data: bytes  # UTF-8 without a byte order mark
    encoding: str
    code_page: str | None = None  # the encoding, if it was assumed
    warning: str | None = None
    notes: Sequence[str] = ()


def transcode_to_utf8(data: bytes, encoding: str | None, code_page_hint: str | None = None) -> DecodedText:
    """Decode `data` as Unicode if it evidently is, and else as `encoding`, `code_page_hint` or a detected code page.

    One `encoding` applies to all inputs of a run, so it does not override a byte order mark or UTF-8 text.

    Raises:
        MatcherError: `data` is not text, is invalid in its encoding, or mixes UTF-8 with another encoding.
    """
    if encoding is not None:
        encoding = _decode_as(b"\0" * 4, encoding).encoding  # Validate the name even if it is not used.
    if bom := next(filter(data.startswith, _ENCODINGS_BY_BOM), None):
        return _decode_as(data, _ENCODINGS_BY_BOM[bom])
    prefix = data[:_PREFIX_BYTES]
    if prefix.count(0) > _MIN_WIDE_NUL_FRACTION * len(prefix):
        return _decode_as(data, encoding or _detect_encoding(data))
    if _is_valid_utf8(data) and (encoding is None or re.search(_UTF8_WORD_PATTERN, data.decode())):
        return DecodedText(data, "utf-8")
    if encoding is not None:
        return _decode_as(data, encoding)

    # ASCII lines carry no evidence, and would bias the detector toward English.
    lines = {number: line for number, line in enumerate(data.splitlines(keepends=True), 1) if not line.isascii()}
    utf8_numbers = [number for number, line in lines.items() if _is_utf8_text(line)]
    # Two files that were joined have their UTF-8 lines at one end. Many ledgers instead have a few scattered names that
    # were garbled before the export, and whose bytes are UTF-8 again.
    ends = (list(lines)[: len(utf8_numbers)], list(lines)[-len(utf8_numbers) :])
    if utf8_numbers and (2 * len(utf8_numbers) >= len(lines) or utf8_numbers in ends):
        raise _build_mixed_encoding_error(data, f"line {utf8_numbers[0]} is UTF-8")
    evidence = b"".join(lines[number] for number in sorted(lines.keys() - utf8_numbers)).replace(b"\0", b"")
    if code_page_hint and not code_page_hint.startswith("utf") and _can_decode(evidence, code_page_hint):
        decoded = _decode_as(data, code_page_hint)
    else:
        decoded = _decode_as(data, _detect_encoding(evidence))
    assumption = f"assumed the code page {decoded.encoding}, as in {_find_example(evidence, decoded.encoding)!r}"
    warning = Message(assumption, "; if that is garbled, specify the ", Parameter("encoding"), ".")
    notes: list[str] = [Message(f"read as {decoded.encoding} (", Parameter("encoding"), " overrides).")]
    if utf8_numbers:
        count = format_count(len(utf8_numbers), "line")
        notes.append(
            f"it mixes encodings: the bytes of {count}, from line {utf8_numbers[0]}, are UTF-8 and look garbled."
        )
    return decoded._replace(code_page=decoded.encoding, warning=warning, notes=notes)


def _is_utf8_text(line: bytes) -> bool:
    return _can_decode(line, "utf-8") and bool(re.search(_UTF8_WORD_PATTERN, line.decode()))


def _decode_as(data: bytes, encoding: str) -> DecodedText:
    try:
        encoding = codecs.lookup(encoding).name
        if not (encoding.startswith("utf-8") and _is_valid_utf8(data)):
            data = data.decode(encoding).encode()
    except LookupError as error:
        raise MatcherError(
            Parameter("encoding"), f" {encoding!r} is not a known text encoding; try utf-8 or cp1252."
        ) from error
    except UnicodeError as error:
        if data.startswith(codecs.BOM_UTF8):
            raise _build_mixed_encoding_error(data, "it starts with a UTF-8 byte order mark") from error
        raise MatcherError(
            f"line {_find_invalid_line(data, encoding)} is not valid {encoding}; specify the correct encoding with ",
            Parameter("encoding"),
            ".",
        ) from error
    return DecodedText(data.removeprefix(codecs.BOM_UTF8), encoding)


def _build_mixed_encoding_error(data: bytes, utf8_evidence: str) -> MatcherError:
    return MatcherError(
        f"it mixes encodings: line {_find_invalid_line(data, 'utf-8')} is the first that is not UTF-8, but "
        f"{utf8_evidence}; retype the affected lines, or save each part as its own file and pass them all."
    )


def _find_invalid_line(data: bytes, encoding: str) -> int:
    try:
        data.decode(encoding)
    except UnicodeError as error:
        data = data[: getattr(error, "start", 0)]
    return 1 + count_line_terminators(data.decode(encoding, "replace").encode(errors="replace"))


def _detect_encoding(data: bytes) -> str:
    import chardet

    encoding = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO,
        exclude_encodings=_RARE_ENCODINGS,
        prefer_superset=True,
        compat_names=False,
    )["encoding"]
    if encoding is None:
        raise MatcherError(
            "it is not text, a workbook or Parquet; if it is text, specify its encoding with ",
            Parameter("encoding"),
            ".",
        )
    return encoding


def _can_decode(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except (UnicodeError, LookupError):
        return False
    return True


def _find_example(data: bytes, code_page: str) -> str:
    """Return the value, near the start of `data`, with the most distinct non-ASCII characters."""
    values = _NON_ASCII_VALUE_PATTERN.findall(data[:_PREFIX_BYTES].decode(code_page, "ignore"))
    return str(max(values, key=lambda value: sum(not letter.isascii() for letter in set(value)), default="")).strip()


def _is_valid_utf8(data: bytes) -> bool:
    """Arrow validates in place, whereas decoding would copy the file at up to four bytes per character."""
    try:
        build_string_array(np.frombuffer(data, np.uint8), np.array([0, len(data)], np.int64)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
