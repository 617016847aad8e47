"""Measurements attached to a bundle."""

import json
import shutil
from pathlib import Path

import pytest
from pytest import approx

from camshaft import InputError
from camshaft.bundle.attach import measure
from camshaft.bundle.measured import governing, measurements
from camshaft.bundle.names import Names
from camshaft.bundle.store import read_manifest
from camshaft.bundle.verify import verify
from camshaft.flow.report import write_report
from camshaft.report.measurements import by_temperature
from camshaft.results.measurement import MeasuredLayer
from tests.logs import samples as logs
from tests.logs.samples import saved
from tests.models import build, classifier, kernel, samples, save

INPUTS = samples(1, 3, 16, 16, count=4)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    model = classifier(tmp_path_factory.mktemp("built"))
    return build(model, "ethos-u55-128", calibration=INPUTS, max_latency="1ms", max_drop=50).path


@pytest.fixture
def folder(built, tmp_path):
    return Path(shutil.copytree(built, tmp_path / "bundle"))


def latency(folder):
    manifest = read_manifest(folder)
    return (governing(measurements(folder, manifest)) or manifest).latency


def pmu(tmp_path, cycles):
    return saved(tmp_path, f"NPU TOTAL: {cycles} cycles\n", f"{cycles}.log")


def test_a_measurement_takes_the_estimates_place_and_the_bundle_still_verifies(folder, tmp_path):
    manifest = (folder / "manifest.json").read_bytes()
    assert latency(folder).source == "vendor-estimate"
    paths = [saved(tmp_path, logs.PMU), saved(tmp_path, logs.METER, "meter.csv")]
    reading = measure(paths, folder)
    (one,) = reading.attached
    assert (one.temperature_c, one.clock_mhz, one.energy_mj) == (42.5, 500, approx(6 * 0.5))
    assert reading.logs[0].latency_ms == 0.5
    assert (latency(folder).ms, latency(folder).source) == (0.5, "measured")
    assert verify(folder).ok and (folder / "manifest.json").read_bytes() == manifest
    assert measure(paths, folder).attached == (one,)


def test_runs_make_a_table_by_temperature_and_the_slowest_governs(folder, tmp_path):
    wrong = Path(shutil.copytree(folder / "vectors/expected", tmp_path / "hot"))
    (wrong / "output-0.raw").write_bytes(bytes(5))
    paths = [pmu(tmp_path, 300_000), pmu(tmp_path, 250_000)]
    reading = measure(paths, folder, [105, -40], [250, 500], [wrong, folder / "vectors/expected"])
    table = by_temperature(reading.attached)
    rows = [dict(zip(table.header, row, strict=True)) for row in table.rows]
    assert [(row["Temperature"], row["Latency"], row["Outputs"]) for row in rows] == [
        ("-40 C", "0.500 ms", "equal"),
        ("105 C", "1.20 ms", "MISSED at 'logits'"),
    ]
    assert latency(folder).ms == 1.2
    assert "over the latency budget" in reading.missed[0] and "departs" in reading.missed[1]


def test_a_rebuild_keeps_the_files_but_only_the_same_build_uses_them(folder, tmp_path):
    measure([pmu(tmp_path, 250_000)], folder)
    build(classifier(tmp_path), "ethos-u55-128", folder, calibration=INPUTS, max_drop=50)
    assert latency(folder).source == "measured"
    build(tmp_path / "model.onnx", "ethos-u55-256", folder, calibration=INPUTS)
    assert latency(folder).source == "vendor-estimate"
    assert len(list((folder / "measurements").iterdir())) == 1


def test_nothing_is_kept_of_a_failed_or_interrupted_attachment(folder, tmp_path, monkeypatch):
    good = pmu(tmp_path, 1000)
    for other, cause in (("hello", "known formats"), (logs.TRTEXEC, "cannot have run")):
        with pytest.raises(InputError, match=cause):
            measure([good, saved(tmp_path, other)], folder)
    with pytest.raises(InputError, match="--temperature is given 2 times"):
        measure([good], folder, [1, 2])

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        measure([good], folder)
    assert list(folder.glob("measurements/*")) == []


