"""Find the same company in messy lists."""

import importlib
from typing import TYPE_CHECKING, Any

from matcher.errors import MatcherError

if TYPE_CHECKING:
    from matcher.api.evaluation import evaluate
    from matcher.api.explanation import explain
    from matcher.api.matches import Matches, dedupe, pairs
    from matcher.api.normalization import normalize
    from matcher.api.reference import Reference, link
    from matcher.api.training.train import train
    from matcher.blocking.cosine_pairs import cosine_pairs

__version__ = "0.2.0"
__all__ = [
    "MatcherError",
    "Matches",
    "Reference",
    "cosine_pairs",
    "dedupe",
    "evaluate",
    "explain",
    "link",
    "normalize",
    "pairs",
    "train",
]

# Each name is imported on first use, so that `matcher --help` imports none of the heavy libraries.
_EXPORT_MODULES = {
    "Matches": "api.matches",
    "dedupe": "api.matches",
    "pairs": "api.matches",
    "Reference": "api.reference",
    "link": "api.reference",
    "normalize": "api.normalization",
    "explain": "api.explanation",
    "evaluate": "api.evaluation",
    "cosine_pairs": "blocking.cosine_pairs",
    "train": "api.training.train",
}


def __getattr__(name: str) -> Any:
    if name in ("spark", "terms"):
        return importlib.import_module(f"matcher.{name}")
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'matcher' has no attribute {name!r}")
    return getattr(importlib.import_module(f"matcher.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
