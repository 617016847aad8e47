from typing import Annotated, Literal

import pytest
from pydantic import BeforeValidator

from camshaft.config import Settings, read_toml, validate
from camshaft.errors import InputError
from camshaft.units import parse_duration_ms


class Stage(Settings):
    engine: Literal["npu", "cpu"]
    time: Annotated[float, BeforeValidator(parse_duration_ms)] = 0


class Task(Settings):
    stages: list[Stage] = []
    spares: dict[str, Stage] | None = None
    priority: int | Literal["auto"] = "auto"


class File(Settings):
    task: Task | None = None
    version: Literal[1] = 1


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"stage": []}, "'task.stage' is not a known key. Did you mean 'stages'?"),
        (
            {"stages": [{"engine": "npu"}, {"engin": "npu"}]},
            "'task.stages[1].engin' is not a known key. Did you mean 'engine'? "
            "'task.stages[1].engine' is missing.",
        ),
        (
            {"spares": {"a": {"engine": "npus"}}},
            "'task.spares.a.engine' cannot be \"npus\". Did you mean 'npu'?",
        ),
        ({"stages": [{"engine": "npu", "time": 4}]}, "'task.stages[0].time': '4' is not a dur"),
        ({"priority": "atuo"}, "'task.priority' cannot be \"atuo\". Did you mean 'auto'?"),
        (3, "'task' should be a table, but is 3."),
    ],
)
def test_mistakes_are_named_at_any_depth(task, message):
    with pytest.raises(InputError) as error:
        validate(File, {"task": task}, "ecu.toml")
    assert str(error.value).startswith(f"ecu.toml: {message}")


def test_the_known_keys_are_listed_once():
    with pytest.raises(InputError) as raised:
        validate(File, {"xx": 1, "yy": 2}, "ecu.toml")
    assert str(raised.value).count("not a known key") == 2
    assert str(raised.value).count("Choose from: task, version.") == 1


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    (path := tmp_path / "board.toml").write_text("version = 2\nnew_key = 1")
    with pytest.raises(InputError, match=r"version 2\. Upgrade Camshaft to open it\.$"):
        read_toml(path)


def test_a_number_in_quotes():
    with pytest.raises(InputError, match=r"'version' cannot be .1.\. Write it without quotes"):
        validate(File, {"version": "1"}, "ecu.toml")


def test_toml_from_windows(tmp_path):
    path = tmp_path / "a.toml"
    path.write_bytes(b'\xef\xbb\xbf[[task.stages]]\r\nengine = "npu"\r\ntime = "2s"\r\n')
    assert validate(File, read_toml(path), "a").task.stages[0].time == 2000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        ("a = 1".encode("utf-16"), "UTF-8"),
        (b"a = 10ms", "line 1.*needs quotes"),
        (b'a = "C:\\data"', "Windows path"),
    ],
)
def test_unreadable_toml(tmp_path, content, message):
    if content:
        (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(InputError, match=f"a.toml.*{message}"):
        read_toml(tmp_path / "a.toml")


def test_a_key_in_the_wrong_table_is_shown_its_own():
    with pytest.raises(InputError, match=r"Move 'version' above the first \[table\]"):
        validate(File, {"task": {"version": 1}}, "ecu.toml")
    with pytest.raises(InputError, match=r"'priority' is not a known key. Move it under \[task\]"):
        validate(File, {"priority": 1}, "ecu.toml")
