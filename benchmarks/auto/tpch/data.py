"""TPC-H's tables and queries, from packages in an environment of their own, and a round of changes to them."""

import json
import re
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from harness import environment

from benchmarks.auto.changes import Scatter
from benchmarks.auto.server import Database

# The largest first, so that the others load beside it.
PRIMARY_KEYS = {
    "lineitem": "l_orderkey, l_linenumber",
    "orders": "o_orderkey",
    "partsupp": "ps_partkey, ps_suppkey",
    "part": "p_partkey",
    "customer": "c_custkey",
    "supplier": "s_suppkey",
    "nation": "n_nationkey",
    "region": "r_regionkey",
}
# But for those with which a primary key, or another of these, begins.
FOREIGN_KEYS = [
    "lineitem (l_partkey, l_suppkey)",
    "lineitem (l_suppkey)",
    "orders (o_custkey)",
    "partsupp (ps_suppkey)",
    "customer (c_nationkey)",
    "supplier (s_nationkey)",
    "nation (n_regionkey)",
]
ORDERS = 70
UPDATES = [
    ("lineitem", 60, "l_quantity = l_quantity % 50 + 1, l_extendedprice = l_extendedprice + 1"),
    ("lineitem", 40, "l_shipdate = l_shipdate + 7, l_receiptdate = l_receiptdate + 7"),
    ("orders", 25, "o_orderdate = o_orderdate - 7"),
    ("orders", 25, "o_orderpriority = case o_orderpriority when '1-URGENT' then '5-LOW' else '1-URGENT' end"),
    ("customer", 40, "c_acctbal = c_acctbal + 100"),
    ("customer", 10, "c_nationkey = (c_nationkey + 1) % 25"),
    ("partsupp", 50, "ps_availqty = ps_availqty + 10, ps_supplycost = ps_supplycost + 1"),
    ("part", 40, "p_size = p_size % 50 + 1"),
    ("supplier", 9, "s_acctbal = s_acctbal + 100"),
    ("supplier", 1, "s_nationkey = (s_nationkey + 1) % 25"),
]


class Tpch:
    def __init__(self, scale: float) -> None:
        self._scale, self._binaries = scale, environment.prepare_peer("tpch")
        export = [self._binaries / "python", Path(__file__).with_name("export.py")]
        exported = json.loads(subprocess.check_output(export))
        self._tables = exported["tables"]
        self.queries = {f"q{number}": _unordered(sql) for number, sql in exported["queries"].items()}

    def load(self, database: Database) -> None:
        # The queries name no schema.
        database.execute(f"alter database {database.name} set search_path = raw")
        with tempfile.TemporaryDirectory() as folder:
            options = [f"--scale-factor={self._scale}", f"--output-dir={folder}", "--quiet"]
            subprocess.run([self._binaries / "tpchgen-cli", "csv", *options], check=True)
            database.side_by_side(partial(self._copy, Path(folder)), PRIMARY_KEYS)
        database.execute_all(f"alter table {table} add primary key ({key})" for table, key in PRIMARY_KEYS.items())
        database.execute_all(f"create index on {columns}" for columns in FOREIGN_KEYS)

    def _copy(self, folder: Path, cursor: Any, table: str) -> None:
        cursor.execute(f"begin; {self._tables[table]}")
        with (folder / f"{table}.csv").open("rb") as rows:
            cursor.copy_expert(f"copy {table} from stdin (format csv, header, freeze)", rows, 2**20)
        cursor.execute("commit")


def change(database: Database) -> int:
    """Make a round's changes, and return how many rows they wrote."""
    last = database.execute("select max(o_orderkey) from raw.orders")
    scatter = Scatter(database, last)
    has_four_lines = "(select count(*) from raw.lineitem where l_orderkey = o_orderkey) = 4"
    copied, gone = (
        scatter.draw("orders", "o_orderkey", ORDERS, give="o_orderkey", where=has_four_lines) for _ in range(2)
    )
    changed = 0
    for table, key in (("orders", "o_orderkey"), ("lineitem", "l_orderkey")):
        renumbered = f"jsonb_populate_record(old_row, jsonb_build_object('{key}', {last} + position))"
        changed += scatter.write(f"""insert into raw.{table} select new_row.*
            from unnest({copied}::bigint[]) with ordinality copied (key, position)
            join raw.{table} old_row on {key} = copied.key, {renumbered} new_row""")
        changed += scatter.write(f"delete from raw.{table} where {key} = any({gone})")
    for table, count, assignments in UPDATES:
        changed += scatter.update(table, PRIMARY_KEYS[table].split(",")[0], count, assignments)
    return changed


def _unordered(sql: str) -> str:
    """Without the outermost ORDER BY and LIMIT. None of the 22 has a parenthesis in those, or a LIMIT alone."""
    return re.sub(r"(\bORDER BY\b[^()]*)?;\s*$", "", sql)
