"""Find the total and subtotal rows of an exported table.

"Total" is also a company, and payments of 50, 50 and 100 are three payments. So a total row needs two things: a sign in
its label or layout, and an amount that is the sum of other rows. The weaker the sign, the fewer sums are tried.

    Acme   I1        100
    Acme   I2         30
    Acme   Subtotal  130   <- a total row, as it would be if it were named "Acme Total", or if its invoice were blank

Rows may have been filtered out since a subtotal was calculated, so a clear label below a name's last row needs no sum.
"""

import functools
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.io.tables.column_lookup import has_legal_form
from matcher.runtime.arrays import BoolArray, Float64Array, IntArray, get_utf8_buffers, to_bool_mask

# These are also names of companies, or ordinary words.
_AMBIGUOUS_WORDS = (
    "totals?|sum|summ[ae]|sum[aă]|soma|somm[ae]|toplam|result|résultat|resultaa?t|resultado|risultato|ergebnis|gesamt"
    "|wynik|kopā|kokku|spolu|skupaj|jumlah|tổng|รวม|योग|कुल|сумма|разом|計|계"
)
# The labels of Excel's Subtotal command, of pivot tables and of SAP lists, in their common languages.
_CERTAIN_WORDS = (
    "(?:grand|sub|report|overall|page|running|net)[- ]?totals?|totals|totaux|sous[- ]total|total g[eé]n[eé]ral"
    "|total geral|(?:sub)?totale(?: generale| complessivo)?|(?:eind|sub)?totaal|(?:gesamt|zwischen|end)?summe"
    "|(?:gesamt|teil|zwischen)ergebnis|gesamtbetrag|overall result|totalt|(?:del|total|väli)summa|delsum|i alt|razem"
    "|ogółem|celkem|(?:mezi)?součet|összesen|(?:rész|vég)?összeg|yhteensä|(?:genel|ara) toplam|ukupno|iš viso|tổng cộng"
    "|σύνολο|άθροισμα|итого?|всего|(?:общий|промежуточный) итог|всього|підсумок|общо"
    '|סה["״]כ|(?:ال)?(?:إجمالي|مجموع)|ผลรวม'
)
_UNSPACED_WORDS = "[合总総總小集][计計]|汇总|彙總|합계|소계|총계|총합계|요약"
# Unlike "Totale", these are never a kind of payment.
_SUBTOTAL_PATTERN = r"(?i)\W*(?:sub|sous|zwischen|teil|del|väli|mezi|rész|ara|промежуточный|小|소)"
_WORDS = f"{_CERTAIN_WORDS}|{_UNSPACED_WORDS}|{_AMBIGUOUS_WORDS}"
_DECORATION = r"[\W_]*"
# `re` compiles these on first use, which most runs avoid.
_CERTAIN_PATTERN = rf"{_DECORATION}(?:{_CERTAIN_WORDS}|{_UNSPACED_WORDS}){_DECORATION}"
_AFFIX_PATTERN = (
    rf"^{_DECORATION}(?:(?:{_WORDS})(?![^\W\d_])|{_UNSPACED_WORDS}){_DECORATION}(?:(?:for|of|de|pour|für|по)\b\W*)?"
    rf"|[\s:(*-]*(?:(?<![^\W\d_])(?:{_WORDS})|{_UNSPACED_WORDS}){_DECORATION}$"
)
# For Arrow. A pattern that is anchored at one end rejects most values after a few bytes.
_PREFILTERS = (f"(?i)^[[:punct:] 【（［＊]*(?:{_WORDS})", f"(?i)(?:{_WORDS})[[:punct:] 】）］＊：]*$")
_MAX_LABEL_LENGTH = 200
_MAX_SUMMED_ROWS = 2000  # and total rows, where a sum has no known start; bounds the time for each candidate
_CENT = 0.01
_MAX_INTEGER_ERROR_FRACTION = 0.001  # so that counts such as 3 and 4 are not equal after rounding
_FLOAT_ERROR_FRACTION = 1e-11


