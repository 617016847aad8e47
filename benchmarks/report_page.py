"""The report of a 1,000-layer model in Chromium. Exits with 1 if it takes 2 s, or asks for a file.

    python benchmarks/report_page.py [--keep DIR]

It needs the extra [dev], chromium and chromedriver, and no corpus.
"""

import sys
from pathlib import Path
from statistics import median

import common
import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1]))

from tests import models
from tests.browser import chromium, texts, visit

LAYERS, CHANNELS, RUNS, MOST_S = 1000, 8, 7, 2.0
# From the start of the navigation to the load event, or to the first paint if that is later.
OPENED = """
const [done] = arguments;
const loaded = performance.getEntriesByType("navigation")[0].loadEventEnd;
new PerformanceObserver((paints) => done(Math.max(loaded, paints.getEntries()[0].startTime)))
    .observe({ type: "paint", buffered: true });
"""


def deep_report(folder):
    random = np.random.default_rng(0)
    weights = {  # rotations, so that the signal neither dies nor grows
        f"w{n}": np.linalg.qr(random.normal(size=(CHANNELS, CHANNELS)))[0].astype("f")[
            ..., None, None
        ]
        for n in range(LAYERS)
    }
    chain = " ".join(f"x{n + 1} = Conv(x{n}, w{n})" for n in range(LAYERS))
    text = f"(float[1,{CHANNELS},8,8] x0) => (x{LAYERS}) {{ {chain} }}"
    inputs = models.samples(1, CHANNELS, 8, 8, count=8)
    return (
        models.build(models.save(folder, text, **weights), calibration=inputs).path / "report.html"
    )


def opened(browser, path):
    def cpu_s():
        metrics = browser.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    walls, cpus, requests = [], [], []
    for _ in range(RUNS):
        browser.switch_to.new_window("tab")
        browser.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
        requests += visit(browser, path)
        walls.append(browser.execute_async_script(OPENED) / 1e3)
        cpus.append(cpu_s())
    layers = len(texts(browser, "table[aria-label='Layers'] tbody tr"))
    return layers, median(walls), median(cpus), len(requests)


def main():
    with common.folder(common.parser(__doc__).parse_args().keep) as folder:
        (blank := folder / "blank.html").write_text("<p>Nothing")
        (own := folder / "deep").mkdir(exist_ok=True)
        report = next(own.glob("*/report.html"), None) or deep_report(own)
        with chromium() as browser:
            found = {path: opened(browser, path) for path in (blank, report)}
        for path, (layers, wall_s, cpu_s, requests) in found.items():
            times = {"wall_s": wall_s, "cpu_s": cpu_s, "requests": requests}
            common.record("page", (path.stem,), bytes=path.stat().st_size, layers=layers, **times)
    layers, wall_s, _, requests = found[report]
    goals = {
        f"The page has under {LAYERS} layers.": layers < LAYERS,
        f"It takes {MOST_S} s or more.": wall_s >= MOST_S,
        "It asks for something.": requests,
    }
    common.exit_with([words for words, missed in goals.items() if missed])


if __name__ == "__main__":
    main()
