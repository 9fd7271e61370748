"""The role's private schema, which holds its logs, the two tables that list them, and its models' intermediates."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace

from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.locks import RUN_LOCK_CLASS
from airflow_incremental.postgres.names import Name, Relation, commas, literal
from airflow_incremental.postgres.session import Session

FORMAT_VERSION = 1
LOCK_CLASS = RUN_LOCK_CLASS + 2

# A role's name that would not fit is replaced by its hash.
_NAME = """('_incremental_' || case when octet_length(current_user::text) <= 50 then current_user::text
    else left(encode(sha256(convert_to(current_user::text, 'UTF8')), 'hex'), 32) end)::name"""

_DEFINITION = """
    create table if not exists {schema}.captures (
        id bigint primary key,
        format_version smallint not null,
        source oid not null,
        is_guard boolean not null,
        stamp text not null,
        layout jsonb not null
    );
    create table if not exists {schema}.readers (
        id uuid primary key,
        format_version smallint not null,
        target_schema name not null,
        target_name name not null,
        captures bigint[] not null,
        horizon xid8,
        written_at timestamptz not null default now()
    );
    comment on schema {schema} is 'Change logs of airflow-incremental. Dropping it with CASCADE removes its triggers.'
"""


@dataclass(frozen=True)
class Home:
    """
    The current role and its private schema.

    :param is_ours: None if there is no such schema.
    :param is_ready: it is ours and has its tables.
    """

    schema: Name
    role: Name
    role_oid: int
    database: Name
    may_create: bool
    is_ours: bool | None
    is_ready: bool

    @property
    def captures(self) -> Relation:
        return Relation(self.schema, Name("captures"))

    @property
    def readers(self) -> Relation:
        return Relation(self.schema, Name("readers"))

    @property
    def obstacle(self) -> str | None:
        """Why the role cannot have the schema."""
        if self.is_ours is False:
            return f"the schema {self.schema.label} belongs to another role (rename or drop it)"
        if self.is_ours or self.may_create:
            return None
        grant = f"GRANT CREATE ON DATABASE {self.database.label} TO {self.role.label}"
        return f"{self.role.label} may not create the schema for the logs ({grant})"


def find(session: Session) -> Home:
    schema, role, role_oid, database, may_create, found = session.row(f"""
        select {_NAME}, current_user, quote_ident(current_user)::regrole::oid, current_database(),
            has_database_privilege(current_database(), 'create'),
            (select array[pg_get_userbyid(n.nspowner) = current_user, 2 = (
                select count(*) from pg_class where relnamespace = n.oid and relname in ('captures', 'readers'))]
             from pg_namespace n where nspname = {_NAME})""")
    is_ours, has_tables = found or (None, False)
    return Home(Name(schema), Name(role), role_oid, Name(database), may_create, is_ours, bool(is_ours and has_tables))


def create(session: Session, home: Home) -> None:
    session.execute(f"select pg_advisory_xact_lock({LOCK_CLASS}, 0)")
    home = find(session)
    if home.is_ready or home.obstacle:
        return
    if not home.is_ours:
        session.execute(f"create schema {home.schema}")
    session.execute(_DEFINITION.format(schema=home.schema))
    acl = f"select nspacl from pg_namespace where nspname = {literal(home.schema.text)}"
    revoke_from_others(session, f"schema {home.schema}", acl)
    make_private(session, home.captures)
    make_private(session, home.readers)


def abandoned(session: Session, home: Home) -> list[Home]:
    """The private schemas that the role owns under other names, as after it was renamed or given another's objects."""
    rows = session.rows(f"""
        select nspname from pg_namespace n
        where starts_with(nspname, '_incremental_') and nspname <> {_NAME} and nspowner = {home.role_oid} and 2 = (
            select count(*) from pg_class where relnamespace = n.oid and relname in ('captures', 'readers'))
        order by 1""")
    return [replace(home, schema=Name(name), is_ours=True, is_ready=True) for (name,) in rows]


def empty(session: Session, home: Home) -> None:
    """Drop all that is in the schema, and keep the schema."""
    namespace = f"{literal(str(home.schema))}::regnamespace"
    statements = session.rows(f"""
        select format('drop function if exists %s cascade', oid::regprocedure) from pg_proc
        where pronamespace = {namespace}
        union all
        select format('drop %s if exists %s cascade', case relkind when 'r' then 'table' else 'sequence' end,
            oid::regclass)
        from pg_class where relnamespace = {namespace} and relkind in ('r', 'S')""")
    for (statement,) in statements:
        session.execute(statement)


def make_private(session: Session, relation: Relation) -> None:
    """Take back what default privileges gave to others on a new table or sequence."""
    acl = f"select relacl from pg_class where oid = {literal(str(relation))}::regclass"
    revoke_from_others(session, str(relation), acl)


def revoke_from_others(session: Session, what: str, acl: str) -> None:
    """Leave an object to its owner alone. ``acl`` is a query for its access list."""
    others = session.rows(f"""
        select distinct case when grantee = 0 then 'public' else grantee::regrole::text end
        from aclexplode(({acl})) where grantee <> grantor""")
    if others:
        session.execute(f"revoke all on {what} from {commas(name for (name,) in others)}")


def intermediate_name(session: Session, target: Relation, number: int) -> Relation:
    """The name for one of a model's tables of intermediate results."""
    home = find(session)
    if home.is_ours is False:
        raise IncrementalError(
            f"the schema {home.schema.label} now belongs to another role.", "Run it again.", retryable=True
        )
    return Relation(home.schema, Name(f"{_intermediate_prefix(target)}{number}"))


def drop_intermediates(session: Session, target: Relation) -> None:
    intermediates = session.rows(f"""
        select nspname, relname from pg_class join pg_namespace n on n.oid = relnamespace
        where nspname = {_NAME} and pg_get_userbyid(nspowner) = current_user
            and relkind = 'r' and relname ~ '^{_intermediate_prefix(target)}'""")
    if intermediates:
        session.execute(
            f"drop table if exists {commas(Relation(Name(schema), Name(name)) for schema, name in intermediates)}"
        )


def _intermediate_prefix(target: Relation) -> str:
    return f"intermediate_{hashlib.sha256(str(target).encode()).hexdigest()[:20]}_"
