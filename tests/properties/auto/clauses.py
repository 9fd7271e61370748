"""Random FROM and WHERE clauses: joins, set-returning functions and subqueries."""

from dataclasses import dataclass, replace

from tests.properties.auto import expressions
from tests.properties.auto.expressions import Column

FUNCTIONS = {
    "int": ["generate_series(1, <int> % 3)", "unnest(array[<int>, <int>])", "unnest(<array>)"],
    "text": ["jsonb_array_elements_text(<jsonb>)", "regexp_split_to_table(left(<text>, 3), ',')"],
}


@dataclass(frozen=True)
class Rows:
    """Part of a FROM clause, or a whole one with its WHERE, and the columns that it offers."""

    sql: str
    columns: list
    is_whole: bool = False
    conditions: tuple = ()

    @property
    def qualified(self):
        """The columns that a subquery can name. One that USING has merged might be taken for the subquery's own."""
        return [column for column in self.columns if "." in column.sql]


def rows(draw, depth, correlate=()):
    """`from ... where ...`, in which the rows are matched with the columns `correlate` of an enclosing query."""
    random = draw.random
    found = _from(draw, depth)
    conditions = list(found.conditions)
    if correlate or (draw.outer and draw.chance(0.15)):
        draw.used.add("correlated")
        conditions.append(expressions.match(random, list(correlate or draw.outer), found.columns))
    if draw.chance(0.25):
        conditions.append(expressions.condition(random, found.columns))
    if draw.branch(0.2):
        conditions.append(subquery_condition(draw, depth, found.qualified))
    where = f" where {' and '.join(conditions)}" if conditions else ""
    return replace(found, sql=f"from {found.sql}{where}")


def subquery_condition(draw, depth, columns):
    form = draw.pick("exists", "not exists", "in", "not in", "= any", "> any", ">= all", "<> all", "scalar", "row in")
    left = expressions.value(draw.random, columns, "int").sql
    if form == "scalar":
        sql = f"{left} {draw.random.choice(['<=', '>=', '<>', '='])} {scalar(draw, depth, columns, 'int').sql}"
    else:
        inner = _inner_rows(draw, depth, columns, 0.95 if "exists" in form else 0.3)
        one, other = expressions.pair(draw.random, columns, inner.columns)
        if "exists" in form:
            sql = f"{form} (select {draw.random.choice(['1', '*'])} {inner.sql})"
        elif form == "row in":
            right = expressions.value(draw.random, inner.columns, "int").sql
            sql = (
                f"({left}, {one.sql}) {draw.random.choice(['in', 'not in'])} (select {right}, {other.sql} {inner.sql})"
            )
        else:
            sql = f"{one.sql} {form} (select {other.sql} {inner.sql})"
    return f"({sql} or {expressions.condition(draw.random, columns)})" if draw.chance(0.2) else sql


def scalar(draw, depth, columns, kind=None):
    """A subquery that gives one value."""
    inner = _inner_rows(draw, depth, columns, 0.7)
    if draw.chance(0.75):
        value = expressions.aggregate(draw.random, expressions.AGGREGATES, inner.columns, kind)
        return replace(value, sql=f"(select {value.sql} {inner.sql})")
    value = expressions.value(draw.random, inner.columns, kind)
    order = expressions.total_order(draw.random, inner.qualified)
    return Column(f"(select {value.sql} as one {inner.sql} order by {order} limit 1)", value.kind, value.exact)


def _inner_rows(draw, depth, columns, correlated_share):
    if not columns or not draw.chance(correlated_share):
        return rows(draw, draw.shallower(depth) + 1)
    with draw.seeing(columns):
        return rows(draw, draw.shallower(depth) + 1, columns)


def _from(draw, depth):
    found = draw.source(depth - 1)
    while draw.branch(0.35):
        join = draw.random.choice([_join] * 5 + [_using, _lateral, _lateral, _comma])
        found = join(draw, depth, found)
        # A later join would bind tighter than the comma, or repeat a name that USING has merged.
        if join in (_comma, _using):
            return found
    return _function(draw, found) if draw.chance(0.1) else found


def _join(draw, depth, left):
    right = draw.source(draw.shallower(depth))
    if draw.branch(0.15):
        draw.used.add("nested join")
        right = _join(draw, 1, right)
        right = replace(right, sql=f"({right.sql})")
    if draw.chance(0.3) and " join " not in left.sql:
        left, right = right, left
    kind = draw.pick("join", "join", "left join", "left join", "right join", "full join")
    on = expressions.match(draw.random, left.columns, right.columns, equality=kind == "full join")
    if kind != "full join" and draw.branch(0.08):
        draw.used.add("subquery in on")
        on += f" and {subquery_condition(draw, 1, left.columns + right.columns)}"
    return _both(f"{left.sql} {kind} {right.sql} on {on}", left, right)


def _using(draw, depth, left):
    right = draw.source(draw.shallower(depth))
    names = {column.name: column for column in right.columns if column.kind != "json"}
    shared = [column for column in left.columns if column.name in names] if " join " not in left.sql else []
    kind = draw.pick("join", "left join", "right join", "full join")
    if not shared:
        on = expressions.match(draw.random, left.columns, right.columns, equality=True)
        return _both(f"{left.sql} {kind} {right.sql} on {on}", left, right)
    draw.used.add("using")
    column = draw.random.choice(shared)
    merged = Column(column.name, column.kind, column.exact and names[column.name].exact)
    joined = _both(f"{left.sql} {kind} {right.sql} using ({column.name})", left, right)
    return replace(joined, columns=[*joined.columns, merged, merged])


def _comma(draw, depth, left):
    draw.used.add("comma join")
    right = draw.source(draw.shallower(depth))
    conditions = (expressions.match(draw.random, left.columns, right.columns),) if draw.chance(0.85) else ()
    return replace(_both(f"{left.sql}, {right.sql}", left, right), conditions=conditions)


def _lateral(draw, depth, left):
    random = draw.random
    with draw.seeing(left.columns):
        inner = rows(draw, draw.shallower(depth) + 1, left.columns)
    form = draw.pick("lateral rows", "lateral limit", "lateral aggregate")
    if form == "lateral aggregate":
        values = [expressions.aggregate(random, expressions.AGGREGATES, inner.columns, kind) for kind in ("int", None)]
    else:
        values = [expressions.value(random, inner.columns, kind) for kind in ("int", None)]
    limit = f" order by {expressions.total_order(random, inner.qualified)} limit {random.randint(1, 2)}"
    query, alias = draw.select(values, inner.sql + (limit if form == "lateral limit" else "")), draw.name("t")
    right = Rows("", [replace(column, sql=f"{alias}.{column.name}") for column in query.columns])
    return _both(
        f"{left.sql} {random.choice(['join', 'left join'])} lateral ({query.sql}) {alias} on true", left, right
    )


def _function(draw, left):
    draw.used.add("function in from")
    call, alias = expressions.fill(draw.random, FUNCTIONS, left.columns), draw.name("t")
    columns = [Column(f"{alias}.item", call.kind)]
    sql = f"{call.sql} {alias}(item)"
    if draw.chance(0.3):
        sql, columns = f"{call.sql} with ordinality {alias}(item, place)", [*columns, Column(f"{alias}.place", "int")]
    joined = f"left join lateral {sql} on true" if draw.chance(0.4) else f"cross join {sql}"
    return Rows(f"{left.sql} {joined}", left.columns + columns, left.is_whole)


def _both(sql, left, right):
    return Rows(sql, left.columns + right.columns, left.is_whole and right.is_whole)
