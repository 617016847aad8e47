"""The front-camera example, from its deployed executive, with split `cpu` bundles.

    python benchmarks/executive.py [--keep DIR] [--seconds 60] [--real-time]

Each job takes the next of several images, and its outputs are held against the whole bundle's. It
exits with 1 if any differ, if no model was split, or if a deadline was missed. Use an idle host.
"""

import json
import subprocess
import sys
import zlib
from collections import Counter

import common

import camshaft
from camshaft.ecu.file import read_ecu

EXAMPLE = common.ROOT / "examples/front-camera/host.toml"
BUILT = "../../build/front-camera/cpu"
MODELS = {
    "objects": "yolox_nano",
    "lanes": "twinlitenet",
    "scene": "espnet",
    "monitor": "fastestdet",
}
IMAGES = 3


def prepared(name, folder):
    """Writes a model's frames. Gives their file, and the whole bundle's checksums for each."""
    model, path = MODELS[name], folder / "executive" / f"{name}.raw"
    common.build(common.RECIPES[model], "cpu", bundle := folder / model / "cpu-auto")
    (link := path.with_suffix("")).unlink(missing_ok=True)
    link.symlink_to(bundle)
    feeds = [dict(x.feeds) for x in common.open_recipe(model).calibration.spread(IMAGES)]
    path.write_bytes(b"".join(x.tobytes() for each in feeds for x in each.values()))
    outputs = map(camshaft.load(bundle).run, feeds)
    return path, [[zlib.adler32(y.tobytes()) for y in each.values()] for each in outputs]


def measure(folder, seconds, real_time):
    (work := folder / "executive").mkdir(exist_ok=True)
    made = {name: prepared(name, folder) for name in MODELS}
    (ecu := work / "host.toml").write_text(EXAMPLE.read_text("utf-8").replace(BUILT, "."), "utf-8")
    stages = ((task.name, x) for task in read_ecu(ecu).task for x in task.stages if x.bundle)
    runs = {task: made[stage.bundle.name] for task, stage in stages}
    deploy = [sys.executable, "-m", "camshaft", "deploy", ecu, "-o", work / "deployed"]
    subprocess.run(deploy, check=True)

    words = [work / "deployed/run", *(path for path, _ in runs.values()), "--checksums", "--json"]
    words = [*(["chrt", "--fifo", "50"] if real_time else []), *words, f"--seconds={seconds}"]
    printed = subprocess.run(words, stdout=subprocess.PIPE, text=True).stdout
    *jobs, result = map(json.loads, printed.splitlines())
    checked, differing = Counter(), Counter()
    for job in (job for job in jobs if job["model"] in runs):
        wanted = runs[job["model"]][1][job["frame"] % IMAGES]
        checked[job["model"]] += 1
        differing[job["model"]] += job["results"][0]["checksums"] != wanted

    misses = [] if result["schedulable"] else ["The plan does not fit this host."]
    parts = {x["name"]: max(y["segments"] for y in x["stages"]) for x in result["tasks"]}
    if max(parts.values()) == 1:
        misses.append("The plan split no model.")
    for task in result["tasks"]:
        name, found = task["name"], {"seconds": seconds, "real_time": real_time}
        found |= {key: task[key] for key in ("finished", "missed", "over_bound", "bound_ms")}
        found |= {key: task[key] for key in ("longest_ms", "deadline_ms")}
        found |= {f"{rank}_ms": ms for rank, ms in task["percentiles_ms"].items()}
        found |= {"parts": parts[name] if name in runs else 0, "checked": checked[name]}
        common.record("executive", (name,), **found, differing=differing[name])
        if differing[name] or (name in runs and not checked[name]):
            misses.append(f"{name}: {differing[name]} of {checked[name]} jobs' outputs differ.")
        if task["missed"]:
            misses.append(f"{name} missed {task['missed']} deadlines.")
    return misses


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--real-time", action="store_true", help="runs under chrt, as root")
    arguments = parser.parse_args()
    with common.folder(arguments.keep) as folder:
        common.exit_with(measure(folder, arguments.seconds, arguments.real_time))
