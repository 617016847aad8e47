from dataclasses import replace
from itertools import combinations, permutations
from random import Random

import pytest

from camshaft.ecu.analysis import fits
from camshaft.ecu.schedule import plan_ecu, schedule
from camshaft.ecu.splitting import split
from camshaft.ecu.times import LayerTime
from camshaft.report import timing
from camshaft.report.pages.ecu import ecu_page
from tests.ecu.systems import large_ecu, write_ecu

# WATERS 2019, in ms: the period, then the time on an A57 alone, or before, on and after the GPU.
WATERS = {
    "sfm": (33, 29.502, 3.730, 7.9, 4.174),
    "lanes": (66, 51.045, 3.976, 27.333, 4.257),
    "detection": (200, None, 3.690, 116, 1.020),
    "localization": (400, 387.42, 8.939, 124, 8.7),
}


def one(name, period, time=None, engine="npu", stage=None, **keys):
    work = {"engine": engine, **({"time": f"{time}ms"} if time else {}), **(stage or {})}
    return {"name": name, "period": f"{period}ms", "stages": [work], **keys}


def solve(folder, *tasks, engines=({"name": "npu"},), **tables):
    return schedule(plan_ecu(write_ecu(folder, engine=list(engines), task=list(tasks), **tables)))


def texts(result):
    return {change.kind: change.text for change in result.changes}


def waters(folder, free):
    tasks = []
    for name, (period, on_cpu, before, on_gpu, after) in WATERS.items():
        ways = [{"engine": "gpu", "time": f"{on_gpu}ms"}]
        ways += [{"engine": name, "time": f"{on_cpu}ms"}] if free and on_cpu else []
        edges = [{"engine": name, "time": f"{time}ms"} for time in (before, after)]
        stages = [edges[0], {"either": ways}, edges[1]]
        tasks.append({"name": name, "period": f"{period}ms", "stages": stages})
    engines = [{"name": name, "preemptive": True} for name in ("gpu", *WATERS)]
    return solve(folder, *tasks, engines=engines)


def test_offloading_all_of_waters_overloads_the_gpu(tmp_path):
    result = waters(tmp_path, free=False)
    assert not result.schedulable
    assert result.engines[0].utilisation == pytest.approx(1.54, abs=0.005)
    assert result.binds[0].startswith("gpu is loaded to 154.4%: detection 58.0%, lanes 41.4%")
    assert [task.response_ms is None for task in result.tasks] == [False, False, True, True]
    assert result.changes[0].subject == "gpu" and result.changes[0].size > 0.54


def test_no_mapping_of_waters_fits_on_a57_cores(tmp_path):
    """SFM and localization overrun their periods on an A57, and with detection fill the GPU."""
    result = waters(tmp_path, free=True)
    assert not result.schedulable
    assert result.binds[0] == "Every mapping loads some engine to 101% or more."


