"""A run as OpenLineage describes it. Only Airflow's OpenLineage provider, which is optional, leads here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airflow.providers.openlineage.extractors import OperatorLineage
from airflow.providers.openlineage.sqlparser import SQLParser
from airflow.sdk import BaseHook
from openlineage.client.event_v2 import InputDataset, OutputDataset
from openlineage.client.facet_v2 import lifecycle_state_change_dataset as lifecycle
from openlineage.client.facet_v2 import output_statistics_output_dataset, schema_dataset, sql_job

from airflow_incremental.engine.replication.tables import Outcome
from airflow_incremental.engine.result import Result
from airflow_incremental.errors import IncrementalError
from airflow_incremental.hooks.incremental import IncrementalHook
from airflow_incremental.postgres.catalog import Table

_STATE_CHANGES = {
    "create": lifecycle.LifecycleStateChange.CREATE,
    "full_refresh": lifecycle.LifecycleStateChange.OVERWRITE,
}


def describe(hook: IncrementalHook, result: Result) -> OperatorLineage[Any, Any]:
    """The inputs, output and SQL of the run that this hook made."""
    _, info = _database(hook.conn_id)
    namespace, (database, target) = SQLParser.create_namespace(info), hook.inspect_target()

    inputs: list[Any] = []
    if hook.source_conn_id:
        inputs = _parsed_inputs(hook.source_conn_id, hook.compiled_sql)
    elif hook.compiled_sql:
        try:
            read = [table for table in hook.tables_read() if table.relation != target.relation]
            inputs = [InputDataset(namespace, _name(database, table), facets=_schema(table)) for table in read]
        except IncrementalError as error:
            # The query may need a temporary table that its pre_hook made.
            hook.log.warning("Could not work out the inputs for OpenLineage: %s", error.cause)
    outputs = [_output(namespace, database, target, result)]
    return OperatorLineage(inputs, outputs, job_facets={"sql": sql_job.SQLJobFacet(hook.compiled_sql)})


def describe_copies(conn_id: str, source_conn_id: str, outcomes: Sequence[Outcome]) -> OperatorLineage[Any, Any]:
    """The source tables of a schema's copy, and the targets that were committed."""
    hook, namespace = IncrementalHook(conn_id), SQLParser.create_namespace(_database(conn_id)[1])
    with hook.connected():
        outputs = [
            _output(namespace, *hook.inspect_target(each.copy.target), each.result) for each in outcomes if each.result
        ]
    inputs: list[Any] = []
    _, info = _database(source_conn_id)
    for table in (each.copy.source for each in outcomes if info and each.result):
        name = ".".join(filter(None, (info.database, table.schema, table.name)))
        inputs.append(InputDataset(SQLParser.create_namespace(info), name))
    sql = ";\n".join(each.compiled_sql for each in outcomes if each.result)
    return OperatorLineage(inputs, outputs, job_facets={"sql": sql_job.SQLJobFacet(sql)})


def _name(database: str, table: Table) -> str:
    return f"{database}.{table.relation.schema.text}.{table.relation.name.text}"


def _output(namespace: str, database: str, target: Table, result: Result) -> Any:
    facets = _schema(target)
    if result.mode in _STATE_CHANGES:
        facets["lifecycleStateChange"] = lifecycle.LifecycleStateChangeDatasetFacet(_STATE_CHANGES[result.mode])
    written = output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet(
        rowCount=result.rows_inserted + result.rows_updated
    )
    return OutputDataset(namespace, _name(database, target), facets=facets, outputFacets={"outputStatistics": written})


def _database(conn_id: str) -> tuple[Any, Any]:
    """The connection's own hook, and how it names its database, which other operators' lineage uses too."""
    connection: Any = BaseHook.get_connection(conn_id)
    stock = connection.get_hook()
    return stock, stock.get_openlineage_database_info(connection)


def _parsed_inputs(conn_id: str, sql: str) -> list[Any]:
    """The tables that a query reads, by Airflow's SQL parser: another database may be read-only or of another kind."""
    stock, info = _database(conn_id)
    if info is None:
        return []
    parser = SQLParser(stock.get_openlineage_database_dialect(stock.connection), stock.get_openlineage_default_schema())
    return parser.generate_openlineage_metadata_from_sql(sql, stock, info).inputs


def _schema(table: Table) -> dict[str, Any]:
    fields = [
        schema_dataset.SchemaDatasetFacetFields(name.text, str(each.type)) for name, each in table.columns.items()
    ]
    return {"schema": schema_dataset.SchemaDatasetFacet(fields)}
