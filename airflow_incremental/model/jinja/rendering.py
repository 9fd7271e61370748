"""One rendering of a template: what it is for, the names that it sees, and the SQL that comes of it."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import lru_cache, partial
from typing import Any
from uuid import NAMESPACE_URL, uuid4, uuid5

from jinja2 import Environment

from airflow_incremental.model.jinja.dbt.adapter import Adapter, Statements, Warehouse
from airflow_incremental.model.jinja.dbt.database_macros import database_macros
from airflow_incremental.model.jinja.dbt.environment import MACROS
from airflow_incremental.model.jinja.dbt.helpers import ANY_TIME, HELPERS, RAISERS, STOPPED_MODULES
from airflow_incremental.model.jinja.dbt.relations import TableReference
from airflow_incremental.model.jinja.functions import (
    Checkpoint,
    Config,
    Elsewhere,
    IsIncremental,
    ModelFacts,
    Var,
    env_var,
)
from airflow_incremental.model.jinja.macros import Library, Macros
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.windows import Window
from airflow_incremental.postgres.names import Name, Relation

log = logging.getLogger(__name__)

# The entry of a project's environment for what its run was asked to do. No template can spell it.
ARGUMENTS = "project arguments"

_METADATA_PREFIX = "DBT_ENV_CUSTOM_ENV_"
_snippet = lru_cache(maxsize=1024)(Template)


@dataclass(frozen=True)
class RenderContext:
    """
    What a template is rendered for.

    :param connection: what ``target`` says of the connection.
    :param warehouse: None is dbt's ``execute`` being false: the template's own queries do not run.
    :param is_lenient: unknown names pass, since they may come from those queries or from a DAG run.
    :param is_timeless: the clock and the run's id are pinned, so that two renderings can be compared.
    :param checkpoint: the SQL that ``{{ checkpoint }}`` prints.
    :param name_in_source: gives SQL for a schema and a table, if the query runs on another database.
    """

    connection: Mapping[str, Any]
    locate: Callable[[str | None, str], Relation]
    airflow: Mapping[str, Any] = field(default_factory=dict)
    on_env_var: Callable[[str, str], None] = lambda value, name: None
    warehouse: Warehouse | None = None
    is_lenient: bool = False
    is_timeless: bool = False
    incremental: bool = False
    full_refresh: bool = False
    checkpoint: str | None = None
    window: Window | None = None
    name_in_source: Callable[[str, str], str] | None = None
    started_at: datetime = field(default_factory=lambda: datetime.now(timezone.utc))
    invocation: str = field(default_factory=lambda: str(uuid4()))

    def reference(self, schema: str | None, table: str) -> TableReference:
        return TableReference.of(self.locate(schema, table), self.connection["database"])


@dataclass(frozen=True)
class Subject:
    """Whose template is rendered: what its ``this``, ``config``, ``var()`` and ``model`` say."""

    this: TableReference
    config: Config
    variables: Mapping[str, Any] = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Rendered:
    """
    The SQL that a template gave.

    :param filters_itself: it uses ``{{ checkpoint }}``.
    :param queries: the SQL that the template itself ran.
    :param added: the start and the length of the CTEs that were put into the template's own text.
    :param parts: where in ``sql`` each ephemeral model starts.
    """

    sql: str
    filters_itself: bool
    template: Template
    context: Mapping[str, Any]
    queries: Sequence[str] = ()
    added: tuple[int, int] = (0, 0)
    parts: Sequence[tuple[int, Rendered]] = ()

    def excerpt(self, position: int) -> str:
        for start, part in self.parts:
            if start <= position <= start + len(part.sql):
                return part.excerpt(position - start)
        start, length = self.added
        own = self.sql[:start] + self.sql[start + length :]
        return self.template.excerpt(self.context, own, max(position - length, min(position, start)))


class Rendering:
    """The context of a model that stands alone. A project adds its macros, and its own ``ref`` and ``source``."""

    def __init__(
        self, render_context: RenderContext, environment: Environment, subject: Subject, library: Library
    ) -> None:
        self.render_context = render_context
        self._environment = environment
        self.context: dict[str, Any] = {**HELPERS, "run_started_at": render_context.started_at}
        self._this = subject.this
        self._checkpoint = Checkpoint(render_context.checkpoint)
        self._statements = statements = Statements(render_context.warehouse, self._complete)
        self._macros = Macros(
            library, subject.facts.get("package_name", ""), self.context, is_lenient=render_context.is_lenient
        )
        adapter, say = Adapter(render_context.warehouse, statements, self._macros.dispatch), self._say
        dag_run = render_context.airflow.get("dag_run")
        self.context |= {
            "execute": render_context.warehouse is not None,
            "adapter": adapter,
            **database_macros(adapter, statements),
            "log": lambda msg, info=False: say(logging.INFO if info else logging.DEBUG, msg),
            "print": lambda msg: say(logging.INFO, msg),
            "exceptions": {**RAISERS, "warn": lambda msg, node=None: say(logging.WARNING, msg)},
            **_invocation(environment.globals.get(ARGUMENTS, {}), render_context.full_refresh),
            "dbt_metadata_envs": _metadata_envs(render_context.on_env_var) if render_context.warehouse else {},
            "database": subject.this.database,
            "schema": subject.this.schema,
            "thread_id": getattr(render_context.airflow.get("ti"), "task_id", "main"),
            "should_full_refresh": lambda: render_context.full_refresh,
            "invocation_id": invocation_of(dag_run) if dag_run else render_context.invocation,
            "render": lambda string: self.text(str(string), "the text given to render()"),
            # A DAG's user_defined_macros keep their meaning.
            **environment.globals,
            **render_context.airflow,
        }
        if render_context.is_timeless:
            self.context |= {
                "run_started_at": ANY_TIME,
                "invocation_id": "",
                "thread_id": "",
                "modules": STOPPED_MODULES,
            }
        own = {
            "config": subject.config,
            "is_incremental": IsIncremental(render_context.incremental),
            "checkpoint": self._checkpoint,
            "this": Elsewhere("this", subject.this) if render_context.name_in_source else subject.this,
            "source": self._source,
            "ref": self._ref,
            "var": Var(subject.variables, subject.config, render_context.airflow.get("var", {}), self._expand),
            "env_var": partial(env_var, render_context.on_env_var),
            "target": {**render_context.connection, "schema": subject.this.schema},
            "model": ModelFacts(subject.facts, render_context.window),
        }
        self.context |= {**own, "builtins": own, MACROS: self._macros}

    def render(self, template: Template) -> Rendered:
        sql = template.render(self.context, is_lenient=self.render_context.is_lenient)
        self._statements.is_replay = True
        return Rendered(
            sql, self._checkpoint.is_applied_in(sql), template, self.context, list(self._statements.answers)
        )

    def text(self, source: str, origin: str, **names: Any) -> str:
        template = _snippet(source, self._environment, origin)
        return template.render({**self.context, **names}, is_lenient=self.render_context.is_lenient)

    def _source(self, source_name: str, table_name: str) -> Any:
        return (self.render_context.name_in_source or self.render_context.reference)(source_name, table_name)

    def _ref(self, *names: str, **version: Any) -> Any:
        table = self.render_context.reference(str(Name(str(self._this.schema))), versioned_name(names[-1], **version))
        return Elsewhere(f"ref({names[-1]!r})", table) if self.render_context.name_in_source else table

    def _expand(self, name: str, value: Any) -> Any:
        return value

    def _complete(self, sql: str) -> str:
        return sql

    def _say(self, level: int, message: object) -> str:
        if self.render_context.warehouse and not self._statements.is_replay:
            log.log(level, "%s", message)
        return ""


def versioned_name(model: object, v: Any = None, version: Any = None, **others: Any) -> str:
    """dbt's default for the table that ``ref(model, v=...)`` means, and in a project the name of its node."""
    number = v if version is None else version
    return str(model) if number is None else f"{model}_v{str(number).replace('.', '_')}"


def _invocation(given: Any, full_refresh: bool) -> dict[str, Any]:
    """dbt's command line, as if it had been asked for the same."""
    switches = dict.fromkeys(("empty", "store_failures", "fail_fast", "debug", "quiet", "warn_error", "defer"), False)
    arguments = {**switches, "which": "run", "select": [], "exclude": [], "vars": {}, **given}
    arguments |= {"full_refresh": full_refresh, "invocation_command": f"dbt {arguments['which']}"}
    return {"invocation_args_dict": arguments, "flags": {name.upper(): value for name, value in arguments.items()}}


def _metadata_envs(on_read: Callable[[str, str], None]) -> dict[str, str]:
    names = (name for name in os.environ if name.startswith(_METADATA_PREFIX))
    return {name.removeprefix(_METADATA_PREFIX): env_var(on_read, name) for name in names}


def invocation_of(dag_run: Any) -> str:
    """One id for all the tasks of a DAG run, as for all the models of one ``dbt run``."""
    return str(uuid5(NAMESPACE_URL, f"{dag_run.dag_id} {dag_run.run_id} {dag_run.run_after.timestamp()}"))
