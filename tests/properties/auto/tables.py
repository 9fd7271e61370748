"""The source tables. Their values are few, so that keys match, rows repeat and groups come and go."""

# Each column's kind, and its values. Floats are multiples of 1/4, which add exactly in any order.
COLUMNS = {
    "id": ("int", [str(n) for n in range(12)]),
    "k": ("int", ["null", "0", "1", "2", "3", "4"]),
    "g": ("int", ["null", "0", "1", "1", "2"]),
    "n": (
        "numeric",
        ["null", "0", "1", "1.0", "1.00", "2.5", "-2.50", "0.125", "7"] * 3 + ["'NaN'", "'Inf'", "'-Inf'"],
    ),
    "f": ("float", ["null", "0", "'-0'", "0.25", "1", "-1.5", "1024"] * 3 + ["'NaN'", "'Inf'", "'-Inf'"]),
    "s": ("text", ["null", "''", "'x'", "'X'", "'y'", "'x,y'", "'it''s \"é\" \\ 5%'"]),
    "d": ("date", ["null", "'2024-01-30'", "'2024-01-31'", "'2024-02-01'", "'2024-03-15'"]),
    "j": ("json", ["null", "'null'", "'{\"x\":1}'", "'{\"x\": 1}'", '\'{"x": 2, "y": [1]}\'']),
    "l": ("jsonb", ["null", "'[]'", "'[1]'", "'[1, 1, 2]'", "'[3, null]'"]),
}
TYPES = {"float": "float8", "array": "int[]"}

# The columns by which ON CONFLICT finds a row. That of `u` may be NULL, so it does not tell all rows apart.
KEYS = {"a": ("id",), "b": (), "c": ("id", "g"), "u": ("id",), "p": ()}
TABLES = tuple(KEYS)
PARTITIONS = {"p_low": "for values in (0, 1)", "p_high": "for values in (2, 3)", "p_rest": "default"}
NAMES = ", ".join(COLUMNS)


def type_of(kind):
    return TYPES.get(kind, kind)


def value(random, table, column):
    kind, values = COLUMNS[column]
    if column == "id" and table not in ("a", "c"):
        values = [*values, "null", "null"]
    if column == "g" and table == "c":
        values = values[1:]
    return f"{random.choice(values)}::{type_of(kind)}"


def rows(random, table, count):
    """A VALUES list, in which rows repeat if the table allows it."""
    drawn = {}
    for position in range(count):
        row = {column: value(random, table, column) for column in COLUMNS}
        key = tuple(row[column] for column in KEYS[table]) or position
        drawn[key] = [f"({', '.join(row.values())})"] * (2 if not KEYS[table] and random.random() < 0.25 else 1)
    return "values " + ", ".join(row for copies in drawn.values() for row in copies)


def create(random):
    """The statements that make and fill the tables."""
    columns = [f"{name} {type_of(kind)}" for name, (kind, _) in COLUMNS.items()]
    listed = ", ".join(columns)
    yield f"create table a ({listed}, primary key (id))"
    yield f"create table b ({listed})"
    yield f"create table c ({listed}, primary key (id, g))"
    yield f"create table u ({listed}, unique (id))"
    yield f"create table p ({listed}) partition by list (k)"
    for name, bounds in PARTITIONS.items():
        # A partition's columns need not be in its parent's order.
        yield f"create table {name} ({', '.join(reversed(columns)) if name == 'p_high' else listed})"
        yield f"alter table p attach partition {name} {bounds}"
    for table in TABLES:
        if random.random() < 0.95:
            yield f"insert into {table} {rows(random, table, random.randint(4, 10))}"
    if random.random() < 0.5:
        yield f"analyze {', '.join(TABLES)}"
