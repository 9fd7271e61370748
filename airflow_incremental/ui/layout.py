"""The geometry of the graph: each node stands to the right of those that it follows. The template draws it as SVG."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from airflow_incremental.monitoring.lineage import Node

WIDTH, HEIGHT = 190, 44
_COLUMN_GAP, _ROW_GAP, _LANE_GAP = 52, 10, 6


class Box(NamedTuple):
    node: Node
    x: int
    y: int


class Line(NamedTuple):
    """An SVG path that ends at a node."""

    path: str
    reads: bool
    holds_back: bool


class Drawing(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    lines: list[Line]


@dataclass(eq=False)
class _Slot:
    """A node's place in its column or, with no height, the lane in which its lines cross a later one."""

    node: Node
    column: int
    height: int
    before: list[_Slot] = field(default_factory=list)
    after: list[_Slot] = field(default_factory=list)
    middle: float = 0


def draw(nodes: Sequence[Node]) -> list[Drawing]:
    """A drawing for each group of nodes that hang together, in the order of each group's first node."""
    shown = set(nodes)
    parents = {node: [each for each in node.parents if each in shown] for node in nodes}
    return [_draw(_columns(group, parents), parents) for group in _groups(nodes, shown)]


def _groups(nodes: Sequence[Node], shown: Collection[Node]) -> Iterator[list[Node]]:
    seen = set[Node]()
    for first in nodes:
        if first not in seen:
            seen.add(first)
            group = [first]
            for node in group:
                new = [
                    each
                    for each in dict.fromkeys((*node.parents, *node.children))
                    if each in shown and each not in seen
                ]
                seen.update(new)
                group += new
            # By name, so that a table keeps its place when states change.
            yield sorted(group, key=lambda node: node.label)


def _columns(group: list[Node], parents: dict[Node, list[Node]]) -> dict[Node, int]:
    """Each node's column. Where tables read each other in a circle, one line of it is left to point back."""
    columns: dict[Node, int] = {}
    entered, pending = set[Node](), list(group)
    while pending:
        node = pending[-1]
        if node in entered:
            columns.setdefault(pending.pop(), max((columns[e] + 1 for e in parents[node] if e in columns), default=0))
        else:
            entered.add(node)
            pending += [each for each in parents[node] if each not in entered]
    for node in group:
        # A source stands right before its first reader, which spares a long line.
        if not parents[node] and (readers := [columns[each] for each in node.children if each in columns]):
            columns[node] = min(readers) - 1
    return columns


def _draw(columns: dict[Node, int], parents: dict[Node, list[Node]]) -> Drawing:
    slots = {(node, column): _Slot(node, column, HEIGHT) for node, column in columns.items()}
    for node, column in columns.items():
        for parent in parents[node]:
            later = slots[node, column]
            for passed in range(column - 1, columns[parent] - 1, -1):
                is_known = (parent, passed) in slots
                earlier = slots.setdefault((parent, passed), _Slot(parent, passed, 0))
                earlier.after.append(later)
                later.before.append(earlier)
                if is_known:
                    break
                later = earlier
    _place(list(slots.values()))
    boxes = [Box(slot.node, _left(slot), round(slot.middle - HEIGHT / 2)) for slot in slots.values() if slot.height]
    lines = [
        Line(_path(slots, columns, parent, node), node.parents[parent], parent.is_stopped or parent.is_held_back)
        for node in columns
        for parent in parents[node]
    ]
    height = max(slot.middle + slot.height / 2 for slot in slots.values())
    width = max(box.x for box in boxes) + WIDTH
    return Drawing(width, round(height), boxes, sorted(lines, key=lambda line: line.holds_back))


def _place(slots: list[_Slot]) -> None:
    """Move each slot near the middle of its neighbours, in sweeps to the right and back. That untangles the lines."""
    by_column = defaultdict(list)
    for slot in slots:
        by_column[slot.column].append(slot)
    columns = [by_column[number] for number in sorted(by_column)]
    for side in ("before", "after", "before"):
        for column in columns if side == "before" else reversed(columns):
            for slot in column:
                if neighbours := getattr(slot, side):
                    slot.middle = sum(each.middle for each in neighbours) / len(neighbours)
            _spread(column)
    top = min(slot.middle - slot.height / 2 for slot in slots)
    for slot in slots:
        slot.middle -= top


def _spread(column: list[_Slot]) -> None:
    """Push the slots apart, each run of them around the place that its members want on average."""
    column.sort(key=lambda slot: slot.middle)
    offsets, end = [], 0.0
    for slot in column:
        room = slot.height + (_ROW_GAP if slot.height else _LANE_GAP)
        offsets.append(end + room / 2)
        end += room
    # Each run is how far it is moved from the tightest packing, and how many slots it has.
    runs: list[tuple[float, int]] = []
    for slot, offset in zip(column, offsets, strict=True):
        shift, count = slot.middle - offset, 1
        while runs and runs[-1][0] > shift:
            above, more = runs.pop()
            shift, count = (shift * count + above * more) / (count + more), count + more
        runs.append((shift, count))
    shifts = (shift for shift, count in runs for _ in range(count))
    for slot, offset, shift in zip(column, offsets, shifts, strict=True):
        slot.middle = offset + shift


def _path(slots: dict[tuple[Node, int], _Slot], columns: dict[Node, int], parent: Node, node: Node) -> str:
    first, last = slots[parent, columns[parent]], slots[node, columns[node]]
    lanes = [slots[parent, column] for column in range(first.column + 1, last.column)]
    y, bend = round(first.middle), _COLUMN_GAP // 2
    x = _left(first) + WIDTH
    path = f"M{x} {y}"
    for slot in (*lanes, last):
        left, middle = _left(slot), round(slot.middle)
        path += f"C{x + bend} {y} {left - bend} {middle} {left} {middle}"
        x, y = left + WIDTH, middle
        path += "" if slot is last else f"H{x}"
    return path


def _left(slot: _Slot) -> int:
    return slot.column * (WIDTH + _COLUMN_GAP)
