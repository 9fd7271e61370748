"""A relation's owner, grants and comments, read from one relation to be put on its replacement."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.names import Name, Relation, commas, literal
from airflow_incremental.postgres.session import Session


@dataclass(frozen=True)
class Grant:
    """One privilege of one role, or of PUBLIC if the ``grantee`` is None."""

    privilege: str
    grantee: Name | None
    column: Name | None = None
    grantable: bool = False

    @property
    def grantee_sql(self) -> str:
        return str(self.grantee or "public")

    def sql(self, relation: Relation) -> str:
        columns = f" ({self.column})" if self.column else ""
        option = " with grant option" if self.grantable else ""
        return f"grant {self.privilege}{columns} on {relation} to {self.grantee_sql}{option}"


@dataclass(frozen=True)
class Metadata:
    owner: Name
    grants: list[Grant]
    comments: dict[Name | None, str]


def read(session: Session, oid: int) -> Metadata:
    owner, grants, comments = session.row(f"""
        select pg_get_userbyid(c.relowner),
            (select json_agg(json_build_array(
                lower(g.privilege_type), (select rolname from pg_roles where oid = g.grantee), attname, g.is_grantable))
             from (select null, coalesce(c.relacl, acldefault('r', c.relowner))
                   union all
                   select attname, attacl from pg_attribute where attrelid = c.oid and not attisdropped
                  ) lists(attname, acl), aclexplode(acl) g),
            (select json_agg(json_build_array(a.attname, d.description))
             from pg_description d left join pg_attribute a on a.attrelid = d.objoid and a.attnum = d.objsubid
             where d.objoid = c.oid and d.classoid = 'pg_class'::regclass)
        from pg_class c where c.oid = {oid}""")
    return Metadata(
        Name(owner),
        [
            Grant(privilege, _name(role), _name(column), grantable)
            for privilege, role, column, grantable in grants or []
        ],
        {_name(column): text for column, text in comments or []},
    )


def is_outdated(session: Session, oid: int) -> bool:
    """Whether a REPEATABLE READ transaction would read grants, or a view's definition, that have since changed."""
    status = "pg_xact_status((pg_current_xact_id()::text::bigint - age(replacer))::text::xid8)"
    found = session.rows(f"""
        select 1 from (
            select xmax from pg_class where oid = {oid} union all select xmax from pg_attribute where attrelid = {oid}
            union all select xmax from pg_rewrite where ev_class = {oid}
        ) versions(replacer)
        where current_setting('transaction_isolation') = 'repeatable read'
            and case when replacer <> '0' then {status} end = 'committed' limit 1""")
    return bool(found)


def restore(session: Session, relation: Relation, saved: Metadata) -> None:
    table = catalog.existing(session, relation)
    keyword = table.keyword
    session.execute(f"alter {keyword} {relation} owner to {saved.owner}")
    statements = []
    current = read(session, table.oid).grants
    if set(current) != set(saved.grants):
        # Default privileges may have given the new relation a grant that was revoked from the old one.
        statements += [f"revoke all on {relation} from {commas({grant.grantee_sql for grant in current})}"]
        statements += [grant.sql(relation) for grant in saved.grants if grant.column in (None, *table.columns)]
    for column, text in saved.comments.items():
        if column is None:
            statements.append(f"comment on {keyword} {relation} is {literal(text)}")
        elif column in table.columns:
            statements.append(f"comment on column {relation}.{column} is {literal(text)}")
    if statements:
        session.execute(";".join(statements))


def _name(text: str | None) -> Name | None:
    return Name(text) if text else None
