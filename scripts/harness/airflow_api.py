"""The parts of Airflow's REST API that the demo and the tests use."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import httpx

from harness.waiting import wait_for


class AirflowApi:
    def __init__(self, client: httpx.Client) -> None:
        self.client = client

    def log_in(self, username: str, password: str) -> None:
        response = self.client.post("/auth/token", json={"username": username, "password": password})
        self.client.headers["Authorization"] = f"Bearer {response.raise_for_status().json()['access_token']}"

    def request(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> Any:
        response = self.client.request(method, f"/api/v2{path}", json=body)
        if response.is_error:
            raise RuntimeError(f"{method} {path} answered {response.status_code}: {response.text}")
        return response.json()

    def get(self, path: str) -> Any:
        return self.request("GET", path)

    def set_postgres_connection(self, conn_id: str, url: str) -> None:
        parts = urlsplit(url)
        connection = {
            "connection_id": conn_id,
            "conn_type": "postgres",
            "host": parts.hostname,
            "port": parts.port,
            "login": unquote(parts.username or ""),
            "password": unquote(parts.password or ""),
            "schema": unquote(parts.path.lstrip("/")),
            "extra": json.dumps(dict(parse_qsl(parts.query))),
        }
        upsert = {"action": "create", "action_on_existence": "overwrite", "entities": [connection]}
        if errors := self.request("PATCH", "/connections", {"actions": [upsert]})["create"]["errors"]:
            raise RuntimeError(f"Airflow refused the connection {conn_id}: {errors}")

    def trigger(self, dag_id: str, conf: Mapping[str, Any] | None = None) -> "DagRun":
        run = self.request("POST", f"/dags/{dag_id}/dagRuns", {"logical_date": None, "conf": conf or {}})
        return DagRun(self, f"/dags/{dag_id}/dagRuns/{run['dag_run_id']}")

    def run(self, dag_id: str, conf: Mapping[str, Any] | None = None) -> "DagRun":
        """Trigger a DAG and wait for it. If it fails, raise with the logs of the failed tasks."""
        run = self.trigger(dag_id, conf)
        if run.wait() != "success":
            logs = [run.log(task_id) for task_id, state in run.task_states().items() if state == "failed"]
            raise RuntimeError("\n".join([f"The DAG {dag_id} failed.", *logs]))
        return run


@dataclass(frozen=True)
class DagRun:
    api: AirflowApi
    path: str

    def state(self) -> str:
        return str(self.api.get(self.path)["state"])

    def wait(self) -> str:
        """Return the state in which the run ends."""
        wait_for(f"{self.path} to end", lambda: self.state() in ("success", "failed"))
        return self.state()

    def task_states(self) -> dict[str, str | None]:
        tasks = self.api.get(f"{self.path}/taskInstances")["task_instances"]
        return {task["task_id"]: task["state"] for task in tasks}

    def result(self, task_id: str) -> Any:
        return self.api.get(f"{self.path}/taskInstances/{task_id}/xcomEntries/return_value")["value"]

    def log(self, task_id: str, try_number: int = 1) -> str:
        lines = []
        for entry in self.api.get(f"{self.path}/taskInstances/{task_id}/logs/{try_number}")["content"]:
            lines.append(entry["event"])
            lines.extend(f"{error['exc_type']}: {error['exc_value']}" for error in entry.get("error_detail") or [])
        return "\n".join(lines)
