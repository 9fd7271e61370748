"""A model: a template, its options and its target, ready to be rendered for any mode."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, partial
from typing import Any

from airflow_incremental.caching import cached_property
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import fingerprint
from airflow_incremental.model.jinja import quoting
from airflow_incremental.model.jinja.dbt.adapter import Warehouse
from airflow_incremental.model.jinja.dbt.database_macros import ASKING_NAMES, ASKING_WORDS
from airflow_incremental.model.jinja.dbt.helpers import ANY_TIME
from airflow_incremental.model.jinja.dbt.relations import TableReference
from airflow_incremental.model.jinja.functions import Config
from airflow_incremental.model.jinja.rendering import RenderContext, Rendered, Subject
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.namespace import Namespace
from airflow_incremental.model.options import combine, conflicts, parse
from airflow_incremental.model.windows import Backfill, Grid, Window
from airflow_incremental.postgres.names import Name, Relation, check_length, readings, split_table

# Names whose values stay the same from run to run unless somebody changes the model or its settings.
_STEADY_NAMES = {"var", "params", "conn", "run_started_at"}
_OUR_PARAMS = ("full_refresh", "backfill_", "allow_empty")
# These decide what is kept of a row that was read.
_APPLYING_OPTIONS = ("strategy", "unique_key", "merge_update_columns", "merge_exclude_columns")
_RARER_OPTIONS = ("deleted_column", "source_conn_id", "sql_header")
_PLACING_OPTIONS = ("default_schema", "source_conn_id")
# Options are read before it is known whether the model has batches.
_ANY_WINDOW = Grid("day", "UTC").window_at(ANY_TIME)


@dataclass(frozen=True)
class Claim:
    """
    What a model of a schema's copy asks of a target that exists.

    :param mark: a comment in its SQL, by which the history tells its runs from any other model's.
    :param as_of: the time of the source's snapshot by the target's clock, after which no other run may have ended.
    """

    mark: str
    as_of: datetime | None = None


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
    namespace: Namespace = field(default_factory=Namespace)
    claim: Claim | None = None


class Model:
    """
    A definition whose options have been read, with the database that its template can ask.

    :param name_in_source: gives SQL for a table, from a ``source_conn_id``, a schema and a name.
    :param quoting_of: gives that of a ``source_conn_id``.
    """

    def __init__(
        self,
        definition: Definition,
        warehouse: Warehouse,
        name_in_source: Callable[[str, str, str], str],
        quoting_of: Callable[[str], quoting.Quoting],
    ) -> None:
        self.template = definition.template
        self.definition = definition
        self._namespace = definition.namespace
        self._name_in_source = cache(name_in_source)
        self._quoting_of = quoting_of
        self._context = RenderContext(
            warehouse.connection, cache(warehouse.locate), definition.context, definition.on_env_var, warehouse
        )
        given = self.options = parse(combine({}, definition.arguments))
        first = self._read_config(_ANY_WINDOW)
        # config() may have moved the target or the query, and may itself have mentioned `this`.
        has_moved = any(getattr(self.options, name) != getattr(given, name) for name in _PLACING_OPTIONS)
        if has_moved or (first.context["model"].batch_used and not self._any_window):
            self._read_config(self._any_window)
        conflicts.check(self.options)
        self.descriptions = self._namespace.descriptions()
        self.seed = self._namespace.seed()
        if self.options.materialized == "seed" and not self.seed:
            raise IncrementalError(
                "only a CSV file among a project's seeds can be a seed.", "Use materialized='table'."
            )
        # Taken before any row is read, so that a file which is replaced during the run is loaded again.
        self.seed_digest = self.seed.digest() if self.seed else None

    @property
    def target(self) -> Relation:
        schema, table = split_table(self.definition.target)
        schema = schema or self.options.default_schema
        # Cut short, as the names of sources are, two targets could be one table.
        for written in filter(None, (schema, table)):
            check_length(readings(written)[0])
        return self._context.locate(schema, table)

    @property
    def run_schema(self) -> Name | None:
        """The schema that a project's run was given, which the model may have left for one of its own."""
        written = self._namespace.schema
        if not written:
            return None
        return self.target.schema if self.target.schema in readings(written) else readings(written)[-1]

    @property
    def source_conn_id(self) -> str | None:
        """The connection that runs the query, unless that is the target's."""
        conn_id = self.options.source_conn_id
        return None if conn_id == self._context.connection["name"] else conn_id

    def render(self, *, incremental: bool, checkpoint: str | None = None, window: Window | None = None) -> Rendered:
        """
        Render the query.

        :param checkpoint: the SQL that ``{{ checkpoint }}`` prints.
        :param window: the batch, which a microbatch model must be given.
        """
        if not incremental and window is None:
            return self._first_load
        return self._render_query(self._context_for(incremental, checkpoint, window))

    def render_option(self, name: str, text: str, *, incremental: bool, is_query: bool = False) -> Rendered:
        """
        Render SQL that came as an option, such as a hook.

        :param is_query: it runs where the model's query does.
        """
        template = Template(text, self.template.environment, name)
        return self._render(template, self._config, self._context_for(incremental), is_query=is_query)

    def preview_option(self, name: str, text: str, *, incremental: bool) -> Rendered:
        """``render_option`` without running any SQL of the template's own."""
        dry = replace(self._context_for(incremental), warehouse=None, is_lenient=True)
        return self._render(Template(text, self.template.environment, name), self._config, dry, is_query=False)

    def views_below(self) -> set[Relation]:
        return {self._context.locate(*name) for name in self._namespace.views_below()}

    @cached_property
    def names(self) -> frozenset[str]:
        """Every Jinja name that the query mentions, also through macros, vars and ephemeral models."""
        return frozenset().union(*(template.names for template in self._templates))

    @property
    def asks_about_this(self) -> bool:
        """Whether the template's own queries could look at what the target holds."""
        return "this" in self.names and self._asks_database

    @cached_property
    def fingerprint(self) -> str:
        """Changes when the model could store other rows from the same source."""
        return self.fingerprint_with(self.options.checkpoint_column or "")

    def fingerprint_with(self, checkpoint: str) -> str:
        """The fingerprint, given that rows are read in the order of this column, on which a ceiling may thus rise."""

        def sql(*, incremental: bool) -> str:
            context = self._context_for(incremental, "null" if incremental else None, self._any_window)
            return self._render_dry(self._new_config(), replace(context, is_timeless=True)).sql

        airflow, applied = self.definition.context, [getattr(self.options, name) for name in _APPLYING_OPTIONS]
        # Only where they are set, since a changed fingerprint costs a full read.
        applied += [{name: value} for name in _RARER_OPTIONS if (value := getattr(self.options, name))]
        if not (self.names & airflow.keys() - _STEADY_NAMES or self._asks_database):
            split = fingerprint.words if self._source_quoting is quoting.POSTGRES else fingerprint.foreign_words
            return fingerprint.digest([applied, *(split(sql(incremental=mode)) for mode in (False, True))])
        # The SQL differs from one run to the next. Only part of it counts, beside whatever the user can edit.
        params = airflow.get("params", {}) if "params" in self.names else {}
        written = {word for template in self._templates for word in fingerprint.words(template.source)}

        def choosing(sql: str) -> list[str]:
            return fingerprint.row_choosing_words(sql, self._source_quoting.as_postgres(sql), checkpoint, written)

        words = choosing(sql(incremental=False))
        # The incremental branch adds its values. It may well rely on the database, and so fail without one.
        with suppress(IncrementalError):
            known = {*written, *words}
            words += [
                word for word in choosing(sql(incremental=True)) if word[0] in "'0123456789" and word not in known
            ]
        return fingerprint.digest(
            [
                applied,
                words,
                [word for template in self._templates for word in template.source.split()],
                [*sorted(self.options.vars.items()), *self._namespace.variables()],
                sorted(item for item in params.items() if not item[0].startswith(_OUR_PARAMS)),
            ]
        )

    @cached_property
    def _templates(self) -> list[Template]:
        return self._namespace.templates(self.template)

    @cached_property
    def _asks_database(self) -> bool:
        return bool(self.names & ASKING_NAMES) or any(template.words & ASKING_WORDS for template in self._templates)

    @property
    def _source_quoting(self) -> quoting.Quoting:
        return self._quoting_of(self.source_conn_id) if self.source_conn_id else quoting.POSTGRES

    @property
    def _any_window(self) -> Window | None:
        return _ANY_WINDOW if self.options.strategy == "microbatch" else None

    @cached_property
    def _first_load(self) -> Rendered:
        return self._render_query(self._context_for(False, window=self._any_window))

    def _new_config(self) -> Config:
        return self._namespace.config(self.definition.arguments)

    def _read_config(self, window: Window | None) -> Rendered:
        self._config = self._new_config()
        rendered = self._render_dry(self._config, self._context_for(False, window=window))
        self.options = parse(self._namespace.settings(self._config, self.definition.arguments))
        return rendered

    def _context_for(
        self, incremental: bool, checkpoint: str | None = None, window: Window | None = None
    ) -> RenderContext:
        incremental = incremental and self.options.strategy != "auto"
        return replace(
            self._context,
            incremental=incremental,
            full_refresh=self.options.full_refresh and self.options.allow_full_refresh and not incremental,
            checkpoint=checkpoint if self.options.checkpoint_column else None,
            window=window,
        )

    def _render_query(self, context: RenderContext) -> Rendered:
        config = self._new_config()
        rendered = self._render(self.template, config, context, is_query=True)
        if late := config.settings.keys() - self._config.settings.keys():
            condition = "is_incremental()" if context.incremental else "execute"
            raise IncrementalError(
                f"config() sets {', '.join(sorted(late))} only when {condition} is true.",
                "Options are read before the mode is known: move config() out of the condition.",
            )
        return rendered

    def _render_dry(self, config: Config, context: RenderContext) -> Rendered:
        """Render the query without running any SQL of its own, which may have side effects or need the target."""
        dry = replace(context, warehouse=None, is_lenient=self._asks_database)
        return self._render(self.template, config, dry, is_query=True)

    def _render(self, template: Template, config: Config, context: RenderContext, *, is_query: bool) -> Rendered:
        if is_query and self.source_conn_id:
            context = replace(context, name_in_source=partial(self._name_in_source, self.source_conn_id))
        this = TableReference.of(self.target, context.connection["database"])
        subject = Subject(this, config, self.definition.arguments.get("vars") or {})
        with quoting.in_force(self._source_quoting if is_query else quoting.POSTGRES):
            return self._namespace.render(template, context, subject)
