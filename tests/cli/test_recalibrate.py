"""A board's measurements refit its target file."""

import json
import shutil

import pytest

from camshaft.bundle import measured
from camshaft.bundle.store import read_manifest
from camshaft.results.measurement import Measurement
from camshaft.targets import load_target
from tests.logs import samples as logs
from tests.models import build, kernel, samples, save

NPU = """\
backend = "generic"  # our own
sram = "2MiB"

[engine]
clock_mhz = 1000
array = { inputs = 16, outputs = 16 }
elements_per_cycle = 64
bandwidth_gb_s = 12.8  # LPDDR4
error_band = [0.9, 1.1]
"""


def built(folder, channels, side, target):
    folder.mkdir(exist_ok=True)
    shape = 1, channels, side, side
    ports = f"float[{','.join(map(str, shape))}]"
    text = f"({ports} x) => ({ports} y) {{ y = Conv<pads=[1,1,1,1]>(x, w) }}"
    model = save(folder, text, w=kernel(channels, channels, 3, 3))
    build(model, target, calibration=samples(*shape, count=2))
    return folder / "bundle"


def attach(bundle, ratio, **fields):
    manifest = read_manifest(bundle)
    latency = manifest.latency.model_copy(update={"ms": ratio * manifest.latency.ms})
    fields = {"logs": (), "span": "call", "latency": latency} | fields
    measured.store(bundle, Measurement(build=measured.build_digest(manifest), **fields))
    return latency.ms


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")
    (folder / "npu.toml").write_text(NPU)
    for name, size in {"a": (16, 16), "b": (32, 24), "c": (48, 8)}.items():
        built(folder / name, *size, folder / "npu.toml")
    return folder


@pytest.fixture
def bundles(originals, cli, tmp_path):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    return [tmp_path / name / "bundle" for name in "abc"]


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_new_build_is_estimated_as_the_board_runs(cli, bundles, tmp_path, mark, newline):
    (path := tmp_path / "npu.toml").write_bytes((mark + NPU.replace("\n", newline)).encode())
    *_, unseen_ms = [attach(bundle, 2.5) for bundle in bundles]
    status, out, _ = cli("recalibrate", path, *bundles[:2])
    assert status == 0 and "-60%" in out
    again = read_manifest(built(tmp_path / "again", 48, 8, path)).latency
    assert again.ms == pytest.approx(unseen_ms, rel=0.01) and again.band_ms is None
    text = path.read_bytes().decode()
    assert text.startswith(f'{mark}backend = "generic"  # our own{newline}') and "# LPDDR4" in text
    assert text.count("\n") == text.count(newline)
    cli("recalibrate", path, *bundles[:2])
    assert load_target(path).engine.bandwidth_gb_s == pytest.approx(12.8 / 2.5, rel=0.01)


def test_enough_models_give_a_band_of_their_unseen_errors(cli, bundles, monkeypatch):
    monkeypatch.setattr("camshaft.flow.recalibrate.LEAST_FOR_BAND", 3)
    for bundle, ratio in zip(bundles, (2, 2.4, 1.7), strict=True):
        attach(bundle, ratio)
    found = json.loads(cli("recalibrate", "npu.toml", *bundles, "--json")[1])
    ratios = [x["measured_ms"] / x["left_out_ms"] for x in found["bundles"]]
    low, high = load_target("npu.toml").engine.error_band
    assert low <= min(ratios) < 1 < max(ratios) <= high
    assert high - low < max(ratios) - min(ratios) + 0.02


def test_a_compilers_figure_is_scaled_to_the_board(cli, tmp_path):
    bundle = built(tmp_path / "a", 16, 16, "ethos-u55-128")
    assert cli("measure", logs.saved(tmp_path, logs.PMU), "--bundle", bundle)[0] == 0
    (one,) = measured.measurements(bundle, read_manifest(bundle))
    assert cli("recalibrate", "board.toml", bundle)[0] == 0
    rebuilt = built(tmp_path / "b", 16, 16, tmp_path / "board.toml")
    latency = read_manifest(rebuilt).latency
    assert latency.ms == pytest.approx(one.latency.ms, rel=0.01) and "this board" in latency.method
    profile = json.loads(cli("profile", "a/model.onnx", "-t", "board.toml", "--json")[1])
    assert profile["latency"]["ms"] == pytest.approx(one.latency.ms, rel=0.02)
    assert cli("measure", "board.log", "--bundle", rebuilt)[0] == 0
    assert measured.measurements(rebuilt, read_manifest(rebuilt))[0].clock_mhz == 500


@pytest.mark.parametrize(
    ("file", "fields", "cause"),
    [
        ("npu.toml", None, "no measured time"),
        ("npu.toml", {"span": "layers"}, "no measured time"),
        ("npu.toml", {"clock_mhz": 600}, "measured at 600 MHz"),
        ("other.toml", {}, "whose engine is not that of other"),
        ("new.toml", {}, "Name the file of the target 'npu'"),
        ("sa8775p", {}, "no target file"),
    ],
)
def test_what_cannot_be_fitted_leaves_the_file_alone(cli, bundles, tmp_path, file, fields, cause):
    (tmp_path / "other.toml").write_text('extends = "orin-dla"')
    if fields is not None:
        attach(bundles[0], 2, **fields)
    status, _, errors = cli("recalibrate", file, bundles[0])
    assert status == 2 and cause in " ".join(errors.split())
    assert (tmp_path / "npu.toml").read_text() == NPU and not (tmp_path / "new.toml").exists()
