"""
A ``unique_key`` with an expression in it, such as ``lower(email)``.

The table has no column for it, so rows are matched by the columns that it reads. That misses only the *namesakes*: rows
that differ in those columns and still give the same value. The strategies look for them in one more statement.
"""

from __future__ import annotations

from collections.abc import Collection

from airflow_incremental.engine.context import Decision, Run
from airflow_incremental.engine.query import Query, find_value
from airflow_incremental.engine.sources.filters import DEST, SOURCE
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.options import Options
from airflow_incremental.postgres.names import Name, Relation, commas, match
from airflow_incremental.sql import row_expressions
from airflow_incremental.sql.row_expressions import RowExpression

# These fetch or spare a key's rows by its columns, and so would overlook its namesakes.
_NEED_COLUMNS = ("checkpoint_column", "deleted_column", "merge_update_columns", "merge_exclude_columns")


def read(options: Options, decision: Decision, columns: Collection[Name]) -> tuple[list[Name], list[RowExpression]]:
    """The key's columns, and its parts if one of them is an expression."""
    # dbt also takes "a, b" as one string.
    texts = ([text] if match(text, columns) else row_expressions.split(text) for text in options.unique_key)
    parts = [find_value("unique_key", text, columns) for each in texts for text in each]
    expressions = [RowExpression.of_column(part) if isinstance(part, Name) else part for part in parts]
    key = list(dict.fromkeys(name for each in expressions for name in each.columns))
    if all(isinstance(part, Name) for part in parts):
        return key, []
    if obstacle := _obstacle(options, decision, key):
        raise IncrementalError(
            f"unique_key cannot be an expression {obstacle}.", "Select it as a column, and name that."
        )
    return key, expressions


def are_namesakes(query: Query) -> str:
    """SQL for whether the rows ``DEST`` and ``SOURCE`` are. As in dbt, no expression that gives NULL equals another."""
    same = " and ".join(f"{each.of(DEST)} = {each.of(SOURCE)}" for each in query.key_expressions)
    return f"{same} and ({commas(query.key, f'{DEST}.')}) is distinct from ({commas(query.key, f'{SOURCE}.')})"


def refuse_namesakes(run: Run, query: Query, rows: Relation) -> None:
    """Raise if there are some among rows of which each key is to have one."""
    parts = query.key_expressions
    found = run.session.rows(f"""
        select left(concat_ws(', ', {commas(parts)}), 100) from (select distinct {commas(query.key)} from {rows}) keys
        where num_nulls({commas(parts)}) = 0 group by {commas(parts)} having count(*) > 1 limit 3""")
    if found:
        other = "" if run.options.materialized == "snapshot" else ", or use incremental_strategy='delete+insert'"
        raise IncrementalError(
            f"several rows have the same {commas(each.text for each in parts)}, which is the unique_key.",
            f"Return one row per key{other}.",
            sample=f"For example: {'; '.join(row[0] for row in found)}.",
        )


def _obstacle(options: Options, decision: Decision, key: list[Name]) -> str | None:
    reasons = {
        "that reads no column": not key,
        f"with incremental_strategy={options.strategy!r}": options.strategy in ("auto", "microbatch"),
        "with hard_deletes": options.materialized == "incremental" and options.on_hard_delete != "ignore",
        "in a backfill": decision.mode == "backfill",
        **{f"with {name}": getattr(options, name) != Options.model_fields[name].default for name in _NEED_COLUMNS},
    }
    return next((reason for reason, applies in reasons.items() if applies), None)
