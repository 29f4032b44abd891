"""What the package finds at run time: its built-in data files and its optional dependencies."""

import importlib
from pathlib import Path
from typing import Any

from matcher.errors import MatcherError

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_INSTALLED_RULES = _PACKAGE_DIRECTORY / "rules"
# A wheel contains `rules` inside the package; a source checkout has it at the top level.
RULES_DIRECTORY = _INSTALLED_RULES if _INSTALLED_RULES.is_dir() else _PACKAGE_DIRECTORY.parent / "rules"


def import_optional(module_name: str, extra: str) -> Any:
    """Import `module_name`, or raise a `MatcherError` that names the `extra` that installs it."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        package = module_name.partition(".")[0]
        raise MatcherError(
            f'This needs {package}, from the {extra} extra: pip install "company-matcher[{extra}]".'
        ) from error
