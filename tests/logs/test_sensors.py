"""tegrastats and meters' tables."""
# ruff: noqa: E501

import tracemalloc

import numpy as np
import pytest
from pytest import approx

from camshaft import InputError
from camshaft.logs import read_log, read_series, read_typed
from tests.logs import samples
from tests.logs.samples import read, saved, tegrastats

RAM = "RAM 900/3964MB (lfb 98x4MB) "
# Each is at 52.5 C at its hottest, and draws 6 W.
GENERATIONS = {
    "nano": "SWAP 5/1982MB (cached 1MB) IRAM 0/252kB(lfb 252kB) CPU [16%@204,off] EMC_FREQ 0%@204 "
    "GR3D_FREQ 0%@76 APE 25 PLL@34C CPU@52.5C PMIC@100C POM_5V_IN 6000/1022 POM_5V_GPU 900/0",
    "tx2": "CPU [0%@960,off] EMC_FREQ 10%@665 GR3D_FREQ 53%@140 MTS fg 0% bg 0% BCPU@52.5C "
    "PMIC@100C VDD_SYS_GPU 152/152 VDD_IN 6000/3177 VDD_4V0_WIFI 0/0",
    "agx xavier": "CPU [1%@1190] EMC_FREQ 0% GR3D_FREQ 0% AO@32.5C GPU@52.5C PMIC@100C GPU 1000/0 "
    "CPU 500/216 SOC 1500/864 CV 0/0 VDDRQ 1000/144 SYS5V 2000/1800",
    "agx orin": "CPU [1%@729,off] GR3D_FREQ 0%@[0,0] NVDLA0 off CV0@-256C tj@52.5C VDD_GPU_SOC "
    "2500mW/1mW VDD_CPU_CV 500mW/1mW VIN_SYS_5V0 3000mW/1mW NC 0mW/0mW VDDQ_VDD2_1V8AO 300mW/1mW",
    "thor": "CPU [10%@1512] cpu@50C/70C tj@52.5C/71C VDD_GPU 2000mW/1mW/9000mW "
    "VDD_CPU_SOC_MSS 1000mW/1mW/9000mW VIN_SYS_5V0 1000mW/1mW/9000mW VIN 6000mW/1mW/9000mW",
}


@pytest.mark.parametrize("board", GENERATIONS)
@pytest.mark.parametrize("stamp", ["", "10-31-2024 21:03:11 ", "[2024-10-31 21:03:11.5] "])
def test_every_generation(tmp_path, board, stamp):
    log = read(tmp_path, f"$ sudo tegrastats\n{(stamp + RAM + GENERATIONS[board] + chr(10)) * 2}^C")
    assert (log.samples, log.max_temperature_c, log.mean_power_w) == (2, 52.5, approx(6))


def test_a_line_cut_anywhere_gives_no_wrong_figure(tmp_path):
    line = RAM + GENERATIONS["agx xavier"] + "\n"
    for length in range(len(line)):
        for rest in ("", "\0\0" + line):  # the logger was stopped; or the power was cut
            log = read(tmp_path, line * 2 + line[:length] + rest)
            assert (log.mean_power_w, log.max_temperature_c) == (approx(6), 52.5), length


def test_a_garbled_number_loses_only_its_line(tmp_path):
    lines = [tegrastats(1, 50, 4000), tegrastats(2, 50, "9" * 400), tegrastats(3, 50, 4000)]
    log = read(tmp_path, "".join(lines))
    assert log.mean_power_w == 4


def test_sensors_and_clocks_come_and_go(tmp_path):
    awake = tegrastats(1, 50, 4000).replace("CV0@-256C", "CV0@70C")
    asleep = tegrastats(2, 50, 6000).replace("@1369", "off").replace("[612]", "[0]")
    log = read(tmp_path, awake + asleep)
    assert (log.samples, log.max_temperature_c, log.mean_power_w) == (2, 70, 5)
    assert log.mean_clocks_mhz == {"cpu": 1344, "gpu": 612, "dla0": 1369}


