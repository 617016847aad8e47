import json
import shutil
import sys

import pytest

from camshaft.cli import main
from tests.logs import samples as logs
from tests.logs.samples import saved
from tests.models import build, classifier, samples


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["camshaft", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_json_has_only_what_each_log_holds(cli, tmp_path):
    paths = [saved(tmp_path, text, name) for name, text in logs.ALL.items()]
    status, out, _ = cli("measure", *paths, "--json")
    found = {log["format"]: log for log in json.loads(out)["logs"]}
    assert (status, list(found)) == (0, list(logs.ALL))
    assert found["tegrastats"]["max_temperature_c"] == 61.5
    assert found["trtexec-log"]["latency_ms"] == 2.5
    assert "latency_ms" not in found["tegrastats"] and "latency_ms" not in found["ethosu-pmu"]
    status, out, _ = cli("measure", *paths)
    assert status == 0 and all(f"{name}: {name}" in out for name in logs.ALL)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["notes.txt"], "tegrastats"),
        (["missing.log"], "No such file"),
        (["."], "folder"),
        ([], "Name a log"),
        (["board.log", "--clock", "fast"], "not a clock"),
        (["board.log", "--bundle", "."], "not a bundle"),
        (["board.log", "--outputs", "."], "Add --bundle"),
    ],
)
def test_bad_input_exits_with_2(cli, tmp_path, arguments, cause):
    saved(tmp_path, logs.PMU)
    saved(tmp_path, "hello\n", "notes.txt")
    status, out, errors = cli("measure", *arguments)
    assert (status, out) == (2, "") and cause in errors


def test_from_the_board_to_the_table(cli, tmp_path):
    build(classifier(tmp_path), "ethos-u55-128", calibration=samples(1, 3, 16, 16, count=4))
    saved(tmp_path, logs.PMU)
    shutil.copytree("bundle/vectors/expected", "results")
    attach = ("measure", "board.log", "--bundle", "bundle", "--outputs", "results")
    assert cli("verify", "bundle", "--outputs", "results")[0] == 0
    assert cli(*attach, "--temperature", "-40C", "--clock", "0.25GHz")[0] == 0

    (tmp_path / "results/output-0.raw").write_bytes(bytes(5))
    status, out, _ = cli("verify", "bundle", "--outputs", "results")
    assert status == 1 and "'logits' (from logits) is the first tensor that departs" in out
    status, out, _ = cli(*attach, "--temperature", "105")
    assert status == 1 and out.index("-40 C") < out.index("1.00 ms") < out.index("105 C")
    assert cli("verify", "bundle")[0] == 0
    assert "1.00 ms" in (tmp_path / "bundle/report.html").read_text()
