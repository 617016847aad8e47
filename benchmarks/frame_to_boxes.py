"""yolox_nano from a 1920x1080 NV12 frame to boxes on one thread, against OpenCV with a peer.

    python benchmarks/frame_to_boxes.py [--keep DIR] [--rounds 30]

Camshaft's side is the deployed program, by its own clock. The other is OpenCV's colour conversion
and resize, the fastest of ONNX Runtime and OpenVINO at FP32 and INT8, a decoder in NumPy that
thresholds first, and OpenCV's NMS. They take turns, each stage counts by its least time on a frame,
and the figures are means over the frames.
"""

import json
import os
import subprocess
from collections import defaultdict
from importlib.util import find_spec
from math import prod
from statistics import mean
from time import perf_counter, thread_time
from timeit import repeat

import common
import numpy as np
from PIL import Image
from runtimes import TITLES, every_peer, samples_of

import camshaft
from camshaft.backends.ports import deployed_io
from camshaft.codegen import Toolchain, host_isas
from camshaft.data.camera.frames import to_frame
from camshaft.data.camera.settings import Camera
from camshaft.deployment.pipeline import Signature
from camshaft.runtime.decode import Decoding
from camshaft.runtime.hosted import Hosted

NAME, SIDE, PAD = "yolox_nano", 416, 114
WIDTH, HEIGHT = 1920, 1080
CAMERA = f'\n[camera]\nformat = "nv12"\nwidth = {WIDTH}\nheight = {HEIGHT}\n'
FRAMES, RUNS_A_TURN, LEAST_RATIO = 4, 3, 2.5
STAGES = ("preprocess", "network", "decode")
SURE, SAME_BOX = 0.6, 0.7  # a score, and an IoU


