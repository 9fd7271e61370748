"""A unit test's fixtures, and its model's SQL with other tables in place of the inputs."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from airflow_incremental.errors import IncrementalError, did_you_mean, prefaced
from airflow_incremental.model import documents
from airflow_incremental.model.jinja.dbt.environment import MACROS
from airflow_incremental.model.jinja.dbt.relations import TableReference
from airflow_incremental.model.jinja.functions import Config
from airflow_incremental.model.jinja.macros import Macros
from airflow_incremental.model.jinja.rendering import RenderContext, Rendered, Subject
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.postgres.names import Name
from airflow_incremental.project.compiling.compiler import Compiler
from airflow_incremental.project.graph import FUNCTION_MARK
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.context import ProjectContext
from airflow_incremental.project.reading.fixtures import Fixture

# For the table that a ref() or a source() means, the one that the model is to read.
StandIn = Callable[[TableReference], TableReference]

_INPUT = re.compile(r"(?:ref|source)\s*\(.+\)")
_OVERRIDES = ("macros", "vars", "env_vars")
# Postgres names it in the error, if the model reads it.
_NO_THIS = str(Name("{{ this }}, which is not an input of the unit test"))


class _NotGiven(IncrementalError):
    """The model reads a table for which the test has no fixture."""


class UnitTest:
    """
    A unit test, read and checked. That needs no database.

    :ivar this: the model's own table.
    :ivar given: the fixtures, by the table that each stands in for.
    """

    def __init__(self, project: ProjectContext, test: Node, render_context: RenderContext) -> None:
        assert test.owner
        self._project, self._test, self._model, self._render_context = project, test, test.owner, render_context
        if self._model.config.get("source_conn_id"):
            raise test.unsupported("a unit test of a model with source_conn_id", "model", "Set enabled: false on it.")
        place = test.file.place_of(*test.yaml_path)
        written = {key: test.properties.get(key) for key in ("given", "expect", "overrides")}
        entry = project.layers.yaml_renderer(test.package).value(written, f"the unit test at {place}")
        overrides = documents.section(entry, "overrides", place)
        for key in overrides.keys() - set(_OVERRIDES):
            raise IncrementalError(
                f"the unit test at {place} cannot override {key!r}.", did_you_mean(str(key), _OVERRIDES)
            )
        self._macros, self._variables, self._env_vars = (documents.section(overrides, key, place) for key in _OVERRIDES)
        self.this = render_context.reference(self._model.schema or project.target["schema"], self._model.table or "-")
        self._plain = self._compiler(lambda table: table)
        if not isinstance(entry["given"], list) or not all(isinstance(each, dict) for each in entry["given"]):
            raise IncrementalError(
                f"the unit test at {place} needs a list under 'given'.", "List its inputs, or write given: []."
            )
        self.given = dict(map(self._input, entry["given"]))
        label = f"'expect' at {test.place_of('expect')}"
        self.expected = Fixture.read(documents.section(entry, "expect", place), test.package, label)
        if self.expected.rows is None and self.expected.sql is None:
            raise IncrementalError(f"the unit test at {place} has no expected rows.", "Add them under 'expect'.")

    def query(self, stand_in: StandIn, this: TableReference | None) -> Rendered:
        """The model's SQL as the test asks for it. It can read nothing but fixtures."""

        def given(table: TableReference) -> TableReference:
            if table not in self.given:
                raise _NotGiven(
                    f"the unit test at {self._test.file.place_of(*self._test.yaml_path)} lacks this input.",
                    "List it under 'given', with rows: [] if it should be empty.",
                )
            return stand_in(table)

        column = self._model.config.get("checkpoint_column")
        compiler = self._compiler(given, f"(select max({column}) from {this})" if column and this else None)
        compiler.context["this"] = this or replace(self.this, _stand_in=_NO_THIS)
        return compiler.render(self._model.template)

    def check_inputs(self) -> None:
        """Fail if one is missing. Any other error may come of there being no database."""
        try:
            self.query(lambda table: table, self.this)
        except IncrementalError as error:
            if isinstance(error, _NotGiven):
                raise

    def first_load(self, stand_in: StandIn) -> Rendered:
        """The SQL that would create the model's table. It may have inputs that the test has no need to give."""
        compiler = self._compiler(lambda table: stand_in(table) if table in self.given else table, is_first_load=True)
        return compiler.render(self._model.template)

    def all_of(self, table: TableReference) -> Rendered:
        """The SQL for the real rows of an input, which may be ephemeral."""
        self._plain.context["input"] = table
        return self._plain.render(Template("select * from {{ input }}", self._test.environment, "its query"))

    def sql_of(self, fixture: Fixture) -> Rendered:
        return self._plain.render(Template(fixture.sql or "", self._test.environment, "its SQL"))

    def _input(self, entry: Mapping[str, Any]) -> tuple[TableReference, Fixture]:
        written = str(entry.get("input")).strip()
        label = f"the input {'{{ this }}' if written == 'this' else written} at {self._test.place_of(written)}"
        if written != "this" and not _INPUT.fullmatch(written):
            raise IncrementalError(f"{label} is not a table.", "Use ref(), source() or 'this'.")
        with prefaced(label):
            table = self.this if written == "this" else self._plain.value(f"{{{{ {written} }}}}", "the input")
        if not isinstance(table, TableReference):
            raise IncrementalError(f"{label} gives text, not a relation.", "Make your macro return() the relation.")
        fixture = Fixture.read(entry, self._test.package, label)
        if fixture.rows is None and fixture.sql is None and table not in self._plain.seeds:
            raise IncrementalError(f"{label} has no rows.", "Add rows, or write rows: [] for an empty input.")
        return table, fixture

    def _compiler(self, stand_in: StandIn, checkpoint: str | None = None, *, is_first_load: bool = False) -> _Compiler:
        subject = Subject(self.this, Config({}, self._model.config), self._variables)
        compiler = _Compiler(
            stand_in, self._project, self._model, replace(self._render_context, checkpoint=checkpoint), subject
        )
        macros = {str(name): value for name, value in self._macros.items()}
        if is_first_load:
            macros |= {"is_incremental": False, "dbt.is_incremental": False}
        context, env_var = compiler.context, compiler.context["env_var"]
        context[MACROS] = _OverriddenMacros(context[MACROS], context, macros)
        context["env_var"] = lambda name, *default, **named: (
            self._env_vars[name] if name in self._env_vars else env_var(name, *default, **named)
        )
        return compiler


