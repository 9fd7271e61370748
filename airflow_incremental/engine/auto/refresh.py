"""Working out a query's changes from those of its tables, by one rule for each kind of operator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from airflow_incremental.engine.auto import joins
from airflow_incremental.engine.auto.capture import SourceLog
from airflow_incremental.engine.auto.deltas import WEIGHT, Saved, Variants, Workspace, image, partners, union, weighted
from airflow_incremental.engine.auto.stored import Stored
from airflow_incremental.postgres.names import commas, null_test
from airflow_incremental.sql.relational.layout import Layout, Segment
from airflow_incremental.sql.relational.nodes import Node, Watch, conjunction
from airflow_incremental.sql.relational.operators import Join, Project, Scan, UnionAll
from airflow_incremental.sql.relational.totals import Totals

# With more, planning a branch for each takes longer than one pass over the rows.
_MAX_NULL_PATTERNS = 16


class Refresh:
    """
    One pass over a tree. Asking for a node's changes brings the segments at and below it up to date.

    :param tables: where each segment is stored, by its top operator.
    :param writes: false for a dry run, whose changes are then only about right.
    """

    def __init__(
        self,
        work: Workspace,
        layout: Layout,
        logs: Mapping[int, SourceLog],
        tables: Mapping[Node, Stored],
        *,
        writes: bool,
    ) -> None:
        self._work, self._logs, self._tables, self._writes = work, logs, tables, writes
        self._segments = {segment.top: segment for segment in layout.segments}
        self._known: dict[Node, Saved | None] = {}

    def changes(self, node: Node) -> Saved | None:
        """The node's changes, if it has any."""
        if node not in self._known:
            if node in self._segments:
                self._known[node] = self._update(self._segments[node])
            else:
                query = self._join(node) if isinstance(node, Join) else self._rule(node)
                self._known[node] = self._work.save_net(query, node.columns) if query else None
        return self._known[node]

    def recompute(self, segment: Segment) -> tuple[Saved | None, str | Variants] | None:
        """
        Find the keys of a segment whose rows may have changed, if there are any, and give a query for those rows.

        The keys are None if it has no key, and so is computed whole.
        """
        node, key = segment.bottom, segment.bottom.key or []
        source, own = node.inputs[0], self.changes(node.inputs[0])
        watched = list(filter(None, map(self._watched, node.watches)))
        if not (own or watched):
            return None
        if not key:
            return None, segment.over(source.sql)

        def touched(one_by_one: bool) -> str:
            found = [own.select()] if own else []
            for changes, condition in watched:
                matches = f"exists (select from ({changes.select()}) t where {condition})"
                by_any = f"select * from ({source.sql}) t where {matches}"
                found.append(
                    partners(changes.select(), source.sql, condition, one_by_one=True) if one_by_one else by_any
                )
            return f"select distinct * from ({union(f'select {commas(key)} from ({rows}) t' for rows in found)}) t"

        keys = self._work.save(touched)
        if not keys.size:
            return None
        rows = self._rows_with(source, key, keys)
        return keys, lambda one_by_one: segment.over(rows(one_by_one))

    def _watched(self, watch: Watch) -> tuple[Saved, str] | None:
        """The values that have changed in a subquery's input, and the condition for the outer rows that they affect."""
        if not (changes := self.changes(watch.node)):
            return None
        # The other conditions would seldom spare a key, and would have each looked up more often.
        conditions = [each for each in watch.conditions if each.equated] or watch.conditions
        columns = [name for name in watch.node.columns if any(name in each.columns for each in conditions)]
        values = f"select distinct on ({image(columns)}) {commas([*columns, WEIGHT])} from ({changes.select()}) t"
        return self._work.save(values), conjunction(conditions)

    def _rule(self, node: Node) -> str | None:
        """A query for the changes of an operator that treats each row on its own."""
        if isinstance(node, Scan):
            log = self._logs[node.oid]
            logged = f"({log.select(list(node.names.values()))}) t({commas([*node.columns, WEIGHT])})"
            return f"select * from {logged}" if log.changes else None
        inputs = [self._unsaved(each) for each in node.inputs]
        if not any(inputs):
            return None
        # An input without changes still has a say in the types of a union.
        empty = [f"{weighted(each.sql, each.columns, 1)} where false" for each in node.inputs]
        queries = [query or nothing for query, nothing in zip(inputs, empty, strict=True)]
        return node.select(*queries, also=[WEIGHT]) if isinstance(node, Project | UnionAll) else node.select(*queries)

    def _unsaved(self, node: Node) -> str | None:
        """A query for a node's changes. A run of filters and computed columns needs no table between its steps."""
        if not node.reads_tables:
            return None
        if node in self._known or node in self._segments or isinstance(node, Join):
            saved = self.changes(node)
            return saved.select() if saved else None
        return self._rule(node)

    def _join(self, node: Join) -> Variants | None:
        left, right = (self.changes(each) if each.reads_tables else None for each in node.inputs)
        return partial(joins.changes, node, left, right) if left or right else None

    def _update(self, segment: Segment) -> Saved | None:
        """Replace the segment's rows for the keys that changed, and return the difference."""
        node, stored, columns = segment.top, self._tables[segment.top], segment.top.columns
        if not (found := self._adjust(node) if isinstance(node, Totals) else self.recompute(segment)):
            return None
        keys, rows = found
        fresh = self._work.save(rows)
        old = self._work.save(stored.with_keys(keys, segment.key, "t.*, t.ctid as row_ctid"))
        both = union([weighted(fresh.select(), columns, 1), weighted(old.select(), columns, -1)])
        changes = self._work.save_net(both, columns)
        if changes and self._writes:
            self._work.session.later(f"""
                delete from {stored.table} where ctid = any(array({old.select("row_ctid")}));
                insert into {stored.table} {fresh.select()}""")
        return changes

    def _adjust(self, node: Totals) -> tuple[Saved | None, str] | None:
        """Like ``recompute``, but from the stored totals and the input's changes alone."""
        if not (changes := self.changes(node.inputs[0])):
            return None
        keys = self._work.save(f"select distinct {commas(node.by)} from ({changes.select()}) t") if node.by else None
        return keys, node.adjusted(self._tables[node].with_keys(keys, node.by), changes.select(), WEIGHT)

    def _rows_with(self, node: Node, columns: Sequence[str], keys: Saved) -> Variants:
        """A query for the node's rows whose ``columns`` hold one of the keys."""
        if node in self._segments and list(columns) == self._segments[node].key:
            return lambda one_by_one: self._tables[node].with_keys(keys, columns)
        own = [f"key_{n}" for n, _ in enumerate(columns)]
        listed = f"select * from {keys.table} t({commas(own)})"
        # Only = and IS NULL can use an index, so there is a branch for each pattern of NULLs.
        tests = commas(null_test(name, null=True) for name in own)
        patterns = self._work.session.rows(f"select count(*), {tests} from ({listed}) t group by {tests}")
        if len(patterns) > _MAX_NULL_PATTERNS:
            is_wanted = f"row({commas(columns)})::record in (select row({commas(own)})::record from ({listed}) t)"
            return lambda one_by_one: f"select * from ({node.sql}) t where {is_wanted}"

        def branch(one_by_one: bool, size: int, *nulls: bool) -> str:
            parts = list(zip(columns, own, nulls, strict=True))
            few = f"{listed} where {' and '.join(null_test(key, null) for _, key, null in parts)} limit {size}"
            same = " and ".join(null_test(name, null) if null else f"{name} = {key}" for name, key, null in parts)
            return f"select {commas(node.columns)} from ({partners(few, node.sql, same, one_by_one=one_by_one)}) t"

        return lambda one_by_one: union(branch(one_by_one, *pattern) for pattern in patterns)
