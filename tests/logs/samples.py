"""A small log of each format, laid out as its tool writes it. The figures are made up."""
# ruff: noqa: E501

from camshaft.logs import read_log

TRTEXEC = """\
&&&& RUNNING TensorRT.trtexec [TensorRT v8602] # trtexec --onnx=m.onnx --useDLACore=0
[02/03/2025-10:00:00] [I] Data transfers: Enabled
[02/03/2025-10:00:01] [I] [TRT] ---------- Layers Running on DLA ----------
[02/03/2025-10:00:01] [I] [TRT] [DlaLayer] {ForeignNode[stem...deep]}
[02/03/2025-10:00:01] [I] [TRT] ---------- Layers Running on GPU ----------
[02/03/2025-10:00:01] [I] [TRT] [GpuLayer] CONVOLUTION: logits
[02/03/2025-10:00:10] [I] Created input binding for x with dimensions 1x3x16x16
[02/03/2025-10:00:14] [I] Timing trace has 2000 queries over 4 s
[02/03/2025-10:00:14] [I] Average on 10 runs - GPU latency: 1.9 ms - Host latency: 2.45 ms (enqueue 1 ms)
[02/03/2025-10:00:14] [I] === Performance summary ===
[02/03/2025-10:00:14] [I] Throughput: 500 qps
[02/03/2025-10:00:14] [I] Latency: min = 2.25 ms, max = 4 ms, mean = 2.6 ms, median = 2.5 ms, \
percentile(90%) = 2.7 ms, percentile(99%) = 3.5 ms
[02/03/2025-10:00:14] [I] End-to-End Host Latency: min = 4 ms, max = 9 ms, mean = 5 ms, median = 5 ms
[02/03/2025-10:00:14] [I] H2D Latency: min = 0.2 ms, max = 0.4 ms, mean = 0.3 ms, median = 0.3 ms
[02/03/2025-10:00:14] [I] GPU Compute Time: min = 1.8 ms, max = 3 ms, mean = 2 ms, median = 1.95 ms
[02/03/2025-10:00:14] [I] Total GPU Compute Time: 3.9 s
[02/03/2025-10:00:17] [I] === Profile (1000 iterations ) ===
[02/03/2025-10:00:17] [I]    Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer
[02/03/2025-10:00:17] [I]       10.00       0.0100       0.0100       0.5   {ForeignNode[stem...deep]}
[02/03/2025-10:00:17] [I]     1690.00       1.6900       1.6800      84.5   c from nvm
[02/03/2025-10:00:17] [I]      300.00       0.3000       0.3000      15.0   logits
[02/03/2025-10:00:17] [I]     2000.00       2.0000       1.9900     100.0   Total
&&&& PASSED TensorRT.trtexec [TensorRT v8602] # trtexec --onnx=m.onnx --useDLACore=0
"""

PROFILE = """\
[
  { "count" : 10 }
, { "name" : "x to nvm", "timeMs" : 1, "averageMs" : 0.1, "medianMs" : 0.1, "percentage" : 2.5 }
, { "name" : "{ForeignNode[stem...deep]}", "timeMs" : 0.1, "averageMs" : 0.01, "percentage" : 0.25 }
, { "name" : "x copy finish", "timeMs" : 0.9, "averageMs" : 0.09, "percentage" : 2.25 }
, { "name" : "c from nvm", "timeMs" : 30, "averageMs" : 3, "percentage" : 75 }
, { "name" : "say "hi" \\d + logits", "timeMs" : 8, "averageMs" : 0.8, "percentage" : 20 }
]
"""

TIMES = """\
[
  { "startH2dMs" : 200, "endD2hMs" : 209, "computeMs" : 8, "latencyMs" : 9 }
, { "startH2dMs" : 209, "endD2hMs" : 212, "computeMs" : 2, "latencyMs" : 3 }
, { "startH2dMs" : 212, "endD2hMs" : 215, "computeMs" : 2, "latencyMs" : 2.75 }
]
"""

LAYERS = """\
{"Layers": [{
  "Name": "{ForeignNode[stem...deep]}",
  "LayerType": "DLA",
  "Inputs": [{"Name": "x", "Dimensions": [1,3,16,16]}]
},{
  "Name": "__myl_Fc_myl3_0",
  "LayerType": "kgen",
  "Metadata": "[ONNX Layer: c]\\u001e[ONNX Layer: logits]"
}],
"Bindings": ["x"
,"logits"
]}
"""