def test_samples_of_one_second_are_spread_over_it(tmp_path):
    text = "".join(tegrastats(second, 50, 4000) for second in (1, 1, 2, 2, 4))
    (block,) = read_series(saved(tmp_path, text))
    assert block.seconds.tolist() == [0, 0.5, 1, 1.5, 3]


@pytest.mark.parametrize(
    ("header", "row"), [("", tegrastats(1, 50, 4000)), ("t_s,temp_c,power_w\n", "1,50,4\n")]
)
def test_memory_does_not_grow_with_the_log(tmp_path, monkeypatch, header, row):
    monkeypatch.setattr("camshaft.logs.text.HEAD", 2**12)
    for reader in ("tegrastats", "meter"):
        monkeypatch.setattr(f"camshaft.logs.{reader}.BLOCK", 100)
    peaks = []
    for count in (1000, 5000):
        path = saved(tmp_path, header + row * count)
        tracemalloc.start()
        assert read_log(path).samples == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize(
    "text",
    [
        samples.METER,
        "Bench supply, channel 1\n\nTime [s];Temp [°C];Power [mW]\n0;40,5;4000\n1;42,5;8000\n",
        "Timestamp(ms)\tCurrent(uA)\tVoltage (V)\tT_ambient\n0\t1000000\t5\t42.5\n5\t1400000\t5\t9\n",
        'date,time,"Power (W)",temp F\n2024-01-02,23:59:59,5,100\n2024-01-03,00:00:00,7,108.5\n',
        "timestamp, temperature.gpu, power.draw [W], power.limit [W]\n"
        "2024/01/02 10:00:00.100, 42.5, 5.00 W, 300.00 W\n2024/01/02 10:00:01.100, 41, 7.00 W, 300.00 W\n",
        "t,VDD_IN,VDD_SOC,VDD_IN_avg,tj_c\n0,5000,1000,1,42.5\n1,7000,1000,1,-256\n",
        "time_s,cpu_mw,npu_mw,temp_c\n0,1000,4000,42.5\n1,2000,5000,N/A\nTotal,3000,9000,\n",
        'time_s,remark,temp_c,power_w\n0,"fan\noff",42.5,5\n1,3" duct,40,7\n',
        "UTC,Voltage (V),Current (A),Active Power (W),Computed Power (W),Temp\n10:00:00,6,1,6,6.1,42.5\n",
    ],
    ids=["plain", "european", "current", "dates", "nvidia-smi", "jetson", "parts", "remarks", "mains"],
)  # fmt: skip
def test_meters(tmp_path, text):
    log = read(tmp_path, text)
    assert (log.format, log.mean_power_w, log.max_temperature_c) == ("power-csv", approx(6), 42.5)


def test_a_meter_may_give_one_column(tmp_path):
    assert read(tmp_path, "Bench supply\nPower (mW)\n5000\n7000\n").mean_power_w == 6
    remarks = "Power (mW)\n12,34\ntime_s,power_w\nPower in W\n0,5\n1,7\n"
    assert read(tmp_path, remarks).mean_power_w == 6


