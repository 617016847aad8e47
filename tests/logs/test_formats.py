"""Whatever a file holds, it is read or refused in words."""

import gzip
import json
import os
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camshaft import InputError
from camshaft.logs import FORMATS, read_log
from camshaft.logs.run import combined
from camshaft.results.measurement import Measurement
from tests.logs.samples import ALL, METER, read, saved

TOKENS = [*'\n\r\0,;"{}[]@/:.-09é٣²', "nan", "inf", "1e999", "9" * 400, "0", " 0 ", "null", "\n\n"]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 40), st.sampled_from(["", *TOKENS])), max_size=5
)


@pytest.mark.parametrize("name", FORMATS)
def test_the_content_tells_the_format_and_line_ends_do_not_matter(tmp_path, name):
    log = read(tmp_path, ALL[name])
    assert log.format == name
    assert read(tmp_path, "\ufeff" + ALL[name].replace("\n", "\r\n")) == log
    if not ALL[name].startswith(("[", "{")):
        assert read(tmp_path, ALL[name].replace(" ", "\xa0")) == log


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("More power, more heat\nsaid the memo, 12 times\n", "not a log"),
        ('{"latency": 3}', "not a log"),
        (METER.encode("utf-16"), "not UTF-8"),
        (gzip.compress(METER.encode(), mtime=0), "unpack it"),
    ],
    ids=["empty", "prose", "json", "utf-16", "gzip"],
)
def test_an_unknown_file_is_refused_with_the_known_formats(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read(tmp_path, content)
    assert all(name in str(refusal.value) for name in ("board.log", *FORMATS))


def test_a_pipe_is_refused_as_its_start_would_be_lost(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe"):
        read_log(tmp_path / "pipe")


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.filterwarnings("error")
@settings(max_examples=int(os.environ.get("CAMSHAFT_SEEDS", 60)))
@given(edits=EDITS, kept=st.floats(0, 2))
def test_a_damaged_log_gives_sound_figures_or_a_refusal(tmp_path, name, edits, kept):
    text = ALL[name]
    for place, length, token in edits:
        start = int(place * len(text))
        text = text[:start] + token + text[start + length // 8 ** (length % 2) :]
    path = saved(tmp_path, text[: int(kept * len(text))])
    with suppress(InputError):
        one = combined([(path, read_log(path))], None, 500)
        json.dumps(one.model_dump(), allow_nan=False)
        assert Measurement.model_validate_json(one.model_dump_json()) == one
        assert one.latency is None or one.latency.ms > 0
