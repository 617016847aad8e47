"""With a key, a bundle is used only if it is as it was signed."""

import gc
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import camshaft
from camshaft.bundle import keys, signing
from camshaft.bundle.store import SIGNATURE, SIGNED_HASHES, file_hash, files_in, read_manifest
from tests.models import build, classifier, samples
from tests.needs import need

INPUTS = samples(1, 3, 16, 16, count=4)
RELEASED = Path(__file__).parents[1] / "released/format_1/bundle"
CHECKED = ("--key", "release.pub.pem")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(classifier(tmp_path_factory.mktemp("built")), calibration=INPUTS).path


@pytest.fixture
def signed(cli, built, monkeypatch):
    """A signed cpu bundle in the current folder, beside release.pem and release.pub.pem."""
    monkeypatch.delenv("CAMSHAFT_PASSPHRASE", raising=False)
    shutil.copytree(built, "out")
    assert cli("keygen", "release.pem")[0] == 0
    assert cli("sign", "out", "--key", "release.pem")[0] == 0
    return Path("out")


def openssl(line):
    need(shutil.which("openssl"), "needs openssl")
    return subprocess.run(["openssl", *line.split()], check=True, capture_output=True).stdout


def problems(cli, *arguments):
    status, out, _ = cli("verify", "out", *CHECKED, *arguments, "--json")
    assert status == 1 and not json.loads(out)["signer"]
    return json.loads(out)["problems"]


def rehash(folder, name):
    """What someone without the key can do: make the manifest agree with a changed file."""
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["hashes"][name] = file_hash(folder / name)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def marking_library(path):
    """A library that leaves the file `ran` as soon as it is loaded."""
    need(shutil.which("gcc"), "needs gcc")
    code = '#include <stdio.h>\n__attribute__((constructor)) void f(void) { fopen("ran", "w"); }'
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", path], input=code.encode(), check=True)


def test_a_signed_bundle_serves_every_command(cli, signed):
    status, out, _ = cli("verify", "out", *CHECKED, "--json")
    assert status == 0 and json.loads(out)["executor"] and json.loads(out)["unsigned"] == []
    assert json.loads(out)["signer"] == keys.fingerprint(keys.read_public(Path("release.pem")))
    assert cli("run", "out", "samples.npy", "-o", "y.npz", *CHECKED)[0] == 0
    assert cli("bench", "out", "--runs", 1, *CHECKED)[0] == 0
    assert cli("deploy", "out", "-o", "project", *CHECKED)[0] == 0
    assert cli("run", "out", "samples.npy", "-o", signed / SIGNATURE, *CHECKED)[0] == 2
    assert Path("release.pem").stat().st_mode & 0o077 == 0


def test_a_swapped_library_is_never_loaded(cli, signed, built):
    library = read_manifest(signed).files["artifact"]
    shutil.copytree(signed, "old")
    marking_library(signed / library)
    rehash(signed, library)
    changed = [f"{name} has changed since it was signed" for name in (library, "manifest.json")]
    assert problems(cli, "--custom-ops", signed / library) == changed
    for command in (
        ("run", "out", "samples.npy", "-o", "y.npz"),
        ("bench", "out"),
        ("deploy", "out", "-o", "project"),
        ("compare", "old", "out"),
    ):
        status, _, errors = cli(*command, "--custom-ops", signed / library, *CHECKED)
        assert status == 2 and "out is not trusted" in errors
    with pytest.raises(camshaft.InputError, match="not trusted"):
        camshaft.load(signed, custom_ops=signed / library, key="release.pub.pem")
    assert not Path("ran").exists()
    cli("bench", "out", "--custom-ops", signed / library)
    assert Path("ran").exists()


