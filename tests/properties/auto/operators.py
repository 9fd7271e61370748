"""One function for each kind of SELECT. Every query has a column of whole numbers, so that any two can be joined."""

from dataclasses import replace

from tests.properties.auto import clauses, expressions, tables
from tests.properties.auto.expressions import Column

FRAMES = ["", "rows unbounded preceding", "rows between 1 preceding and 1 following", "groups 1 preceding"]


def project(draw, depth):
    found = clauses.rows(draw, depth)
    values = _values(draw, found.columns)
    if draw.branch(0.2):
        draw.used.add("subquery in select")
        values.append(clauses.scalar(draw, depth, found.qualified))
    if draw.branch(0.05):
        draw.used.add("subquery in select")
        values.append(Column(f"({clauses.subquery_condition(draw, depth, found.qualified)})", "bool"))
    if draw.chance(0.08):
        draw.used.add("function in select")
        values.append(expressions.fill(draw.random, clauses.FUNCTIONS, found.columns))
    if draw.chance(0.1):
        # An outer join above must turn it into NULL.
        values.append(Column("1", "int"))
    return draw.select(values, found.sql, is_whole=found.is_whole)


def star(draw, depth):
    query = draw.query(max(depth - 1, 1))
    return replace(query, sql=f"select * from ({query.sql}) {draw.name('t')}")


def group(draw, depth):
    random, found = draw.random, clauses.rows(draw, depth)
    keys = _keys(draw, found.columns)
    templates = random.choice([expressions.SUMS, expressions.AGGREGATES])
    aggregates = _aggregates(draw, templates, found.columns)
    shown = keys
    if draw.chance(0.15):
        draw.used.add("hidden group key")
        shown = keys[1:]
    by_position = shown == keys and draw.chance(0.5)
    rest = f"{found.sql} group by {', '.join(str(n) if by_position else key.sql for n, key in enumerate(keys, 1))}"
    rest += _having(draw, depth, templates, found.columns, [key for key in keys if key in found.qualified])
    dependents = [column for key in keys for column in key.dependents][-1:]
    values = [column.any_of_equals() for column in (*shown, *dependents)] + aggregates
    return draw.select(values, rest, is_whole=found.is_whole, keys=len(keys) if shown == keys else 0)


def total(draw, depth):
    """An aggregate without GROUP BY."""
    found = clauses.rows(draw, depth)
    templates = expressions.SUMS if draw.chance(0.7) else expressions.AGGREGATES
    values = _aggregates(draw, templates, found.columns)
    having = _having(draw, depth, templates, found.columns, [])
    return draw.select(values, found.sql + having, is_whole=found.is_whole or templates is not expressions.SUMS)


def distinct(draw, depth):
    found = clauses.rows(draw, depth)
    values = [value.any_of_equals() for value in _values(draw, found.columns) if value.kind != "json"]
    return draw.select(values, found.sql, head=draw.pick("select distinct"), is_whole=found.is_whole)


def distinct_on(draw, depth):
    draw.used.add("distinct on")
    found = clauses.rows(draw, depth)
    # In ORDER BY, a bare name would mean an output column.
    keys = ", ".join(key.sql for key in _keys(draw, found.qualified))
    rest = f"{found.sql} order by {keys}, {expressions.total_order(draw.random, found.qualified)}"
    return draw.select(_values(draw, found.columns), rest, head=f"select distinct on ({keys})", is_whole=found.is_whole)


def window(draw, depth):
    """Functions that depend on a row's position share one order: two sorts might number equal rows differently."""
    random, found = draw.random, clauses.rows(draw, depth)
    columns, is_whole = found.columns, draw.chance(0.05)
    partition = "" if is_whole else f"partition by {', '.join(key.sql for key in _keys(draw, columns))}"
    ordered = f"{partition} order by {expressions.total_order(random, columns)}"
    is_named = draw.pick("named window", "inline window") == "named window"
    base = "win" if is_named else ordered
    calls = [(expressions.fill(random, expressions.POSITIONS, columns), base)]
    if draw.chance(0.5):
        calls.append(
            (expressions.aggregate(random, expressions.ORDER_FREE, columns), f"{base} {random.choice(FRAMES)}")
        )
    if draw.chance(0.25):
        calls.append(
            (expressions.fill(random, expressions.RANKS, columns), f"{partition} order by {_key(draw, columns)}")
        )
    if draw.chance(0.25):
        draw.used.add("two partitionings")
        calls.append(
            (expressions.aggregate(random, expressions.ORDER_FREE, columns), f"partition by {_key(draw, columns)}")
        )
    values = _values(draw, columns) + [replace(call, sql=f"{call.sql} over ({over})") for call, over in calls]
    rest = f"{found.sql} window win as ({ordered})" if is_named else found.sql
    return draw.select(values, rest, is_whole=is_whole or found.is_whole)