class _Compiler(Compiler):
    def __init__(self, stand_in: StandIn, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._stand_in = stand_in
        self.seeds: set[TableReference] = set()
        # A test may list an input that its model does not read.
        self._ancestors = set(self._project.graph.declared)

    def _resolve(self, names: Sequence[str], *, is_source: bool) -> Any:
        table = super()._resolve(names, is_source=is_source)
        if names[-1].endswith(FUNCTION_MARK):
            return table
        with prefaced(f"{'source' if is_source else 'ref'}({', '.join(map(repr, names))})"):
            return self._stand_in(table)

    def _relation_of(self, node: Node) -> Any:
        table = super()._relation_of(node)
        if node.kind == "seed":
            self.seeds.add(table)
        return table


class _OverriddenMacros:
    """Looks up names, of which some have a fixed value. A macro among them returns it, whatever its arguments."""

    def __init__(self, macros: Macros, context: Mapping[str, Any], values: Mapping[str, Any]) -> None:
        self._macros = macros
        self._context = context
        self._values = values

    def resolve(self, name: str) -> Any:
        found = self._macros.resolve(name)
        # dbt's own macros are the same with and without their package.
        for key in (name, f"dbt.{name}"):
            if key in self._values:
                return _fixed(self._context.get(name) if found is None else found, self._values[key])
        own = {key.partition(".")[2]: value for key, value in self._values.items() if key.startswith(f"{name}.")}
        own |= self._values if name == "dbt" else {}
        return _OverriddenPackage(found, own) if own and found is not None else found


class _OverriddenPackage:
    def __init__(self, package: Any, values: Mapping[str, Any]) -> None:
        self._package = package
        self._values = values

    def __getitem__(self, macro: str) -> Any:
        found = self._package[macro]
        return _fixed(found, self._values[macro]) if macro in self._values else found

    def __contains__(self, macro: str) -> bool:
        return macro in self._package


def _fixed(original: Any, value: Any) -> Any:
    return (lambda *arguments, **keywords: value) if callable(original) else value
