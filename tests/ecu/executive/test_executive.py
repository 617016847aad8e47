"""A busy host makes anything late, so these assert outputs, orders and counts only."""

import json
import os
import shutil
import signal
import subprocess
import sys
import zlib
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from camshaft.ecu.analysis import analyse
from camshaft.ecu.executive.models import Models
from camshaft.ecu.executive.modes import modes
from camshaft.ecu.executive.project import write_executive
from camshaft.ecu.parts.planning import compiled
from camshaft.ecu.schedule import plan_ecu
from camshaft.errors import InputError
from camshaft.logs.frames import Tally
from tests.deployment.projects import HOSTILE, raw_files, run
from tests.ecu.systems import ns, write_ecu
from tests.models import build, classifier, kernel, samples, save

RIG = """(float[1,2,3,16,16] cameras) => (float[1,3,16,16] view) {
    images = Reshape(cameras, s0)
    stem = Conv<pads=[1,1,1,1]>(images, w0)
    a = Relu(stem)
    stacked = Reshape(a, s1)
    view = Conv(stacked, w1)
}"""
MEMORY = """(float[1,3,16,16] x, float[1,3,16,16] state) => (float[1,3,16,16] next) {
    both = Add(x, state)
    stem = Conv<pads=[1,1,1,1]>(both, w0)
    a = Relu(stem)
    neck = Conv<pads=[1,1,1,1]>(a, w1)
    next = Tanh(neck)
}"""
RIGS, IMAGES = samples(1, 2, 3, 16, 16, count=3), samples(1, 3, 16, 16, count=2)
THERMAL = {
    "network": [{"resistance_k_per_w": 1, "time_constant": "1s"}],
    "point": [{"name": x, "clock_mhz": {"dsp": mhz}} for x, mhz in (("full", 100), ("hot", 10))],
    "trip": [{"at_c": 110, "hysteresis_k": 5, "point": "hot"}],
}


def task(name, *stages, period="20ms", **others):
    return {"name": name, "period": period, "deadline": "100s", "stages": [*stages], **others}


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    shapes = {"s0": np.array([2, 3, 16, 16]), "s1": np.array([1, 16, 16, 16])}
    weights = {"w0": kernel(8, 3, 3, 3), "w1": kernel(3, 16, 1, 1)}
    rig = save(tmp_path_factory.mktemp("rig"), RIG, **shapes, **weights)
    model = classifier(tmp_path_factory.mktemp("classifier"))
    weights = {"w0": kernel(8, 3, 3, 3), "w1": kernel(3, 8, 3, 3)}
    memory = save(tmp_path_factory.mktemp("memory"), MEMORY, **weights)
    fed = {"calibration": [{"x": x} for x in IMAGES], "state": {"state": "next"}}
    return build(rig, calibration=RIGS), build(model, calibration=IMAGES), build(memory, **fed)


@pytest.fixture(scope="module")
def project(bundles, tmp_path_factory):
    """One model forks by camera and feeds another, which also runs in three parts.

    The jitter lets jobs overlap, even those of a model with a state on two engines."""
    folder, (rig, net, memory) = tmp_path_factory.mktemp("an ecu"), (str(x.path) for x in bundles)
    critical = {"criticality": "B"}
    tasks = [
        task(HOSTILE, {"engine": "npu0", "bundle": net}, **critical),
        task(
            "surround",
            {"name": "rig", "bundle": rig, "across": ["npu0", "npu1"], "by": "camera"},
            {"name": "classify", "engine": "npu1", "bundle": net},
            jitter="30ms",
            **critical,
        ),
        task("low", {"name": "spin", "engine": "cpu", "time": "1ms"}, priority=9, **critical),
        task("high", {"name": "interrupt", "engine": "cpu", "time": "1ms"}, priority=1, **critical),
        task("comfort", {"engine": "dsp", "time": "15ms"}),
        task("track", {"bundle": memory, "across": ["npu0", "npu1"]}, deadline="20ms", **critical),
    ]
    engines = [{"name": x, "preemptive": x == "cpu"} for x in ("cpu", "npu0", "npu1", "dsp")]
    chain = {"name": "c", "tasks": ["low", "high"]}
    planned = plan_ecu(write_ecu(folder, engine=engines, task=tasks, chain=chain, thermal=THERMAL))
    plan = planned.outcome.plan
    _, plan = compiled(planned.choices, plan.taking(0, replace(plan.ways[0], segment_count=3)))
    system = planned.choices.system(plan)
    overlapping = replace(system.task["track"], deadline_ns=ns(1e5), jitter_ns=ns(90))  # as if late
    bounds = analyse(system.with_task(overlapping))
    planned = replace(planned, outcome=replace(planned.outcome, plan=plan), bounds=bounds)
    (output := folder / "executive/user").mkdir(parents=True)
    (output.parent / "deployed.json").write_text('{"hashes": {}}')
    shutil.copy(Path(__file__).with_name("stages.c"), output)
    return write_executive(planned, modes(planned, tabled=False), Models("ecu"), output.parent)


