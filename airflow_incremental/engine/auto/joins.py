"""
The changes of a join, from those of its two sides.

Only the present rows of a side can be read. Its earlier rows are those less its changes, which weights can express.
"""

from __future__ import annotations

from airflow_incremental.engine.auto.deltas import WEIGHT, Saved, image, partners, union, weighted
from airflow_incremental.postgres.names import commas
from airflow_incremental.sql.relational.nodes import Node, conjunction
from airflow_incremental.sql.relational.operators import Join


def changes(join: Join, left: Saved | None, right: Saved | None, one_by_one: bool) -> str:
    """A query for the join's changes. At least one side has some."""
    first, second = (_Side(join, *each, one_by_one) for each in zip(join.inputs, (left, right), strict=True))
    terms, ctes = [], []
    if left:
        terms.append(weighted(first.changed_with_present(second), join.columns, WEIGHT))
    if right:
        ctes.append(f"left_pairs as ({first.earlier_with_changed(second)})")
        terms.append(weighted("table left_pairs", join.columns, f"own * {WEIGHT}"))
    if join.kind != "inner":
        terms += first.unmatched(second, "left_pairs")
    if join.kind == "full":
        ctes += [f"right_pairs as ({second.earlier_with_changed(first)})"] if left else []
        terms += second.unmatched(first, "right_pairs")
    return f"{'with ' * bool(ctes)}{commas(ctes)} {union(terms)}"


class _Side:
    def __init__(self, join: Join, node: Node, changed: Saved | None, one_by_one: bool) -> None:
        self.node, self.changed = node, changed
        self._join, self._condition, self._one_by_one = join, conjunction(join.conditions), one_by_one

    def changed_with_present(self, other: _Side, outputs: str = "*") -> str:
        assert self.changed
        return partners(self.changed.select(outputs), other.node.sql, self._condition, one_by_one=self._one_by_one)

    def earlier_with_changed(self, other: _Side) -> str:
        """Pair its earlier rows, weighted by ``own``, with the other side's changes, told apart by ``change``."""
        assert other.changed
        numbered, both = "*, ctid as change", commas([*self.node.columns, *other.node.columns, "change", WEIGHT])
        present = f"select {both}, 1::bigint as own from ({other.changed_with_present(self, numbered)}) t"
        if not self.changed:
            return present
        undone = self.changed.select(commas([*self.node.columns, f"-{WEIGHT} as own"]))
        pairs = partners(other.changed.select(numbered), undone, self._condition, one_by_one=False)
        return f"{present} union all select {both}, own from ({pairs}) t"

    def unmatched(self, other: _Side, pairs: str) -> list[str]:
        """The changes among its rows that have no partner, and that the join fills up with NULLs."""
        columns, found = self.node.columns, []
        lookup = f"select from ({other.node.sql}) other where {self._condition}"
        if self.changed:
            alone = f"not exists ({lookup}{' offset 0' * self._one_by_one})"
            found.append(f"select * from ({self.changed.select()}) t where {alone}")
        if other.changed:
            # A row that gained three partners had none before if it has no fourth now. One that lost some has none
            # now if it has no first.
            counted = f"""
                select distinct on (image) *, sum(own) over (partition by image, change) as copies,
                    sum(own * {WEIGHT}) over (partition by image) as total
                from (select {commas([*columns, "own", "change", WEIGHT])}, {image(columns)} as image from {pairs}) t"""
            turned = f"""select * from ({counted}) t
                where total <> 0 and not exists ({lookup} offset greatest(total / nullif(copies, 0), 0))"""
            found.append(weighted(turned, columns, "(-sign(total) * copies)::bigint"))
        nulls = f"left join (select * from ({other.node.sql}) t where false) other on true"
        return [f"select {commas([*self._join.columns, WEIGHT])} from ({rows}) t {nulls}" for rows in found]
