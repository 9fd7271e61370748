"""The names that a template calls or prints and that nothing defines, found in every branch without rendering it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from jinja2 import Undefined, nodes
from jinja2.runtime import Context

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.template import Template

# Jinja's own, inside loops and macros.
_IMPLICIT = frozenset({"loop", "caller", "varargs", "kwargs", "self", "super"})
# A branch that asks about these may well be meant for another database.
_ABOUT_DATABASE = frozenset({"target", "adapter"})
_NAMESPACES = ("adapter", "dbt", "exceptions")


class UnknownName(NamedTuple):
    """:param is_certain: it stands in no branch, loop or macro, so every rendering meets it."""

    name: str
    line: int
    is_certain: bool


def find(template: Template, context: Context, packages: Collection[str], given: Collection[str]) -> list[UnknownName]:
    """:param given: the names that only a run adds to the context."""
    tree = _tree(template)
    own = assigned(template) | _IMPLICIT | set(given)
    found = []
    for used, asked_about, is_certain in () if template.borrows else _uses(tree, frozenset(), is_certain=True):
        name = _unknown(used, context, packages, own | asked_about)
        if name and asked_about.isdisjoint(_ABOUT_DATABASE):
            found.append(UnknownName(name, used.lineno, is_certain))
    return found


def assigned(template: Template) -> set[str]:
    """Its variables, macros and their arguments."""
    tree = _tree(template)
    variables = {node.name for node in tree.find_all(nodes.Name) if node.ctx != "load"}
    return variables | {node.name for node in tree.find_all(nodes.Macro)}


def refs_under_execute(template: Template) -> Iterator[tuple[str, int]]:
    """The name and the line of each plain ``ref()`` in a branch that asks whether there is a database."""
    for branch in _tree(template).find_all(nodes.If):
        if isinstance(branch.test, nodes.Name) and branch.test.name == "execute":
            for call in branch.find_all(nodes.Call):
                match call:
                    case nodes.Call(node=nodes.Name(name="ref"), args=[nodes.Const(value=str(name))], kwargs=[]):
                        yield name, call.lineno


@lru_cache(maxsize=1000)
def _tree(template: Template) -> nodes.Template:
    """A macro is looked at for each node that may call it."""
    return template.environment.parse(template.source)


def _uses(node: nodes.Node, asked_about: frozenset[str], *, is_certain: bool) -> Iterator[tuple[Any, Any, bool]]:
    """Each expression that is called or printed, with the names in the conditions around it."""
    if isinstance(node, nodes.If | nodes.CondExpr):
        asked_about |= {name.name for name in (node.test, *node.test.find_all(nodes.Name)) if hasattr(name, "name")}
    is_certain = is_certain and not isinstance(
        node, nodes.If | nodes.CondExpr | nodes.For | nodes.Macro | nodes.And | nodes.Or
    )
    for used in [node.node] if isinstance(node, nodes.Call) else node.nodes if isinstance(node, nodes.Output) else ():
        yield used, asked_about, is_certain
    for child in node.iter_child_nodes():
        yield from _uses(child, asked_about, is_certain=is_certain)


def _unknown(used: nodes.Node, context: Context, packages: Collection[str], own: Collection[str]) -> str | None:
    attribute = None
    while isinstance(used, nodes.Getattr | nodes.Getitem):
        used, attribute = used.node, getattr(used, "attr", None)
    if not isinstance(used, nodes.Name) or used.name in own or used.name in context.environment.globals:
        return None
    value = context.resolve(used.name)
    if isinstance(value, Undefined):
        return used.name
    if not attribute or used.name not in (*_NAMESPACES, *packages):
        return None
    # The adapter refuses by name what it lacks.
    with suppress(IncrementalError):
        if not isinstance(context.environment.getattr(value, attribute), Undefined):
            return None
    return f"{used.name}.{attribute}"