def until(program, enough, *options, **settings):
    """Runs until `enough` says so of its lines. Gives them all, with its status and errors."""
    words, lines = [program, "--seconds=120", *map(str, options)], []
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, **pipes, **settings) as child:
        for line in child.stdout:
            lines.append(json.loads(line))
            if enough and enough(lines):
                enough = child.terminate()
        return lines, child.wait(), child.stderr.read()


def jobs_of_each(count, tasks):
    return lambda lines: (
        sum(n >= count for n in Counter(x["model"] for x in lines).values()) >= tasks
    )


def test_split_forked_and_linked_models_give_the_whole_bundles_outputs(bundles, project, tmp_path):
    (rig, net, memory), files = bundles, raw_files(tmp_path, [IMAGES, RIGS, IMAGES])
    options = *files, "--checksums", "--json", "-o", tmp_path / "out"
    spun = os.environ | {"SPIN": "1"}
    (*lines, last), status, errors = until(project.program, jobs_of_each(7, 6), *options, env=spun)
    assert (status, last["state"]) == (130, "interrupted")
    lost = sum(x["finished"] for x in last["tasks"]) - len(lines)
    assert f"lacks {lost} jobs" in errors if lost else not errors

    views = [rig.run(x)["view"] for x in RIGS]
    wanted = {
        HOSTILE: [[net.run(x)["logits"]] for x in IMAGES],
        "surround": [[view, net.run(view)["logits"]] for view in views],
    }
    state, wanted["track"] = np.zeros_like(IMAGES[0]), []
    for number in range(max(x["frame"] for x in lines) + 1):
        state = memory.run({"x": IMAGES[number % len(IMAGES)], "state": state})["next"]
        wanted["track"].append([state])
    for line in (x for x in lines if x["model"] in wanted):
        outputs = wanted[line["model"]][line["frame"] % len(wanted[line["model"]])]
        checksums = [[zlib.adler32(y.tobytes())] for y in outputs]
        assert [x["checksums"] for x in line["results"]] == checksums
    written = (tmp_path / "out/surround_classify/output-0.raw").read_bytes()
    assert written in [logits.tobytes() for _, logits in wanted["surround"]]
    assert project.notes[0] == "surround_classify reads 'x' from 'view' of surround_rig."

    split, surround, low, _, comfort, _ = last["tasks"]
    assert [(x["segments"], x["stand_in"]) for x in split["stages"]] == [(3, None)]
    assert [x["engine"][-1] for x in surround["stages"]] == [*"001001"]  # with the conversions
    assert comfort["stages"][0]["stand_in"] == "it has no bundle" and comfort["bound_ms"] == 15
    assert low["stages"][0]["preempted"] > 0 and low["stages"][0]["stand_in"] is None
    tally = Tally()
    for line in lines:
        tally.read(json.dumps(line))
    assert not tally.damaged_lines and len(tally.counters.models) == 6


def test_it_follows_the_temperature_with_hysteresis(project, tmp_path):
    assert [x.dropped for x in project.levels] == [(), ("comfort",)]
    (sensor := tmp_path / "temp").write_text("111000\n")

    def cooled(lines):
        if len(lines) == 40:  # under the trip, and then under its release
            sensor.write_text("106000\n")
        if len(lines) == 120:
            assert "comfort" not in {x["model"] for x in lines}
            sensor.write_text("104000\n")
        return lines[-1]["model"] == "comfort"

    lines, _, _ = until(project.program, cooled, "--stream", "--json", "--temperature", sensor)
    assert (lines[-1]["level"], lines[-1]["point"]) == (0, "full") and len(lines) > 120
    out, _ = run(project.program, "--level", 1, "--seconds", 0.01)
    assert '"comfort", dropped at this level' in out and "\x1b" not in out


