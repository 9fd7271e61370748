"""
``sql_header``: statements that run before the query, in each transaction that reads it.

dbt closes its connection after each model. Ours may be pooled or go on to other models, so the header's settings are
made local to the transaction, and its temporary objects are dropped before the commit.
"""

from __future__ import annotations

from dataclasses import replace

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.sources import user_sql
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.errors import DatabaseError, explained
from airflow_incremental.postgres.names import literal
from airflow_incremental.sql import lexer, scripts, transactions

# Holds the SQL that undoes the header. Being local, it is forgotten just when what the header did is rolled back.
_SETTING = "'incremental.header'"
_UNDO = f"current_setting({_SETTING}, true)"
_TEMPORARY = """
    array(select format('drop %s if exists %s', type, identity) from pg_depend, pg_identify_object(classid, objid, 0)
        where refclassid = 'pg_namespace'::regclass and refobjid = pg_my_temp_schema() order by objid desc)"""


def run_once(run: Run) -> None:
    """Run the header, unless this transaction has done so."""
    if not run.options.sql_header:
        return
    session = run.session
    undo, before = session.row(f"select {_UNDO}, {_TEMPORARY}")
    if undo:
        return
    header = run.model.render_option("sql_header", run.options.sql_header, incremental=False)
    sql = transactions.without_brackets(header.sql)
    if word := transactions.first_control(sql):
        raise IncrementalError(
            f"sql_header would end the run's transaction at {header.excerpt(word.start)}", "Remove that statement."
        )
    header = replace(header, sql=scripts.with_local_settings(sql))
    if lexer.statements(header.sql):
        run.log.sql("sql_header", header.sql)
        try:
            with run.log.step("sql_header"):
                session.execute(header.sql)
        except DatabaseError as error:
            user_sql.point_at(error, header, 0, len(header.sql))
            raise
    after, style = session.row(f"select {_TEMPORARY}, current_setting('datestyle')")
    if not style.startswith("ISO"):
        raise IncrementalError(
            f"sql_header sets DateStyle to {style}, in which the provider cannot read times.",
            "Set only the order, as in 'ISO, DMY', and print dates with to_char().",
        )
    drops = [drop for drop in after if drop not in before]
    session.later(f"select set_config({_SETTING}, {literal(';'.join(['select', *drops]))}, true)")


def clean_up(run: Run) -> None:
    """Drop the temporary objects that the header has made in this transaction."""
    if run.options.sql_header and (undo := run.session.value(f"select {_UNDO}")):
        with explained(
            "a temporary object from sql_header cannot be dropped at the end of the run", "Make it permanent."
        ):
            run.session.execute(undo)
