"""The child process that loads Qualcomm's libraries. It works on the files of its own folder.

The job is `compile`, `explain`, `serialize` or `emulate`. The fork server loads this file by its
path, and it imports nothing of Camshaft, which halves the server's time to start.
"""

import ctypes
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

SOURCE = "model.onnx"
WRAPPER = "model_ctx.onnx"
BINARY = "model_ctx_qnn.bin"  # the provider names it after the wrapper


def warm_up() -> None:
    """Loads the libraries once for all jobs. It starts no thread, and creates no session."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime  # noqa: F401
    import onnxruntime_qnn as qnn

    ctypes.CDLL(qnn.get_qnn_htp_path())


def main(job: str, provider_options: dict[str, str], libraries: list[str]) -> None:
    import onnxruntime as ort
    import onnxruntime_qnn as qnn

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    for library in libraries:  # the user's, for custom operators on the host
        options.register_custom_ops_library(library)
    # Only the verbose log says why a node was rejected, and only if it is on from the start.
    options.log_severity_level = 0 if job == "explain" else 3
    ort.set_default_logger_severity(options.log_severity_level)
    ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    devices = [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]
    options.add_provider_for_devices(devices, provider_options)
    if job == "emulate":
        _keep_to_one_core()
        # The fused integer kernels that host nodes would get saturate on x86.
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        _emulate(ort.InferenceSession(WRAPPER, options, enable_fallback=False))
        return
    if job != "serialize":  # the IR back end writes its own file, and has no context binary
        options.add_session_config_entry("ep.context_enable", "1")
        options.add_session_config_entry("ep.context_embed_mode", "0")
        options.add_session_config_entry("ep.context_file_path", WRAPPER)
    ort.InferenceSession(SOURCE, options, enable_fallback=False)


def _keep_to_one_core() -> None:
    """One thread does most of the emulator's work, and the rest spin on every core they get."""
    with suppress(OSError, ValueError):
        os.sched_setaffinity(0, [ctypes.CDLL(None).sched_getcpu()])


def _emulate(session: Any) -> None:
    """Each `N.in.npz` gives `N.out.npz`; both hold their arrays in the model's order."""
    names = [entry.name for entry in session.get_inputs()]
    for path in Path().glob("*.in.npz"):
        with np.load(path) as inputs:
            outputs = session.run(None, dict(zip(names, inputs.values(), strict=True)))
        np.savez(path.name.replace(".in.", ".out."), *outputs)
