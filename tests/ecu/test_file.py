import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from camshaft.bundle import measured, store
from camshaft.ecu import file
from camshaft.ecu.schedule import plan_ecu, schedule
from camshaft.errors import InputError
from camshaft.results import Latency, Point, Searched
from camshaft.results.measurement import Measurement
from tests.ecu.systems import write_ecu
from tests.models import build, classifier, samples

MANUAL = (Path(__file__).parents[2] / "docs/ecu.md").read_text(encoding="utf-8")
SMALL = """
[[engine]]
name = "npu"

[[task]]
name = "lanes"
period = "33ms"
stages = [{ engine = "npu", time = "4ms" }]
"""


def solve(folder, *stages, period="100ms", engines=({"name": "npu"},), others=(), **tables):
    tasks = [{"name": "a", "period": period, "stages": list(stages)}, *others]
    return schedule(plan_ecu(write_ecu(folder, engine=list(engines), task=tasks, **tables)))


def test_the_least_file(cli, tmp_path):
    (tmp_path / "ecu.toml").write_text(SMALL)
    status, out, _ = cli("schedule", "ecu.toml", "--json")
    result = json.loads(out)
    assert (status, result["schedulable"]) == (0, True)
    assert [(task["name"], task["response_ms"]) for task in result["tasks"]] == [("lanes", 4)]
    status, out, _ = cli("schedule", "ecu.toml")
    assert "switching costs, transfers, DRAM contention, margins, heat" in " ".join(out.split())


def test_typed_times_do_not_wait_for_the_compiler_to_load(tmp_path):
    (tmp_path / "ecu.toml").write_text(SMALL)
    command = [sys.executable, "-X", "importtime", "-m", "camshaft", "schedule", "ecu.toml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    loaded = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "pydantic" in loaded and loaded.isdisjoint({"numpy", "onnx", "ortools", "scipy"})


def test_a_miss_exits_1_and_has_no_bound_or_table(cli, tmp_path):
    (tmp_path / "ecu.toml").write_text(SMALL.replace("4ms", "40ms"))
    status, out, _ = cli("schedule", "ecu.toml", "--json", "--table", "table")
    result = json.loads(out)
    assert (status, result["schedulable"], result["tasks"][0]["response_ms"]) == (1, False, None)
    assert "outlast its deadline" in result["no_table"] and not (tmp_path / "table").exists()


def test_the_manuals_example_fits_and_has_a_table(cli, tmp_path):
    (tmp_path / "ecu.toml").write_text(re.search(r"```toml\n(.*?)```", MANUAL, re.S)[1])
    status, out, _ = cli("schedule", "ecu.toml", "--table", "table", "--json")
    assert (status, json.loads(out)["schedulable"]) == (0, True)
    assert json.loads((tmp_path / "table/timetable.json").read_text()) == json.loads(out)["table"]
    status, _, errors = cli("schedule", "ecu.toml", "--table", "ecu.toml")
    assert status == 2 and "Give --table another folder" in errors


def test_every_key_is_in_the_manual():
    tables = (file.EcuFile, file.EngineTable, file.TaskTable, file.StageTable, file.ChainTable)
    keys = {key for table in (*tables, file.Dram, file.Margins) for key in table.model_fields}
    assert [key for key in keys if not re.search(rf"`\[*{key}\]*`", MANUAL)] == []


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('engine = "npu"', 'engine = "NPU0"', "Did you mean 'npu'?"),
        ('"33ms"', "33", "'33' is not a duration"),
        ('"33ms"', "33ms", "needs quotes"),
        ('"33ms"', '"0ms"', "longer than 0"),
        ('"33ms"', '"0 Hz"', "not a duration"),
        ('"4ms"', '"-4ms"', "not a duration"),
        ('"4ms"', '"4,5ms"', "not a duration"),
        ('"4ms"', '"1e9s"', "over an hour"),
        ("period", "priority = 0\nperiod", "greater than or equal to 1"),
        ("period", "priority = true\nperiod", "priority"),
        ("period", "perod", "Did you mean 'period'?"),
        (', time = "4ms"', "", "needs a 'time' or a 'bundle'"),
        ('time = "4ms"', 'time = "4ms", bundle = "b"', "both 'time' and 'bundle'"),
        (
            'time = "4ms"',
            'bundle = "nowhere"',
            "the task 'lanes', stage 1: nowhere is not a bundle",
        ),
        ('time = "4ms"', 'time = "4ms", best = "5ms"', "longer than its longest"),
        ('time = "4ms"', 'time = "4ms", margin = 20', "not a percentage"),
        ('time = "4ms"', 'time = "4ms", split = true', "needs a 'bundle' or 'layers'"),
        ('[{ engine = "npu", time = "4ms" }]', "[]", "has no stages"),
        ('name = "npu"', 'name = "npu"\n[[engine]]\nname = "npu"', "2 engines are named 'npu'"),
        ('name = "npu"', 'name = "npu"\nspeed = nan', "speed"),
        ('name = "npu"', 'name = "npu"\ndma = "d"', "needs 'copy_gb_s'"),
        ('name = "npu"', 'name = "npu"\npolicy = "rms"', "'engine[0].policy' cannot be"),
        ("[[engine]]", 'chain = [{name = "c", tasks = ["lane"]}]\n[[engine]]', "mean 'lanes'?"),
        ("[[engine]]", "version = 2\n[[engine]]", "version 2. Upgrade Camshaft"),
        (SMALL, "", "has no [[task]]. Add one"),
    ],
)
def test_a_mistake_is_named(cli, tmp_path, old, new, cause):
    (tmp_path / "ecu.toml").write_text(SMALL.replace(old, new))
    status, out, errors = cli("schedule", "ecu.toml")
    assert (status, out) == (2, "") and "ecu.toml" in errors and cause in errors


