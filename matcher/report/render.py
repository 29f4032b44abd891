"""Combine a run's data, the stylesheet and the scripts into one page."""

import base64
import gzip
import hashlib
import html
import json
import time
import unicodedata
from collections.abc import Callable, Sequence
from importlib import resources
from string import Template
from typing import Any, cast

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.errors import Diagnostic
from matcher.io.tables.conversion import to_strings
from matcher.io.tables.spreadsheet import escape_formulas
from matcher.names.normalization.unicode import fold_strings
from matcher.report.cluster_data import build_dedupe_data
from matcher.report.link_data import build_link_data
from matcher.report.row_data import Scope
from matcher.resolution.dedupe import DedupeRun
from matcher.resolution.link import LinkRun
from matcher.resolution.run import Run
from matcher.runtime.arrays import to_string_array

MAX_UNCOMPRESSED_BYTES = 500_000
_COMPRESSION_LEVEL = 5  # higher levels are several times slower, for a few percent
_LATIN_CODE_POINTS = range(0xC0, 0x2B0)
_SCRIPTS = (
    "utils",
    "table",
    "decisions",
    "partition",
    "review",
    "cluster_card",
    "suppliers",
    "dedupe",
    "link",
    "overview",
)


def render_report(run: Run[Any], threshold: float, title: str | None, format_note: Callable[[str], str]) -> str:
    """Return an HTML document that works offline.

    Args:
        title: The page title. The browser stores unsaved decisions under it.
        format_note: Applied to each note and warning.
    """
    data = build_page_data(run, threshold, title, format_note, Scope.FILE)
    # The time tells the page that a later run has read the downloaded decisions, even if none of them is left.
    data["createdAt"] = 0 if run.options.decisions is None else time.time()
    data["formulaValues"] = _find_formula_values(data)
    return _fill_template(data["title"], _serialize_data(data), (*_SCRIPTS, "main"), "'none'")


def render_app_page() -> str:
    """Return the same document with no run. It requests its data from the server that sent it."""
    return _fill_template("matcher", "null", (*_SCRIPTS, "app", "setup", "main"), "'self'")


def build_page_data(
    run: Run[Any], threshold: float, title: str | None, format_note: Callable[[str], str], scope: Scope
) -> dict[str, Any]:
    """Return the JSON-serializable data that the scripts call `run`."""
    if isinstance(run, DedupeRun):
        data, default_title = build_dedupe_data(run, threshold, scope), "Duplicates"
    else:
        data, default_title = build_link_data(cast(LinkRun, run), threshold, scope), "Links"
    notes = [format_note(note) for note in (*run.notes, *run.warnings) if not isinstance(note, Diagnostic)]
    title, *notes = to_strings(pd.Series([default_title if title is None else title, *notes], dtype=object)).to_pylist()
    return data | {
        "title": title,
        "notes": notes,
        "decisionCounts": run.decisions.counts,
        "letterFolds": _build_letter_folds(),
    }


def _fill_template(title: str, serialized_data: str, script_names: Sequence[str], connect_source: str) -> str:
    style = _read_asset("page.css")
    script = "\n".join(['"use strict";', *(_read_asset(f"{name}.js") for name in script_names)])
    return Template(_read_asset("page.html")).substitute(
        title=html.escape(title),
        style=style,
        style_hash=_compute_csp_hash(style),
        script=script,
        script_hash=_compute_csp_hash(script),
        connect_source=connect_source,
        run=serialized_data,
    )


def _build_letter_folds() -> dict[str, str]:
    """Map the Latin letters that have no Unicode decomposition, such as ł and ß, to the engine's folding."""
    letters = [
        letter for letter in map(chr, _LATIN_CODE_POINTS) if letter.islower() and not unicodedata.decomposition(letter)
    ]
    return dict(zip(letters, fold_strings(to_string_array(letters)).to_pylist(), strict=True))


def _find_formula_values(data: dict[str, Any]) -> list[str]:
    """Return the values that a saved decisions file must escape, by the same rule as every CSV output."""
    values = [value for table in data["tables"] for column in table["columns"] for value in column["values"]]
    values += [question["reason"] for question in data["questions"]]
    for line in data["decisions"]:
        values += [line["reason"], line["time"]]
        values += [value for side in ("left", "right") if line[side] for value in line[side]["values"].values()]
    strings = pa.chunked_array([to_string_array(values)])
    escaped, _ = escape_formulas(strings)
    return list(strings.filter(pc.not_equal(strings, escaped)).unique().to_pylist())


def _serialize_data(run: dict[str, Any]) -> str:
    """Return a JSON object or, if that is large, a JSON string that has it gzipped in base64."""
    text = json.dumps(run, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    encoded = text.encode()
    if len(encoded) <= MAX_UNCOMPRESSED_BYTES:
        return text.replace("<", r"\u003c")  # only "<" can end a script element, or start a comment in it
    return json.dumps(base64.b64encode(gzip.compress(encoded, _COMPRESSION_LEVEL, mtime=0)).decode())


def _read_asset(file_name: str) -> str:
    return resources.files(__package__).joinpath("assets", file_name).read_text(encoding="utf-8")


def _compute_csp_hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
