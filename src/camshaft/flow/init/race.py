"""Finding the best of many ways to score a model, by successive halving."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from camshaft import data
from camshaft.data import Metric, Samples
from camshaft.data.postprocess import Postprocess, Seen, resolve
from camshaft.errors import InputError
from camshaft.execute.source import Source
from camshaft.flow.init.usual import Table
from camshaft.flow.progress import Progress

FIRST_SAMPLES = 8
RECORDS = 512  # that a round may ask for, by which fewer go on as the samples double
BEHIND = 0.98  # of the resamples, on which a candidate must trail to be dropped early
RESAMPLES = 200
GUESSES = 48  # samples, each scored by the outputs for the next
TIE = 0.25  # points


@dataclass(frozen=True)
class Candidate:
    """Three tables of a recipe."""

    preprocess: Table
    postprocess: Table
    metric: Table

    def __hash__(self) -> int:
        return hash(_key(vars(self)))


@dataclass
class Race:
    source: Source
    samples: Samples
    labels: Path | None
    seen: Seen
    progress: Progress
    tried: dict[Candidate, list[Any]] = field(default_factory=lambda: defaultdict(list))
    _metrics: dict[str, Metric] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # In a random order, as the first files are often of one class or one clip.
        order = np.random.default_rng(0).permutation(len(self.samples))
        self._entries = [self.samples.entries[position] for position in order]

    def winner(self, candidates: Sequence[Candidate], most: int) -> Candidate:
        """The best on at most so many samples. Of those that nearly tie, the first."""
        alive, most = list(candidates), min(most, len(self.samples))
        count = int(np.clip(RECORDS // len(alive), 2, FIRST_SAMPLES))
        while len(alive) > 1:
            count = min(count, most)
            alive = self._scored(alive, count)
            points = {x: self.metric(x).score(self.tried[x][:count]) for x in alive}
            ranked = sorted(alive, key=lambda x: -points[x])[: max(2, RECORDS // (2 * count))]
            best = points[ranked[0]]
            if count == most:
                return next(x for x in alive if points[x] >= best - TIE)
            if count > FIRST_SAMPLES:
                ranked = self._close(ranked, count)
            elif count == FIRST_SAMPLES:  # too few for a bootstrap, but enough to show nonsense
                ranked = [x for x in ranked if points[x] >= best / 2]
            alive, count = [x for x in alive if x in ranked], 2 * count
        return alive[0]

    def score(self, candidate: Candidate, most: int) -> tuple[float, int]:
        """With the number of samples."""
        self._scored([candidate], count := min(most, len(self.samples)))
        return self.metric(candidate).score(self.tried[candidate][:count]), count

    def guessed(self, candidate: Candidate) -> tuple[float, float]:
        """What guesses score that ignore the input, and the standard error of the real score."""
        metric, records = self.metric(candidate), self.tried[candidate]
        samples = replace(self.prepared(candidate.preprocess), entries=self._entries[:GUESSES])
        guesses = [metric.record(x, self.source.run(y.feeds)) for x, y in pairwise(samples)]
        chance = max(metric.score(guesses) if guesses else 0, metric.prior_score() or 0)
        return chance, float(metric.weighted_scores(records, _draws(len(records))).std())

    def metric(self, candidate: Candidate) -> Metric:
        key = _key([candidate.postprocess, candidate.metric])
        if key not in self._metrics:
            decoder = resolve(Postprocess(**candidate.postprocess), self.seen)
            settings = data.MetricSettings(**candidate.metric)
            metric = data.open_metric(settings, self.labels, self.samples, decoder=decoder)
            assert metric
            self._metrics[key] = metric
        return self._metrics[key]

    def prepared(self, preprocess: Table) -> Samples:
        settings = data.Preprocess(**preprocess)
        return replace(self.samples, preprocess=settings, decoded=data.Spill())

    def _close(self, ranked: Sequence[Candidate], count: int) -> list[Candidate]:
        """Those that are not behind the first beyond doubt."""
        draws = _draws(count)
        scores = [self.metric(x).weighted_scores(self.tried[x][:count], draws) for x in ranked]
        return [
            x for x, own in zip(ranked, scores, strict=True) if (own < scores[0]).mean() < BEHIND
        ]

    def _scored(self, candidates: Sequence[Candidate], count: int) -> list[Candidate]:
        """Those that fit the labels, with records for so many samples. Each input is run once."""
        groups, faults = defaultdict(list), dict[Candidate, InputError]()
        for candidate in candidates:
            groups[_key(candidate.preprocess)].append(candidate)
        label = f"Trying {len(candidates)} on {count} samples"
        for group in self.progress.track(groups.values(), label, len(groups)):
            done = min(len(self.tried[x]) for x in group)
            samples = replace(self.prepared(group[0].preprocess), entries=self._entries[done:count])
            for position, sample in enumerate(samples, done):
                outputs = self.source.run(sample.feeds)
                for x in group:
                    try:
                        if x not in faults and len(self.tried[x]) == position:
                            self.tried[x].append(self.metric(x).record(sample, outputs))
                    except InputError as error:
                        faults[x] = error
        if len(faults) == len(set(candidates)):
            raise faults[candidates[0]]
        return [x for x in candidates if x not in faults]


def _draws(count: int) -> np.ndarray:
    return data.draws(count)[:RESAMPLES]


def _key(tables: object) -> str:
    return json.dumps(tables, sort_keys=True)
