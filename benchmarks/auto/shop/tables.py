"""
The shop's tables at any size, and what happens to them.

All grow in step, so a customer has 5 orders and a product 150 lines on average at every size, and the most popular
have ten times that. The calendar stays at three years, so days and categories do get larger. Every table has a primary
key, and an index on each column that refers to another. As in most warehouses, no constraint enforces those references.
"""

from dataclasses import dataclass

from benchmarks.auto.changes import Scatter
from benchmarks.auto.server import Database

# Popularity repeats in blocks of this many rows, or the most popular row's share would depend on the size.
BLOCK = 100
LEAST_LINES = 150 * BLOCK
COUNTRIES = "US DE GB FR NL ES IT CA AU SE PL BR JP IN MX CH AT BE DK NO"
CATEGORIES = "clothing home electronics books beauty toys sports garden grocery pets office music"


@dataclass(frozen=True)
class Table:
    """
    :param columns: all but `id`, as SQL of the row's number `n`.
    :param updates: the assignments of a round of scattered changes, each with the number of rows that it is made to.
    :param bulk_update: an assignment that shows in the marts that read the table.
    """

    name: str
    rows: int
    columns: str
    references: list[str]
    inserts: int
    updates: dict[str, int]
    deletes: int
    bulk_update: str

    def select(self, first: int, last: int) -> str:
        return f"select n as id, {self.columns} from (select generate_series({first}::bigint, {last}) as n) numbers"


class Shop:
    def __init__(self, lines: int) -> None:
        customers, products, orders, events = lines // 15, lines // 150, lines // 3, lines * 2 // 3
        self.tables = [
            Table(
                "order_lines",
                lines,
                f"""{_near("(n + 2) / 3")} as order_id, {_popular(products, "n", 2)} as product_id,
                1 + floor(5 * {_chance("n", 3)} ^ 3)::int as quantity,
                (2 + 200 * {_chance("n", 4)} ^ 3)::numeric(10, 2) as unit_price""",
                references=["order_id", "product_id"],
                inserts=30,
                updates={"quantity = quantity + 1": 20, f"product_id = product_id % {products} + 1": 5},
                deletes=15,
                bulk_update="quantity = quantity + 1",
            ),
            Table(
                "events",
                events,
                # Five in a row are one visit, with pauses of which some are long enough to split it.
                f"""{_popular(customers, "n / 5", 5)} as customer_id,
                {_moment("n / 5 * 5", events)} + {_chance("n", 6)} ^ 2 * interval '1 hour' as happened_at,
                {_one_of("view search cart checkout", "n", 7)} as kind""",
                references=["customer_id"],
                inserts=20,
                updates={"happened_at = happened_at - interval '45 minutes'": 5},
                deletes=10,
                bulk_update="happened_at = happened_at + interval '1 second'",
            ),
            Table(
                "order_statuses",
                2 * orders,
                f"""{_near("(n + 1) / 2")} as order_id,
                {_one_of("delivered shipped paid placed returned", "n", 8)} as status,
                {_moment("n", 2 * orders)} + {_chance("n", 9)} * interval '5 days' as changed_at""",
                references=["order_id"],
                inserts=20,
                updates={"changed_at = changed_at + interval '2 days'": 5},
                deletes=10,
                bulk_update="changed_at = changed_at + interval '1 second'",
            ),
            Table(
                "orders",
                orders,
                # One in fifty is a guest's.
                f"""case when n % 50 > 0 then {_popular(customers, "n", 10)} end as customer_id,
                {_moment("n", orders)} as ordered_at, {_one_of("web app store phone", "n", 11)} as channel""",
                references=["customer_id"],
                inserts=10,
                updates={
                    "ordered_at = ordered_at - interval '1 day'": 10,
                    f"customer_id = coalesce(customer_id, id) % {customers} + 1": 10,
                },
                deletes=5,
                bulk_update="ordered_at = ordered_at + interval '1 second'",
            ),
            Table(
                "customers",
                customers,
                f"""'Customer ' || n as name, 'customer' || n || '@example.com' as email,
                {_one_of(COUNTRIES, "n", 12)} as country""",
                references=[],
                inserts=4,
                updates={"name = name || '.'": 5, "country = case country when 'US' then 'CA' else 'US' end": 5},
                deletes=3,
                bulk_update="name = name || '.'",
            ),
            Table(
                "products",
                products,
                f"'Product ' || n as name, {_one_of(CATEGORIES, 'n', 13)} as category",
                references=[],
                inserts=2,
                updates={
                    "name = name || '.'": 3,
                    "category = case category when 'home' then 'toys' else 'home' end": 2,
                },
                deletes=1,
                bulk_update="name = name || '.'",
            ),
        ]

    def load(self, database: Database) -> None:
        database.execute_all(f"create table raw.{each.name} as {each.select(1, each.rows)}" for each in self.tables)
        database.execute_all(
            f"alter table raw.{table.name} add primary key (id);"
            + "".join(f"create index on raw.{table.name} ({column});" for column in table.references)
            for table in self.tables
        )

    def change_a_few(self, database: Database) -> int:
        """Insert 86 rows, update 70 and delete 44, and return how many that really was."""
        scatter, changed = Scatter(database, database.execute("select max(id) from raw.order_lines")), 0
        for table in self.tables:
            last = database.execute(f"select max(id) from raw.{table.name}")
            changed += sum(scatter.update(table.name, "id", count, sql) for sql, count in table.updates.items())
            changed += scatter.delete(table.name, "id", table.deletes)
            changed += scatter.write(f"insert into raw.{table.name} {table.select(last + 1, last + table.inserts)}")
        return changed

    def change_many(self, database: Database, percent: int, queries: list[str]) -> None:
        """Update that share of each table that the queries read, spread evenly."""
        tables = [table for table in self.tables if any(f"raw.{table.name}" in sql for sql in queries)]
        share = f"{_chance('id', 14)} < {percent / 100}"
        database.execute_all(f"update raw.{table.name} set {table.bulk_update} where {share}" for table in tables)
        database.vacuum()


def _chance(number: str, salt: int) -> str:
    """From 0 to just under 1, and always the same for one number and salt."""
    return f"((hashint8extended({number}, {salt}) & 1073741823) / 1073741824::float8)"


def _popular(rows: int, number: str, salt: int) -> str:
    block = f"floor({rows // BLOCK} * {_chance(number, salt)})::bigint"
    return f"{block} * {BLOCK} + 1 + floor({BLOCK} * {_chance(number, -salt)} ^ 2)::bigint"


def _one_of(words: str, number: str, salt: int) -> str:
    """The earlier words are the more frequent."""
    return f"(array{words.split()})[1 + floor({len(words.split())} * {_chance(number, salt)} ^ 2)::int]"


def _near(order: str) -> str:
    """That order or one of the two before it, so that orders differ in how many rows they have."""
    return f"greatest(1, {order} - floor(3 * {_chance('n', 1)})::bigint)"


def _moment(number: str, rows: int) -> str:
    return f"to_timestamp(1640995200 + {number} * {3 * 365 * 86400} / {rows})"
