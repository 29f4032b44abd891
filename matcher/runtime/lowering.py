"""Import `prefetch_element` from `matcher.runtime.jit` instead."""

from matcher.runtime.jit import prefetch_element

__all__ = ["prefetch_element"]
