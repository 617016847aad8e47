"""The tools that time inferences, in the forms that their versions write."""
# ruff: noqa: E501

import json

import pytest
from pytest import approx

from camshaft import InputError
from tests.logs import samples
from tests.logs.samples import read


def timed(log):
    return [(layer.name, approx(layer.ms), layer.placement) for layer in log.layers]


def test_trtexec_gives_the_latency_of_a_query_and_not_of_its_queue(tmp_path):
    log = read(tmp_path, samples.TRTEXEC)
    assert (log.latency_ms, log.p99_latency_ms, log.max_latency_ms) == (2.5, 3.5, 4)
    assert (log.samples, log.inferences_per_s, log.details["compute_ms"]) == (2000, 500, 1.95)
    assert timed(log) == [
        ("{ForeignNode[stem...deep]}", 1.7, "DLA"),
        ("c from nvm", 0, None),
        ("logits", 0.3, "GPU"),
    ]


def test_tensorrt_7_gives_each_statistic_a_line_and_names_on_the_left(tmp_path):
    lines = [
        "Host Latency",
        "max: 9 ms (end to end 19 ms)",
        "median: 5 ms (end to end 15 ms)",
        "percentile: 8 ms at 99% (end to end 18 ms at 99%)",
        "throughput: 0 qps",
        "Enqueue Time",
        "median: 1 ms",
        "GPU Compute",
        "median: 4 ms",
        "=== Profile (2000 iterations ) ===",
        "        Layer   Time (ms)   Avg. Time (ms)   Time %",
        " conv 1 + relu 2        8.00             0.00      100.0",
        "        Total        8.00             0.00      100.0",
    ]
    log = read(tmp_path, "".join(f"[10/20/2020-19:56:29] [I] {line}\n" for line in lines))
    assert (log.latency_ms, log.p99_latency_ms, log.max_latency_ms) == (5, 8, 9)
    assert (log.inferences_per_s, log.details["compute_ms"]) == (None, 4)
    assert timed(log) == [("conv 1 + relu 2", 0.004, None)]


def test_trtexec_without_its_summary(tmp_path):
    before, after = samples.TRTEXEC.split("[02/03/2025-10:00:14] [I] === Performance")
    assert read(tmp_path, before).latency_ms == 2.45
    table = read(tmp_path, after[after.index("[02/03/2025-10:00:17]") :])
    assert (table.latency_ms, table.span) == (2, "layers")


def test_of_several_runs_the_last_that_was_timed_counts(tmp_path):
    second = samples.TRTEXEC.replace("median = 2.5 ms", "median = 2.75 ms")
    log = read(tmp_path, samples.TRTEXEC + second + samples.TRTEXEC[:150])
    assert log.latency_ms == 2.75
    assert "2 timed runs" in log.notes[0]


def test_a_failed_trtexec_is_an_error_that_gives_its_cause(tmp_path):
    text = (
        "&&&& RUNNING TensorRT.trtexec\n[E] Cannot use DLA core 3\n&&&& FAILED TensorRT.trtexec\n"
    )
    with pytest.raises(InputError, match="Cannot use DLA core 3"):
        read(tmp_path, text)


def test_a_dla_subgraph_gets_the_time_that_is_booked_on_its_copy(tmp_path):
    log = read(tmp_path, samples.PROFILE)
    assert timed(log)[1] == ("{ForeignNode[stem...deep]}", 3.01, "DLA")
    assert sum(layer.ms for layer in log.layers) == approx(log.latency_ms) == 4
    assert log.layers[-1].name == r'say "hi" \d + logits'


def test_a_gpu_subgraph_is_not_taken_for_the_dlas(tmp_path):
    log = read(tmp_path, samples.PROFILE.replace("c from nvm", "c"))
    assert timed(log)[1] == ("{ForeignNode[stem...deep]}", 0.01, None)


