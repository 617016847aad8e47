"""`camshaft deploy`: what it refuses, what it warns of, and what it keeps."""

import json
import shutil
from pathlib import Path

import numpy as np

import camshaft
from tests.deployment.projects import as_bytes, frames, outputs_of, played, raw_files, run
from tests.models import build, kernel, samples, save

ROOT = Path(__file__).parents[2]


def edited(bundle, folder, **values):
    shutil.copytree(bundle.path, folder)
    (folder / "manifest.json").write_text(json.dumps({**bundle.manifest, **values}))
    return folder


def test_the_command_names_the_inputs_and_warns_of_a_verdict(cli, tracker, caplog):
    budgets = [{**tracker.manifest["budgets"][0], "met": False, "doubts": []}]
    edited(tracker, Path("missed"), met=False, budgets=budgets)
    status, out, _ = cli("deploy", "missed", "-o", "out")
    assert status == 0 and "out/run input-0.raw input-1.raw" in out and "\x1b[2J" not in out
    assert "verdict is 'missed': its budget max_drop is missed" in caplog.text
    assert Path("out/include/net_2_tracker_model.h").is_file()
    result, _ = outputs_of("out/run", Path(), frames(1)[0].values())
    assert result["verdict"] == "missed"
    status, out, _ = cli("deploy", "missed", "-o", "out", "--json")
    assert status == 0 and json.loads(out)["program"] == "out/run"


def test_bad_input_is_refused_and_nothing_is_written(cli, tracker, caplog):
    edited(tracker, Path("unsound"), met=False, sound=False)
    (edited(tracker, Path("damaged")) / "core/model.bin").write_bytes(b"")
    Path("mine").mkdir()
    Path("mine/notes").write_text("")
    for arguments, words in [
        (["unsound", "-o", "out"], "failed its check"),
        (["damaged", "-o", "out"], "core/model.bin has changed"),
        (["mine", "-o", "out"], "not a bundle"),
        ([tracker.path, "-o", "mine"], "neither an empty folder nor a deployed project"),
        ([tracker.path, "-o", "mine/notes"], "neither an empty folder"),
        ([tracker.path, "-o", tracker.path], "neither an empty folder"),
        ([tracker.path, "-o", "out", "--name", "a;b"], "cannot start C names"),
        ([tracker.path, "-o", "out", "--machine", "arm64"], "aarch64"),
    ]:
        status, _, errors = cli("deploy", *arguments)
        assert status == 2 and words in errors
    assert not Path("out").exists()
    assert camshaft.deploy("unsound", "out", name="track", force=True).program.is_file()
    assert "failed its check" in caplog.text


def test_deploying_again_keeps_the_users_work_and_drops_only_its_own(tracker, project, tmp_path):
    folder = Path(shutil.copytree(project.path, tmp_path / "out"))
    (folder / "example/run.c").write_text("mine")
    (folder / "stages/track_input_0.c").write_text("mine too")
    (folder / "notes.txt").write_text("and mine")
    unchanged = (folder / "src/camshaft.c").stat().st_mtime_ns
    camshaft.deploy(tracker.path, folder, name="other")
    assert (folder / "example/run.c.kept").read_text() == "mine"
    assert [path.name for path in folder.rglob("track*")] == ["track_input_0.c"]
    assert (folder / "notes.txt").exists()
    assert (folder / "src/camshaft.c").stat().st_mtime_ns == unchanged


def test_an_older_bundle_has_its_state_in_its_recipe(tracker, tmp_path):
    origin = {**tracker.manifest["origin"], "recipe": '[state]\nstate = "next"'}
    older = edited(tracker, tmp_path / "older", state=None, core=None, origin=origin)
    project, (frame,) = camshaft.deploy(older, tmp_path / "out", name="track"), frames(1, seed=80)
    _, outputs = outputs_of(project.program, tmp_path, frame.values(), "--repeat", 3)
    assert outputs == as_bytes(played(tracker, [frame] * 3)[-1])


def test_your_own_npu_gets_a_driver_to_fill_in(tmp_path):
    text = """(float[1,3,8,8] x) => (float[1,4,8,8] y) {
        first = Conv<pads=[1,1,1,1]>(x, w0)
        waves = Sin(first)
        y = Conv(waves, w1)
    }"""
    model = save(tmp_path, text, w0=kernel(4, 3, 3, 3), w1=kernel(4, 4, 1, 1))
    target = tmp_path / "npu.toml"
    target.write_text((ROOT / "examples/my_npu.toml").read_text() + 'operators = ["Conv"]')
    bundle = build(model, target, calibration=samples(1, 3, 8, 8), max_drop=50)
    assert [part["on_host"] for part in bundle.manifest["parts"]] == [False, True, False]
    project = camshaft.deploy(bundle.path, tmp_path / "out", name="net")
    assert len([note for note in project.notes if "is yours to write" in note]) == 2
    files = raw_files(tmp_path, samples(1, 3, 8, 8, count=1))
    assert "user/net_part_0.c" in run(project.program, *files, status=1)[1]

    # These drivers copy bytes, so what comes out is the host part's work.
    _, host, last = bundle.manifest["parts"]
    for number, value in [(0, "i"), (2, "((const char *)call->inputs[0])[i]")]:
        driver = project.path / f"user/net_part_{number}.c"
        loop = f"for (int i = 0; i < 256; i++) ((char *)call->outputs[0])[i] = {value};"
        filled = driver.read_text().replace("(void)call;", loop, 1)
        driver.write_text(filled.replace("CAMSHAFT_NOT_WRITTEN", "0"))
    project = camshaft.deploy(bundle.path, project.path, name="net")
    assert not any("yours" in note for note in project.notes)
    assert not list(project.path.rglob("*.kept"))
    _, (found,) = outputs_of(project.program, tmp_path, [np.zeros(192, np.int8)], "--ports")
    (x,), (y,) = host["inputs"], last["inputs"]
    real = np.sin((np.arange(256).astype(np.int8) - float(x["zero_point"])) * x["scale"])
    wanted = np.clip(real / y["scale"] + y["zero_point"], -128, 127)
    assert np.abs(np.frombuffer(found, np.int8) - wanted).max() < 0.51
