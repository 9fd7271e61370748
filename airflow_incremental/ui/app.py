"""The page's routes. They only read, and a request can name a DAG and a task but never a connection or a table."""

from __future__ import annotations

import secrets
from collections import Counter
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException

from airflow_incremental.engine.history.reader import STATUSES
from airflow_incremental.internals import DagAccessEntity, requires_access_dag
from airflow_incremental.monitoring import lineage, methods, overview
from airflow_incremental.monitoring.findings import WORST_FIRST, Health, headline
from airflow_incremental.monitoring.health import Table
from airflow_incremental.monitoring.writers import TaskFilter
from airflow_incremental.ui import charts, formatting, graph, layout, links
from airflow_incremental.ui.access import Viewer

RUNS_PER_PAGE = 50

ViewerDep = Annotated[Viewer, Depends()]
# Airflow's ids are at most this long.
Text = Annotated[str, Query(max_length=250)]


def _check_address(request: Request) -> None:
    """Refuse a NUL, as Airflow's database does, and a ``dag_id`` in the query, whose rights Airflow would check."""
    values = [*request.path_params.values(), *request.query_params.values()]
    if "dag_id" in request.query_params or any("\0" in value for value in values):
        raise HTTPException(400)


app = FastAPI(
    openapi_url=None,
    dependencies=[Depends(_check_address), Depends(requires_access_dag("GET", DagAccessEntity.TASK_INSTANCE))],
)

_templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_templates.globals |= {
    "links": links,
    "charts": charts,
    "layout": layout,
    "lineage": lineage,
    "methods": methods,
    "healths": WORST_FIRST,
}
_templates.filters |= {
    each.__name__: each
    for each in (
        formatting.span,
        formatting.count,
        formatting.compact,
        formatting.window_bound,
        formatting.brief,
        headline,
    )
}


@app.get("/")
@app.get("/dags/{dag_id}")
def index(viewer: ViewerDep, dag_id: str = "", search: Text = "", health: Health | None = None) -> HTMLResponse:
    wanted = TaskFilter(dag_id or None)
    return _list_page(viewer, wanted, overview.tables(viewer.audience, wanted), search, health)


@app.get("/dags/{dag_id}/tasks/{task_id}")
def tables_of_task(
    viewer: ViewerDep,
    dag_id: str,
    task_id: str,
    run_id: Text = "",
    map_index: int | None = None,
    part: Text = "",
    status: Literal["failed"] | None = None,
    before: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
    search: Text = "",
    health: Health | None = None,
) -> HTMLResponse:
    wanted = TaskFilter(dag_id, task_id, run_id or None, map_index, part or None)
    tables = overview.tables(viewer.audience, wanted)
    if len(tables) != 1:
        return _list_page(viewer, wanted, tables, search, health)
    history = overview.history(tables[0], viewer.audience, RUNS_PER_PAGE, [status] if status else STATUSES, before)
    return _render(
        "table.html", viewer=viewer, wanted=wanted, table=tables[0], history=history, status=status, before=before
    )


@app.get("/frame/{view:path}")
def frame() -> HTMLResponse:
    """What Airflow loads into its frame: an empty page, whose script fetches the views."""
    return _render("base.html")


@app.get("/open/dags/{dag_id}/tasks/{task_id}")
def open_task(
    viewer: ViewerDep, dag_id: str, task_id: str, run_id: Text = "", map_index: int | None = None
) -> RedirectResponse:
    """Where "Table history" leads. A worker makes that link, and cannot know who will follow it."""
    return RedirectResponse(
        links.task_page(dag_id, task_id, in_airflow=viewer.reads_plugins(), run_id=run_id, map_index=map_index)
    )


@app.get("/graph")
def graph_of_tables(
    viewer: ViewerDep, dag: Text = "", search: Text = "", around: Text = "", trouble: bool = False
) -> HTMLResponse:
    tables = overview.tables(viewer.audience, TaskFilter())
    nodes = lineage.graph(tables, viewer.audience)
    centre = next((node for node in nodes if node.id == around), None)
    shown = graph.picked(nodes, centre, dag, search, trouble=trouble) if centre or not around else []
    dag_ids = sorted({dag_id for table in tables for dag_id, _ in table.tasks})
    asked: dict[str, Any] = {"dag": dag, "search": search, "centre": centre, "trouble": trouble}
    return _render("graph.html", viewer=viewer, drawings=layout.draw(shown), dag_ids=dag_ids, **asked)


@app.exception_handler(HTTPException)
def refuse(request: Request, error: HTTPException) -> HTMLResponse:
    # Airflow answers 403 to a revoked token, and its own UI also tells that from a lack of rights by these words.
    code = 401 if error.detail == "Invalid JWT token" else error.status_code
    return _render("refusal.html", code, code=code)


@app.exception_handler(RequestValidationError)
def refuse_address(request: Request, error: RequestValidationError) -> HTMLResponse:
    return refuse(request, HTTPException(400))


def _list_page(
    viewer: Viewer, wanted: TaskFilter, tables: list[Table], search: str, health: Health | None
) -> HTMLResponse:
    found = [table for table in tables if table.matches(search)]
    return _render(
        "overview.html",
        viewer=viewer,
        wanted=wanted,
        has_tables=bool(tables),
        counts=Counter(table.health for table in found),
        tables=[table for table in found if health in (None, table.health)],
        search=search,
        health=health,
    )


def _render(template: str, status_code: int = 200, **values: Any) -> HTMLResponse:
    nonce = secrets.token_urlsafe()
    # The frame shares Airflow's origin, so a script that got past the escaping would act as the user.
    policy = f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:"
    policy += "; base-uri 'none'; form-action 'self'; connect-src 'self'"
    headers = {"Content-Security-Policy": policy, "Cache-Control": "no-store"}
    return HTMLResponse(_templates.get_template(template).render(nonce=nonce, **values), status_code, headers)