def test_a_name_that_the_terminal_cannot_spell(tmp_path):
    (tmp_path / "ecu.toml").write_text(SMALL.replace("lanes", "Spur über"), "utf-8")
    command = [sys.executable, "-m", "camshaft", "schedule", tmp_path / "ecu.toml"]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert done.returncode == 0 and b"Spur \\xfcber" in done.stdout


def test_a_file_as_people_type_it(tmp_path):
    typed = SMALL.replace('"33ms"', '"40 FPS"\ncriticality = "asil b"').replace(
        '"4ms"', '"4000 µs"'
    )
    typed = typed.replace("[[engine]]", '[engine]\npolicy = "EDF"').replace('"npu",', '"npu ",')
    (tmp_path / "ecu.toml").write_text(typed, "utf-8-sig", newline="\r\n")
    (task,) = schedule(plan_ecu(tmp_path / "ecu.toml")).tasks
    assert (task.period_ms, task.response_ms, task.criticality) == (25, 4, "B")


@pytest.mark.parametrize(
    ("period", "stage"),
    [
        ("1us", {"time": "60min"}),
        ("60min", {"time": "1ns"}),
        ("1ns", {"time": "1ns"}),
        ("1ms", {"time": "1ms", "traffic": "1024GiB"}),
    ],
)
def test_extreme_times_end(tmp_path, period, stage):
    other = {
        "name": "b",
        "period": "1ms",
        "jitter": "10min",
        "stages": {"engine": "npu", "time": "1us"},
    }
    stages = [{"engine": "npu", **stage}] * 2
    result = solve(tmp_path, *stages, period=period, others=[other], dram={"bandwidth_gb_s": 1})
    assert not result.schedulable and result.simulated_jobs < 50_000


def test_a_dma_frees_the_engine_of_its_copies(tmp_path):
    stage = {"engine": "npu", "time": "4ms", "input": "6MB", "output": "2MB"}
    copying = {"name": "npu", "copy_gb_s": 2}

    def figures(stage, *engines):
        result = solve(tmp_path, stage, period="10ms", engines=engines)
        return result.tasks[0].response_ms, [engine.utilisation for engine in result.engines]

    assert figures(stage, copying) == (8, [0.8])
    assert figures(stage, copying | {"dma": "dma"}, {"name": "dma"}) == (
        8,
        pytest.approx([0.4, 0.4]),
    )
    assert figures(stage | {"zero_copy": True}, copying) == (4, [0.4])
    assert "no copy is counted for a" in solve(tmp_path, stage).notes[0]


def test_traffic_slows_stages_that_share_the_dram(tmp_path):
    def stage(engine):
        return {"engine": engine, "time": "10ms", "traffic": "150MB"}

    other = {"name": "b", "period": "100ms", "stages": [stage("gpu")]}
    engines = [{"name": "npu"}, {"name": "gpu"}]
    result = solve(
        tmp_path, stage("npu"), engines=engines, others=[other], dram={"bandwidth_gb_s": 20}
    )
    assert [task.response_ms for task in result.tasks] == [15, 15]
    assert "DRAM contention" not in result.left_out


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    build(classifier(folder), "ethos-u55-128", folder / "bundle", calibration=samples(1, 3, 16, 16))
    return folder / "bundle"


@pytest.fixture
def bundle(built, tmp_path):
    return shutil.copytree(built, tmp_path / "bundle")


STAGE = {"engine": "npu", "bundle": "bundle"}


