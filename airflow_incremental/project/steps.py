"""From the selected nodes to the steps that run them, and the order among those."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from airflow_incremental.project.node import Node

# Airflow allows 250 characters, the group's id included.
_MAX_ID = 150


@dataclass(eq=False)
class Step:
    """
    One model, or tests that run together. The ``subject`` is the model, or what the tests are about.

    A source among the ``tests`` stands for the check of its freshness.
    """

    id: str
    subject: Node
    tests: list[Node] = field(default_factory=list)
    after: set[Step] = field(default_factory=set, repr=False)


def arrange(nodes: Sequence[Node], selected: set[Node], limited: Sequence[Node] = ()) -> list[Step]:
    """
    Make the steps, each after those that it waits for.

    :param nodes: the whole graph, parents first.
    :param limited: the tables of sources whose freshness is to be checked.
    """
    ancestors = _ancestors(nodes)
    namesakes = Counter(node.name for node in nodes if not node.is_test and node.kind != "function")
    steps: dict[str, Step] = {}

    def step(subject: Node, suffix: str = "") -> Step:
        name = f"{subject.package.name}.{subject.name}" if namesakes[subject.name] > 1 else subject.name
        key = _id(name, suffix)
        while key in steps and steps[key].subject is not subject:
            key += "_"
        return steps.setdefault(key, Step(key, subject))

    built = {
        node: step(node, ".function" * (node.kind == "function"))
        for node in nodes
        if node.is_defined and node in selected
    }
    tests_of: dict[Node, Step] = {}
    unit_tests_of: dict[Node, Step] = {}
    joint: list[Step] = []
    for test in nodes:
        if test.kind == "unit_test" and test.owner and test in selected:
            unit_tests_of[test.owner] = step(test.owner, ".unit_test")
            unit_tests_of[test.owner].tests.append(test)
        elif test.is_test and test in selected:
            last = max(test.parents, key=lambda node: node.position, default=None)
            if last and test.owner in (None, last) and all(_leads_to(each, last, ancestors) for each in test.parents):
                tests_of[last] = step(last, ".test")
                tests_of[last].tests.append(test)
            else:
                joint.append(step(test, ".test"))
                joint[-1].tests.append(test)

    # What a reader of each node waits for. Ephemeral and unselected nodes hand on what they would wait for.
    done: dict[Node, set[Step]] = {}
    # Many projects read their seeds as sources, and count on `dbt seed` having run first.
    seeds = {node.folded_name: own for node, own in built.items() if node.kind == "seed"}
    for node in nodes:
        waits = {each for parent in node.parents for each in done[parent]}
        if seeds and node.kind == "source" and node.folded_name in seeds:
            waits.add(seeds[node.folded_name])
        for own in filter(None, (unit_tests_of.get(node), built.get(node), tests_of.get(node))):
            own.after, waits = waits, {own}
        done[node] = waits
    for each in joint:
        each.after = set(done[each.subject])
    return _hold_back(list(steps.values()), joint, built, ancestors) + _by_source(limited, seeds)


def _by_source(tables: Sequence[Node], seeds: dict[tuple[str, ...], Step]) -> list[Step]:
    """
    One step for the freshness of each source's tables.

    Nothing waits for it, as in ``dbt build``: old rows are not wrong, and a model's other sources may have new ones.
    """
    steps: dict[str, Step] = {}
    for table in tables:
        key = _id(table.name.partition(".")[0], ".freshness")
        steps.setdefault(key, Step(key, table)).tests.append(table)
        if seed := seeds.get(table.folded_name):
            steps[key].after.add(seed)
    return list(steps.values())


def _id(name: str, suffix: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)[:_MAX_ID] + suffix


def _hold_back(steps: list[Step], joint: list[Step], built: dict[Node, Step], ancestors: dict[Node, int]) -> list[Step]:
    """Put a test of several models before the readers of the tested one, except those that it must itself wait for."""
    optional: set[tuple[Step, Step]] = set()
    for step in joint:
        test = step.subject
        tested = [node for node in test.parents if test.owner is None or _leads_to(test.owner, node, ancestors)]
        seen, pending = set(tested), list(tested)
        while pending:
            for child in set(pending.pop().children) - seen:
                seen.add(child)
                if child in built and not _leads_to(child, test, ancestors):
                    built[child].after.add(step)
                    optional.add((step, built[child]))
                else:
                    pending.append(child)
    while True:
        try:
            graph = {step: sorted(step.after, key=lambda each: each.id) for step in steps}
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            # Two such tests can each hold back a model that the other reads.
            step, held = next(edge for edge in pairwise(error.args[1]) if edge in optional)
            held.after.remove(step)


def _ancestors(nodes: Sequence[Node]) -> dict[Node, int]:
    """Each node's own bit and those of its ancestors, by position: a set apiece would be quadratic in a long chain."""
    bits: dict[Node, int] = {}
    for node in nodes:
        bits[node] = 0 if node.is_test else 1 << node.position
        for parent in node.parents:
            bits[node] |= bits[parent]
    return bits


def _leads_to(node: Node, other: Node, ancestors: dict[Node, int]) -> bool:
    """Whether it is the other node or one of its ancestors."""
    return bool(ancestors[other] >> node.position & 1)
