"""Running a graph's shards in this process, without Prefect."""

from knuckleflow.flows.preflight import prepare
from knuckleflow.flows.request import Request


def prepared(lab, text, **options):
    (lab / "study.yaml").write_text(text)
    return prepare(Request.of(lab / "study.yaml", lab / "store", **options))


def compute(graph):
    """Give the results, and the images computed by each stage that had work."""
    results, worked = dict(graph.given), {}
    for name, stage in graph.stages.items():
        inputs = [results[each] for each in stage.inputs]
        for shard in stage.plan(*inputs).shards:
            worked[name] = worked.get(name, 0) + shard.work(lambda done, total: None)
        results[name] = stage.plan(*inputs).result
    return results, worked
