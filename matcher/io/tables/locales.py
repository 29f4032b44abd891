"""Currency symbols and month names, from the Unicode CLDR through Babel."""

import functools
import re
import unicodedata
from collections.abc import Iterable

# Loading every CLDR locale takes seconds, so symbols and month names are read from these.
_LOCALES = (
    "en_US", "en_GB", "en_CA", "en_AU", "en_IN", "en_ZA", "en_NG", "en_KE", "en_PK", "de_DE", "de_CH", "fr_FR", "fr_CA",
    "es_ES", "es_MX", "es_PE", "pt_BR", "pt_PT", "it_IT", "nl_NL", "sv_SE", "da_DK", "nb_NO", "fi_FI", "is_IS", "pl_PL",
    "cs_CZ", "sk_SK", "hu_HU", "ro_RO", "bg_BG", "hr_HR", "sl_SI", "sr_RS", "lt_LT", "lv_LV", "et_EE", "el_GR", "tr_TR",
    "ru_RU", "uk_UA", "kk_KZ", "he_IL", "ar_AE", "ar_SA", "ar_EG", "id_ID", "ms_MY", "th_TH", "vi_VN", "ja_JP", "zh_CN",
    "ko_KR",
)  # fmt: skip
# Common in exports, but not among the English symbols of CLDR.
_INFORMAL_SYMBOLS = {
    "c$": {"CAD"},
    "s$": {"SGD"},
    "rs": {"INR", "PKR", "LKR", "NPR"},
    "fr": {"CHF"},
    "zł": {"PLN"},
    "kč": {"CZK"},
    "kr": {"SEK", "NOK", "DKK", "ISK"},
    "ft": {"HUF"},
    "dollar": {"USD"},
    "pound": {"GBP"},
    "yen": {"JPY"},
    "sterling": {"GBP"},
    "lei": {"RON"},
    "tl": {"TRY"},
    "rmb": {"CNY"},
    "руб": {"RUB"},
    "грн": {"UAH"},
    "euro": {"EUR"},
    "euros": {"EUR"},
    "円": {"JPY"},
    "元": {"CNY", "TWD"},
    "원": {"KRW"},
}


def _fold_text(text: str) -> str:
    return re.sub(r"[.\s\u200f]", "", unicodedata.normalize("NFKC", text).casefold())


@functools.cache
def _load_currency_words() -> dict[str, set[str]]:
    """Map each informal symbol, and each English name such as "US Dollar", to its codes."""
    from babel import Locale

    names = {_fold_text(name): {code} for code, name in Locale("en").currencies.items() if " " in name}
    return names | {f"{name}s": codes for name, codes in names.items()} | _INFORMAL_SYMBOLS


def is_currency_label(text: str) -> bool:
    """Return whether `text` alone is evidently a currency: "USD", "usd", "R$" or "Euro", but not "R" or "Bob"."""
    from babel.numbers import list_currencies

    is_code = (text.isupper() or text.islower()) and text.upper() in list_currencies()
    has_sign = not any(map(str.isdigit, text)) and any(unicodedata.category(character) == "Sc" for character in text)
    return is_code or _fold_text(text) in _load_currency_words() or (has_sign and bool(find_currencies(text)))


def is_dollar(code: str) -> bool:
    """Return whether the currency with an ISO 4217 `code` is written "$" in its own country."""
    from babel.numbers import get_currency_name

    return bool(re.search("Dollar|Peso|Real", get_currency_name(code, locale="en")))


@functools.cache
def find_currencies(unit: str) -> frozenset[str]:
    """Return the ISO 4217 codes that `unit` can mean: none if it is not a currency, several for "kr".

    A symbol that English uses has only its English meaning, so "$" is USD.
    """
    from babel import Locale
    from babel.numbers import list_currencies

    symbol = _fold_text(unit)
    words = re.findall(r"[A-Z]{3}|[^A-Z\s]+", unit)
    if len(words) == 2 and any(unicodedata.category(word[0]) == "Sc" and len(word) == 1 for word in words):
        symbol = max(words, key=len).casefold()  # "USD $"
    if symbol.upper() in list_currencies():
        return frozenset([symbol.upper()])
    if symbol in _load_currency_words():
        return frozenset(_load_currency_words()[symbol])
    for identifiers in (_LOCALES[:1], _LOCALES):
        symbols = (item for identifier in identifiers for item in Locale.parse(identifier).currency_symbols.items())
        if codes := frozenset(code for code, text in symbols if _fold_text(text) == symbol):
            return codes
    # An unlisted currency sign is its own code.
    return frozenset([unit] if len(unit) == 1 and unicodedata.category(unit) == "Sc" else [])


def find_month_numbers(words: Iterable[str]) -> dict[str, int]:
    """Map those of `words` that are month names to 1 to 12, in the language that has the most of them.

    One language is used because "listopad" is November in Polish and October in Croatian.
    """
    from babel import Locale

    folded_words = {word: _fold_text(word) for word in words}
    best_numbers: dict[str, int] = {}
    for identifier in _LOCALES:
        if len(best_numbers) == len(folded_words):
            break
        months = Locale.parse(identifier).months
        names = [
            (_fold_text(name), number)
            for context in ("format", "stand-alone")
            for width in ("wide", "abbreviated")
            for number, name in months[context][width].items()
        ]
        numbers = {}
        for word, folded in folded_words.items():
            matches = {
                number for name, number in names if name == folded or (len(folded) > 2 and name.startswith(folded))
            }
            if len(matches) == 1:
                numbers[word] = matches.pop()
        if len(numbers) > len(best_numbers):
            best_numbers = numbers
    return best_numbers
