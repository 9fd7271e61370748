"""
The `auto` models, over a bank whose writers only ever move money.

The total is the same at every instant. A run that read two tables at different instants, or applied a change twice or
not at all, would leave another total in its table.
"""

import random
from dataclasses import dataclass
from typing import Any

from airflow_incremental import IncrementalHook
from benchmarks.engine.soak.targets import PLAIN_ROLE, SUPERUSER

# Few, so that runs are quick and many, and seldom full: a full run repairs what an earlier one got wrong.
ACCOUNTS, BRANCHES, REGIONS = 2_000, 400, 4
TOTAL = ACCOUNTS * 100

TABLES = {"public.branches", "public.checking", "public.savings", "public.totals_seen"}
CREATE = f"""
    create table branches as select n as id, n % {REGIONS} as region from generate_series(0, {BRANCHES - 1}) n;
    create table checking as
        select n as id, n % {BRANCHES} as branch, 100.00 as balance from generate_series(0, {ACCOUNTS - 1}) n;
    create table savings (account int not null, balance numeric not null);
    create table totals_seen (target text, total numeric);
    alter table branches add primary key (id);
    alter table checking add primary key (id);
    create index on checking (branch);
    create index on savings (account);
    analyze branches, checking;
    {"".join(f"alter table {table} owner to {PLAIN_ROLE};" for table in TABLES)}"""

# Each pair is sent with a pause between. Money goes to another account, so that no single row hides a missing half.
_MOVES = (
    (
        "update checking set balance = balance - %(amount)s where id = %(one)s",
        "insert into savings values (%(other)s, %(amount)s)",
    ),
    (
        "update checking set balance = balance + %(amount)s, branch = %(branch)s where id = %(one)s",
        "update checking set balance = balance - %(amount)s where id = %(other)s",
    ),
    (
        """with closed as (delete from savings where account = %(one)s returning balance)
        update checking set balance = balance + (select coalesce(sum(balance), 0) from closed) where id = %(other)s""",
        "update branches set region = %(region)s where id = %(own_branch)s",
    ),
)


def move(writer: int, writers: int) -> tuple[tuple[str, str], dict[str, Any]]:
    """Two statements for one transaction, and their parameters. A writer has its own rows, so that none deadlock."""
    return random.choice(_MOVES), {
        "amount": random.randint(1, 50),
        "one": random.randrange(writer, ACCOUNTS, writers),
        "other": random.randrange(writer, ACCOUNTS, writers),
        "branch": random.randrange(BRANCHES),
        "own_branch": random.randrange(writer, BRANCHES, writers),
        "region": random.randrange(REGIONS),
    }


@dataclass(frozen=True)
class AutoTarget:
    role: str
    name: str
    sql: str

    @property
    def table(self) -> str:
        return f"{self.role}.{self.name}"

    def run(self, *, may_rebuild: bool) -> None:
        """It is never rebuilt, as that would repair it. The hook sees what this very run is about to commit."""
        IncrementalHook(self.role).materialize(
            sql=self.sql,
            target=self.table,
            incremental_strategy="auto",
            post_hook=f"insert into public.totals_seen select '{self.table}', sum(balance) from {{{{ this }}}}",
        )

    def audit(self, cursor: Any) -> tuple[int, ...]:
        """Its runs by method, the totals seen, those that were wrong, and the rows that are missing and extra."""
        runs = f"from {self.role}._incremental_runs where target = '{self.name}' and status = 'success'"
        totals = f"from public.totals_seen where target = '{self.table}'"
        cursor.execute(f"""
            with expected as ({self.sql})
            select {", ".join(f"(select count(*) {runs} and resume ->> 'method' = '{method}')" for method in METHODS)},
                (select count(*) {totals}),
                (select count(*) {totals} and total is distinct from {TOTAL}),
                (select count(*) from (table expected except all table {self.table}) missing),
                (select count(*) from (table {self.table} except all table expected) extra)""")
        return cursor.fetchone()

    def reasons_for_full(self, cursor: Any) -> list[tuple[str, int]]:
        cursor.execute(f"""
            select regexp_replace(reason, '^[0-9,]+ rows', 'many rows'), count(*) from {self.role}._incremental_runs
            where target = '{self.name}' and resume ->> 'method' = 'full' group by 1 order by 2 desc""")
        return cursor.fetchall()


METHODS = ("skipped", "partial", "full")

JOINED = AutoTarget(
    PLAIN_ROLE,
    "auto_join",
    """select c.id, b.region, c.balance + coalesce(s.balance, 0) as balance
    from public.checking c join public.branches b on b.id = c.branch
    left join (select account, sum(balance) as balance from public.savings group by 1) s on s.account = c.id""",
)
AUTO_TARGETS = (
    JOINED,
    AutoTarget(
        SUPERUSER,
        "auto_few_groups",
        """select b.region, count(*) as accounts, sum(money.balance) as balance
        from (select id, balance from public.checking union all table public.savings) money
        join public.checking c using (id) join public.branches b on b.id = c.branch group by 1""",
    ),
    AutoTarget(
        PLAIN_ROLE,
        "auto_chain",
        f"select region, id % 50 as bucket, sum(balance) as balance from {JOINED.table} group by 1, 2",
    ),
)


def passes(cursor: Any) -> bool:
    headings = (*METHODS, "totals seen", "wrong", "missing", "extra")
    print(f"{'':<28}{''.join(f'{heading:>12}' for heading in headings)}")
    is_right = True
    for target in AUTO_TARGETS:
        counts = _, partial, full, seen, *faults = target.audit(cursor)
        print(f"{target.table:<28}{''.join(f'{n:>12,}' for n in counts)}")
        # Full runs alone would prove nothing.
        is_right &= partial > 0 and seen >= partial + full and not any(faults)
    print(f"After every run of an auto model, its balances must add up to {TOTAL:,}.\n")
    for target in AUTO_TARGETS:
        for reason, count in target.reasons_for_full(cursor):
            print(f"{target.table} was full {count} times: {reason}")
            # Any other reason is a gap in the capture, or a table that had gone wrong.
            is_right &= "does not exist yet" in reason or "the whole query is quicker" in reason
    print()
    return is_right