def test_a_failure_ends_the_run_and_names_its_stage(project):
    _, status, errors = until(project.program, None, env=os.environ | {"SPIN_FAILS": "1"})
    assert (status, errors) == (1, "Error: low/spin: a stage failed\n")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--seconds", "soon"], '--seconds takes a number such as 60, not "soon"'),
        (["--level", "2"], 'no level "2"'),
        (["--core", "gpu=1"], "--core takes an engine"),
        (["--repeat", "3"], 'no option "--repeat"'),
        (["--temperature", __file__], "millidegrees"),
        ([__file__], "for each input, or none: 3, not 1"),
        ([__file__] * 3, 'not whole frames of the input "x"'),
    ],
)
def test_bad_usage_names_its_cause(project, words, said):
    assert said in run(project.program, *words, status=2)[1]


def test_deploy_writes_a_table_that_runs_with_no_model(cli):
    tasks = [task("a", {"engine": "npu", "segments": ["1ms", "2ms"]})]
    ecu = write_ecu(Path(), engine={"name": "npu"}, task=[tasks[0] | {"deadline": "20ms"}])
    status, out, _ = cli("deploy", ecu, "-o", "ecu", "--table")
    assert status == 0 and "by its table" in out and "a stand-in: it has no bundle" in out
    (*_, last), _, _ = until("ecu/run", jobs_of_each(2, 1), "--stream", "--json")
    assert last["time_triggered"] and last["tasks"][0]["longest_ms"] >= 3
    assert "--table is for an ECU" in cli("deploy", "ecu", "-o", "other", "--table")[2]
    write_ecu(Path(), engine={"name": "npu"}, task=[tasks[0] | {"deadline": "2ms"}])
    assert "no time-triggered table" in cli("deploy", ecu, "-o", "ecu", "--table")[2]


def ecu_of(bundle, folder):
    stages = {"engine": "npu", "time": "5ms"}, {"engine": "cpu", "bundle": str(bundle.path)}
    engines = [{"name": "cpu"}, {"name": "npu"}]
    return write_ecu(folder, engine=engines, task=task("classify", *stages, period="50ms"))


def test_a_bundle_that_this_host_cannot_run_is_compiled_again(bundles, tmp_path, monkeypatch):
    typed, way = plan_ecu(ecu_of(bundles[1], tmp_path)).outcome.plan.ways
    assert Models("ecu").of(way).parts is None and Models("ecu").of(typed) == "it has no bundle"
    monkeypatch.setattr("camshaft.ecu.executive.models.host_isas", list)
    assert len(Models("ecu").of(way).parts.record.parts) == 1


def test_a_model_that_is_not_made_stands_in_only_for_a_trial(bundles, tmp_path):
    _, way = plan_ecu(ecu_of(bundles[1], tmp_path)).outcome.plan.ways
    other = replace(way.timing, origin=way.timing.origin.model_copy(update={"pick": 2}))
    for unmade in replace(way, timing=other), replace(way, segment_count=2):
        assert isinstance(Models("ecu", unedited=True).of(unmade), str)
        with pytest.raises(InputError, match="cannot be deployed"):
            Models("ecu").of(unmade)


def test_schedule_runs_bundles_and_names_its_stand_ins(bundles, cli, tmp_path):
    options = "--run", "1.5", "--json", "--report", "ecu.html"
    status, out, _ = cli("schedule", ecu_of(bundles[1], tmp_path), *options)
    assert "a stand-in: it has no bundle" in Path("ecu.html").read_text()
    result = json.loads(out)["run"]
    (each,) = result["tasks"]
    assert (status, result["met"], result["source"]) == (0, True, "measured")
    assert 0 < each["finished"] <= result["duration_s"] / 0.05 + 1
    assert 5 < each["percentiles_ms"]["p50"] <= each["longest_ms"]
    assert [stage["stand_in"] for stage in each["stages"]] == ["it has no bundle", None]
    assert all(0 < engine["utilisation"] <= 1 for engine in result["engines"])


def test_ctrl_c_stops_schedule_and_keeps_the_figures(bundles, tmp_path):
    words = [sys.executable, "-m", "camshaft", "schedule", ecu_of(bundles[1], tmp_path)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background shell ignores it
    with subprocess.Popen([*words, "--run", "10min"], preexec_fn=heed, **pipes) as process:
        assert "classify p99" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        out, errors = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "until Ctrl-C" in out and "Traceback" not in errors
