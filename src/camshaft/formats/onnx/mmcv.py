"""The custom operators of OpenMMLab's exports that the standard has since got."""

from typing import Any

import onnx
from onnx import helper, version_converter

from camshaft.errors import InputError

DOMAINS = ("mmcv", "mmdeploy")
DEFORMABLE = ("MMCVDeformConv2d", "MMCVModulatedDeformConv2d")
DEFORMABLE_OPSET = 19


def has_standard_form(node: onnx.NodeProto) -> bool:
    return node.domain in DOMAINS and node.op_type in ("grid_sampler", *DEFORMABLE)


def as_standard(model: onnx.ModelProto) -> onnx.ModelProto:
    """It may change the model that it is given."""
    kinds = {node.op_type for node in model.graph.node if has_standard_form(node)}
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    if kinds.intersection(DEFORMABLE) and opsets.get("", 0) < DEFORMABLE_OPSET:
        try:
            model = version_converter.convert_version(model, DEFORMABLE_OPSET)
        except (RuntimeError, version_converter.ConvertError) as error:
            raise InputError(
                f"Its deformable convolutions need opset {DEFORMABLE_OPSET}, to which it cannot "
                f"be converted: {error} Export it at that opset."
            ) from error
    if "grid_sampler" in kinds and "com.microsoft" not in opsets:
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    for node in filter(has_standard_form, model.graph.node):
        given = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
        node.CopyFrom((_deformable if node.op_type in DEFORMABLE else _sampler)(node, given))
    return model


def _sampler(node: onnx.NodeProto, given: dict[str, Any]) -> onnx.NodeProto:
    """ONNX Runtime's own, which every opset has. The modes are numbered as in PyTorch."""
    modes, paddings = (
        dict(enumerate(("bilinear", "nearest", "bicubic"))),
        dict(enumerate(("zeros", "border", "reflection"))),
    )
    return helper.make_node(
        "GridSample",
        node.input,
        node.output,
        node.name,
        domain="com.microsoft",
        mode=modes.get(given.get("interpolation_mode", 0), "unknown"),
        padding_mode=paddings.get(given.get("padding_mode", 0), "unknown"),
        align_corners=given.get("align_corners", 0),
    )


def _deformable(node: onnx.NodeProto, given: dict[str, Any]) -> onnx.NodeProto:
    """Inputs: x, offsets, a mask if it is modulated, weights and any bias."""
    names = [*node.input, "", "", "", ""]
    mask = names.pop(2) if "Modulated" in node.op_type else ""
    x, offsets, weights, bias = names[:4]

    def sides(name: str, default: int) -> list[int]:
        """Down and across. MMDeploy gives the padding of each twice."""
        value = given.get(name, default)
        return [value[0], value[-1]] if isinstance(value, list) else [value, value]

    return helper.make_node(
        "DeformConv",
        [x, weights, offsets, bias, mask],
        node.output,
        node.name,
        strides=sides("stride", 1),
        pads=sides("padding", 0) * 2,
        dilations=sides("dilation", 1),
        group=given.get("groups", 1),
        offset_group=given.get("deform_groups", 1),
    )
