"""Which tables the graph links, which part of it is shown, and how that is laid out."""

import random
from itertools import combinations

import pytest
from airflow.sdk import DAG, Asset, BaseOperator
from airflow.serialization.serialized_objects import DagSerialization

from airflow_incremental import IncrementalError, IncrementalOperator
from airflow_incremental.engine.history.reader import Audience
from airflow_incremental.monitoring import dags, lineage
from airflow_incremental.monitoring.lineage import Node
from airflow_incremental.monitoring.writers import Writer
from airflow_incremental.ui import graph, layout
from tests.support.monitoring import tables

QUERIES = {
    "orders": "with recent as (select * from src) select * from recent",
    "revenue": "select id from public.orders",
    "report": "select id from revenue",
    "stock": "select id from src",
}


def model(name, **more):
    return IncrementalOperator(
        task_id=name, conn_id="warehouse", target=f"public.{name}", sql="select 1", materialized="table", **more
    )


@pytest.fixture
def nodes(db, run, monkeypatch):
    """`orders` has failed. Another DAG makes `revenue`, which is dropped, and `report` of it. `alerts` awaits that."""
    db.execute("create table src as select 1 as id")
    for name, sql in QUERIES.items():
        run(sql, name, materialized="table")
    with pytest.raises(IncrementalError):
        run("select nonsense", "orders", materialized="table")
    db.execute("drop table revenue")
    with DAG("shop") as shop:
        model("stock") >> BaseOperator(task_id="between") >> model("orders")
        model("remote", source_conn_id="app")
    with DAG("marts") as marts:
        model("revenue") >> model("report")
    with DAG("watch", schedule=Asset("warehouse/public.report") | Asset("other")) as watch:
        BaseOperator(task_id="first") >> model("alerts")
    described = [dags._describe(DagSerialization.to_dict(dag)["dag"]) for dag in (shop, marts, watch)]
    found = {
        f"public.{task.task_id}": [Writer(dag, task.task_id, None, None, False, [])]
        for dag in described
        for task in dag.models
    }
    monkeypatch.setattr(lineage, "_judge_sources", lambda *_: None)
    return {node.label.removeprefix("public."): node for node in lineage.graph(tables(found), Audience())}


def names(nodes):
    return {node.label.removeprefix("public.") for node in nodes}


def test_tables_follow_what_they_read_and_what_they_wait_for_across_dags(nodes):
    assert {name: {each.label: reads for each, reads in node.parents.items()} for name, node in nodes.items()} == {
        "src": {},
        "app": {},
        "remote": {"app": True},
        "stock": {"public.src": True},
        "orders": {"public.src": True, "public.stock": False},
        "revenue": {"public.orders": True},
        "report": {"public.revenue": True},
        "alerts": {"public.report": False},
    }
    assert names(node for node in nodes.values() if node.is_held_back) == {"revenue", "report", "alerts"}


def test_a_part_of_the_graph_is_picked(nodes):
    def picked(centre=None, dag_id="", search="", trouble=False):
        return names(graph.picked(list(nodes.values()), nodes.get(centre), dag_id, search, trouble=trouble))

    assert picked() == set(nodes)
    assert picked(centre="revenue") == set(nodes) - {"app", "remote"}
    assert picked(dag_id="watch") == {"report", "alerts"}
    assert picked(search="REMOTE") == {"app", "remote"}
    assert picked(trouble=True) == picked(dag_id="watch", trouble=True) == {"orders", "revenue", "report", "alerts"}
    assert picked(search="remote", trouble=True) == set()


@pytest.mark.parametrize("has_circles", [False, True])
def test_no_two_boxes_overlap_and_each_stands_right_of_its_parents(has_circles):
    chance, nodes = random.Random(1), [Node(str(number), str(number)) for number in range(120)]
    for number, node in enumerate(nodes[1:], start=1):
        for parent in chance.choices(nodes if has_circles else nodes[:number], k=chance.randint(0, 3)):
            node.follow(parent, reads=True)
    drawings = layout.draw(nodes)
    assert sum(len(each.boxes) for each in drawings) == len(nodes)
    assert sum(len(each.lines) for each in drawings) == sum(len(node.parents) for node in nodes)
    for width, height, boxes, _ in drawings:
        assert all(0 <= x <= width - layout.WIDTH and 0 <= y <= height - layout.HEIGHT + 1 for _, x, y in boxes)
        assert all(one.x != other.x or abs(one.y - other.y) > layout.HEIGHT for one, other in combinations(boxes, 2))
        left = {box.node: box.x for box in boxes}
        assert has_circles or all(left[parent] < left[node] for node in left for parent in node.parents)
