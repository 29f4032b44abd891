"""Find a column by its name, classify column names by pattern, or infer which column has the company names."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum, auto
from typing import Any

import pandas as pd
import pyarrow.compute as pc

from matcher.errors import MatcherError, Parameter
from matcher.io.tables.conversion import NON_TEXT_DTYPE_KINDS, to_strings

_COMPANY_WORDS = (
    "company|companies|vendor|supplier|customer|client|organi[sz]ation|org|business|firm|payee|employer|account"
    "|counterparty|merchant|manufacturer|creditor|debtor|issuer|assignee|applicant|contractor|partner|businesspartner"
    "|firma|firmen|unternehmens?|lieferant(?:en)?|kreditor(?:en)?|kunden?|societe|entreprise|fournisseur|empresa"
    "|proveedor|fornecedor|cliente|azienda|fornitore|bedrijfs?|leveranciers?|dostawca|kontrahent|компания|организация"
    "|grantee|recipient|beneficiary|dodavatel|leverantor|leverandør|toimittaja|furnizor"
    "|公司|企业|供应商|会社|企業|取引先"
)
_NAME_WORDS = "names?|nm|naam|nom|nombre|nome|nazwa|nazev|namn|navn|название|наименование|名称|名"
_COMPANY_NAME_PATTERN = re.compile(
    f"(?:(?:{_COMPANY_WORDS})(?:legal|full)?|legal|(?:legal)?entity|registered)(?:{_NAME_WORDS})1?"
    f"|(?:{_NAME_WORDS})(?:of|of?the|d[aeiou]l?|dela)?(?:{_COMPANY_WORDS})"
    "|raisonsociale|razonsocial|razaosocial|ragionesociale|nazwafirmy"
)
_NAME_PATTERN = re.compile(f"(?:{_NAME_WORDS})1?")
_COMPANY_PATTERN = re.compile(_COMPANY_WORDS)
_ATTRIBUTE_PATTERN = re.compile(
    r"(city|town|country|state|region|street|address|postcode|zip|e?mail|phone|website|url|currency|status|notes?)\d?"
    r"|location|type|category|description|amount|spend|total|date|ort|stadt|plz|land|strasse|adresse|ville|pays|ciudad|pais"
    r"|(contact|first|last|city|country)(name|person)?"
)
_RESULT_COLUMN_PATTERN = re.compile(
    r"(input_)?(cluster_(id|size)|canonical_name|match_\w+|cosine|(left|right)_(row|name|id)|ref_.*)(_\d+)?"
)
_KEY_PATTERN = re.compile(f"(?:{_COMPANY_WORDS}|tax|vat|record|row)?(?:id|key|code|no|nr|num|number|nummer|ref|index)")
_IDENTIFIER_PATTERN = re.compile(
    r"(?:\b|_)(?:id|key|code|no|nr|num|number|ref|year|zip|postcode|plz|phone|fax)\W*$|nummer$|#"
)
# Only the most frequent forms: a match is evidence of a company's name, and a miss is no evidence.
_LEGAL_FORM_PATTERN = re.compile(
    r"\w[ ,]+(inc|ltd|limited|llc|llp|plc|corp|corporation|gmbh|ag|s\.?a|s\.?r\.?l|s\.?p\.?a|b\.?v|ltda|sarl|pty)\.?$",
    re.IGNORECASE,
)
_MAX_CLASSIFIED_LENGTH = 100


class ColumnRole(Enum):
    COMPANY_NAME = auto()  # Vendor Name
    NAME = auto()  # Name
    COMPANY = auto()  # Vendor
    ATTRIBUTE = auto()  # City
    KEY = auto()  # Vendor No
    OTHER = auto()


def normalize_column_name(column_name: object) -> str:
    """Apply NFKC and case folding, remove byte order marks, and collapse whitespace."""
    return " ".join(unicodedata.normalize("NFKC", str(column_name)).replace("\ufeff", "").casefold().split())


def to_snake_case(column_name: object) -> str:
    return normalize_column_name(column_name).replace(" ", "_")


def to_column_key(column_name: object) -> str:
    """Return a key that is equal for `Vendor ID`, `vendor_id` and `VendorId`."""
    return to_snake_case(column_name).replace("_", "")


def find_column_indices(column_names: Iterable[Hashable], requested: Hashable) -> list[int]:
    """Return the indices of the columns named `requested`: exactly, or else in any case, or else in any spacing."""
    column_names = list(column_names)
    normalizers: tuple[Callable[[Hashable], object], ...] = (lambda name: name, normalize_column_name, to_column_key)
    for normalize in normalizers:
        if indices := [index for index, name in enumerate(column_names) if normalize(name) == normalize(requested)]:
            return indices
    return []


def classify_column_name(column_name: object) -> ColumnRole:
    decomposed = unicodedata.normalize("NFKD", str(column_name)[:_MAX_CLASSIFIED_LENGTH].casefold())
    alphanumerics = "".join(filter(str.isalnum, decomposed))
    if _COMPANY_NAME_PATTERN.fullmatch(alphanumerics):
        return ColumnRole.COMPANY_NAME
    if _NAME_PATTERN.fullmatch(alphanumerics):
        return ColumnRole.NAME
    if _COMPANY_PATTERN.fullmatch(alphanumerics):
        return ColumnRole.COMPANY
    if _KEY_PATTERN.fullmatch(alphanumerics):
        return ColumnRole.KEY
    return ColumnRole.ATTRIBUTE if _ATTRIBUTE_PATTERN.fullmatch(alphanumerics) else ColumnRole.OTHER


def is_identifier_column(column_name: object) -> bool:
    """Return whether, by its name, a column has keys or names, so that its numbers are not quantities."""
    role = classify_column_name(column_name)
    has_key_suffix = bool(_IDENTIFIER_PATTERN.search(normalize_column_name(column_name)))
    return has_key_suffix or role not in (ColumnRole.ATTRIBUTE, ColumnRole.OTHER)


def has_legal_form(value: str) -> bool:
    return bool(_LEGAL_FORM_PATTERN.search(value.strip()[-_MAX_CLASSIFIED_LENGTH:]))


def is_result_column(column_name: object) -> bool:
    """Return whether a previous run added this column."""
    return bool(_RESULT_COLUMN_PATTERN.fullmatch(normalize_column_name(column_name)))


def is_code(value: str) -> bool:
    """Return whether `value` is a number, a date or a key such as V-0012, rather than a company or column name."""
    has_digit = any(map(str.isdigit, value))
    return not any(map(str.isalpha, value)) or (has_digit and " " not in value.strip())


SAMPLE_ROW_COUNT = 2000
_MAX_LISTED_COLUMNS = 20
_MAX_LISTED_NAME_LENGTH = 60
_MIN_SUGGESTION_SIMILARITY = 0.7


def find_column(frame: pd.DataFrame, requested: Hashable, parameter: str = "name", table_name: str = "") -> Hashable:
    """Return the column name that equals `requested`, or else that differs only in case, spaces and underscores.

    Raises:
        MatcherError: No column or several columns match. The message names the keyword `parameter` and `table_name`.
    """
    column_names = frame.columns.tolist()
    matches = [column_names[index] for index in find_column_indices(column_names, requested)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise MatcherError(
            Parameter(parameter),
            f" {requested!r} matches {len(matches)} columns ({format_column_names(matches)}): rename all but one.",
        )
    hint = _suggest_column(normalize_column_name(requested), column_names)
    location = table_name and f" in the {table_name}"
    raise MatcherError(f"There is no column {requested!r} for ", Parameter(parameter), f"{location}; {hint}")


def find_id_column(frame: pd.DataFrame, requested: Hashable | None, parameter: str = "id") -> Hashable | None:
    """Like `find_column`, but returns None if `requested` is None."""
    return None if requested is None else find_column(frame, requested, parameter)


def find_name_column(frame: pd.DataFrame, requested: Hashable | None = None, parameter: str = "name") -> Hashable:
    """Return the column of company names: `requested`, or else the only candidate.

    Raises:
        MatcherError: The column is missing or ambiguous. The message names the keyword `parameter`.
    """
    if requested is not None:
        return find_column(frame, requested, parameter)
    column_names = frame.columns.tolist()
    if not column_names:
        raise MatcherError("The table has no columns.")
    indices = [0] if len(column_names) == 1 else _find_name_candidates(frame)
    if len(indices) == 1:
        return find_column(frame, column_names[indices[0]], parameter)
    candidates = format_column_names([column_names[index] for index in indices] or column_names)
    raise MatcherError("Specify the column of company names with ", Parameter(parameter), f": {candidates}.")


def _suggest_column(normalized: str, column_names: Sequence[Hashable]) -> str:
    originals = {normalize_column_name(name): name for name in column_names}
    similar = difflib.get_close_matches(normalized, originals, n=1, cutoff=_MIN_SUGGESTION_SIMILARITY)
    similar = similar or [name for name in originals if normalized and normalized in name]
    if len(similar) == 1:
        return f"did you mean {originals[similar[0]]!r}?"
    return f"the columns are {format_column_names(column_names) or 'none'}."


def _find_name_candidates(frame: pd.DataFrame) -> list[int]:
    """Return the indices of the columns that may contain the company names."""
    roles = {
        index: classify_column_name(name) for index, name in enumerate(frame.columns) if not is_result_column(name)
    }

    def select_by_role(*requested_roles: ColumnRole) -> list[int]:
        return [index for index, role in roles.items() if role in requested_roles]

    def select_text_columns(indices: Iterable[int]) -> list[int]:
        return [index for index in indices if _is_mostly_text(frame.iloc[:SAMPLE_ROW_COUNT, index])]

    if select_by_role(ColumnRole.COMPANY_NAME):
        candidates = select_by_role(ColumnRole.COMPANY_NAME, ColumnRole.NAME)
    else:
        # "Vendor" is a number in SAP, and "Name" next to "Company" is a person in a CRM.
        candidates = sorted(select_by_role(ColumnRole.NAME) + select_text_columns(select_by_role(ColumnRole.COMPANY)))
    if candidates:
        return candidates if len(candidates) == 1 else select_text_columns(candidates) or candidates
    candidates = select_text_columns(select_by_role(ColumnRole.OTHER))
    # "Location Name" beside "Location City".
    unexplained = [index for index in candidates if not _ends_with_attribute(frame.columns[index])]
    return unexplained or candidates or select_by_role(ColumnRole.COMPANY)


def _ends_with_attribute(column_name: Hashable) -> bool:
    last_word = normalize_column_name(column_name).replace("_", " ").rpartition(" ")[2]
    return classify_column_name(last_word) is ColumnRole.ATTRIBUTE


def _is_mostly_text(column: "pd.Series[Any]") -> bool:
    if column.dtype.kind in NON_TEXT_DTYPE_KINDS:
        return False
    strings = to_strings(column)
    values = strings.filter(pc.not_equal(strings, "")).to_pylist()
    return 2 * sum(map(is_code, values)) < len(values)


def format_column_names(column_names: Sequence[Hashable]) -> str:
    omitted_count = len(column_names) - _MAX_LISTED_COLUMNS
    listed = ", ".join(repr(name)[:_MAX_LISTED_NAME_LENGTH] for name in column_names[:_MAX_LISTED_COLUMNS])
    return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed
