"""
What a case is made of.

In its SQL and models, `$name` is the case's name, `$source` is `raw.$name` and `$target` is `analytics.$name`.
"""

from dataclasses import dataclass
from string import Template

ROLES = ("reader", "writer")
# Runs that must overlap wait for this advisory lock in a post_hook, with their rows written but not committed.
GATE = 1

SOURCE = "select * from {{ source('raw', '$name') }}"
ROWS = "select * from $target"
INDEXES = """
    select indisunique, substring(pg_get_indexdef(indexrelid) from 'USING (.*)')
    from pg_index where indrelid = '$target'::regclass"""
GRANTS = """
    select grantee, privilege_type from information_schema.table_privileges
    where table_name = '$name' and table_schema = 'analytics' and grantee <> grantor"""


@dataclass(frozen=True)
class Step:
    """
    Changes to the database, then a run.

    :param model: the model's text from this step on.
    :param uncommitted: SQL whose transaction starts before `sql` and commits after the run.
    :param overlapping: two runs at once, of a model that waits at the gate.
    :param fails: a part of dbt's error and a part of ours.
    :param by_dbt: dbt makes this run on our side too, so that we carry on a table that it began.
    """

    sql: str = ""
    model: str | None = None
    full_refresh: bool = False
    backfill: tuple[str, str] | None = None
    by_dbt: bool = False
    uncommitted: str = ""
    overlapping: bool = False
    fails: tuple[str, str] | None = None


@dataclass(frozen=True)
class Outcome:
    """
    :param rows: what the probe returns, sorted, as Postgres prints rows. None if its table does not exist.
    :param error: a part of the run's error. None if the run succeeds.
    """

    rows: str | None
    error: str | None = None


@dataclass(frozen=True)
class Case:
    """
    An ordinary model: after every step both tools must have left the same table, and the same result of `probe`.

    :param upstream: a model named `${name}_upstream` that runs first.
    :param properties: the `columns` and `constraints` of its enforced contract.
    :param in_project: we run it as part of a dbt project too, so that a batch filters its source on `at`.
    """

    name: str
    model: str
    steps: list[Step]
    probe: str = ROWS
    upstream: str | None = None
    properties: dict[str, object] | None = None
    in_project: bool = False

    def fill(self, text: str) -> str:
        return Template(text).substitute(name=self.name, source=f'raw."{self.name}"', target=f'analytics."{self.name}"')


@dataclass(frozen=True, kw_only=True)
class Difference(Case):
    """
    A deliberate difference: the last step must have each tool's outcome, and the others end as they say.

    :param our_model: replaces `model` on our side, for what dbt cannot express.
    """

    dbt: Outcome
    ours: Outcome
    our_model: str | None = None


def model(query: str = SOURCE, *, newer: str | None = None, **config: object) -> str:
    """:param newer: the column of a hand-written filter on the highest stored value."""
    settings = ", ".join(f"{name}={value!r}" for name, value in {"materialized": "incremental", **config}.items())
    text = "{{ config(" + settings + ") }}\n" + query
    if newer:
        text += (
            "\n{% if is_incremental() %} where " + f"{newer} > (select max({newer}) from " + "{{ this }}) {% endif %}"
        )
    return text


def create(columns: str, rows: str = "") -> str:
    return f"create table $source ({columns});" + (insert(rows) if rows else "")


def insert(rows: str) -> str:
    return f"insert into $source values {rows};"


def replace_rows(rows: str) -> str:
    return "delete from $source;" + insert(rows)


def retype(column: str, new_type: str) -> str:
    return f"alter table $source alter {column} type {new_type};"
