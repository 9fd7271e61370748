"""
Has small tables take the ways that the engine keeps for large ones.

It chooses among them by size or cost, so left to itself it would always make the same choice here. All must be right.
"""

from contextlib import contextmanager
from random import Random
from unittest.mock import patch

from airflow_incremental.engine.auto import analysis, deltas
from airflow_incremental.engine.auto.capture import function


@contextmanager
def any_way(seed):
    random = Random(f"ways {seed}")
    cheapest, has_small_groups = deltas.Workspace.cheapest, analysis._Advisor._has_small_groups
    lookup_share, rereads_groups = random.choice([0, 0.5, 1]), random.random() < 0.4
    packing = random.choice([{"_SINGLE_ROWS": function._SINGLE_ROWS}, {"_SINGLE_ROWS": 1, "_PACKED_ROWS": 2}])

    def either(work, query):
        """Join in bulk, or look up each changed row's partners."""
        return cheapest(work, query if isinstance(query, str) else query(random.random() < lookup_share))

    def rereads(advisor, node, *others):
        """Read a group again, or keep its running totals."""
        return has_small_groups(advisor, node, *others) or (rereads_groups and bool(node.by))

    with (
        patch.object(deltas.Workspace, "cheapest", either),
        patch.object(analysis._Advisor, "_has_small_groups", rereads),
        # Log rows one by one, or packed into arrays.
        patch.multiple(function, **packing),
    ):
        yield
