"""The Hexagon commands of `vectors/README.md`, as far as they can run without a board."""

import json
import subprocess
from itertools import pairwise

from tests.models import build, classifier, samples

INPUTS = samples(1, 3, 16, 16, count=8)


def test_qnn_net_run_is_given_burst_mode_and_files_that_exist(tmp_path):
    folder = build(classifier(tmp_path), "sa8775p", calibration=INPUTS).path
    steps = (folder / "vectors/README.md").read_text().partition("## Back at your desk")[0]
    steps = steps.partition("QAIRT's tools")[2]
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
