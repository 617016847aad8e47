"""A plan at the clocks of a hot ECU, and the file's open choices made again for them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from camshaft.ecu.analysis import analyse
from camshaft.ecu.bounds import Bounds
from camshaft.ecu.choices import Choices, EcuPlan
from camshaft.ecu.parts.planning import plan_with_parts
from camshaft.ecu.synthesis import Outcome
from camshaft.ecu.system import System
from camshaft.ecu.thermal.modes import critical
from camshaft.ecu.thermal.settings import DRAM, Thermal


def at_point(system: System, thermal: Thermal, point: str, *, hopeful: bool = False) -> Bounds:
    speeds = thermal.speeds(thermal.points[point])
    return analyse(system.slowed(speeds, speeds.get(DRAM, 1.0)), hopeful=hopeful)


def slowed(choices: Choices, speeds: Mapping[str, float]) -> Choices:
    """The same choices, to be made for these clocks."""
    file = choices.file
    engines = [x.model_copy(update={"speed": x.speed * speeds.get(x.name, 1)}) for x in file.engine]
    dram = file.dram and file.dram.model_copy(
        update={"bandwidth_gb_s": file.dram.bandwidth_gb_s * speeds.get(DRAM, 1)}
    )
    return replace(choices, file=file.model_copy(update={"engine": tuple(engines), "dram": dram}))


def throttled_plans(choices: Choices, thermal: Thermal) -> Iterator[tuple[str, Outcome]]:
    """For each slower level in turn, a plan that fits it, until there is none."""
    for point in thermal.levels:
        if not (speeds := thermal.speeds(point)) or min(speeds.values()) == 1:
            continue
        outcome = plan_with_parts(slowed(choices, speeds))
        if not outcome.fits:
            return
        yield point.name, outcome


def protective_plans(
    choices: Choices, plan: EcuPlan, thermal: Thermal
) -> Iterator[tuple[str, EcuPlan]]:
    """The same for the critical tasks alone, whose ways then take their place in `plan`."""
    file, names = choices.file, set(critical(choices.system(plan)))
    places = [n for n, owner in enumerate(choices.owners) if file.task[owner].name in names]
    alone = {
        "task": tuple(task for task in file.task if task.name in names),
        "chain": tuple(chain for chain in file.chain if names.issuperset(chain.tasks)),
    }
    builds = tuple(choices.builds[place] for place in places)
    for point, outcome in throttled_plans(Choices(file.model_copy(update=alone), builds), thermal):
        for place, way in zip(places, outcome.plan.ways, strict=True):
            plan = plan.taking(place, way)
        yield point, plan
