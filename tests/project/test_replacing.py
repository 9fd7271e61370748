"""A project that disables a package's model or seed, and has its own of that name."""

FILES = {
    "dbt_project.yml": "{name: shop, models: {kit: {+enabled: false}}, seeds: {kit: {+enabled: false}}}",
    "models/orders.sql": "select null::int as id",
    "seeds/codes.csv": "code\n007\n",
    "dbt_packages/kit/dbt_project.yml": "name: kit",
    "dbt_packages/kit/models/orders.sql": "select 1 as id",
    "dbt_packages/kit/seeds/codes.csv": "code\n",
    "dbt_packages/kit/seeds/t.yml": "seeds: [{name: codes, config: {column_types: {code: char(3)}}}]",
    "dbt_packages/kit/models/t.yml": "models: [{name: orders, columns: [{name: id, tests: [not_null]}]}]",
}


def test_the_packages_config_and_tests_apply_to_the_replacement(db, cli):
    assert "FAIL not_null_orders_id" in cli(FILES, "--tests").log
    assert db.rows("select code, pg_typeof(code)::text from dw.codes") == [("007", "character")]


def test_an_entry_that_disables_its_own_model_stays_with_it(db, build):
    described = "models: [{name: orders, config: {enabled: false}, columns: [{name: id, tests: [not_null]}]}]"
    build(
        {
            **FILES,
            "dbt_project.yml": "{name: shop, seeds: {+enabled: false}}",
            "dbt_packages/kit/models/t.yml": described,
        },
        "--tests",
    )
    assert db.rows("table dw.orders") == [(None,)]
