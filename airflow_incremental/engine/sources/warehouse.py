"""What a model's template may ask of the target's database."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from psycopg2.extensions import TRANSACTION_STATUS_IDLE

from airflow_incremental.caching import cached_property
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.dbt.adapter import TEMPORARY, Answer
from airflow_incremental.model.jinja.dbt.relations import Column
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.names import Relation, literal
from airflow_incremental.postgres.session import Session
from airflow_incremental.sql import lexer, transactions

_KINDS = {"v": "view", "m": "materialized_view"}


class SessionWarehouse:
    """
    Answers a template over a session.

    :param name: the connection's, which templates know as ``target.name``.
    :param may_commit: the template's own BEGIN and COMMIT count. A model's do not: all commits with it, or nothing.
    """

    def __init__(self, session: Session, name: str, *, may_commit: bool = False) -> None:
        info = session.info
        self._may_commit = may_commit
        self._has_begun = False
        self._session = session
        self.connection: Mapping[str, Any] = {
            **{"name": name, "type": "postgres", "database": info.dbname, "dbname": info.dbname},
            **{"user": info.user, "host": info.host, "port": str(info.port), "threads": 1},
        }

    @cached_property
    def database(self) -> str:
        return str(self._session.value("select current_database()"))

    def locate(self, schema: str | None, table: str) -> Relation:
        return catalog.locate(self._session, schema, table)

    def kind_of(self, relation: Relation) -> str | None:
        table = catalog.inspect(self._session, relation)
        return _KINDS.get(table.kind, "table") if table else None

    def columns_of(self, relation: Relation) -> list[Column]:
        is_temporary = relation.schema == TEMPORARY
        in_schema = "n.oid = pg_my_temp_schema()" if is_temporary else f"nspname = {literal(relation.schema.text)}"
        # information_schema would call a type ARRAY or USER-DEFINED, to which no macro can cast.
        rows = self._session.rows(f"""
            select attname, format_type(atttypid, null), information_schema._pg_char_max_length(atttypid, atttypmod),
                information_schema._pg_numeric_precision(atttypid, atttypmod),
                information_schema._pg_numeric_scale(atttypid, atttypmod)
            from pg_attribute join pg_class c on c.oid = attrelid join pg_namespace n on n.oid = relnamespace
            where {in_schema} and relname = {literal(relation.name.text)}
                and attnum > 0 and not attisdropped
            order by attnum""")
        return [Column(*row) for row in rows]

    def ask(self, sql: str) -> Answer:
        if self._may_commit:
            return self._ask_freely(sql)
        sql = transactions.without_brackets(sql)
        if word := transactions.first_control(sql):
            raise IncrementalError(
                f"the template runs {word.text.upper()}, which would end the run's transaction.", "Remove it."
            )
        return self._ask(sql)

    def _ask(self, sql: str) -> Answer:
        return self._session.call(partial(_answer, sql)) if lexer.statements(sql) else Answer((), (), 0)

    def _ask_freely(self, sql: str) -> Answer:
        is_callers = not self._has_begun and self._session.call(_is_in_transaction)
        answer = self._ask(sql)
        is_open = self._session.call(_is_in_transaction)
        self._has_begun = is_open and not is_callers
        if is_callers and not is_open:
            self._session.begin()
        return answer


def _is_in_transaction(cursor: Any) -> bool:
    return bool(cursor.connection.info.transaction_status != TRANSACTION_STATUS_IDLE)


def _answer(sql: str, cursor: Any) -> Answer:
    cursor.execute(sql)
    code = cursor.statusmessage.rstrip("0123456789 ")
    if (columns := cursor.description) is None:
        return Answer((), (), cursor.rowcount, code)
    names, types = [column.name for column in columns], [column.type_code for column in columns]
    return Answer(names, cursor.fetchall(), cursor.rowcount, code, types)
