import re
from pathlib import Path

import pytest

from camshaft import InputError
from camshaft.backends import backend_for
from camshaft.backends.generic.limits import Limits
from camshaft.targets import Engine, Rules, Target, builtin_names, load_target
from camshaft.targets.engine import MacArray, Passes, Speed, Transfers


@pytest.mark.parametrize("name", builtin_names())
def test_a_built_in_target_opens_and_says_where_its_figures_are_from(name):
    target = backend_for(load_target(name.upper())).target
    assert target.name == name
    assert target.description and target.sources


def test_files_extend_each_other_key_by_key(tmp_path):
    (tmp_path / "family.toml").write_text('extends = "sa8775p"\n[engine]\nclock_mhz = 700')
    (tmp_path / "board.toml").write_text('version = 1\nextends = "family.toml"\nsram = "2 MiB"')
    board, stock = load_target(tmp_path / "board.toml"), load_target("sa8775p")
    assert (board.name, board.sram, board.engine.clock_mhz) == ("board", 2 << 20, 700)
    assert (board.engine.macs_per_cycle, board.options) == (
        stock.engine.macs_per_cycle,
        stock.options,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "sa8775"', "Did you mean 'sa8775p'"),
        ('extends = "board.toml"', "leads back"),
        ('extends = "cpu"\n[engine]\nclock = 1', "Did you mean 'clock_mhz'"),
        ('extends = "cpu"\nbackend = "hexagone"', "Did you mean 'hexagon'"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    (tmp_path / "board.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        backend_for(load_target(tmp_path / "board.toml"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('extends = "_hexagon"', "no target '_hexagon'"),
        ('sram = "1MiB"', "extends no target"),
        ('extends="cpu"\nengine.clock_mhz=inf', "finite"),
    ],
)
def test_a_board_that_cannot_be_used_is_told_why(tmp_path, text, cause):
    (path := tmp_path / "board.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_target(path)


@pytest.mark.parametrize(
    ("change", "macs_per_cycle", "fitted"),
    [
        ("clock_mhz = 1000", 8192, True),
        ("bandwidth_gb_s = 20", 8192, False),
        ("array.outputs = 16", 4096, False),
    ],
)
def test_a_board_keeps_only_what_its_changes_leave_true(tmp_path, change, macs_per_cycle, fitted):
    (path := tmp_path / "board.toml").write_text(f'extends = "orin-dla"\n[engine]\n{change}')
    engine = load_target(path).engine
    assert (engine.macs_per_cycle, bool(engine.error_band)) == (macs_per_cycle, fitted)


def test_a_board_that_scales_its_compilers_figure_loses_that_figures_band(tmp_path):
    (path := tmp_path / "board.toml").write_text(
        'extends = "sa8775p"\nengine.vendor_step.scale = 2'
    )
    step, stock = (load_target(name).engine.vendor_step for name in (path, "sa8775p"))
    assert stock.error_band and (step.error_band, step.call_ms) == (None, stock.call_ms)


def test_every_key_is_documented_and_the_examples_open(tmp_path):
    text = (Path(__file__).parents[2] / "docs/targets.md").read_text(encoding="utf-8")
    tables = Target, Engine, Rules, Limits, MacArray, Speed, Passes, Transfers
    keys = {key for table in tables for key in table.model_fields} - {"folder"}
    assert {key for key in keys if not re.search(rf"`\[?{key}\]?`", text)} == set()
    for example in re.findall(r"```toml\n(.*?)```", text, re.S):
        (path := tmp_path / "board.toml").write_text(example)
        assert backend_for(load_target(path)).target.name == "board"
