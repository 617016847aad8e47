import errno
import os

import pytest

from camshaft.backends import backend_for
from camshaft.ir import Graph, build, quantized
from camshaft.search.candidate import Candidate
from camshaft.search.compilers import compilers_at
from camshaft.targets import load_target


@pytest.mark.parametrize("has_permissions", [True, False])
def test_the_winners_files_are_copied_to_any_file_system(has_permissions, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setenv("CAMSHAFT_CACHE", str(tmp_path / "cache"))
    x = build.placeholder("x", (1, 4, 4, 8), quantized("i1", 0.1))
    backend = backend_for(load_target("orin-gpu"))
    candidate = Candidate(backend, Graph((x,), {"y": build.binary("add", x, x)}), None)
    for name in ("compiled", "copied"):
        (tmp_path / name).mkdir()
    compiled = candidate.build(tmp_path / "compiled")
    with compilers_at(None, [backend]) as compilers, monkeypatch.context() as patch:
        assert compilers.submit(candidate).result() == compiled
        patch.setattr(Candidate, "build", refuse)
        if not has_permissions:
            patch.setattr(os, "chmod", refuse)
        assert compilers.build(candidate, tmp_path / "copied") == compiled
    for name in compiled.files.values():
        wanted, found = tmp_path / "compiled" / name, tmp_path / "copied" / name
        assert found.read_bytes() == wanted.read_bytes()
        assert found.stat().st_mode == wanted.stat().st_mode or not has_permissions
