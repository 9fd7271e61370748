"""Expressions on the columns of one row, as dbt takes them in the place of a column's name."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from airflow_incremental.postgres.names import Name
from airflow_incremental.sql import lexer, parser

_SELECT = "select ("


@dataclass(frozen=True)
class RowExpression:
    """
    It prints as SQL for a query that reads one table.

    :param references: where in the text each column stands, in order.
    :param is_cast: it is a column with nothing but casts on it.
    """

    text: str
    references: tuple[tuple[int, Name], ...]
    is_cast: bool

    @classmethod
    def of_column(cls, name: Name) -> RowExpression:
        return cls(str(name), ((0, name),), True)

    def __str__(self) -> str:
        return f"({self.text}\n)"

    @property
    def columns(self) -> list[Name]:
        return [name for _, name in self.references]

    def of(self, alias: str) -> str:
        """SQL for its value in the row of that alias."""
        cuts = [0, *(start for start, _ in self.references), len(self.text)]
        return f"({f'{alias}.'.join(self.text[start:end] for start, end in pairwise(cuts))}\n)"


def split(text: str) -> list[str]:
    """The items of a list, which may be in parentheses."""
    depth, commas = 0, []
    for token in lexer.tokens(text):
        depth += (token.text in "([") - (token.text in ")]")
        if token.text == "," and depth == 0:
            commas.append(token.start)
    if not commas and text.strip().startswith("(") and "RowExpr" in (_tree(text) or {}):
        return split(text.strip()[1:-1])
    return [text[start + 1 : end].strip() for start, end in pairwise([-1, *commas, len(text)])]


def read(text: str) -> RowExpression | None:
    """None unless it is one expression, with no subquery and no table's name in it."""
    tree = _tree(text)
    if tree is None or any(parser.find(tree, "SubLink")):
        return None
    references = []
    for reference in parser.find(tree, "ColumnRef"):
        field, *more = reference["fields"]
        if more or "String" not in field:
            return None
        start = len(text.encode()[: reference["location"] - len(_SELECT)].decode())
        references.append((start, Name(field["String"]["sval"])))
    while "TypeCast" in tree:
        tree = tree["TypeCast"]["arg"]
    return RowExpression(text, tuple(sorted(references, key=lambda each: each[0])), "ColumnRef" in tree)


def _tree(text: str) -> parser.Node | None:
    # Only a lone expression can be read both with the parentheses and without.
    statements = parser.parse(f"{_SELECT}{text}\n)") if parser.parse(f"select {text}") else None
    if not statements or len(statements) > 1:
        return None
    tree: parser.Node = statements[0]["stmt"]["SelectStmt"]["targetList"][0]["ResTarget"]["val"]
    return tree
