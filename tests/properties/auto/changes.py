"""Random statements: plain writes, and the things that give a run cause to be `full`."""

from tests.properties.auto import tables
from tests.properties.auto.tables import COLUMNS, KEYS, NAMES, PARTITIONS

# Counted among the tables written to. Postgres hides from statement triggers the rows that such a MERGE moves.
MERGED_PARTITIONS = "a MERGE into p"


def write(random, table, others):
    """A plain write to the table, and all the tables that it writes to, which may include one of `others`."""
    if random.random() < 0.1:
        other = random.choice(others)
        moved = f"delete from {table} where {_few(random, table)} returning {NAMES}"
        insert = f"insert into {other} ({NAMES}) select * from moved where id + g is not null order by moved::text"
        return f"with moved as ({moved}) {insert} on conflict do nothing", {table, other}
    kind = random.choice([_insert] * 3 + [_update] * 4 + [_delete] * 2 + [_merge, _upsert])
    return kind(random, table), {table, MERGED_PARTITIONS} if (kind, table) == (_merge, "p") else {table}


def _insert(random, table):
    return f"insert into {table} ({NAMES}) {tables.rows(random, table, random.randint(1, 3))} on conflict do nothing"


def _update(random, table):
    columns = dict.fromkeys(random.choices([*COLUMNS, "k", "k", "g", "n"], k=random.randint(1, 3)))
    values = [f"{column} = {tables.value(random, table, column)}" for column in columns]
    if random.random() < 0.2:
        # The last two change at most how a value prints.
        values = [random.choice(["k = (k + 1) % 5", "n = n + 1", "f = -f", "n = n * 1.0", "k = k"])]
    return f"update {table} set {', '.join(values)} where {_few(random, table)}"


def _delete(random, table):
    return f"delete from {table} where {_few(random, table)}"


def _merge(random, table):
    source = f"select distinct on (id) * from ({tables.rows(random, table, 3)}) v ({NAMES}) order by id, v::text"
    return (
        f"merge into {table} t using ({source}) s on t.id = s.id "
        "when matched and s.k < 2 then delete when matched then update set k = s.k, n = s.n, s = s.s "
        f"when not matched then insert ({NAMES}) values ({', '.join(f's.{name}' for name in COLUMNS)})"
    )


def _upsert(random, table):
    if not KEYS[table]:
        return f"insert into {table} select * from {table} where {_few(random, table)} and k = 1"
    return (
        f"insert into {table} ({NAMES}) {tables.rows(random, table, 3)} "
        f"on conflict ({', '.join(KEYS[table])}) do update set k = excluded.k, n = excluded.n, f = excluded.f"
    )


def _few(random, table):
    """A condition for one row, be it one of two equal ones, or for a few, or now and then for all."""
    chance = random.random()
    if chance < 0.5:
        place = f"select tableoid, ctid from {table} r order by md5(r::text || {random.randrange(100)}) limit 1"
        return f"(tableoid, ctid) = ({place})"
    if chance < 0.97:
        column = random.choice(["id", "k", "k", "g", "s"])
        return f"{column} is not distinct from {tables.value(random, table, column)}"
    return "true"


def truncate(random, table):
    emptied = random.choice([table, *PARTITIONS]) if table == "p" else table
    return f"truncate {emptied}; {_insert(random, table)}; {_insert(random, table)}"


def unseen_write(random, table):
    """A write that an ordinary trigger on the table misses."""
    sql, _ = write(random, table, [table])
    ways = [
        f"alter table {table} disable trigger user; {sql}; alter table {table} enable trigger user",
        f"set local role none; set local session_replication_role = replica; {sql}",
    ]
    if table == "p":
        partition = random.choice(list(PARTITIONS))
        ways += [f"update {partition} set g = 2, n = n + 1", f"delete from {partition} where {_few(random, partition)}"]
    return random.choice(ways)


def ddl(random, table):
    """DDL after which the same queries and writes are still valid."""
    alter = f"alter table {table}"
    ways = [
        f"{alter} add column if not exists extra int default 1",
        f"{alter} drop column if exists extra",
        f"{alter} alter n type numeric using n + 1",
        f"{alter} alter n type numeric(30, 2) using case when abs(n) <> 'Inf' then n end; {alter} alter n type numeric",
        f"{alter} alter g type {random.choice(['bigint', 'int'])}",
        f"{alter} alter s type {random.choice(['varchar(99)', 'text'])}",
        f"{alter} drop column d; {alter} add column d date default '2024-02-01'",
        f"{alter} rename s to old; {alter} add column s text default 'y'; {alter} drop column old",
        f"create index on {table} (k)",
    ]
    if table in ("a", "b", "u"):
        ways.append(f"{alter} rename k to other; {alter} rename g to k; {alter} rename other to g")
    if table != "p":
        copy = f"create table copy (like {table} including all); insert into copy select * from {table} where k <> 1"
        return random.choice([*ways, *[f"{copy}; drop table {table}; alter table copy rename to {table}"] * 2])
    name = random.choice(list(PARTITIONS))
    detach, attach = f"{alter} detach partition {name}", f"{alter} attach partition {name} {PARTITIONS[name]}"
    ways += [
        f"{detach}; update {name} set g = 0; {attach}",
        f"drop table {name}; create table {name} (like p); {attach}",
    ] * 2
    return random.choice(ways)


def hand_edit(random, target, query):
    column = random.choice(query.columns).name
    one = f"ctid = (select ctid from {target} r order by r::text limit 1)"
    return random.choice(
        [
            f"delete from {target} where {one}",
            f"update {target} set {column} = null where {one}",
            f"insert into {target} select * from {target} where {one}",
            f"truncate {target}",
        ]
    )
