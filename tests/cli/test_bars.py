import time

from camshaft.cli import bars


def test_a_log_gets_no_line_for_a_quick_stage_and_a_count_for_a_slow_one(monkeypatch, capsys):
    monkeypatch.setattr(bars, "LOG_INTERVAL_S", 3600)
    with bars.bars() as progress:
        assert list(progress.track(range(3), "Scoring", 3)) == [0, 1, 2]
    assert capsys.readouterr().err.strip() == ""

    monkeypatch.setattr(bars, "LOG_INTERVAL_S", 0.001)
    logged = ""
    with bars.bars() as progress, progress.doing("Pruning [a]"):
        for item in progress.track(range(3), "Scoring", 3):
            for _ in range(10_000 * (item == 2)):
                if "2 of 3 done...\n" in (logged := logged + capsys.readouterr().err):
                    break
                time.sleep(0.001)
    assert "Pruning [a]: Scoring, 2 of 3 done...\n" in logged
