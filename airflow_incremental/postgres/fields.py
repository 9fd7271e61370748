"""The columns of a query's result, for where no view may be made to ask the catalog about."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

from psycopg2 import _psycopg

from airflow_incremental.postgres.names import Name
from airflow_incremental.postgres.session import Session


class Field(NamedTuple):
    """A column of a result. For a domain, the server gives the type and the modifier of its base."""

    name: Name
    type: int
    modifier: int


def of(session: Session, select: str) -> list[Field]:
    def describe(cursor: Any) -> list[Field]:
        cursor.execute(select)
        # psycopg2 drops most modifiers, such as that of timestamp(3), but hands out libpq's result for such needs.
        modifier, result = ctypes.CDLL(_psycopg.__file__).PQfmod, ctypes.c_void_p(cursor.pgresult_ptr)
        return [
            Field(Name(each.name), each.type_code, modifier(result, n)) for n, each in enumerate(cursor.description)
        ]

    return session.call(describe)
