"""Random expressions, conditions, aggregates and window functions over some columns."""

import re
from dataclasses import dataclass

# Kinds in which equal values can print differently: 1.0 and 1.00, 0 and -0.
LOOSE_KINDS = ("numeric", "float")


@dataclass(frozen=True)
class Column:
    """
    :param kind: its type, roughly: an `int` may be a bigint, or a numeric without a fraction.
    :param exact: whether the query fixes its text. The `max` of 1.0 and 1.00 may be either.
    :param dependents: for a primary key, the columns that a GROUP BY on it may select.
    """

    sql: str
    kind: str
    exact: bool = True
    dependents: tuple = ()

    @property
    def name(self):
        return self.sql.rpartition(".")[2]

    def any_of_equals(self):
        return Column(self.sql, self.kind, self.kind not in LOOSE_KINDS)


# By the kind of the result. <kind> stands for a column, and <kind!> for one whose text is fixed.
VALUES = {
    "int": [
        "(<int> + 1) % 4",
        "<int> + <int>",
        "coalesce(<int>, 0)",
        "coalesce(<int>, <int>)",
        "nullif(<int>, 1)",
        "case when <int> is null then 1 when <int> > 1 then 2 end",
        "length(<text>)",
        "extract(month from <date>)::int",
        "(<json> ->> 'x')::int",
        "jsonb_array_length(<jsonb>)",
        "cardinality(<array>)",
        "<bool>::int",
    ],
    "numeric": ["<numeric> * <int>", "<numeric> + <numeric>", "coalesce(<numeric>, 0.0)", "<numeric!> / 4"],
    "float": ["<float> * 2", "<float> - <float>", "abs(<float>)"],
    "text": ["upper(<text>)", "<text> || <text>", "concat(<text>, <int>)", "<numeric!>::text", "to_char(<date>, 'MM')"],
    "date": ["<date> + 1", "date_trunc('month', <date>)::date"],
    "bool": ["<int> > 1", "<text> is null"],
    "json": ["json_build_object('x', <int>)"],
    "jsonb": ["jsonb_build_array(<int>, 1)"],
}
CONDITIONS = {
    "bool": [
        "<int> > 0",
        "<int> <> 2",
        "<int> is not null",
        "<int> is null or <int> < 3",
        "<int> is distinct from <int>",
        "<int> in (0, 1, 3)",
        "<int> % 2 = 1",
        "coalesce(<int>, 0) <= 2",
        "<numeric> >= 1",
        "scale(<numeric!>) is distinct from 1",
        "<float> < 2",
        "<text> not like 'y%'",
        "<date> < date '2024-03-01'",
        "<json> ->> 'y' is null",
        "not <jsonb> @> '2'",
        "<bool> is not false",
    ]
}
# Those that can be kept up to date by adding and subtracting.
SUMS = {
    "int": ["count(*)", "count(<int>)", "count(<json>)", "sum(<int>)"],
    "numeric": ["sum(<numeric>)", "sum(<numeric>)", "sum(<numeric> * <int>)", "avg(<numeric!>)", "avg(<int>)"],
}
ORDER_FREE = {
    "int": [*SUMS["int"], "min(<int>)", "max(<int>)"],
    "numeric": [*SUMS["numeric"], "max(<numeric>)"],
    "float": ["sum(<float>)", "min(<float>)"],
    "text": ["max(<text>)"],
    "date": ["min(<date>)", "max(<date>)"],
    "bool": ["bool_or(<int> > 1)"],
}
AGGREGATES = {
    **ORDER_FREE,
    "int": [
        *ORDER_FREE["int"],
        "count(distinct <numeric>)",
        "sum(distinct <int>)",
        "mode() within group (order by <int>)",
    ],
    "text": ["max(<text>)", "string_agg(<text>, '|' order by <same>)"],
    "array": ["array_agg(<int>::int order by <same>)"],
}
RANKS = {"int": ["rank()", "dense_rank()"]}
POSITIONS = {
    "int": ["row_number()", "row_number()", "ntile(2)", "lag(<int>)", "lead(<int>, 2)", "last_value(<int>)"],
    "numeric": ["lag(<numeric>)", "first_value(<numeric>)"],
    "date": ["lag(<date>)"],
    "json": ["lead(<json>)"],
}

_SLOT = re.compile(r"<(\w+)(!?)>")


def fill(random, templates, columns, kind=None):
    """One of the templates that the columns can fill, or None."""

    def fitting(slot):
        return [column for column in columns if column.kind == slot[1] and (column.exact or not slot[2])]

    def choose(slot):
        used.append(used[-1] if slot[1] == "same" else random.choice(fitting(slot)))
        return used[-1].sql

    possible = [
        (result, template)
        for result, some in templates.items()
        for template in some
        if kind in (None, result) and all(slot[1] == "same" or fitting(slot) for slot in _SLOT.finditer(template))
    ]
    if not possible:
        return None
    used = []
    result, template = random.choice(possible)
    sql = _SLOT.sub(choose, template)
    drawn = Column(sql, result, result not in LOOSE_KINDS or all(column.exact for column in used))
    return drawn.any_of_equals() if template.startswith(("min(", "max(")) else drawn


def value(random, columns, kind=None):
    """A column or an expression, or None if there is none of that kind."""
    plain = [column for column in columns if kind in (None, column.kind)]
    if (not plain or random.random() < 0.25) and (drawn := fill(random, VALUES, columns, kind)):
        return Column(f"({drawn.sql})", drawn.kind, drawn.exact)
    return random.choice(plain) if plain else None


def key(random, columns):
    """A value that can be compared with others, most often a whole number."""
    drawn = value(random, columns, "int" if random.random() < 0.6 else None)
    return key(random, columns) if drawn.kind == "json" else drawn


def pair(random, left, right):
    """A value from each side, of one kind."""
    one = key(random, left)
    other = value(random, right, one.kind)
    return (one, other) if other else pair(random, left, right)


def condition(random, columns):
    return f"({fill(random, CONDITIONS, columns).sql})"


def match(random, left, right, *, equality=False):
    """A condition between two sets of columns."""
    one, other = pair(random, left, right)
    operator = (
        "=" if equality else random.choice(["="] * 12 + ["is not distinct from", "is not distinct from", "<", "<>"])
    )
    sql = f"{one.sql} {operator} {other.sql}"
    chance = random.random()
    if chance < 0.15:
        return f"{sql} and {condition(random, left + right)}"
    if chance < 0.22:
        return f"{sql} and {match(random, left, right)}"
    if chance < 0.27 and not equality:
        return f"({sql} or {match(random, left, right)})"
    return sql


def aggregate(random, templates, columns, kind=None):
    drawn = fill(random, templates, columns, kind)
    if drawn and random.random() < 0.2:
        return Column(f"{drawn.sql} filter (where {condition(random, columns)})", drawn.kind, drawn.exact)
    return drawn


def total_order(random, columns):
    """An ORDER BY list under which only rows that cannot be told apart are tied."""
    terms = []
    for column in random.sample(columns, len(columns)):
        if column.kind != "json":
            terms.append(column.sql + random.choice(["", "", " desc", " nulls first"]))
        if column.kind == "json" or (column.kind in LOOSE_KINDS and column.exact):
            terms.append(f"{column.sql}::text")
    return ", ".join(terms)
