"""NVIDIA's documented rules, checked on the files alone. Nothing here imports Camshaft.

The sources are the DLA chapter of TensorRT's developer guide, the notes on each layer in NvInfer.h,
and the table of ONNX operators in NVIDIA's Deep-Learning-Accelerator-SW.
"""

import re
import struct
from math import ceil
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

DLA_FORMATS = {"int8": ("chw32", "dla_linear"), "fp16": ("chw16", "dla_linear")}
FP16_ONLY = ("Sigmoid", "Tanh", "Softmax")
ELEMENTWISE = ("Add", "Sub", "Mul", "Max")


class Files:
    def __init__(self, folder, arguments):
        self.options = {key: value for key, _, value in (x.partition("=") for x in arguments)}
        model = onnx.load(Path(folder, self.options["--onnx"]))
        onnx.checker.check_model(model)
        self.opset = model.opset_import[0].version
        self.graph = graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
        self.constants = {x.name: numpy_helper.to_array(x) for x in graph.initializer}
        declared = [*graph.input, *graph.value_info, *graph.output]
        self.types = {x.name: x.type.tensor_type.elem_type for x in declared}
        self.shapes = {
            x.name: tuple(dim.dim_value for dim in x.type.tensor_type.shape.dim) for x in declared
        } | {name: value.shape for name, value in self.constants.items()}
        self.makers = {name: layer for layer in graph.node for name in layer.output}
        self.precisions, self.devices = map(self.pairs, ("--layerPrecisions", "--layerDeviceTypes"))
        self.scales = {}
        if "--calib" in self.options:
            header, *lines = Path(folder, self.options["--calib"]).read_text().splitlines()
            assert re.fullmatch(r"TRT-\d+-EntropyCalibration2", header)
            for name, bits in (re.fullmatch(r"(.+): ([0-9a-f]{8})", x).groups() for x in lines):
                assert name not in self.scales
                (self.scales[name],) = struct.unpack("!f", bytes.fromhex(bits))

    def entries(self, option):
        return [x for x in self.options.get(option, "").split(",") if x]

    def pairs(self, option):
        return dict(x.rsplit(":", 1) for x in self.entries(option))

    def tensors(self, layer):
        return [x for x in (*layer.input, *layer.output) if x and x not in self.constants]

    def readers(self, name):
        return [layer for layer in self.graph.node if name in layer.input]

    def precision(self, layer):
        scaled = all(name in self.scales for name in self.tensors(layer))
        return self.precisions.get(layer.name, "int8" if scaled else "fp16")

    def on_dla(self, layer):
        return self.devices.get(layer.name) != "GPU"

    @property
    def subgraphs(self):
        """Runs of DLA layers, in the file's order."""
        places = "".join("D" if self.on_dla(layer) else " " for layer in self.graph.node)
        return len(places.split())


def dla_faults(folder, arguments):
    """In words, each way in which the files break the rules."""
    files = Files(folder, arguments)
    faults = [*_of_command(files), *_of_ports(files), *_wide_ports(files, folder)]
    for layer in filter(files.on_dla, files.graph.node):
        faults += [f"{layer.name}: {fault}" for fault in _of_layer(files, layer)]
    return faults


def gpu_faults(folder, arguments):
    """The same for explicit quantization, as TensorRT 8.6 parses it."""
    files = Files(folder, arguments)
    faults = ["a cache beside Q and DQ"] if "--calib" in files.options else []
    if files.opset > 17:
        faults.append("the opset is too new")
    faults += _wide_ports(files, folder)
    for layer in files.graph.node:
        makers = [getattr(files.makers.get(name), "op_type", None) for name in layer.input]
        rules = {}
        if layer.op_type.endswith("uantizeLinear"):
            scale, zero = (files.constants[name] for name in layer.input[1:])
            rules["--int8"] = "--int8" in files.options
            rules["a zero point of int8 0"] = zero.dtype == np.int8 and not zero.any()
            rules["positive float32 scales"] = scale.dtype == np.float32 and np.all(scale > 0)
            if layer.op_type == "DequantizeLinear":
                rules["a Q before a DQ"] = makers[0] == "QuantizeLinear"
            elif layer.input[0] not in files.constants:
                rules["one scale for an activation"] = scale.size == 1
        if layer.op_type in ("Conv", "ConvTranspose") and makers[1]:
            axis = _attributes(files.makers[layer.input[1]])["axis"]
            rules["scales by output channel"] = axis == (layer.op_type == "ConvTranspose")
            rules["a float bias"] = files.constants[layer.input[2]].dtype == np.float32
        faults += [f"{layer.name}: {rule}" for rule, holds in rules.items() if not holds]
    return faults


