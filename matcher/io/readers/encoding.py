"""Detect a text file's encoding and transcode it to UTF-8."""

import codecs
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from matcher.errors import MatcherError, Message, Parameter
from matcher.io.readers.records import count_line_terminators
from matcher.runtime.arrays import build_string_array

_UTF8_ENCODINGS = ("utf-8", "utf-8-sig")
_WIDE_ENCODINGS = ("utf-16", "utf-16-le", "utf-16-be", "utf-32")
# The ANSI code pages of Windows, which Excel saves in. Each also decodes the letters of the matching ISO or EUC set.
_CODE_PAGES = (*(f"cp{number}" for number in (874, 932, 949, *range(1250, 1259))), "gb18030", "big5hkscs")
_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_PREFIX_BYTES = 4096
_MAX_DETECTION_BYTES = 200_000
_MIN_WIDE_NUL_FRACTION = 0.08  # fewer NUL bytes are padding, not UTF-16
_MAX_INSPECTED_LINES = 1000
_NON_ASCII_VALUE_PATTERN = re.compile(r'[^,;|\t"\r\n]{0,30}[^\x00-\x7f][^,;|\t"\r\n]{0,30}')


class DecodedText(NamedTuple):
    data: bytes  # UTF-8 without a byte order mark
    encoding: str
    code_page: str | None = None  # the assumed encoding, if it applies to the whole file
    warning: str | None = None


def transcode_to_utf8(data: bytes, encoding: str | None, code_page_hint: str | None = None) -> DecodedText:
    """Decode `data` as `encoding`, or else as Unicode, `code_page_hint` or a detected code page, in that order."""
    prefix = data[:_PREFIX_BYTES]
    if encoding is None and (prefix.startswith(_BOMS) or prefix.count(0) > _MIN_WIDE_NUL_FRACTION * len(prefix)):
        encoding = _detect_encoding(data, (*_UTF8_ENCODINGS, *_WIDE_ENCODINGS))
    if encoding is not None and not (data.startswith(codecs.BOM_UTF8) and encoding in _UTF8_ENCODINGS):
        return _decode_as(data, encoding)
    has_bom = data.startswith(codecs.BOM_UTF8)
    data = data.removeprefix(codecs.BOM_UTF8)
    unicode_encoding = "utf-8-sig" if has_bom else "utf-8"
    if _is_valid_utf8(data):
        return DecodedText(data, unicode_encoding)

    lines = data.splitlines(keepends=True)
    non_ascii_lines = [line for line in lines if not line.isascii()]
    legacy_lines = [line for line in non_ascii_lines if not _can_decode(line, "utf-8")]
    is_mostly_utf8 = 2 * len(legacy_lines) <= len(non_ascii_lines)
    is_mixed = has_bom or (is_mostly_utf8 and any(map(_is_intentional_utf8, non_ascii_lines[:_MAX_INSPECTED_LINES])))
    # ASCII lines carry no evidence, and would bias the detector toward English.
    evidence = b"".join(legacy_lines if is_mixed else non_ascii_lines)
    code_page = _detect_code_page(evidence, code_page_hint)
    example = _find_example(evidence, code_page)
    advice = (f", as in {example!r}; if that is garbled, specify the ", Parameter("encoding"), ".")
    if not is_mixed:
        decoded = _decode_as(data, code_page)
        return decoded._replace(code_page=code_page, warning=Message(f"assumed the code page {code_page}", *advice))
    legacy_set = set(legacy_lines)
    utf8 = b"".join(line.decode(code_page).encode() if line in legacy_set else line for line in lines)
    scope = f"{len(legacy_lines):,} of its lines, from line {lines.index(legacy_lines[0]) + 1},"
    warning = f"{scope} are not UTF-8 and were read as {code_page}, as in {example!r}; if that is garbled, retype them."
    return DecodedText(utf8, unicode_encoding, warning=warning)


def _decode_as(data: bytes, encoding: str) -> DecodedText:
    try:
        encoding = codecs.lookup(encoding).name
        if encoding not in _UTF8_ENCODINGS or not _is_valid_utf8(data):
            data = data.decode(encoding).encode()
    except LookupError as error:
        raise MatcherError(
            Parameter("encoding"), f" {encoding!r} is not a known text encoding; try utf-8 or cp1252."
        ) from error
    except UnicodeError as error:
        valid_prefix = data[: getattr(error, "start", 0)].decode(encoding, "replace")
        line = 1 + count_line_terminators(valid_prefix.encode(errors="replace"))
        raise MatcherError(
            f"line {line} is not valid {encoding}; specify the correct encoding with ", Parameter("encoding"), "."
        ) from error
    return DecodedText(data.removeprefix(codecs.BOM_UTF8), encoding)


def _detect_code_page(data: bytes, code_page_hint: str | None) -> str:
    """Return a code page that can decode all of `data`."""
    candidates = [code_page for code_page in _CODE_PAGES if _can_decode(data, code_page)]
    if code_page_hint in candidates:
        return code_page_hint
    return _detect_encoding(data.replace(b"\0", b""), tuple(candidates) or _CODE_PAGES)


def _detect_encoding(data: bytes, candidates: tuple[str, ...]) -> str:
    import chardet

    encoding = chardet.detect(
        data,
        include_encodings=candidates,
        max_bytes=_MAX_DETECTION_BYTES,
        prefer_superset=False,
        compat_names=False,
        no_match_encoding=candidates[0],
        empty_input_encoding=candidates[0],
    )["encoding"]
    if encoding is None:
        raise MatcherError(
            "it is not text, a workbook or Parquet; if it is text, specify its encoding with ",
            Parameter("encoding"),
            ".",
        )
    return codecs.lookup(encoding).name


def _can_decode(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeError:
        return False
    return True


def _is_intentional_utf8(line: bytes) -> bool:
    """Legacy bytes can be valid UTF-8 by chance, as SPÓŁKA in cp1250 is, but then spell no language's letters."""
    text = line.decode(errors="replace")
    regional_pages = (code_page for code_page in _CODE_PAGES if code_page != "gb18030")  # which is all of Unicode
    return any(text.encode(code_page, "ignore").decode(code_page) == text for code_page in regional_pages)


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
