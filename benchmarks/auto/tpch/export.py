"""Prints TPC-H's tables and queries as JSON. Runs in the environment that has DuckDB."""

import json
from pathlib import Path

import duckdb
import duckdb_extension_tpch

if __name__ == "__main__":
    connection = duckdb.connect()
    (extension,) = Path(duckdb_extension_tpch.__path__[0]).rglob("*.duckdb_extension")
    connection.load_extension(str(extension))
    connection.execute("call dbgen(sf = 0)")
    tables = connection.execute("select table_name, sql from duckdb_tables()").fetchall()
    queries = connection.execute("select query_nr, query from tpch_queries()").fetchall()
    print(json.dumps({"tables": dict(tables), "queries": dict(queries)}))
