"""Where a model's names and settings come from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from airflow_incremental.model.jinja.functions import Config
from airflow_incremental.model.jinja.macros import Library
from airflow_incremental.model.jinja.rendering import RenderContext, Rendered, Rendering, Subject
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.options import combine
from airflow_incremental.model.seeds.file import SeedFile
from airflow_incremental.postgres.names import Relation


@dataclass(frozen=True)
class Descriptions:
    """The comments that a model is to have: on its relation, and on its columns by their names as written."""

    relation: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)


class Namespace:
    """A model that stands alone has only its own file and its arguments. A project gives it more."""

    # The schema that a project's run was given, as written. A model that stands alone names its table outright.
    schema: str | None = None
    # Whether a table that no task is known to have built is the model's to write, also outside that schema.
    adopts_tables = False

    def config(self, arguments: Mapping[str, Any]) -> Config:
        return Config(arguments)

    def settings(self, config: Config, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The model's options, unparsed."""
        return combine(config.settings, arguments)

    def seed(self) -> SeedFile | None:
        """The file that gives the model's rows, if it is a project's seed."""
        return None

    def descriptions(self) -> Descriptions:
        return Descriptions()

    def templates(self, template: Template) -> list[Template]:
        """The template, and every other that could have a part in its SQL."""
        return [template]

    def variables(self) -> list[tuple[str, Any]]:
        """The values, beyond the ``vars`` option, that could have a part in its SQL."""
        return []

    def views_below(self) -> list[tuple[str, str]]:
        """The schema and the name, as written, of each model downstream, whose view it is if there is one."""
        return []

    def adds_constraints(self, table: Relation) -> bool:
        """Whether the table is that of a model whose contract or hooks may give it constraints in each build."""
        return False

    def render(self, template: Template, render_context: RenderContext, subject: Subject) -> Rendered:
        this = subject.this
        facts = {"name": this.identifier, "alias": this.identifier, "schema": this.schema, "config": subject.config}
        rendering = Rendering(render_context, template.environment, replace(subject, facts=facts), Library())
        return rendering.render(template)
