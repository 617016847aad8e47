"""The size of TFLite Micro's tensor arena for a file that Vela wrote.

The arena's head holds the tensors, where Vela placed them, and the scratch buffers of the running
kernel. Its tail holds the interpreter's records. Their sizes are those of a 64-bit build with the
reference kernels, which the tests run; a 32-bit build's are smaller.
"""

from camshaft.backends.ethosu.outline import NPU_OPERATOR, Operator, Outline

ALIGNMENT = 16
ALLOCATOR_BYTES = 576
TENSOR_BYTES = 24
PORT_BYTES = 112  # a full TfLiteTensor with its quantization, and the pointer to it
OPERATOR_BYTES = 64
KERNEL_BYTES = 192  # the options and the data of a kernel on the CPU, but for their arrays
PLANNER_BYTES = 80  # for each buffer; in the head, before the tensors move in
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")


def arena_bytes(model: Outline) -> int:
    placed = max((x.offset + x.nbytes for x in model.tensors if x.offset is not None), default=0)
    others = sum(aligned(x.nbytes) for x in model.tensors if x.offset is None and not x.constant)
    scratch = max((sum(map(aligned, _scratch(x))) for x in model.operators), default=0)
    head = max(aligned(placed) + others + scratch, _set_up_bytes(model))
    ports = len(model.inputs) + len(model.outputs)
    tail = ALLOCATOR_BYTES + TENSOR_BYTES * len(model.tensors) + PORT_BYTES * ports
    tail += sum(OPERATOR_BYTES + _persistent_bytes(x) for x in model.operators)
    return aligned(head + tail)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _set_up_bytes(model: Outline) -> int:
    """AllocateTensors works in the head: it plans there, and copies each channel's zero point."""
    buffers = len(model.tensors) + sum(len(_scratch(x)) for x in model.operators)
    zero_points = max(x.element.scales().size if x.element.quantized else 0 for x in model.tensors)
    return PLANNER_BYTES * (buffers + 6) + 16 * zero_points


def _scratch(operator: Operator) -> list[int]:
    """The buffers that a kernel has while it runs."""
    inputs, y = operator.inputs, operator.outputs[0]
    match operator.name:
        case name if name == NPU_OPERATOR:  # each tensor's address and size
            return [8 * (len(inputs) + len(operator.outputs))] * 2
        case "MEAN" | "SUM" | "REDUCE_ALL" | "REDUCE_MAX" | "REDUCE_MIN" | "MIRROR_PAD":
            sums = y.element.quantized and operator.name in ("MEAN", "SUM")
            return [32, 32, 4 * y.size if sums else 0]
        case "TRANSPOSE_CONV" if y.element.quantized:
            return [4 * y.nbytes, 8 * y.shape[3]]
        case "ADD_N":
            return [8 * len(inputs)]
        case "TFLite_Detection_PostProcess":
            (_, boxes, classes), kept = inputs[1].shape, y.shape[1]
            for_each_box = 1, 16, 4, 4, 4, 4 * classes, 4 * max(classes, kept), *[4 * kept] * 4
            return [boxes * size for size in for_each_box]
    return []


def _persistent_bytes(operator: Operator) -> int:
    inputs, y = operator.inputs, operator.outputs[0]
    fixed = KERNEL_BYTES + 8 * len(_scratch(operator))
    match operator.name:
        case name if name == NPU_OPERATOR:
            return 32
        case name if name in _WEIGHTED:  # each channel's multiplier and shift
            return fixed + 2 * aligned(4 * y.shape[-1])
        case "BATCH_MATMUL":  # transposed copies
            return (
                fixed + 128 + inputs[1].nbytes + (inputs[0].nbytes if operator.options.adjX else 0)
            )
        case "CONCATENATION":
            return fixed + 8 * len(inputs)
        case "ELU":
            return fixed + 256
        case "SOFTMAX" if y.type == "int16":  # two tables of 513 values
            return fixed + 2 * aligned(2 * 513)
    return fixed
