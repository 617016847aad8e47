"""The stages of a deployed model, from the caller's inputs to what is decoded."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from camshaft.config import validate
from camshaft.data import Preprocess
from camshaft.data.camera.feed import camera_of, frame_placement
from camshaft.data.postprocess import size_fills
from camshaft.deployment.ranges import saturation_of
from camshaft.ir import Graph, Rounding
from camshaft.results import Build, Manifest, Port
from camshaft.results.figures import FILL, INPUT, STATE
from camshaft.results.saturation import Saturation
from camshaft.runtime import Buffer, Deployment, Request, Stage, buffer_of
from camshaft.runtime.camera import camera_pass
from camshaft.runtime.convert import filling, from_ports, is_same, to_ports
from camshaft.runtime.decode import Decoding
from camshaft.runtime.saturation import Watch, saturation_stage


@dataclass(frozen=True)
class Signature:
    """The source model's own tensors, and how its floats are rounded to integers."""

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    rounding: Rounding

    @classmethod
    def of_graph(cls, graph: Graph) -> Self:
        return cls(
            tuple(Buffer(x.name, x.element.dtype.name, x.shape, "input") for x in graph.inputs),
            tuple(
                Buffer(name, y.element.dtype.name, y.shape, "output")
                for name, y in graph.outputs.items()
            ),
            graph.rounding,
        )

    @classmethod
    def of_file(cls, qdq: Path) -> Self:
        """It reads no operator, so a custom one needs no library."""
        from camshaft.formats.onnx import reader, source

        model = source.load(qdq)
        inputs, outputs = (
            tuple(
                Buffer(
                    x.name,
                    source.edge_dtype(x).name,
                    tuple(size.dim_value for size in x.type.tensor_type.shape.dim),
                    "output" if side is model.graph.output else "input",
                )
                for x in side
            )
            for side in (source.fed_inputs(model), model.graph.output)
        )
        return cls(inputs, outputs, reader.rounding_of(model))


@dataclass(frozen=True)
class Pipeline:
    name: str
    deployment: Deployment
    prepare: tuple[Stage, ...]  # these need nothing of the last frame, and so may overlap it
    before: tuple[Stage, ...]  # the other stages before the parts
    after: tuple[Stage, ...]
    inputs: tuple[Buffer, ...]  # in the source model's order
    outputs: tuple[Buffer, ...]
    state: Mapping[Buffer, float]  # the inputs that are fed back, and what each starts as
    filled: Mapping[Buffer, float]  # those that hold a constant unless they are bound

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (*self.prepare, *self.before, *self.deployment.stages, *self.after)

    @property
    def required(self) -> tuple[Buffer, ...]:
        return tuple(x for x in self.inputs if x not in (*self.state, *self.filled))

    @property
    def input_ports(self) -> tuple[Buffer, ...]:
        return tuple(map(buffer_of, self.deployment.io.inputs))

    @property
    def output_ports(self) -> tuple[Buffer, ...]:
        return tuple(map(buffer_of, self.deployment.io.outputs))

    @property
    def results(self) -> tuple[Buffer, ...]:
        return tuple(y for stage in self.after for y in stage.outputs if y.kind == "result")


