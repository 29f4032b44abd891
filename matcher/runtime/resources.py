"""What the package finds at run time: its built-in data files, its cache directory and its optional dependencies."""

import functools
import getpass
import importlib
import os
import tempfile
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


def import_optional(module_name: str, extra: str) -> Any:
    """Import `module_name`, or raise a `MatcherError` that names the `extra` that installs it."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        package = module_name.partition(".")[0]
        raise MatcherError(
            f'This needs {package}, from the {extra} extra: pip install "company-matcher[{extra}]".'
        ) from error