def test_every_file_is_covered(signed):
    with signing.signed_copy(signed, Path("release.pub.pem")) as copy:
        assert sorted([*copy.files, SIGNED_HASHES, SIGNATURE]) == files_in(signed)
    for path in (signed / name for name in ("report.html", SIGNED_HASHES, SIGNATURE)):
        content = path.read_bytes()
        path.write_bytes(content + b"\n")
        with pytest.raises(signing.SignatureError, match="has changed"):
            camshaft.load(signed, key="release.pub.pem")
        path.write_bytes(content)


def test_files_that_are_added_removed_or_linked_are_named(cli, signed):
    (signed / "source/stdint.h").write_text("#error\n")
    (signed / "check.npz").rename("check.npz")
    (signed / "check.npz").symlink_to("../check.npz")
    (signed / "scored.json").unlink()
    (signed / "model_io.h").unlink()
    os.mkfifo(signed / "model_io.h")
    assert problems(cli) == [
        "check.npz is now a link or a special file",
        "model_io.h is now a link or a special file",
        "scored.json is missing",
        "source/stdint.h was added after it was signed",
    ]
    (signed / "source").rename("source")
    (signed / "source").symlink_to("../source")
    assert problems(cli)[-1].endswith("more files are not as they were signed")


def test_only_a_private_copy_of_the_signed_files_is_read(signed):
    (signed / ".DS_Store").write_text("")
    wanted = camshaft.load(signed).run(INPUTS[0])
    bundle = camshaft.load(signed, key="release.pub.pem")
    copy = bundle._folder
    assert bundle.path == signed.resolve() and not (copy / ".DS_Store").exists()
    assert copy.stat().st_mode & 0o077 == 0
    shutil.rmtree(signed)
    assert all((y == wanted[name]).all() for name, y in bundle.run(INPUTS[0]).items())
    del bundle
    gc.collect()
    assert not copy.exists()


def test_another_key_and_no_signature_fail(cli, signed):
    cli("keygen", "other.pem")
    cli("sign", "out", "--key", "other.pem")
    assert "another key" in problems(cli)[0]
    assert "Check the key" in cli("verify", "out", *CHECKED)[1]
    (signed / SIGNATURE).unlink()
    assert "not signed" in problems(cli)[0]
    assert cli("verify", "out", "--key", "")[0] == 2


def test_the_users_own_files_are_signed_and_named(cli, signed):
    (signed / "my notes, é.txt").write_text("mine")
    assert "my notes, é.txt" in cli("sign", "out", "--key", "release.pem")[1]
    with signing.trusted(signed, Path("release.pub.pem")) as copy:
        assert (copy / "my notes, é.txt").read_text() == "mine"
        assert signing.copies_of(["out/x.so", "/y.so"], signed, copy) == [
            copy / "x.so",
            Path("/y.so"),
        ]


def test_what_cannot_be_vouched_for_is_not_signed(cli, signed):
    def refusal(key="release.pem"):
        status, _, errors = cli("sign", "out", "--key", key)
        assert status == 2
        return errors

    before = (signed / SIGNATURE).read_bytes()
    assert "is a public key" in refusal("release.pub.pem")
    shutil.copy("release.pem", signed)
    assert "lies in the bundle" in refusal("out/release.pem")
    assert "lies in the bundle" in cli("verify", "out", "--key", "out/release.pem")[2]
    (signed / "release.pem").rename(signed / "two\nlines")
    assert "cannot list" in refusal()
    (signed / "link").symlink_to("check.npz")
    assert "is a link" in refusal()
    (signed / "check.npz").write_text("")
    assert "check.npz has changed" in refusal()
    assert (signed / SIGNATURE).read_bytes() == before


