"""Output destinations: files that are replaced atomically and together, a device, or standard output."""

import io
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO, Self

from matcher.errors import MatcherError

_MAX_TEMPORARY_STEM_LENGTH = 40


class OutputLockedError(MatcherError):
    """Another program has locked an output file. The message names the file that has the complete result."""


def build_temporary_path(file: Path) -> Path:
    return file.with_name(f".{file.name[:_MAX_TEMPORARY_STEM_LENGTH]}.{secrets.token_hex(4)}.part")


@contextmanager
def translate_os_errors(destination: object) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # Not a failure: the consumer stopped reading, as `head` does.
        raise
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        reason = "its directory does not exist" if is_missing else error.strerror or str(error)
        raise MatcherError(f"Cannot write {destination}: {reason[:1].lower()}{reason[1:]}.") from error


class OutputTransaction:
    """Files are written under temporary names and renamed by `commit_files`. Leaving the block deletes the rest."""

    def __init__(self) -> None:
        self._temporary_paths: dict[Path, Path] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for temporary_path in self._temporary_paths.values():
            with suppress(OSError):
                temporary_path.unlink()

    @contextmanager
    def open_file(self, file: Path) -> Iterator[BinaryIO]:
        """Yield a stream whose content replaces `file`, which is not a symlink, on commit."""
        temporary_path = self._temporary_paths[file] = build_temporary_path(file)
        with temporary_path.open("xb") as stream:
            with suppress(OSError):  # Preserve permissions. Some network drives have none.
                shutil.copymode(file, temporary_path)
            yield stream

    def commit_files(self) -> None:
        """Rename every file.

        Raises:
            OutputLockedError: Some file was locked, and its content was saved under another name.
        """
        try:
            messages = self._rename_files()
        except KeyboardInterrupt:  # Stopping now would leave the outputs of two different runs.
            self._rename_files()
            raise
        if messages:
            raise OutputLockedError(" ".join(messages))

    def _rename_files(self) -> list[str]:
        messages = []
        for file, temporary_path in self._temporary_paths.items():
            with translate_os_errors(file):
                try:
                    if temporary_path.exists():
                        os.replace(temporary_path, file)
                except PermissionError:
                    fallback_path = _find_fallback_path(file)
                    os.rename(temporary_path, fallback_path)
                    messages.append(
                        f"{file.name} is open in another program, such as Excel, so the result is in {fallback_path}."
                    )
        return messages


def _find_fallback_path(file: Path) -> Path:
    suffix = "".join(file.suffixes[-2:]) if file.suffix.lower() == ".gz" else file.suffix
    candidates = (file.with_name(f"{file.name.removesuffix(suffix)} ({number}){suffix}") for number in count(2))
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))


OptionalPath = str | os.PathLike[str] | None


def to_file_path(path: OptionalPath) -> Path | None:
    """Return `path` as a Path, or None if it means a standard stream (None or `-`)."""
    return None if path is None or os.fspath(path) == "-" else Path(path).expanduser()


def is_special_file(path: Path) -> bool:
    """Return whether `path` is a device or a pipe, which is written to and never replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def validate_output_path(
    path: OptionalPath, *, inputs: Iterable[OptionalPath], outputs: Iterable[OptionalPath] = ()
) -> None:
    """Check that `path` can be written, so that a run fails before it does any work.

    Args:
        path: The output file. None or `-` is standard output.
        inputs: The run's input files.
        outputs: The run's other output files.

    Raises:
        MatcherError: `path` is not writable, is one of `inputs` or `outputs`, or is inside an input directory.
    """
    file = to_file_path(path)
    if file is None or is_special_file(file):
        return
    with translate_os_errors(file):
        if file.is_dir():
            raise MatcherError(f"Cannot write {file}: it is a directory.")
        for input_path in filter(None, inputs):
            if _is_same_file(file, input_path):
                raise MatcherError(f"Cannot write {file}: it is an input of this run; choose another name.")
            if any(_is_same_file(directory, input_path) for directory in _resolve_symlinks(file).parents):
                raise MatcherError(
                    f"Cannot write {file}: it is inside the input {input_path}; choose another directory."
                )
        if any(other and _resolve_symlinks(other) == _resolve_symlinks(file) for other in map(to_file_path, outputs)):
            raise MatcherError(f"Cannot write {file}: two outputs of this run have that name.")
        if file.exists() and not os.access(file, os.W_OK):
            raise MatcherError(f"Cannot write {file}: it is read-only.")
        probe_path = build_temporary_path(_resolve_symlinks(file))
        probe_path.touch(exist_ok=False)
        probe_path.unlink()


def _is_same_file(file: Path, input_path: str | os.PathLike[str]) -> bool:
    try:
        return os.path.samestat(file.stat(), os.stat(to_file_path(input_path) or sys.stdin.fileno()))
    except (OSError, ValueError):
        return False


def _resolve_symlinks(file: Path) -> Path:
    return Path(os.path.realpath(file))


def _open_standard_output() -> AbstractContextManager[BinaryIO]:
    """With PYTHONUNBUFFERED the stream is raw, and a write that a signal interrupts would drop the remaining bytes."""
    if isinstance(sys.stdout.buffer, io.FileIO):
        return open(sys.stdout.fileno(), "wb", closefd=False)
    return nullcontext(sys.stdout.buffer)


@contextmanager
def open_output(path: OptionalPath, transaction: OutputTransaction | None = None) -> Iterator[BinaryIO]:
    """Yield a binary stream. A regular file is replaced when `transaction` commits, or else when the block succeeds."""
    file = to_file_path(path)
    with translate_os_errors(file or "to standard output"):
        if file is None:
            sys.stdout.flush()
            with _open_standard_output() as stream:
                yield stream
                stream.flush()
        elif is_special_file(file):
            with file.open("wb") as stream:
                yield stream
        elif transaction is not None:
            with transaction.open_file(_resolve_symlinks(file)) as stream:
                yield stream
        else:
            with OutputTransaction() as single_file:
                with single_file.open_file(_resolve_symlinks(file)) as stream:
                    yield stream
                single_file.commit_files()


def write_text(text: str, path: OptionalPath, *, transaction: OutputTransaction | None = None) -> None:
    """Write text, such as JSON or HTML, atomically and in UTF-8.

    Args:
        text: The content.
        path: The output file. None or `-` is standard output.
        transaction: Defers replacing the file until it commits.

    Raises:
        MatcherError: `path` cannot be written.
    """
    with open_output(path, transaction) as stream:
        stream.write(text.encode(errors="replace"))
