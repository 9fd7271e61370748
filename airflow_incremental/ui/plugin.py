"""What Airflow loads through the ``airflow.plugins`` entry point."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

from airflow.plugins_manager import AirflowPlugin

from airflow_incremental.ui import links

_ICON = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" fill="none" stroke="{colour}" stroke-width="2"
stroke-linecap="round" stroke-linejoin="round"><path d="M21 12V5a2 2 0 0 0-2-2H5a2 2 0 0 0-2 2v14a2 2 0 0 0 2 2h7M3
9h18M3 15h9M9 9v12M18 15v6M15 18h6"/></svg>"""


async def serve(scope: Any, receive: Any, send: Any) -> None:
    # Every Airflow process loads plugins, and only the API server should pay for importing the page.
    from airflow_incremental.ui.app import app

    await app(scope, receive, send)


def _view(destination: str, url_route: str, path: str, **more: Any) -> Any:
    return {
        "name": "Incremental",
        "destination": destination,
        "url_route": url_route,
        "href": links.page(f"/frame{path}"),
        # The same image serves on the light bar and on the dark button of the open page.
        "icon": f"data:image/svg+xml,{quote(_ICON.format(colour='#7190bd'))}",
        "icon_dark_mode": f"data:image/svg+xml,{quote(_ICON.format(colour='#c9d6e8'))}",
        **more,
    }


class IncrementalPlugin(AirflowPlugin):
    name = "incremental"
    fastapi_apps = [{"name": "Incremental", "app": serve, "url_prefix": links.PREFIX}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        _view("nav", "incremental", "/", nav_top_level=True),
        _view("dag", "incremental-tables", "/dags/{DAG_ID}"),
        _view(
            "task",
            links.TASK_TAB,
            "/dags/{DAG_ID}/tasks/{TASK_ID}",
            applies_to={"template_fields": ["compiled_sql"]},
        ),
    ]