def pipeline(
    request: Request, deployment: Deployment, signature: Signature, build: Build
) -> Pipeline:
    """A `build` that is a bundle's manifest also has its camera, its state and its decoder."""
    manifest = build if isinstance(build, Manifest) else None
    fed_by = fed_back(manifest) if manifest else {}
    fills, fixed = _fills(manifest, signature.inputs) if manifest else ({}, set())
    name, io = request.name, deployment.io
    prepare: list[Stage] = []
    before: list[Stage] = []
    after: list[Stage] = []
    inputs, outputs, watches, state, filled = [], [], [], {}, {}
    records = (
        saturation_of(request.folder, manifest, signature.inputs, io.inputs) if manifest else {}
    )

    for number, tensor in enumerate(signature.inputs):
        symbol, ports = f"{name}_input_{number}", _ports_of(tensor.name, io.inputs)
        held, others = _held(tensor, ports)
        if manifest and (camera := camera_pass(manifest, tensor.name, ports, signature.rounding)):
            held, others = camera.frames, []
            prepare += camera.stages(symbol, deployment.platform.toolchain.isa.lanes)
        elif port := _port_of_frames(manifest, tensor.name, io.inputs):
            held = buffer_of(port)
        if manifest and (record := records.get(tensor.name)) and tensor.name not in fed_by:
            watches += _watches(record, manifest, tensor, io.inputs)
        if (fill := None if tensor.name in fed_by else fills.get(tensor.name)) is not None:
            prepare.append(filling(f"{FILL} {number}", f"{name}_fill_{number}", held, fill))
        if others:
            stage = to_ports(f"{INPUT} {number}", symbol, held, others, signature.rounding)
            (before if tensor.name in fed_by else prepare).append(stage)
        if tensor.name in fed_by:
            state[held] = fills.get(tensor.name, 0)
            fed = _ports_of(fed_by[tensor.name], io.outputs)
            stage = from_ports(f"{STATE} {number}", f"{name}_state_{number}", tensor, fed)
            after.append(replace(stage, outputs=(held,)))
        if tensor.name in fixed:  # the caller's is then another buffer, which no stage reads
            held = replace(tensor, described=f"{tensor.type}, not read")
        if fill is not None:
            filled[held] = fill
        inputs.append(held)

    if watches:
        prepare.append(saturation_stage(watches, f"{name}_range"))
    if manifest and manifest.postprocess:
        frame = frame_placement(manifest.camera) if manifest.camera else None
        decoding = Decoding(manifest.postprocess, io.outputs, signature.outputs, frame)
        after.append(decoding.stage(f"{name}_decode"))

    for number, tensor in enumerate(signature.outputs):
        held, others = _held(tensor, _ports_of(tensor.name, io.outputs))
        if others:
            after.append(from_ports(f"output {number}", f"{name}_output_{number}", held, others))
        outputs.append(held)

    stages = tuple(prepare), tuple(before), tuple(after)
    return Pipeline(name, deployment, *stages, tuple(inputs), tuple(outputs), state, filled)


def _fills(manifest: Manifest, inputs: Sequence[Buffer]) -> tuple[Mapping[str, float], set[str]]:
    """The recipe's constants by their inputs, and those inputs that may hold nothing else.

    Boxes land in a camera's frame only if a detector is told the size that it was built with.
    """
    fills = validate(Preprocess, manifest.preprocess, "The bundle's [preprocess]").fill
    framed = manifest.camera and manifest.postprocess and manifest.postprocess.coding
    sizes = size_fills({x.name: x.shape for x in inputs}) if framed else {}
    return fills, (fills.keys() & sizes.keys()) - set(manifest.state or ())


def fed_back(manifest: Manifest) -> Mapping[str, str]:
    """The output that feeds each state input. An older bundle has that only in its recipe."""
    if manifest.state is not None:
        return manifest.state
    return dict(tomllib.loads(manifest.origin.recipe or "").get("state", {}))


def _watches(
    record: Saturation, manifest: Manifest, tensor: Buffer, ports: Sequence[Port]
) -> list[Watch]:
    """One for the input, or for each slice of it. None if the network does not read it."""
    if manifest.camera and (port := _port_of_frames(manifest, tensor.name, ports)):
        return [Watch.of_frames(record, port, camera_of(manifest.camera))]
    own = {x.slice: x for x in reversed(_ports_of(tensor.name, ports))}
    return [Watch.of_port(record, x, tensor) for x in own.values()]


def _port_of_frames(manifest: Manifest | None, source: str, ports: Sequence[Port]) -> Port | None:
    """That of an artifact which takes an input's frames as they are."""
    fed = manifest.camera.inputs if manifest and manifest.camera else ()
    return next(
        (port for x in fed for port in ports if (x.name, x.port) == (source, port.name)), None
    )


def _ports_of(source: str, ports: Sequence[Port]) -> list[Port]:
    return [port for port in ports if port.source == source]


def _held(tensor: Buffer, ports: Sequence[Port]) -> tuple[Buffer, list[Port]]:
    """The tensor's buffer, and the ports to convert. A port with the same bytes is that buffer."""
    same = next((port for port in ports if is_same(tensor, port)), None)
    return buffer_of(same) if same else tensor, [port for port in ports if port is not same]