def test_later_measurements_are_left_out_until_it_is_signed_again(cli, caplog):
    folder = Path(shutil.copytree(RELEASED, "out"))
    (first,) = folder.glob("measurements/*")
    (folder / "report.html").write_text("")  # an older version's would be kept beside the new one
    cli("keygen", "release.pem")
    cli("sign", "out", "--key", "release.pem")
    results = ("--outputs", shutil.copytree(folder / "vectors/expected", "results"))
    assert cli("measure", "--bundle", "out", *results, "--temperature", 85)[0] == 0
    (later,) = (str(x.relative_to(folder)) for x in folder.glob("measurements/*") if x != first)
    status, out, _ = cli("verify", "out", *results, *CHECKED, "--json")
    assert status == 0 and json.loads(out)["unsigned"] == [later, "report.html"]
    with signing.trusted(folder, Path("release.pub.pem")) as copy:
        assert [x.name for x in copy.glob("measurements/*")] == [first.name]
    assert "left out" in caplog.text
    cli("sign", "out", "--key", "release.pem")
    assert "came later" not in cli("verify", "out", *results, *CHECKED)[1]
    first.unlink()
    assert problems(cli) == [f"measurements/{first.name} is missing"]


def test_a_rebuild_drops_the_signature(cli, signed):
    build(Path("model.onnx"), "orin-gpu", signed, calibration=INPUTS)
    assert not list(signed.glob("bundle.sha256*"))
    assert "not signed" in problems(cli)[0]


def test_openssl_and_camshaft_take_each_others_keys_and_signatures(cli, signed, monkeypatch):
    monkeypatch.setenv("CAMSHAFT_PASSPHRASE", "open sesamé")
    password = "env:CAMSHAFT_PASSPHRASE"
    openssl(f"genpkey -algorithm ed25519 -aes256 -pass {password} -out theirs.pem")
    openssl(f"pkey -in theirs.pem -passin {password} -pubout -text -out theirs.pub")
    assert cli("sign", "out", "--key", "theirs.pem")[0] == 0
    listed = f"-rawin -in out/{SIGNED_HASHES}"
    openssl(f"pkeyutl -verify -pubin -inkey theirs.pub {listed} -sigfile out/{SIGNATURE}")
    subprocess.run(["sha256sum", "--strict", "-c", SIGNED_HASHES], cwd=signed, check=True)
    camshaft.load(signed, key="theirs.pub")

    assert cli("keygen", "keys/ours", "--encrypt")[0] == 0
    openssl(f"pkeyutl -sign -inkey keys/ours -passin {password} {listed} -out out/{SIGNATURE}")
    camshaft.load(signed, key="keys/ours.pub.pem")
    assert "public half" in cli("verify", "out", "--key", "keys/ours")[2]
    monkeypatch.setenv("CAMSHAFT_PASSPHRASE", "wrong")
    assert "does not open" in cli("sign", "out", "--key", "keys/ours")[2]
    monkeypatch.delenv("CAMSHAFT_PASSPHRASE")
    assert "needs a passphrase" in cli("sign", "out", "--key", "keys/ours")[2]


def test_a_key_file_is_read_as_people_save_it_or_its_fault_is_named(cli, signed):
    pem = Path("release.pub.pem").read_bytes()
    for content in (b"\xef\xbb\xbf" + pem, pem.replace(b"\n", b"\r\n"), b"Ours\n" + pem.strip()):
        Path("saved.pem").write_bytes(content)
        camshaft.load(signed, key="saved.pem")
    cli("keygen", "other.pem")
    for content, words in {
        openssl("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256"): "key for EC",
        openssl("pkey -in release.pem -pubout -outform DER").ljust(45, b"\xff"): "not DER",
        pem + Path("other.pub.pem").read_bytes(): "holds 2 keys",
        pem.replace(b"MCow", b"MC"): "damaged",
        pem[:60]: "no whole PEM block",
        pem.replace(b"PUBLIC KEY", b"CERTIFICATE"): "'CERTIFICATE'",
    }.items():
        Path("saved.pem").write_bytes(content)
        status, _, errors = cli("verify", "out", "--key", "saved.pem")
        assert status == 2 and words in errors


def test_no_key_is_replaced(cli, signed):
    Path("release.pem").unlink()
    status, _, errors = cli("keygen", "release.pem")
    assert status == 2 and "release.pub.pem exists" in errors and not Path("release.pem").exists()
