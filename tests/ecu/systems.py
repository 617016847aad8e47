"""Systems for the tests and the benchmark: typed briefly, or drawn at random."""

import json
from dataclasses import replace
from random import Random

from camshaft.ecu.system import Chain, Engine, Stage, System, Task

POLICIES = ("fixed-priority", "edf", "fifo")
PERIODS_MS = (5, 7, 10, 16.67, 20, 25, 33.3, 40, 50, 66.6, 100)


def ns(ms):
    return round(ms * 1e6)


def stage(engine, *segments_ms, **others):
    return Stage(engine, engine, tuple(map(ns, segments_ms)), **others)


def task(name, period_ms, *stages, deadline_ms=None, **others):
    return Task(name, ns(period_ms), ns(deadline_ms or period_ms), stages, **others)


def system(*tasks, policy="fixed-priority", preemptive=False, **others):
    names = dict.fromkeys(stage.engine for task in tasks for stage in task.stages)
    return System(tuple(Engine(name, policy, preemptive) for name in names), tasks, **others)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def write_ecu(folder, **tables):
    path = folder / "ecu.toml"
    path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in tables.items()), "utf-8")
    return path


def random_system(seed):
    """A third each: one engine; pipelines over several; those with every kind of overhead too.
    Half have whole milliseconds, so that events coincide."""
    random = Random(seed)
    kind, grain = seed % 3, random.choice((1_000, 1_000_000))
    overheads = kind == 2

    def sometimes(value, otherwise=0):
        return value if random.random() < 0.3 else otherwise

    def rounded(time_ns):
        return round(time_ns / grain) * grain

    engines = tuple(
        Engine(
            f"e{n}",
            random.choice(POLICIES),
            random.random() < 0.4,
            sometimes(random.uniform(1, 1.3), 1) if overheads else 1,
            sometimes(random.uniform(0.8, 1.5), 1) if overheads else 1,
        )
        for n in range(random.randint(2, 4) if kind else 1)
    )
    periods = [rounded(ns(random.choice(PERIODS_MS))) for _ in range(random.randint(2, 8))]
    routes = [
        [(random.choice(engines).name, random.random() + 0.05) for _ in range(stages)]
        for stages in (random.randint(1, 4) if kind else 1 for _ in periods)
    ]
    weights = {x.name: sum(w for r in routes for name, w in r if name == x.name) for x in engines}
    loads = {x.name: random.uniform(0.2, (0.98, 0.8, 0.65)[kind]) for x in engines}
    ranks = sorted(range(len(periods)), key=lambda n: periods[n] * random.uniform(0.5, 2))

    def some_stage(position, engine, time_ns):
        parts = [random.random() + 0.1 for _ in range(sometimes(random.randint(2, 4), 1))]
        segments = tuple(max(grain // 2, rounded(time_ns * x / sum(parts))) for x in parts)
        return Stage(
            f"s{position}",
            engine,
            segments,
            sometimes(int(sum(segments) * random.choice((0.5, 1)))),
            random.choice((0, 50_000, 200_000)) if overheads else 0,
            random.choice((0, 2, 5, 8)) if overheads else 0,
        )

    tasks = tuple(
        Task(
            f"t{n}",
            period,
            sometimes(rounded(period * random.uniform(0.5, 3)), period),
            tuple(
                some_stage(position, name, period * loads[name] * weight / weights[name])
                for position, (name, weight) in enumerate(route)
            ),
            sometimes(ranks.index(n) // 2, ranks.index(n)) + 1,
            sometimes(rounded(period * random.choice((0.1, 0.3, 0.3, 1.5)))),
        )
        for n, (period, route) in enumerate(zip(periods, routes, strict=True))
    )
    chain = Chain(
        "c", tuple(x.name for x in random.sample(tasks, random.randint(2, len(tasks)))[:3])
    )
    return System(engines, tasks, (chain,), sometimes(12.0, None) if overheads else None)


def on_the_clock(ecu, seed):
    """With the nearest periods that divide 100 ms, and offsets. One task in ten stays free."""
    random, tasks = Random(seed), []
    for x in ecu.tasks:
        period = min(
            (ns(100) // n for n in (1, 2, 3, 4, 5, 6, 10, 20)), key=lambda t: abs(t - x.period_ns)
        )
        offset = random.choice((0, ns(random.randrange(period // ns(1)))))
        deadline = x.deadline_ns * period // x.period_ns
        offset = offset if random.random() < 0.9 else None
        tasks.append(replace(x, period_ns=period, deadline_ns=deadline, offset_ns=offset))
    return replace(ecu, tasks=tuple(tasks))


def large_ecu(seed, policy="fixed-priority", load=0.5, open_choices=False):
    """The tables of a file: 20 tasks of three stages, on two CPUs and two NPUs."""
    random = Random(seed)
    periods = [7, 33.3, 100, *(random.choice((20, 33.3, 33.3, 50, 100, 100)) for _ in range(17))]
    weights = [random.random() + 0.2 for _ in periods]
    tasks = []
    for n, (period, weight) in enumerate(zip(periods, weights, strict=True)):
        time_ms = 2 * load * period * weight / sum(weights)
        cpu, model = f"cpu{n % 2}", {"engine": f"npu{n // 2 % 2}", "time": f"{time_ms:.3f}ms"}
        edge = {"engine": ["cpu0", "cpu1"] if open_choices else cpu, "time": f"{time_ms / 2:.3f}ms"}
        if open_choices:
            layers = [f"{time_ms / 8:.3f}ms"] * 8
            model = {"engine": ["npu0", "npu1"], "layers": layers, "split": True}
        given = {} if open_choices else {"priority": sorted(periods).index(period) * 20 + n + 1}
        tasks.append(
            {"name": f"t{n}", "period": f"{period}ms", **given, "stages": [edge, model, edge]}
        )
    engines = [{"name": f"cpu{n}", "policy": policy, "preemptive": True} for n in range(2)]
    engines += [{"name": f"npu{n}", "policy": policy, "call": "0.16ms"} for n in range(2)]
    return {"engine": engines, "task": tasks}
