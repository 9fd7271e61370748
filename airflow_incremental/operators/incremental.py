"""The operator that runs one model."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from difflib import get_close_matches
from functools import cache
from typing import TYPE_CHECKING, Any

from airflow.sdk import DAG, Context, XComArg

from airflow_incremental.engine.result import FreshnessError, Result
from airflow_incremental.errors import IncrementalError, about, did_you_mean
from airflow_incremental.internals import is_unresolved
from airflow_incremental.model import blind_append
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition
from airflow_incremental.model.options import (
    OPTION_NAMES,
    OnSchemaChange,
    Strategy,
    combine,
    conflicts,
    is_inert,
    parse,
)
from airflow_incremental.model.options.values import read_flag
from airflow_incremental.operators import assets, metrics, params
from airflow_incremental.operators.load import LoadOperator
from airflow_incremental.operators.task import identify, with_start
from airflow_incremental.postgres.names import split_table

if TYPE_CHECKING:
    from airflow_incremental.hooks.incremental import IncrementalHook

Columns = str | Sequence[str]
Hooks = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]]

# Options whose values Airflow renders, and which therefore may not be known when the DAG is parsed.
TEMPLATED_OPTIONS = ("schema", "vars", "full_refresh", "allow_empty", "source_conn_id")


class IncrementalOperator(LoadOperator):
    """
    Keep a Postgres table up to date from a SELECT, and return the run's figures.

    An option that is left out comes from the query's ``config()``, or else has its default. A model that would
    then append every row on each run is refused, unless it sets ``incremental_strategy`` or ``materialized``.

    :param conn_id: an Airflow connection of type postgres.
    :param target: ``table`` or ``schema.table``.
    :param sql: one SELECT with dbt's Jinja, or the name of a ``.sql`` file.
    :param materialized: ``incremental`` (default), ``table``, ``view``, ``materialized_view`` or ``snapshot``.
    :param incremental_strategy: ``merge`` (default with a key), ``append`` (default without), ``delete+insert``,
        ``microbatch``, or ``auto``, which keeps the table equal to a plain SELECT by computing what changed. It
        needs no other option, and puts triggers on the tables that the query reads.
    :param unique_key: the column or columns that identify a row. Under ``auto`` it is optional, and checked.
    :param checkpoint_column: an output column that grows with time; only rows from its last value on are read.
    :param lookback: how far behind the checkpoint to read again.
    :param merge_update_columns: the only columns that a merge updates.
    :param merge_exclude_columns: columns that a merge leaves alone.
    :param incremental_predicates: conditions on ``DBT_INTERNAL_DEST`` that limit which stored rows can match.
    :param on_schema_change: what to do when the query's columns differ from the table's.
    :param on_configuration_change: when a materialized view's ``indexes`` change: ``apply``, ``continue`` or ``fail``.
    :param full_refresh: rebuild the table in every DAG run.
    :param allow_full_refresh: False protects the table from every rebuild.
    :param allow_empty: let a backfill empty its window, or a rebuild the table. The DAG param does so for one run.
    :param batch_timestamp_column: a column that gets the time of the run on each row inserted or changed.
    :param indexes: for example ``[{"columns": ["email"], "unique": True}]``.
    :param grants: for example ``{"select": ["reporting"]}``.
    :param pre_hook: SQL to run before the query, in the same transaction.
    :param post_hook: SQL to run after the rows are applied, in the same transaction.
    :param sql_header: SQL to run before the query, whose settings and temporary objects end with the run.
    :param contract: ``{"enforced": True, "columns": [...], "constraints": [...]}``, written as in dbt's YAML.
    :param unlogged: make the table UNLOGGED.
    :param schema: where a target without a schema goes.
    :param take_over: in a project, write a table outside ``schema`` although runs for another schema have built it.
    :param lock_wait: how long to try for a table lock that others hold.
    :param vars: values for ``var()``.
    :param source_conn_id: run the SELECT on this connection's database.
    :param checks: for example ``[{"not_null": ["id"]}, "amount >= 0"]``. A failed check fails the run.
    :param freshness: for example ``{"warn_after": "2 hours", "error_after": "1 day"}``. The rows commit, and then the
        task warns or fails if the newest is older than that.
    :param deleted_column: a flag or a time in the query; keys that have it set are removed from the target.
    :param hard_deletes: what to do with keys that are gone from the source.
    :param partition_by: for example ``{"column": "ordered_at", "interval": "month"}``.
    :param event_time: the column that places a row in a batch or in a backfill's window.
    :param batch_size: ``hour``, ``day``, ``month`` or ``year``.
    :param begin: where a microbatch model's first batch starts.
    :param batch_timezone: the zone in which windows and partitions start.
    :param concurrent_batches: how many batches may run at once.
    :param strategy: how a snapshot finds changes: ``timestamp`` or ``check``.
    :param updated_at: the column that dates a snapshot's versions.
    :param check_cols: the columns that a ``check`` snapshot compares, or ``all``.
    :param dbt_valid_to_current: SQL for the end of a snapshot's current rows, in place of NULL.
    :param snapshot_meta_column_names: other names for a snapshot's ``dbt_`` columns.
    :param backfill: a ``(start, end)`` window to replace, instead of an ordinary run.
    """

    # `sql` is not among them: is_incremental() is known only once the run holds its lock.
    template_fields: Sequence[str] = ("conn_id", "target", *TEMPLATED_OPTIONS, "backfill", "compiled_sql")

    _finished: tuple[IncrementalHook, Result] | None = None

    def __init__(
        self,
        *,
        target: str,
        sql: str,
        conn_id: str = "postgres_default",
        materialized: str | None = None,
        incremental_strategy: Strategy | None = None,
        unique_key: Columns | None = None,
        checkpoint_column: str | None = None,
        lookback: timedelta | str | float | None = None,
        merge_update_columns: Columns | None = None,
        merge_exclude_columns: Columns | None = None,
        incremental_predicates: str | Sequence[str] | None = None,
        on_schema_change: OnSchemaChange | None = None,
        on_configuration_change: str | None = None,
        full_refresh: bool | str | None = None,
        allow_full_refresh: bool | None = None,
        allow_empty: bool | str | None = None,
        batch_timestamp_column: str | None = None,
        indexes: Sequence[Mapping[str, Any]] | None = None,
        grants: Mapping[str, str | Sequence[str]] | None = None,
        pre_hook: Hooks | None = None,
        post_hook: Hooks | None = None,
        sql_header: str | None = None,
        contract: Mapping[str, Any] | None = None,
        unlogged: bool | None = None,
        schema: str | None = None,
        take_over: bool | None = None,
        lock_wait: timedelta | str | float | None = None,
        vars: Mapping[str, Any] | None = None,
        source_conn_id: str | None = None,
        checks: Hooks | None = None,
        freshness: Mapping[str, timedelta | str | None] | None = None,
        deleted_column: str | None = None,
        hard_deletes: str | Mapping[str, Any] | None = None,
        partition_by: Mapping[str, Any] | None = None,
        event_time: str | None = None,
        batch_size: str | None = None,
        begin: date | str | None = None,
        batch_timezone: str | None = None,
        concurrent_batches: int | None = None,
        strategy: str | None = None,
        updated_at: str | None = None,
        check_cols: Columns | None = None,
        dbt_valid_to_current: str | None = None,
        snapshot_meta_column_names: Mapping[str, str] | None = None,
        backfill: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        # The options are spelt out above because default_args and .partial() see only named parameters.
        options = {name: value for name, value in locals().items() if name in OPTION_NAMES}
        with about(target if isinstance(target, str) else kwargs.get("task_id", "")):
            super().__init__(**operator_arguments(type(self), kwargs))
            self.conn_id = conn_id
            self.target = target
            self.sql = sql
            self.backfill = backfill
            self.compiled_sql = ""
            for name, value in options.items():
                setattr(self, name, value)
            config = self._check(options)
            self._outlet = assets.Outlet(conn_id, target, config.get("schema") if schema is None else schema)
        # Airflow does this only for template fields.
        XComArg.apply_upstream_relationship(self, [sql, *(value for value in options.values() if value is not None)])
        if self.get_dag():
            self._declare()

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        """Check a mapped task, since Airflow builds its operator only when it runs."""
        with about(str(kwargs.get("target", kwargs.get("task_id")))):
            parse(combine({}, known_at_parse_time(kwargs)))
            for name in ("sql", *OPTION_NAMES):
                # A mapped task would not wait for the task that gives the value.
                if name not in TEMPLATED_OPTIONS and isinstance(kwargs.get(name), XComArg):
                    raise IncrementalError(
                        f"partial() cannot take {name} from another task.", "Pass it through expand_kwargs()."
                    )
            return super().partial(**operator_arguments(cls, kwargs))

    def define(self, context: Mapping[str, Any], rendered: Mapping[str, Any] | None = None) -> Definition:
        """
        The model as this DAG run asks for it.

        :param rendered: the template fields, unless Airflow has rendered them on this operator.
        """
        dag: DAG = context["dag"]
        models = models_of(dag)
        rendered = rendered or {name: getattr(self, name) for name in ("target", *TEMPLATED_OPTIONS, "backfill")}
        options = {
            name: rendered[name] if name in rendered else resolved(getattr(self, name), context)
            for name in OPTION_NAMES
        }
        asked = params.asks_to_rebuild(context, self.task_id, models)
        options["full_refresh"] = read_flag("full_refresh", options["full_refresh"] or False) or asked or None
        allows = params.allows_empty(context)
        options["allow_empty"] = read_flag("allow_empty", options["allow_empty"] or False) or allows or None
        template = Template.load(resolved(self.sql, context), dag.get_template_env(force_sandboxed=True))
        backfill = params.window_of(context, self.task_id, models, rendered.get("backfill"))
        return Definition(template, rendered["target"], options, with_start(context), backfill=backfill)

    def get_openlineage_facets_on_complete(self, task_instance: object) -> Any:
        from airflow_incremental.operators import lineage

        return lineage.describe(*self._finished) if self._finished else None

    @property
    def _subject(self) -> str:
        return self.target

    def _load(self, context: Context) -> dict[str, Any]:
        definition, task = self.define(context), identify(context, self.task_id)
        with self.hook_for(self.conn_id) as hook, hook.connected():
            try:
                result = hook.run(definition, task)
            except FreshnessError as error:
                # A failed task returns nothing, yet its rows are in. Its asset event is left to the next success.
                context["ti"].xcom_push(key="return_value", value=error.result.to_json())
                metrics.committed(self.dag_id, self.task_id, error.result)
                raise
            finally:
                self.compiled_sql = hook.compiled_sql
            self._finished = hook, result
            self._outlet.announce(self, context, hook, task, result, hook.target)
        metrics.succeeded(self.dag_id, self.task_id, result)
        return result.to_json()

    def _check(self, options: dict[str, Any]) -> dict[str, Any]:
        """Check the options, and return the query's ``config()`` if all of it is known before rendering."""
        known = known_at_parse_time(options)
        if isinstance(self.target, str) and "{" not in self.target:
            split_table(self.target)
        template = None
        # A missing file is for the task to report: as with any template, it does not take the whole DAG down.
        with suppress(IncrementalError):
            environment = self.dag.get_template_env(force_sandboxed=True) if self.get_dag() else None
            template = Template.load(self.sql, environment)
        config, is_whole = template.constant_config() if template else ({}, False)
        parsed = parse(combine(config, known))
        if is_whole and not any(map(is_unresolved, options.values())):
            conflicts.check(parsed)
            if template and blind_append.is_default(parsed):
                blind_append.refuse_if_sure(parsed, [template])
        return config if is_whole else {}


