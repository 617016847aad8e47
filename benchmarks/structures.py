"""Default builds of the BEV and lidar structures against the stock W8A8 flow, on the SA8775P.

    python benchmarks/structures.py [--models NAME ...] [--keep DIR]

The weights are random, so a build is judged by its agreement with the source model. It exits with
1 if a goal is missed.
"""

from statistics import geometric_mean

import common
import numpy as np
from common import CORPUS
from PIL import Image
from stock import compiled, kept_stock

from camshaft.backends import backend_for
from camshaft.report.tables import precision_in_words
from camshaft.targets import load_target

TARGET = "sa8775p"
# The stock flow's milliseconds in an earlier trial. The lesser of then and now counts.
MODELS = {
    "bev_gather": 0.99,
    "bev_gather_input": 1.04,
    "bev_gridsample": 1.15,
    "bev_scatter": 26.0,
    "deform_attn": 7.30,
    "occ3d": 0.91,
    "pointpillars": 3.87,
    "temporal_warp": 1.18,
}
LEAST_MEAN, LEAST = 1.5, 0.95
SAMPLES, CAMERAS = 24, 6
CAMERA_SIZE = 352, 128
TABLE_ROWS, TABLE_SIZE = 4224, 16384
SWEEPS = {"calibration": ("000000", "000001"), "validation": ("000002",)}
RECIPE_LINES = {
    "pointpillars": (
        "preprocess.pillars = { size = 0.4, range = [-51.2, -51.2, -3, 51.2, 51.2, 1] }",
    ),
    "temporal_warp": ('state = { state = "next_state" }',),
}


def images(paths, size):
    pixels = [Image.open(x).convert("RGB").resize(size, Image.Resampling.BILINEAR) for x in paths]
    return np.moveaxis(np.array(pixels, np.float32), 3, 1) / 255


def ego_motion(random):
    """Affine maps for a car that drives on by up to a tenth of the map, and turns a little."""
    turn, ahead = random.normal(0, 0.03, SAMPLES), random.uniform(0, 0.2, SAMPLES)
    rows = [np.cos(turn), -np.sin(turn), ahead], [np.sin(turn), np.cos(turn), ahead * turn]
    return np.moveaxis(np.array(rows, np.float32), 2, 0)


def write_sweeps(split, folder, random):
    """KITTI's few sweeps, each seen from other places and headings."""
    folder.mkdir(exist_ok=True)
    for index, name in enumerate(np.resize(SWEEPS[split], SAMPLES)):
        points = np.fromfile(CORPUS / "data" / "kitti" / f"{name}.bin", "<f4").reshape(-1, 4)
        turn = random.uniform(0, 2 * np.pi)
        rotation = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
        points[:, :2] = points[:, :2] @ rotation + random.normal(0, 2, 2)
        points.tofile(folder / f"{index:02}.bin")


def write_samples(model, split, folder):
    """Gives the path of a seeded set. No image or sweep is in both splits."""
    random = np.random.default_rng(list(SWEEPS).index(split))
    frames = sorted((CORPUS / "data" / "camvid" / split).iterdir())
    if model == "pointpillars":
        write_sweeps(split, folder / split, random)
        return split
    if model == "temporal_warp":
        arrays = {"image": images(frames[:SAMPLES], CAMERA_SIZE), "ego": ego_motion(random)}
    elif model.startswith("bev"):
        rigs = random.integers(0, len(frames), (SAMPLES, CAMERAS))
        arrays = {"images": images(frames, CAMERA_SIZE)[rigs]}
    else:
        arrays = {"image": images(random.choice(frames, SAMPLES, replace=False), (512, 256))}
    if model == "bev_gather_input":
        arrays["lut"] = random.integers(0, TABLE_ROWS, (SAMPLES, TABLE_SIZE))
    np.savez(folder / f"{split}.npz", **arrays)
    return f"{split}.npz"


def write_recipe(model, folder):
    folder.mkdir(exist_ok=True)
    lines = [
        f'model = "${{CAMSHAFT_CORPUS}}/models/structures/{model}.onnx"',
        *(f'{split} = "{write_samples(model, split, folder)}"' for split in SWEEPS),
        *RECIPE_LINES.get(model, ()),
    ]
    (folder / "recipe.toml").write_text("\n".join(lines) + "\n", "utf-8")
    return folder / "recipe.toml"


def without_host(bundle, manifest):
    """What QNN makes of the same build if it is also given the host's nodes."""
    model = (bundle / manifest.files["compiler_input"]).read_bytes()
    mode = int(manifest.compiler.options["htp_graph_finalization_optimization_mode"])
    found = compiled(model, backend_for(load_target(TARGET)), mode, manifest.precision.name)
    return {"npu_ms": found.ms, "npu_uncosted": found.uncosted} if found and found.uncosted else {}


def speed(model, folder):
    """Records the row, and gives the stock build and ours."""
    recipe, bundle = write_recipe(model, folder), folder / f"{TARGET}-auto"
    peer = kept_stock(folder / "stock-w8a8.json", common.open_recipe(recipe), TARGET, "w8a8")
    repeated_ms, peer = peer.ms, peer.model_copy(update={"ms": min(peer.ms, MODELS[model])})
    built = common.build(recipe, TARGET, bundle)
    manifest = built.manifest
    common.record(
        "structures",
        (model,),
        stock_ms=peer.ms,
        repeated_ms=repeated_ms,
        stock_uncosted=peer.uncosted,
        ms=manifest.latency.ms,
        host_ms=manifest.latency.fallback_ms,
        uncosted=manifest.latency.uncosted,
        precision=precision_in_words(manifest.precision),
        drop=manifest.accuracy.drop,
        verdict=manifest.verdict,
        **(without_host(bundle, manifest) if manifest.fallback else {}),
        **built.figures,
    )
    return peer, manifest


def main():
    arguments, ratios, misses = common.parser(__doc__, MODELS).parse_args(), [], []
    with common.folder(arguments.keep) as root:
        for model in arguments.models:
            peer, manifest = speed(model, root / model)
            ratios.append(ratio := peer.ms / manifest.latency.ms)
            if not manifest.met:
                misses.append(f"{model}: it is {manifest.verdict}.")
            if manifest.latency.uncosted:
                misses.append(f"{model}: {manifest.latency.uncosted} kernels are uncosted.")
            if ratio < LEAST and not peer.uncosted:
                misses.append(f"{model}: {ratio:.2f}x, under {LEAST}x.")
    if len(ratios) == len(MODELS) and (mean := geometric_mean(ratios)) < LEAST_MEAN:
        misses.append(f"The geometric mean is {mean:.2f}x, under {LEAST_MEAN}x.")
    common.exit_with(misses)


if __name__ == "__main__":
    main()
