"""Ask a language model about uncertain pairs, and turn its answers into judgments.

`judge_pairs` drops the pairs that the judgments table already covers, mixes control pairs with known answers into the
rest, and sends them in batches (`client`). Each raw answer becomes a row of the table as it arrives (`table`). The
error rates on the control pairs then give every answer its probability (`calibration`):

    left_name        right_name         probability  answer     model  expected
    Norvale Plastcs  Norvale Plastics   0.9          same       m
    Harrow Fund II   Harrow Fund III                 different  m      different
"""

import itertools
import logging
import random
import threading
from collections.abc import Iterator
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

import pandas as pd

from matcher.api.judge.calibration import Row, describe_calibration, load_control_pairs
from matcher.api.judge.client import JudgeClient, JudgeError, UnusableResponseError
from matcher.api.judge.table import JudgmentsTable, read_rows
from matcher.errors import MatcherError, Message, Parameter, join_messages, validate_positive_int
from matcher.io.input_table import TableOrPath
from matcher.io.tables.formatting import format_count
from matcher.runtime.parallel import open_progress_bar

__all__ = ["DEFAULT_LIMIT", "JudgeError", "JudgeResult", "judge_pairs"]

DEFAULT_LIMIT = 1000  # bounds the cost of a run on a hosted endpoint
_BATCH_SIZE = 10  # pairs; they share the cost of the instructions, and a small model still keeps their ids apart
_CONCURRENT_REQUEST_COUNT = 4  # the default number of slots of llama.cpp's server
_MAX_CONSECUTIVE_UNUSABLE_RESPONSES = 5  # a few are chance; more mean that the model cannot follow the format

_logger = logging.getLogger("matcher.review")  # which even a quiet run prints


class JudgeResult(NamedTuple):
    judgments: pd.DataFrame
    messages: list[str]


def judge_pairs(
    pairs: pd.DataFrame,
    *,
    endpoint: str,
    model: str,
    limit: int | None = None,
    judgments: TableOrPath | None = None,
    progress: bool = True,
) -> JudgeResult:
    """Ask `model` about the first `limit` of `pairs` that have no judgment yet.

    Args:
        pairs: In review order. Every column is sent: `left_name`, `right_name` and each side's compared values.
        endpoint: The base URL of an OpenAI-compatible API.
        model: The model's name at `endpoint`.
        limit: The maximum number of new pairs, or None for DEFAULT_LIMIT. Control pairs are additional.
        judgments: The earlier judgments. A path need not exist, and is rewritten as answers arrive.
        progress: Whether to show a progress bar on a terminal or in a notebook.

    Returns:
        The earlier and the new judgments, and messages on the tokens used and the model's error rates.

    Raises:
        JudgeError: The endpoint failed, or has never given a usable answer. The answers so far are saved first.
        MatcherError: An argument is invalid, or `judgments` cannot be read or written.
    """
    validate_positive_int("judge_limit", limit)
    client = JudgeClient(endpoint, model)
    table = JudgmentsTable(judgments, model)
    new_pairs = table.select_new_pairs(read_rows(pairs))
    asked_pairs = new_pairs[: limit or DEFAULT_LIMIT]
    controls = table.select_new_pairs(load_control_pairs()) if asked_pairs or table.list_answers() else []
    messages: list[str] = []
    if asked_pairs or controls:
        counts = f"{format_count(len(asked_pairs), 'pair')} and {format_count(len(controls), 'control pair')}"
        _logger.warning("Sending %s to %s, for the model %s.", counts, client.host, model)
        if table.path is None:
            _logger.warning(
                Message("The answers are not saved to a file; give a path as ", Parameter("judgments"), ".")
            )
        messages += _collect_answers(client, table, list(_build_batches(asked_pairs, controls)), progress)
    else:
        messages.append("No pair is new to the judge, so nothing was sent.")
    if skipped_count := len(new_pairs) - len(asked_pairs):
        skipped = format_count(skipped_count, "more uncertain pair")
        messages.append(Message(f"Did not ask about {skipped}; run again, or raise ", Parameter("judge_limit"), "."))
    table.save_changes()
    if answers := table.list_answers():
        messages.append(describe_calibration(answers))
    return JudgeResult(table.build_frame(), messages)


def _build_batches(pairs: list[Row], controls: list[Row]) -> Iterator[list[Row]]:
    """Alternate pairs and controls, so that both have the same context and an interrupted run has some of each."""
    rows = [row for both in itertools.zip_longest(pairs, controls) for row in both if row is not None]
    for start in range(0, len(rows), _BATCH_SIZE):
        batch = rows[start : start + _BATCH_SIZE]
        random.Random(start).shuffle(batch)  # A model that answers by position must not pass the controls.
        yield batch


def _collect_answers(client: JudgeClient, table: JudgmentsTable, batches: list[list[Row]], progress: bool) -> list[str]:
    """Send `batches`, and save the answers to `table`. After a failure, wait for the requests that are in flight."""
    is_stopped = threading.Event()

    def submit_batch(batch: list[Row]) -> tuple[int, MatcherError | None]:
        try:
            if not is_stopped.is_set():
                table.add_answers(client.request_answers(batch))
        except JudgeError as error:
            if not isinstance(error, UnusableResponseError):
                is_stopped.set()
            return len(batch), error
        return len(batch), None

    pair_count, earlier_count = sum(map(len, batches)), len(table.list_answers())
    errors: list[MatcherError] = []
    unusable_streak = 0
    # Unlike an executor's threads, these are daemons, so Ctrl-C does not wait for a slow request.
    with (
        ThreadPool(_CONCURRENT_REQUEST_COUNT) as pool,
        open_progress_bar("judge", pair_count, progress) as add_progress,
    ):
        try:
            for batch_size, error in pool.imap_unordered(submit_batch, batches):
                table.save_changes()
                add_progress(batch_size)
                errors += [error] if error else []
                unusable_streak = unusable_streak + 1 if error else 0
                if unusable_streak >= _MAX_CONSECUTIVE_UNUSABLE_RESPONSES:
                    is_stopped.set()
        finally:
            is_stopped.set()
            table.save_changes()

    answered_count = len(table.list_answers()) - earlier_count
    messages = [
        *dict.fromkeys(error.message for error in errors),
        f"The judge answered {answered_count:,} of {format_count(pair_count, 'pair')}, {client.describe_usage()}.",
    ]
    if answered_count < pair_count:
        messages.append("Another run with the same judgments asks only about the rest.")
    if not table.list_answers() or not all(isinstance(error, UnusableResponseError) for error in errors):
        failure = JudgeError(join_messages(messages))
        failure.judgments = table.build_frame()
        raise failure
    return messages
