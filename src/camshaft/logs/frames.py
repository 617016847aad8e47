"""Counting the lines that a deployed program prints, one for each frame, in bounded memory."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

import numpy as np
from pydantic import ValidationError

from camshaft.results.monitor import (
    Counters,
    EngineLoad,
    FrameRun,
    ModelCounters,
    StageTimes,
    Timed,
)

RECENT_FRAMES = 1000  # for percentiles
TRACED_FRAMES = 10_000


@dataclass
class _Times:
    count: int = 0
    total_ms: float = 0
    max_ms: float = 0
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=RECENT_FRAMES))

    def add(self, ms: float) -> None:
        self.count += 1
        self.total_ms += ms
        self.max_ms = max(self.max_ms, ms)
        self.recent.append(ms)

    @property
    def figures(self) -> Timed:
        p50, p99 = np.percentile(self.recent, [50, 99], method="inverted_cdf")
        sums = {"count": self.count, "total_ms": self.total_ms, "max_ms": self.max_ms}
        return Timed.model_validate(sums | {"p50_ms": p50, "p99_ms": p99})


class _Model:
    """Its time starts at its first frame, and goes on where the program was started again."""

    def __init__(self, first: FrameRun) -> None:
        self.last, self.shift_ms, self.end_ms = first, -first.start_ms, 0.0
        self.latency = _Times()
        self.stages: dict[tuple[str, str], _Times] = defaultdict(_Times)
        self.flagged: Counter[str] = Counter()
        self.last_flagged: dict[str, int] = {}

    def add(self, frame: FrameRun) -> None:
        if frame.start_ms < self.last.start_ms or frame.frame < self.last.frame:
            self.shift_ms = self.end_ms - frame.start_ms
        self.last = frame
        self.end_ms = max(self.end_ms, self.shift_ms + frame.start_ms + frame.latency_ms)
        self.latency.add(frame.latency_ms)
        for stage in frame.stages:
            self.stages[stage.name, stage.engine].add(stage.ms)
        for flag in ("late", "out_of_range"):
            if getattr(frame, flag):
                self.flagged[flag] += 1
                self.last_flagged[flag] = frame.frame

    @property
    def counters(self) -> ModelCounters:
        busy_ms: dict[str, float] = defaultdict(float)
        for (_, engine), times in self.stages.items():
            busy_ms[engine] += times.total_ms
        return ModelCounters(
            model=self.last.model,
            frames=self.latency.count,
            elapsed_ms=self.end_ms,
            deadline_ms=self.last.deadline_ms,
            missed_deadlines=self.flagged["late"],
            out_of_range=self.flagged["out_of_range"],
            last_missed=self.last_flagged.get("late"),
            last_out_of_range=self.last_flagged.get("out_of_range"),
            latency=self.latency.figures,
            stages=tuple(
                StageTimes(name=name, engine=engine, **dict(times.figures))
                for (name, engine), times in self.stages.items()
            ),
            engines=tuple(
                EngineLoad(name=name, busy_ms=ms, utilisation=ms / (self.end_ms or np.inf))
                for name, ms in busy_ms.items()
            ),
        )


class Tally:
    """`traced` has the latest frames, each with what to add to its times."""

    def __init__(self) -> None:
        self._models: dict[str, _Model] = {}
        self.traced: deque[tuple[FrameRun, float]] = deque(maxlen=TRACED_FRAMES)
        self.damaged_lines, self.damage = 0, ""

    def read(self, line: str) -> None:
        """Other programs' lines are passed over, as is what a logger puts around ours."""
        if '"latency_ms"' not in line and '{"model"' not in line:
            return
        try:
            frame = FrameRun.model_validate_json(line[line.find("{") : line.rfind("}") + 1])
        except ValidationError as error:
            first = error.errors()[0]
            self.damaged_lines += 1
            self.damage = f"{'.'.join(map(str, first['loc'])) or 'it'}: {first['msg']}"
            return
        if frame.model not in self._models:
            self._models[frame.model] = _Model(frame)
        model = self._models[frame.model]
        model.add(frame)
        self.traced.append((frame, model.shift_ms))

    @property
    def counters(self) -> Counters:
        models = tuple(model.counters for model in self._models.values())
        return Counters(models=models, damaged_lines=self.damaged_lines)
