"""A `cpu` bundle runs by its own library, or else by the simulator."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import camshaft
from camshaft import InputError
from camshaft.bundle import compiled
from camshaft.bundle.compare.function import function
from camshaft.bundle.compare.rules import Limits, Side
from camshaft.bundle.store import file_hash, read_manifest, write_manifest
from camshaft.bundle.verify import verify
from camshaft.codegen import PORTABLE, host_isas
from camshaft.execute.native import Native
from tests.models import build, classifier, samples
from tests.needs import need

INPUTS = samples(1, 3, 16, 16, count=4)
LOAD_AND_RUN = """
import json, sys, camshaft
bundle = camshaft.load(sys.argv[1])
assert bundle.met in (True, False) and "numpy" not in sys.modules
import numpy
(y,) = bundle.run(numpy.ones((1, 3, 16, 16))).values()
assert not {"pydantic", "onnx", "camshaft.ir"} & sys.modules.keys()
print(json.dumps(y.tolist()))
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    need(host_isas()[0] != PORTABLE, "needs a processor with kernels of its own")
    return build(classifier(tmp_path_factory.mktemp("compiled")), calibration=INPUTS)


@pytest.fixture
def folder(built, tmp_path):
    return shutil.copytree(built.path, tmp_path / "bundle")


def simulated(built, x):
    return built._simulator.run({built._inputs[0].name: x})


def test_a_load_and_a_run_need_no_graph_and_no_compiler(built, tmp_path):
    cache = {"CAMSHAFT_CACHE": str(tmp_path)}
    line = [sys.executable, "-c", LOAD_AND_RUN, built.path]
    printed = subprocess.check_output(line, env=os.environ | cache)
    (wanted,) = simulated(built, np.ones((1, 3, 16, 16), np.float32)).values()
    assert json.loads(printed) == wanted.tolist()
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_the_library_gives_the_simulators_results(built):
    assert built._compiled
    for x, threads in zip(INPUTS, [1, 1, 2, 3], strict=True):
        np.testing.assert_equal(built.run(x, threads=threads), simulated(built, x))


def test_an_open_bundle_outlives_its_files(built, folder):
    bundle = camshaft.load(folder)
    (folder / "libmodel.so").write_bytes(b"")
    shutil.rmtree(folder)
    np.testing.assert_equal(bundle.run(INPUTS[0]), simulated(bundle, INPUTS[0]))
    assert bundle.manifest == built.manifest


def resealed(folder, **changes):
    manifest = read_manifest(folder).model_copy(update=changes)
    (folder / "manifest.json").unlink()
    (folder / manifest.files["report"]).unlink()
    write_manifest(folder, manifest)


@pytest.mark.parametrize("fault", ["missing", "changed", "foreign", "older", "inexact", "edited"])
def test_the_simulator_stands_in_for_a_library_that_will_not_do(built, folder, fault):
    library = folder / "libmodel.so"
    if fault == "missing":
        library.unlink()
    elif fault == "changed":
        library.write_bytes(library.read_bytes() + b"\0")
    elif fault == "foreign":
        library.write_bytes(library.read_bytes()[:18] + b"\xf3\0" + library.read_bytes()[20:])
        resealed(folder)
        assert read_manifest(folder).hashes[library.name] == file_hash(library)
    elif fault == "older":
        resealed(folder, library=None)
    elif fault == "inexact":
        resealed(folder, accuracy=built._record.accuracy.model_copy(update={"exact": False}))
    else:
        edited = built.manifest | {"library": built.manifest["library"] | {"arena_bytes": 1}}
        (folder / "manifest.json").write_text(json.dumps(edited))
    bundle = camshaft.load(folder)
    assert bundle._compiled is None
    np.testing.assert_equal(bundle.run(INPUTS[0]), built.run(INPUTS[0]))


def test_a_damaged_network_is_refused_though_the_library_is_whole(folder):
    (folder / "model.qdq.onnx").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"model\.qdq\.onnx has changed"):
        camshaft.load(folder)


def test_verify_runs_the_network_as_well_as_the_library(folder, monkeypatch):
    def negated(self, feeds):
        return {name: -y for name, y in run(self, feeds).items()}

    run = Native.run
    monkeypatch.setattr(Native, "run", negated)
    assert [problem.split(" gives")[0] for problem in verify(folder).problems] == ["the simulator"]


def test_only_load_runs_the_library(built, monkeypatch):
    monkeypatch.setattr(compiled, "loaded_copy", lambda *_: pytest.fail("It was loaded."))
    side = Side(built.path, built._record)
    assert function(side, side, Limits()).outcome == "ok"
    np.testing.assert_equal(camshaft.Bundle(built.path).run(INPUTS[0]), built.run(INPUTS[0]))
