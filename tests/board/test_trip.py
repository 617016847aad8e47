"""`verify --board` and `bench --board`, from a bundle to what `schedule` and `compare` use."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from camshaft.bundle import measured
from camshaft.bundle.store import read_manifest
from camshaft.deployment.project import deploy
from tests.board.boards import SPOILING, adb_board, local_board, script, write_board
from tests.logs.samples import PROGRAM
from tests.models import build, classifier, samples
from tests.needs import need


def built(folder, target="cpu", **options):
    calibration = samples(1, 3, 16, 16)
    return build(classifier(folder), target, calibration=calibration, max_drop=5, **options).path


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return built(tmp_path_factory.mktemp("built"))


@pytest.fixture
def bundle(original, tmp_path):
    return shutil.copytree(original, tmp_path / "bundle")


@pytest.fixture(scope="module")
def project(original):
    return deploy(original, original.with_name("project"))


@pytest.fixture
def deploy_by_copy(project, monkeypatch):
    def copied(_, output, **options):
        return replace(project, path=shutil.copytree(project.path, output), program=output / "run")

    monkeypatch.setattr("camshaft.board.trip.deploy", copied)
    return copied


quickly = pytest.mark.usefixtures("deploy_by_copy")


def attached(bundle):
    return measured.measurements(bundle, read_manifest(bundle))


def test_a_round_trip_by_ssh_gives_a_schedule_its_worst_time(cli, ssh, bundle, tmp_path):
    (tmp_path / "sensor").write_text("71500\n")
    board = write_board(tmp_path, ssh=ssh, temperatures=[tmp_path / "sensor"])
    status, out, errors = cli("verify", bundle, "--board", board)
    assert status == 0, errors
    assert "the board's outputs are equal" in out and "Stages on the board" in out
    (run,) = attached(bundle)
    assert run.outputs.equal and run.temperature_c == 71.5 and run.samples >= 50
    assert [x.name for x in run.stages] == ["input 0", "range check", "part 0", "output 0"]
    assert 0 < run.latency.ms <= run.p99_latency_ms <= run.max_latency_ms
    assert measured.is_timed(read_manifest(bundle), [run])
    assert "Stages on the board" in (bundle / "report.html").read_text()
    assert not list((tmp_path / "remote").iterdir())

    stage = '{ engine = "cpu", bundle = "bundle" }'
    task = f'{{ name = "t", period = "10min", stages = [{stage}] }}'
    Path("ecu.toml").write_text(f'engine = [{{ name = "cpu" }}]\ntask = [{task}]')
    assert "the longest measured at 72 °C" in " ".join(cli("schedule", "ecu.toml")[1].split())
    assert "measured on a board at 72 °C" in cli("compare", bundle, bundle, "--json")[1].replace(
        "\\u00b0", "°"
    )


@quickly
def test_a_board_whose_outputs_are_wrong_fails(cli, bundle, tmp_path):
    board = adb_board(tmp_path, launcher=[script(tmp_path / "spoil", SPOILING)])
    status, out, _ = cli("bench", bundle, "--board", board, "--runs", 7, "--json")
    timings = json.loads(out)
    assert status == 1 and "'logits'" in timings["board"]["outputs"]["problems"][0]
    assert timings["inference"]["method"] == "the median of 7 runs on board.toml"
    assert timings["preprocess"]["method"] == "input 0, range check, on board.toml"
    assert not attached(bundle)[0].outputs.ok


@quickly
def test_a_flashed_board_is_flashed_once_and_started_with_the_arguments(cli, bundle, tmp_path):
    script(tmp_path / "flash", 'echo >> flashed; cp -R "$1" firmware')
    script(tmp_path / "debugger", "echo Connected.; firmware/run $1; echo Halted.")
    commands = {"flash": "./flash {project}", "start": "./debugger {arguments}"}
    board = write_board(tmp_path, commands=commands, folder=None)
    assert cli("verify", bundle, "--board", board)[0] == 0
    assert (tmp_path / "flashed").read_text() == "\n"
    assert attached(bundle)[0].outputs.equal


def test_an_emulators_outputs_are_checked_and_its_time_is_not_kept(cli, tmp_path):
    need(shutil.which("qemu-aarch64"), "needs qemu-user")
    bundle = built(tmp_path, "cpu-aarch64")
    keys = {"machine": "aarch64", "launcher": "qemu-aarch64 -cpu max", "emulated": None}
    status, out, errors = cli("verify", bundle, "--board", local_board(tmp_path, **keys))
    assert status == 0, errors
    assert "the emulator's outputs are equal" in out and "runs qemu-aarch64" in out
    assert not (bundle / "measurements").exists()
    status, _, errors = cli("bench", bundle, "--board", tmp_path / "board.toml")
    assert status == 2 and "no board's time" in errors


def test_a_log_by_hand_counts_only_if_it_is_a_boards_and_this_bundles(cli, bundle):
    Path("run.json").write_text(PROGRAM.replace("null", '"a stand-in"'))
    status, _, errors = cli("measure", "run.json", "--bundle", bundle)
    assert status == 2 and "is from an emulator" in errors and not attached(bundle)
    Path("run.json").write_text(PROGRAM.replace('"target": "cpu"', '"target": "orin-dla"'))
    assert "Is it another bundle's?" in " ".join(
        cli("measure", "run.json", "--bundle", bundle)[1].split()
    )
    assert not measured.is_timed(read_manifest(bundle), attached(bundle))


@quickly
def test_nothing_reaches_the_board_until_the_signature_holds(cli, bundle, tmp_path):
    board = local_board(tmp_path, commands={"run": ["sh", "-c", "touch reached", "{command}"]})
    cli("keygen", "key.pem")
    cli("sign", bundle, "--key", "key.pem")
    (bundle / "added.c").write_text("")
    assert cli("verify", bundle, "--key", "key.pub.pem", "--board", board)[0] == 1
    assert cli("bench", bundle, "--key", "key.pub.pem", "--board", board)[0] == 2
    assert not (tmp_path / "reached").exists()
    (bundle / "added.c").unlink()
    assert cli("verify", bundle, "--key", "key.pub.pem", "--board", local_board(tmp_path))[0] == 0
    assert len(attached(bundle)) == 1


def test_a_project_that_cannot_be_built_here_is_built_on_the_board(
    cli, bundle, deploy_by_copy, tmp_path, monkeypatch
):
    def unbuilt(*arguments, **options):
        made = deploy_by_copy(*arguments, **options)
        made.program.rename(tmp_path / "linked")
        (made.path / "data/engine").mkdir(parents=True)
        script(made.path / "data/engine/build.sh", "touch engine")
        return replace(made, program=None)

    monkeypatch.setattr("camshaft.board.trip.deploy", unbuilt)
    making = f"mkdir -p build && ls engine CMakeLists.txt && cp '{tmp_path}/linked' build/run"
    script(tmp_path / "cmake", making)
    board = local_board(tmp_path, environment={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert cli("verify", bundle, "--board", board)[0] == 0


@quickly
def test_a_missing_library_is_named_with_the_remedy(cli, bundle, tmp_path):
    said = "./run: error while loading shared libraries: libvendor.so: cannot open it"
    board = local_board(tmp_path, launcher=["sh", "-c", f"echo '{said}' >&2; exit 127"])
    status, _, errors = cli("verify", bundle, "--board", board)
    assert status == 2 and "libvendor.so" in errors and "LD_LIBRARY_PATH" in errors
    assert not attached(bundle) and not list((tmp_path / "remote").iterdir())
