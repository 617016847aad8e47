"""A schedule rests on the worst that is known of a bundle."""

import json
import shutil

import pytest
from pytest import approx

from camshaft import InputError
from camshaft.bundle.attach import measure
from camshaft.ecu.schedule import plan_ecu, schedule, with_table
from tests.ecu.systems import write_ecu
from tests.logs.samples import TRTEXEC, saved
from tests.models import build, classifier, samples

STAGE = {"engine": "npu", "bundle": "bundle"}
INPUTS = samples(1, 3, 16, 16, count=4)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(classifier(tmp_path_factory.mktemp("built")), "orin-dla", calibration=INPUTS).path


@pytest.fixture
def bundle(built, tmp_path):
    return shutil.copytree(built, tmp_path / "bundle")


def edit(bundle, **changes):
    manifest = json.loads((bundle / "manifest.json").read_text())
    for key, value in changes.items():
        manifest[key] = manifest[key] | value if isinstance(value, dict) else value
    (bundle / "manifest.json").write_text(json.dumps(manifest))


def times(bundle, *latencies_ms):
    return saved(bundle.parent, json.dumps([{"latencyMs": ms} for ms in latencies_ms]), "t.json")


def profile(bundle, ms):
    return saved(bundle.parent, json.dumps([{"count": 9}, {"name": "a", "averageMs": ms}]), "p")


def plan(bundle, stage=STAGE, others=(), engines=({"name": "npu"},), **tables):
    tasks = [{"name": "a", "period": "100ms", "stages": [stage]}, *others]
    return plan_ecu(write_ecu(bundle.parent, engine=list(engines), task=tasks, **tables))


def response_ms(*given, **named):
    """Less the conversions around the inference."""
    planned = plan(*given, **named)
    timing, whole_ms = planned.outcome.plan.ways[0].timing, schedule(planned).tasks[0].response_ms
    around_ns = sum(x.time_ns for x in (timing.before, timing.after) if x)
    return whole_ms and round(whole_ms - around_ns / 1e6, 6)


def test_no_calmer_run_hides_a_long_call(bundle):
    measure([times(bundle, 4, 4, 40)], bundle)
    measure([times(bundle, 5, 5, 5)], bundle)
    assert response_ms(bundle) == 40


def test_a_profile_counts_and_has_a_margin_unless_its_run_has_a_longest_call(bundle):
    measure([times(bundle, 5), profile(bundle, 8)], bundle, [25])
    assert response_ms(bundle) == 8
    measure([profile(bundle, 25)], bundle, [105])
    assert response_ms(bundle) == 30 and "at 105 °C" in schedule(plan(bundle)).notes[0]


def test_the_longest_of_several_means_is_no_longest_call(bundle):
    line = "[I] Average on 10 runs - GPU latency: 1 ms - Host latency: {} ms (enqueue 1 ms)\n"
    text = "&&&& RUNNING TensorRT.trtexec\n" + "".join(map(line.format, (4, 5, 10)))
    measure([saved(bundle.parent, text)], bundle)
    assert response_ms(bundle) == approx(12)


def test_a_slower_measurement_of_an_earlier_build_is_named(bundle):
    measure([times(bundle, 20)], bundle)
    edit(bundle, compiler={"options": ["other"]})
    assert "earlier build was measured at 20.0 ms" in schedule(plan(bundle)).notes[1]
    measure([times(bundle, 21)], bundle)
    assert "earlier build" not in " ".join(schedule(plan(bundle)).notes)


def test_a_cpu_build_has_a_tail_and_a_bare_median_is_doubled(tmp_path):
    built = build(classifier(tmp_path), calibration=INPUTS)
    latency = built.manifest["latency"]
    assert latency["max_ms"] >= latency["ms"]
    edit(built.path, latency={"ms": 2, "max_ms": 5})
    assert response_ms(built.path) == approx(6)
    edit(built.path, latency={"max_ms": None})
    assert response_ms(built.path) == response_ms(built.path, margins={"measured": "0%"}) == 4
    assert response_ms(built.path, STAGE | {"margin": "50%"}) == 3


@pytest.mark.parametrize(("preemptive", "bounded"), [(False, "c"), (True, "bc")])
def test_unknown_time_meets_no_deadline_and_nor_does_what_waits_for_it(bundle, preemptive, bounded):
    edit(bundle, latency={"uncosted": 2})
    others = [
        {"name": name, "period": "10ms", "priority": 1, "stages": {"engine": on, "time": "1ms"}}
        for name, on in (("b", "npu"), ("c", "cpu"))
    ]
    engines = [{"name": "npu", "preemptive": preemptive}, {"name": "cpu"}]
    planned = plan(bundle, others=others, engines=engines)
    result = with_table(schedule(planned), planned, bundle.parent)
    assert not result.schedulable and not result.table and "2 of its kernels" in result.binds[0]
    assert "".join(task.name for task in result.tasks if task.response_ms) == bounded
    assert [change.kind for change in result.changes] == ["drop"]


def test_a_measurement_or_another_way_takes_the_place_of_unknown_time(bundle):
    edit(bundle, latency={"uncosted": 1})
    assert response_ms(bundle, {"either": [STAGE, {"engine": "npu", "time": "50ms"}]}) == 50
    measure([times(bundle, 7)], bundle)
    assert response_ms(bundle) == 7


@pytest.mark.parametrize(
    ("point", "fits"), [({}, True), ({"uncosted": 1}, False), ({"drop_bound": 3}, False)]
)
def test_another_build_is_chosen_by_its_bound_and_only_if_its_time_is_known(bundle, point, fits):
    common = {"precision": "", "last_step": "", "cycles": None, "sram_bytes": 0, "met": True}
    front = [common | {"ms": 5, "drop": 0, "drop_bound": 1, "chosen": False} | point]
    search = {"candidates": 1, "steps": [], "front": front, "rejected": [], "interrupted": False}
    edit(bundle, latency={"ms": 200, "band_ms": None}, accuracy={"drop": 0, "expected": None})
    manifest = json.loads((bundle / "manifest.json").read_text())
    (bundle / "manifest.json").write_text(json.dumps(manifest | {"search": search}))
    assert schedule(plan(bundle, STAGE | {"max_drop": 2})).schedulable == fits


@pytest.mark.parametrize("change", [("1x3x16x16", "1x3x8x8"), ("DlaLayer", "GpuLayer")])
def test_a_log_of_another_model_or_engine_displaces_no_estimate(bundle, change):
    edit(bundle, latency={"ms": 40, "band_ms": None})
    measure([saved(bundle.parent, TRTEXEC.replace(*change))], bundle)
    assert response_ms(bundle) == 60
    edit(bundle, latency={"uncosted": 1})
    assert response_ms(bundle) is None
    measure([saved(bundle.parent, TRTEXEC)], bundle)
    assert response_ms(bundle) < 10


def test_an_unsound_bundle_has_no_bound_and_a_damaged_one_is_refused(bundle):
    edit(bundle, sound=False, met=False)
    assert response_ms(bundle) is None
    (bundle / "model.onnx").write_text("cut")
    with pytest.raises(InputError, match=r"model\.onnx has changed"):
        plan(bundle)
