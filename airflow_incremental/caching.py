"""
A cached property that takes no lock.

Before Python 3.12, the standard one holds one lock for all instances while it computes. Ours wait for the database, so
one table's wait would stop the runs of every other thread.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property"]

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            value = vars(instance)[self.attrname] = self.func(instance)
            return value