class _Sign(Enum):
    CERTAIN = auto()  # named "Grand Total", or with a label and no name
    SUBTOTAL = auto()  # "Subtotal" in another column, or "Acme Total" beside the rows of Acme
    BARE = auto()  # named "Total"
    PHRASE = auto()  # "Total 2024", or "Total Wine"
    LAYOUT = auto()  # the name of the rows above, without their details


class _Candidate(NamedTuple):
    sign: _Sign
    column_name: Hashable = None
    subject: str = ""  # the label without its word for a total


def is_total_label(text: str) -> bool:
    """Return whether `text` is a word for a total, and nothing else."""
    return _find_subject(text) == ""


def _find_subject(text: str) -> str | None:
    """Return "Acme" for "Acme Total" or "Total for Acme", and None if `text` has no word for a total at either end."""
    if len(text) > _MAX_LABEL_LENGTH or not (match := re.search(_AFFIX_PATTERN, text, re.IGNORECASE)):
        return None
    return text[: match.start()] + text[match.end() :]


def mark_total_rows(texts: Mapping[Hashable, pa.Array], name_column: Hashable, amounts: Float64Array) -> BoolArray:
    """Mark the rows of one input that total other rows. `texts` has its other columns, as trimmed strings."""
    candidates = dict.fromkeys(_find_layout_rows(texts, name_column), _Candidate(_Sign.LAYOUT))
    for row, candidate in _find_labels(texts, name_column):
        if row not in candidates or candidate.sign.value < candidates[row].sign.value:
            candidates[row] = candidate
    if not candidates:
        return np.zeros(len(amounts), bool)
    checker = _SumChecker(texts, name_column, amounts, candidates)
    is_total = checker.check_rows()
    # A blank invoice number, or a status "Total", is ordinary if most of its rows are not sums.
    weak_rows = [
        row
        for row, (sign, column_name, _) in candidates.items()
        if column_name != name_column and sign != _Sign.CERTAIN
    ]
    balance: Counter[_Candidate] = Counter()
    for row in weak_rows:
        balance[candidates[row]] += 1 if is_total[row] else -1
    for row in weak_rows:
        if balance[candidates[row]] < 0:
            is_total[row] = False
        elif balance[candidates[row]] > 0 and candidates[row].sign is not _Sign.LAYOUT:
            is_total[row] |= checker.is_last_of_name(row)
    return is_total


def _find_labels(texts: Mapping[Hashable, pa.Array], name_column: Hashable) -> Iterator[tuple[int, _Candidate]]:
    is_unnamed = to_bool_mask(pc.equal(texts[name_column], ""))
    find_subject = functools.cache(_find_subject)
    for column_name, values in texts.items():
        if get_utf8_buffers(values).data.max(initial=0) < ord("A"):  # no letters
            continue
        rows = np.flatnonzero(
            to_bool_mask(pc.or_(*(pc.match_substring_regex(values, pattern) for pattern in _PREFILTERS)))
        )
        for row, value in zip(rows.tolist(), values.take(rows).to_pylist(), strict=True):
            if (subject := find_subject(value)) is None:
                continue
            if subject:
                sign = _Sign.PHRASE
            elif column_name == name_column:
                sign = _Sign.CERTAIN if re.fullmatch(_CERTAIN_PATTERN, value, re.IGNORECASE) else _Sign.BARE
            else:
                sign = _Sign.CERTAIN if is_unnamed[row] else _Sign.SUBTOTAL
            yield row, _Candidate(sign, column_name, subject)


def _find_layout_rows(texts: Mapping[Hashable, pa.Array], name_column: Hashable) -> list[int]:
    """Return the rows that only repeat values of the row above, and lack one in which the two rows above differ."""
    names = texts[name_column]
    is_repeat = to_bool_mask(pc.equal(names[1:], names[:-1])) if len(names) else np.zeros(0, bool)
    rows = np.flatnonzero(is_repeat[1:] & is_repeat[:-1]) + 2
    lacks_detail = np.zeros(len(rows), bool)
    for values in texts.values():
        own, above, second_above = (values.take(rows - offset) for offset in range(3))
        is_blank, *are_blank_above = (to_bool_mask(pc.equal(part, "")) for part in (own, above, second_above))
        lacks_detail |= is_blank & ~np.logical_or(*are_blank_above) & to_bool_mask(pc.not_equal(above, second_above))
        is_kept = is_blank | to_bool_mask(pc.equal(own, above))
        rows, lacks_detail = rows[is_kept], lacks_detail[is_kept]
    return list(rows[lacks_detail].tolist())


