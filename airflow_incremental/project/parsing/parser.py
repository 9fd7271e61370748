"""Finding each node's config, table and parents, without a database."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from jinja2 import Undefined

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.dbt.builtin_macros import BUILT_IN
from airflow_incremental.model.jinja.dbt.relations import TableReference
from airflow_incremental.model.jinja.functions import Config
from airflow_incremental.model.jinja.limits.budget import TooMuchWork
from airflow_incremental.model.jinja.rendering import RenderContext, Subject
from airflow_incremental.model.options.values import hook_items
from airflow_incremental.project import contracts, settings
from airflow_incremental.project.listed_tests import GENERIC_TEST
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.context import NodeRenderer, ProjectContext
from airflow_incremental.project.parsing.table_names import TableNames
from airflow_incremental.project.parsing.value_renderer import Placeholder
from airflow_incremental.project.reading import jinja_scan

log = logging.getLogger(__name__)

# A ref() or a source(): whether it is a source, and its arguments.
Call = tuple[bool, tuple[str, ...]]

_LITERAL_REF = re.compile(r"""\bref\(\s*['"]([^'"]+)['"]\s*\)""")
_LITERAL_TAGS = re.compile(r"""\btags\s*=\s*(?:\[[^][]*\]|'[^']*'|"[^"]*")""")


class CallCollector(NodeRenderer):
    """Notes each ``ref()`` and ``source()``, before it is known what they stand for."""

    def __init__(self, project: ProjectContext, node: Node, render_context: RenderContext) -> None:
        self.calls: dict[Call, None] = {}
        self.config = Config({}, node.config)
        this = TableReference(render_context.connection["database"], project.target["schema"], node.name)
        super().__init__(project, node, render_context, Subject(this, self.config))
        # A model's config() is read again in the run, when the connection is known.
        self._guesses: list[tuple[int, IncrementalError]] = []
        target = self.context["target"]
        target |= {key: Placeholder(key, self._guess) for key in target if isinstance(target[key], Placeholder)}

    def refuse_guessed_disabling(self) -> None:
        """Refuse a model that a guess about ``target`` disabled: it has no run that could find the guess wrong."""
        for calls_before, error in self._guesses:
            if not all(map(settings.is_enabled, self.config.calls[calls_before:])):
                self.config(enabled=True)
                raise IncrementalError(f"at {self._node.place_of('enabled')}, {error.cause}", error.remedy)

    def _guess(self, error: IncrementalError) -> None:
        self._guesses.append((len(self.config.calls), error))

    def _resolve(self, names: Sequence[str], *, is_source: bool) -> Any:
        self.calls[is_source, tuple(names)] = None
        return replace(self._this, identifier=names[-1])

    def _relation_of(self, node: Node) -> Any:
        return replace(self._this, identifier=node.name)


