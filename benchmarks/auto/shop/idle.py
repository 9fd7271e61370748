"""Nothing has changed: each mart beside the headline merge of the `speed` benchmark, with nothing new either."""

from dataclasses import replace
from statistics import median

from benchmarks.auto.models import Model, header, row
from benchmarks.auto.server import loaded
from benchmarks.engine.speed.cases import HEADLINE
from benchmarks.engine.speed.models import ours
from benchmarks.engine.speed.warehouse import Source

# An idle merge takes the same time at any size.
MERGE = replace(HEADLINE, rows=100_000)
# These runs are so short that a median needs many.
ROUNDS = 21


def compare(server: str, models: list[Model]) -> None:
    other = loaded(server, "merge", lambda database: Source(database, MERGE))
    other.hook.materialize(**ours(MERGE))
    for model in models:
        model.catch_up()
    header("Nothing changed", "Ours, s", "Idle merge, s", "Ours over it", "Method")
    for model in models:
        merges = []
        for _ in range(ROUNDS):
            model.time()
            merges.append(other.measure(lambda: other.hook.materialize(**ours(MERGE))).seconds)
        if model.fault:
            row(model.name, model.fault)
        else:
            merge = median(merges)
            row(model.name, f"{model.seconds:.4f}", f"{merge:.4f}", f"{model.seconds / merge:.2f}", model.method)
