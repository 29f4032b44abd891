"""What the package finds at run time: its built-in data files, its cache directory and its optional dependencies."""

import contextlib
import functools
import getpass
import hashlib
import importlib
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import platformdirs

from matcher.errors import MatcherError

PACKAGE_DIRECTORY = Path(__file__).parent.parent
_INSTALLED_RULES = PACKAGE_DIRECTORY / "rules"
# A wheel contains `rules` inside the package; a source checkout has it at the top level.
RULES_DIRECTORY = _INSTALLED_RULES if _INSTALLED_RULES.is_dir() else PACKAGE_DIRECTORY.parent / "rules"


@functools.cache
def find_cache_directory() -> Path | None:
    """Return the first writable candidate that this user owns. Cached kernels are code, so it must not be shared."""
    for get_candidate in (
        lambda: Path(os.environ["NUMBA_CACHE_DIR"], "company-matcher"),
        lambda: platformdirs.user_cache_path("company-matcher", appauthor=False),
        lambda: Path(tempfile.gettempdir(), f"company-matcher-{getpass.getuser()}"),
    ):
        try:
            directory = get_candidate()
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
        except (OSError, KeyError):
            continue
        if not hasattr(os, "geteuid") or directory.lstat().st_uid == os.geteuid():
            return directory
    return None


def write_cache_file(path: Path, content: bytes) -> None:
    """Replace `path` atomically, so that processes can share it. A cache is optional, so a failure is ignored."""
    temporary_path = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
    with contextlib.suppress(OSError):
        try:
            temporary_path.write_bytes(content)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def hash_files(directory: Path, patterns: Iterable[str]) -> bytes:
    paths = [path for pattern in patterns for path in directory.glob(pattern)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).digest()


def import_optional(module_name: str, extra: str) -> Any:
    """Import `module_name`, or raise a `MatcherError` that names the `extra` that installs it."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        package = module_name.partition(".")[0]
        raise MatcherError(
            f'This needs {package}, from the {extra} extra: pip install "company-matcher[{extra}]".'
        ) from error
