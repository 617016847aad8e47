"""The search, on the real Vela, with rewrites of its own whose fates are known."""

import sys
from dataclasses import replace
from threading import Event, Timer

import numpy as np
import pytest

from camshaft import InputError, cache
from camshaft.backends.ethosu import EthosU
from camshaft.flow import fits, ptq
from camshaft.flow import model as flow_model
from camshaft.flow.context import Context
from camshaft.flow.evaluator import Evaluation
from camshaft.flow.front import Front
from camshaft.ir import FLOAT, ops
from camshaft.ir import build as nodes
from camshaft.passes.rewrites import Rewrite, by_rule
from camshaft.results import Estimate
from camshaft.search import compilers
from camshaft.search.candidate import Candidate
from camshaft.search.tuner import Tuner
from tests.models import build, kernel, samples, save, step
from tests.needs import need_extra

TARGET = "ethos-u55-128"
INPUTS = samples(1, 16, 24, 24, count=8)


def is_detour(node):
    return isinstance(node.op, ops.Slice) and isinstance(node.inputs[0].op, ops.Pad)


def shortcut(node, _):
    return node.inputs[0].inputs[0] if is_detour(node) else None


def longer_detour(node, _):
    if is_detour(node):
        return node.on(nodes.pad(shortcut(node, _), [(0, 0), (0, 90), (0, 90), (0, 0)]))
    return None


def shortcut_or_longer(node, _):
    return (shortcut if node.shape[1:2] == (24,) else longer_detour)(node, _)


def wrong_shortcut(node, _):
    return nodes.take(shortcut(node, _), 1, range(node.shape[1])[::-1]) if is_detour(node) else None


def on_the_host(node, _):
    """Vela leaves a float operator to the CPU, and counts no cycles for it."""
    if not is_detour(node):
        return None
    real = nodes.convert(shortcut(node, _), FLOAT)
    return nodes.convert(nodes.binary("max", real, real), node.element)


def faulty(graph, chosen):
    raise ValueError("a fault")


SHORTCUT = Rewrite("shortcut", by_rule(shortcut), exact=True)


@pytest.fixture
def optimize(tmp_path, monkeypatch):
    text = """(float[1,16,24,24] x) => (float[1,16,12,12] y) {
        a = Conv(x, w)  b = Pad(a, pads)  c = Slice(b, zeros, large, axes)
        d = Conv<strides=[2,2]>(c, w)  e = Pad(d, pads)  f = Slice(e, zeros, small, axes)
        y = Conv(f, w)
    }"""
    numbers = {"zeros": [0, 0], "large": [24, 24], "small": [12, 12], "axes": [2, 3]}
    numbers = {k: np.array(v) for k, v in (numbers | {"pads": [0] * 6 + [40, 40]}).items()}
    model = save(tmp_path, text, w=kernel(16, 16, 1, 1), **numbers)
    monkeypatch.setenv("CAMSHAFT_CACHE", str(cache._folder("").parent / "search-tests"))
    monkeypatch.setattr(cache, "code_hash", lambda: str(tmp_path))
    monkeypatch.setattr("camshaft.search.candidate.code_hash", cache.code_hash)

    def run(*rewrites, **options):
        monkeypatch.setattr(EthosU, "rewrites", rewrites)
        options = {"effort": "normal", "precision": "w8a8", "calibration": INPUTS} | options
        return build(model, TARGET, **options)

    return run


def taken(bundle):
    steps = [entry["step"] for entry in bundle.manifest["search"]["steps"]]
    return [name for name in steps if name not in ("plain", "quantize")]


def rejected(bundle):
    return {x["step"]: x["reason"] for x in bundle.manifest["search"]["rejected"]}


def cycles(bundle):
    return bundle.manifest["latency"]["cycles"]


def test_only_what_is_faster_right_and_on_the_target_is_taken(optimize):
    plain = optimize()
    before = plain.run(INPUTS[0])["y"]
    bundle = optimize(
        Rewrite("wrong", by_rule(wrong_shortcut), exact=True),
        Rewrite("wrong in float", by_rule(wrong_shortcut), exact=False),
        Rewrite("host", by_rule(on_the_host), exact=True),
        Rewrite("faulty", faulty, exact=False),
        SHORTCUT,
        Rewrite("slower", by_rule(longer_detour), exact=True),
    )
    assert taken(bundle) == ["shortcut"]
    assert cycles(bundle) == bundle.manifest["search"]["steps"][-1]["cycles"] < 0.6 * cycles(plain)
    assert rejected(bundle).items() >= {
        ("wrong", "it changed the result"),
        ("wrong in float", "it changed the result"),
        ("host", "it moves work to the host"),
        ("faulty", "a fault"),
    }
    assert np.array_equal(bundle.run(INPUTS[0])["y"], before)
    assert bundle.manifest["accuracy"]["exact"] and not bundle.manifest["fallback"]
    assert "What each step gained" in (bundle.path / "report.html").read_text()


