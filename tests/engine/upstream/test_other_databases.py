import pytest


@pytest.mark.parametrize("app", ["mariadb", "mysql", "sqlite"], indirect=True)
def test_an_edited_view_has_all_rows_read_once(db, app, pull):
    scaled = "drop view if exists scaled;\n create view scaled as select id, amount * {} as amount from src"
    app.execute(f"""
        create table src (id integer, amount integer);
        insert into src values (1, 1), (2, 1), (3, 1);
        {scaled.format(1)};
        create view staged as select * from scaled""")
    if app.kind != "sqlite":
        name = app.value("select database()")
        app.execute(f"grant show view on {name}.* to {name}@'127.0.0.1'")
    model = {"sql": "select * from staged", "unique_key": "id", "checkpoint_column": "id"}
    pull(**model)
    app.execute(scaled.format(1))
    assert pull(**model).reason == "the target has rows"
    app.execute(scaled.format(100))
    assert "scaled behind the query changed" in pull(**model).reason
    assert db.column("select distinct amount from t") == [100]
