import numpy as np

from camshaft.quantize import spool


def test_what_went_to_disk_comes_back_in_order_from_one_file_for_each_key(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "ROOM_BYTES", 30)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    values = [np.arange(6.0).reshape(2, 3).T, np.arange(20, dtype=np.int8), np.array(7.5)] * 3
    kept = spool.Spool()
    for value in values:
        kept.append("a", value)
        kept.append("b", -value)
    assert len(list(tmp_path.glob("*/*"))) == 2
    kept.drop("b")
    assert len(list(tmp_path.glob("*/*"))) == 1
    assert not list(kept.read("b"))
    for found, value in zip(kept.read("a"), values, strict=True):
        np.testing.assert_array_equal(found, value, strict=True)
    del kept
    assert not list(tmp_path.iterdir())
