"""Which tables each table reads or waits for, across the DAGs that the reader may see."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from urllib.parse import unquote

from airflow_incremental.engine.history import reader
from airflow_incremental.engine.history.reader import Audience
from airflow_incremental.internals import create_session
from airflow_incremental.monitoring import databases, targets, verdicts
from airflow_incremental.monitoring.dags import Dag, known_dags
from airflow_incremental.monitoring.findings import WORST_FIRST, Finding, Health
from airflow_incremental.monitoring.health import Table
from airflow_incremental.monitoring.targets import Target
from airflow_incremental.postgres.names import Name, Relation, commas, literal
from airflow_incremental.postgres.session import Session
from airflow_incremental.sql import tables as sql_tables

# In these states a table gets no new rows, and so neither does what is made of it.
_STOPPED = ("failing", "missing", "blocked")


@dataclass(eq=False)
class Node:
    """
    A table that a task loads, or else a source: a table that none is known to load, or another database.

    :param id: stands for it in an address, and names nothing.
    :param parents: whether it reads each, or only waits for it.
    :param findings: a table's own, or what a project's tests and freshness checks say of a source.
    :param is_held_back: a table upstream of it is stopped.
    """

    id: str
    label: str
    table: Table | None = None
    is_database: bool = False
    parents: dict[Node, bool] = field(default_factory=dict, repr=False)
    children: list[Node] = field(default_factory=list, repr=False)
    findings: list[Finding] = field(default_factory=list)
    is_held_back: bool = False

    @property
    def health(self) -> Health | None:
        """None for a source against which nothing is known."""
        return (
            self.table.health
            if self.table
            else min((e.health for e in self.findings), key=WORST_FIRST.index, default=None)
        )

    @property
    def is_stopped(self) -> bool:
        return self.health in _STOPPED

    def follow(self, parent: Node, *, reads: bool) -> None:
        if parent is not self and parent not in self.parents:
            self.parents[parent] = reads
            parent.children.append(self)


def graph(tables: Sequence[Table], audience: Audience) -> list[Node]:
    """The tables in their order, and then their sources."""
    nodes = [Node(id_of(table), table.label, table, findings=table.findings) for table in tables]
    sources = _follow_queries(nodes, audience)
    _follow_tasks(nodes)
    for node in downstream(child for each in (*nodes, *sources) if each.is_stopped for child in each.children):
        node.is_held_back = True
    return [*nodes, *sources]


def id_of(table: Table) -> str:
    """The id of its node. A table that is yet to be named goes by its task."""
    return _id((table.target.conn_id, table.target.team, table.label) if table.target else (table.tasks, table.label))


def downstream(nodes: Iterable[Node]) -> set[Node]:
    """The nodes and all that follows them."""
    return _reached(nodes, "children")


def upstream(nodes: Iterable[Node]) -> set[Node]:
    """The nodes and all that they follow."""
    return _reached(nodes, "parents")


def _reached(nodes: Iterable[Node], side: str) -> set[Node]:
    pending = list(found := set(nodes))
    while pending:
        new = [each for each in getattr(pending.pop(), side) if each not in found]
        found.update(new)
        pending += new
    return found


def _follow_queries(nodes: list[Node], audience: Audience) -> list[Node]:
    """Link each table to those that its last query names, and return the sources among them."""
    tables = [(node, node.table) for node in nodes if node.table]
    local = {table.target for _, table in tables if table.target and table.runs and not _source_conn_id(table)}
    read = _tables_read(local, audience)
    loaded: dict[object, list[Node]] = defaultdict(list)
    for node, table in tables:
        loaded[table.database, table.label].append(node)
        if not table.exists:
            # Postgres cannot tell the schema of a bare name that leads to nothing.
            loaded[table.database, table.label.rpartition(".")[2]].append(node)
    sources: dict[object, Node] = {}
    spellings: dict[Target, Node] = {}
    for node, table in tables:
        if conn_id := _source_conn_id(table):
            node.follow(sources.setdefault(conn_id, Node(_id(conn_id), conn_id, is_database=True)), reads=True)
        elif target := table.target:
            for name in sorted(read.get(target, ()), key=str):
                key = table.database, name.label
                if key not in loaded:
                    source = sources.setdefault(key, Node(_id((target.conn_id, target.team, name.label)), name.label))
                    if isinstance(name, Relation):
                        spellings[replace(target, schema=name.schema.label, table=name.name.label).key] = source
                for parent in loaded.get(key) or [sources[key]]:
                    node.follow(parent, reads=True)
    _judge_sources(spellings, audience)
    return list(sources.values())


def _judge_sources(sources: dict[Target, Node], audience: Audience) -> None:
    with create_session() as session:
        tests = verdicts.latest(session, known_dags(session, audience.dag_ids), {each.table for each in sources})
    for key, node in sources.items():
        node.findings += verdicts.findings(tests.get(key, ()))


def _tables_read(wanted: Collection[Target], audience: Audience) -> dict[Target, list[Relation | Name]]:
    queries = databases.ask(wanted, lambda session, found: reader.last_queries(session, found, audience)).values
    # Parsed between two questions, since many long queries could use up the time that a database has to answer.
    named = {target: _named_in(sql) for target, sql in queries.items()}
    bare = {target: [name for name in names if isinstance(name, Name)] for target, names in named.items()}
    unsure = [target for target, names in bare.items() if names]
    names = set(chain.from_iterable(bare.values()))
    visible = databases.ask(unsure, lambda session, found: dict.fromkeys(found, _visible(session, names))).values
    return {target: [visible.get(target, {}).get(name, name) for name in own] for target, own in named.items()}


def _visible(session: Session, names: Collection[Name]) -> dict[Relation | Name, Relation]:
    """What each name stands for on the ``search_path``."""
    rows = session.rows(f"""
        select relname, nspname from pg_class c join pg_namespace n on n.oid = c.relnamespace
        where relname in ({commas(literal(name.text) for name in names)}) and pg_table_is_visible(c.oid)""")
    return {Name(name): Relation(Name(schema), Name(name)) for name, schema in rows}


@lru_cache(maxsize=4096)
def _named_in(sql: str) -> list[Relation | Name]:
    # A seed is read from a temporary table.
    return [name for name in sql_tables.named_in(sql) or () if isinstance(name, Name) or name.schema.text != "pg_temp"]


def _source_conn_id(table: Table) -> str | None:
    writer = table.writer
    task = writer.dag.model(writer.task_id)
    return targets.source_conn_id(task, writer.instance) if task else None


def _follow_tasks(nodes: list[Node]) -> None:
    """Link each table to those whose tasks come before its own, or on whose assets its DAG is scheduled."""
    dags: dict[str, Dag] = {}
    by_task: dict[tuple[str, str], dict[Node, None]] = defaultdict(dict)
    by_asset = {}
    for node in nodes:
        assert node.table
        if node.table.target:
            by_asset[f"{node.table.target.conn_id}/{node.label}"] = node
        for writer in node.table.writers:
            dags[writer.dag.dag_id] = writer.dag
            by_task[writer.dag.dag_id, writer.task_id][node] = None
    for dag_id, dag in dags.items():
        roots = dag.downstream.keys() - set(chain.from_iterable(dag.downstream.values()))
        awaited = [by_asset[name] for name in map(unquote, dag.awaited_assets) if name in by_asset]
        steps = [(awaited, roots)]
        for task in dag.models:
            own = list(by_task[dag_id, task.task_id])
            # Lines from all the tables of a mapped task or a schema's copy would hide the rest.
            steps.append(
                ([each for each in own if len(own) == 1 or each.is_stopped], set(dag.downstream[task.task_id]))
            )
        for parents, next_tasks in steps:
            for task_id in _first_models(dag, next_tasks) if parents else ():
                for child in by_task[dag_id, task_id]:
                    for parent in parents:
                        child.follow(parent, reads=False)


def _first_models(dag: Dag, task_ids: Collection[str]) -> Iterator[str]:
    """Those of the tasks that load tables, and the first such after each of the others."""
    seen, pending = set(task_ids), sorted(task_ids)
    while pending:
        if dag.model(task_id := pending.pop()):
            yield task_id
        else:
            pending += [each for each in dag.downstream[task_id] if each not in seen]
            seen.update(dag.downstream[task_id])


def _id(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