def test_a_cut_profile_does_not_look_faster(tmp_path):
    log = read(tmp_path, samples.PROFILE[: samples.PROFILE.index('"averageMs" : 3') + 15])
    assert (len(log.layers), log.latency_ms) == (3, approx(4))
    assert "cut short" in log.notes[-1]


@pytest.mark.parametrize("indent", [None, 2])
def test_times(tmp_path, indent):
    log = read(tmp_path, json.dumps(json.loads(samples.TIMES), indent=indent, sort_keys=True))
    assert (log.samples, log.latency_ms, log.max_latency_ms) == (3, 3, 9)
    assert log.inferences_per_s == approx(200)


def test_layer_information_with_and_without_detail(tmp_path):
    dla, gpu = read(tmp_path, samples.LAYERS).layers
    assert (dla.placement, gpu.placement, gpu.sources) == ("DLA", "GPU", ("c", "logits"))
    bare = read(tmp_path, '{"Layers": ["a + b"\n,"c"\n],\n"Bindings": ["x"]}')
    assert [(layer.name, layer.placement) for layer in bare.layers] == [
        ("a + b", None),
        ("c", None),
    ]


def test_a_basic_qnn_profile_times_the_call_and_a_detailed_one_the_accelerator(tmp_path):
    basic, detailed = read(tmp_path, samples.QNN_BASIC), read(tmp_path, samples.QNN_DETAILED)
    assert (basic.samples, basic.latency_ms, basic.max_latency_ms) == (3, 0.91, 5)
    assert (basic.span, detailed.span, detailed.latency_ms) == ("call", "accelerator", 0.2)
    assert timed(detailed)[1:] == [
        ("stem:Conv_token_1_2", 0.05, None),
        ("middle:Conv_3", 0.15, None),
    ]


def test_qnn_profile_viewers_csv_and_text(tmp_path):
    rows = [
        "Backend version: v2.40",
        samples.QNN_HEADER.strip().replace(",", ", "),
        "1, INIT, 70000, US, NETRUN, ROOT, null",
        "2, EXECUTE, 1200, US, NETRUN, ROOT, Graph 0: model",
        "2, EXECUTE, 1100, US, BACKEND, ROOT, QNN (execute) time",
        "3, EXECUTE IPS, 800.5, INF/SEC, NETRUN, ROOT, null",
    ]
    assert read(tmp_path, "\n".join(rows) + "\n").latency_ms == 1.2
    with pytest.raises(InputError, match="2 graphs"):
        read(tmp_path, "\n".join([*rows, rows[3].replace("0: model", "1: other"), ""]))
    text = read(tmp_path, samples.QNN_TEXT)
    assert (text.latency_ms, text.max_latency_ms, text.span) == (1.5, 1.9, "call")


def test_a_compilers_estimate_never_reads_as_measured(tmp_path):
    row = "0,BACKEND,460000,CYCLES,BACKEND,SUB-EVENT,Simulated (Accelerator exec cycles)\n"
    with pytest.raises(InputError, match="only estimates"):
        read(tmp_path, samples.QNN_HEADER + row)


def test_nor_does_the_emulators_time(tmp_path):
    with pytest.raises(InputError, match="emulator"):
        read(tmp_path, samples.QNN_BASIC.replace("4,COUNT", "0,COUNT"))