@pytest.mark.parametrize(
    ("pad_ms", "no_fallback", "moved"), [(0, False, False), (500, False, True), (500, True, False)]
)
def test_an_operator_goes_to_the_host_only_if_the_whole_is_faster(
    optimize, monkeypatch, pad_ms, no_fallback, moved
):
    real = EthosU.compile

    def with_slow_pads(self, graph, *arguments):
        made = real(self, graph, *arguments)
        ms = made.latency.ms + (0 if made.fallback else pad_ms)
        return made.model_copy(update={"latency": made.latency.model_copy(update={"ms": ms})})

    monkeypatch.setattr(EthosU, "compile", with_slow_pads)
    monkeypatch.setattr(EthosU, "movable", frozenset({"Pad"}))
    bundle = optimize(no_fallback=no_fallback)
    assert taken(bundle) == (["Pad on the host"] if moved else [])
    assert {x["op"] for x in bundle.manifest["fallback"]} == ({"Pad"} if moved else set())
    assert bundle.manifest["accuracy"]["exact"]


def test_costed_kernels_beat_uncosted_ones_that_seem_faster(optimize, monkeypatch):
    real = EthosU.compile

    def with_short_pads_uncosted(self, graph, *arguments):
        made = real(self, graph, *arguments)
        short = sum(isinstance(x.op, ops.Pad) and x.shape[1] < 90 for x in graph.operations)
        latency = made.latency.model_copy(update={"uncosted": short})
        return made.model_copy(update={"latency": latency})

    monkeypatch.setattr(EthosU, "compile", with_short_pads_uncosted)
    plain = optimize().manifest["latency"]
    bundle = optimize(Rewrite("slower", by_rule(longer_detour), exact=True))
    assert taken(bundle) == ["slower"]
    assert plain["uncosted"] > bundle.manifest["latency"]["uncosted"] == 0
    assert plain["cycles"] < cycles(bundle)


def test_auto_is_no_slower_than_a_precision_with_rewrites_of_its_own(optimize, monkeypatch):
    """At 8 bits it meets the budget, and is the faster until the other is rewritten."""
    real = EthosU.compile

    def with_slow_pads(self, graph, *arguments):
        made = real(self, graph, *arguments)
        ms = made.latency.ms + 100 * any(isinstance(x.op, ops.Pad) for x in graph.operations)
        return made.model_copy(update={"latency": made.latency.model_copy(update={"ms": ms})})

    def at_16_bits(node, uses):
        return shortcut(node, uses) if node.element.width == 16 else None

    monkeypatch.setattr(EthosU, "compile", with_slow_pads)
    wide_only = Rewrite("shortcut", by_rule(at_16_bits), exact=True)
    plain, auto = (optimize(wide_only, precision=x).manifest for x in ("w8a16", "auto"))
    assert auto["met"] and auto["latency"]["ms"] <= plain["latency"]["ms"] < 100


def test_a_rewrite_that_loses_on_the_whole_is_taken_where_it_wins(optimize):
    bundle = optimize(Rewrite("mixed", by_rule(shortcut_or_longer), exact=False))
    assert taken(bundle) == ["mixed, at 1x24x24"]
    assert step(bundle, "rewrite")["outputs"][0]["snr_db"] > 100


@pytest.mark.parametrize(
    ("code", "reason"),
    [("import os; os.abort()", "failed with status"), ("while 1: pass", "did not finish")],
)
def test_a_compiler_that_crashes_or_hangs_costs_one_candidate(optimize, monkeypatch, code, reason):
    real_compile = EthosU.compile

    def compile_or_fail(backend, graph, folder, sram_bytes):
        if any(node.shape[1:2] == (114,) for node in graph.nodes):
            with compilers.tool.time_limit(0.5):
                compilers.tool.run_tool("Vela", [sys.executable, "-c", code], folder)
        return real_compile(backend, graph, folder, sram_bytes)

    tried, real_trial = [], Tuner._trial
    monkeypatch.setattr(Tuner, "_trial", lambda *x: tried.append(x[-1]) or real_trial(*x))
    monkeypatch.setattr(EthosU, "compile", compile_or_fail)
    bundle = optimize(Rewrite("fatal", by_rule(longer_detour), exact=True), SHORTCUT)
    assert taken(bundle) == ["shortcut"] and reason in rejected(bundle)["fatal"]
    assert (sum("fatal" in label for label in tried) == 1) == (reason == "did not finish")


