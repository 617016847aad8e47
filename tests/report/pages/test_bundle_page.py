import shutil

import numpy as np
import onnx
import pytest

from camshaft.bundle.measured import build_digest, store
from camshaft.bundle.store import read_manifest
from camshaft.bundle.verify import verify
from camshaft.flow.report import write_report
from camshaft.report.pages.bundle import bundle_page
from camshaft.results import Latency, Point
from camshaft.results.measurement import MeasuredLayer, Measurement
from tests.browser import texts, visit
from tests.formats.onnx.making import noise
from tests.models import build, kernel, samples, save

NAME = "</title></svg></script><img src=x.png id=mine>&amp;'\"{{7*7}}"
LAYERS = "table[aria-label='Layers']"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """With a fallback, and with markup in every name."""
    text = """(float[1,3,8,8] x) => (float[1,4,8,8] y) {
        a = Conv(x, v)  b = GridSample<mode="bicubic">(a, grid)  y = Conv(b, w)
    }"""
    weights = {"v": kernel(4, 3, 1, 1), "w": kernel(4, 4, 1, 1)}
    path = save(tmp_path_factory.mktemp("page"), text, grid=np.tanh(noise(1, 8, 8, 2)), **weights)
    model = onnx.load(path)
    for node in model.graph.node:
        node.name += NAME
    model.graph.node[-1].output[0] = model.graph.output[0].name = NAME
    onnx.save(model, path := path.with_name("<i id=mine>.onnx"))
    options = {"max_latency": "1s", "max_drop": 50, "effort": "normal"}
    return build(path, calibration=samples(1, 3, 8, 8), **options).path


def shown(browser, tmp_path, manifest):
    (path := tmp_path / "page.html").write_text(bundle_page(manifest, None), encoding="utf-8")
    assert visit(browser, path) == []


def test_a_request_would_be_seen(browser, tmp_path):
    (path := tmp_path / "page.html").write_text("<img src=x.png>")
    assert (tmp_path / "x.png").as_uri() in visit(browser, path)


def test_the_page_has_every_section_and_asks_for_nothing(browser, bundle):
    assert visit(browser, bundle / "report.html") == []
    assert texts(browser, ".verdict") == ["Every budget is met."]
    assert texts(browser, "h2") == [
        *("Gains and costs", "Time", "Memory", "Placement", "Sensitive layers", "Pareto front"),
        *("Worst samples", "The build", "Reproduction", "Layers"),
    ]
    assert {"Roofline", "Time by layer", "SRAM over time"} <= set(texts(browser, "h3"))
    assert texts(browser, ":is(.tile, .chart, .gallery):not(:has(.source))") == []
    widths = browser.execute_script("return [...document.images].map((x) => x.naturalWidth)")
    assert len(widths) == 16 and min(widths) > 0
    assert set(read_manifest(bundle).hashes.values()) <= set(texts(browser, "td"))


def test_what_camshaft_adds_to_a_vendors_estimate_is_said(browser, bundle, tmp_path):
    method = "its cycles, plus Camshaft's own 0.4 ms for the call"
    latency = Latency(
        ms=2, cycles=1, source="vendor-estimate", method=method, call_ms=0.4, fallback_ms=1.5
    )
    manifest = read_manifest(bundle).model_copy(update={"latency": latency})
    (page := tmp_path / "page.html").write_text(bundle_page(manifest, None), encoding="utf-8")
    visit(browser, page)
    assert method in "".join(texts(browser, ".tile"))
    assert "1.50 ms on the host is estimated by Camshaft" in "".join(texts(browser, "td"))


def test_names_stay_text(browser, bundle):
    visit(browser, bundle / "report.html")
    assert browser.find_elements("id", "mine") == []
    assert browser.title == "<i id=mine>.onnx for cpu"
    assert f"b{NAME}" in texts(browser, "table[aria-label='On the host'] td")
    assert f"a{NAME} (Conv)" in "".join(texts(browser, "svg"))


def test_a_thousand_layers_sort_filter_and_print(browser, bundle, tmp_path):
    manifest = read_manifest(bundle)
    first = manifest.profile.layers[0]
    layers = [
        first.model_copy(update={"name": f"conv{n}", "sources": (), "bytes": 500 * n})
        for n in range(1000)
    ]
    profile = manifest.profile.model_copy(update={"layers": layers[500:] + layers[:500]})
    shown(browser, tmp_path, manifest.model_copy(update={"profile": profile}))

    def names_after_clicking(heading):
        browser.find_element("xpath", f"//*[@aria-label='Layers']//button[.='{heading}']").click()
        return texts(browser, f"{LAYERS} tbody td:nth-child(2)")

    in_order = [layer.name for layer in layers]
    assert names_after_clicking("Layer") == in_order
    assert names_after_clicking("Bytes") == in_order[::-1]  # though its cells mix B and KiB
    assert names_after_clicking("Bytes") == in_order
    assert names_after_clicking("Bytes") == in_order[500:] + in_order[:500]

    clipped = f"const x = document.querySelector(`{LAYERS}`).parentNode; "
    clipped += "return x.scrollHeight > x.clientHeight"
    assert browser.execute_script(clipped)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    on_paper = browser.execute_script(clipped), texts(browser, "nav, input")
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
    assert on_paper == (False, [])

    browser.find_element("css selector", "input[aria-label='Filter: Layers']").send_keys("CONV99")
    assert len(texts(browser, f"{LAYERS} tbody tr")) == 11
    assert "11 of 1000 rows" in texts(browser, "output")


def test_the_front_is_drawn_against_the_budgets(browser, bundle, tmp_path):
    manifest = read_manifest(bundle)
    alike = {"precision": "w8a8", "last_step": "quantize", "cycles": None, "sram_bytes": 1024}
    front = [
        Point(ms=1, drop=60, met=False, chosen=False, **alike),
        Point(ms=2, drop=0, met=True, chosen=True, **alike),
    ]
    search = manifest.search.model_copy(update={"front": front})
    shown(browser, tmp_path, manifest.model_copy(update={"search": search}))
    missed, chosen, rule = (
        browser.find_element("css selector", f"svg[aria-label='Accuracy lost'] {mark}").rect
        for mark in (".bad circle", ".c0 circle", ".bad .dashed")
    )
    assert missed["y"] < rule["y"] < chosen["y"] and missed["x"] + 100 < chosen["x"]


def test_measurements_join_the_page_and_decide_its_verdict(browser, bundle, tmp_path):
    folder = shutil.copytree(bundle, tmp_path / "bundle")
    layers = [MeasuredLayer(name=NAME, ms=ms, estimate_ms=1) for ms in (2, 3)]
    for celsius, ms in ((25, 900), (105, 1200)):
        run = Measurement(
            build=build_digest(read_manifest(folder)),
            logs=(),
            latency=Latency(ms=ms, cycles=None, source="measured", method="a log"),
            span="call",
            temperature_c=celsius,
            energy_mj=7.5,
            layers=layers,
        )
        store(folder, run)
    assert visit(browser, write_report(folder)) == []
    assert texts(browser, ".verdict") == ["The latency budget is MISSED."]
    assert {"1,200 ms", "7.5 mJ"} <= set(texts(browser, ".value"))
    assert {"By temperature", "By layer"} <= set(texts(browser, "#part-1 h3"))
    assert browser.find_elements("id", "mine") == []
    assert verify(folder).ok
