"""A busy host makes anything late, so these assert orders, counts and least times only."""

import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import camshaft
from camshaft.ecu.analysis import analyse
from camshaft.ecu.host import work
from camshaft.ecu.host.dispatch import Dispatcher
from camshaft.ecu.host.run import run
from camshaft.ecu.host.tally import Tally
from camshaft.ecu.system import Engine, Stage, System, Task
from camshaft.results.schedule import Origin
from tests.models import classifier, samples

MS = 1_000_000
ECU = """
engine = [{ name = "cpu" }, { name = "npu" }]

[[task]]
name = "classify"
period = "50ms"
deadline = "20s"
stages = [{ engine = "npu", time = "5ms" }, { engine = "cpu", bundle = "cpu" }]
"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ecu")
    (folder / "ecu.toml").write_text(ECU)
    return camshaft.optimize(
        classifier(folder),
        target="cpu",
        output=folder / "cpu",
        calibration=samples(1, 3, 16, 16),
        effort="quick",
    )


def command(bundle, *arguments):
    return [
        sys.executable,
        "-m",
        "camshaft",
        "schedule",
        bundle.path.parent / "ecu.toml",
        *arguments,
    ]


@pytest.mark.parametrize(
    ("policy", "order"),
    [("fixed-priority", "baabcc"), ("edf", "ccbaab"), ("fifo", "bbccaa")],
)
def test_an_engine_turns_between_segments_as_its_policy_says(policy, order):
    """b and c arrive at 0, and a while b's first segment runs."""

    def task(name, priority, deadline_s, *engines):
        stages = tuple(Stage(name, engine, (MS,)) for engine in engines)
        return Task(name, 3_600_000 * MS, 1000 * deadline_s * MS, stages, priority)

    tasks = (task("a", 1, 20, "camera", "npu"), task("b", 2, 30, "npu"), task("c", 3, 10, "npu"))
    seen, begun, done, stop = [], threading.Event(), threading.Event(), threading.Event()

    def capture():
        begun.wait(20)
        yield from ()

    def segments(name):
        seen.append(name)
        if name == "b":
            begun.set()
            while not any(job.position for job in list(dispatcher.unfinished["a"])):
                stop.wait(0.001)
        yield
        seen.append(name)
        if len(seen) == 6:
            done.set()

    works = {name: [work.Work(lambda name=name: segments(name))] for name in "abc"}
    works["a"].insert(0, work.Work(capture))
    system = System((Engine("camera"), Engine("npu", policy)), tasks)
    dispatcher = Dispatcher(analyse(system), works, stop)
    with ThreadPoolExecutor(2) as pool:
        for unit in dispatcher.units.values():
            pool.submit(dispatcher.serve, unit)
        done.wait(20)
        dispatcher.stop()
    assert "".join(seen) == order


def test_percentiles_are_within_a_thousandth():
    responses_ns = np.random.default_rng(0).lognormal(15, 1, 5000).astype(int)
    tally = Tally(deadline_ns=10 * MS, bound_ns=5 * MS)
    for response_ns in responses_ns:
        tally.add(response_ns)
    exact_ms = np.percentile(responses_ns, (50, 90, 99), method="inverted_cdf") / MS
    np.testing.assert_allclose(list(tally.percentiles_ms.values()), exact_ms, rtol=1e-3)
    assert tally.late == (responses_ns > 10 * MS).sum() < tally.over_bound


def test_an_overload_is_missed_and_its_backlog_stays_short():
    task = Task("slow", 10 * MS, 10 * MS, (Stage("infer", "npu", (60_000 * MS,)),))
    before = threading.active_count()
    result = run(analyse(System((Engine("npu"),), (task,))), 0.3, print)
    (slow,) = result.tasks
    assert threading.active_count() == before and result.duration_s < 30
    assert not result.met and (slow.finished, slow.bound_ms) == (0, None)
    assert slow.missed >= 30 and slow.missed - slow.skipped == 5
    assert "no model ran" in result.notes[0]


def test_a_failure_in_an_engine_ends_the_run(monkeypatch):
    monkeypatch.setattr(work.Workshop, "_hold", lambda *_: (1 / 0 for _ in range(1)))
    task = Task("broken", 10 * MS, 10 * MS, (Stage("infer", "npu", (MS,)),))
    with pytest.raises(ZeroDivisionError):
        run(analyse(System((Engine("npu"), Engine("idle")), (task,))), 3600, print)


def test_a_split_bundle_pauses_and_gives_the_same_outputs(bundle):
    (frame, *_), native = samples(1, 3, 16, 16), bundle._simulator.native
    *first, last = native.segmented({native.program.graph.inputs[0].name: frame}, [1, 2])
    assert [segment() for segment in first] == [None, None]
    np.testing.assert_equal(last(), bundle.run(frame))

    workshop, origin = work.Workshop(threading.Event()), Origin(bundle=str(bundle.path))
    for segments_ns in [(MS,), (MS, MS)]:
        made = workshop.work(Stage("infer", "cpu", segments_ns, origin=origin), Engine("cpu"))
        assert (made.stand_in, len(list(made.start()))) == (None, len(segments_ns) - 1)


def test_the_command_runs_bundles_and_names_its_stand_ins(bundle, tmp_path):
    page = tmp_path / "ecu.html"
    options = ("--run", "1.5", "--json", "--report", page)
    done = subprocess.run(command(bundle, *options), capture_output=True, text=True)
    assert "a stand-in: it has no bundle" in page.read_text()
    result = json.loads(done.stdout)["run"]
    (task,) = result["tasks"]
    assert (done.returncode, result["met"], result["source"]) == (0, True, "measured")
    assert 0 < task["finished"] <= result["duration_s"] / 0.05 + 1
    assert 5 < task["percentiles_ms"]["p50"] <= task["longest_ms"]
    assert [stage["stand_in"] for stage in task["stages"]] == ["it has no bundle", None]
    assert all(0 < engine["utilisation"] <= 1 for engine in result["engines"])


def test_ctrl_c_stops_it_and_keeps_the_figures(bundle):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background shell ignores it
    with subprocess.Popen(command(bundle, "--run", "10min"), preexec_fn=heed, **pipes) as process:
        assert "classify p99" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        out, errors = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "until Ctrl-C" in out and "Traceback" not in errors
