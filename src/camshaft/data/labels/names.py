"""The names of a model's classes: a list, a file with one a line, or YOLO's data.yaml."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from camshaft import limits
from camshaft.config import read_text
from camshaft.data.metric import MetricSettings
from camshaft.errors import InputError

YAML_SUFFIXES = (".yaml", ".yml")


def read_class_names(settings: MetricSettings, folder: Path) -> Sequence[str] | None:
    given = settings.class_names
    return names_in(folder / given) if isinstance(given, Path) else given


def plain_name(name: str) -> str:
    """The same for Traffic_Light and "traffic light"."""
    words = re.sub("[_-]", " ", unicodedata.normalize("NFKC", name)).casefold().split()
    return " ".join(words).strip(".\"'")


def names_in(path: Path) -> list[str]:
    if path.suffix.lower() not in YAML_SUFFIXES:
        return [line.strip() for line in read_text(path).splitlines() if line.strip()]
    content = read_yaml(path)
    names = content.get("names")
    if names is None and re.fullmatch("[0-9]{1,5}", str(content.get("nc"))):
        names = [str(number) for number in range(int(content["nc"]))]
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not (isinstance(names, list) and names and all(isinstance(x, str) and x for x in names)):
        raise InputError(
            f"{path} does not name the classes. Give it 'names': a list, or a table from 0 upwards."
        )
    if content.get("nc", str(len(names))) != str(len(names)):
        raise InputError(f"{path} has {len(names)} names, but another 'nc'. Make them agree.")
    return [name.strip() for name in names]


def read_yaml(path: Path) -> dict[str, Any]:
    """With every value as text, so that a class may be called no, on or 30."""
    import yaml

    try:
        content = yaml.load(read_text(path, limits.SETTINGS_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}.") from error
    return content if isinstance(content, dict) else {}