def test_a_damaged_measurement_is_named(folder, tmp_path):
    measure([pmu(tmp_path, 1000)], folder)
    (path,) = (folder / "measurements").iterdir()
    path.write_text("{")
    with pytest.raises(InputError, match=path.name):
        measurements(folder, read_manifest(folder))


def test_fallbacks_that_the_counter_cannot_see_are_not_free(folder, tmp_path):
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["latency"] |= {"fallback_ms": 0.25, "ms": manifest["latency"]["ms"] + 0.25}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (one,) = measure([pmu(tmp_path, 250_000)], folder).attached
    assert (one.latency.ms, one.latency.fallback_ms, one.max_latency_ms) == (0.75, 0.25, 0.75)
    assert "our estimate" in one.latency.method


def test_one_of_hexagons_graphs_is_not_taken_for_the_inference(tmp_path):
    text = """(float[1,3,16,16] x) => (float[1,4,16,16] y) {
        a = Conv(x, w0)
        b = GridSample<mode="bicubic">(a, grid)
        y = Conv(b, w1)
    }"""
    weights = {"w0": kernel(4, 3, 1, 1), "w1": kernel(4, 4, 1, 1)}
    model = save(tmp_path, text, grid=kernel(1, 16, 16, 2), **weights)
    folder = build(model, "sa8775p", calibration=INPUTS).path
    (one,) = measure([saved(tmp_path, logs.QNN_BASIC)], folder).attached
    assert one.latency is None and "runs 2 graphs" in one.notes[-1]
    assert latency(folder).source != "measured"
    assert "ONNX Runtime" in (folder / "vectors/README.md").read_text()


def test_orin_logs_give_layers_clock_and_doubts(tmp_path):
    folder = build(classifier(tmp_path), "orin-dla", calibration=INPUTS).path
    names = ("trtexec-log", "trtexec-profile", "trtexec-layers", "tegrastats")
    (one,) = measure([saved(tmp_path, logs.ALL[name], name) for name in names], folder).attached
    assert (one.latency.ms, one.clock_mhz, one.temperature_c) == (2.5, 1369, 61.5)
    subgraph = one.layers[1]
    assert (subgraph.placement, subgraph.ms) == ("DLA", approx(3.01)) and subgraph.estimate_ms > 0
    assert {"stem", "middle", "deep"} <= set(subgraph.sources) and len(one.notes) == 1

    other = logs.TRTEXEC.replace("1x3x16x16", "8x3x16x16").replace("DlaLayer", "GpuLayer")
    notes = " ".join(measure([saved(tmp_path, other)], folder).measurements[0].notes)
    assert "another model's" in notes and "timed the GPU" in notes


def test_another_models_log_does_not_make_the_report_met(tmp_path):
    folder = build(classifier(tmp_path), "orin-dla", calibration=INPUTS).path
    manifest = json.loads((folder / "manifest.json").read_text())
    unknown = {"name": "max_latency", "limit": 9, "value": 1, "met": False, "doubts": ["Unknown."]}
    (folder / "manifest.json").write_text(
        json.dumps(manifest | {"met": False, "budgets": [unknown]})
    )
    for shape, met in (("8x3x16x16", False), ("1x3x16x16", True)):
        measure([saved(tmp_path, logs.TRTEXEC.replace("1x3x16x16", shape))], folder)
        assert ("very budget is met" in write_report(folder).read_text()) == met


