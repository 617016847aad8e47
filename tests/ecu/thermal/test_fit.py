import json
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from scipy import signal

from camshaft.ecu.thermal import samples
from camshaft.ecu.thermal.fit import fit
from camshaft.errors import InputError

NETWORKS = {
    "one": [(2.0, 40)],
    "two": [(0.6, 4), (1.5, 90)],
    "three": [(0.4, 2), (0.8, 20), (1.6, 200)],
}


def steps(count, every):
    return np.resize(np.repeat([5.0, 15, 8, 20, 4, 12], every), count)


def heated(network, power_w, *, cold=False, noise_k=0.05, seed=0):
    """By SciPy's own simulator, at 30 °C and a sample a second."""
    resistances, lags = np.array(network, float).T
    board = (np.diag(-1 / lags), (resistances / lags)[:, None], np.ones((1, len(lags))), 0)
    start = resistances * (0 if cold else power_w[0])
    rise_k = signal.lsim(board, power_w, np.arange(len(power_w)), start, interp=False)[1]
    return 30 + rise_k + np.random.default_rng(seed).normal(0, noise_k, len(power_w))


def csv(folder, **columns):
    path = folder / "log.csv"
    table = np.column_stack([np.arange(len(columns["power_w"])), *columns.values()])
    np.savetxt(path, table, "%.4f", ",", header=",".join(["time_s", *columns]), comments="")
    return path


@pytest.mark.parametrize("cold", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_known_network_is_recovered_within_five_percent(tmp_path, name, cold):
    power_w = steps(1800, 300)
    log = csv(tmp_path, power_w=power_w, temperature_c=heated(NETWORKS[name], power_w, cold=cold))
    result = fit(log)
    found = [(branch.resistance_k_per_w, branch.time_constant_s) for branch in result.branches]
    np.testing.assert_allclose(found, NETWORKS[name], rtol=0.05)
    assert result.ambient_c == pytest.approx(30, abs=0.2)
    assert result.steady_start != cold


def test_the_interval_holds_the_truth_though_the_noise_wanders(tmp_path):
    power_w, held = steps(400, 100), 0
    for seed in range(8, 20):
        wander_k = signal.lfilter([0.1], [1, -0.95], np.random.default_rng(seed).normal(size=400))
        temperature_c = heated(NETWORKS["one"], power_w, seed=seed + 100) + wander_k
        low, high = fit(csv(tmp_path, power_w=power_w, temp_c=temperature_c)).resistance_interval
        held += low < 2 < high
        assert high - low < 0.4
    assert held >= 10


def test_a_logged_ambient_is_followed(tmp_path):
    power_w, drift_k = steps(600, 100), np.linspace(0, 40, 600)
    temperature_c = heated(NETWORKS["one"], power_w) + drift_k
    result = fit(csv(tmp_path, power_w=power_w, ambient_c=30 + drift_k, soc_temp_c=temperature_c))
    assert (result.sensor, result.ambient_interval) == ("soc_temp_c", None)
    assert result.resistance_k_per_w == pytest.approx(2, rel=0.01)


def test_a_long_log_is_averaged_down(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "MOST_SAMPLES", 700)
    power_w = steps(9000, 1500)
    result = fit(csv(tmp_path, power_w=power_w, temp_c=heated([(1.2, 400)], power_w)), branches=1)
    assert result.samples == 9000
    assert result.resistance_k_per_w == pytest.approx(1.2, rel=0.01)
    assert result.branches[0].time_constant_s == pytest.approx(400, rel=0.02)


def test_tegrastats_in_whole_half_degrees_without_times(tmp_path):
    power_w = steps(600, 150)
    temperature_c = np.round(2 * heated(NETWORKS["one"], power_w)) / 2
    log = tmp_path / "tegrastats.log"
    log.write_text(
        "".join(
            f"RAM 900/7771MB (lfb 1x4MB) PMIC@100C AUX@{c / 2}C GPU@{c}C VDD_IN {w * 1e3:.0f}/1\n"
            for c, w in zip(temperature_c, power_w, strict=True)
        )
    )
    result = fit(log, interval_s=0.5)
    assert result.sensor == "GPU"
    assert result.resistance_k_per_w == pytest.approx(2, rel=0.02)
    assert result.branches[-1].time_constant_s == pytest.approx(20, rel=0.05)
    assert "--interval" in result.notes[-1]
    assert fit(log, sensor="aux").resistance_k_per_w == pytest.approx(1, rel=0.02)
    with pytest.raises(InputError, match=r"no rail 'VDDIN'. Did you mean 'VDD_IN'"):
        fit(log, rail="VDDIN")


@pytest.mark.parametrize(
    ("power_w", "temperature_c", "cause"),
    [
        (5 + steps(600, 100) / 20, None, "swings too little"),
        (np.where(np.arange(600) == 99, 30.0, 5), None, "swings too little"),
        (steps(20, 5), None, "has 20 samples"),
        (steps(600, 100), 50 + np.sin(np.arange(600)), "does not follow"),
        (steps(600, 100), 80 - steps(600, 100), "does not follow"),
        (steps(600, 100), np.full(600, 50), "no temperature that changes"),
        (steps(60, 30), heated([(3, 900)], steps(60, 30), noise_k=0.02), "does not fix"),
    ],
)
def test_a_log_that_fixes_no_network_is_refused(tmp_path, power_w, temperature_c, cause):
    if temperature_c is None:
        temperature_c = heated(NETWORKS["one"], power_w)
    with pytest.raises(InputError, match=f"log.csv.*{cause}"):
        fit(csv(tmp_path, power_w=power_w, temperature_c=temperature_c))


def test_real_boards(corpus):
    logs = corpus / "logs/tegrastats"
    xavier = fit(logs / "xavier_nx_burn_105s.log")
    assert xavier.rms_k < 0.5
    assert xavier.max_error_k < 1
    assert xavier.resistance_k_per_w == pytest.approx(1.86, rel=0.05)
    assert fit(logs / "orin_nano_5min_load.log").rms_k < 0.2
    with pytest.raises(InputError, match="swings too little"):
        fit(logs / "orin_nano_30min.log")


def test_the_command_prints_a_table_for_the_ecu_file(tmp_path):
    power_w = steps(400, 100)
    log = csv(tmp_path, power_w=power_w, temperature_c=heated(NETWORKS["one"], power_w))
    command = [sys.executable, "-m", "camshaft", "thermal", "fit", log, "--ambient", "30 °C"]
    document = json.loads(subprocess.check_output([*command, "--json"]))
    assert document["resistance_k_per_w"] == pytest.approx(2, rel=0.01)
    pasted = subprocess.check_output(command, text=True).split("For the ECU file:")[1]
    (branch,) = tomllib.loads(pasted)["thermal"]["network"]
    assert branch["resistance_k_per_w"] == pytest.approx(2, rel=0.01)
