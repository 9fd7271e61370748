"""dbt's ``persist_docs``: a model's descriptions as comments on its table and columns."""

from __future__ import annotations

from airflow_incremental.engine.context import Run
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.names import Name, commas, literal, match
from airflow_incremental.postgres.tables import metadata


def apply(run: Run) -> None:
    """Write those that differ. As in dbt, a column that is listed with no description loses its comment."""
    described = run.model.descriptions
    if not (described.relation or described.columns):
        return
    table = catalog.existing(run.session, run.target)
    wanted: dict[Name | None, str] = {None: described.relation} if described.relation else {}
    wanted |= {name: text for written, text in described.columns.items() if (name := match(written, table.columns))}
    if lacking := [written for written in described.columns if not match(written, table.columns)]:
        run.log.warn(f"These columns are described, but the {table.keyword} lacks them: {commas(lacking)}")
    present = metadata.read(run.session, table.oid).comments
    statements = [
        f"comment on {f'column {run.target}.{name}' if name else f'{table.keyword} {run.target}'} is {literal(text)}"
        for name, text in wanted.items()
        if text != present.get(name, "")
    ]
    if statements:
        with run.log.step("persist_docs"):
            run.session.execute(";".join(statements))
