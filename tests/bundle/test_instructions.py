"""The Hexagon commands of `vectors/README.md`, as far as they can run without a board."""

import json
import re
import subprocess
import sys
from itertools import pairwise

from tests.models import build, classifier, kernel, samples, save

INPUTS = samples(1, 3, 16, 16, count=8)


def test_the_program_for_a_hexagon_build_with_fallbacks_runs_as_written(tmp_path):
    text = """(float[1,3,16,16] x) => (float[1,4,16,16] y, float[1,4,16,16] z) {
        z = Conv(x, w0)
        b = GridSample<mode="bicubic">(z, grid)
        y = Conv(b, w1)
    }"""
    weights = {"w0": kernel(4, 3, 1, 1), "w1": kernel(4, 4, 1, 1)}
    model = save(tmp_path, text, grid=kernel(1, 16, 16, 2), **weights)
    folder = build(model, "sa8775p", calibration=INPUTS).path
    steps = (folder / "vectors/README.md").read_text()
    (program,) = re.findall(r"```python\n(.*?)```", steps, re.DOTALL)
    subprocess.run([sys.executable, "-c", program], cwd=folder, check=True)
    for name in ("output-0.raw", "output-1.raw"):
        expected = (folder / "vectors/expected" / name).read_bytes()
        assert (folder / "results" / name).read_bytes() == expected
    assert (folder / "profile.csv").read_text().startswith("Msg Timestamp")


def test_qnn_net_run_is_given_burst_mode_and_files_that_exist(tmp_path):
    folder = build(classifier(tmp_path), "sa8775p", calibration=INPUTS).path
    steps = (folder / "vectors/README.md").read_text().partition("## Back at your desk")[0]
    commands = "\n".join(line for line in steps.splitlines() if line.startswith("    "))
    # QAIRT's two programs are in no registry, so only their arguments can be checked.
    echoes = 'qnn-net-run() { printf "%s\\n" "$@"; }\nqnn-profile-viewer() { :; }\n'
    done = subprocess.run(
        ["bash", "-ec", echoes + commands], cwd=folder, check=True, capture_output=True, text=True
    )
    words = done.stdout.splitlines()
    after = dict(pairwise(words))
    extension = json.loads((folder / after["--config_file"]).read_text())["backend_extensions"]
    (device,) = json.loads((folder / extension["config_file_path"]).read_text())["devices"]
    assert device["cores"] == [{"perf_profile": "burst"}]
    assert (folder / after["--retrieve_context"]).is_file()
    assert (folder / (folder / after["--input_list"]).read_text().strip()).is_file()
    assert "ADSP_LIBRARY_PATH" in steps
