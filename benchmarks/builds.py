"""Quick builds of each model for each target. Exits with 1 if one gives no sound bundle.

    python benchmarks/builds.py [--all | --models NAME ...] [--targets NAME ... | --required]
                                [--samples N] [--keep DIR]

With --required, every model is built for cpu and orin-gpu, and the structures and the second
suite's small models also for orin-dla and ethos-u85-512.

The suites' drops are in their task's metric. The other models have no labels, so theirs are in
agreement with the source model.
"""

import wave
from pathlib import Path

import common
import numpy as np
import structures
from common import CORPUS, RECIPES, SECOND_RECIPES
from PIL import Image

from camshaft.data import split_slice
from camshaft.execute.source import Source
from camshaft.flow.recipe import read_recipe

TARGETS = ("cpu", "ethos-u65-512", "sa8775p")
FOR_ALL, FOR_SMALL = ("cpu", "orin-gpu"), ("orin-dla", "ethos-u85-512")
SMALL = (*structures.MODELS, "efficientnet_b0", "twinlitenetplus_nano", "deimv2_atto")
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
    "openpilot_dmonitoring": ('calibration = "planes.npy"',),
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


def write_planes(path):
    """Road scenes in I420, as four planes of luma and two of chroma."""
    frames = sorted((CORPUS / "data" / "camvid" / "calibration").iterdir())[:SEEDED_SAMPLES]
    yuv = np.array([Image.open(x).convert("YCbCr").resize((320, 640)) for x in frames], np.float32)
    luma = [yuv[:, row::2, column::2, 0] for column in (0, 1) for row in (0, 1)]
    planes = np.stack([*luma, yuv[:, ::2, ::2, 1], yuv[:, ::2, ::2, 2]], axis=1)
    np.save(path, planes[:, None] / 128 - 1)


def write_seeded(model, path):
    random, arrays = np.random.default_rng(0), {}
    for node in Source(model, {}).graph.inputs:
        dtype, shape = node.element.dtype, (SEEDED_SAMPLES, *node.shape)
        low, high = (0, 1) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        arrays[node.name] = random.uniform(low, high, shape).astype(dtype)
    np.savez(path, **arrays)


def recipe_for(model, folder):
    if recipe := (RECIPES | SECOND_RECIPES).get(model.stem):
        return recipe
    if model.stem in structures.MODELS:
        return structures.write_recipe(model.stem, folder)
    lines = RECIPE_LINES.get(model.stem, ('calibration = "seeded.npz"',))
    if "seeded.npz" in lines[0]:
        write_seeded(model, folder / "seeded.npz")
    if "planes.npy" in lines[0]:
        write_planes(folder / "planes.npy")
    if "speech.npy" in lines[0]:
        write_speech(folder / "speech.npy")
    first = f'model = "${{CAMSHAFT_CORPUS}}/{model.relative_to(CORPUS).as_posix()}"'
    (folder / "recipe.toml").write_text("\n".join([first, *lines]) + "\n", "utf-8")
    return folder / "recipe.toml"


def row(built):
    manifest = built.manifest
    return dict(
        metric=manifest.accuracy.metric,
        drop=manifest.accuracy.drop,
        fallbacks=len(manifest.fallback),
        share_on_target=1 - sum(node.macs for node in manifest.fallback) / manifest.macs,
        ms=manifest.latency.ms,
        cycles=manifest.latency.cycles,
        source=manifest.latency.source,
        **built.figures,
    )


def on_few_samples(recipe, count):
    """The options that keep the first samples of each of a recipe's sets."""
    given = read_recipe(recipe, {})[0]
    sets = {"calibration": given.calibration, "validation": given.validation}
    return [f"--{k}={split_slice(Path(x))[0]}[:{count}]" for k, x in sets.items() if x]


def failures(model, targets, folder, samples):
    folder.mkdir(exist_ok=True)
    recipe = recipe_for(model, folder)
    options = ["--effort=quick", *(on_few_samples(recipe, samples) if samples else ())]
    cache = folder.parent / "cache" if samples else None
    for target in targets:
        name = Path(target).stem
        output = folder / f"{name}-quick{samples or ''}"
        try:
            built = common.build(recipe, target, output, *options, cache=cache)
        except common.BuildError as error:
            yield f"{model.stem} for {target}: {error}"
            continue
        (common.show if samples else common.record)("quick", (model.stem, name), **row(built))
        if not built.manifest.sound:
            yield f"{model.stem} for {target}: the artifact failed its check."


def main():
    found = sorted(x for x in (CORPUS / "models").rglob("*") if x.suffix in (".onnx", ".tflite"))
    models = RECIPES | SECOND_RECIPES | {path.stem: path for path in found}
    parser = common.parser(__doc__)
    choice, where = parser.add_mutually_exclusive_group(), parser.add_mutually_exclusive_group()
    choice.add_argument("--all", action="store_true", help="every model in the corpus")
    common.add_choices(choice, "--models", models, default=list(RECIPES))
    where.add_argument("--targets", nargs="+", default=TARGETS, metavar="NAME")
    where.add_argument("--required", action="store_true", help="each model's own targets")
    parser.add_argument("--samples", type=int, metavar="N", help="of each set; records nothing")
    arguments, failed = parser.parse_args(), []

    with common.folder(arguments.keep) as root:
        for name in models if arguments.all else arguments.models:
            required = (*FOR_ALL, *(FOR_SMALL if name in SMALL else ()))
            targets = required if arguments.required else arguments.targets
            failed += failures(models[name], targets, root / name, arguments.samples)
    common.exit_with(failed)


if __name__ == "__main__":
    main()
