"""The models under load, and how their tables are checked."""

import random
from dataclasses import dataclass
from typing import Any

from airflow_incremental import IncrementalHook

# Each is a role, its schema and an Airflow connection. A plain role is not shown when others' transactions began.
SUPERUSER, PLAIN_ROLE = "postgres", "plain"


@dataclass(frozen=True)
class Target:
    """
    :param source: the rows that the table must end up with.
    :param rebuild_share: how many of its runs are full refreshes.
    :param own_filter: a filter written by hand, in place of a checkpoint.
    """

    role: str
    name: str
    source: str
    options: dict[str, Any]
    rebuild_share: float = 0
    own_filter: str = ""

    @property
    def table(self) -> str:
        return f"{self.role}.{self.name}"

    def run(self, *, may_rebuild: bool) -> None:
        IncrementalHook(self.role).materialize(
            sql=f"{self.source} {self.own_filter}",
            target=self.table,
            full_refresh=may_rebuild and random.random() < self.rebuild_share,
            **self.options,
        )

    def audit(self, cursor: Any) -> tuple[int, int, int, int]:
        """Its rows, then those that are lost (missing or out of date), doubled, and not in the source at all."""
        cursor.execute(f"""
            with source as not materialized ({self.source})
            select count(*),
                (select count(*) from (table source except all table {self.table}) lost),
                count(*) - count(distinct id),
                (select count(*) from {self.table} t where not exists (select from source s where s.id = t.id))
            from {self.table}""")
        return cursor.fetchone()


EVENTS, ORDERS = "select * from public.events", "select * from public.orders"

TARGETS = (
    Target(SUPERUSER, "append_by_time", EVENTS, {"checkpoint_column": "at"}),
    Target(PLAIN_ROLE, "append_by_sequence", EVENTS, {"checkpoint_column": "seq"}),
    Target(PLAIN_ROLE, "merge_by_time", ORDERS, {"checkpoint_column": "at", "unique_key": "id"}),
    Target(SUPERUSER, "merge_by_sequence", ORDERS, {"checkpoint_column": "seq", "unique_key": "id"}),
    # Only this one is rebuilt, since a rebuild would bring back the rows that the others had lost.
    Target(SUPERUSER, "rebuilt", f"{ORDERS} where id % 20 = 0", {"checkpoint_column": "at", "unique_key": "id"}, 0.2),
)

# The usual filter, which loses late commits. It shows that the writers do make them.
CONTROL = Target(
    SUPERUSER,
    "control",
    EVENTS,
    {"indexes": [{"columns": ["at"]}]},
    own_filter="{% if is_incremental() %} where at > (select max(at) from {{ this }}) {% endif %}",
)
