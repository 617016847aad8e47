import pickle
import sys

import numpy as np
import pytest

from camshaft.data import MetricSettings, drop_interval, open_metric, open_samples
from camshaft.data.hooks import open_hook
from camshaft.errors import InputError
from tests.data.making import spec


def test_recipes_with_modules_of_one_name_keep_their_own(tmp_path):
    hooks = []
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "own_helper.py").write_text(f"NAME = '{name}'")
        (tmp_path / name / "json.py").write_text("from own_helper import NAME\nf = lambda: NAME")
        hooks.append(open_hook("json:f", tmp_path / name))
    assert [hook("") for hook in hooks] == ["a", "b"]
    assert pickle.loads(pickle.dumps(hooks[0]))("") == "a"
    assert hasattr(sys.modules["json"], "loads")
    assert open_hook("math:sqrt", tmp_path)("", 9) == 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("own", "module:function"),
        ("absent:f", "No module named 'absent'"),
        ("own:decod", "Did you mean 'decode'"),
        ("own.py:decode", r"failed on a.png: ZeroDivisionError.*own.py, line 2"),
    ],
)
def test_a_failing_hook_is_named(tmp_path, name, message):
    (tmp_path / "own.py").write_text("def decode():\n    return 1 / 0")
    with pytest.raises(InputError, match=f"Hook '{name}'.*{message}"):
        open_hook(name, tmp_path)("a.png")


@pytest.mark.parametrize(("reduce", "expected"), [(None, 4), ("own:worst", 0)])
def test_a_metric_of_the_users_own(tmp_path, reduce, expected):
    (tmp_path / "own.py").write_text(
        "def gain(outputs, sample, labels): return outputs['y'] - sample.feeds['x']\n"
        "def worst(records): return min(records)"
    )
    samples = open_samples(np.arange(5), [spec(1, 1)])
    metric = open_metric(MetricSettings(name="own:gain", reduce=reduce), None, samples, tmp_path)
    records = [metric.record(sample, {"y": 3 * sample.feeds["x"]}) for sample in samples]
    assert metric.score(records) == expected
    assert drop_interval(metric, records, [r - 1 for r in records]) == pytest.approx((1, 1))
