"""What yolox_nano loses from 1920x1080 NV12 frames to boxes, in the deployed program.

    python benchmarks/camera.py [--keep DIR] [--effort quick] [--samples 1000]

OpenCV makes a frame of each labelled image, and turns that back into one for the float model, which
then gets the recipe's own preprocessing. The program may lose 0.5 mAP more against its bundle than
the float model loses on those frames. With --keep, it shares its bundle with frame_to_boxes.py.
"""

import json
import subprocess
from collections import defaultdict
from dataclasses import replace

import common
import cv2
import numpy as np
from fresh import COCO
from PIL import Image

import camshaft
from camshaft.data import drop_interval
from camshaft.data.precision import Boxes
from camshaft.flow.job import open_job
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import read_recipe

NAME, WIDTH, HEIGHT, GREY = "yolox_nano", 1920, 1080, 114
CAMERA = f'\n[camera]\nformat = "nv12"\nwidth = {WIDTH}\nheight = {HEIGHT}\n'
MOST_EXCESS = 0.5


def frame_of(path):
    """The image as large as it fits, at the top left, and its width and height there."""
    image = np.asarray(Image.open(path).convert("RGB"))
    scale = min(HEIGHT / image.shape[0], WIDTH / image.shape[1])
    height, width = (round(side * scale) for side in image.shape[:2])
    canvas = np.full((HEIGHT, WIDTH, 3), GREY, np.uint8)
    canvas[:height, :width] = cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC)
    planes = cv2.cvtColor(canvas, cv2.COLOR_RGB2YUV_I420)
    chroma = planes[HEIGHT:].reshape(2, -1).T.reshape(-1, WIDTH)
    return np.vstack([planes[:HEIGHT], chroma]), (width, height)


def record_of(metric, sample, detections, shown):
    """The metric's record of the program's boxes, which are in the frame's pixels."""
    height, width = metric.labels.read(sample.index).size
    boxes = np.reshape([x["box"] for x in detections], (-1, 4)) / np.tile(shown, 2)
    boxes = boxes.clip(0, 1) * np.tile((width, height), 2)
    boxes[:, 2:] -= boxes[:, :2]
    categories = np.array([metric.category_of[x["class"]] for x in detections], int)
    found = Boxes.plain(boxes, categories, np.array([x["score"] for x in detections]))
    return metric.match(sample, found, metric.label(sample))


def measure(bundle, program, count, folder):
    validation, labels = (common.CORPUS / "data" / name for name in COCO)
    recipe, home = read_recipe(common.RECIPES[NAME], {"validation": validation, "labels": labels})
    job, records = open_job(recipe, home, None, Progress()), defaultdict(list)
    metric, (spec,) = job.metric, job.validation.inputs
    for sample in job.validation.spread(count):
        frame, shown = frame_of(sample.path)
        image = Image.fromarray(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12))
        tensor, place = recipe.preprocess.apply(image, spec)
        width, height = (side * place.width / WIDTH for side in shown)
        place = replace(place, image_size=sample.placement.image_size, width=width, height=height)
        framed = replace(sample, feeds={spec.name: tensor}, placement=place)
        for model, run in (("float", job.source.run), ("bundle", bundle.run)):
            records[f"{model}_images"].append(metric.record(sample, run(sample.feeds)))
            records[f"{model}_frames"].append(metric.record(framed, run(framed.feeds)))
        frame.tofile(path := folder / "frame.nv12")
        found = json.loads(subprocess.check_output([program, path, "--json"]))
        records["program"].append(record_of(metric, sample, found["detections"], shown))
    scores = {name: metric.score(each) for name, each in records.items()}
    own_loss = scores["float_images"] - scores["float_frames"]
    low, high = drop_interval(metric, records["bundle_frames"], records["program"])
    excess = scores["bundle_images"] - scores["program"] - own_loss
    return scores | {"excess": excess, "low": low, "high": high, "samples": len(records["program"])}


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--samples", type=int, default=1000)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    with common.folder(arguments.keep) as root:
        (folder := root / NAME).mkdir(exist_ok=True)
        recipe, output = folder / "nv12.toml", folder / f"cpu-nv12-{arguments.effort}"
        recipe.write_text(common.RECIPES[NAME].read_text("utf-8") + CAMERA, "utf-8")
        built = common.build(
            recipe, "cpu", output, "--effort", arguments.effort, cache=root / "cache"
        )
        program = camshaft.deploy(output, folder / f"deployed-{arguments.effort}").program
        found = measure(camshaft.load(output), program, arguments.samples, folder)
    common.record("camera", (arguments.effort,), **found, verdict=built.manifest.verdict)
    common.exit_with(
        [f"The program loses over {MOST_EXCESS} mAP more."] if found["excess"] > MOST_EXCESS else []
    )


if __name__ == "__main__":
    main()
