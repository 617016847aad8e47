import json
import shutil
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from camshaft.bundle.compare import Limits, compare, race
from camshaft.bundle.measured import build_digest, store
from camshaft.bundle.store import read_manifest
from camshaft.results import Latency
from camshaft.results.measurement import Log, Measurement
from tests.models import build, classifier, kernel, samples, save

NPU = "ethos-u55-128"
INPUTS = samples(1, 3, 16, 16, count=300)
TRUTH = np.arange(200) % 4
FALLBACK = {"op": "Erf", "reason": "no", "cost_ms": 1, "boundary_bytes": 1, "macs": 0, "island": 0}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return build(classifier(tmp_path_factory.mktemp("base")), NPU, calibration=INPUTS).path


@pytest.fixture
def edited(base, tmp_path):
    """A copy of a bundle, with other figures in its manifest."""
    numbers = count()

    def copy(folder=base, **changes):
        new = shutil.copytree(folder, tmp_path / f"copy{next(numbers)}")
        manifest = json.loads((new / "manifest.json").read_text())
        for key, value in changes.items():
            manifest[key] = manifest[key] | value if isinstance(value, dict) else value
        (new / "manifest.json").write_text(json.dumps(manifest))
        return new

    return copy


def check(name, old, new, **limits):
    result = compare(old, new, Limits(**limits))
    assert result.ok == (not any(each.failed for each in result.checks))
    return next(each for each in result.checks if each.name == name)


def test_a_bundle_passes_against_itself(base):
    result = compare(base, base, Limits(slowdown=0, growth=0, drop=0))
    assert result.ok and not result.notes


@pytest.mark.parametrize(("factor", "outcome"), [(0.5, "ok"), (1.049, "ok"), (1.05, "regressed")])
@pytest.mark.parametrize(
    ("name", "group", "key"),
    [
        ("latency", "latency", "ms"),
        ("SRAM", "memory", "sram_bytes"),
        ("weights", "memory", "weight_bytes"),
    ],
)
def test_five_percent_more_fails(edited, name, group, key, factor, outcome):
    old, new = (edited(**{group: {key: round(1000 * x)}}) for x in (1, factor))
    assert check(name, old, new).outcome == outcome
    assert check(name, old, new, slowdown=0.06, growth=0.06).outcome == "ok"


def test_memory_where_there_was_none_fails(edited):
    old, new = (edited(memory={"dram_bytes": size}) for size in (0, 16))
    assert [check("DRAM", old, x).outcome for x in (old, new)] == ["ok", "regressed"]


def test_a_new_fallback_fails_though_another_has_left(base, edited):
    old, new = (edited(fallback=[FALLBACK | {"node": name}]) for name in "ab")
    assert "'b' (Erf)" in check("fallbacks", old, new).basis
    assert check("fallbacks", old, new).outcome == "regressed"
    assert check("fallbacks", old, new, allow_fallbacks=True).outcome == "ok"
    assert check("fallbacks", old, base).outcome == "ok"
    exported_again = edited(new, origin={"sha256": {"model": "another"}})
    assert check("fallbacks", old, exported_again).outcome == "ok"
    assert check("fallbacks", base, exported_again).outcome == "regressed"


def test_an_artifact_that_failed_its_check_fails(base, edited):
    assert check("artifact", base, edited(sound=False)).outcome == "regressed"


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("latency", {"latency": {"source": "model-estimate"}}),
        ("latency", {"latency": {"source": "measured"}}),
        ("latency", {"latency": {"uncosted": 1}}),
        ("latency", {"compiler": {"name": "QNN"}}),
        ("SRAM", {"target_definition": {"backend": "hexagon"}}),
        ("accuracy", {"accuracy": {"metric": "top1"}}),
    ],
)
def test_unlike_figures_are_judged_only_if_asked(base, edited, name, changes):
    new = edited(**changes)
    assert check(name, base, new).outcome == "unlike"
    allowed = check(name, base, new, allow_unlike=True)
    assert allowed.outcome == "ok" and "UNLIKE" in allowed.basis


