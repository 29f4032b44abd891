"""Location of the built-in data files."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_INSTALLED_RULES = _PACKAGE_DIRECTORY / "rules"
# A wheel contains `rules` inside the package; a source checkout has it at the top level.
RULES_DIRECTORY = _INSTALLED_RULES if _INSTALLED_RULES.is_dir() else _PACKAGE_DIRECTORY.parent / "rules"
