"""`optimize --board`: the board's times choose, and a board that fails costs little."""

import json
import platform
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from camshaft import InputError
from camshaft.backends.cpu import backend as cpu
from camshaft.backends.ethosu import EthosU
from camshaft.board import read_board
from camshaft.board.program import Program
from camshaft.board.race import ROUNDS, race
from camshaft.board.trip import reach, vectors_of
from camshaft.bundle import measured
from camshaft.codegen import PORTABLE, host_isas
from camshaft.deployment.project import deploy
from camshaft.flow import optimize as flow
from camshaft.flow.explore import measuring
from tests.board.boards import SPOILING, local_board, script, write_board
from tests.board.sshd import free_port
from tests.data.camera.scenes import scene
from tests.flow.test_search import SHORTCUT
from tests.models import build, classifier, kernel, samples, save
from tests.needs import need

INPUTS = samples(1, 3, 16, 16)


def test_the_truly_faster_build_wins_where_the_estimate_favours_the_other(
    cli, ssh, tmp_path, monkeypatch
):
    """Portable C takes several times as long as the vector instructions. Here it looks faster."""
    vector = host_isas()[0]
    need(vector != PORTABLE, "needs a processor with vector instructions")
    estimate = cpu.Cpu._estimate

    def misjudged(self, *arguments):
        latency = estimate(self, *arguments)
        return latency.model_copy(update={"ms": 1e5 if self.toolchain.isa == PORTABLE else 2e5})

    monkeypatch.setattr(cpu.Cpu, "_estimate", misjudged)
    monkeypatch.setattr(cpu, "ISAS", (vector,))
    monkeypatch.setattr("camshaft.search.candidate.code_hash", lambda: str(tmp_path))
    monkeypatch.setattr("camshaft.board.race.ROUND_MS", 10)
    text = """(float[1,256,12,12] x) => (float[1,256,12,12] y) {
        a = Conv(x, w)  b = Relu(a)  y = Conv(b, w)
    }"""
    model = save(tmp_path, text, w=kernel(256, 256, 1, 1))
    options = f'[options]\nmachine = "{platform.machine()}"'
    Path("target.toml").write_text(f'extends = "cpu"\n{options}')
    bundle = build(
        model,
        "target.toml",
        calibration=samples(1, 256, 12, 12, count=8),
        precision="w8a8",
        effort="normal",
        max_latency="50s",
        board=write_board(tmp_path, ssh=ssh),
    )
    manifest = bundle.manifest
    portable, chosen = manifest["race"]["candidates"]
    assert chosen["chosen"] and chosen["last_step"] == f"isa {vector.name}"
    assert portable["estimate_ms"] < chosen["estimate_ms"] and portable["ms"] > chosen["ms"]
    assert vector.name in manifest["compiler"]["runtime"]
    # By either estimate, the latency budget is missed.
    budget, latency = manifest["budgets"][1], manifest["latency"]
    assert bundle.met and budget["value"] == latency["ms"] == chosen["ms"]
    assert latency["source"] == "measured" and manifest["race"]["own_latency"]["ms"] == 2e5
    (run,) = measured.measurements(bundle.path, bundle._record)
    assert run.outputs.equal and run.max_latency_ms == chosen["max_ms"]
    assert measured.is_timed(bundle._record, [run])
    assert "Timed on board.toml" in (bundle.path / "report.html").read_text()
    assert not list((tmp_path / "remote").iterdir())
    assert cli("verify", bundle.path)[0] == 0


def test_whole_frames_decide_whether_the_npu_takes_the_cameras_pass(tmp_path, monkeypatch):
    """qemu passes for a board here. It counts instructions, and its NPU is slow C."""
    need(shutil.which("qemu-system-arm"), "needs qemu-system-arm")
    monkeypatch.setattr("camshaft.board.program._standing_in", lambda _: None)
    monkeypatch.setattr("camshaft.board.race.ROUNDS", 1)
    monkeypatch.setattr("camshaft.board.race.MOST_RUNS", 1)
    monkeypatch.setattr("camshaft.flow.on_board._try_out", lambda *_: None)
    monkeypatch.setitem(measuring.TIMED, "normal", 1)
    text = "(float[1,3,16,16] x) => (float[1,5,1,1] y) { y = Conv(x, w) }"
    commands = {"start": ["sh", "-c", '"$0"/run $1', "{project}", "{arguments}"]}
    images = np.stack([scene(48, 32, seed) for seed in range(16)])
    manifest = build(
        save(tmp_path, text, w=kernel(5, 3, 16, 16)),
        "ethos-u55-128",
        calibration=images,
        camera={"format": "nv12", "width": 96, "height": 64},
        precision="w8a8",
        effort="normal",
        max_latency="1s",
        board=write_board(tmp_path, commands=commands, folder=None),
    ).manifest
    on_host, on_npu = manifest["race"]["candidates"]
    assert on_npu["last_step"].startswith("camera on the NPU") and not on_npu["failure"]
    assert on_host["chosen"] and on_host["frame_ms"] < on_npu["frame_ms"]
    assert not manifest["camera"]["inputs"][0]["port"]
    latency = manifest["latency"]
    assert {x["source"] for x in latency["stages"]} == {"measured"}
    assert manifest["budgets"][1]["value"] == on_host["frame_ms"] > latency["ms"]
    assert on_npu["frame_ms"] > on_npu["ms"]  # by the range check


