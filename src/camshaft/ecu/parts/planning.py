"""Planning with real parts: each split that a plan chooses is compiled, and judged again."""

from dataclasses import replace

from camshaft.ecu.analysis import fits
from camshaft.ecu.choices import Choices, EcuPlan, Way
from camshaft.ecu.synthesis import EFFORT, Outcome, synthesise
from camshaft.errors import InputError, ToolError

ROUNDS = 4


def plan_with_parts(choices: Choices, effort: int = EFFORT) -> Outcome:
    """As `synthesise`. A plan fits only at the times of its compiled parts."""
    for _ in range(ROUNDS):
        outcome = synthesise(choices, effort)
        if not outcome.fits:
            break
        choices, plan = compiled(choices, outcome.plan)
        holds = plan == outcome.plan or fits(choices.system(plan))
        if (outcome := replace(outcome, plan=plan, fits=holds)).fits:
            break
    return outcome


def compiled(choices: Choices, plan: EcuPlan) -> tuple[Choices, EcuPlan]:
    """The plan with its splits compiled, and choices that know what those take."""
    for position, way in enumerate(plan.ways):
        timing, count = way.timing, way.segment_count
        if count > 1 and timing.origin.bundle and not (timing.origin.pick or timing.compiled):
            way = _compiled(way, choices)
            plan, choices = plan.taking(position, way), choices.knowing(timing, count, way.timing)
    return choices, plan


def _compiled(way: Way, choices: Choices) -> Way:
    from camshaft.ecu.parts.costs import in_parts  # typed times need no compiler

    timing, placement = way.timing, way.placement
    try:
        found = in_parts(timing, placement, choices.file.margins, [None] * way.segment_count)
    except ToolError as error:
        found = replace(timing, compiled=True, unknown=f"{placement.bundle}: {error}")
    except InputError as error:  # the plan may be sound, but the means to compile it are not here
        note = f"{placement.bundle}: its split is only an estimate, as it was not compiled. {error}"
        found = replace(timing, compiled=True, notes=(*timing.notes, note))
    return replace(way, timing=found)