def test_energy_counts_only_the_power_during_the_timed_runs(tmp_path):
    paths = [saved(tmp_path, logs.TRTEXEC), saved(tmp_path, logs.TEGRASTATS, "tegrastats.log")]
    reading = measure(paths)
    (one,) = reading.measurements
    assert (reading.logs[1].mean_power_w, one.mean_power_w, one.temperature_c) == (6, 12, 61.5)
    assert one.energy_mj == approx(12e3 / 500)  # by the rate, as queries overlap

    saved(tmp_path, logs.TEGRASTATS.replace("02-03", "02-04"), "tegrastats.log")
    (one,) = measure(paths).measurements
    assert one.energy_mj == approx(6e3 / 500) and "all of it counts" in one.notes[0]


def test_logs_pair_up_in_the_order_of_each_format(tmp_path):
    hot = saved(tmp_path, logs.METER.replace("42.5", "85"), "hot.csv")
    cold = saved(tmp_path, logs.METER, "cold.csv")
    timings = [pmu(tmp_path, 1000), pmu(tmp_path, 2000)]

    def runs(*paths):
        found = measure(paths, clocks_mhz=[1]).measurements
        return [(one.latency and one.latency.ms, one.temperature_c) for one in found]

    assert runs(*timings, cold, hot) == [(1, 42.5), (2, 85)]
    assert runs(*timings, hot) == [(1, 85), (2, 85)]
    assert runs(timings[0], cold, hot) == [(1, None), (None, 42.5), (None, 85)]
    assert runs(timings[0], saved(tmp_path, logs.TIMES), hot) == [(1, None), (3, None), (None, 85)]


@pytest.mark.parametrize(
    ("name", "sources"),
    [
        ("stem:Conv_token_1_2", ("stem", "a")),
        ("middle_Relu", ("middle", "b")),
        ("w0 + stem + PWN(PWN(Sigmoid_9), middle.1)", ("stem", "a", "middle", "b")),
        ("{ForeignNode[stem + w0...deep]}", ("stem", "a", "middle", "b", "deep", "c")),
        ("Reformatting CopyNode for Input Tensor 0 to stem + middle", ()),
        ("stem from nvm", ()),
        ("stemless", ()),
    ],
)
def test_a_runtimes_names_lead_back_to_the_source(built, name, sources):
    (layer,) = Names(read_manifest(built)).mapped([MeasuredLayer(name=name)])
    assert layer.sources == sources


def test_an_estimate_stands_beside_one_row_only(built):
    manifest = read_manifest(built)
    rows = [MeasuredLayer(name="stem:Conv", ms=2), MeasuredLayer(name="stem:Transpose", ms=1)]
    mapped = Names(manifest).mapped(rows)
    assert [row.estimate_ms for row in mapped] == [manifest.profile.layers[0].ms, None]


def test_a_report_for_each_npu_operator_is_summed_by_inference(tmp_path):
    text = """(float[1,3,16,16] x) => (float[1,4,16,16] y) {
        a = Conv(x, w0)
        b = Hardmax(a)
        y = Conv(b, w1)
    }"""
    weights = {"w0": kernel(4, 3, 1, 1), "w1": kernel(4, 4, 1, 1)}
    model = save(tmp_path, text, **weights)
    folder = build(model, "ethos-u55-128", calibration=INPUTS).path

    def cycles(form, *counts):
        (log,) = measure([saved(tmp_path, "".join(map(form.format, counts)))], folder).logs
        return log.cycles, log.max_cycles, log.samples

    zephyr, bare = "Ethos-U PMU report:\nethosu_pmu_cycle_cntr : {}\n", "NPU TOTAL: {} cycles\n"
    assert cycles(zephyr, 15_000, 180_000) == cycles(bare, 15_000, 180_000) == (195_000, 195_000, 1)
    assert cycles(zephyr, 180, 15, 180, 15, 200) == (195, 215, 2)
    assert cycles(bare, 195) == (195, 195, 1)
    assert cycles(f"Profile for Inference:\n{bare}", 195, 195) == (195, 195, 2)
    with pytest.raises(InputError, match="1 of the model's 2 NPU operators"):
        cycles(zephyr, 15_000)