QNN_HEADER = (
    "Msg Timestamp,Message,Time,Unit of Measurement,Timing Source,Event Level,Event Identifier\n"
)
QNN_BASIC = QNN_HEADER + "0,FINALIZE,90000,US,BACKEND,ROOT,QNN (finalize) time\n"
QNN_BASIC += "".join(
    f"0,BACKEND,4,COUNT,BACKEND,ROOT,Number of HVX threads used\n"
    f"0,BACKEND,{us - 400},US,BACKEND,ROOT,Accelerator (execute) time\n"
    f"0,EXECUTE,{us},US,BACKEND,ROOT,QNN (execute) time\n"
    for us in (5000, 900, 910)
)
QNN_DETAILED = (
    QNN_HEADER
    + """\
0,BACKEND,4000,CYCLES,BACKEND,ROOT,Accelerator (execute) time (cycles)
0,NODE,0,CYCLES,BACKEND,SUB-EVENT,Input OpId_2 (cycles)
0,NODE,1000,CYCLES,BACKEND,SUB-EVENT,stem:Conv_token_1_2:OpId_16 (cycles)
0,NODE,3000,CYCLES,BACKEND,SUB-EVENT,middle:Conv_3:OpId_24 (cycles)
0,BACKEND,200,US,BACKEND,ROOT,Accelerator (execute) time
0,UNKNOWN,UNKNOWN,OBJECT,BACKEND,ROOT,Unknown event type
0,EXECUTE,3000,US,BACKEND,ROOT,QNN (execute) time
"""
)

QNN_TEXT = """\
Finalize Stats:
---------------
Graph 0 (model):
    NetRun:  250000 us

Execute Stats (Average):
------------------------
Graph 0 (model):
    NetRun:  1500 us
    Backend (Number of HVX threads used): 4 count
    Backend (Accelerator (execute) time): 1100 us

Execute Stats (Max):
Graph 0 (model):
    NetRun:  1900 us
"""

QHAS = """{"header": {"artifact_type": "QHAS"}, "data": {
"htp_overall_summary": {"data": [{"time_us": 800, "timeline_cycles": 960000, "total_dram": 4096}]},
"qnn_op_instances_nodes": {"data": [
{"qnn_op": "stem:Conv", "qnn_op_type": "Conv2d", "cycles": 500, "percent_active_cycles": 25.0}]}}}
"""

PMU = """\
INFO - Total number of inferences: 1
INFO - Profile for Inference:
INFO - NPU ACTIVE: 249000 cycles
INFO - NPU AXI0_RD_DATA_BEAT_RECEIVED: 1200 beats
INFO - NPU IDLE: 1000 cycles
INFO - NPU TOTAL: 250000 cycles
"""

MLPERF = """\
Power Edition Output
Energy data for trial 0
  Elapsed time  : 10.0
  Inferences    : 2000
  Power         : 40.0 mW.
  Total Energy  : 400000.0 uJ
  Energy/Inf    : 200.0 uJ/inf
Median energy cost is 200.0 uJ/inf.
"""

METER = "time_s,temperature_c,power_w\n0,40.5,4.0\n1,41.5,6.0\n2,42.5,8.0\n"


def tegrastats(second, celsius, milliwatts):
    return (
        f"02-03-2025 10:00:{second:02} RAM 1750/7620MB (lfb 112x4MB) CPU [13%@1344,off] "
        f"GR3D_FREQ 9%@[612] NVDLA0 @1369 NVDLA1 off cpu@40C tj@{celsius}C CV0@-256C "
        f"VDD_IN {milliwatts}mW/99mW VDD_SOC 1400mW/1400mW\n"
    )


# The load lasts from 10:00:10 to 10:00:14, as in TRTEXEC.
TEGRASTATS = "".join(
    tegrastats(second, *((61.5, 12000) if 10 <= second <= 14 else (45, 4000)))
    for second in range(5, 25)
)

PROGRAM = (
    '{"model": "lanes.onnx", "target": "cpu", "verdict": "met", "emulated": null, "runs": 9, '
    '"latency_ms": 5.1, "inference": {"name": "inference", "ms": 4.5, "p99_ms": 6, "max_ms": 6}, '
    '"stages": [{"name": "part 0", "engine": "cpu", "ms": 4.5, "p99_ms": 6, "max_ms": 6}]}\n'
)

ALL = {
    "camshaft-run": PROGRAM,
    "trtexec-log": TRTEXEC,
    "trtexec-profile": PROFILE,
    "trtexec-times": TIMES,
    "trtexec-layers": LAYERS,
    "qnn-csv": QNN_DETAILED,
    "qnn-text": QNN_TEXT,
    "qnn-summary": QHAS,
    "ethosu-pmu": PMU,
    "tegrastats": TEGRASTATS,
    "power-csv": METER,
    "mlperf-tiny": MLPERF,
}


def saved(folder, text, name="board.log"):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def read(folder, text):
    return read_log(saved(folder, text))
