"""Asking for a rebuild through the REST API, as the Trigger form does."""

import pytest

MODELS = ("parent", "child", "unrelated")


def origins(db) -> dict[str, list[str]]:
    return {model: sorted(origin for (origin,) in db.rows(f"select origin from {model}")) for model in MODELS}


def test_full_refresh_rebuilds_the_table(airflow, db):
    airflow.run("shop")
    db.execute("delete from raw.orders where customer = 'Alice'")
    customers = "select customer from analytics.orders order by order_id"

    assert airflow.run("shop", {"full_refresh": False}).result("orders")["mode"] == "incremental"
    assert db.rows(customers) == [("Alice",), ("Bob",), ("Charlie",)]

    assert airflow.run("shop", {"full_refresh": True}).result("orders")["mode"] == "full_refresh"
    assert db.rows(customers) == [("Bob",), ("Charlie",)]


def test_full_refresh_models_rebuilds_a_model_and_what_is_downstream(airflow, db):
    airflow.run("three_models")
    airflow.run("three_models", {"full_refresh_models": ["parent+"]})
    assert origins(db) == {"parent": ["rebuilt"], "child": ["rebuilt"], "unrelated": ["appended", "rebuilt"]}


def test_a_dag_that_declares_no_params_gets_typed_ones(airflow):
    params = airflow.get("/dags/shop/details")["params"]
    assert params["full_refresh"]["schema"]["type"] == "boolean"
    assert params["full_refresh"]["value"] is False
    assert {"type": "string"} in params["full_refresh_models"]["schema"]["anyOf"]


def test_text_is_refused_as_full_refresh(airflow):
    with pytest.raises(RuntimeError, match=r"answered 400.*full_refresh"):
        airflow.trigger("shop", {"full_refresh": "false"})
