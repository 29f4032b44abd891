"""Combine a run's data, the stylesheet and the scripts into one page."""

import base64
import gzip
import hashlib
import html
import json
import unicodedata
from collections.abc import Sequence
from importlib import resources
from string import Template
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.io.tables.conversion import to_strings
from matcher.io.tables.spreadsheet import escape_formulas
from matcher.names.normalization.unicode import fold_strings
from matcher.runtime.arrays import IntArray, to_string_array
from matcher.scoring.scale import SCORE_SCALE, to_fixed_point_threshold

MAX_UNCOMPRESSED_BYTES = 500_000
_COMPRESSION_LEVEL = 5
_BIN_COUNT = 50
_LATIN_CODE_POINTS = range(0xC0, 0x2B0)
_SCRIPTS = (
    "utils",
    "table",
    "decisions",
    "constraints",
    "review",
    "cluster_card",
    "dedupe",
    "link",
    "overview",
    "main",
)


def render_page(data: dict[str, Any], title: str, notes: Sequence[str]) -> str:
    """Render a report.

    Args:
        data: The output of `build_dedupe_data` or `build_link_data`.
        title: The page title. The browser stores unsaved decisions under it.
        notes: Messages about the run.

    Returns:
        An HTML document that works offline.
    """
    title, *notes = to_strings(pd.Series([title, *notes], dtype=object)).to_pylist()
    run = data | {
        "title": title,
        "notes": notes,
        "letterFolds": _build_letter_folds(),
        "formulaValues": _find_formula_values(data),
    }
    style = _read_asset("page.css")
    script = "\n".join(['"use strict";', *(_read_asset(f"{name}.js") for name in _SCRIPTS)])
    return Template(_read_asset("page.html")).substitute(
        title=html.escape(title),
        style=style,
        style_hash=_compute_csp_hash(style),
        script=script,
        script_hash=_compute_csp_hash(script),
        run=_serialize_data(run),
    )


def build_histogram(scores: IntArray, threshold: float) -> dict[str, Any]:
    """Count the fixed-point `scores` in each bin, separately below and at or above `threshold`."""
    bins = np.minimum(scores.astype(np.int64) * _BIN_COUNT // SCORE_SCALE, _BIN_COUNT - 1)
    is_match = scores >= to_fixed_point_threshold(threshold)
    return {
        "threshold": float(threshold),
        "below": np.bincount(bins[~is_match], minlength=_BIN_COUNT).tolist(),
        "above": np.bincount(bins[is_match], minlength=_BIN_COUNT).tolist(),
    }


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
    for line in data["appliedDecisions"]:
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