def _wide_ports(files, folder):
    """TensorRT has INT64 from version 10 on, and no version has DOUBLE."""
    ports = (*files.graph.input, *files.graph.output)
    only_10 = "needs TensorRT 10" in Path(folder, "build.sh").read_text()
    wide = [TensorProto.DOUBLE] if only_10 else [TensorProto.DOUBLE, TensorProto.INT64]
    return [f"{x.name}: 8.6 narrows this port" for x in ports if files.types[x.name] in wide]


def banks(channels, width, kernel, dilation, value_bytes):
    weight_bytes = ceil(channels * kernel[0] * kernel[1] * value_bytes / 128) * 128
    entries = ceil(ceil(channels * value_bytes / 32) * width / 4)
    return ceil(weight_bytes / 32768) + ceil(entries * ((kernel[0] - 1) * dilation + 1) / 256)


def _attributes(layer):
    return {x.name: helper.get_attribute_value(x) for x in layer.attribute}


def _of_command(files):
    layers = [layer.name for layer in files.graph.node]
    named = {*files.precisions, *files.devices, *files.pairs("--layerOutputTypes")}
    pool = float(files.pairs("--memPoolSize")["dlaSRAM"]) * 2**20
    # The parser makes a Constant layer of these operands, which is folded only with fallback on.
    parsed = (x for x in files.graph.node if x.op_type in (*ELEMENTWISE, "PRelu"))
    folded = any(name in files.constants for x in parsed for name in x.input)
    softmaxes = {x.name for x in files.graph.node if x.op_type == "Softmax"}
    rules = {
        "no INT8 for a Softmax's unnamed result": softmaxes.isdisjoint(
            files.pairs("--layerOutputTypes")
        ),
        "opset 17 at most": files.opset <= 17,
        "unique layer names": len(set(layers)) == len(layers),
        "options name layers of the file": named <= set(layers),
        "the cache names tensors of the file": files.scales.keys() <= files.types.keys(),
        "positive scales": all(0 < scale < np.inf for scale in files.scales.values()),
        "a cache goes with --int8": bool(files.scales) == ("--int8" in files.options),
        "constraints are on": "--precisionConstraints" in files.options or not files.precisions,
        "fallback is allowed if used": (bool(files.devices) or folded)
        == ("--allowGPUFallback" in files.options),
        "16 loadables at most": files.subgraphs <= 16,
        "a pool is a power of two from 4 KiB": pool in [2**n for n in range(12, 21)],
        "no Q or DQ": not any("uantizeLinear" in x.op_type for x in files.graph.node),
    }
    return [rule for rule, holds in rules.items() if not holds]


def _of_ports(files):
    sides = (files.graph.input, "--inputIOFormats"), (files.graph.output, "--outputIOFormats")
    for ports, option in sides:
        for port, spec in zip(ports, files.entries(option), strict=True):
            kind, layout = spec.split(":")
            maker = files.makers.get(port.name)
            layers = [maker] if maker else files.readers(port.name)
            if kind == "int8" and port.name not in files.scales:
                yield f"{port.name}: an 8-bit port has no scale"
            if layout == "dla_hwc4":
                plain = all(
                    (x.op_type, files.precision(x)) == ("Conv", kind)
                    and _attributes(x).get("group", 1) <= 4
                    for x in layers
                )
                if maker or files.shapes[port.name][1] not in (1, 3, 4) or not plain:
                    yield f"{port.name}: dla_hwc4 is for an image that a convolution reads"
            elif any(map(files.on_dla, layers)) and layout not in DLA_FORMATS.get(kind, ()):
                yield f"{port.name}: {spec} would be reformatted"


def _within(values, low, high):
    return all(low <= value <= high for value in values)


