"""The operator that copies a whole schema."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context, XComArg

from airflow_incremental.errors import IncrementalError, about
from airflow_incremental.internals import is_unresolved
from airflow_incremental.model.model import Definition
from airflow_incremental.model.options import OPTION_NAMES
from airflow_incremental.model.options.values import read_flag
from airflow_incremental.model.replication import Names, Replication, TableCopy
from airflow_incremental.operators import assets, metrics, params
from airflow_incremental.operators.incremental import models_of, operator_arguments, resolved
from airflow_incremental.operators.load import LoadOperator
from airflow_incremental.operators.task import identify, with_start

if TYPE_CHECKING:
    from airflow_incremental.engine.replication.tables import Outcome
    from airflow_incremental.hooks.incremental import IncrementalHook

_TEMPLATED = ("source_conn_id", "schema", "source_schema", "include", "exclude", "take_over")
_PLAIN = ("overrides", "concurrent_tables", "single_snapshot")


class ReplicateSchemaOperator(LoadOperator):
    """
    Keep a copy of every table in a schema of another database, and return each table's figures under ``tables``.

    The tables are found at run time. Each is a model with the strategy ``auto`` and its primary key, unless
    ``overrides`` say otherwise. Where names are asked for, patterns such as ``log_*`` work too.

    :param source_conn_id: an Airflow connection of type postgres, mysql or sqlite, which is only read.
    :param source_schema: the schema there, if not the connection's own.
    :param conn_id: an Airflow connection of type postgres.
    :param schema: where the copies go.
    :param include: the only tables to copy.
    :param exclude: tables to leave out.
    :param overrides: a model's options by table, and ``target`` for another name or ``sql`` for another query.
    :param take_over: tables whose targets are rebuilt if something else built them, or True for all.
    :param concurrent_tables: how many load at once.
    :param single_snapshot: from Postgres, read all tables as they were at one instant.
    :param full_refresh: rebuild the tables in every DAG run.
    """

    template_fields: Sequence[str] = ("conn_id", *_TEMPLATED, "full_refresh", "compiled_sql")
    loads_many_tables = True

    _outcomes: Sequence[Outcome] = ()

    def __init__(
        self,
        *,
        source_conn_id: str,
        schema: str,
        source_schema: str | None = None,
        conn_id: str = "postgres_default",
        include: Names | None = None,
        exclude: Names | None = None,
        overrides: Mapping[str, Mapping[str, Any]] | None = None,
        take_over: Names | bool | None = None,
        concurrent_tables: int = 4,
        single_snapshot: bool = True,
        full_refresh: bool | str | None = None,
        **kwargs: Any,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in (*_TEMPLATED, *_PLAIN)}
        with about(kwargs.get("task_id", "")):
            super().__init__(**_operator_arguments(type(self), kwargs))
            self.conn_id = conn_id
            self.source_conn_id = source_conn_id
            self.full_refresh = full_refresh
            self.compiled_sql = ""
            for name, value in given.items():
                setattr(self, name, value)
            if not _has_unresolved([conn_id, given]):
                Replication(**given).check(conn_id)
        XComArg.apply_upstream_relationship(self, [given[name] for name in _PLAIN])
        self._outlet = assets.Outlet(conn_id, None, None)
        if self.get_dag():
            self._declare()

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        with about(str(kwargs.get("task_id"))):
            return super().partial(**_operator_arguments(cls, kwargs))

    def replication(self, context: Mapping[str, Any]) -> Replication:
        """The copy as this DAG run asks for it."""
        models, given = models_of(context["dag"]), {name: getattr(self, name) for name in _TEMPLATED}
        given |= {name: resolved(getattr(self, name), context) for name in _PLAIN}
        is_rebuilt = read_flag("full_refresh", self.full_refresh or False)
        return Replication(
            **given,
            allow_empty=params.allows_empty(context),
            rebuilt=["*"] if is_rebuilt else params.tables_to_rebuild(context, self.task_id, models),
            backfills=params.tables_to_backfill(context, self.task_id, models),
            context=with_start(context),
        )

    def definitions(self, context: Mapping[str, Any]) -> list[Definition]:
        """The model of each table that the source has now."""
        with self.hook_for(self.conn_id) as hook, hook.schema_copy(self.replication(context)) as copy:
            return [table.definition for table in copy.tables()]

    def get_openlineage_facets_on_complete(self, task_instance: object) -> Any:
        from airflow_incremental.operators import lineage

        return lineage.describe_copies(self.conn_id, self.source_conn_id, self._outcomes) if self._outcomes else None

    def _load(self, context: Context) -> dict[str, Any]:
        from airflow_incremental.engine.replication.tables import raise_failures

        with self.hook_for(self.conn_id) as hook, hook.connected():
            report = self._copy(hook, context)
            raise_failures(self._outcomes)
            task = identify(context, self.task_id)
            for outcome in self._outcomes:
                assert outcome.result
                self._outlet.announce(self, context, hook, task, outcome.result, outcome.copy.target)
        return report

    def _copy(self, hook: IncrementalHook, context: Context) -> dict[str, Any]:
        outcomes: list[Outcome] = []
        self._outcomes = outcomes
        with hook.schema_copy(self.replication(context)) as copy:
            tables = copy.tables()
            # The page learns the tables from here, also while the task runs and after it has failed or was killed.
            _push(context, tables, [])
            try:
                copy.run(tables, identify(context, self.task_id), outcomes.append)
            finally:
                self.compiled_sql = ";\n".join(each.compiled_sql for each in outcomes if each.compiled_sql)
                for each in outcomes:
                    if each.result:
                        (metrics.committed if each.error else metrics.succeeded)(self.dag_id, self.task_id, each.result)
                report = _push(context, tables, outcomes)
        return report


def _push(context: Context, tables: list[TableCopy], outcomes: list[Outcome]) -> dict[str, Any]:
    entries = {table.target: {"target": table.target.label, "status": "pending"} for table in tables}
    for each in outcomes:
        if each.result:
            entries[each.copy.target] |= {"status": "success", **each.result.to_json()}
        if each.error:
            entries[each.copy.target] |= {"status": "failed", "error": each.error.message(with_sample=False)}
    report = {"tables": list(entries.values())}
    context["ti"].xcom_push(key="return_value", value=report)
    return report


def _operator_arguments(cls: type, arguments: Mapping[str, Any]) -> dict[str, Any]:
    if misplaced := [name for name in arguments if name in OPTION_NAMES and name not in (*_TEMPLATED, "full_refresh")]:
        raise IncrementalError(
            f"the option {misplaced[0]} is set per table, not on the task.",
            f"Write overrides={{'*': {{{misplaced[0]!r}: ...}}}}.",
        )
    return operator_arguments(cls, arguments)


def _has_unresolved(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_has_unresolved, value.values() if isinstance(value, Mapping) else value))
    return is_unresolved(value)
