"""Writing a plan's compiled parts to a folder, for a runtime of the user's own."""

import json
import re
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory

from camshaft.deployment.folder import install
from camshaft.ecu import words
from camshaft.ecu.choices import Choices, EcuPlan
from camshaft.errors import InputError
from camshaft.files import is_vacant

INDEX = "splits.json"


def require_own(folder: Path) -> None:
    if not (is_vacant(folder) or (folder / INDEX).is_file()):
        raise InputError(
            f"{folder} is neither an empty folder nor one of earlier parts. Give --parts another."
        )


def write_parts(choices: Choices, plan: EcuPlan, folder: Path) -> None:
    """A folder for each stage that is in parts, and their index."""
    index = []
    with TemporaryDirectory(prefix="camshaft-") as draft:
        for position, way in enumerate(plan.ways):
            if way.parts:
                label = words.label(choices, position, way)
                name = re.sub(r"\W+", "_", f"{position}_{label}", flags=re.ASCII)[:64]
                copytree(way.parts.folder, Path(draft, name))
                engines = [engine.name for engine in way.engines]
                index.append({"stage": label, "folder": name, "engines": engines})
        Path(draft, INDEX).write_text(json.dumps(index, indent=2) + "\n", "utf-8")
        install(Path(draft), folder)