def test_estimates_by_two_methods_name_both(base, edited):
    basis = check("latency", base, edited(latency={"method": "a guess"})).basis
    assert "the old (Vela's cycles" in basis and "the new (a guess)" in basis


def scoring(folder, wrong, seed=0):
    """A classifier that errs on just the samples `wrong`: they light a feature of its own."""
    folder.mkdir()
    inputs = np.hstack([np.eye(4)[TRUTH], np.eye(200)]).astype(np.float32)
    inputs += np.random.default_rng(seed).uniform(0, 0.001, inputs.shape).astype(np.float32)
    weights = np.vstack([np.eye(4), np.zeros((200, 4))]).astype(np.float32)
    for index in wrong:
        weights[4 + index, (TRUTH[index] + 1) % 4] = 2
    model = save(folder, "(float[1,204] x) => (y) { y = MatMul(x, w) }", w=weights)
    np.save(folder / "labels.npy", TRUTH)
    given = {"calibration": inputs[:40], "validation": inputs, "labels": folder / "labels.npy"}
    return build(model, NPU, worst_samples=0, **given).path


def test_the_paired_test_tells_a_small_loss_from_luck_and_a_large_one_fails(tmp_path):
    old = scoring(tmp_path / "old", range(60))
    lucky = scoring(tmp_path / "lucky", range(20, 83))  # it gains 20 samples, and loses 23
    unlucky = scoring(tmp_path / "unlucky", range(20, 88))
    worse = scoring(tmp_path / "worse", range(68))  # it only loses 8
    elsewhere = scoring(tmp_path / "elsewhere", range(68), seed=1)
    found = [check("accuracy", old, new) for new in (lucky, worse, elsewhere, unlucky)]
    assert [(each.old, each.new) for each in found] == [(70, 68.5)] + [(70, 66)] * 3
    assert [each.outcome for each in found] == ["noise"] + ["regressed"] * 3
    assert found[3].interval[1] > 0
    assert "same labels" in check("function", old, lucky).basis
    assert check("function", old, lucky).outcome == "ok"
    assert found[1].interval == pytest.approx((-4 - 2.72, -4 + 2.72), abs=0.6)  # 1.96 sigma
    assert "DIFFERENT samples" in found[2].basis
    assert check("accuracy", old, worse, drop=5).outcome == "ok"
    assert check("accuracy", worse, old).outcome == "ok"


def test_agreement_is_paired_too(base, tmp_path):
    coarse = build(
        classifier(tmp_path), "cpu", calibration=INPUTS, layers={"*": "w4a8"}, max_drop=50
    )
    found = check("accuracy", base, coarse.path)
    assert found.outcome == "regressed" and "a paired" in found.basis
    assert found.interval[0] <= found.change <= found.interval[1] < 0


def test_a_score_with_no_samples_may_move_by_a_point(tmp_path, edited):
    old = build(classifier(tmp_path), NPU, calibration=INPUTS, evaluate=lambda _: 80).path
    found = [check("accuracy", old, edited(old, accuracy={"result": x})) for x in (79.2, 78.9)]
    assert [(each.outcome, each.interval) for each in found] == [("ok", None), ("regressed", None)]


def measured(folder, *runs):
    """Each run is a latency, with a dict of what else its log says."""
    for ms, more in runs:
        log = Log(file="a.log", format="trtexec-log", latency_ms=ms, **more.get("log", {}))
        latency = Latency(ms=ms, cycles=None, source="measured", method="a log")
        given = {"span": "call"} | {key: value for key, value in more.items() if key != "log"}
        digest = build_digest(read_manifest(folder))
        store(folder, Measurement(build=digest, logs=(log,), latency=latency, **given))
    return folder


