"""A model: a template, its options and its target, ready to be rendered for any mode."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import cache, cached_property, partial
from typing import Any, Protocol

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import conflicts, fingerprint
from airflow_incremental.model.functions import (
    Checkpoint,
    Config,
    Elsewhere,
    IsIncremental,
    ModelFacts,
    TableReference,
    Var,
    env_var,
)
from airflow_incremental.model.options import combine, parse
from airflow_incremental.model.template import Template
from airflow_incremental.model.windows import Backfill, Grid, Window
from airflow_incremental.postgres.names import Relation, split_table

# Names whose values stay the same from run to run unless somebody changes the model or its settings.
_STEADY_NAMES = {"var", "params", "conn", "run_started_at"}
_OUR_PARAMS = ("full_refresh", "backfill_")
# These decide what is kept of a row that was read.
_APPLYING_OPTIONS = ("strategy", "unique_key", "merge_update_columns", "merge_exclude_columns")
_PLACING_OPTIONS = ("default_schema", "source_conn_id")
# Like now() in SQL, the start of the run is no change to the query.
_ANY_TIME = datetime(2000, 1, 1, tzinfo=timezone.utc)
# Options are read before it is known whether the model has batches.
_ANY_WINDOW = Grid("day", "UTC").window_at(_ANY_TIME)


class Warehouse(Protocol):
    """:ivar connection: what ``target`` says of the connection in a template."""

    connection: Mapping[str, Any]

    def locate(self, schema: str | None, table: str) -> Relation:
        """The relation that a schema and a table name, as written, stand for."""


@dataclass(frozen=True)
class Definition:
    """
    A model as the user gave it.

    :param arguments: options given outside ``config()``.
    :param context: Airflow's template context, if there is one.
    :param on_env_var: told the value and the name of each variable that is read, so that secrets can be hidden.
    """

    template: Template
    target: str
    arguments: Mapping[str, Any]
    context: Mapping[str, Any] = field(default_factory=dict)
    on_env_var: Callable[[str, str], None] = lambda value, name: None
    backfill: Backfill | None = None


@dataclass(frozen=True)
class Rendered:
    """:param filters_itself: it printed ``{{ checkpoint }}``."""

    sql: str
    filters_itself: bool
    template: Template
    context: Mapping[str, Any]

    def excerpt(self, position: int) -> str:
        return self.template.excerpt(self.context, self.sql, position)


class Model:
    """:param name_in_source: gives SQL for a table, from a ``source_conn_id``, a schema and a name."""

    def __init__(
        self, definition: Definition, warehouse: Warehouse, name_in_source: Callable[[str, str, str], str]
    ) -> None:
        self.template = definition.template
        self.definition = definition
        self._locate = cache(warehouse.locate)
        self._name_in_source = cache(name_in_source)
        self._connection = warehouse.connection
        self._started_at = datetime.now(timezone.utc)
        given = self.options = parse(combine({}, definition.arguments))
        self._read_config(_ANY_WINDOW)
        # config() may have moved the target or the query, and may itself have mentioned `this`.
        has_moved = any(getattr(self.options, name) != getattr(given, name) for name in _PLACING_OPTIONS)
        has_batches = self.options.strategy == "microbatch"
        if has_moved or (self._first_load.context["model"].batch_used and not has_batches):
            self._read_config(_ANY_WINDOW if has_batches else None)
        conflicts.check(self.options)

    @property
    def target(self) -> Relation:
        schema, table = split_table(self.definition.target)
        return self._locate(schema or self.options.default_schema, table)

    @property
    def source_conn_id(self) -> str | None:
        """The connection that runs the query, unless that is the target's."""
        return None if self.options.source_conn_id == self._connection["name"] else self.options.source_conn_id

    def render(self, *, incremental: bool, checkpoint: str | None = None, window: Window | None = None) -> Rendered:
        """
        :param checkpoint: the SQL that ``{{ checkpoint }}`` prints.
        :param window: the batch, which a microbatch model must be given.
        """
        if not incremental and window is None:
            return self._first_load
        config = Config(self.definition.arguments)
        rendered = self._render(self.template, config, incremental, checkpoint, window, is_query=True)
        if late := config.settings.keys() - self._config.settings.keys():
            raise IncrementalError(
                f"config() sets {', '.join(sorted(late))} only when is_incremental() is true.",
                "Options are read before the mode is known: move config() out of the condition.",
            )
        return rendered

    def render_option(self, name: str, text: str, *, incremental: bool, is_query: bool = False) -> Rendered:
        """
        Render SQL that came as an option, such as a hook.

        :param is_query: it runs where the model's query does.
        """
        template = Template(text, self.template.environment, name)
        return self._render(template, self._config, incremental, is_query=is_query)

    @property
    def reads_this(self) -> bool:
        """Whether the query looks at what the target already holds."""
        return "this" in self.template.names and str(self.target) in self.render(incremental=True).sql

    @cached_property
    def fingerprint(self) -> str:
        """Changes when the model could store other rows from the same source; comments and layout do not count."""

        def sql(*, incremental: bool) -> str:
            config = Config(self.definition.arguments)
            checkpoint = "null" if incremental else None
            return self._render(
                self.template, config, incremental, checkpoint, is_query=True, run_started_at=_ANY_TIME
            ).sql

        airflow, applied = self.definition.context, [getattr(self.options, name) for name in _APPLYING_OPTIONS]
        if not self.template.names & airflow.keys() - _STEADY_NAMES:
            return fingerprint.digest([applied, *(fingerprint.words(sql(incremental=mode)) for mode in (False, True))])
        # The SQL differs from one DAG run to the next. Only part of it counts, beside whatever the user can edit.
        params = airflow.get("params", {}) if "params" in self.template.names else {}
        return fingerprint.digest(
            [
                applied,
                fingerprint.row_choosing_words(sql(incremental=False), self.options.checkpoint_column or ""),
                self.template.source.split(),
                sorted(self.options.vars.items()),
                sorted(item for item in params.items() if not item[0].startswith(_OUR_PARAMS)),
            ]
        )

    def _read_config(self, window: Window | None) -> None:
        self._config = Config(self.definition.arguments)
        self._first_load = self._render(self.template, self._config, False, window=window, is_query=True)
        self.options = parse(combine(self._config.settings, self.definition.arguments))

    def _render(
        self,
        template: Template,
        config: Config,
        incremental: bool,
        checkpoint: str | None = None,
        window: Window | None = None,
        *,
        is_query: bool,
        **overrides: Any,
    ) -> Rendered:
        airflow = self.definition.context
        resume_point = Checkpoint(checkpoint if self.options.checkpoint_column else None)
        target = self.target
        context = {
            "run_started_at": self._started_at,
            **airflow,
            "config": config,
            "is_incremental": IsIncremental(incremental),
            "checkpoint": resume_point,
            "this": self._reference(target),
            "source": self._source,
            "ref": self._ref,
            "var": Var(self.definition.arguments.get("vars") or {}, config, airflow.get("var", {})),
            "env_var": partial(env_var, self.definition.on_env_var),
            "target": {**self._connection, "schema": target.schema.text},
            "model": ModelFacts(target.name.text, window),
            **overrides,
        }
        if is_query and self.source_conn_id:
            context["source"] = partial(self._name_in_source, self.source_conn_id)
            context |= {"this": Elsewhere("this"), "ref": lambda *names: Elsewhere(f"ref({names[-1]!r})")}
        sql = template.render(context)
        return Rendered(sql, resume_point.used, template, context)

    def _source(self, source_name: str, table_name: str) -> TableReference:
        return self._reference(self._locate(source_name, table_name))

    def _ref(self, name: str, name_in_package: str | None = None) -> TableReference:
        return self._reference(self._locate(str(self.target.schema), name_in_package or name))

    def _reference(self, relation: Relation) -> TableReference:
        return TableReference(relation, self._connection["database"])
