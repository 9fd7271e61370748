"""
Reading the other rows of a key, where the strategy needs them and the query's own filter has left them out.

With (cart 1, Monday) stored and (cart 1, Tuesday) new, ``where at >= {{ checkpoint }}`` gives only the second. Under
``delete+insert`` that row would replace both. So the filter only picks the keys, whose rows are those of a first load.
"""

from __future__ import annotations

from airflow_incremental.engine.extract.stage import Stage
from airflow_incremental.engine.sources.filters import DEST, RowFilter, WholeKeys
from airflow_incremental.postgres.catalog import Table


def complete(stage: Stage, needed: WholeKeys) -> None:
    """Stage all rows of the keys that are ``needed`` whole. With no checkpoint a filter runs as written, as in dbt."""
    query, key, session = stage.query, stage.key, stage.run.session
    if not (needed and query.checkpoint and stage.size) or query.rendered.sql == stage.unfiltered.sql:
        return
    picks = "true" if needed == "any" else f"{query.checkpoint} is null"
    with stage.run.log.step("read"):
        picked = stage.list_keys("picked_keys", f"select distinct {key} from {stage.rows} where {picks}")
        if picked is None:
            return
        found = stage.read_aside(stage.unfiltered, RowFilter(key=query.key, listed=picked.relation))
        # Any other branch may be there to compute other values, as from stored ones. They stand if no row is missing.
        only_filters = query.rendered.filters_itself and (
            "this" not in stage.run.model.names or stage.run.model.source_conn_id
        )
        is_replaced = "max(_incremental_side) > 0" if only_filters else "sum(_incremental_side) > 0"
        replaced = stage.list_keys(
            "replaced_keys",
            f"""select {key} from (
                {picked.rows_in(found, f"{key}, 1 as _incremental_side")} union all select {key}, -1 from {stage.rows}
            ) sides group by {key} having {is_replaced}""",
        )
        if replaced is None:
            session.later(f"drop table {found}")
            return
        stage.size -= session.execute(
            f"delete from {stage.rows} where ctid in ({replaced.rows_in(stage.rows, 'ctid')})"
        )
        stage.add(found, replaced.rows_in(found, "*"))


def add_stamped(stage: Stage, table: Table) -> None:
    """
    Stage the stamped rows of keys that are stored with a checkpoint value, and were read only without one.

    Such a row is outdated if the source still has a stamped one. If not, it is that row, which has lost its stamp.
    """
    query, key, name = stage.query, stage.key, stage.query.checkpoint
    if not (name and stage.size and stage.run.session.rows(f"select 1 from {stage.rows} where {name} is null limit 1")):
        return
    with stage.run.log.step("read"):
        doubtful = stage.list_keys(
            "unstamped", f"select {key} from {stage.rows} group by {key} having count({name}) = 0"
        )
        is_alike = all(
            each in table.columns and table.columns[each].type_sql == query.columns[each].type_sql
            for each in query.indexed
        )
        if doubtful and is_alike:
            stored = doubtful.rows_in(table.relation, key, f"{DEST}.{name} is not null")
            doubtful = stage.list_keys("stamped", stored)
        if doubtful:
            stage.reread(doubtful, [(stage.unfiltered, f"{name} is not null")])
