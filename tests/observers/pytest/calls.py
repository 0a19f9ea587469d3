"""The calls that the runtime makes on a test runner, by test id."""

from dataclasses import replace

from knockon.schemas import observations
from tests.support.benches import key, wanted


def named(node_id):
    symbol = node_id.partition("::")[2].partition("[")[0].replace("::", ".")
    return replace(wanted(node_id), symbol=symbol)


def trial(bench, *node_ids, after=(), **how):
    bench.show({})
    earlier = tuple(observations.TestRef(path=key(n)[0], gist=key(n)[1], subject=n) for n in after)
    plan = observations.Trial(after=earlier, **how)
    return bench.runner.run(bench.observer.trial(bench.mirror, list(map(named, node_ids)), plan))


def predecessors(bench, node_id):
    bench.show({})
    found = bench.runner.run(bench.observer.predecessors(bench.mirror, named(node_id)))
    return [test.subject for test in found]


def look_ahead(bench, changes=None, *, known=(), whole=False):
    bench.show(changes or {})
    keys = frozenset(map(key, known))
    return bench.runner.run(bench.observer.look_ahead(bench.mirror, keys, whole=whole))
