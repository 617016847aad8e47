"""Tokens as an image, on Qualcomm's compiler and emulator."""

import pytest

from camshaft.ir import ops
from camshaft.passes.rewrites import everywhere
from tests import zoo
from tests.backends.hexagon.test_backend import build_and_compare, hexagon
from tests.backends.hexagon.test_rewrites import renamed
from tests.needs import need_extra
from tests.passes.rewrites import test_tokens as t


@pytest.mark.parametrize(
    ("rewrite", "wide"),
    [(t.IN_COLUMNS, ()), (t.IN_ROWS, ops.LayerNorm | ops.Softmax | ops.MatMul)],
    ids=["columns", "rows"],
)
def test_the_emulator_computes_each_family_right_with_costed_kernels(rewrite, wide, tmp_path):
    need_extra("onnxruntime_qnn", "hexagon")
    graphs = (t.quantized(x(), lambda x: isinstance(x.op, wide)) for x in t.FAMILIES)
    outputs = {f"y{i}": renamed(rewrite.apply(x, everywhere), i) for i, x in enumerate(graphs)}
    build = build_and_compare(hexagon(), zoo.graph_of(outputs), tmp_path, 0.05)
    assert not build.fallback and not build.latency.uncosted