def _to_key(text: str) -> str:
    return re.sub(r"\W", "", text.casefold())


class _SumChecker:
    """Compares each candidate's amount with sums of detail rows, which are those that are not total rows."""

    def __init__(
        self,
        texts: Mapping[Hashable, pa.Array],
        name_column: Hashable,
        amounts: Float64Array,
        candidates: Mapping[int, _Candidate],
    ) -> None:
        self._texts = texts
        self._name_column = name_column
        self._names = texts[name_column]
        self._amounts = amounts
        self._candidates = candidates
        self._label_counts = Counter(candidates.values())
        self._sums_by_value = self._sum_by_value({candidate.subject for candidate in candidates.values()} - {""})
        self._prefix_sums = np.append(0, np.cumsum(amounts, dtype=np.longdouble))
        self._is_integral = bool((amounts == np.round(amounts)).all())
        # A block is the rows between two total rows. These are the sum and the number of the detail rows above each.
        self._block_sums, self._block_counts = np.zeros((2, len(candidates) + 1))
        self._total_count = self._block_start = 0
        self._excluded_sum = 0.0

    def check_rows(self) -> BoolArray:
        amounts, candidates = self._amounts, self._candidates
        is_total = np.zeros(len(amounts), bool)
        rows = sorted(candidates)
        for row, next_row in zip(rows, [*rows[1:], len(amounts)], strict=True):
            if self._is_total(row, next_row):
                is_total[row] = True
                self._block_sums[self._total_count + 1] = self._prefix_sums[row] - self._excluded_sum
                self._block_counts[self._total_count + 1] = row - self._total_count
                self._total_count += 1
                self._block_start = row + 1
                self._excluded_sum += amounts[row]
        for row in rows:
            if candidates[row].sign is _Sign.BARE and not is_total[row] and len(amounts) > 2:
                other_sum = np.array([self._prefix_sums[-1] - self._excluded_sum - amounts[row]])
                is_sum = self._mark_sums(row, other_sum, np.array([len(amounts) - 1])).any()
                is_total[row] = is_sum or (row == len(amounts) - 1 and self._is_footer(is_total))
        return is_total

    def _is_total(self, row: int, next_candidate_row: int) -> bool:
        candidate = sign, column_name, subject = self._candidates[row]
        if sign is _Sign.CERTAIN:
            return True
        if sign is _Sign.BARE:
            return len(self._match_blocks(row)) > 0
        if self._candidates.get(row - 1) == candidate and self._block_start != row:
            return False  # equal payments with one description
        if self._is_clear_subtotal(row):
            return True
        if sign is _Sign.PHRASE:
            if subject in self._sums_by_value and self._mark_sums(row, *self._sums_by_value[subject]).any():
                return True
            if self._is_beside_subject(row, subject):
                sign = _Sign.SUBTOTAL
            elif column_name != self._name_column and self._names[row] == self._names[row - 1]:
                # "Vendor total" may follow one invoice, but a description that occurs once must sum several.
                sign = _Sign.SUBTOTAL if self._label_counts[candidate] > 1 else _Sign.LAYOUT
            else:  # One equal amount above "Total Wine" is a coincidence.
                return bool((self._match_blocks(row) > 1).any()) and not self._is_company(row, column_name)
        sums = self._prefix_sums
        counts = np.arange(1, min(row - self._block_start, _MAX_SUMMED_ROWS) + 1)
        counts = counts[self._mark_sums(row, sums[row] - sums[row - counts], counts)]
        if sign is _Sign.LAYOUT:
            return any(len(self._names[row - count : row].unique()) == 1 for count in counts[counts > 1][:1])
        if len(counts) or len(self._match_blocks(row)):
            return True
        counts = np.arange(1, min(next_candidate_row - row, _MAX_SUMMED_ROWS))  # a subtotal above its rows
        return bool(self._mark_sums(row, sums[row + 1 + counts] - sums[row + 1], counts).any())

    def is_last_of_name(self, row: int) -> bool:
        """Return whether `row` is the last of several adjacent rows of one name, and the one above is no candidate."""
        if row == 0 or row - 1 in self._candidates or self._names[row] != self._names[row - 1]:
            return False
        return row + 1 == len(self._names) or bool(self._names[row + 1] != self._names[row])

    def _is_clear_subtotal(self, row: int) -> bool:
        """Return whether `row` is "Acme Total" below a row of Acme, or is the last of Acme and has "Subtotal"."""
        sign, column_name, subject = self._candidates[row]
        if sign is _Sign.SUBTOTAL:
            label = self._texts[column_name][row].as_py()
            return bool(re.match(_SUBTOTAL_PATTERN, label)) and self.is_last_of_name(row)
        is_below_subject = row > 0 and _to_key(subject) == _to_key(self._names[row - 1].as_py()) != ""
        return is_below_subject and not self._is_company(row, column_name)

    def _match_blocks(self, row: int) -> Float64Array:
        """Return the row count of each run of whole blocks that ends at `row` and sums to its amount."""
        blocks = np.append(0, np.arange(max(self._total_count - _MAX_SUMMED_ROWS, 0), self._total_count) + 1)
        sums = float(self._prefix_sums[row]) - self._excluded_sum - self._block_sums[blocks]
        counts = row - self._total_count - self._block_counts[blocks]
        return np.asarray(counts[self._mark_sums(row, sums, counts)])

    def _mark_sums(self, row: int, sums: Float64Array, row_counts: IntArray | Float64Array) -> BoolArray:
        """Mark the `sums`, each of `row_counts` amounts, that equal the amount of `row` but for their rounding."""
        amount = self._amounts[row]
        # Each amount is off by up to half a unit, and the errors of many amounts mostly cancel.
        unit_errors = np.minimum((row_counts + 1) / 2, 2 * np.sqrt(row_counts))
        tolerances = _CENT * unit_errors
        if self._is_integral:
            tolerances = np.minimum(unit_errors, _MAX_INTEGER_ERROR_FRACTION * abs(amount))
        is_equal = np.abs(sums - amount) <= tolerances + _FLOAT_ERROR_FRACTION * abs(amount)
        return np.asarray(is_equal & (row_counts > 0) & (amount != 0))

    def _sum_by_value(self, subjects: set[str]) -> dict[str, tuple[Float64Array, IntArray]]:
        """Return the sum and the number of the rows that have each subject as a value, wherever they are."""
        sums = {}
        for values in self._texts.values() if subjects else ():
            table = pa.table({"value": values, "amount": self._amounts})
            table = table.filter(pc.is_in(values, pa.array(subjects, values.type)))
            for group in table.group_by("value").aggregate([("amount", "sum"), ("amount", "count")]).to_pylist():
                sums[group["value"]] = np.array([group["amount_sum"]]), np.array([group["amount_count"]])
        return sums

    def _list_values(self, row: int) -> list[str]:
        return [values[row].as_py() for values in self._texts.values()] if 0 <= row < len(self._amounts) else []

    def _is_beside_subject(self, row: int, subject: str) -> bool:
        neighbors = self._list_values(row - 1) + self._list_values(row + 1)
        return _to_key(subject) in set(map(_to_key, neighbors)) - {""}

    def _is_company(self, row: int, label_column: Hashable) -> bool:
        """Return whether the label has a legal form, or its row has as many details as the row above."""
        filled_count, filled_count_above = (sum(map(bool, self._list_values(index))) for index in (row, row - 1))
        return has_legal_form(self._texts[label_column][row].as_py()) or 1 < filled_count_above <= filled_count

    def _is_footer(self, is_total: BoolArray) -> bool:
        """Return whether the last row is the total of an export from which rows were removed afterwards."""
        magnitudes = np.abs(self._amounts)
        word_count = sum(any(map(str.isalpha, value)) for value in self._list_values(len(magnitudes) - 1))
        return word_count == 1 and bool(magnitudes[-1] > magnitudes[:-1][~is_total[:-1]].max(initial=0))
