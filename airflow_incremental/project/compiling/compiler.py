"""A node's SQL for a run: real table names, and CTEs for ephemeral models and batches."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from airflow_incremental.caching import cached_property
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.dbt.environment import Lazy
from airflow_incremental.model.jinja.dbt.relations import CTE_PREFIX, TableReference
from airflow_incremental.model.jinja.functions import Config, Elsewhere
from airflow_incremental.model.jinja.rendering import Rendered, Subject
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.postgres.names import MAX_NAME_BYTES, Name, literal, suffixed
from airflow_incremental.project.compiling import databases, deferring
from airflow_incremental.project.descriptions import described_facts
from airflow_incremental.project.facts import NodeFacts, unique_id
from airflow_incremental.project.graph import reach
from airflow_incremental.project.invocation.report import REPORT, Report, now
from airflow_incremental.project.invocation.results import names_for_the_end
from airflow_incremental.project.invocation.runtime_config import RuntimeConfig
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.context import NodeRenderer
from airflow_incremental.project.parsing.value_renderer import ValueRenderer
from airflow_incremental.sql import lexer
from airflow_incremental.sql.batch_trace import BATCH_PREFIX


class Cte(NamedTuple):
    """A batch's rows of a table, or an ephemeral model, whose rendering is then its ``origin``."""

    name: str
    sql: str
    origin: Rendered | None = None


class Compiler(NodeRenderer):
    """Gives real names, and puts the CTEs that they stand for in front of the query."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._ephemerals: set[Node] = set()
        self._batches: dict[str, str] = {}
        if not self.render_context.name_in_source:
            self.context["this"] = self._as_printed(self._this)
        project, database = self._project, self._this.database
        self._report: Report = self.render_context.airflow.get(REPORT) or Report((), dict, list)
        self.context["graph"] = graph = self._report.graph(project, self._node, database)
        self.context["selected_resources"] = Lazy(lambda: sorted(map(unique_id, project.selected)))
        if self._node.kind == "test":
            # dbt has these while it compiles a test, and only later gives them a value.
            self.context |= {"sql": None, "compiled_code": None}
        if self._node.kind == "operation" and self._node.name == "on-run-end":
            self.context |= names_for_the_end(self._report.ends, graph)
        # Packages reach dbt's own settings by way of these two.
        ref = partial(self._ref)
        vars(ref)["config"] = self.context["adapter"].config = RuntimeConfig(project)
        self.context["builtins"]["ref"] = ref

    def render(self, template: Template) -> Rendered:
        started, rendered = now(), super().render(template)
        deferring.refuse_writing(self._project, rendered.sql)
        rendered = _prepend(rendered, self._ctes(rendered.sql))
        if template is self._node.template and self.render_context.warehouse:
            self._report.rendered(self._node, started, rendered.sql)
        return rendered

    def keep_notes(self) -> None:
        """Pass on what this rendering puts in ``graph``. A model's other renderings are repeated, and so cannot."""
        self.context["graph"] = self._report.shared_graph(self._project, self._this.database)

    def _facts(self, database: Any) -> NodeFacts:
        return described_facts(self._project, self._node, database)

    def _complete(self, sql: str) -> str:
        deferring.refuse_writing(self._project, sql)
        return _prepend(Rendered(sql, False, self._node.template, {}), self._ctes(sql)).sql

    def _resolve(self, names: Sequence[str], *, is_source: bool) -> Any:
        graph = self._project.graph
        node = graph.find(self._node, names, is_source=is_source)
        if node is None and is_source and graph.root.file is None:
            return ValueRenderer._source(self, *names)
        if node is None or not node.is_enabled:
            raise graph.missing(self._node, names, is_source=is_source)
        if node.kind != "source" and node not in self._ancestors and self._node.kind != "operation":
            raise IncrementalError(
                f"ref({node.name!r}) was not seen when the project was parsed, so the dependency on it is missing.",
                f"Add the line: -- depends_on: {{{{ ref({node.name!r}) }}}}",
            )
        return self._relation_of(node)

    def _relation_of(self, node: Node) -> Any:
        render_context, node = self.render_context, self._project.deferred.get(node, node)
        if node.problem and (node.is_ephemeral or not node.table):
            raise IncrementalError(node.problem.cause, node.problem.remedy)
        if node.is_ephemeral:
            table = TableReference(self._this.database, None, _cte_name(CTE_PREFIX, node), "cte")
            self._ephemerals.add(node)
        elif render_context.name_in_source:
            if node.kind == "source":
                return render_context.name_in_source(node.schema, node.table)
            return Elsewhere(f"ref({node.name!r})", render_context.reference(node.schema, node.table))
        else:
            databases.refuse_another(self._project, node, render_context)
            table = self._as_printed(render_context.reference(node.schema, node.table))
        if not (render_context.window and (column := node.config.get("event_time"))):
            return table
        # A CTE, unlike a subquery, is right whether or not the model goes on to give it an alias.
        name = str(Name(_cte_name(BATCH_PREFIX, node)))
        start, end = literal(str(render_context.window.start)), literal(str(render_context.window.end))
        self._batches[name] = f"select * from {table} where {column} >= {start} and {column} < {end}"
        return replace(table, _stand_in=name)

    def _as_printed(self, table: TableReference) -> TableReference:
        warehouse = self.render_context.warehouse
        if warehouse is None or self._project.graph.root.file is None:
            return table
        return TableReference.create(warehouse.database, table.schema, table.identifier)

    @cached_property
    def _ancestors(self) -> set[Node]:
        return reach([self._node], lambda node: node.parents)

    def _ctes(self, sql: str) -> list[Cte]:
        batches = [Cte(name, query) for name, query in self._batches.items() if name in sql]
        text = " ".join([sql, *(cte.sql for cte in batches)])
        needed = [node for node in self._ephemerals if _cte_name(CTE_PREFIX, node) in text]
        parts: dict[Node, Rendered] = {}
        # A loop and not recursion, since a chain of ephemeral models may be long.
        while needed:
            if (node := needed.pop()) not in parts:
                render_context = replace(self.render_context, incremental=False, checkpoint=None, window=None)
                this = TableReference(self._this.database, self._this.schema, node.name)
                subject = Subject(this, Config({}, node.config), self._variables)
                inner = Compiler(self._project, node, render_context, subject)
                parts[node] = ValueRenderer.render(inner, node.template)
                needed += inner._ephemerals
        ordered = sorted(parts, key=lambda node: node.position)
        return [Cte(str(Name(_cte_name(CTE_PREFIX, node))), parts[node].sql, parts[node]) for node in ordered] + batches


