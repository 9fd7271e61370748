"""The ``grants`` option: each privilege that it names is held by the listed roles and no others."""

from __future__ import annotations

from airflow_incremental.engine.context import Run
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.names import Name, match, readings
from airflow_incremental.postgres.tables import metadata
from airflow_incremental.postgres.tables.metadata import Grant


def apply(run: Run) -> None:
    declared = run.options.grants
    if not declared:
        return
    session, table = run.session, catalog.existing(run.session, run.target)
    roles = catalog.role_names(
        session, [name for each in declared.values() for role in each for name in readings(role)]
    )
    wanted = {Grant(privilege, _role(role, roles)) for privilege, each in declared.items() for role in each}
    now = metadata.read(session, table.oid)
    held = {Grant(grant.privilege, grant.grantee) for grant in now.grants if grant.column is None}
    statements = [grant.sql(run.target) for grant in wanted - held]
    statements += [
        f"revoke {grant.privilege} on {run.target} from {grant.grantee_sql}"
        for grant in held - wanted
        if grant.privilege in declared and grant.grantee != now.owner
    ]
    if not statements:
        return
    # Postgres would only warn, and grant nothing.
    if not table.owned:
        raise IncrementalError(
            "only the target's owner can change its grants.", f"As the owner, run: {'; '.join(sorted(statements))};"
        )
    session.execute(";".join(statements))


def _role(written: str, roles: list[Name]) -> Name | None:
    role = match(written, roles)
    if role is None and written.lower() != "public":
        raise IncrementalError(
            f"the option grants names the role {written!r}, which does not exist.", "Create it, or fix the name."
        )
    return role
