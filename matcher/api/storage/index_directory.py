"""The directory of a saved index: a manifest, and the files that it lists with their checksums.

Each save writes files with new names and then replaces the manifest atomically. So an index is replaced whole or not at
all, and a process that has mapped the old files keeps working.
"""

import json
import os
import re
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import xxhash

import matcher
from matcher.api.storage.code_checksum import compute_file_checksum, compute_syntax_checksum
from matcher.errors import MatcherError
from matcher.io.writers.atomic import write_text
from matcher.runtime.parallel import Workers, count_usable_cores

FORMAT_VERSION = 1
MANIFEST_NAME = "index.json"
_DATA_FILE_PATTERN = re.compile(r"[0-9a-f]{16}-(table\.arrow|arrays\.bin|state\.json|rules\.toml|model\.json)")
_CHECKSUM_BLOCK_SIZE = 1 << 26
_READ_SIZE = 1 << 18  # stays in the processor's cache


class IndexDirectory(NamedTuple):
    """An index whose files have been verified."""

    contents: dict[str, Any]
    paths: dict[str, Path]  # by the names that were given to `write_index_directory`
    is_current: bool  # the code that fits a reference is unchanged, so the saved state is usable


def is_index_directory(path: object) -> bool:
    if not isinstance(path, str | os.PathLike) or not os.path.isdir(path):
        return False
    return any(name == MANIFEST_NAME or _DATA_FILE_PATTERN.fullmatch(name) for name in os.listdir(path))


def validate_index_output(directory: Path) -> None:
    """Raise MatcherError unless `directory` is new, empty or an index."""
    if directory.exists() and not (
        directory.is_dir() and (_has_only_index_files(directory) or _has_manifest(directory))
    ):
        raise MatcherError(f"Cannot write the index {directory}: it exists and is neither empty nor an index.")
    if not directory.absolute().parent.is_dir():
        raise MatcherError(f"Cannot write the index {directory}: its parent directory does not exist.")


def write_index_directory(
    directory: Path, contents: Mapping[str, Any], writers: Mapping[str, Callable[[BinaryIO], object]]
) -> None:
    """Write a file with each of `writers`, in order, and then a manifest that includes `contents`."""
    validate_index_output(directory)
    generation = secrets.token_hex(8)
    paths = {name: directory / f"{generation}-{name}" for name in writers}
    is_new = not directory.exists()
    obsolete_paths = list(paths.values())
    try:
        directory.mkdir(exist_ok=True)
        old_paths = [path for path in directory.iterdir() if _DATA_FILE_PATTERN.fullmatch(path.name)]
        for name, write in writers.items():
            with paths[name].open("xb") as stream:
                write(stream)
                stream.flush()
                os.fsync(stream.fileno())
        manifest = {
            "format_version": FORMAT_VERSION,
            "matcher_version": matcher.__version__,
            "code_checksum": compute_file_checksum(),
            "syntax_checksum": compute_syntax_checksum(),
            "contents": contents,
            "files": {name: {"name": path.name, "checksum": _compute_checksum(path)} for name, path in paths.items()},
        }
        write_text(json.dumps(manifest | {"checksum": _hash_json(manifest)}, indent=1), directory / MANIFEST_NAME)
        obsolete_paths, is_new = old_paths, False
    except OSError as error:
        raise MatcherError(f"Cannot write the index {directory}: {error.strerror or error}.") from error
    finally:
        for path in obsolete_paths:
            with suppress(OSError):  # Windows keeps a mapped file; the next save removes it.
                path.unlink()
        if is_new:
            with suppress(OSError):
                directory.rmdir()


def open_index_directory(directory: Path) -> IndexDirectory:
    """Verify an index. Raises MatcherError if it is missing, damaged, or of a newer format."""
    if not is_index_directory(directory):
        raise MatcherError(f"{directory} is not a saved index: it has no {MANIFEST_NAME}.")
    file_name = MANIFEST_NAME
    try:
        manifest = json.loads((directory / MANIFEST_NAME).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise MatcherError(
                f"The index {directory} has format version {manifest['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade matcher, or build the index again."
            )
        if manifest.pop("checksum") != _hash_json(manifest):
            raise ValueError(file_name)
        for entry in manifest["files"].values():
            file_name = entry["name"]
            if (
                not _DATA_FILE_PATTERN.fullmatch(file_name)
                or _compute_checksum(directory / file_name) != entry["checksum"]
            ):
                raise ValueError(file_name)
    except MatcherError:
        raise
    except (OSError, ValueError, LookupError, TypeError) as error:
        cause = f"cannot be read ({error.strerror})" if isinstance(error, OSError) else "is truncated or changed"
        raise MatcherError(f"The index {directory} is damaged: {file_name} {cause}. Build it again.") from error
    paths = {name: directory.absolute() / entry["name"] for name, entry in manifest["files"].items()}
    return IndexDirectory(manifest["contents"], paths, _is_current(manifest))


def _is_current(manifest: Mapping[str, Any]) -> bool:
    """Parsing the source is slow, so its syntax is compared only if its bytes have changed."""
    is_unchanged = manifest["code_checksum"] == compute_file_checksum()
    return bool(is_unchanged or manifest.get("syntax_checksum") == compute_syntax_checksum())


def _has_only_index_files(directory: Path) -> bool:
    """An interrupted first save leaves data files and no manifest; a damaged index has both."""
    names = set(os.listdir(directory))
    return names != {MANIFEST_NAME} and all(map(_DATA_FILE_PATTERN.fullmatch, names - {MANIFEST_NAME}))


def _has_manifest(directory: Path) -> bool:
    with suppress(OSError):
        return b'"code_checksum"' in (directory / MANIFEST_NAME).read_bytes()
    return False


def _hash_json(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def _compute_checksum(path: Path) -> str:
    """Read the file rather than map it, so that verifying adds nothing to the resident memory."""

    def hash_block(start: int) -> bytes:
        digest = xxhash.xxh3_128()
        buffer = memoryview(bytearray(_READ_SIZE))
        with path.open("rb", buffering=0) as stream:
            stream.seek(start)
            while size := stream.readinto(buffer[: start + _CHECKSUM_BLOCK_SIZE - stream.tell()]):
                digest.update(buffer[:size])
        return digest.digest()

    block_starts = range(0, max(path.stat().st_size, 1), _CHECKSUM_BLOCK_SIZE)
    digests = Workers(count_usable_cores()).map_items(hash_block, block_starts)
    return xxhash.xxh3_128_hexdigest(b"".join(digests))
