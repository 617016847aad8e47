"""LiteRT's interpreter. It lives beside the reader, which asks it about unknown operators."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np

from camshaft.ir import Array, Shape


class LiteRt:
    """A loaded model. Raises ValueError or RuntimeError where LiteRT refuses it.

    It runs on the reference kernels, whose integer results are TFLite's definition. `fast` picks
    the default kernels, which round differently and so suit float models only.
    """

    def __init__(
        self, model: bytes, input_shapes: Mapping[str, Shape] | None = None, *, fast: bool = False
    ) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        self._interpreter = interpreter = Interpreter(
            model_content=model,
            experimental_op_resolver_type=OpResolverType.AUTO
            if fast
            else OpResolverType.BUILTIN_REF,
        )
        inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
        self._inputs = dict(
            zip(edge_names((x["name"] for x in inputs), "input"), inputs, strict=True)
        )
        self._outputs = dict(
            zip(edge_names((x["name"] for x in outputs), "output"), outputs, strict=True)
        )
        for name, shape in (input_shapes or {}).items():
            interpreter.resize_tensor_input(self._inputs[name]["index"], shape)
        with _without_stderr() if fast else nullcontext():
            interpreter.allocate_tensors()

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        results = self.run_in_order([feeds[name] for name in self._inputs])
        return dict(zip(self._outputs, results, strict=True))

    def run_in_order(self, inputs: Sequence[Array]) -> list[Array]:
        # A recurrent layer would otherwise carry its state from one sample into the next.
        self._interpreter.reset_all_variables()
        for tensor, value in zip(self._inputs.values(), inputs, strict=True):
            self._interpreter.set_tensor(tensor["index"], np.asarray(value, order="C"))
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(tensor["index"]) for tensor in self._outputs.values()]


def is_flatbuffer(model: bytes) -> bool:
    """Whether LiteRT's verifier finds every table and vector within the bytes."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    try:
        Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    except ValueError as error:  # it also refuses sound files whose operators it does not know
        return "valid Flatbuffer" not in str(error)
    return True


def edge_names(tensor_names: Iterable[str], stem: str) -> list[str]:
    """The names of a model's inputs or outputs. TFLite lets them be missing or repeated."""
    names: list[str] = []
    for position, given in enumerate(tensor_names):
        name = given or f"{stem}_{position}"
        while name in names:
            name += f"_{position}"
        names.append(name)
    return names


@contextmanager
def _without_stderr() -> Iterator[None]:
    """The default kernels announce themselves there, and cannot be told not to."""
    saved, sink = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(sink, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(sink)