class Usual:
    """The steps around a peer, with every buffer and table made once."""

    def __init__(self, decoder):
        import cv2

        cv2.setNumThreads(1)
        self.cv2, self.decoder = cv2, decoder
        self.size = SIDE, SIDE * HEIGHT // WIDTH
        self.image = np.empty((HEIGHT, WIDTH, 3), np.uint8)
        self.blob = np.full((1, 3, SIDE, SIDE), PAD, np.float32)
        grids = [np.indices(x.grid)[::-1].reshape(2, -1).T for x in decoder.heads]
        self.cells = np.concatenate(grids).astype(np.float32)
        strides = np.float32([x.unit[0] for x in decoder.heads])
        self.units = strides.repeat([len(x) for x in grids])[:, None] * (WIDTH / SIDE)

    def converting_first(self, frame):
        cv2 = self.cv2
        cv2.cvtColor(frame.reshape(-1, WIDTH), cv2.COLOR_YUV2BGR_NV12, self.image)
        return self._as_input(cv2.resize(self.image, self.size))

    def resizing_first(self, frame):
        """It reads few of the pixels, and keeps colour at half the input's resolution."""
        cv2, rows = self.cv2, frame.reshape(-1, WIDTH)
        luma = cv2.resize(rows[:HEIGHT], self.size)
        chroma = cv2.resize(rows[HEIGHT:].reshape(HEIGHT // 2, -1, 2), [x // 2 for x in self.size])
        return self._as_input(cv2.cvtColorTwoPlane(luma, chroma, cv2.COLOR_YUV2BGR_NV12))

    def _as_input(self, image):
        self.blob[0, :, : len(image)] = self.cv2.split(image)
        return self.blob

    def detect(self, output):
        limits, rows = self.decoder, output[0]
        likely = np.flatnonzero(rows[:, 4] > limits.score_threshold)
        scores = rows[likely, 5:] * rows[likely, 4:5]
        kept, classes = np.nonzero(scores > limits.score_threshold)
        scores, likely = scores[kept, classes], likely[kept]
        sizes = np.exp(rows[likely, 2:4]) * self.units[likely]
        corners = (rows[likely, :2] + self.cells[likely]) * self.units[likely] - sizes / 2
        best = self.cv2.dnn.NMSBoxesBatched(
            np.hstack([corners, sizes]), scores, classes, limits.score_threshold, limits.nms_iou
        )
        best = np.asarray(best, int)[: limits.max_boxes]
        boxes = np.hstack([corners[best], corners[best] + sizes[best]])
        return boxes.clip(0, [WIDTH, HEIGHT] * 2), scores[best], classes[best]


def peers(job, folder):
    """Each is a title, and a function from the input to the output."""
    samples = samples_of(job)
    (name,) = samples[0]
    runners = every_peer(job.recipe.model, samples, folder)
    return [(TITLES[title], lambda x, run=run: run({name: x})[0]) for title, run in runners]


class Race:
    """The least time of each step on one frame."""

    def __init__(self, path):
        self.path, self.frame = path, np.fromfile(path, np.uint8)
        self.ms = defaultdict(lambda: float("inf"))

    def ours(self, program):
        words = [program, "--stream", f"--repeat={RUNS_A_TURN}", self.path]
        for run in map(json.loads, subprocess.check_output(words).splitlines()):
            ms = dict.fromkeys(STAGES, 0.0)
            for stage in run["stages"]:
                name = "preprocess" if stage["name"] == "range check" else stage["name"]
                ms[name if name in ms else "network"] += stage["ms"]
            for stage in STAGES:
                self.ms["ours", stage] = min(self.ms["ours", stage], ms[stage])
        return run["detections"]

    def timed(self, key, function, argument):
        for _ in range(RUNS_A_TURN):
            start = perf_counter()
            result = function(argument)
            self.ms[key] = min(self.ms[key], 1e3 * (perf_counter() - start))
        return result

    def theirs(self, usual, runners):
        self.timed("resizing first", usual.resizing_first, self.frame)
        blob = self.timed("converting first", usual.converting_first, self.frame)
        first, *_ = [self.timed(title, run, blob) for title, run in runners]
        return self.timed("decode", usual.detect, first)


def shared_objects(detections, found):
    """For each box that the float peer is sure of, whether the deployed program has it too."""
    from pycocotools.mask import iou

    def sized(box):
        return [[*box[:2], box[2] - box[0], box[3] - box[1]]]

    return [
        any(
            x["class"] == kind and iou(sized(x["box"]), sized(box), [0]) > SAME_BOX
            for x in detections
        )
        for box, score, kind in zip(*found, strict=True)
        if score > SURE
    ]


def hardest_decodes_ms(bundle, manifest):
    """On random outputs, and on those in which each candidate displaces a worse one."""
    outputs = Signature.of_file(bundle / manifest.files["qdq"]).outputs
    decoding = Decoding(manifest.postprocess, deployed_io(manifest).outputs, outputs)
    stage = Hosted(decoding.stage("decode"), Toolchain(host_isas()[0]))

    def least_ms(fill):
        ports = [
            fill(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max, prod(x.shape)).astype(x.dtype)
            for x in decoding.ports
        ]
        return 1e3 * min(repeat(lambda: stage(*ports), timer=thread_time, number=1))

    fills = {"random_decode_ms": np.random.default_rng(0).uniform, "worst_decode_ms": np.linspace}
    return {name: least_ms(fill) for name, fill in fills.items()}


def measure(folder, effort, rounds):
    (folder := folder / NAME).mkdir(exist_ok=True)
    recipe, bundle = folder / "nv12.toml", folder / f"cpu-nv12-{effort}"
    recipe.write_text(common.RECIPES[NAME].read_text("utf-8") + CAMERA, "utf-8")
    built = common.build(recipe, "cpu", bundle, "--effort", effort, cache=folder.parent / "cache")
    program = camshaft.deploy(bundle, folder / f"deployed-{effort}").program
    job, races = common.open_recipe(NAME), []
    usual, runners = Usual(job.decoder), peers(job, folder)
    for number, sample in enumerate(job.validation.spread(FRAMES)):
        image = Image.open(sample.path).convert("RGB")
        to_frame(Camera(format="nv12", width=WIDTH, height=HEIGHT), image).tofile(
            path := folder / f"frame-{number}.nv12"
        )
        races.append(Race(path))
    for _ in range(rounds):
        results = [(race.ours(program), race.theirs(usual, runners)) for race in races]
    shared = [x for result in results for x in shared_objects(*result)]
    ms = {key: mean(race.ms[key] for race in races) for key in races[0].ms}
    fastest, ours_ms = min(dict(runners), key=ms.get), sum(ms["ours", stage] for stage in STAGES)
    rest_ms = ms[fastest] + ms["decode"]
    return {
        **{f"{stage}_ms": ms["ours", stage] for stage in STAGES},
        "peer": fastest,
        "peer_preprocess_ms": ms["converting first"],
        "peer_resizing_first_ms": ms["resizing first"],
        "peer_network_ms": ms[fastest],
        "peer_decode_ms": ms["decode"],
        "ratio": (ms["converting first"] + rest_ms) / ours_ms,
        "resizing_first_ratio": (ms["resizing first"] + rest_ms) / ours_ms,
        **hardest_decodes_ms(bundle, built.manifest),
        "sure_boxes": len(shared),
        "shared_boxes": sum(shared),
        "verdict": built.manifest.verdict,
    }


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--effort", default="normal", help="quick may miss the accuracy budget")
    arguments = parser.parse_args()
    if not all(map(find_spec, ("cv2", "openvino", "nncf"))):
        parser.error("the peers are missing: pip install '.[bench]' in a clone")
    with common.folder(arguments.keep) as folder:
        os.environ["CAMSHAFT_CACHE"] = str(folder / "cache")
        found = measure(folder, arguments.effort, arguments.rounds)
    common.record("frame_to_boxes", (host_isas()[0].name, arguments.effort), **found)
    held = {
        f"It is under {LEAST_RATIO}x.": found["ratio"] >= LEAST_RATIO,
        "The build misses its accuracy budget.": found["verdict"] == "met",
        "The two sides find different objects.": found["shared_boxes"] > 0.8 * found["sure_boxes"],
    }
    common.exit_with(miss for miss, holds in held.items() if not holds)


if __name__ == "__main__":
    main()
