"""A configuration that was compiled, and how two of them compare."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from camshaft.results import Build, Gain
from camshaft.search.candidate import Candidate
from camshaft.search.config import Config

WORTHWHILE = 0.995  # of the latency, less its call
# A float rewrite may lose accuracy, and a small gain at one place seldom survives requantizing.
WORTH_A_RISK = 0.985
WORTH_THE_HOST = 0.9  # its time is only our own estimate


@dataclass(frozen=True)
class Trial:
    config: Config
    candidate: Candidate
    build: Build
    excess_bytes: int  # of SRAM, over the budget
    gains: tuple[Gain, ...] = ()

    @property
    def own_ms(self) -> float:
        """The latency less its call, which no configuration changes."""
        return self.build.latency.ms - self.build.latency.call_ms

    def after(self, earlier: Iterable[Gain], step: str, draft: bool = False) -> "Trial":
        """Records the steps that led to it."""
        latency, sram_bytes = self.build.latency, self.build.memory.sram_bytes
        gain = Gain(
            step=step, ms=latency.ms, cycles=latency.cycles, sram_bytes=sram_bytes, draft=draft
        )
        return replace(self, gains=(*earlier, gain))

    def beats(self, other: "Trial") -> bool:
        """An uncosted kernel may take any time, so no figure makes up for one."""
        adds_inexact = len(self.config.inexact) > len(other.config.inexact)
        theirs = other.config.rewrites
        by_place = any(x and x != theirs.get(key) for key, x in self.config.rewrites.items())
        share = WORTH_A_RISK if adds_inexact or by_place else WORTHWHILE
        share = WORTH_THE_HOST if self.chooses_host(other) else share
        ours = self.excess_bytes, self.build.latency.uncosted, self.own_ms
        return ours < (other.excess_bytes, other.build.latency.uncosted, share * other.own_ms)

    def chooses_host(self, other: "Trial") -> bool:
        """Whether it places work on the host that the other does not."""
        return bool(self.config.host_choices - other.config.host_choices)

    def hidden_work(self, other: "Trial") -> str | None:
        """Names work that it adds and the compiler does not count, whose cost is only our guess."""
        ours, theirs = self.build, other.build
        host_ms, their_host_ms = (sum(x.cost_ms for x in each.fallback) for each in (ours, theirs))
        more = len(ours.fallback) > len(theirs.fallback) or host_ms * WORTHWHILE > their_host_ms
        if more and not self.chooses_host(other):
            return "it moves work to the host"
        if ours.latency.uncosted > theirs.latency.uncosted:
            return "it adds kernels that the compiler has no cost for"
        return None
