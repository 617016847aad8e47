"""The command that builds the engine, and the calibration cache that it reads."""

import shlex
import struct
from collections.abc import Iterable, Mapping, Sequence

from camshaft.backends.nvidia.network import Network
from camshaft.results import Io, Port

MODEL, CACHE, SCRIPT, ENGINE = "model.onnx", "model.cache", "build.sh", "model.engine"
VERSIONS, NEWER_VERSIONS = "8.6 to 10.x", "10.x"
CACHE_HEADER = "TRT-8600-EntropyCalibration2"  # the calibrator that the DLA requires
MIB = 1 << 20
NOT_BUILT = (
    f"These files were checked against the documented rules of TensorRT {VERSIONS}, not built."
)
NEEDS_REDUCTION = "A scatter of this model combines values, which needs TensorRT 10."
NEEDS_INT64 = "This model needs TensorRT 10, as 8.6 cuts int64 values to 32 bits."
_TYPES = {"float32": "fp32", "float16": "fp16"}


def cache(scales: Mapping[str, float]) -> str:
    """Each scale is the bits of a float32, in hexadecimal."""
    lines = (f"{name}: {struct.pack('>f', scale).hex()}" for name, scale in scales.items())
    return "\n".join([CACHE_HEADER, *lines]) + "\n"


def read_cache(text: str) -> dict[str, float]:
    entries = (line.rpartition(": ") for line in text.splitlines()[1:])
    return {name: struct.unpack(">f", bytes.fromhex(bits))[0] for name, _, bits in entries}


def for_gpu(network: Network, io: Io, int8: bool, sparse: bool) -> list[str]:
    formats = any(port.dtype == "float16" for port in (*io.inputs, *io.outputs))
    return [
        f"--onnx={MODEL}",
        *(["--int8"] if int8 else ()),
        "--fp16",
        *(_formats(io) if formats else ()),
        *_constraints(network, sparse),
        f"--saveEngine={ENGINE}",
    ]


def for_dla(network: Network, io: Io, core: int, pool_bytes: int, sparse: bool) -> list[str]:
    return [
        f"--onnx={MODEL}",
        f"--useDLACore={core}",
        *(["--int8", f"--calib={CACHE}"] if network.scales else ()),
        "--fp16",
        f"--memPoolSize=dlaSRAM:{pool_bytes / MIB:.8g}",
        *_formats(io),
        *(["--allowGPUFallback"] if network.on_gpu or network.has_constant_layers else ()),
        *_listed("layerDeviceTypes", (f"{name}:GPU" for name in network.on_gpu)),
        *_constraints(network, sparse),
        f"--saveEngine={ENGINE}",
    ]


def setting(arguments: Sequence[str], option: str) -> list[str]:
    """The entries of an option that takes a list."""
    values = (x.partition("=")[2] for x in arguments if x.startswith(f"--{option}="))
    return [entry for value in values for entry in value.split(",")]


def script(arguments: Sequence[str], needs: Sequence[str]) -> str:
    """`needs` are the reasons for which TensorRT 8.6 will not do."""
    # The first line that trtexec prints has its version: v8602 for 8.6.2, v100300 for 10.3.
    newer = "trtexec --help | grep -Eq 'TensorRT v[0-9]{6}'"
    check = f"{newer} ||\n    {{ echo '{needs[0]}' >&2; exit 1; }}\n" if needs else ""
    lines = " \\\n    ".join([*map(shlex.quote, arguments), '"$@"'])
    return (
        "#!/bin/sh\n"
        f"# Builds {ENGINE} on the board. Further arguments go to trtexec.\n"
        f"# {NOT_BUILT}\n"
        'cd "$(dirname "$0")" || exit\n'
        'PATH="$PATH:/usr/src/tensorrt/bin"\n'
        f"{check}exec trtexec \\\n    {lines}\n"
    )


def _formats(io: Io) -> list[str]:
    def spec(port: Port) -> str:
        return (
            f"{_TYPES.get(port.dtype, port.dtype)}:{port.layout.format if port.layout else 'chw'}"
        )

    return [
        *_listed("inputIOFormats", map(spec, io.inputs)),
        *_listed("outputIOFormats", map(spec, io.outputs)),
    ]


def _constraints(network: Network, sparse: bool) -> list[str]:
    """The flags for sparsity and layers' precisions. `prefer` warns where `obey` would fail."""
    return [
        *(["--sparsity=enable"] if sparse else ()),
        *(["--precisionConstraints=prefer"] if network.precisions else ()),
        *_listed("layerPrecisions", map(":".join, network.precisions.items())),
        *_listed("layerOutputTypes", (f"{name}:int8" for name in network.int8_outputs)),
    ]


def _listed(option: str, entries: Iterable[str]) -> list[str]:
    value = ",".join(entries)
    return [f"--{option}={value}"] if value else []