def test_power_is_weighed_by_time_but_not_over_a_pause(tmp_path):
    times_s = np.r_[np.arange(0, 10, 0.1), np.arange(10, 20.1, 1)]
    rows = "".join(f"{t:.1f},{10 if t < 10 else 2}\n" for t in times_s)
    assert read(tmp_path, "time_s,power_w\n" + rows).mean_power_w == approx(6, abs=0.25)
    assert read(tmp_path, "time_s,power_w\n0,2\n1,2\n2,8\n9000,8\n9001,2\n").mean_power_w == 4.4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,power\n0,5200\n1,5300\n", "names no unit"),
        ("time_s,current_a\n0,1\n1,1\n", "without its voltage"),
        ("time_s,power_w\n0,5\n1,oops\n", "line 3: 'oops'"),
        ('time_s,power_mw\n0,"5,200"\n', "thousands separator"),
        ("time_s;power_mw\n0;5.200\n1;980\n", "thousands separator"),
        ("time,power_w\n45355.41667,5\n45355.41668,5\n", "spreadsheet's days"),
        ("time_s,power_w\n0,5,2\n1,5,3\n", "decimal mark"),
    ],
)
def test_an_unclear_table_names_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("header", "last", "duration_s", "celsius", "watts"),
    [
        ("time (hrs),temp (℉),power_milliwatt", "2,212,6000", 7200, 100, 6),
        ("Time [mins],Temp [m°C],Power [kW]", "2,45000,0.006", 120, 45, 6),
        ("t [us],T [°F],P [uW]", "2000000,212,6000000", 2, 100, 6),
        ("t_s,T_K,P_W", "2,318.15,6", 2, 45, 6),
        ("time_days,temp_degK,measured_power", "2,318.15,6", 172_800, 45, 6),
        ("Time,Temp,Power\nmin,°F,mW", "2,113,6000", 120, 45, 6),
        ("Time,Temp,Power\n[ms],[deg F],", "2000,113,6", 2, 45, 6),
        ("Time (mm:ss),Temp (CPU),Power (total)", "01:30,45,6", 90, 45, 6),
        ("Time (h:min),jetson_nano_temp,raw_power_w", "01:30,45,6", 5400, 45, 6),
        ("measurement_time,temp_r_c,Power 15W (W)", "2,45,6", 2, 45, 6),
    ],
)
def test_units_in_headings_are_understood(tmp_path, header, last, duration_s, celsius, watts):
    first = ("00:00" if ":" in last else "0") + last[last.index(",") :]
    log = read(tmp_path, f"{header}\n{first}\n{last}\n")
    found = log.duration_s, log.max_temperature_c, log.mean_power_w
    assert found == approx((duration_s, celsius, watts)) and not log.notes


@pytest.mark.parametrize(
    "header",
    [
        "time_m,temp_c",
        "time (weeks),temp_c",
        "time_100ms,temp_c",
        "Time (10 ms),temp_c",
        "time_s,Temp (°R)",
        "time_s,Temp (0.1 C)",
        "time_s,temp_c_x10",
        "time_s,temp_milli_c",
        "time_s,power_dBm",
        "time_s,mw_power",
        "Time,Power\ns,dBm",
    ],
)
def test_a_unit_that_is_not_understood_is_refused(tmp_path, header):
    with pytest.raises(InputError, match="is not a known unit"):
        read(tmp_path, f"{header}\n0,5\n1,7\n")


def test_headings_may_repeat_but_not_change(tmp_path):
    assert read(tmp_path, "time_s,power_w\n0,5\ntime_s,power_w\n1,7\n").notes == ()
    with pytest.raises(InputError, match="line 3: the headings change"):
        read(tmp_path, "time_s,power_w\n0,5\ntime_s,power_mw\n1,700\n")


def test_no_row_is_dropped_in_silence(tmp_path):
    log = read(tmp_path, "time_s,temp_c,power_w\n0,40,5\n,120,5\n# fan\n\n2,41\n3,42,5\n4,43,5\n")
    assert (log.samples, log.notes) == (3, ("Lines 3, 6 hold no whole reading, and were skipped.",))
    assert read(tmp_path, "power_w,temp_c\n5,40\nN/A,120\n").max_temperature_c == 120
    whole = tegrastats(1, 50, 4000)
    lines = ["$ tegrastats\n", whole, whole[:100] + "\n", whole, whole[60:], whole[:100]]
    assert "Lines 3, 5, 6 " in read(tmp_path, "".join(lines)).notes[0]


@pytest.mark.parametrize("row", ["summit,95", "noon,hot", "00:61:xx,95"])
def test_a_typed_table_refuses_a_row_that_it_cannot_use(tmp_path, row):
    path = saved(tmp_path, f"time,ambient_c\n00:00:00,20\n{row}\n00:10:00,20\n")
    with pytest.raises(InputError, match="line 3"):
        list(read_typed(path))
