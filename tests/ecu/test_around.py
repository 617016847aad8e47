"""A plan holds all that the executive runs around a bundle's inference."""

import shutil

import pytest
from pytest import approx

from camshaft import InputError
from camshaft.bundle import measured
from camshaft.data.saturation import WATCHED
from camshaft.ecu.executive.models import Models
from camshaft.ecu.executive.project import deploy_ecu
from camshaft.ecu.executive.routes import route
from camshaft.ecu.schedule import plan_ecu, schedule
from camshaft.results.measurement import Measurement, StageTime
from tests.ecu.systems import write_ecu
from tests.ecu.test_wcet import edit
from tests.models import build, classifier, kernel, samples, save

IMAGES = samples(1, 3, 16, 16, count=2)
MEMORY = """(float[1,3,16,16] x, float[1,3,16,16] state) => (float[1,3,16,16] next) {
    both = Add(x, state)  stem = Conv(both, w0)  next = Conv(stem, w1) }"""
SERVED, ALONE = [{"name": "npu", "cpu": "core"}, {"name": "core"}], [{"name": "npu"}]


@pytest.fixture(scope="module")
def decoded(tmp_path_factory):
    model, options = classifier(tmp_path_factory.mktemp("decoded")), {"kind": "classification"}
    return build(model, "orin-dla", calibration=IMAGES, postprocess=options)


def plan(folder, bundle, engines=SERVED, count=1, placed=(("engine", "npu"),), **limits):
    stages = [{"name": "net", "bundle": str(bundle), **dict(placed)}] * count
    task = {"name": "a", "period": "100ms", "stages": stages, **limits}
    return plan_ecu(write_ecu(folder, engine=engines, task=task, dram={"bandwidth_gb_s": 50}))


def times_ms(planned):
    return [x.time_ns / 1e6 for x in planned.system.tasks[0].stages]


def test_the_conversion_of_an_input_takes_what_the_cores_rates_say(decoded, tmp_path):
    core, (port,) = decoded._backend.target.core, decoded._record.io.inputs
    cycles = (4 * IMAGES[0].size + 8 * WATCHED) / core.elements_per_cycle  # and its range check
    moved_bytes = 4 * IMAGES[0].size + port.layout.elements
    wanted_ms = cycles / core.clock_mhz / 1e3 + moved_bytes / core.bandwidth_gb_s / 1e6
    first, _, last = plan(tmp_path, decoded.path).system.tasks[0].stages
    assert first.time_ns == approx(1.5e6 * wanted_ms, abs=1)
    assert first.dram_gb_s == approx(moved_bytes / wanted_ms / 1e6, 1e-3)
    assert [(x.name, x.engine) for x in (first, last)] == [
        ("net preprocess", "core"),
        ("net decode", "core"),
    ]


@pytest.mark.parametrize("engines", [SERVED, ALONE], ids=["on a core", "on the engine"])
def test_a_deadline_that_only_the_inference_meets_is_missed(decoded, tmp_path, engines):
    before, inference, after = times_ms(plan(tmp_path, decoded.path))
    assert not plan(tmp_path, decoded.path, engines, deadline=f"{inference}ms").bounds.schedulable
    planned, models = plan(tmp_path, decoded.path, engines), Models("ecu", "aarch64")
    assert schedule(planned).tasks[0].response_ms == approx(before + inference + after)
    works = route("a", planned.outcome.plan.ways, models, set()).works
    assert [x.stage for x in works] == [*planned.system.tasks[0].stages]
    steps = [n for x in works for segment in x.steps for n in segment]
    assert steps == list(range(len(models.built[0].pipeline.stages)))


def test_a_core_pays_its_switch_for_each_of_those_stages(decoded, tmp_path):
    slow = [SERVED[0], {"name": "core", "switch": "1ms"}]
    first, second = (
        plan(tmp_path, decoded.path, x).bounds.response_ns("a") for x in (SERVED, slow)
    )
    assert second - first == 2_000_000


def test_deploy_has_the_very_bound_and_verdict_of_schedule(decoded, tmp_path):
    bound_ns = plan(tmp_path, decoded.path).bounds.response_ns("a")
    path = plan(tmp_path, decoded.path, deadline=f"{bound_ns}ns").path
    deployed = deploy_ecu(path, tmp_path / "out", machine="aarch64")
    assert deployed.schedulable and not any(x.stand_in for x in deployed.stages)
    assert f", {bound_ns}, {bound_ns}}}" in (deployed.path / "src/ecu_plan.c").read_text()


def test_outputs_beside_a_decoder_are_converted_only_for_a_later_model(decoded, tmp_path):
    alone, both = (times_ms(plan(tmp_path, decoded.path, count=count)) for count in (1, 2))
    assert both[3:] == alone and both[2] > alone[2]


def test_a_boards_longest_times_replace_the_estimates(decoded, tmp_path):
    bundle = shutil.copytree(decoded.path, tmp_path / "bundle")
    longest_ms = {"input 0": 3, "range check": 1, "decode": 2, "output 0": 50}
    stages = tuple(StageTime(name=x, ms=0.1, p99_ms=0.2, max_ms=y) for x, y in longest_ms.items())
    digest = measured.build_digest(decoded._record)
    measured.store(bundle, Measurement(build=digest, logs=(), stages=stages))
    assert times_ms(plan(tmp_path, bundle))[::2] == [4, 2]


def test_a_state_is_fed_back_before_the_next_frame_needs_it(tmp_path):
    model = save(tmp_path, MEMORY, w0=kernel(8, 3, 1, 1), w1=kernel(3, 8, 1, 1))
    fed = {"calibration": [{"x": x} for x in IMAGES], "state": {"state": "next"}}
    bundle = build(model, "orin-dla", **fed).path
    apart = times_ms(plan(tmp_path, bundle))
    assert len(apart) == 3
    assert times_ms(plan(tmp_path, bundle, deadline="200ms")) == approx([sum(apart)])
    with pytest.raises(InputError, match="needs the state of the last"):
        plan(tmp_path, bundle, placed={"across": ["npu", "core"]}, deadline="200ms")
    edit(bundle, state=None, origin={"recipe": "[state]\nstate = 'next'"})  # as format 1 has it
    assert times_ms(plan(tmp_path, bundle, deadline="200ms")) == approx([sum(apart)])
