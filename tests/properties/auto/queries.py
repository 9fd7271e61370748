"""Random queries: operators nested in one another through subqueries, CTEs and views."""

from contextlib import contextmanager
from dataclasses import dataclass, replace

from tests.properties.auto import clauses, operators, tables
from tests.properties.auto.expressions import Column


@dataclass(frozen=True)
class Query:
    """
    :param is_whole: its outermost operator needs all of its input, as a LIMIT does, so it need not be `partial`.
    :param key: columns that tell its rows apart, if some are known.
    :param reads: the tables and views under it. Known for models and views only.
    :param needs_all: whether it surely depends on all of those. One may be read only for a column that nothing uses.
    """

    sql: str
    columns: list
    is_whole: bool = False
    key: tuple = ()
    reads: frozenset = frozenset()
    needs_all: bool = True


def _table(name):
    columns = [Column(column, kind) for column, (kind, _) in tables.COLUMNS.items()]
    return Query(name, columns)


class Draw:
    """Draws the queries of one history, and keeps the views that they need."""

    def __init__(self, random):
        self.random = random
        self.views = {}
        self.used = set()
        # The columns of enclosing queries, to which a WHERE clause may refer.
        self.outer = []
        # For each enclosing query, its CTEs and the columns to which they may refer.
        self._ctes = []
        self._reads = set()
        self._names = 0
        self._branches = 0
        self._upstream = None

    def model(self, upstream=None):
        """A query for a model. `upstream` is the name and the query of another, whose table it must read."""
        self._reads, self._upstream = set(), upstream
        self._branches = self.random.choice([1, 2, 2, 3, 4])
        query = self.query(self.random.choice([1, 2, 2, 3, 3, 4]))
        if self._reads <= self.views.keys():
            return self.model(upstream)
        if self.chance(0.05):
            query = replace(query, sql=f"select * from ({query.sql}) sorted order by {query.columns[-1].name}::text")
        return replace(query, reads=frozenset(self._reads), needs_all="subquery in select" not in self.used)

    def query(self, depth):
        self._ctes.append(({}, self.outer))
        query = self.random.choice(operators.ALL)(self, depth)
        ctes = [
            f"{name} as {self.random.choice(['', '', 'materialized ', 'not materialized '])}({cte.sql})"
            for name, cte in self._ctes.pop()[0].items()
        ]
        return replace(query, sql=f"with {', '.join(ctes)} {query.sql}") if ctes else query

    def source(self, depth):
        """An item of a FROM clause."""
        sql, query = self._nested(depth) if depth > 0 else self._named()
        alias = self.name("t")
        columns = [Column(f"{alias}.{column.name}", column.kind, column.exact) for column in query.columns]
        if sql in tables.TABLES:
            # Few columns, so that some changes are to columns that nothing reads.
            columns = [*self.random.sample(columns[:3], 2), *self.random.sample(columns[3:], 3)]
        if sql == "a":
            columns = [replace(c, dependents=tuple(columns)) if c.name == "id" else c for c in columns]
        return clauses.Rows(f"{sql} {alias}", columns, query.is_whole)

    def branch(self, probability):
        """Whether to read one more relation. Their number is limited, as each can multiply the rows."""
        if self._branches > 0 and self.chance(probability):
            self._branches -= 1
            return True
        return False

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        """One of some pieces of SQL, which is noted as used."""
        choice = self.random.choice(choices)
        self.used.add(choice)
        return choice

    def shallower(self, depth):
        return self.random.randrange(max(depth, 1))

    def name(self, prefix):
        self._names += 1
        return f"{prefix}{self._names}"

    @contextmanager
    def seeing(self, columns):
        before, self.outer = self.outer, [*self.outer, *columns]
        yield
        self.outer = before

    def select(self, values, rest, *, head="select", is_whole=False, keys=0):
        """A SELECT whose columns are named after their kinds, as the tables' are, so that USING finds shared names."""
        columns = []
        for value in values:
            usual = [name for name, (kind, _) in tables.COLUMNS.items() if kind == value.kind]
            names = [*(n for n in usual if n == value.name), *usual, f"{value.kind}_{len(columns)}"]
            name = next(name for name in names if all(column.name != name for column in columns))
            columns.append(Column(name, value.kind, value.exact))
        listed = ", ".join(f"{value.sql} as {column.name}" for value, column in zip(values, columns, strict=True))
        return Query(f"{head} {listed} {rest}", columns, is_whole, tuple(column.name for column in columns[:keys]))

    def _nested(self, depth):
        form = self.pick("subquery", "subquery", "cte", "view")
        if form == "subquery":
            query = self.query(depth)
            return f"({query.sql})", query
        if form == "cte":
            around, (ctes, self.outer) = self.outer, self._ctes[-1]
            query, name = self.query(depth), self.name("w")
            ctes[name], self.outer = query, around
            return name, query
        around = self._ctes, self.outer, self._reads
        self._ctes, self.outer, self._reads = [], [], set()
        query, name = self.query(depth), self.name("v")
        self.views[name] = replace(query, reads=frozenset(self._reads))
        self._ctes, self.outer, self._reads = *around[:2], around[2] | self._reads | {name}
        return name, query

    def _named(self):
        ctes = [cte for level, _ in self._ctes for cte in level.items()]
        if self._upstream:
            (name, query), self._upstream = self._upstream, None
            # Whichever of two equal values its query gave, its table holds one of them.
            query = Query(name, [Column(column.name, column.kind) for column in query.columns])
        elif ctes and self.chance(0.5):
            self.used.add("cte read twice")
            return self.random.choice(ctes)
        elif self.chance(0.03):
            self.used.add("values")
            constant = "select * from (values (1, 'x'), (1, 'x'), (2, null), (null, 'y')) constant (k, s)"
            return f"({constant})", Query(constant, [Column("k", "int"), Column("s", "text")], is_whole=True)
        elif self.views and self.chance(0.2):
            name, query = self.random.choice(list(self.views.items()))
        else:
            name = self.random.choice(tables.TABLES)
            query = _table(name)
            if name in self._reads:
                self.used.add("table read twice")
        self._reads |= {name, *query.reads}
        return name, query
