"""The command line: a thin layer over the Python API. Heavy libraries are imported only when a command runs."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

import click

from matcher.cli.commands import commands
from matcher.cli.messages import print_logged_warnings, render_message
from matcher.errors import MatcherError

EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_SIGNAL_BASE = 128
EXIT_BROKEN_PIPE = 141
_GC_ALLOCATION_THRESHOLD = 1_000_000


def run_command(arguments: Sequence[str], group: click.Group = commands) -> int:
    """Run one command of `group` and return its exit status. An error that the user can correct is one line."""
    try:
        with print_logged_warnings(), group.make_context("matcher", list(arguments) or ["--help"]) as context:
            group.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as exit_request:
        return exit_request.exit_code
    except click.ClickException as error:
        return _report_error(" ".join(error.format_message().split()), EXIT_USAGE)
    except MatcherError as error:
        return _report_error(error.message, EXIT_FAILURE)
    except MemoryError:
        message = "There is not enough memory for this list; close other programs, or split the list."
        return _report_error(message, EXIT_FAILURE)
    except KeyboardInterrupt as interrupt:
        signal_number = interrupt.args[0] if interrupt.args else signal.SIGINT
        return _report_error("Interrupted; no file is left partially written.", EXIT_SIGNAL_BASE + signal_number)
    except BrokenPipeError:
        return EXIT_BROKEN_PIPE
    return 0


def _report_error(message: str, exit_status: int) -> int:
    click.echo(f"Error: {render_message(message)}", err=True)
    return exit_status


def _raise_interrupt(signal_number: int, _frame: object) -> None:
    """Unwind the stack as Ctrl-C does, so that temporary files are deleted."""
    raise KeyboardInterrupt(signal_number)


def main() -> None:
    """Configure the process for one command, run it, and exit with its status."""
    # No stage multiplies dense matrices, and starting OpenBLAS's threads takes time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # With one allocator for Arrow and NumPy, each reuses the memory that the other has freed.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Imports create many objects and little garbage; by default the collector would traverse them repeatedly.
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Escape characters that the console's code page lacks.
            stream.reconfigure(errors="backslashreplace")
    for signal_number in {signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)}:
        if signal.getsignal(signal_number) is signal.SIG_DFL:  # nohup ignores SIGHUP
            signal.signal(signal_number, _raise_interrupt)
    # This handler runs after those that the command registers. It skips the interpreter's teardown, which would free
    # every module, and would flush a broken pipe and print another error. All output is flushed as it is written.
    exit_status = EXIT_FAILURE
    atexit.register(lambda: os._exit(exit_status))
    exit_status = run_command(sys.argv[1:])
    sys.exit(exit_status)