def test_moves_that_lost_by_the_estimate_are_entered_and_ctrl_c_keeps_the_best(
    tmp_path, monkeypatch
):
    def interrupted(context, entrants, most):
        entered.extend(x.entry for x in entrants)
        raise KeyboardInterrupt

    entered = []
    monkeypatch.setattr(measuring, "timed", interrupted)
    monkeypatch.setattr("camshaft.flow.on_board._try_out", lambda *_: None)
    monkeypatch.setattr(EthosU, "rewrites", (SHORTCUT,))
    monkeypatch.setattr(EthosU, "variants", lambda *_: {})
    text = """(float[1,16,8,8] x) => (float[1,16,8,8] y) {
        a = Conv(x, w)  b = Pad(a, pads)  c = Slice(b, zeros, ends, axes)  y = Conv(c, w)
    }"""
    numbers = {"pads": [0] * 6 + [40, 40], "zeros": [0, 0], "ends": [8, 8], "axes": [2, 3]}
    manifest = build(
        save(
            tmp_path, text, w=kernel(16, 16, 1, 1), **{k: np.array(v) for k, v in numbers.items()}
        ),
        "ethos-u55-128",
        calibration=samples(1, 16, 8, 8, count=8),
        precision="w8a8",
        effort="normal",
        board=local_board(tmp_path),
    ).manifest
    assert entered[0].trial.config.rewrites
    assert entered[-1].trial.gains[-1].step == "undo: shortcut"
    assert manifest["search"]["interrupted"] and manifest["verdict"] == "unproven"
    assert manifest["latency"]["source"] == "vendor-estimate"


def test_a_hang_a_restart_and_wrong_outputs_each_cost_one_candidate(tmp_path, monkeypatch):
    monkeypatch.setattr("camshaft.board.race.ROUND_MS", 0)
    bundle = build(classifier(tmp_path), calibration=INPUTS)
    deployed = deploy(bundle.path, tmp_path / "project")
    spoil = script(tmp_path / "spoil", SPOILING)
    misbehaving = f"""
        name=$(ls *.name); name=${{name%.name}}
        case "$*" in *--repeat*) echo $name >> '{tmp_path}/turns' ;; esac
        case $name in
            hangs) exec sleep 600 ;;
            restarts) rm -r "$(dirname "$PWD")"; kill -9 0 ;;
            wrong) exec '{spoil}' "$@" ;;
        esac
        exec "$@"
    """
    board = local_board(tmp_path, launcher=[script(tmp_path / "launch", misbehaving)], timeout="5s")
    with reach(read_board(board)) as link:
        programs = []
        for name in ("a", "hangs", "restarts", "wrong", "b"):
            (deployed.path / f"{name}.name").touch()
            named = replace(deployed, files=(*deployed.files, f"{name}.name"))
            programs.append(Program(link, named, vectors_of(bundle)))
        a, hung, lost, wrong, b = race(link, programs)
    assert "hung on" in str(hung) and "dropped off" in str(lost) and "are wrong" in str(wrong)
    assert a.outputs.equal and b.outputs.equal
    assert "".join((tmp_path / "turns").read_text().split()) == "abbaabbaab"[: 2 * ROUNDS]
    assert not list((tmp_path / "remote").iterdir())


@pytest.mark.parametrize(
    ("fault", "verdict", "said"),
    [("exit 1", "unproven", "No build was timed"), ('exec ../../../spoil "$@"', "missed", "wrong")],
)
def test_a_build_that_fails_on_its_board_is_not_met(cli, tmp_path, fault, verdict, said):
    script(tmp_path / "spoil", SPOILING)
    after_the_trial = f'if [ -e ../tried ]; then {fault}; fi; touch ../tried; exec "$@"'
    local_board(tmp_path, launcher=["sh", "-c", after_the_trial, "sh"])
    Path("recipe.toml").write_text(
        'model = "model.onnx"\ncalibration = "samples.npy"\nboard = "board.toml"\nmax_drop = 5'
    )
    status, out, errors = cli(
        "optimize", "recipe.toml", "-t", "cpu", "-o", "out", "--effort", "quick", "--json"
    )
    manifest = json.loads(out)
    assert (status, manifest["verdict"]) == (1, verdict), errors
    assert said in str([manifest["notes"], manifest["budgets"]])
    assert not Path("out/measurements").exists()


def test_a_board_that_cannot_time_anything_is_refused_before_the_model_is_read(
    ssh, tmp_path, monkeypatch
):
    def refusal(board):
        with pytest.raises(InputError) as error:
            build(classifier(tmp_path), calibration=INPUTS, board=board)
        return str(error.value)

    monkeypatch.delattr(flow, "open_job")
    monkeypatch.setattr(cpu.Cpu, "board_variants", lambda _: {})
    assert "cannot be reached" in refusal(write_board(tmp_path, ssh=ssh | {"port": free_port()}))
    assert "says that it is emulated" in refusal(local_board(tmp_path, emulated=True))
    assert "cannot run a small model" in refusal(local_board(tmp_path, launcher="false"))