@pytest.mark.parametrize("seed", range(40))
def test_priorities_are_found_whenever_there_are_any(tmp_path, seed):
    random = Random(seed)
    tasks = []
    for n in range(4):
        period = random.randint(10, 30)
        limits = {"deadline": f"{random.randint(14, 30)}ms", "jitter": f"{random.randint(0, 9)}ms"}
        tasks.append(one(f"t{n}", period, random.randint(1, period // 3), **limits))
    planned = plan_ecu(write_ecu(tmp_path, engine=[{"name": "npu"}], task=tasks))
    ecu = planned.system
    orders = (zip(ecu.tasks, order, strict=True) for order in permutations(range(1, 5)))
    systems = (replace(ecu, tasks=tuple(replace(x, priority=n) for x, n in y)) for y in orders)
    assert planned.bounds.schedulable == any(map(fits, systems))


def test_given_priorities_stay_and_the_rest_fit_around_them(tmp_path):
    tasks = [
        one("given", 20, 4, priority=5),
        one("slow", 40, 4),
        one("jittery", 30, 4, jitter="25ms"),
    ]
    result = solve(tmp_path, *tasks, engines=[{"name": "npu", "preemptive": True}])
    given, slow, jittery = (task.priority for task in result.tasks)
    assert result.schedulable and given == 5 and 1 <= jittery < min(given, slow)


def test_the_mapping_minds_blocking_and_not_only_load(tmp_path):
    both = ["a", "b"]
    tasks = [
        one("x", 10, 4, both),
        one("y", 10, 4, both),
        one("p", 100, 30, both),
        one("q", 100, 30, both),
    ]
    result = solve(tmp_path, *tasks, engines=[{"name": name} for name in both])
    x, y, p, q = (task.stages[0].engine for task in result.tasks)
    assert result.schedulable and x == y != p == q


def test_a_model_is_split_no_more_than_it_must_be(tmp_path):
    long = one("long", 200, stage={"layers": ["10ms"] * 11 + ["6ms"], "split": True})
    result = solve(
        tmp_path, one("short", 33, 7.9), long, engines=[{"name": "npu", "call": "0.2ms"}]
    )
    stage = result.tasks[1].stages[0]
    assert result.schedulable and stage.segments_ms == (20, *[20.2] * 4, 16.2)
    assert stage.origin.split_after == tuple(f"layer {n}" for n in (2, 4, 6, 8, 10))
    assert solve(tmp_path, long).tasks[0].stages[0].segments_ms == (116,)


@pytest.mark.parametrize("seed", range(30))
def test_no_split_has_a_shorter_longest_segment(seed):
    random = Random(seed)
    layers = [LayerTime(str(n), random.randint(1, 20), random.randint(0, 12)) for n in range(8)]
    count = random.randint(2, 5)

    def segments(cuts):
        return tuple(
            sum(x.time_ns for x in layers[a:b]) + (a and 2 + layers[a - 1].spill_ns)
            for a, b in zip((0, *cuts), (*cuts, 8), strict=True)
        )

    found, names = split(layers, count, 2)
    every = (cuts for n in range(count) for cuts in combinations(range(1, 8), n))
    assert found == segments([int(name) + 1 for name in names])
    assert max(found) == min(max(segments(cuts)) for cuts in every)


def test_twenty_tasks_are_mapped_split_and_ranked(tmp_path):
    assert not plan_ecu(write_ecu(tmp_path, **large_ecu(0))).bounds.schedulable
    path = write_ecu(tmp_path, **large_ecu(0, open_choices=True))
    result = schedule(plan_ecu(path))
    assert result.schedulable and result == schedule(plan_ecu(path))


def test_the_critical_task_is_the_one_that_is_saved(tmp_path):
    for critical in range(2):
        tasks = [
            one(str(n), 10, 6, criticality="ASIL-D" if n == critical else "QM") for n in (0, 1)
        ]
        result = solve(tmp_path, *tasks, engines=[{"name": "npu", "preemptive": True}])
        assert [task.met for task in result.tasks] == [critical == 0, critical == 1]


def test_advice_names_the_blocker_and_its_figures_fit(tmp_path):
    result = solve(tmp_path, one("short", 33, 7.9), one("long", 200, 116))
    assert "which long holds for 116 ms" in result.binds[0] and "shows the miss" in result.binds[0]
    advice = texts(result)
    assert result.changes[0].text == "Split long into 6 segments of at most 19.3 ms."
    assert advice["time"] == "Shorten long from 116 ms to 25.1 ms."
    assert advice["deadline"] == "Allow a later deadline: short 124 ms."
    assert solve(tmp_path, one("short", 33, 7.9), one("long", 200, 25.1)).schedulable
    assert not solve(tmp_path, one("short", 33, 7.9), one("long", 200, 25.2)).schedulable
    assert 123.9 / 33 <= 1 + result.changes[[*advice].index("speed")].size < 123.9 / 33 * 1.004


def test_a_refusal_comes_with_a_schedule_that_shows_the_miss(tmp_path):
    result = solve(tmp_path, one("short", 33, 7.9), one("long", 200, 116))
    miss = result.tasks[0].miss
    assert result.tasks[1].miss is None
    assert miss.finish_ms == result.tasks[0].simulated_ms == pytest.approx(123.9)
    assert [x.task for x in miss.slices] == ["long", "short"]
    (table,) = timing.misses(result)
    assert [row[1:] for row in table.rows] == [
        ("116 ms", "npu", f"waits for long/{miss.slices[0].stage}, job 0"),
        ("124 ms", "npu", f"runs {miss.slices[1].stage}"),
    ]
    assert table in timing.tables(result) and table.title in ecu_page(result)


def test_advice_fixes_priorities_and_chains(tmp_path):
    engines = [{"name": "npu", "preemptive": True}]
    tasks = one("slow", 100, 20, priority=1), one("quick", 10, 2, priority=2)
    assert solve(tmp_path, *tasks, engines=engines).changes[0].text == (
        "Use the priorities quick 1, slow 2."
    )
    chain = {"name": "brake", "tasks": ["a", "b"], "max_age": "5ms"}
    result = solve(tmp_path, one("a", 10, 1), one("b", 10, 1), chain=[chain])
    assert not result.schedulable and all(task.met for task in result.tasks)
    assert result.binds[0].startswith("The chain brake is 7.00 ms over its limit.")
    assert texts(result) == {"deadline": "Allow a later deadline: brake 12.0 ms."}