def latest(draw, depth):
    """The first rows of each partition."""
    draw.used.add("latest row")
    found, alias = clauses.rows(draw, depth), draw.name("t")
    over = f"partition by {_key(draw, found.columns)} order by {expressions.total_order(draw.random, found.columns)}"
    inner = draw.select([*_values(draw, found.columns), Column(f"row_number() over ({over})", "int")], found.sql)
    *values, number = [replace(column, sql=f"{alias}.{column.name}") for column in inner.columns]
    rest = f"from ({inner.sql}) {alias} where {number.sql} {draw.random.choice(['= 1', '<= 2'])}"
    return draw.select(values, rest, is_whole=found.is_whole)


def window_over_groups(draw, depth):
    found = clauses.rows(draw, depth)
    keys = [expressions.value(draw.random, found.columns, "int"), expressions.key(draw.random, found.columns)]
    running = Column(f"sum(count(*)) over (partition by {keys[0].sql} order by {keys[1].sql})", "int")
    rest = f"{found.sql} group by {keys[0].sql}, {keys[1].sql}"
    return draw.select([*(key.any_of_equals() for key in keys), running], rest, is_whole=found.is_whole)


def set_operation(draw, depth):
    if not draw.branch(1):
        return project(draw, depth)
    operator = draw.pick("union all", "union all", "union", "except", "except all", "intersect", "intersect all")
    left = draw.query(max(depth - 1, 1))
    if operator != "union all" and any(column.kind == "json" for column in left.columns):
        operator = "union all"
    if operator.startswith(("except", "intersect")) and len(left.columns) > 2:
        # Wide rows would hardly ever be on both sides.
        alias = draw.name("t")
        columns = [replace(column, sql=f"{alias}.{column.name}") for column in left.columns]
        values = [expressions.value(draw.random, columns, "int")]
        left = draw.select(values, f"from ({left.sql}) {alias}", is_whole=left.is_whole)
    found = clauses.rows(draw, draw.shallower(depth) + 1)
    values = [
        expressions.value(draw.random, found.columns, c.kind) or Column(f"null::{tables.type_of(c.kind)}", c.kind)
        for c in left.columns
    ]
    columns = [
        replace(one, exact=one.exact and other.exact) if operator == "union all" else one.any_of_equals()
        for one, other in zip(left.columns, values, strict=True)
    ]
    sql = f"({left.sql}) {operator} {draw.select(values, found.sql).sql}"
    return replace(left, sql=sql, columns=columns, is_whole=left.is_whole and found.is_whole, key=())


def limit(draw, depth):
    found = clauses.rows(draw, depth)
    rest = f"{found.sql} order by {expressions.total_order(draw.random, found.qualified)} {draw.pick('limit')} 4"
    return draw.select(_values(draw, found.columns), rest, is_whole=True)


def _values(draw, columns):
    others = [expressions.value(draw.random, columns) for _ in range(draw.random.randint(0, 3))]
    return [expressions.value(draw.random, columns, "int"), *others]


def _key(draw, columns):
    return expressions.key(draw.random, columns).sql


def _keys(draw, columns):
    return list(dict.fromkeys(expressions.key(draw.random, columns) for _ in range(draw.random.choice([1, 1, 2]))))


def _aggregates(draw, templates, columns):
    kinds = ["int", *[None] * draw.random.randint(0, 2)]
    values = [expressions.aggregate(draw.random, templates, columns, kind) for kind in kinds]
    if draw.chance(0.15):
        values[0] = Column(f"coalesce({values[0].sql}, 0) + count(*)", "int")
    return values


def _having(draw, depth, templates, columns, keys):
    if not draw.chance(0.25):
        return ""
    value = expressions.aggregate(draw.random, templates, columns, "int")
    if draw.branch(0.4):
        draw.used.add("subquery in having")
        keys = [key for key in keys if key.kind == "int"]
        return f" having {value.sql} <= {clauses.scalar(draw, depth, keys, 'int').sql}"
    return f" {draw.pick('having')} {value.sql} {draw.random.choice(['> 1', '<> 2', '< 4'])}"


ALL = [
    *[project] * 7,
    *[group] * 6,
    *[set_operation] * 5,
    *[window] * 3,
    *[total, distinct, distinct_on] * 2,
    *[latest, window_over_groups, star, limit],
]
