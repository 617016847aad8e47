"""What a build was made from, and the command that makes it again."""

import hashlib
import os
import platform
import shlex
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from camshaft.bundle.store import file_hash
from camshaft.data.files import list_files
from camshaft.data.labels import BoxLabels
from camshaft.data.labels.names import YAML_SUFFIXES
from camshaft.flow.job import Job
from camshaft.flow.recipe import PATH_KEYS, Recipe
from camshaft.results.evidence import Origin
from camshaft.targets import Target, load_target

OUTPUT = "rebuilt"  # not the build's own folder: that is kept, and a manifest does not depend on it
PACKAGES = ("camshaft", "numpy", "onnx", "onnxruntime", "ai-edge-litert")
NOT_REPEATED = ("target", "output", "cluster", "share_samples")


def origin(job: Job, target: Target) -> Origin:
    recipe = job.recipe
    source = recipe.given.source
    hashes = {
        "model": file_hash(recipe.model),
        "encodings": file_hash(recipe.encodings.expanduser()) if recipe.encodings else None,
        "calibration": job.calibration.digest() if job.calibrated else None,
        "training": job.training.digest() if job.training else None,
        "validation": job.validation.digest() if job.validation else None,
        "labels": _labels_hash(job, recipe.labels.expanduser()) if recipe.labels else None,
    }
    folder, words = Path.cwd(), "the folder where the build was run"
    if not source.absolute().is_relative_to(folder):
        folder, words = source.parent, f"the folder that holds {source.name}"
    typed = command(recipe, target, folder, evaluated=job.evaluate is not None)
    return Origin(
        command=typed.encode(errors="replace").decode(),  # a path need not be UTF-8
        folder=words,
        recipe=recipe.given.text,
        sha256={name: digest for name, digest in hashes.items() if digest},
        versions={"python": platform.python_version()} | {x: version(x) for x in PACKAGES},
        host=f"{platform.system()} on {platform.machine()}",
    )


def command(recipe: Recipe, target: Target, folder: Path, evaluated: bool) -> str:
    source, given = _relative(recipe.given.source, folder), recipe.given.options
    named = next(name for name in recipe.target if load_target(name).name == target.name)
    named = _relative(named, folder) if named.lower().endswith(".toml") else named
    options = {"target": named, "output": OUTPUT} | {
        key: _relative(value, folder) if key in PATH_KEYS else value
        for key, value in given.items()
        if key not in NOT_REPEATED and _is_given(value)
    }
    if "custom_ops" in options:
        options["custom_ops"] = [_relative(library, folder) for library in recipe.custom_ops]
    flags = [_flag(key, value) for key, value in options.items()]
    if not evaluated and all(flags):
        lines = [["camshaft", "optimize", source], *flags]
        return " \\\n    ".join(map(shlex.join, lines))
    arguments = [repr(source), *(f"{k}={_literal(k, v)}" for k, v in options.items())]
    if evaluated:
        arguments.append("evaluate=your_evaluate")
    return "camshaft.optimize(\n" + "".join(f"    {each},\n" for each in arguments) + ")"


def _relative(value: Any, folder: Path) -> Any:
    if not isinstance(value, str | os.PathLike):
        return value
    path = os.path.relpath(Path(value).expanduser(), folder)
    return f"./{path}" if path.startswith("-") else path


def _is_given(value: Any) -> bool:
    return value is not None and not (isinstance(value, dict | list | tuple) and not value)


def _flag(key: str, value: Any) -> list[str]:
    """Empty if the command line cannot say it."""
    if key == "input_shapes":
        sizes = {k: v if isinstance(v, str) else "x".join(map(str, v)) for k, v in value.items()}
        return [f"--input-shape={name}={shape}" for name, shape in sizes.items()]
    flag = "--" + key.replace("_", "-")
    if key in ("cut", "custom_ops"):
        return [f"{flag}={each}" for each in ([value] if isinstance(value, str) else value)]
    if isinstance(value, bool):
        return [flag] if value else []
    return [flag, str(value)] if isinstance(value, str | int | float | os.PathLike) else []


def _literal(key: str, value: Any) -> str:
    if key in ("calibration", "training", "validation") and not isinstance(value, str):
        return f"your_{key}"
    return repr(_plain(value))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _labels_hash(job: Job, path: Path) -> str:
    boxes = getattr(job.metric, "labels", None)
    if isinstance(boxes, BoxLabels) and path.suffix.lower() in YAML_SUFFIXES:
        return boxes.digest()  # a data.yaml only names the classes
    if not path.is_dir():
        return file_hash(path)
    return hashlib.sha256("".join(map(file_hash, list_files(path))).encode()).hexdigest()
