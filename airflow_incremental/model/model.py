"""A model: a template, its options and its target, ready to be rendered for any mode."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import cache, cached_property, partial
from typing import Any

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import conflicts, fingerprint
from airflow_incremental.model.functions import Checkpoint, Config, IsIncremental, TableReference, Var, env_var
from airflow_incremental.model.options import combine, parse
from airflow_incremental.model.template import Template
from airflow_incremental.postgres.names import Relation, split_table

Locate = Callable[[str | None, str], Relation]

# Names whose values stay the same from run to run unless somebody changes the model or its settings.
_STEADY_NAMES = {"var", "params", "conn", "run_started_at"}
# These decide what is kept of a row that was read.
_APPLYING_OPTIONS = ("strategy", "unique_key", "merge_update_columns", "merge_exclude_columns")
# Like now() in SQL, the start of the run is no change to the query.
_ANY_TIME = datetime(2000, 1, 1, tzinfo=timezone.utc)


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
    """
    :param locate: finds the relation that a schema and a table name, as written, stand for.
    :param connection: what ``target`` says of the connection in a template.
    """

    def __init__(self, definition: Definition, locate: Locate, connection: Mapping[str, Any]) -> None:
        self.template = definition.template
        self._definition = definition
        self._locate = cache(locate)
        self._connection = connection
        self._started_at = datetime.now(timezone.utc)
        given = self.options = parse(combine({}, definition.arguments))
        self._read_config()
        if self.options.default_schema != given.default_schema:
            # config() moved the target, and may itself have mentioned `this`.
            self._read_config()
        conflicts.check(self.options)

    @property
    def target(self) -> Relation:
        schema, table = split_table(self._definition.target)
        return self._locate(schema or self.options.default_schema, table)

    def render(self, *, incremental: bool, checkpoint: str | None = None) -> Rendered:
        """:param checkpoint: the SQL that ``{{ checkpoint }}`` prints."""
        if not incremental:
            return self._first_load
        config = Config(self._definition.arguments)
        rendered = self._render(self.template, config, incremental=True, checkpoint=checkpoint)
        if late := config.settings.keys() - self._config.settings.keys():
            raise IncrementalError(
                f"config() sets {', '.join(sorted(late))} only when is_incremental() is true.",
                "Options are read before the mode is known: move config() out of the condition.",
            )
        return rendered

    def render_option(self, name: str, text: str, *, incremental: bool) -> Rendered:
        """Render SQL that came as an option, such as a hook."""
        template = Template(text, self.template.environment, name)
        return self._render(template, self._config, incremental=incremental, checkpoint=None)

    @property
    def reads_this(self) -> bool:
        """Whether the query looks at what the target already holds."""
        return "this" in self.template.names and str(self.target) in self.render(incremental=True).sql

    @cached_property
    def fingerprint(self) -> str:
        """Changes when the model could store other rows from the same source; comments and layout do not count."""

        def sql(*, incremental: bool) -> str:
            config = Config(self._definition.arguments)
            checkpoint = "null" if incremental else None
            return self._render(self.template, config, incremental, checkpoint, run_started_at=_ANY_TIME).sql

        airflow, applied = self._definition.context, [getattr(self.options, name) for name in _APPLYING_OPTIONS]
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
                sorted(item for item in params.items() if not item[0].startswith("full_refresh")),
            ]
        )

    def _read_config(self) -> None:
        self._config = Config(self._definition.arguments)
        self._first_load = self._render(self.template, self._config, incremental=False, checkpoint=None)
        self.options = parse(combine(self._config.settings, self._definition.arguments))

    def _render(
        self, template: Template, config: Config, incremental: bool, checkpoint: str | None, **overrides: Any
    ) -> Rendered:
        airflow = self._definition.context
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
            "var": Var(self._definition.arguments.get("vars") or {}, config, airflow.get("var", {})),
            "env_var": partial(env_var, self._definition.on_env_var),
            "target": {**self._connection, "schema": target.schema.text},
            **overrides,
        }
        sql = template.render(context)
        return Rendered(sql, resume_point.used, template, context)

    def _source(self, source_name: str, table_name: str) -> TableReference:
        return self._reference(self._locate(source_name, table_name))

    def _ref(self, name: str, name_in_package: str | None = None) -> TableReference:
        return self._reference(self._locate(str(self.target.schema), name_in_package or name))

    def _reference(self, relation: Relation) -> TableReference:
        return TableReference(relation, self._connection["database"])
