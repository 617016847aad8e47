"""What works without Qualcomm's tools."""

import sys

import pytest

from camshaft.backends import backend_for
from camshaft.errors import InputError
from camshaft.targets import load_target


def board(folder, text):
    (folder / "board.toml").write_text(f'extends = "sa8797p"\n{text}')
    return backend_for(load_target(folder / "board.toml"))


@pytest.mark.parametrize(
    ("name", "soc_model", "vtcm_mb"),
    [
        ("sa8295p", 39, 8),
        ("sa8255p", 52, 8),
        ("sa8650p", 52, 8),
        ("sa8775p", 52, 8),
        ("sa7255p", 67, 8),
        ("sa8797p", 72, 16),
    ],
)
def test_built_in_targets(name, soc_model, vtcm_mb):
    backend = backend_for(load_target(name))
    assert (backend.options.soc_model, backend.vtcm_mb) == (soc_model, vtcm_mb)


def test_a_board_has_no_more_vtcm_than_its_soc(tmp_path):
    assert board(tmp_path, "[options]\nsoc_model = 52").vtcm_mb == 8
    assert board(tmp_path, 'sram = "4MiB"').vtcm_mb == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[options]\nsoc_mode = 52", "Did you mean 'soc_model'"),
        ('sram = "512KiB"', "1 MiB or more"),
    ],
)
def test_a_mistake_in_a_board_is_named(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        board(tmp_path, text)


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime_qnn", None)
    with pytest.raises(InputError, match=r'pip install "\.\[hexagon\]"'):
        backend_for(load_target("sa8775p")).require_tools()
