"""Runs files on the real TFLite Micro, from its wheel. Each has a process, as a kernel may abort.

The wheel has no Ethos-U kernel. A stand-in asks the arena for what that kernel does
(kernels/ethos_u/ethosu.cc), and computes nothing.
"""

import ctypes
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

AMPLE_BYTES = 16 << 20
_SPACE = "_ZN6tflite5micro"  # the C++ namespace of the functions that the stand-in calls
# The stand-in takes the place of this custom kernel, as the wheel's resolver is fixed.
STAND_IN = b"CIRCULAR_BUFFER"


class Outcome(NamedTuple):
    outputs: list | None  # None where AllocateTensors or Invoke failed
    log: str

    @property
    def arena_bytes(self):
        return int(re.search(r"Arena allocation total (\d+)", self.log)[1])


def run(jobs):
    """A job is a file's bytes, its inputs (None for zeros), and the size of its arena."""
    with TemporaryDirectory() as scratch:
        Path(scratch, "jobs").write_bytes(pickle.dumps(list(jobs)))
        subprocess.run([sys.executable, "-P", __file__], cwd=scratch, check=True)
        return [Outcome(*x) for x in pickle.loads(Path(scratch, "outcomes").read_bytes())]


def _install_stand_in(library):
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    persistent = library[f"{_SPACE}36MicroContextAllocatePersistentBufferEPNS0_13TfLiteContextEm"]
    scratch = library[f"{_SPACE}39MicroContextRequestScratchBufferInArenaEPNS0_13TfLiteContextEmPi"]
    persistent.argtypes, persistent.restype = (pointer, size), pointer
    scratch.argtypes = pointer, size, pointer

    @ctypes.CFUNCTYPE(pointer, pointer, pointer, size)
    def init(context, options, length):
        return persistent(context, 12)

    @ctypes.CFUNCTYPE(ctypes.c_int, pointer, ctypes.POINTER(ctypes.POINTER(ctypes.c_int)))
    def prepare(context, node):
        count, index = node[0][0] + node[1][0], ctypes.c_int()  # of its inputs and outputs
        return any(scratch(context, 8 * count, ctypes.byref(index)) for _ in range(2))

    @ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer)
    def invoke(context, node):
        return 0

    register = library[f"{_SPACE}24Register_CIRCULAR_BUFFEREv"]
    register.restype = ctypes.POINTER(pointer)
    kernel = init, None, prepare, invoke
    for slot, function in enumerate(kernel):
        register()[slot] = ctypes.cast(function, pointer)
    return kernel


def _invoke(runtime, content, inputs, arena_bytes):
    import flatbuffers

    model = runtime.convert_bytearray_to_object(content)
    for code in model.operatorCodes:
        if code.customCode == b"ethos-u":
            code.customCode, builder = STAND_IN, flatbuffers.Builder()
            builder.Finish(model.Pack(builder), b"TFL3")
            content = bytes(builder.Output())
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=arena_bytes)
    graph = model.subgraphs[0]
    for index in range(0 if graph.inputs is None else len(graph.inputs)):
        details = interpreter.get_input_details(index)
        value = np.zeros(details["shape"], details["dtype"]) if inputs is None else inputs[index]
        interpreter.set_input(value, index)
    if interpreter.invoke():
        raise RuntimeError("Invoke did not return kTfLiteOk")
    interpreter.print_allocations()
    return [interpreter.get_output(index) for index in range(len(graph.outputs))]


def _main():
    from tflite_micro import runtime

    kept = _install_stand_in(ctypes.CDLL(runtime._runtime.__file__))  # noqa: F841
    outcomes, result, log = [], Path("result"), Path("log")
    for job in pickle.loads(Path("jobs").read_bytes()):
        if not os.fork():
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
            try:
                result.write_bytes(pickle.dumps(_invoke(runtime, *job)))
            except Exception as error:
                os.write(2, str(error).encode())
                os._exit(1)
            os._exit(0)
        failed = os.wait()[1]
        outputs = None if failed else pickle.loads(result.read_bytes())
        outcomes.append((outputs, log.read_text(errors="replace")))
    Path("outcomes").write_bytes(pickle.dumps(outcomes))


if __name__ == "__main__":
    _main()