def models_of(dag: DAG) -> dict[str, Any]:
    """The DAG's incremental tasks by id, with mapped ones, which are not instances of their operator class."""
    tasks = [task for task in dag.tasks if isinstance(task.operator_class, type)]
    return {task.task_id: task for task in tasks if issubclass(task.operator_class, LoadOperator)}


def resolved(value: Any, context: Mapping[str, Any]) -> Any:
    return value.resolve(context) if is_unresolved(value) else value


def known_at_parse_time(options: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the options that Airflow has yet to render or resolve."""

    def is_known(name: str, value: Any) -> bool:
        is_plain = isinstance(value, str | int | list | Mapping | None) and "{" not in str(value)
        return is_plain if name in TEMPLATED_OPTIONS else not is_unresolved(value)

    return {name: value for name, value in options.items() if name in OPTION_NAMES and is_known(name, value)}


def operator_arguments(cls: type, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Drop dbt's inert keys, and refuse unknown ones with a better hint than Airflow's."""
    known = _parameter_names(cls)
    kept = {name: value for name, value in arguments.items() if not is_inert(name, value)}
    for name in kept:
        if name not in known and not name.startswith("_"):
            choices = known if get_close_matches(name, known) else OPTION_NAMES
            raise IncrementalError(f"unknown option {name!r}.", did_you_mean(name, choices))
    return kept


@cache
def _parameter_names(cls: type) -> frozenset[str]:
    return frozenset(
        name for base in cls.__mro__ for name in inspect.signature(vars(base).get("__init__", id)).parameters
    )