def _cte_name(prefix: str, node: Node) -> str:
    plain = prefix + node.name
    # Postgres would cut a long name, and two packages may each have a model of one name.
    if len(plain.encode()) <= MAX_NAME_BYTES and not node.package.folder.label:
        return plain
    return suffixed(plain, f"_{hashlib.sha256(node.unique_id.encode()).hexdigest()[:8]}").text


def _prepend(query: Rendered, ctes: Sequence[Cte]) -> Rendered:
    """Put CTEs in front of a query that may have some of its own."""
    opening = list(islice(lexer.tokens(query.sql), 2)) if ctes else []
    if not opening:
        return query
    words = [token.text.lower() for token in opening]
    has_own = words[0] == "with"
    last = opening[1] if words == ["with", "recursive"] else opening[0]
    start = last.start + len(last.text) * has_own
    text, parts = " " if has_own else "with ", []
    for cte in ctes:
        # Left to itself, Postgres would store a batch that is read twice, and lose the use of its table's indexes.
        text += f"{cte.name} as {'' if cte.origin else 'not materialized '}(\n"
        if cte.origin:
            parts.append((start + len(text), cte.origin))
        statements = lexer.statements(cte.sql)
        end = statements[-1][-1].start + len(statements[-1][-1].text) if statements else 0
        text += f"{cte.sql[:end]}\n){',' if has_own or cte is not ctes[-1] else ''}\n"
    sql = query.sql[:start] + text + query.sql[start:]
    return replace(query, sql=sql, added=(start, len(text)), parts=parts)
