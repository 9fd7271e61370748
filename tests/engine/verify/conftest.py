import pytest


class Model:
    """The table `t`, loaded from `src`: twenty rows, a day apart."""

    def __init__(self, hook, sql, options):
        self.hook, self.arguments = hook, {"sql": sql, "target": "t", **options}

    def run(self, **options):
        return self.hook.materialize(**self.arguments, **options)

    def verify(self, **options):
        return self.hook.verify(**self.arguments, **options)

    def counts(self, **options):
        """Those that are not zero."""
        found = self.verify(**options)
        names = ("missing", "extra", "different", "pending", "kept", "repaired")
        return {name: getattr(found, name) for name in names if getattr(found, name)}


@pytest.fixture
def load(db, hook):
    db.execute("""
        create table src as
        select id, id % 5 as grp, 'v' || id as v, 'w' || id as w,
            timestamptz '2024-01-01Z' + id * interval '1 day' as at
        from generate_series(1, 20) id""")

    def loaded(sql="select * from src", **options):
        model = Model(hook, sql, options)
        model.run()
        return model

    return loaded
