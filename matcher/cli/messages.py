"""What a command prints: the library's messages with flags in place of parameters, and the closing summary."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from matcher.errors import Message, Parameter
from matcher.io.tables.formatting import format_count, replace_control_characters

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


_MAX_NAME_LENGTH = 70
_LARGEST_COUNT = 5


def format_dedupe_summary(summary: dict[str, Any]) -> Iterator[str]:
    blank_suffix = f" ({summary['blank_rows']:,} with no name)" if summary["blank_rows"] else ""
    yield (
        f"{format_count(summary['rows'], 'row')}{blank_suffix} in {format_count(summary['clusters'], 'cluster')}, "
        f"{summary['clusters_with_duplicates']:,} of them with duplicates."
    )
    if "groups" in summary:
        yield f"The clusters form {format_count(summary['groups'], 'corporate group')}."
    if "amounts" in summary:
        for amounts in summary["amounts"].get("currencies", [summary["amounts"]]):
            yield from _format_amount_summary(amounts)
    elif summary["largest_clusters"]:
        yield "Largest clusters:"
        for cluster in summary["largest_clusters"]:
            name = replace_control_characters(cluster["canonical_name"][:_MAX_NAME_LENGTH])
            yield f"{cluster['cluster_size']:>9,}  {name}"
    if "changes" in summary:
        yield f"Changes: {', '.join(f'{count:,} {change}' for change, count in summary['changes'].items())}."
    yield from _format_review_summary(summary)


def format_link_summary(summary: dict[str, Any]) -> Iterator[str]:
    yield (
        f"{format_count(summary['rows'], 'row')} against {summary['reference_rows']:,}: "
        f"{summary['match']:,} matched, {summary['ambiguous']:,} ambiguous, {summary['none']:,} with no match."
    )
    if "group" in summary:
        yield f"{summary['group']:,} more matched only a corporate group."
    yield from _format_review_summary(summary)


def _format_amount_summary(amounts: dict[str, Any]) -> Iterator[str]:
    total = f"{Decimal(amounts['total']):,f}"
    currency = f" ({amounts['currency']})" if amounts["currency"] else ""
    yield f"Total of {amounts['column']!r}{currency}: {total}."
    for title, key in (("Largest companies:", "largest"), ("Largest groups:", "largest_groups")):
        if entries := amounts.get(key, [])[:_LARGEST_COUNT]:
            yield title
        for entry in entries:
            name = replace_control_characters(entry["name"][:_MAX_NAME_LENGTH])
            yield f"{Decimal(entry['total']):>{len(total) + 3},f}  {name}"


def _format_review_summary(summary: dict[str, Any]) -> Iterator[str]:
    if counts := summary.get("decisions"):
        absent_suffix = f"; {counts['absent']:,} more about absent rows" if counts["absent"] else ""
        yield f"Decisions: {counts['yes']:,} yes, {counts['no']:,} no{absent_suffix}."
    if counts := summary.get("review"):
        is_truncated = counts["doubtful"] > counts["written"]
        suffix = f", of {counts['doubtful']:,} uncertain (--review-limit writes more)" if is_truncated else ""
        yield f"To review: {format_count(counts['written'], 'pair')}{suffix}."
