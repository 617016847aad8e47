"""Real logs. Each figure is worked out from the file in another way than the reader's."""

import csv
import json
import re
from statistics import fmean, median

import pytest
from pytest import approx

from camshaft import InputError
from camshaft.logs import read_log
from tests.logs.samples import read

FOLDERS = {
    "ethosu_pmu": {"ethosu-pmu"},
    "power": {"power-csv", "mlperf-tiny"},
    "qnn_profile": {"qnn-csv", "qnn-summary"},
    "tegrastats": {"tegrastats"},
    "trtexec_layerinfo": {"trtexec-layers"},
    "trtexec_log": {"trtexec-log"},
    "trtexec_profile": {"trtexec-profile"},
    "trtexec_times": {"trtexec-times"},
}


@pytest.fixture
def files(corpus):
    def of(pattern):
        found = sorted(path for path in (corpus / "logs").glob(pattern) if path.suffix != ".md")
        assert found
        return found

    return of


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_measurement_is_read_alike_with_crlf_or_a_cut_last_line(files, folder, tmp_path):
    paths = files(f"{folder}/*")
    assert {read_log(path).format for path in paths} == FOLDERS[folder]
    for path in paths:
        content, clean = path.read_bytes(), read_log(path).model_copy(update={"file": "board.log"})
        windows = b"\xef\xbb\xbf" + content.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        assert read(tmp_path, windows) == clean
        for lost in (3, 20):
            cut = read(tmp_path, content.rstrip()[:-lost])
            for figure in ("latency_ms", "cycles", "mean_power_w", "max_temperature_c"):
                wanted = getattr(clean, figure)
                assert getattr(cut, figure) == (wanted and approx(wanted, rel=0.01)), path


def test_what_is_no_measurement_is_refused(files, corpus):
    for path in [*files("trt_calibration_cache/*"), *(corpus / "logs").glob("*/SOURCES.md")]:
        with pytest.raises(InputError, match="known formats"):
            read_log(path)


def test_tegrastats(files):
    for path in files("tegrastats/*"):
        text, log = path.read_text(), read_log(path)
        rails = ["VDD_IN"] if "VDD_IN" in text else ["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"]
        milliwatts = [fmean(map(int, re.findall(rf"{rail} (\d+)mW", text))) for rail in rails]
        assert log.samples == len(text.splitlines())
        assert log.mean_power_w == approx(sum(milliwatts) / 1e3)
        assert log.max_temperature_c == max(map(float, re.findall(r"(?<!PMIC)@([\d.]+)C", text)))


def test_the_rails_csv_has_a_total_and_a_dead_sensor(files):
    (path,) = files("power/*.csv")
    rows, log = list(csv.DictReader(path.read_text().splitlines())), read_log(path)
    assert log.samples == len(rows)
    assert log.duration_s == int(rows[-1]["t_ms"]) / 1e3
    assert log.mean_power_w == approx(fmean(int(row["power_in_mw"]) for row in rows) / 1e3)
    assert {row["board_temp_c"] for row in rows} == {"0.0"}
    assert log.max_temperature_c is None


def test_mlperf_tiny_energy(files):
    (path,) = files("power/*.txt")
    text, log = path.read_text(), read_log(path)
    seconds = median(map(float, re.findall(r"Elapsed time +: (\S+)", text)))
    assert log.energy_mj == approx(float(text.split("cost is ")[1].split()[0]) / 1e3)
    assert log.latency_ms == approx(1e3 * seconds / int(re.search(r"Inferences +: (\d+)", text)[1]))
    assert log.mean_power_w * log.latency_ms == approx(log.energy_mj, rel=1e-3)


def test_ethos_u_counts_are_those_of_one_inference(files):
    for path in files("ethosu_pmu/*"):
        text, log = path.read_text(), read_log(path)
        assert log.cycles == int(text.split()[-1])
        assert log.samples == int(re.search(r"inferences: (\d+)", text)[1])
        assert log.latency_ms is None


def test_trtexec_logs(files):
    for path in files("trtexec_log/*"):
        text, log = path.read_text(), read_log(path)
        latency = re.search(r"\] Latency: .*?max = (\S+).*?median = (\S+)", text)
        assert (log.max_latency_ms, log.latency_ms) == (
            tuple(map(float, latency.groups())) if latency else (None, None)
        )
        assert log.inferences_per_s == float(re.search(r"Throughput: (\S+)", text)[1])
        placements = [layer.placement for layer in log.layers or ()]
        assert placements == [where.upper() for where in re.findall(r"\[(Dla|Gpu)Layer", text)]


def test_trtexec_exports(files):
    for path in files("trtexec_profile/*"):
        rows, log = json.loads(path.read_text())[1:], read_log(path)
        assert [(x.name, x.ms) for x in log.layers] == [(x["name"], x["averageMs"]) for x in rows]
        assert log.latency_ms == approx(sum(row["averageMs"] for row in rows))
    for path in files("trtexec_times/*"):
        times_ms, log = [x["latencyMs"] for x in json.loads(path.read_text())], read_log(path)
        assert (log.samples, log.latency_ms) == (len(times_ms), approx(median(times_ms)))
    for path in files("trtexec_layerinfo/*"):
        rows, log = json.loads(path.read_text())["Layers"], read_log(path)
        assert [(x.name, x.op) for x in log.layers] == [(x["Name"], x["LayerType"]) for x in rows]


def test_qnn(files):
    (path,) = files("qnn_profile/*.csv")
    rows, log = list(csv.reader(path.read_text().splitlines())), read_log(path)
    times_us = [int(row[2]) for row in rows if row[6] == "Accelerator (execute) time"]
    assert (log.samples, log.latency_ms) == (len(times_us), median(times_us) / 1e3)
    assert len(log.layers) * log.samples == sum(row[1] == "NODE" for row in rows)
    assert sum(layer.ms for layer in log.layers) == approx(log.latency_ms, rel=0.02)

    (path,) = files("qnn_profile/*.json")
    tables, log = json.loads(path.read_text())["data"], read_log(path)
    assert log.latency_ms == tables["htp_overall_summary"]["data"][0]["time_us"] / 1e3
    nodes = tables["qnn_op_instances_nodes"]["data"]
    assert [(x.name, x.cycles) for x in log.layers] == [(x["qnn_op"], x["cycles"]) for x in nodes]
