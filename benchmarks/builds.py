"""Quick builds of each model for each target. Exits with 1 if one gives no bundle.

    python benchmarks/builds.py [--all | --models NAME ...] [--targets NAME ...] [--keep DIR]

The suite's drops are in their task's metric. The other models have no labels, so theirs are in
agreement with the source model.
"""

import wave
from pathlib import Path

import common
import numpy as np
from common import CORPUS, RECIPES

from camshaft.execute.source import Source

TARGETS = ("cpu", "ethos-u65-512", "sa8775p")
SEEDED_SAMPLES = 32
SPEECH_FRAMES, SPEECH_FRAME, SPEECH_HOP = 256, 576, 512

COCO = 'calibration = "${CAMSHAFT_CORPUS}/data/coco/calibration"'
# The rest of each recipe, after its model. One that is not here is calibrated on seeded arrays.
RECIPE_LINES = {
    "facemesh": (COCO,),
    "lstr": (
        'calibration = "${CAMSHAFT_CORPUS}/data/camvid/calibration"',
        'preprocess.channels = "bgr"',
        "preprocess.mean = [0.485, 0.456, 0.406]",
        "preprocess.std = [0.229, 0.224, 0.225]",
        "preprocess.fill.input_mask = 0",
    ),
    "mobilenet_v2_int8": ('calibration = "${CAMSHAFT_CORPUS}/data/imagenet/calibration"',),
    "silero_vad": ('calibration = "speech.npy"', 'state = { state = "stateN" }'),
    "ultraface": (COCO, "preprocess = { divide = 1, mean = [127], std = [128] }"),
    "yolox_nano_fp16": (
        COCO,
        'preprocess = { resize = "letterbox", align = "top-left", channels = "bgr", divide = 1 }',
    ),
    "yunet_dynamic": (
        COCO,
        'input_shapes.input = "1x3x640x640"',
        'preprocess = { channels = "bgr", divide = 1 }',
    ),
}


def write_speech(path):
    with wave.open(str(CORPUS / "data" / "speech.wav")) as file:
        signal = np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(32768)
    frames = np.lib.stride_tricks.sliding_window_view(signal, SPEECH_FRAME)[::SPEECH_HOP]
    np.save(path, frames[:SPEECH_FRAMES, None])


def write_seeded(model, path):
    random, arrays = np.random.default_rng(0), {}
    for node in Source(model, {}).graph.inputs:
        dtype, shape = node.element.dtype, (SEEDED_SAMPLES, *node.shape)
        low, high = (0, 1) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        arrays[node.name] = random.uniform(low, high, shape).astype(dtype)
    np.savez(path, **arrays)


def recipe_for(model, folder):
    if model.stem in RECIPES:
        return RECIPES[model.stem]
    lines = RECIPE_LINES.get(model.stem, ('calibration = "seeded.npz"',))
    if "seeded.npz" in lines[0]:
        write_seeded(model, folder / "seeded.npz")
    if "speech.npy" in lines[0]:
        write_speech(folder / "speech.npy")
    first = f'model = "${{CAMSHAFT_CORPUS}}/{model.relative_to(CORPUS).as_posix()}"'
    (folder / "recipe.toml").write_text("\n".join([first, *lines]) + "\n", "utf-8")
    return folder / "recipe.toml"


def record(model, target, built):
    manifest = built.manifest
    common.record(
        "quick",
        (model, target),
        metric=manifest.accuracy.metric,
        drop=manifest.accuracy.drop,
        fallbacks=len(manifest.fallback),
        share_on_target=1 - sum(node.macs for node in manifest.fallback) / manifest.macs,
        ms=manifest.latency.ms,
        cycles=manifest.latency.cycles,
        source=manifest.latency.source,
        **built.figures,
    )


def failures(model, targets, folder):
    folder.mkdir(exist_ok=True)
    recipe = recipe_for(model, folder)
    for target in targets:
        name = Path(target).stem
        try:
            built = common.build(recipe, target, folder / f"{name}-quick", "--effort=quick")
        except common.BuildError as error:
            yield f"{model.stem} for {target}: {error}"
        else:
            record(model.stem, name, built)


def main():
    found = sorted(x for x in (CORPUS / "models").rglob("*") if x.suffix in (".onnx", ".tflite"))
    models = RECIPES | {path.stem: path for path in found}
    parser = common.parser(__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--all", action="store_true", help="every model in the corpus")
    common.add_choices(choice, "--models", models, default=list(RECIPES))
    parser.add_argument("--targets", nargs="+", default=TARGETS, metavar="NAME")
    arguments = parser.parse_args()
    chosen = [models[name] for name in (models if arguments.all else arguments.models)]

    with common.folder(arguments.keep) as root:
        failed = [x for each in chosen for x in failures(each, arguments.targets, root / each.stem)]
    common.exit_with(failed)


if __name__ == "__main__":
    main()