class Parser:
    def __init__(self, project: ProjectContext) -> None:
        self._project = project
        self._table_names = TableNames(project)
        self._first_load = replace(project.layers.offline, is_lenient=True)
        self._incremental = replace(self._first_load, incremental=True, checkpoint="null")
        packages = project.library.packages
        direct = ("ref", "source", "config", "var", "render", "builtins", "context", "dispatch", GENERIC_TEST)
        self._entry_names = {*direct, *packages, *(name for macros in packages.values() for name in macros)}
        self._entry_names |= {"function" for node in project.graph.declared if node.kind == "function"}

    def parse(self) -> None:
        graph = self._project.graph
        calls: dict[Node, list[Call]] = {}
        endless = 0
        for node in graph.declared:
            calls[node] = self._read(node)
            # A macro that does not end would take as long again for each model that calls it.
            if isinstance(node.problem, TooMuchWork) and (endless := endless + 1) > 1:
                raise node.problem
        graph.refuse_duplicates()
        for node in graph.declared:
            if heir := self._hand_over_yaml(node):
                calls[heir] = self._read(heir)
        for node in graph.declared:
            node.parents = [node.owner] if node.owner else []
            if node.is_enabled:
                with _noting_problem(node):
                    self._link(node, calls[node])

    def _hand_over_yaml(self, node: Node) -> Node | None:
        """As in dbt, a disabled node's entry, with its config and tests, is for the namesake that replaces it."""
        if node.is_enabled or node.version or not node.described_in or node.kind not in ("model", "snapshot", "seed"):
            return None
        graph = self._project.graph
        heir = next((each for each in graph.named(node.name) if each.kind == node.kind), None)
        if not heir or heir.described_in or "enabled" in (node.properties.get("config") or {}):
            return None
        heir.properties, heir.described_in = node.properties, node.described_in
        for test in graph.declared:
            if test.generic and test.owner is node:
                test.owner = heir
        return heir

    def _read(self, node: Node) -> list[Call]:
        calls: list[Call] = []
        with _noting_problem(node):
            node.config = self._project.layers.config(node)
            if node.source and not self._is_plain_test(node):
                calls = self._collect(node)
        if node.problem:
            # Enough for the rest of the graph to hold, if this node is left out.
            calls = self._literal_refs(node)
        with _noting_problem(node):
            for key in (*settings.PLACING_KEYS, "materialized"):
                if isinstance(node.config.get(key), Undefined):
                    raise node.unsupported(f"a value of {key} that only a run knows", key, "Use a var or a constant.")
            node.is_enabled = settings.is_enabled(node.config)
            if node.is_enabled:
                self._table_names.assign(node)
        return calls

    def _collect(self, node: Node) -> list[Call]:
        try:
            found = CallCollector(self._project, node, self._first_load)
            for expression in jinja_scan.expressions(node.source, self._entry_names):
                jinja_scan.evaluate(expression, found.jinja_context)
        except jinja_scan.NeedsJinja:
            found = CallCollector(self._project, node, self._first_load)
            with _noting_problem(node):
                found.render(node.template)
                if not node.is_test:
                    found.calls |= dict.fromkeys(self._incremental_calls(node))
        with _noting_problem(node):
            found.refuse_guessed_disabling()
        # A broken model may be disabled, and otherwise must still be found by its tags.
        if configured := [*found.config.calls, *(self._literal_tags(node) if node.problem else ())]:
            node.config = self._project.layers.config(node, configured)
        in_query = set(found.calls)
        for key in settings.HOOKS:
            for hook in hook_items(node.config.get(key, [])):
                text = str(hook.get("sql")) if isinstance(hook, dict) else ""
                if "{" in text and not self._entry_names.isdisjoint(re.findall(r"\w+", text)):
                    found.value(text, f"the {key} of {node.file.label}")
        for text in contracts.references(node):
            found.value(text, f"a foreign key of {node.name} in {(node.described_in or node.file).label}")
        # A hook or a foreign key may name its own model.
        is_latest = node.version is not None and node.version.age == "latest"
        own = [(False, (node.name,)), *[(False, node.yaml_names)] * is_latest]
        return [call for call in found.calls if call in in_query or call not in own]

    def _incremental_calls(self, node: Node) -> list[Call]:
        found = CallCollector(self._project, node, self._incremental)
        # dbt never renders this mode without a database, so it may well rely on one.
        try:
            found.render(node.template)
        except TooMuchWork:
            raise
        except IncrementalError:
            return [*found.calls, *self._literal_refs(node)]
        return list(found.calls)

    def _literal_refs(self, node: Node) -> list[Call]:
        return [(False, (name,)) for name in _LITERAL_REF.findall(node.source) if self._project.graph.named(name)]

    def _literal_tags(self, node: Node) -> list[dict[str, Any]]:
        found = CallCollector(self._project, node, self._first_load)
        for written in _LITERAL_TAGS.findall(node.source):
            with suppress(jinja_scan.NeedsJinja):
                jinja_scan.evaluate(f"config({written})", found.jinja_context)
        return found.config.calls

    def _is_plain_test(self, node: Node) -> bool:
        """A built-in test that reads nothing but the model that it is listed under."""
        name = f"test_{node.generic.macro}" if node.generic else ""
        is_built_in = name in BUILT_IN and not self._project.library.called(name)
        return is_built_in and node.generic is not None and "(" not in str(node.generic.arguments)

    def _link(self, node: Node, calls: list[Call]) -> None:
        graph = self._project.graph
        found = {call: graph.find(node, call[1], is_source=call[0]) for call in calls}
        parents = dict.fromkeys(filter(None, (node.owner, *found.values())))
        node.parents = [parent for parent in parents if parent.is_enabled]
        if node.is_test and node.owner and not node.owner.is_enabled:
            node.is_enabled = False
            return
        if node.kind == "unit_test" and not node.owner:
            cause = f"'model' at {node.place_of('model')} names nothing in the project."
            self._skip(node, IncrementalError(cause), is_disabled=False)
        for (is_source, names), parent in found.items():
            # In a plain folder, source('a', 'b') needs no declaration.
            if not (parent.is_enabled if parent else is_source and graph.root.file is None):
                error = graph.missing(node, names, is_source=is_source)
                if not node.is_test:
                    raise error
                self._skip(node, error, is_disabled=parent is not None)

    def _skip(self, test: Node, error: IncrementalError, *, is_disabled: bool) -> None:
        """Leave out a test of something that is not there. As in dbt, no flag makes an error of a disabled one."""
        root, cause = self._project.graph.root, f"The test {test.name} is skipped: {error.cause}"
        if not is_disabled:
            root.flags.warn("NodeNotFoundOrDisabled", cause, "Correct the name, or remove the test.")
        elif test.package is root and not root.flags.is_silenced("InvalidDisabledTargetInTestNode"):
            # A package disables the parts of it that its vars leave out, and there is nothing to mend.
            log.warning("%s", cause)
        test.is_enabled = False


@contextmanager
def _noting_problem(node: Node) -> Iterator[None]:
    try:
        yield
    except IncrementalError as error:
        error.model = error.model or node.name
        node.problem = node.problem or error
