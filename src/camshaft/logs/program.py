"""What a deployed program prints with --json."""

import re
from pathlib import Path

from pydantic import BaseModel, PositiveInt

from camshaft.errors import InputError
from camshaft.logs import text
from camshaft.results.measurement import Log, StageTime

FORMAT = "camshaft-run"
MARK = re.compile(r'\{\s*"model"\s*:\s*"(?:[^"\\]|\\.)*+",\s*"target"\s*:(?=[^{]*"emulated")')


class Printed(BaseModel):
    model: str
    target: str
    emulated: str | None
    runs: PositiveInt
    inference: StageTime
    stages: tuple[StageTime, ...]

    def as_log(self, file: str) -> Log:
        """Its latency is that of the parts, without the stages before and after them."""
        return Log(
            file=file,
            format=FORMAT,
            samples=self.runs,
            latency_ms=self.inference.ms,
            p99_latency_ms=self.inference.p99_ms,
            max_latency_ms=self.inference.max_ms,
            span="call",
            method=f"the median of {self.runs} runs of the deployed program",
            stages=self.stages,
            details={"Program": self.model, "Target": self.target},
        )


def parse(path: Path, printed: str) -> Printed:
    """A driver or a debugger may print around the document."""
    if not (found := MARK.search(printed)):
        raise InputError(f"{path} gave no result of the deployed program.")
    rest = printed[found.start() :]
    line = rest.partition("\n")[0].strip()
    return text.parse_json(path, line if line.endswith("}") else rest, Printed)[0]


def read(path: Path, _: str) -> Log:
    printed = parse(path, text.whole(path))
    if printed.emulated:
        raise InputError(f"{path} is from an emulator, and measures nothing. {printed.emulated}")
    return printed.as_log(path.name)
