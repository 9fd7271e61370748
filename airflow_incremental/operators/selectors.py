"""The tasks that a DAG param's selectors pick: task ids, and whatever a project's ``select`` takes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.project.graph import reach

_TERM = re.compile(r"(?P<up>@|\d*\+)?(?P<name>.+?)(?P<down>\+\d*)?")
_WORD = re.compile(r'(?:"[^"]*"|\S)+')
_PLAIN_NAME = re.compile(r"[\w.-]+(/.+)?")


def pick(given: str | Sequence[str], models: Mapping[str, Any], field: str) -> dict[str, bool] | None:
    """
    The task ids that are picked, each with whether it was named itself. None if nothing is given.

    One table of a task that copies a schema is ``task/table``.

    :param models: the DAG's incremental tasks by id.
    :param field: what errors call the param.
    """
    picked: dict[str, bool] = {}
    for word in _words(given, models):
        terms = word.split(",")
        # Two names have nothing in common, so a comma between them can only be that of a list.
        for each in terms if all(map(_PLAIN_NAME.fullmatch, terms)) else [word]:
            found = set.intersection(*(_term(term, models, field) for term in each.split(",")))
            if not found:
                raise _no_task(each, field)
            for task_id in found:
                picked[task_id] = picked.get(task_id) or _is_named(task_id, each, models)
    return picked or None


def _words(given: str | Sequence[str], models: Mapping[str, Any]) -> Iterator[str]:
    for item in [given] if isinstance(given, str) else given:
        # In a list, a table's name may have spaces without being quoted.
        is_whole = item is not given and item.count("/") == 1 and _is_copied_table(item.strip(), models)
        for word in item.split(",") if is_whole else _WORD.findall(item):
            if terms := list(filter(None, word.strip().replace('"', "").split(","))):
                yield ",".join(terms)


def _is_copied_table(name: str, models: Mapping[str, Any]) -> bool:
    task = models.get(name.partition("/")[0])
    return "/" in name and task is not None and task.operator_class.loads_many_tables


def _parts(term: str) -> tuple[str, ...]:
    """A name with the operators before and after it."""
    match = _TERM.fullmatch(term)
    return match.groups("") if match else ("", term, "")


def _is_named(task_id: str, word: str, models: Mapping[str, Any]) -> bool:
    node = getattr(models.get(task_id), "node", None)
    names = {_parts(term)[1] for term in word.split(",")}
    return word == task_id or task_id in names or (node is not None and node.name in names)


def _term(text: str, models: Mapping[str, Any], field: str) -> set[str]:
    if _is_copied_table(text, models):
        return {text}
    up, name, down = _parts(text)
    in_projects = {task_id: task for task_id, task in models.items() if hasattr(task, "project")}
    projects = {task.project for task in in_projects.values()}
    spellings = [name, f"source:{name}"]
    if own := in_projects.get(name):
        # Two groups may build one project for two tenants, and a task id means only its own.
        place = own.conn_id, own.project.identity
        projects = {task.project for task in in_projects.values() if (task.conn_id, task.project.identity) == place}
        spellings = [".".join(own.node.fqn)]
    elif name in models:
        projects = set()
    nodes = {project: _nodes(project, [f"{up}{each}{down}" for each in spellings]) for project in projects}
    if name not in models and not any(nodes.values()):
        known = {*models, *(task.node.name for task in in_projects.values())}
        raise IncrementalError(
            f"{field} names {name!r}, which is not an incremental task of this DAG or part of one of its projects.",
            did_you_mean(name, sorted(known)),
        )
    inside = {task_id for task_id, task in in_projects.items() if nodes.get(task.project)}
    found = {task_id for task_id in inside if in_projects[task_id].node in nodes[in_projects[task_id].project]}
    start = {name} if name in models else {task_id for task_id in found if _is_named(task_id, name, models)}
    # Within a project only ref() counts, since its tasks also wait for tests of models that they do not read.
    return found | start | _along_dag(start, found, up, down, models) - inside


def _nodes(project: Any, selectors: Sequence[str]) -> set[Any]:
    return next(filter(None, map(project.matching, selectors)), set())


def _along_dag(start: set[str], by_ref: set[str], up: str, down: str, models: Mapping[str, Any]) -> set[str]:
    """What the operators around a name add through the DAG's own dependencies."""
    tasks = next(iter(models.values())).dag.task_dict

    def walk(first: set[str], direction: str, operator: str) -> set[str]:
        def next_models(task_id: str) -> set[str]:
            neighbours = getattr(tasks[task_id], direction)
            return reach(neighbours, lambda each: () if each in models else getattr(tasks[each], direction))

        if depth := operator.strip("@+"):
            return reach(first, lambda task_id: next_models(task_id) & models.keys(), int(depth))
        return reach(first, lambda task_id: getattr(tasks[task_id], direction)) & models.keys()

    # With one operator and no depth, whatever ref() reached lies in that direction too.
    first = start | by_ref if up + down in ("+", "@") else start
    below = walk(first, "downstream_task_ids", down) if down or up == "@" else set()
    return below | (walk(below if up == "@" else first, "upstream_task_ids", up) if up else set())


def _no_task(word: str, field: str) -> IncrementalError:
    if _PLAIN_NAME.fullmatch(word):
        return IncrementalError(
            f"{field} names {word!r}, which has no task in this DAG: it is ephemeral, a source, or not selected.",
            f"Write {word}+ for the tables that read it.",
        )
    return IncrementalError(
        f"{field} has {word!r}, which matches no task of this DAG.",
        "A comma means both and a space means either, as in dbt." if "," in word else "Correct it.",
    )
