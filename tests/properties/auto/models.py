"""A model under test, and what must be true after each of its runs."""

from collections import Counter

from tests.properties.auto.changes import MERGED_PARTITIONS

ANY_METHOD = {"skipped", "partial", "full"}
_WITHOUT_FORMAT = {"numeric": "trim_scale({})", "float": "({} + 0)"}


class Model:
    """
    :ivar written: the relations that have been written to since its last run.
    :ivar upset: those that have since given cause for a `full` run.
    """

    def __init__(self, db, target, query, options):
        self.db, self.target, self.query, self.options = db, target, query, options
        self.written, self.upset = set(), set()
        self.has_run = False
        self._sizes = None

    @property
    def may_be_full(self):
        return not self.has_run or bool(self.upset & {self.target, *self.query.reads})

    def run(self, hook):
        """Run and check it. Returns the result, and whether the table's rows are now different."""
        allowed = self._allowed_methods()
        before = self._stored() if self.has_run else {}
        result = hook.materialize(sql=self.query.sql, target=self.target, incremental_strategy="auto", **self.options)
        after = self._stored()

        held = Counter(compared for _, compared in after.values())
        expected = Counter(self.db.column(f"select {self._compared()} from ({self.query.sql}) q"))
        assert held == expected, (
            f"wrong rows after a {result.method} run: missing {_some(expected - held)}, extra {_some(held - expected)}"
        )
        if MERGED_PARTITIONS in self.written and "MERGE may have moved rows" in result.reason:
            allowed = allowed | {"full"}
        assert result.method in allowed, f"{result.method}, not {' or '.join(sorted(allowed))}: {result.reason}"
        if self.may_be_full:
            assert self._types(self.target) == self._types(f"({self.query.sql})"), "the columns are not the query's"
        old, new = (Counter(text for text, _ in rows.values()) for rows in (before, after))
        if result.mode == "incremental":
            rewritten = len(after.keys() - before.keys()) - (new - old).total()
            assert not rewritten, f"a {result.method} run rewrote {rewritten} equal rows"
            assert result.rows_inserted - result.rows_deleted == len(after) - len(before), "the counts are wrong"
        self.written, self.upset, self.has_run = set(), set(), True
        self.size = len(after)
        return result, old != new

    def _allowed_methods(self):
        before, self._sizes = self._sizes, self._count_sources()
        if not self.has_run:
            return {"full"}
        if self.may_be_full:
            return ANY_METHOD
        if not self.written & self.query.reads:
            return {"skipped"}
        allowed = {"partial", "full"} if self.query.is_whole else {"partial"}
        # The writes may have matched no row, or changed only columns that are not read.
        return allowed | {"skipped"} if before == self._sizes or not self.query.needs_all else allowed

    def _count_sources(self):
        tables = sorted(name for name in self.query.reads if not name.startswith("v"))
        return self.db.rows("select " + ", ".join(f"(select count(*) from {table})" for table in tables))

    def _stored(self):
        """Each row's text and the form in which it is compared, by the identity that it loses if it is rewritten."""
        rows = self.db.rows(f"select ctid::text || xmin::text, q::text, {self._compared()} from {self.target} q")
        return {identity: texts for identity, *texts in rows}

    def _compared(self):
        values = [c.name if c.exact else _WITHOUT_FORMAT[c.kind].format(c.name) for c in self.query.columns]
        return f"row({', '.join(values)})::text"

    def _types(self, relation):
        names = [column.name for column in self.query.columns]
        types = ", ".join(f"pg_typeof(q.{name})::text" for name in names)
        return self.db.rows(
            f"select {types} from (select) one left join (select * from {relation} q limit 0) q on true"
        )


def _some(rows):
    return f"{rows.total()} {sorted(rows.elements())[:5]}"
