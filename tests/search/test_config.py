"""The check of a rewrite that is said to be exact."""

import numpy as np
import pytest

from camshaft.backends import backend_for
from camshaft.execute.parts import Part
from camshaft.execute.runner import runner
from camshaft.ir import FLOAT, HALF, Graph, build
from camshaft.search.config import Rewriter, WrongResultError
from camshaft.targets import load_target


def test_fp16_sums_may_come_in_another_order_but_not_be_other_sums():
    random, x = np.random.default_rng(0), build.placeholder("x", (1, 32, 32, 256), FLOAT)
    weights = random.normal(size=(64, 1, 1, 256)).astype(np.float16)
    feeds = {"x": random.normal(size=x.shape).astype(np.float32)}

    def layer(channels, taps):
        sums = build.conv(build.take(x, 3, channels), weights[..., taps])
        return Graph((x,), {"y": build.convert(build.convert(sums, HALF), FLOAT)})

    usual, other = np.arange(256), random.permutation(256)
    plain, reordered, wrong = layer(usual, usual), layer(other, other), layer(usual, other)
    assert not np.array_equal(*(runner(g)[0](feeds)["y"] for g in (plain, reordered)))
    rewriter = Rewriter(backend_for(load_target("cpu")), feeds, [Part("y")], None)
    rewriter.check(plain, reordered)
    with pytest.raises(WrongResultError):
        rewriter.check(plain, wrong)
