"""`dedupe` and `link` on Spark DataFrames. Tasks run the local engine's stages, so the results are identical."""

import importlib
from typing import TYPE_CHECKING, Any

from matcher.runtime.resources import import_optional

if TYPE_CHECKING:
    from matcher.spark.deduplication import dedupe
    from matcher.spark.linking import link

__all__ = ["dedupe", "link"]
_MODULE_BY_FUNCTION = {"dedupe": "deduplication", "link": "linking"}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_FUNCTION:
        raise AttributeError(f"module 'matcher.spark' has no attribute {name!r}")
    import_optional("pyspark", "spark")
    return getattr(importlib.import_module(f"matcher.spark.{_MODULE_BY_FUNCTION[name]}"), name)
