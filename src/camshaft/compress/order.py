"""Finding the cuts, and ordering them by the noise that each adds for the time that it saves."""

import heapq
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, TypeAlias

from camshaft import cost
from camshaft.compress import replacements
from camshaft.compress.elimination import narrowings
from camshaft.compress.groups import channel_groups
from camshaft.compress.heads import head_groups
from camshaft.compress.student import Cut, cut_down
from camshaft.compress.survey import TINY, Rows, Survey
from camshaft.ir import Graph, Node, rewrite, walk
from camshaft.passes.fuse import fuse_clip
from camshaft.passes.weights import is_float_conv
from camshaft.quantize.sensitivity import Sensitivity
from camshaft.quantize.statistics import SampleFeeds
from camshaft.targets import Target

Track: TypeAlias = Callable[[Sequence[Any], str, int], Iterable[Any]]
LEAST_BLOCK = 8  # channels, for an engine that has no array
MOST_NOISE = 1.0  # past the size of the signal, nothing of the model is left
LEAST_SAVING = 1e-3  # of the time
MEASURED_NOISE = 0.1  # past it a model has lost so much that the order matters little
SLACK = 1.25  # by which a cut's price may have risen past the next one's, and it is still made


@dataclass(frozen=True)
class Level:
    """Some cuts, with the time that they leave and the sum of the noise that each adds."""

    cuts: tuple[Cut, ...]
    ms: float
    noise: float = 0.0
    period: int | None = None  # the layers lose one row in so many


def survey_of(graph: Graph, sensitivity: Sensitivity, samples: SampleFeeds) -> Survey:
    """Runs the samples through a graph whose attention is decomposed."""
    tensors: list[Node] = []
    for node in graph.operations:
        if is_float_conv(node):
            tensors += [node, node.inputs[0]]
        elif replacements.is_sum(node):
            tensors += [node, *node.inputs]
        elif x := replacements.rectified(node):
            tensors += [node, x]
    return Survey(graph, Rows(graph, {x for x in tensors if not x.constant}, samples), sensitivity)


def block_of(target: Target) -> int:
    """How many channels it takes at once."""
    return max(target.engine.array.outputs, target.engine.channel_block, LEAST_BLOCK)


def find_cuts(survey: Survey, target: Target, track: Track) -> list[Cut]:
    graph, block = survey.graph, block_of(target)
    groups = (*channel_groups(graph), *head_groups(graph))
    finders = [partial(narrowings, survey, group, block) for group in groups]
    # What no layer reads is the outputs' own curve. A change to it moves their thresholds.
    inner = set(walk(x for x in graph.operations if is_float_conv(x)))
    for node in filter(survey.sensitivity.channels.__contains__, graph.operations):
        if is_float_conv(node):
            finders.append(partial(replacements.factorings, survey, node, block))
        elif replacements.is_sum(node):
            finders.append(partial(replacements.block_removals, survey, node))
        elif node in inner and replacements.rectified(node):
            finders.append(partial(replacements.simpler_activations, survey, node))
    found = (cut for find in track(finders, "Weighing cuts", len(finders)) for cut in find())
    return [cut for cut in found if cut.noise < MOST_NOISE]


def modelled_ms(graph: Graph, cuts: Iterable[Cut], target: Target) -> float:
    """The time that the cost model gives to what the cuts leave."""
    left = rewrite(cut_down(graph, cuts, hollow=True).graph, fuse_clip)
    return sum(x.ms for x in cost.layer_costs(left, target, precision="w8a8").values())


def levels(
    cuts: Sequence[Cut],
    time_ms: Callable[[tuple[Cut, ...]], float],
    worth: Mapping[str, float],
    measure: Callable[[Cut], float] = lambda cut: cut.noise,
) -> Iterator[Level]:
    """Makes one cut after another, the cheapest first, from the level that has none.

    `worth` is what the compiler saves for each unit of modelled time, by kind of cut. One cut
    changes what others save, so each is priced again when its turn comes. Its noise is measured
    then too: a prediction misses what rare samples need, and can be far too low.
    """
    made: dict[Hashable, Cut] = {}
    measured: dict[Cut, float] = {}
    surprise: dict[Hashable, float] = {}  # at each site, the last measurement over its prediction
    yield (level := Level((), time_ms(())))
    least_ms = LEAST_SAVING * level.ms

    def noise(cut: Cut) -> float:
        return measured.get(cut, cut.noise * surprise.get(cut.site, 1))

    def priced(cut: Cut) -> tuple[float, Level]:
        after, earlier = tuple((made | {cut.site: cut}).values()), made.get(cut.site)
        added = max(noise(cut) - (noise(earlier) if earlier else 0), 0)
        left = Level(after, time_ms(after), level.noise + added)
        saved_ms = worth.get(cut.kind, 1) * (level.ms - left.ms)
        pays = saved_ms > 0 and level.ms - left.ms > least_ms
        return added / saved_ms if pays else inf, left

    queue = [(priced(cut)[0], index) for index, cut in enumerate(cuts)]
    heapq.heapify(queue)
    while queue and level.noise < MOST_NOISE:
        earlier, index = heapq.heappop(queue)
        if earlier == inf:
            break
        price, left = priced(cut := cuts[index])
        if queue and price > SLACK * max(earlier, queue[0][0], 0):
            heapq.heappush(queue, (price, index))
        elif price < inf and cut not in measured and level.noise < MEASURED_NOISE:
            measured[cut] = max(measure(cut), cut.noise)  # a few samples may also be lucky
            surprise[cut.site] = (measured[cut] + TINY) / (cut.noise + TINY)
            heapq.heappush(queue, (min(price, priced(cut)[0]), index))
        elif price < inf:
            made[cut.site] = cut
            yield (level := left)


def pareto(found: Iterable[Level]) -> list[Level]:
    """Those that are faster than all with less noise, from the mildest."""
    kept: list[Level] = []
    for level in sorted(found, key=lambda x: (x.noise, x.ms)):
        if not kept or level.ms < kept[-1].ms:
            kept.append(level)
    return kept
