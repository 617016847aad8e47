"""How much work a build may do, in samples and candidates, so that a build repeats."""

from dataclasses import dataclass

from camshaft.ir import Graph
from camshaft.quantize.moments import samples_for

MACS_PER_VALUE = 50  # a value costs about this many MACs, as statistics pass over it several times
VALUES_PER_WEIGHT = 8  # what fitting a weight costs
WORK_PER_NODE = 4000  # what an NPU's emulator spends on a node, however small
FEW_VALUES, FEW_VALUES_SAMPLES = 8, 3  # an output that small can look right once by chance
MANY_VALUES = 1 << 18  # in outputs that large, less is chance
SLOW_TO_EMULATE = 3e8  # work that takes an NPU's emulator a minute
ITEMISED_SAMPLES = {"quick": (0, 0), "normal": (0, 1000), "thorough": (1000, 1000)}
AMPLE_SAMPLES = {"quick": 40, "normal": 40, "thorough": 160}
SCALE = {"quick": 1, "normal": 6, "thorough": 24}
PRECISIONS = {"quick": (0, 0), "normal": (4, 5), "thorough": (7, 10)}
CANDIDATES = {"quick": (0, 0), "normal": (12, 48), "thorough": (80, 200)}


@dataclass(frozen=True)
class Effort:
    calibration_samples: int
    gradient_samples: int
    probe_samples: int
    bias_samples: int
    rounding_samples: int
    artifact_samples: int
    confirming_samples: int  # for further noise, which one or two samples can show by chance
    itemised_samples: int  # with no more validation samples, each technique is scored
    precisions: int  # that are fitted and scored, after the first
    candidates: int  # configurations that are compiled
    exhaustive: bool  # whether those include the ones that are unlikely to win


def work_of(graph: Graph) -> float:
    """What one sample costs, in values."""
    return 1 + graph.macs / MACS_PER_VALUE + sum(node.size for node in graph.operations)


def effort_for(graph: Graph, level: str) -> Effort:
    """Smaller models get more samples, up to where more would teach nothing."""
    work = work_of(graph)
    few_values = any(node.size < FEW_VALUES for node in graph.outputs.values())
    many_values = all(node.size > MANY_VALUES for node in graph.outputs.values())
    weights = sum(node.size for node in graph.nodes if node.constant)

    def samples(budget: float, least: int, most: int, extra: int = 0) -> int:
        return max(least, min(int(budget * SCALE[level] / (work + extra)), most))

    # Beyond these, only layers with few pixels gain by more samples to fit their weights.
    ample = min(max(AMPLE_SAMPLES[level], samples_for(graph)), 1024 if level == "thorough" else 256)
    many_gradients = samples(2e7, 2, 64 if level == "thorough" else 16)
    candidates = samples(2e7, *CANDIDATES[level])
    return Effort(
        calibration_samples=samples(4e9, 24, 10**9) if level == "quick" else 10**9,
        gradient_samples=max(samples(2e8, 2, 24 if level == "thorough" else 8), many_gradients),
        probe_samples=samples(6e8, 4, 32),
        bias_samples=samples(1e9, 8, 32),
        rounding_samples=max(samples(1.5e9, 32, ample), samples(5e7, 32, 256)),
        artifact_samples=samples(
            2.5e7,
            FEW_VALUES_SAMPLES if few_values else 1,
            10**9,
            WORK_PER_NODE * len(graph.operations),
        ),
        confirming_samples=2 if many_values and work > SLOW_TO_EMULATE else 8,
        itemised_samples=samples(2e7, *ITEMISED_SAMPLES[level]),
        precisions=samples(7e7, *PRECISIONS[level], VALUES_PER_WEIGHT * weights),
        candidates=candidates,
        exhaustive=candidates >= CANDIDATES["normal"][1],
    )
