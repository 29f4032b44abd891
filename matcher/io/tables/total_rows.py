"""Find the total and subtotal rows of an exported table. "Total" is also a company, so the amounts must confirm it."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.io.tables.conversion import format_value, to_strings
from matcher.runtime.arrays import BoolArray, Float64Array, to_bool_mask

# These also occur in company names.
_TOTAL_WORDS = "total|sum|summa|suma|soma|toplam|result"
_CERTAIN_LABELS = (
    "(grand|sub|report|overall|page|running|net)[- ]?totals?|totals|totaux|sous[- ]total|total g[eé]n[eé]ral"
    "|total geral|totale( generale| complessivo)?|(eind|sub)?totaal|(gesamt|zwischen|end)?summe"
    "|gesamt(ergebnis|betrag)?|overall result|totalt|razem|ogółem|celkem|összesen|yhteensä|genel toplam|σύνολο"
    "|итого|всего|общий итог|合计|合計|总计|総計|總計|小计|小計|합계"
)
_KEYWORD_PATTERN = f"(?i){_TOTAL_WORDS}|{_CERTAIN_LABELS}"
_DECORATION = r"[\W_]*"
_CERTAIN_PATTERN = re.compile(
    rf"{_DECORATION}(?:{_CERTAIN_LABELS}){_DECORATION}|(?:grand |sub-?)totals?\W.*|totals? for .*", re.IGNORECASE
)
_BARE_PATTERN = re.compile(rf"{_DECORATION}(?:{_TOTAL_WORDS}){_DECORATION}", re.IGNORECASE)
_AFFIX_PATTERN = re.compile(
    rf"^{_DECORATION}(?:{_CERTAIN_LABELS}|{_TOTAL_WORDS})[\s:-]+|[\s:-]+(?:{_CERTAIN_LABELS}|{_TOTAL_WORDS}){_DECORATION}$",
    re.IGNORECASE,
)
_MAX_LABEL_LENGTH = 200
_TOLERANCE = 0.005
_RELATIVE_TOLERANCE = 1e-11


def is_total_label(text: str) -> bool:
    """Return whether `text` is a word for a total, and nothing else."""
    return len(text) <= _MAX_LABEL_LENGTH and bool(_CERTAIN_PATTERN.fullmatch(text) or _BARE_PATTERN.fullmatch(text))


def mark_total_rows(frame: pd.DataFrame, name_column: Hashable, decimals: pa.Array) -> BoolArray:
    """Mark the rows of one input that total other rows.

    A label such as "Grand Total" suffices. "Total", "Total 2024" and "Acme Total" must also equal the sum of the rows
    since the previous total, of all rows above, of all other rows, or of the rows named Acme. So must a row whose name
    is blank and whose label is in another column.

    Args:
        decimals: The amount of each row.
    """
    names = pc.utf8_trim_whitespace(to_strings(frame[name_column]))
    is_total = np.zeros(len(frame), bool)
    unnamed_rows = np.flatnonzero(to_bool_mask(pc.equal(names, "")))
    for _, column in frame.take(unnamed_rows).items():
        values = pc.dictionary_encode(to_strings(column))
        is_label = np.array([is_total_label(value) for value in values.dictionary.to_pylist()], bool)
        is_total[unnamed_rows] |= is_label[values.indices.to_numpy()]

    rows = np.flatnonzero(to_bool_mask(pc.match_substring_regex(names, _KEYWORD_PATTERN)))
    subjects = {}  # for each unconfirmed row, its name without the word for a total
    for row, name in zip(rows.tolist(), names.take(rows).to_pylist(), strict=True):
        if len(name) > _MAX_LABEL_LENGTH:
            continue
        if _CERTAIN_PATTERN.fullmatch(name):
            is_total[row] = True
        elif _BARE_PATTERN.fullmatch(name):
            subjects[row] = ""
        elif _AFFIX_PATTERN.search(name):
            subjects[row] = _AFFIX_PATTERN.sub("", name, count=1)
    if subjects:
        amounts = decimals.fill_null(0).cast(pa.float64()).to_numpy()
        _confirm_total_rows(is_total, subjects, names, amounts)
        last_row = len(frame) - 1
        # The total of an export that was filtered afterwards, or whose amounts were rounded.
        if (
            subjects.get(last_row) == ""
            and last_row > 1
            and amounts[last_row] > amounts[:-1][~is_total[:-1]].max(initial=0)
        ):
            other_values = frame.drop(columns=name_column).iloc[last_row]
            is_total[last_row] |= not any(map(str.isalpha, "".join(map(format_value, other_values))))
    return is_total


def _confirm_total_rows(is_total: BoolArray, subjects: dict[int, str], names: pa.Array, amounts: Float64Array) -> None:
    """Set `is_total` for each row in `subjects` whose amount is a sum of other rows."""

    def is_sum(row: int, expected: float) -> bool:
        return bool(amounts[row] and abs(amounts[row] - expected) <= _TOLERANCE + _RELATIVE_TOLERANCE * abs(expected))

    is_subject = pc.is_in(names, pa.array(set(subjects.values()) - {""}, names.type))
    sum_by_name = (
        pd.Series(amounts[to_bool_mask(is_subject)]).groupby(names.filter(is_subject).to_pandas()).sum().to_dict()
    )
    prefix_sums = np.append(0, np.cumsum(amounts, dtype=np.longdouble))
    run_start = 0
    excluded_sum = 0.0
    for row in sorted([*subjects, *np.flatnonzero(is_total).tolist()]):
        if row in subjects:
            subject = subjects[row]
            sums = [sum_by_name[subject]] if subject in sum_by_name else []
            # One equal amount above "Total Wine" is a coincidence.
            if row - run_start > 1 or (not subject and row > 0) or (row and names[row - 1].as_py() == subject):
                sums.append(prefix_sums[row] - prefix_sums[run_start])
            if row > 1:
                sums.append(prefix_sums[row] - excluded_sum)
            is_total[row] = any(is_sum(row, expected) for expected in sums)
        if is_total[row]:
            run_start = row + 1
            excluded_sum += amounts[row]
    detail_sum = float(prefix_sums[-1]) - excluded_sum
    for row, subject in subjects.items():
        if not (subject or is_total[row]) and len(amounts) > 2:
            is_total[row] = is_sum(row, detail_sum - amounts[row])
