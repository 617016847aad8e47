"""Files as the first release wrote them. Never edit or rebuild them: they stand for users' own.

The model has random weights, and the bundle's measurement is of a made-up log.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import camshaft
from tests.needs import need_extra

FILES = Path(__file__).with_name("format_1")


@pytest.fixture
def old(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path / "old"))

    def run(*arguments, status=0):
        found, out, errors = cli(*arguments, "--json")
        assert found == status, errors
        return json.loads(out)

    return run


def holds(new, stored):
    """Whether nothing was lost. Keys may have been added."""
    if isinstance(stored, dict):
        return all(key in new and holds(new[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(new) == len(stored) and all(map(holds, new, stored))
    return new == stored


def test_the_bundle_opens_whole_and_gives_the_same_outputs():
    bundle = camshaft.load(FILES / "bundle")
    assert holds(bundle.manifest, json.loads((FILES / "bundle/manifest.json").read_bytes()))
    found = [bundle.run(x[None])["logits"] for x in np.load(FILES / "samples.npy")]
    assert np.array_equal(np.concatenate(found), np.load(FILES / "outputs.npz")["logits"])


def test_each_command_takes_the_bundle(old):
    assert old("verify", "bundle")["ok"]
    assert old("verify", "bundle", "--outputs", "bundle/vectors/expected/output-0.raw")["ok"]
    assert old("compare", "bundle", "bundle")["ok"]
    assert old("bench", "bundle", "--runs", 1)["inference"]["ms"] > 0
    latency = old("profile", "bundle")["latency"]
    assert (latency["ms"], latency["source"]) == (0.5, "measured")


def test_a_hexagon_bundle_with_its_host_node_in_a_loop_still_serves(old):
    need_extra("onnxruntime_qnn", "hexagon")
    folder, ecu = "host_nodes_in_loops", Path("ecu.toml")
    assert camshaft.load(folder).manifest["parts"] == []
    found = old("verify", folder)
    assert found["ok"] and "emulator" in found["executor"]
    assert old("compare", folder, folder)["ok"]
    ecu.write_text(ecu.read_text().replace('bundle = "bundle"', f'bundle = "{folder}"'))
    signs, _ = old("schedule", ecu)["tasks"]
    assert signs["response_ms"] > 1 + 2 + 0.86 + 6


def test_the_recipe_and_the_target_file_build_again(old):
    built = old("optimize", "recipe.toml", "-o", "new", status=1)  # it validates on its calibration
    stored = camshaft.load("bundle").manifest
    assert [x["verdict"] for x in built["budgets"]] == ["unproven", "met", "met"]
    assert stored["verdict"] == "met"
    assert [x["limit"] for x in built["budgets"]] == [x["limit"] for x in stored["budgets"]]
    assert holds(built["preprocess"], stored["preprocess"])
    assert (built["accuracy"]["metric"], built["accuracy"]["reference"]) == ("top1", 100)
    assert built["latency"]["ms"] == pytest.approx(built["latency"]["cycles"] / 400e3)


def test_the_ecu_file_is_scheduled(old):
    found = old("schedule", "ecu.toml")
    signs, scene = (task["response_ms"] for task in found["tasks"])
    # Jitter, its two stages, the longer segment of the other task, and the switches.
    assert signs == pytest.approx(1 + 2 + 0.5 + 6 + 0.2)
    assert 10 < scene < 11 and found["heat"]["grade"] == 3
