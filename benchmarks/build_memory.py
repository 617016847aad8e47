"""The peak memory of a quick build of ViT-Base. Exits with 1 if it is over 2.5 GB.

python $CAMSHAFT_CORPUS/tools/export_models.py FOLDER vit_base
python benchmarks/build_memory.py FOLDER/vit_base.onnx [--targets NAME ...] [--keep DIR]
"""

import json
from pathlib import Path

import common

MOST_PEAK_BYTES = 2.5e9
RECIPE = """
calibration = "${CAMSHAFT_CORPUS}/data/imagenet/calibration"
validation = "${CAMSHAFT_CORPUS}/data/imagenet/validation"
labels = "${CAMSHAFT_CORPUS}/data/imagenet/validation_labels.csv"
preprocess = { mean = [0.5], std = [0.5] }
"""


def main():
    parser = common.parser(__doc__)
    parser.add_argument("model", type=Path, help="vit_base.onnx")
    parser.add_argument("--targets", nargs="+", default=["cpu"], metavar="NAME")
    arguments, misses = parser.parse_args(), []
    model = arguments.model.resolve()
    with common.folder(arguments.keep) as root:
        recipe = root / f"{model.stem}.toml"
        recipe.write_text(f"model = {json.dumps(str(model))}{RECIPE}", "utf-8")
        for target in arguments.targets:
            output = root / model.stem / f"{Path(target).stem}-quick"
            built = common.build(recipe, target, output, "--effort=quick")
            found = {"model_bytes": model.stat().st_size, "drop": built.manifest.accuracy.drop}
            common.record("build_memory", (model.stem, Path(target).stem), **found, **built.figures)
            if built.peak_bytes > MOST_PEAK_BYTES:
                misses.append(f"The build for {target} takes {built.peak_bytes / 1e9:.2f} GB.")
    common.exit_with(misses)


if __name__ == "__main__":
    main()