def test_an_estimate_gets_a_margin_and_a_measurement_replaces_it(bundle, tmp_path):
    manifest = store.read_manifest(bundle)
    result = solve(tmp_path, STAGE)
    assert result.tasks[0].response_ms == pytest.approx(1.2 * manifest.latency.ms, abs=1e-6)
    assert "(estimated by the vendor), plus 20% (a default" in result.notes[0]
    result = solve(tmp_path, STAGE, margins={"vendor_estimate": "0%"})
    assert result.tasks[0].response_ms == pytest.approx(manifest.latency.ms, abs=1e-6)

    latency = Latency(ms=5, cycles=None, source="measured", method="")
    taken = {"logs": (), "latency": latency, "max_latency_ms": 6, "span": "call"}
    measured.store(bundle, Measurement(build=measured.build_digest(manifest), **taken))
    (task,) = solve(tmp_path, STAGE).tasks
    assert (task.response_ms, task.stages[0].origin.source) == (6, "measured")
    assert solve(tmp_path, STAGE | {"margin": "50%"}).tasks[0].response_ms == 9


def test_fallbacks_load_the_host(bundle, tmp_path):
    manifest = store.read_manifest(bundle)
    latency = manifest.latency.model_copy(update={"ms": 10, "fallback_ms": 2})
    changed = manifest.model_copy(update={"latency": latency})
    (bundle / store.MANIFEST).write_text(changed.model_dump_json())
    assert "has no 'host'" in solve(tmp_path, STAGE).notes[-1]
    result = solve(tmp_path, STAGE, engines=[{"name": "npu", "host": "cpu"}, {"name": "cpu"}])
    assert [engine.utilisation for engine in result.engines] == pytest.approx([0.12, 0.024])


def test_a_bundle_is_split_at_its_own_layers(bundle, tmp_path):
    manifest = store.read_manifest(bundle)
    whole_ms = 1.2 * manifest.latency.ms
    quick = {
        "name": "b",
        "period": f"{0.97 * whole_ms}ms",
        "stages": {"engine": "npu", "time": "1ns"},
    }
    assert solve(tmp_path, STAGE, others=[quick]).changes[0].kind == "split"
    result = solve(tmp_path, STAGE | {"split": True}, others=[quick])
    (stage,) = result.tasks[0].stages
    assert result.schedulable and len(stage.segments_ms) == 2 and stage.time_ms > whole_ms
    assert stage.origin.split_after[0] in [layer.name for layer in manifest.profile.layers]


def test_the_most_accurate_build_that_fits_is_chosen(bundle, tmp_path):
    manifest = store.read_manifest(bundle)
    common = {"precision": "", "last_step": "", "cycles": None, "sram_bytes": 0, "met": True}
    front = tuple(
        Point(ms=ms, drop=drop, chosen=ms == 10, **common)
        for ms, drop in ((4, 3.0), (6, 1.5), (10, 0.5), (20, 0.1))
    )
    changes = {
        "search": Searched(candidates=4, steps=(), front=front, rejected=(), interrupted=False),
        "latency": manifest.latency.model_copy(update={"ms": 10}),
        "accuracy": manifest.accuracy.model_copy(update={"drop": 0.5, "expected": None}),
    }
    (bundle / store.MANIFEST).write_text(manifest.model_copy(update=changes).model_dump_json())

    def pick(period, **keys):
        result = solve(tmp_path, STAGE | keys, period=period)
        return result.schedulable, result.tasks[0].stages[0].origin.pick

    assert pick("30ms") == pick("13ms", max_drop=5) == (True, None)
    assert pick("30ms", max_drop=5) == (True, 4)
    assert pick("8ms", max_drop=5) == (True, 2)
    assert not pick("5ms", max_drop=2)[0]
    assert "--pick 2" in solve(tmp_path, STAGE, period="8ms").changes[0].text


@pytest.mark.parametrize(("chip", "pair"), [("SA8775P", "npu"), ("orin", "dla")])
def test_a_file_extends_a_chip(tmp_path, chip, pair):
    stages = [{"engine": [f"{pair}0", f"{pair}1"], "time": "20ms"}]
    tasks = [{"name": x, "period": "30Hz", "stages": stages} for x in ("left", "right")]
    own = [{"name": f"{pair}1", "speed": 2}, {"name": "dsp"}]
    planned = plan_ecu(write_ecu(tmp_path, extends=chip, engine=own, task=tasks))
    changed, added, *_ = planned.file.engine
    assert (changed.speed, changed.cpu, added.name) == (2, "core1", "dsp")
    assert planned.bounds.schedulable and planned.system.dram_gb_s
    for tables, cause in [
        ({"extends": chip[:-1]}, "no known chip"),
        ({"extends": chip, "engine": 3}, "engine"),
        ({"extends": chip, "engine": own[:1] * 2}, "2 engines are named"),
    ]:
        with pytest.raises(InputError, match=cause):
            plan_ecu(write_ecu(tmp_path, **tables, task=tasks))
