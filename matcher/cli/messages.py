"""Render the library's errors, notes and warnings with command-line flags in place of Python parameters."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from matcher.errors import Message, Parameter

REFERENCE_PREFIX = "ref_"
DECISIONS_PREFIX = "decisions_"
PREVIOUS_PREFIX = "previous_"
PARENTS_PREFIX = "parents_"
_READER_PREFIXES = (REFERENCE_PREFIX, DECISIONS_PREFIX, PREVIOUS_PREFIX, PARENTS_PREFIX)


def format_flag(parameter: Parameter) -> str:
    """Return, for example, --header-line, --level site, --no-header or --ref-no-header."""
    prefix = next(filter(parameter.name.startswith, _READER_PREFIXES), "")
    negation = "no_" if parameter.value is False else ""
    flag = f"--{prefix}{negation}{parameter.name.removeprefix(prefix)}".replace("_", "-")
    return flag if parameter.value is None or isinstance(parameter.value, bool) else f"{flag} {parameter.value}"


def render_message(message: str) -> str:
    return Message(message).render(format_flag)


def add_parameter_prefix(message: str, prefix: str) -> Message:
    """Rename a reader's parameters for one input: `sheet` is `ref_sheet` for the reference."""
    return Message(message).map_parameters(lambda parameter: parameter._replace(name=prefix + parameter.name))


class _FlagFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return render_message(record.msg) if isinstance(record.msg, Message) else super().format(record)


@contextmanager
def print_logged_warnings() -> Iterator[None]:
    """Print the library's warnings to standard error during the block, and then restore the logger."""
    logger = logging.getLogger("matcher")
    original_level = logger.level
    handler = logging.StreamHandler()
    handler.setFormatter(_FlagFormatter())
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(original_level)


def disable_status_warnings() -> None:
    """Implement --quiet, which still prints warnings about decisions and the previous result."""
    logging.getLogger("matcher").setLevel(logging.ERROR)
    logging.getLogger("matcher.review").setLevel(logging.WARNING)
