"""The demo's last step: the model behind a camera, as a C program with a frame to run on."""

from pathlib import Path

import numpy as np
from PIL import Image

from camshaft.data.camera.feed import camera_of
from camshaft.data.camera.frames import to_frame
from camshaft.demo.run import CAMERA
from camshaft.demo.scenes import draw_scene
from camshaft.deployment import deploy
from camshaft.errors import InputError
from camshaft.files import naming, replacing
from camshaft.flow.optimize import optimize
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import read_recipe

PROJECT = "deployed"
FRAME_SEED = 1003


def deployed_command(folder: Path, progress: Progress) -> list[str]:
    """Builds and deploys the camera's recipe, and gives the command that runs it on a new scene."""
    recipe, output = read_recipe(folder / CAMERA, {"target": ["cpu"]})
    (bundle,) = optimize(recipe, output, None, progress)
    if not (camera := bundle._record.camera):
        raise InputError(f"{folder / CAMERA} has no [camera]. Delete it, to get the demo's again.")
    with progress.doing("Deploying"):
        program = str(deploy(bundle.path, folder / PROJECT).program)
    scene, _ = draw_scene(np.random.default_rng(FRAME_SEED))
    frame = folder / f"frame.{camera.format}"
    with replacing([frame]) as (draft,), naming(frame):
        to_frame(camera_of(camera), Image.fromarray(scene)).tofile(draft)
    return [program, str(frame)]
