"""Joining parts at their ports. The host converts a tensor only where the two ports differ."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from camshaft.backends.ports import deployed_io
from camshaft.errors import InputError
from camshaft.ir import Rounding
from camshaft.results import Io, Port
from camshaft.results.split import SplitPart, SplitRecord
from camshaft.runtime import Buffer, Deployment, Stage, buffer_of
from camshaft.runtime.convert import from_ports, is_same, to_ports


class _HandOver(NamedTuple):
    tensor: Buffer
    maker: int  # the part's number
    given: list[Port]
    taken: Port

    @property
    def direct(self) -> bool:
        return [x.model_copy(update={"name": self.taken.name}) for x in self.given] == [self.taken]


def _hand_overs(earlier: Sequence[SplitPart], part: SplitPart) -> Iterator[_HandOver]:
    for port in deployed_io(part.build).inputs:
        for number, maker in enumerate(earlier):
            for x in (x for x in maker.outputs if x.name == port.source):
                given = [y for y in deployed_io(maker.build).outputs if y.source == x.name]
                yield _HandOver(Buffer(f"handed {x.name}", x.dtype, x.shape), number, given, port)


def outline(record: SplitRecord) -> Deployment:
    """The joined parts' ports, and only the stages in which the host converts between them."""
    return joined(record, [Deployment.of_ports(deployed_io(x.build)) for x in record.parts], "")


def joined(record: SplitRecord, each: Sequence[Deployment], name: str) -> Deployment:
    """The parts' deployments as one, whose ports are those of the whole model's tensors."""
    if any(x.within or x.platform.system for x in each):
        raise InputError("A split model is deployed only on Linux. Leave its stage whole.")
    inputs: dict[Port, Port] = {}  # without and with a name, so that parts share equal ones
    outputs: list[Port] = []
    stages: list[Stage] = []
    for number, (part, own) in enumerate(zip(record.parts, each, strict=True)):
        became = {buffer_of(x): buffer_of(_of_part(x, number)) for x in own.io.outputs}
        outputs += (_of_part(x, number) for x in own.io.outputs if x.source in record.outputs)
        hand_overs = {x.taken: x for x in _hand_overs(record.parts[:number], part)}
        steps: list[Stage] = []
        for n, port in enumerate(own.io.inputs):
            if port in hand_overs:
                symbol, rounding = f"{name}_{number}_takes_{n}", Rounding(record.rounding)
                held = _converted(hand_overs[port], number, symbol, rounding, steps)
            else:
                whole = _in_whole(port, part)
                taken = any(x.name == port.name for x in inputs.values())
                named = _of_part(whole, number) if taken else whole
                held = buffer_of(inputs.setdefault(whole.model_copy(update={"name": ""}), named))
            became[buffer_of(port)] = held
        for n, stage in enumerate(own.stages):
            read, written = (
                tuple(became.get(x, replace(x, name=f"{x.name} in part {number}")) for x in side)
                for side in (stage.inputs, stage.outputs)
            )
            title = f"part {number}.{n}" if len(own.stages) > 1 else f"part {number}"
            steps.append(replace(stage, name=title, inputs=read, outputs=written))
        stages += (replace(x, part=number, beside=bool(number and part.cameras)) for x in steps)
    return Deployment(
        Io(inputs=tuple(inputs.values()), outputs=tuple(outputs)),
        tuple(stages),
        each[0].platform,
        tuple(dict.fromkeys(note for x in each for note in x.notes)),
        each[0].emulated,
    )


def _of_part(port: Port, number: int) -> Port:
    return port.model_copy(update={"name": f"{port.name} of part {number}"})


def _in_whole(port: Port, part: SplitPart) -> Port:
    """A branch's port takes a slice of the model's input."""
    if port.source not in part.slices:
        return port
    source, span = part.slices[port.source]
    return port.model_copy(update={"source": source, "slice": span})


def _converted(
    x: _HandOver, number: int, symbol: str, rounding: Rounding, stages: list[Stage]
) -> Buffer:
    """The buffer that holds what a part takes. It adds the stages that fill it."""
    given, taken = [_of_part(y, x.maker) for y in x.given], _of_part(x.taken, number)
    if x.direct:
        return buffer_of(given[0])
    tensor = replace(x.tensor, name=f"{x.tensor.name} to {symbol}")
    if is_same(tensor, given[0]):
        tensor = buffer_of(given[0])
    else:
        stages.append(from_ports(f"from part {x.maker}", f"{symbol}_from", tensor, given))
    if is_same(tensor, taken):
        return tensor
    stages.append(to_ports(f"to part {number}", f"{symbol}_to", tensor, [taken], rounding))
    return buffer_of(taken)
