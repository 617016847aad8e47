"""`schedule --run`: a plan's executive, built and run on this host."""

import json
import os
import signal
import subprocess
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from camshaft.ecu.executive.models import Models
from camshaft.ecu.executive.modes import Mode
from camshaft.ecu.executive.project import write_executive
from camshaft.ecu.schedule import Planned
from camshaft.errors import ToolError
from camshaft.results.host import HostRun
from camshaft.tool import last_words, started_apart

Watch = Callable[[HostRun], None]


def run(planned: Planned, duration_s: float, watch: Watch) -> HostRun:
    """Runs a plan here. `watch` gets its figures each second. Ctrl-C ends it, and keeps them."""
    models = Models("ecu", force=True, unedited=True)
    with TemporaryDirectory(prefix="camshaft-") as scratch, TemporaryFile() as errors:
        deployed = write_executive(planned, [Mode(planned.bounds)], models, Path(scratch))
        words = [str(deployed.program), "--progress", f"--seconds={duration_s}"]
        with started_apart(words, Path(), subprocess.DEVNULL, subprocess.PIPE, errors) as child:
            assert child.stdout
            try:
                result = _followed(child.stdout, watch)
            except KeyboardInterrupt:
                child.send_signal(signal.SIGINT)
                if not (result := _followed(child.stdout, lambda _: None)):
                    raise
            if not result:
                status, _ = child.wait(), errors.seek(0)
                said = last_words(errors.read().decode(errors="replace")).removeprefix("Error: ")
                raise ToolError(f"The executive ended with the status {status}. {said}")
    notes = [*_notes(result), *deployed.notes]
    if any(model.manifest.camera for model in models.built):
        notes.append("A bundle with a camera ran on a grey frame, as it stores none.")
    return result.model_copy(update={"notes": tuple(notes)})


def _followed(lines: Iterable[bytes], watch: Watch) -> HostRun | None:
    """The last document, unless the program ends without one."""
    for line in lines:
        document = json.loads(line)
        interrupted = document["state"] == "interrupted"
        so_far = HostRun.model_validate(document | {"interrupted": interrupted, "notes": ()})
        if document["state"] != "running":
            return so_far
        watch(so_far)
    return None


def _notes(result: HostRun) -> Iterator[str]:
    stages = [(task.name, stage) for task in result.tasks for stage in task.stages]
    working = {stage.engine for _, stage in stages if not stage.stand_in}
    if not working:
        yield "No stage has a cpu bundle, so no model ran: only the dispatching was measured."
    elif any(stage.stand_in for _, stage in stages):
        yield "A stand-in holds its engine for the planned time, so its time is not a measurement."
    if len(working) > (cores := len(os.sched_getaffinity(0))):
        yield f"{len(working)} engines run bundles, and this host lends them only {cores} cores."
    if any(task.over_bound for task in result.tasks):
        yield (
            "A response passed its bound. The bounds assume the planned times and an engine that "
            "starts at once, and this host promises neither. Its load average is "
            f"{os.getloadavg()[0]:.1f}, on {cores} cores."
        )
    if idle := [task.name for task in result.tasks if not (task.finished or task.missed)]:
        yield f"No job of {', '.join(idle)} ended. Run for longer."