COLD, HOT = {"temperature_c": 25}, {"temperature_c": 105}


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        ([(10, {})], [(10.4, {})], "ok"),
        ([(10, {})], [(11, {})], "regressed"),
        ([(9, {}), (10, {}), (11, {})], [(10.8, {})], "noise"),
        ([(10, {})], [(11, {"log": {"samples": 4, "p99_latency_ms": 14}})], "noise"),
        ([(10, {})], [(11, {"log": {"samples": 400, "p99_latency_ms": 14}})], "regressed"),
        ([(10, COLD)], [(10, COLD), (15, HOT)], "ok"),
        ([(10, COLD), (15, HOT)], [(10, COLD), (17, HOT)], "regressed"),
        ([(10, COLD)], [(10, HOT)], "unlike"),
        ([(10, {"clock_mhz": 500})], [(10, {"clock_mhz": 1000})], "unlike"),
        ([(10, {})], [(10, {"span": "layers"})], "unlike"),
    ],
)
def test_measurements_take_the_estimates_place(edited, old, new, outcome):
    assert check("latency", measured(edited(), *old), measured(edited(), *new)).outcome == outcome


def test_a_measurement_is_not_held_against_an_estimate(base, edited):
    result = compare(base, measured(edited(), (1000, HOT)), Limits())
    assert result.ok and "Only the new bundle has a measured latency" in result.notes[0]


def test_cpu_builds_are_timed_again(tmp_path, edited, monkeypatch):
    def layers(count):
        (folder := tmp_path / str(count)).mkdir()
        chain = " ".join(f"x{i + 1} = Conv<pads=[1,1,1,1]>(x{i}, w)" for i in range(count))
        text = f"(float[1,32,24,24] x0) => (x{count}) {{ {chain} }}"
        model = save(folder, text, w=kernel(32, 32, 3, 3))
        return build(model, calibration=samples(1, 32, 24, 24, count=2)).path

    monkeypatch.setattr(race, "HEAT_S", 0.02)
    short, long = layers(1), layers(12)
    assert check("latency", short, edited(short, latency={"ms": 1e3})).outcome != "regressed"
    assert check("latency", short, edited(long, latency={"ms": 1e-6})).outcome == "regressed"
    assert check("latency", long, short).outcome == "ok"


def test_the_command_writes_junit_markdown_and_json(cli, base, edited, tmp_path):
    name = "a|b <img src=x>\x1b\n[c](d) ]]>"
    new = edited(fallback=[FALLBACK | {"node": name}], latency={"source": "model-estimate"})
    status, out, _ = cli("compare", base, new, "--junit", "ci/j.xml", "--markdown", "ci/m.md")
    assert status == 1 and "\x1b" not in out
    assert out.endswith("FAILED: fallbacks regressed; latency could not be compared\n")
    suite = ElementTree.parse(tmp_path / "ci/j.xml").find("testsuite")
    assert (suite.get("failures"), suite.get("errors")) == ("1", "1")
    assert int(suite.get("tests")) == len(suite.findall("testcase"))
    assert "<img src=x>??[c](d) ]]>" in suite.find("testcase[@name='fallbacks']/failure").text
    text = (tmp_path / "ci/m.md").read_text()
    assert r"a\|b \<img src=x\>??\[c\](d)" in text and "| fallbacks | 0 | 1 | +1 |" in text
    status, out, _ = cli("compare", base, new, "--allow-fallbacks", "--allow-unlike", "--json")
    assert (status, json.loads(out)["ok"]) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nowhere"], "nowhere is not a bundle"),
        ([".", "--max-slowdown", "lots"], "not a percentage"),
        ([".", "--max-growth", "0.05"], "could be 0.05% or 5%"),
        ([".", "--max-drop", "nan"], "no number of points"),
    ],
)
def test_bad_input_exits_2(cli, base, arguments, cause):
    status, out, errors = cli("compare", base, *arguments)
    assert (status, out) == (2, "") and cause in errors


@pytest.mark.parametrize("option", ["--markdown", "--junit"])
def test_only_an_edited_comparison_is_kept(cli, base, option):
    for _ in range(2):
        cli("compare", base, base, option, "result")
    assert not Path("result.kept").exists()
    Path("result").write_text(Path("result").read_text() + "Signed off.")
    cli("compare", base, base, option, "result")
    assert Path("result.kept").read_text().endswith("Signed off.")