def test_qhas(tmp_path):
    log = read(tmp_path, samples.QHAS)
    assert (log.latency_ms, log.cycles, timed(log)) == (0.8, 960000, [("stem:Conv", 0.2, None)])


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (samples.PMU, 1),
        ("boot\n" * 5000 + samples.PMU * 3, 3),
        ("INFO - NPU ACTIVE cycles: 249000\nINFO - NPU IDLE cycles: 1000\nNPU TOTAL cycles: 25", 1),
        ("[INFO] Profile for Inference:\n\tActive NPU cycles: 249000\n\tIdle NPU cycles:  1000\n", 1),
        ("Number of samples: 4\nNPU TOTAL cycles: 1000000/ 250000 / 240000 / 260000 \n", 4),
        ("\x1b[32mEthos-U PMU report:\nethosu_pmu_cycle_cntr : 250000\x1b[0m\nethosu_pmu_cntr0 : 7\n", 1),
        ("NPU Inferences : 2\nethosu_pmu_cycle_cntr : 500000 (250000.00 per inference)\n", 2),
        (samples.PMU + "Profile for post-processing:\nINFO - NPU TOTAL: 9 cycles\n", 1),
    ],
    ids=["kit", "repeated", "cut", "early kit", "full", "zephyr", "executorch", "sections"],
)  # fmt: skip
def test_ethos_u_counters(tmp_path, text, count):
    log = read(tmp_path, text)
    assert (log.cycles, log.samples, log.latency_ms) == (250000, count, None)


def test_a_count_that_may_have_lost_digits_is_refused(tmp_path):
    with pytest.raises(InputError, match="no whole count"):
        read(tmp_path, "Ethos-U PMU report:\nethosu_pmu_cycle_cntr : 25")


def test_mlperf_tiny(tmp_path):
    log = read(tmp_path, samples.MLPERF)
    assert (log.latency_ms, log.mean_power_w, log.energy_mj) == approx((5, 0.04, 0.2))
    window = "ulp-ml: Energy data for window 1\nulp-ml: Power : 900.0 uW\nulp-ml: Energy/Inf. : 30.0 uJ/inf.\n"
    log = read(tmp_path, window)
    assert (log.samples, log.mean_power_w, log.energy_mj) == approx((1, 0.0009, 0.03))
    speed = "Performance results for window 1\n  # Inferences : 2000\n  Runtime: 10.0 sec.\n"
    assert read(tmp_path, speed).latency_ms == 5


def test_the_slowest_call_of_all_the_runs_in_a_log_is_kept(tmp_path):
    slow = samples.TRTEXEC.replace("max = 4 ms", "max = 40 ms")
    assert read(tmp_path, slow + samples.TRTEXEC).max_latency_ms == 40
    trials = samples.MLPERF.replace("10.0", "30.0") + 2 * samples.MLPERF
    assert (read(tmp_path, trials).latency_ms, read(tmp_path, trials).max_latency_ms) == (5, 15)


def test_qnn_times_in_another_unit_are_converted(tmp_path):
    assert read(tmp_path, samples.QNN_BASIC.replace("5000,US", "7,MS")).max_latency_ms == 7
    assert read(tmp_path, samples.QNN_TEXT.replace("1900 us", "7.5 ms")).max_latency_ms == 7.5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (samples.QNN_BASIC.replace("5000,US", "7,TICKS"), "no unit of time"),
        (samples.QNN_TEXT.replace("1900 us", "1,900 us"), "not a plain number"),
        (samples.QNN_BASIC.replace("5000,US", "5.000,US"), "not a plain number"),
        (samples.TRTEXEC.replace("max = 4 ms", "max = 4 s"), "not plain milliseconds"),
        (samples.TRTEXEC.replace("(ms)", "(us)"), "not plain milliseconds"),
        (samples.TIMES.replace(', "latencyMs" : 3', ""), "row 2 is not whole"),
        (samples.PROFILE.replace('"averageMs" : 3,', ""), "row 5 is not whole"),
    ],
    ids=["qnn", "viewer", "grouped", "trtexec", "table", "times", "profile"],
)
def test_a_time_that_cannot_be_read_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (samples.PMU + "NPU TOTAL: 9,000,000 cycles\n", 7),
        (samples.QNN_BASIC + "0,EXECUTE,90000\n", 12),
        (samples.MLPERF + "Runtime: 12 min\n", 9),
    ],
    ids=["pmu", "qnn", "mlperf"],
)
def test_a_line_that_is_skipped_is_named(tmp_path, text, line):
    assert read(tmp_path, text).notes[-1].startswith(f"Line {line} ")
