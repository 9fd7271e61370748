"""Changes to rows that are drawn at random from the whole of a table."""

from random import Random

from benchmarks.auto.server import Database


class Scatter:
    """:param seed: something that each round alters, so that the next draws other rows, on a kept server too."""

    def __init__(self, database: Database, seed: int) -> None:
        self._database, self._random = database, Random(seed)

    def draw(self, table: str, key: str, count: int, *, give: str = "ctid", where: str = "true") -> str:
        """
        An array literal with `give` of that many different rows.

        :param key: an indexed column of positive integers, which may have gaps.
        """
        highest = self._database.execute(f"select max({key}) from raw.{table}")
        found: dict[str, None] = {}
        while len(found) < count:
            after = f"from raw.{table} where {key} >= {self._random.randint(1, highest)} and {where}"
            if value := self._database.execute(f"select (select {give}::text {after} order by {key} limit 1)"):
                found[f'"{value}"'] = None
        return f"'{{{','.join(found)}}}'"

    def update(self, table: str, key: str, count: int, assignments: str) -> int:
        return self.write(f"update raw.{table} set {assignments} where ctid = any({self.draw(table, key, count)})")

    def delete(self, table: str, key: str, count: int) -> int:
        return self.write(f"delete from raw.{table} where ctid = any({self.draw(table, key, count)})")

    def write(self, statement: str) -> int:
        """Commit the statement, and return how many rows it wrote."""
        return self._database.execute(f"with written as ({statement} returning 1) select count(*) from written")
