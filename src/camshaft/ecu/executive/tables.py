"""A plan as the tables of camshaft_ecu.h."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

from camshaft.ecu.cycle import NS_PER_US
from camshaft.ecu.executive.modes import Mode
from camshaft.ecu.executive.routes import Route, Work
from camshaft.ecu.system import NS_PER_MS, System, Task
from camshaft.runtime import Code, Source, render

HERE = Path(__file__).parent
SPARE_JOBS = 4  # a task may have this many waiting beyond its deadline's worth; the next is skipped
MOST_WAITING = 1 << 16
SPARE_FRAMES = 2  # a task's newest, and one that the application has taken
NEVER = "CAMSHAFT_NEVER"


class Row(NamedTuple):
    """A stage of the plan's one list."""

    task: Task
    work: Work
    position: int  # among the task's stages
    fork: range
    after: int


@dataclass(frozen=True)
class Plan:
    name: str  # starts its C names
    title: str
    system: System
    routes: Mapping[str, Route]
    modes: Sequence[Mode]

    @cached_property
    def rows(self) -> list[Row]:
        rows: list[Row] = []
        for task in self.system.tasks:
            works, first = self.routes[task.name].works, len(rows)
            starts = [n for n, x in enumerate(works, first) if not x.stage.beside]
            forks = [range(*span) for span in pairwise([*starts, first + len(works)])]
            for n, work in enumerate(works):
                sharing = self.sharing(task, work.use) if self.one_session(task, work.use) else []
                after = first + sharing[-1] if n in sharing else -1
                fork = next(x for x in forks if first + n in x)
                rows.append(Row(task, work, n, fork, after))
        return rows

    def sharing(self, task: Task, use: int) -> list[int]:
        """The task's stages that need the session of this model to themselves."""
        route = self.routes[task.name]
        prepared = len(route.uses[use].model.pipeline.prepare)
        works = enumerate(route.works)
        return [n for n, x in works if x.use == use and x.steps[-1].stop > prepared]

    def overlaps(self, task: Task, use: int) -> bool:
        """Whether, by the bounds, two jobs can be within this model at once."""
        return self.most_begun(task) > 1 and len(self.sharing(task, use)) > 1

    def one_session(self, task: Task, use: int) -> bool:
        uses = self.routes[task.name].uses
        return use >= 0 and (not self.overlaps(task, use) or bool(uses[use].model.pipeline.state))

    def most_waiting(self, task: Task) -> int:
        return min(math.ceil(task.deadline_ns / task.period_ns) + SPARE_JOBS, MOST_WAITING)

    def most_begun(self, task: Task) -> int:
        """As many as its bound lets overlap. With no bound, one for each stage."""
        if len(task.stages) == 1:
            return 1
        rates = (self.rate(mode, task) for mode in self.modes)
        most = max(
            len(task.stages) if isinstance(bound_ns, str) else -(-bound_ns * jobs // span_ns)
            for jobs, span_ns, _, _, bound_ns in rates
        )
        return max(1, min(most, self.most_waiting(task)))

    def sources(self, task: Task) -> list[Task]:
        pairs = (pair for chain in self.system.chains for pair in pairwise(chain.tasks))
        names = dict.fromkeys(writer for writer, reader in pairs if reader == task.name)
        return [self.system.task[name] for name in names]

    def frame_count(self, task: Task) -> int:
        readers = (x for x in self.system.tasks if task in self.sources(x))
        return self.most_begun(task) + SPARE_FRAMES + sum(map(self.most_begun, readers))

    def rate(self, mode: Mode, task: Task) -> tuple[int, int, int, int, int | str]:
        """As `camshaft_rate`. A stretched task keeps to every so many of its own periods."""
        if not (running := mode.bounds.system.task.get(task.name)):
            return 0, task.period_ns, 0, task.deadline_ns, NEVER
        if table := mode.table:
            row = next(x for x in table.tasks if x.name == task.name)
            bound_ns = round(row.response_ms * NS_PER_MS)
            return len(row.releases_us), table.cycle_us * NS_PER_US, 0, task.deadline_ns, bound_ns
        (jobs, span_ns), response_ns = task.rate, mode.bounds.response_ns(task.name)
        span_ns *= mode.stretched.get(task.name, 1)
        bound = math.ceil(response_ns) if math.isfinite(response_ns) else NEVER
        return jobs, span_ns, task.offset_ns or 0, running.deadline_ns, bound

    def cost_ns(self, mode: Mode, row: Row) -> int:
        costs = mode.bounds.costs.get(row.task.name)
        return costs[row.position].total if costs else 0

    def slots(self, mode: Mode, row: Row) -> Iterator[list[tuple[int, int | str]]]:
        """For each job of a cycle, this stage's slots as `camshaft_plan_slot`."""
        table, place = mode.table, (row.task.name, row.position)
        assert table
        own = [x for x in table.slots if (x.task, x.stage) == place]
        for job in range(self.rate(mode, row.task)[0]):
            slots = sorted((x for x in own if x.job == job), key=lambda x: x.segment)
            starts = [(x.lap * table.cycle_us + x.start_us) * NS_PER_US for x in slots] or [0]
            limits: list[int | str] = [NEVER] * len(starts)
            if slots and self.system.engine[row.work.stage.engine].preemptive:
                limits[:-1] = accumulate(x.duration_us * NS_PER_US for x in slots[:-1])
            yield list(zip(starts, limits, strict=True))

    def segments(self, work: Work) -> Iterator[tuple[int, int, int]]:
        for n, until_ns in enumerate(accumulate(work.stage.segments_ns)):
            steps = work.steps[n] if work.steps else range(0)
            yield until_ns, steps.start, steps.stop

    def lock_free(self, row: Row) -> bool:
        """Only our own C is known to be so, and only another's code has anything to open."""
        if row.work.stand_in:
            return True
        stages = self.routes[row.task.name].uses[row.work.use].model.pipeline.stages
        return not any("open" in stages[n].hooks for steps in row.work.steps for n in steps)

    @property
    def header(self) -> str:
        return f"include/{self.name}_plan.h"

    @property
    def code(self) -> Code:
        source = f"src/{self.name}_plan.c"
        files = {
            self.header: render(HERE / "plan.h.jinja", plan=self),
            source: render(HERE / "plan.c.jinja", plan=self),
        }
        return Code(files, (Source(source),))
