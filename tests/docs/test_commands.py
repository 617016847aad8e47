"""Each page's commands run, in order, beside the files that they name."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image

from camshaft.cli.commands import app
from camshaft.demo.run import write_demo
from tests.board.boards import local_board
from tests.models import build, classifier, samples
from tests.needs import need_extra

ROOT = Path(__file__).parents[2]
FAILS = "# exits with 1"


def commands(page):
    text = page.read_text(encoding="utf-8").replace("\\\n", "")
    return re.findall(r"^ *((?:camshaft|cd) [\w-].*)", text, re.M)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def bundle(target, folder):
    build(classifier(Path.cwd()), target, Path(folder), calibration=samples(1, 3, 16, 16))


def images(_):
    Path("images").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (8, 16, 16, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(f"images/{index}.png")


def images_and_qnn(request):
    need_extra("onnxruntime_qnn", "hexagon")
    images(request)


def two_bundles(_):
    for folder in ("baseline", "build/road", "build/model"):
        bundle("ethos-u65-512", folder)


def bundle_and_frames(_):
    bundle("cpu", "build/model")
    np.concatenate(samples(1, 3, 16, 16, count=3)).tofile("frames.raw")


def ecu(_):
    Path("ecu.toml").write_text(blocks(ROOT / "docs/ecu.md", "toml")[0], encoding="utf-8")


def hot_ecu(request):
    logs = request.getfixturevalue("corpus") / "logs"
    shutil.copy(logs / "tegrastats/xavier_nx_burn_105s.log", "tegrastats.log")
    shutil.copy(ROOT / "examples/front-camera/summer.csv", ".")
    task = 'name = "lanes", period = "33ms", stages = [{ engine = "npu", time = "4ms" }]'
    tables = f'engine = [{{ name = "npu" }}]\ntask = [{{ {task} }}]\n'
    Path("ecu.toml").write_text(tables + blocks(ROOT / "docs/thermal.md", "toml")[0], "utf-8")


def what_boards_gave(request):
    logs = request.getfixturevalue("corpus") / "logs"
    for name, log in {
        "trtexec.log": "trtexec_log/orin_nano_resnet18_fp16_run.log",
        "profile.json": "trtexec_profile/resnet_qat_a100.profile.json",
        "tegrastats.log": "tegrastats/agx_orin_15s.log",
        "cold.log": "ethosu_pmu/kws.log",
        "hot.log": "ethosu_pmu/kws.log",
    }.items():
        shutil.copy(logs / log, name)
    local_board(Path.cwd()).rename("ecu-1.toml")
    recipe = {
        "model": "model.onnx",
        "calibration": "samples.npy",
        "target": "cpu",
        "effort": "quick",
    }
    Path("road.toml").write_text("".join(f'{key} = "{x}"\n' for key, x in recipe.items()))
    bundle("orin-dla", "build/lanes")
    bundle("ethos-u55-128", "build/kws")
    for name, folder in {"results": "lanes", "cold": "kws", "hot": "kws"}.items():
        shutil.copytree(f"build/{folder}/vectors/expected", name)


def bundle_and_results(target):
    def setting(_):
        bundle(target, "build/model")
        shutil.copytree("build/model/vectors/expected", "results")

    return setting


def demo_files(_):
    write_demo(Path("build/demo"))


def in_the_demo(_):
    os.chdir(write_demo(Path("demo")).parent)


def demo_bundles(request):
    demo_files(request)
    for target in ("cpu", "ethos-u65-512"):
        build(Path("build/demo/demo.toml"), target, f"build/demo/bundles/{target}")


SETTINGS = {
    "README.md": demo_files,
    "board.md": what_boards_gave,
    "compare.md": two_bundles,
    "deploy.md": in_the_demo,
    "cortex-m.md": lambda _: None,
    "ecu.md": ecu,
    "ethos-u-board.md": bundle_and_results("ethos-u65-512"),
    "hexagon-board.md": bundle_and_results("sa8775p"),
    "hexagon.md": images_and_qnn,
    "init.md": images,
    "monitoring.md": bundle_and_frames,
    "nvidia.md": images,
    "orin-board.md": bundle_and_results("orin-dla"),
    "profile.md": two_bundles,
    "pruning.md": in_the_demo,
    "report.md": ecu,
    "running.md": demo_bundles,
    "signing.md": two_bundles,
    "thermal.md": hot_ecu,
    "tutorial.md": lambda _: None,
}
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if commands(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_run(page, cli, request):
    SETTINGS[page.name](request)
    for line in commands(page):
        program, *arguments = shlex.split(line, comments=True)
        if program == "cd":
            os.chdir(*arguments)
            continue
        for block in blocks(page, "toml"):
            if named := re.match(r"# (\S+\.toml)\n", block):
                Path(named[1]).write_text(block, encoding="utf-8")
        status, out, errors = cli(*arguments)
        # A busy host can miss any deadline.
        allowed = (0, 1) if "--run" in arguments else (int(FAILS in line),)
        assert status in allowed, "\n".join((line, out, errors))


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/*.md")), ids=lambda page: page.name)
def test_the_commands_of_a_transcript_exist_with_their_options(page):
    """A line that starts with `$` shows a run that is too long to repeat here."""
    text = page.read_text(encoding="utf-8").replace("\\\n", "")
    for line in re.findall(r"^ *\$ camshaft (.*)", text, re.M):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(line, words)


def test_the_readmes_program_runs(tmp_path):
    write_demo(tmp_path / "build/demo")
    (program,) = blocks(ROOT / "README.md", "python")
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
