"""Compiling a template so that it counts its own loops and output."""

from __future__ import annotations

from copy import copy, deepcopy
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.filters import FILTERS
from jinja2.visitor import NodeTransformer

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.limits import budget, calls

_GROWING_OPERATORS = frozenset({"+", "*", "**", "%"})
_LIMITED = {name: calls.limited_filter(name, function) for name, function in FILTERS.items()}


def limit(environment: jinja2.Environment) -> None:
    """Put a sandboxed environment's templates under the budget. Their calls must go through ``calls.call``."""
    vars(environment).update(
        budget=budget,
        code_generator_class=_CountingGenerator,
        concat=calls.joined,
        intercepted_binops=_GROWING_OPERATORS,
        call_binop=calls.operate,
    )
    environment.filters = {
        name: _LIMITED[name] if function is FILTERS.get(name) else function
        for name, function in environment.filters.items()
    }


def constant(expression: nodes.Expr, environment: jinja2.Environment) -> Any:
    """The value of an expression, or else ``nodes.Impossible``. Jinja computes no operator that is intercepted."""
    context = nodes.EvalContext(environment)

    class Folder(NodeTransformer):
        def generic_visit(self, node: nodes.Node, *arguments: Any, **keywords: Any) -> nodes.Node:
            node = super().generic_visit(node)
            if not (isinstance(node, nodes.BinExpr) and node.operator in _GROWING_OPERATORS):
                return node
            left, right = node.left.as_const(context), node.right.as_const(context)
            try:
                return nodes.Const(calls.operate(None, node.operator, left, right))
            except (IncrementalError, ArithmeticError, TypeError, ValueError):
                raise nodes.Impossible from None

    with budget.counting():
        # The copy shares the environment.
        return Folder().visit(deepcopy(expression, {id(environment): environment})).as_const(context)


class _CountingGenerator(CodeGenerator):
    """Passes some expressions through a function of ``budget``, which counts a value and returns it."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        # By id, as equal nodes are one key. Holding the node keeps its id from being used again.
        self._counted: dict[int, tuple[nodes.Node, str]] = {}

    def visit(self, node: nodes.Node, *arguments: Any, **keywords: Any) -> None:
        _, function = self._counted.pop(id(node), (None, ""))
        if isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice):
            function = function or "made"
        if function:
            self.write(f"environment.budget.{function}(")
        super().visit(node, *arguments, **keywords)
        if function:
            self.write(")")

    def visit_For(self, node: nodes.For, frame: Frame) -> None:
        # In the body, since a wrapper around the items would hide their number, and any that the body appends.
        turn = nodes.Const(None)
        counted = copy(node)
        counted.body = [nodes.ExprStmt(turn, lineno=node.lineno), *node.body]
        self._count("stepped", turn, *filter(None, [node.test]))
        super().visit_For(counted, frame)

    def visit_Output(self, node: nodes.Output, frame: Frame) -> None:
        self._count("printed", *node.nodes)
        super().visit_Output(node, frame)

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:
        self._count("printed", *node.nodes)
        super().visit_Concat(node, frame)

    def visit_Operand(self, node: nodes.Operand, frame: Frame) -> None:
        if node.op in ("in", "notin"):
            self._count("searched", node.expr)
        super().visit_Operand(node, frame)

    def _count(self, function: str, *expressions: nodes.Node) -> None:
        self._counted |= {id(each): (each, function) for each in expressions}
