import json
import subprocess
import sys

import pytest

import camshaft
from camshaft import InputError
from camshaft.bundle.header import io_header
from camshaft.bundle.store import file_hash
from camshaft.bundle.verify import verify
from camshaft.flow import write
from camshaft.results import Io, Port
from tests.models import build, classifier, samples

INPUTS = samples(1, 3, 16, 16, count=4)


@pytest.fixture
def bundle(tmp_path):
    return build(classifier(tmp_path), calibration=INPUTS)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_manifest(bundle, **changes):
    (bundle.path / "manifest.json").write_text(json.dumps(bundle.manifest | changes))


def test_an_interrupted_build_leaves_the_earlier_bundle_and_no_litter(
    bundle, tmp_path, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = contents(tmp_path)
    monkeypatch.setattr(write, "write_manifest", interrupt)
    with pytest.raises(KeyboardInterrupt):
        build(tmp_path / "model.onnx", calibration=INPUTS, precision="w8a16")
    assert contents(tmp_path) == before


def test_a_rebuild_replaces_our_files_and_keeps_the_users(bundle, tmp_path):
    (bundle.path / "notes.txt").write_text("mine")
    build(tmp_path / "model.onnx", "ethos-u55-128", calibration=INPUTS)
    assert (bundle.path / "notes.txt").read_text() == "mine"
    assert not (bundle.path / bundle.manifest["files"]["artifact"]).exists()
    assert verify(bundle.path).ok


def test_the_current_folder_can_be_the_output(bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(bundle.path)
    camshaft.optimize(tmp_path / "model.onnx", "cpu", ".", calibration=INPUTS[:2], effort="quick")
    assert camshaft.load(".").manifest["hashes"] != bundle.manifest["hashes"]
    assert verify(bundle.path).ok


def test_a_folder_of_bundles_names_them(bundle):
    with pytest.raises(InputError, match=f"Name one in it: .*{bundle.path.name}"):
        camshaft.load(bundle.path.parent)


@pytest.mark.parametrize(
    ("name", "text"), [("thesis.txt", "words"), ("manifest.json", '{"name": "app"}')]
)
def test_a_folder_that_is_no_bundle_is_left_alone(tmp_path, name, text):
    (folder := tmp_path / "out").mkdir()
    (folder / name).write_text(text)
    for output in (folder, folder / name):
        with pytest.raises(InputError, match="Choose a"):
            build(classifier(tmp_path), output=output, calibration=INPUTS)
    assert contents(folder) == {folder / name: text.encode()}
    with pytest.raises(InputError, match="not a bundle"):
        camshaft.load(folder)


def test_damage_is_named(bundle):
    files = bundle.manifest["files"]
    (bundle.path / files["artifact"]).unlink()
    (bundle.path / files["qdq"]).write_bytes(b"cut")
    assert set(verify(bundle.path).problems) == {
        f"{files['artifact']} is missing",
        f"{files['qdq']} has changed",
    }
    with pytest.raises(InputError, match="has changed"):
        camshaft.load(bundle.path)


def test_a_manifest_that_names_no_network_is_damaged(bundle):
    edit_manifest(bundle, files={})
    with pytest.raises(InputError, match="damaged"):
        camshaft.load(bundle.path)


def test_the_class_opens_a_folder_and_checks_the_threads(bundle):
    opened = camshaft.Bundle(str(bundle.path))
    assert opened.manifest == bundle.manifest
    for threads in (None, 0, -1, 1.5, "2", 10**6):
        with pytest.raises(InputError, match="threads is"):
            opened.run(INPUTS[0], threads=threads)


def test_another_artifact_fails_though_its_hash_is_right(bundle, tmp_path):
    other = build(tmp_path / "model.onnx", output=tmp_path / "other", calibration=[3 * INPUTS[1]])
    name = bundle.manifest["files"]["artifact"]
    (other.path / name).replace(bundle.path / name)
    edit_manifest(bundle, hashes=bundle.manifest["hashes"] | {name: file_hash(bundle.path / name)})
    (problem,) = verify(bundle.path).problems
    assert "the artifact gives another 'logits'" in problem


def test_a_later_format_or_a_path_outside_is_refused(bundle):
    edit_manifest(bundle, format_version=99)
    with pytest.raises(InputError, match="Upgrade"):
        camshaft.load(bundle.path)
    edit_manifest(bundle, files={"qdq": "../model.onnx"})
    with pytest.raises(InputError, match="outside the bundle"):
        camshaft.load(bundle.path)


def test_names_stay_text_in_the_header(tmp_path):
    name = 'a"*/\\\n??/é1'
    port = Port(name=name, dtype="int8", shape=(1, 2), source=name, slice=(1, 0, 2), scale=0.25)
    scalar = Port(name="s", dtype="int32", shape=(), source="s")
    (tmp_path / "io.h").write_text(io_header(Io(inputs=(port,), outputs=(scalar,))))
    (tmp_path / "main.c").write_text(
        '#include "io.h"\n_Static_assert(sizeof camshaft_inputs == sizeof(camshaft_port), "");\n'
        "const void *both[] = {camshaft_inputs, camshaft_outputs};\n"
    )
    command = [sys.executable, "-m", "ziglang", "cc", "-std=c11", "-Werror", "-c", "main.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert name.encode() in (tmp_path / "main.o").read_bytes()