@pytest.mark.parametrize("room_bytes", [compilers.KEPT_BYTES, 0])
def test_the_winner_is_compiled_again_only_if_its_files_are_gone(optimize, monkeypatch, room_bytes):
    real_build, built = Candidate.build, []

    def build(candidate, folder):
        built.append(candidate.key())
        return real_build(candidate, folder)

    monkeypatch.setattr(Candidate, "build", build)
    monkeypatch.setattr(compilers, "KEPT_BYTES", room_bytes)
    bundle = optimize(SHORTCUT)
    assert len(built) - len(set(built)) == (0 if room_bytes else 1)
    assert bundle.path.stat().st_mode == (bundle.path / "vectors").stat().st_mode


def test_a_second_run_resumes_and_gives_the_same_bundle(optimize, monkeypatch):
    first = optimize(SHORTCUT, precision="auto").manifest
    monkeypatch.setattr(Candidate, "compile", pytest.fail)
    monkeypatch.setattr(fits, "_fitted", pytest.fail)
    assert optimize(SHORTCUT, precision="auto").manifest == first


@pytest.mark.parametrize("stage", ["quantize", "front"])
def test_ctrl_c_gives_the_best_so_far(optimize, monkeypatch, stage):
    owner, name = (ptq, "fit") if stage == "quantize" else (Front, "add")
    real = getattr(owner, name)

    def interrupted(*arguments):
        monkeypatch.setattr(owner, name, real)
        real(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(owner, name, interrupted)
    bundle = optimize(SHORTCUT, precision="auto")
    assert bundle.met and taken(bundle) == ["shortcut"]
    assert bundle.manifest["search"]["interrupted"]
    assert "interrupted" in bundle.manifest["notes"][-1]


def test_a_rewritten_graph_that_the_compiler_gets_wrong_is_not_delivered(optimize, monkeypatch):
    real = EthosU.run_artifact

    def wrong_once(*arguments):
        monkeypatch.setattr(EthosU, "run_artifact", real)
        return [{name: ~y for name, y in outputs.items()} for outputs in real(*arguments)]

    monkeypatch.setattr(EthosU, "run_artifact", wrong_once)
    bundle = optimize(SHORTCUT)
    assert bundle.met and taken(bundle) == []
    assert "no rewrites" in bundle.manifest["notes"][-1]


def test_a_budget_out_of_reach_gives_the_nearest_build_and_says_what_binds(optimize):
    bundle = optimize(SHORTCUT, max_latency="1us")
    assert not bundle.met and taken(bundle) == ["shortcut"]
    assert bundle.manifest["notes"][-1].startswith("The latency budget binds")


def test_a_quick_build_tries_the_usual_rewrites_and_keeps_those_that_win(optimize):
    longer = Rewrite("longer", by_rule(longer_detour), exact=True, usual=True)
    assert taken(optimize(longer, SHORTCUT, effort="quick")) == []
    assert taken(optimize(longer, replace(SHORTCUT, usual=True), effort="quick")) == ["shortcut"]


@pytest.mark.parametrize("effort", ["quick", "normal"])
def test_a_model_is_tiled_to_fit_its_sram(tmp_path, effort):
    text = """(float[1,3,64,64] x) => (y) {
        a = Conv<pads=[1,1,1,1]>(x, w0)  b = Conv<pads=[1,1,1,1]>(a, w1)  c = Add(a, b)
        y = MaxPool<kernel_shape=[4,4], strides=[4,4]>(c)
    }"""
    model = save(tmp_path, text, w0=kernel(32, 3, 3, 3), w1=kernel(32, 32, 3, 3))
    inputs = samples(1, 3, 64, 64, count=8)
    options = {"calibration": inputs, "effort": effort, "precision": "w8a8"}
    whole = build(model, output=tmp_path / "whole", **options).manifest["memory"]["sram_bytes"]
    bundle = build(model, sram=whole // 2, **options)
    assert bundle.met and bundle.manifest["accuracy"]["exact"]
    assert taken(bundle)[-1].startswith("tile")


def test_a_cluster_that_loses_a_worker_gives_the_same_bundle(optimize, monkeypatch):
    need_extra("distributed", "cluster")
    from distributed import LocalCluster

    from camshaft.search.cluster import Cluster

    rewrites = [replace(SHORTCUT, exact=False), Rewrite("slower", by_rule(longer_detour), True)]
    monkeypatch.setattr(cache, "read", lambda *_: None)
    wanted = optimize(*rewrites).manifest
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster:
        real_compile, killed = Cluster.compile, []

        def kill_whoever_takes_it(*arguments):
            killer = None if killed else cluster.scheduler.loop.add_callback(kill_when_busy)
            return killer or real_compile(*arguments)

        def kill_when_busy():
            busy = [x.name for x in cluster.scheduler.workers.values() if x.processing]
            if busy and not killed:
                killed.append(nanny := cluster.workers[busy[0]])
                nanny.process.process._process.kill()
            elif not killed:
                cluster.scheduler.loop.call_later(0.01, kill_when_busy)

        monkeypatch.setattr(Cluster, "compile", kill_whoever_takes_it)
        monkeypatch.setattr(Candidate, "compile", lambda *_: "it was compiled here")
        assert optimize(*rewrites, cluster=cluster.scheduler_address).manifest == wanted
        assert killed
        monkeypatch.setattr("camshaft.search.cluster.code_hash", lambda: "other code")
        with pytest.raises(InputError, match="differs from this machine"):
            optimize(cluster=cluster.scheduler_address)


def test_samples_go_to_a_cluster_only_if_that_is_allowed(optimize, monkeypatch):
    need_extra("distributed", "cluster")
    from distributed import LocalCluster

    from camshaft.search.cluster import Cluster

    real, done = Cluster._submit, set()

    def watched(cluster, graphs, function, arguments):
        result = real(cluster, graphs, function, arguments)
        done.add(function.__name__ if result else "lost")
        return result

    monkeypatch.setattr(Cluster, "_submit", watched)
    monkeypatch.setattr(cache, "read", lambda *_: None)
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=1, threads_per_worker=2, **settings) as cluster:
        wanted = optimize(cluster=cluster.scheduler_address).manifest
        assert done == {"_compile"}
        assert optimize(cluster=cluster.scheduler_address, share_samples=True).manifest == wanted
        assert done == {"_compile", "_fitted", "_simulate"}
    with pytest.raises(InputError, match="Add --cluster"):
        optimize(share_samples=True)


def test_a_compiler_that_is_no_longer_wanted_is_ended(tmp_path):
    Timer(0.3, (stop := Event()).set).start()
    with compilers.tool.time_limit(600, stop), pytest.raises(InputError, match="was stopped"):
        compilers.tool.run_tool(
            "Vela", [sys.executable, "-c", "import time; time.sleep(600)"], tmp_path
        )


def test_an_address_that_is_no_cluster_is_named(optimize):
    need_extra("distributed", "cluster")
    with pytest.raises(InputError, match="No Dask scheduler answers at 'what://ever'"):
        optimize(cluster="what://ever")


@pytest.mark.parametrize("wide_cost", [1, 100])
def test_auto_scores_the_plain_graph_where_that_could_win(optimize, monkeypatch, wide_cost):
    real = EthosU.compile

    def with_slow_16_bits(self, graph, *arguments):
        made = real(self, graph, *arguments)
        wide = any(node.element.dtype == np.int16 for node in graph.operations)
        latency = made.latency.model_copy(update={"ms": made.latency.ms * wide_cost**wide})
        return made.model_copy(update={"latency": latency})

    monkeypatch.setattr(EthosU, "compile", with_slow_16_bits)

    def verdict(context, graph):
        plain = any(isinstance(node.op, ops.Pad) for node in graph.operations)
        wide = any(node.element.dtype == np.int16 for node in graph.operations)
        drop = 0 if plain else 0.5 if wide else 1.5
        return Evaluation(100 - drop, drop, Estimate(drop=drop, low=drop, high=drop, method=""))

    monkeypatch.setattr(Context, "evaluate", verdict)
    bundle = optimize(Rewrite("shortcut", by_rule(shortcut), exact=False), precision="auto")
    drops = {point["drop"] for point in bundle.manifest["search"]["front"]}
    assert 0.5 in drops and (0 in drops) == (wide_cost > 1)


def test_a_larger_model_is_spared_the_moves_that_are_unlikely_to_win(optimize, monkeypatch):
    slower = Rewrite("slower", by_rule(longer_detour), exact=True)
    every = optimize(slower, SHORTCUT).manifest
    real = flow_model.effort_for
    monkeypatch.setattr(flow_model, "effort_for", lambda *x: replace(real(*x), exhaustive=False))
    few = optimize(slower, SHORTCUT).manifest
    assert few["latency"] == every["latency"]
    assert few["search"]["candidates"] <= 4 < every["search"]["candidates"]