def _of_layer(files, layer):
    kind, given, tensors = layer.op_type, _attributes(layer), files.tensors(layer)
    shapes = [files.shapes[name] for name in tensors]
    if any(len(shape) != 4 for shape in shapes):
        return ["four axes"]
    x, y = files.shapes[layer.input[0]], shapes[-1]
    constants = [files.constants.get(name) for name in layer.input]
    int8 = files.precision(layer) == "int8"
    scales = [files.scales.get(name) for name in tensors]
    kernel, pads = given.get("kernel_shape", ()), given.get("pads", (0,))
    strides, dilations = given.get("strides", (1,)), given.get("dilations", (1,))
    rules = {
        "float tensors": all(files.types[name] == TensorProto.FLOAT for name in tensors),
        "INT8 or FP16": files.precision(layer) in ("int8", "fp16"),
        "FP16 is asked for": int8 or layer.name in files.precisions or not files.scales,
        "one batch, of 4096 at most": len({shape[0] for shape in shapes}) == 1 and y[0] <= 4096,
        "8192 at most": all(_within(shape[1:], 1, 8192) for shape in shapes),
    }
    if kind in ("Conv", "ConvTranspose"):
        rules["constant weights"] = all(value is not None for value in constants[1:])
    if kind == "Conv":
        rules["kernel"] = _within(kernel, 1, 32) and _within(dilations, 1, 32)
        rules["stride"] = _within(strides, 1, 8)
        rules["padding below the kernel"] = all(np.less(pads, kernel * 2))
        rules["16 banks"] = banks(x[1], x[3], kernel, dilations[0], 1 if int8 else 2) <= 16
    elif kind == "BatchNormalization":
        rules["a Scale layer"] = all(value is not None for value in constants[1:])
    elif kind == "ConvTranspose":
        rules["no padding"] = not any(pads) and not any(given.get("output_padding", ()))
        rules["no groups or dilation"] = given.get("group", 1) == 1 == max(dilations)
        for pair in (kernel, strides):
            long = sorted(pair) in ([1, 64], [1, 96], [1, 128])
            rules[f"size {pair}"] = long or (max(pair) <= 32 and not pair[0] == pair[1] >= 23)
    elif kind in ("MaxPool", "AveragePool"):
        rules["window"] = _within(kernel, 1, 8) and max(dilations) == 1
        rules["stride and padding"] = _within(strides, 1, 16) and _within(pads, 0, 7)
        rules["equal ranges"] = not int8 or len(set(scales)) == 1
        rules["inclusive padding"] = kind == "MaxPool" or given.get("count_include_pad") == 1
    elif kind in FP16_ONLY:
        rules["FP16"] = not int8
        if kind == "Softmax":
            alone = np.prod(y[1:]) == y[given["axis"]]
            after = {
                other.op_type for other in files.readers(layer.output[0]) if files.on_dla(other)
            }
            rules["no Slice or Concat after its reshape"] = not {"Slice", "Concat"} & after
            rules["length"] = given["axis"] > 0 and (alone or y[given["axis"]] <= 1024)
    elif kind == "Clip":
        rules["bounds"] = constants[1] == 0 and 1 <= constants[2] <= 127
    elif kind == "PRelu":
        rules["constant slopes of its rank"] = constants[1] is not None and constants[1].ndim == 4
    elif kind in ELEMENTWISE and len(tensors) == 2:
        (value,) = (value for value in constants if value is not None)
        rules["a Scale layer"] = kind in ("Add", "Mul") or (kind == "Sub" and value is constants[1])
        rules["its mode"] = value.shape in ((1, 1, 1, 1), (1, y[1], 1, 1), (1, *y[1:]))
        rules["no broadcast of the tensor"] = shapes[0] == y
    elif kind in ELEMENTWISE:
        rules["broadcast"] = set(shapes) <= {y, (*y[:2], 1, 1), (y[0], 1, 1, 1)}
        rules["equal ranges"] = not int8 or scales[0] == scales[1]
    elif kind == "Concat":
        rules["channels"] = given["axis"] == 1 and len(tensors) - 1 == len(layer.input) >= 2
        rules["equal ranges"] = not int8 or len(set(scales)) == 1
    elif kind == "Slice":
        rules["no stride, and not the batch"] = np.all(constants[4] == 1) and 0 not in constants[3]
        rules["bounds that need no layers"] = all(x.dtype == np.int32 for x in constants[1:])
    elif kind == "Resize":
        nearest = given["mode"] == b"nearest"
        factors, mapping = constants[2], given["coordinate_transformation_mode"]
        rules["whole scales"] = tuple(factors[:2]) == (1, 1) and not np.any(factors % 1)
        rules["scales"] = _within(factors, 1, 32 if nearest else 4)
        wanted = (b"asymmetric", b"floor") if nearest else (b"half_pixel", None)
        rules["coordinates"] = (mapping, given.get("nearest_mode")) == wanted
    elif kind == "Transpose":
        rules["not the batch"] = given["perm"][0] == 0
    elif kind == "Reshape":
        beside = [files.makers.get(layer.input[0]), *files.readers(layer.output[0])]
        beside = [other.op_type for other in beside if other and files.on_dla(other)]
        rules["no Slice or Concat beside it"] = not {"Slice", "Concat"} & set(beside)
        rules["not the batch"] = x[0] == y[0]
    else:
        rules["an operator of the DLA"] = kind in ("Relu", "LeakyRelu", "Abs")
    return [rule for rule, holds in rules.items() if not holds]
