"""Every schedule of a tiny system, one tick at a time. It shares no code with what it checks.

A free task is sporadic, and one on the clock may skip any frame. Jobs that arrive together do so in
any order, and a segment may end after any tick.
"""

from itertools import permutations, product
from random import Random
from typing import NamedTuple

from camshaft.ecu.system import Engine, Stage, System, Task
from tests.ecu.systems import POLICIES

WAITING = -1  # the position of a job that has not arrived


class Job(NamedTuple):
    task: int
    age: int
    position: int = WAITING
    segment: int = 0
    done: int = 0
    queued: bool = False


def tiny_system(seed, clocked):
    random = Random(seed)
    engines = [Engine(x, random.choice(POLICIES), random.random() < 0.35) for x in "ab"]

    def stage(n):
        segments = random.choice([(1,), (1,), (1,), (2,), (2,), (3,), (1, 1), (2, 1)])
        best = random.choice((0, 0, segments[0])) if len(segments) == 1 else 0
        return Stage(str(n), random.choice("ab"), segments, best)

    while True:
        tasks = []
        for n in range(random.randint(2, 3)):
            period = random.choice((4, 6, 12) if clocked else (3, 4, 5, 7, 9))
            stages = tuple(map(stage, range(random.randint(1, 3))))
            deadline, priority = random.randint(2, 2 * period), random.randint(1, 3)
            jitter, offset = random.choice((0, 0, 0, 1, 4)), random.randrange(period)
            offset = offset if clocked and (n < 2 or random.random() < 0.7) else None
            tasks.append(Task(str(n), period, deadline, stages, priority, jitter, "QM", offset))
        loads = [
            sum(
                x.time_ns / task.period_ns
                for task in tasks
                for x in task.stages
                if x.engine == name
            )
            for name in "ab"
        ]
        if 0.5 < max(loads) <= 1:
            return System(tuple(engines), tuple(tasks))


def worst_finishes(system, most_states):
    """The latest finish of each stage, and whether every state was reached."""
    tasks, worst = system.tasks, {x.name: [0] * len(x.stages) for x in system.tasks}

    def engine(job):
        return system.engine[tasks[job.task].stages[job.position].engine]

    def periods(task, wait):
        """Whether a period starts, and the ticks until the next can."""
        if wait:
            return [(False, wait - 1)]
        return [
            (True, task.period_ns - 1),
            (False, 0 if task.offset_ns is None else task.period_ns - 1),
        ]

    def queues(jobs):
        """Each way for jobs to arrive, as a list in the order of their turns."""
        late = [x for x in jobs if x.position == WAITING]
        options = [(True,) if x.age == tasks[x.task].jitter_ns else (True, False) for x in late]
        for comes in product(*options):
            left = [x for x, come in zip(late, comes, strict=True) if not come]
            new = [x._replace(position=0) for x in late if x not in left]
            if any(x.task == y.task and x.age > y.age for x in left for y in new):
                continue
            new += [x for x in jobs if x.position != WAITING and not x.queued]
            for order in permutations(new):
                pairs = ((x, y) for n, x in enumerate(order) for y in order[n:])
                if not any(x[:3:2] == y[:3:2] and x.age < y.age for x, y in pairs):
                    found = [x for x in jobs if x.queued] + [x._replace(queued=True) for x in order]
                    yield (*sorted(found, key=lambda x: engine(x).name), *sorted(left))

    def rank(job):
        task, own = tasks[job.task], engine(job)
        ranks = {"fifo": 0, "edf": task.deadline_ns - job.age, "fixed-priority": task.priority}
        return own.preemptive or not job.done, ranks[own.policy]

    def ticked(job):
        """Each thing that a running job can be a tick later."""
        task, done = tasks[job.task], job.done + 1
        stage = task.stages[job.position]
        if done < stage.segments_ns[job.segment]:
            yield job._replace(age=job.age + 1, done=done)
        if job.segment + 1 < len(stage.segments_ns):
            yield job._replace(age=job.age + 1, segment=job.segment + 1, done=0)
        elif done >= stage.best_ns:
            worst[task.name][job.position] = max(worst[task.name][job.position], job.age + 1)
            last = job.position + 1 == len(task.stages)
            yield None if last else Job(job.task, job.age + 1, job.position + 1)

    def following(waits, jobs):
        for starts in product(*map(periods, tasks, waits)):
            begun = [Job(n, 0) for n, (start, _) in enumerate(starts) if start]
            for queue in set(queues([*jobs, *begun])):
                here = ([x for x in queue if x.queued and engine(x) is y] for y in system.engines)
                running = [min(own, key=rank) for own in here if own]
                fates = (ticked(x) if x in running else [x._replace(age=x.age + 1)] for x in queue)
                for after in product(*fates):
                    yield tuple(wait for _, wait in starts), tuple(filter(None, after))

    pending = [(tuple(task.offset_ns or 0 for task in tasks), ())]
    states = set(pending)
    while pending and len(states) < most_states:
        for state in following(*pending.pop()):
            if state not in states:
                states.add(state)
                pending.append(state)
    return worst, not pending
