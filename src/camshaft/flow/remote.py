"""Simulating a build on a cluster's workers. Labels and hooks stay on this machine."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import islice

from camshaft.backends import Tensors
from camshaft.data import Samples
from camshaft.execute.runner import Run, runner
from camshaft.flow.evaluator import Evaluator
from camshaft.flow.job import fingerprint
from camshaft.ir import Graph
from camshaft.search.cluster import Cluster

BATCH = 16  # samples for each copy of the graph that is sent


def runner_for(graph: Graph, evaluator: Evaluator, cluster: Cluster | None) -> Run:
    """Runs a graph. The workers run ahead on the evaluator's samples, if those are known."""
    if not cluster or evaluator.job.evaluate or evaluator.job.recipe.state:
        return runner(graph)[0]
    ahead = _results(graph, evaluator.scored_on, cluster)
    local = cache(lambda: runner(graph)[0])

    def run(feeds: Tensors) -> Tensors:
        key, outputs = next(ahead, (None, {}))
        return outputs if key == fingerprint(feeds) else local()(feeds)

    return run


def _results(graph: Graph, samples: Samples, cluster: Cluster) -> Iterator[tuple[bytes, Tensors]]:
    """Each sample's fingerprint and outputs, in order. A batch for each worker is under way."""
    feeds = (sample.feeds for sample in samples)
    pending: deque[Future[list[tuple[bytes, Tensors]]]] = deque()
    with ThreadPoolExecutor(cluster.threads) as threads:
        while (batch := list(islice(feeds, BATCH))) or pending:
            if batch:
                pending.append(threads.submit(cluster.call, [graph], _simulate, graph, batch))
            if len(pending) > cluster.threads or not batch:
                yield from pending.popleft().result()


def _simulate(graph: Graph, batch: Sequence[Tensors]) -> list[tuple[bytes, Tensors]]:
    run, _ = runner(graph)
    return [(fingerprint(feeds), run(feeds)) for feeds in batch]
