"""A contract as SQL: the parts of the CREATE TABLE that it stands for."""

from __future__ import annotations

from typing import NamedTuple

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.options.contract import ColumnOption, ConstraintOption, ContractOption
from airflow_incremental.postgres.names import Name, commas
from airflow_incremental.sql import lexer


class Clauses(NamedTuple):
    """
    Templates, since a type, an expression or a table may hold Jinja.

    :param table: the columns and the constraints, but for the ``foreign_keys``, which no temporary table can have.
    """

    table: list[str]
    foreign_keys: list[str]


def clauses(contract: ContractOption) -> Clauses:
    found = Clauses([], [])
    for column in contract.columns:
        name, own = str(Name(column.name)) if column.quote else column.name, []
        for sql in map(_of_column, column.constraints):
            if _refers(sql):
                before, word, after = sql.partition(_refers(sql))
                found.foreign_keys.append(f"foreign key ({name}) {word}{after}")
                sql = "" if before.lower().startswith("constraint") else before
            own.append(sql)
        found.table.append("\n".join([f"{name} {_type(column, contract)}", *own]))
    for sql in filter(None, map(_of_model, contract.constraints)):
        (found.foreign_keys if _refers(sql) else found.table).append(sql)
    return found


def _type(column: ColumnOption, contract: ContractOption) -> str:
    return "text" if contract.alias_types and column.data_type.lower() == "string" else column.data_type


def _of_column(constraint: ConstraintOption) -> str:
    expression = constraint.expression or ""
    if constraint.type == "foreign_key":
        return _references(constraint)
    if constraint.type == "check":
        return expression and f"check ({expression}\n)"
    return expression if constraint.type == "custom" else f"{constraint.type.replace('_', ' ')} {expression}"


def _of_model(constraint: ConstraintOption) -> str:
    if constraint.type in ("check", "custom"):
        sql = _of_column(constraint)
    elif constraint.type == "not_null":
        # dbt takes it only under a column.
        sql = ""
    elif not constraint.columns:
        raise IncrementalError(
            f"the contract has a {constraint.type} constraint without columns.", "List them under columns."
        )
    elif constraint.type == "foreign_key":
        sql = (target := _references(constraint)) and f"foreign key ({commas(constraint.columns)}) {target}"
    else:
        sql = f"{_of_column(constraint)} ({commas(constraint.columns)})"
    return f"constraint {constraint.name} {sql}" if sql and constraint.name else sql


def _references(constraint: ConstraintOption) -> str:
    if constraint.to and constraint.to_columns:
        return f"references {{{{ {constraint.to} }}}} ({commas(constraint.to_columns)})"
    return f"references {constraint.expression}" if constraint.expression else ""


def _refers(sql: str) -> str:
    """The word REFERENCES as it is written, if the SQL has it."""
    return next((token.text for token in lexer.tokens(sql) if token.text.lower() == "references"), "")
