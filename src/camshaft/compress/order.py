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
from camshaft.compress.survey import Rows, Survey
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
SLACK = 1.25  # by which a cut's price may have risen past the next one's, and it is still made


@dataclass(frozen=True)
class Level:
    """Some cuts, with the noise that they are predicted to add and the time that they leave."""

    cuts: tuple[Cut, ...]
    ms: float

    @property
    def noise(self) -> float:
        return sum(cut.noise for cut in self.cuts)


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


def find_cuts(survey: Survey, target: Target, track: Track) -> list[Cut]:
    graph, engine = survey.graph, target.engine
    block = max(engine.array.outputs, engine.channel_block, LEAST_BLOCK)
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
    cuts: Sequence[Cut], time_ms: Callable[[tuple[Cut, ...]], float], worth: Mapping[str, float]
) -> Iterator[Level]:
    """Makes one cut after another, the cheapest first, from the level that has none.

    `worth` is what the compiler saves for each unit of modelled time, by kind of cut. One cut
    changes what others save, so each is priced again when its turn comes.
    """
    made: dict[Hashable, Cut] = {}
    yield (level := Level((), time_ms(())))
    least_ms = LEAST_SAVING * level.ms

    def priced(cut: Cut) -> tuple[float, Level]:
        after = tuple((made | {cut.site: cut}).values())
        left = Level(after, time_ms(after))
        saved_ms = worth.get(cut.kind, 1) * (level.ms - left.ms)
        pays = saved_ms > 0 and level.ms - left.ms > least_ms
        return (left.noise - level.noise) / saved_ms if pays else inf, left

    queue = [(priced(cut)[0], index) for index, cut in enumerate(cuts)]
    heapq.heapify(queue)
    while queue and level.noise < MOST_NOISE:
        earlier, index = heapq.heappop(queue)
        if earlier == inf:
            break
        price, left = priced(cut := cuts[index])
        if queue and price > SLACK * max(earlier, queue[0][0], 0):
            heapq.heappush(queue, (price, index))
        elif price < inf:
            made[cut.site] = cut
            yield (level := left)
