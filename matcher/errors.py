"""The exception for errors that a user can correct, and messages that refer to parameters.

The library names Python parameters. The command renders the same messages with its flags.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self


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
