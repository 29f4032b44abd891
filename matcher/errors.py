"""The exception for errors that a user can correct, its messages, and the argument checks that raise it.

The library names Python parameters. The command renders the same messages with its flags.
"""

import difflib
import functools
import inspect
import numbers
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple, Self, TypeVar, cast


class Parameter(NamedTuple):
    """A reference to a Python keyword inside a message, with the value to pass if there is one."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return f"`{self.name}`" if self.value is None else f"`{self.name}={self.value!r}`"


class Message(str):
    """A string that keeps its `Parameter` references: `Message("Choose a column with ", Parameter("name"), ".")`.

    String operations return a plain `str`, so combine messages by nesting them or with `join_messages`.
    """

    parts: tuple[str | Parameter, ...]

    def __new__(cls, *parts: str | Parameter) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = tuple(leaf for part in parts for leaf in (part.parts if isinstance(part, Message) else [part]))
        return message

    def render(self, format_parameter: Callable[[Parameter], str]) -> str:
        """Return the text with each parameter written by `format_parameter`."""
        return "".join(format_parameter(part) if isinstance(part, Parameter) else part for part in self.parts)

    def map_parameters(self, convert: Callable[[Parameter], Parameter]) -> "Message":
        """Return the message with each parameter replaced, as when `sheet` is `ref_sheet` for the caller."""
        return Message(*(convert(part) if isinstance(part, Parameter) else part for part in self.parts))


class Diagnostic(Message):
    """A note that a user cannot act on. It is in the summary, but the command does not print it."""


def join_messages(messages: Iterable[str], separator: str = " ") -> Message:
    """Like `separator.join(messages)`, but keeps the parameter references."""
    return Message(*[part for message in messages for part in (separator, message)][1:])


class MatcherError(ValueError):
    """Invalid input or settings. Takes the parts of a `Message`.

    Attributes:
        message: A sentence that names the cause.
    """

    def __init__(self, *parts: str | Parameter) -> None:
        self.message = Message(*parts)
        super().__init__(self.message)


MIN_THRESHOLD = 0.01  # pairs that score less are not stored


def validate_choice(parameter: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise MatcherError(Parameter(parameter), f" must be one of {', '.join(choices)}; got {value!r}.")


def validate_positive_int(parameter: str, value: Any, maximum: int | None = None) -> None:
    """Accept None, or an integer from 1 to `maximum`."""
    if value is None:
        return
    if not isinstance(value, numbers.Integral) or int(value) < 1 or (maximum is not None and int(value) > maximum):
        upper_bound = "" if maximum is None else f" and at most {maximum:,}"
        raise MatcherError(Parameter(parameter), f" must be an integer of at least 1{upper_bound}; got {value!r}.")


def validate_threshold(threshold: Any) -> float:
    """Return `threshold`, a probability, as a float."""
    if not (isinstance(threshold, numbers.Real) and MIN_THRESHOLD <= float(threshold) <= 1):
        raise MatcherError(Parameter("threshold"), f" must be a number from {MIN_THRESHOLD} to 1; got {threshold!r}.")
    return float(threshold)


def validate_fraction(parameter: str, value: Any) -> None:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
        raise MatcherError(Parameter(parameter), f" must be a fraction from 0 to 1; got {value!r}.")


def validate_decimal_mark(decimal: Any) -> None:
    if decimal not in (None, ".", ","):
        raise MatcherError(Parameter("decimal"), f" must be '.' or ','; got {decimal!r}.")


def validate_keywords(keywords: Iterable[str], valid_keywords: Collection[str]) -> None:
    """Reject unknown `keywords`, and suggest the closest valid one for each."""
    messages = []
    for keyword in keywords:
        if keyword not in valid_keywords:
            closest = difflib.get_close_matches(keyword, valid_keywords, n=1)
            hint = f"Did you mean {closest[0]!r}?" if closest else f"Use one of {', '.join(sorted(valid_keywords))}."
            messages.append(f"Unknown keyword {keyword!r}. {hint}")
    if messages:
        raise MatcherError(join_messages(messages))


Function = TypeVar("Function", bound=Callable[..., Any])


def check_keywords(function: Function) -> Function:
    """Make `function` raise MatcherError, with a suggestion, for a keyword that it does not take."""
    valid_keywords = inspect.signature(function).parameters.keys() - {"self"}

    @functools.wraps(function)
    def call_checked(*arguments: Any, **keywords: Any) -> Any:
        validate_keywords(keywords, valid_keywords)
        return function(*arguments, **keywords)

    return cast(Function, call_checked)


def validate_all(*checks: Callable[[], object]) -> None:
    """Run every check, and report all their errors in one `MatcherError`."""
    messages = []
    for check in checks:
        try:
            check()
        except MatcherError as error:
            messages.append(error.message)
    if messages:
        raise MatcherError(join_messages(messages))
