"""Named passes, and their log: what each changed at level INFO, and why rules declined at DEBUG."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Concatenate, Generic, ParamSpec

from camshaft.ir.graph import Graph, Node, ValueId
from camshaft.ir.verifier import verify

LOG = logging.getLogger("camshaft.passes")
NAMES_SHOWN = 3
Rest = ParamSpec("Rest")

# The last word of each rule on each value: the node's name, and the reason if it declined.
_Outcomes = dict[tuple[str, ValueId], tuple[str, str | None]]
_outcomes: ContextVar[_Outcomes | None] = ContextVar("outcomes", default=None)


@dataclass(frozen=True)
class Pass(Generic[Rest]):
    """A function from a graph to a graph, which is logged and verified under its name."""

    name: str
    run: Callable[Concatenate[Graph, Rest], Graph]

    def __call__(self, graph: Graph, /, *rest: Rest.args, **named: Rest.kwargs) -> Graph:
        outcomes: _Outcomes | None = {} if LOG.isEnabledFor(logging.INFO) else None
        with recording(outcomes):
            changed = self.run(graph, *rest, **named)
        if outcomes is not None:
            summary = "no change" if changed is graph else difference(graph, changed)
            LOG.info("%s: %s", self.name, summary)
            self._log(outcomes)
        return verify(changed, f"the pass '{self.name}'", graph)

    def _log(self, outcomes: _Outcomes) -> None:
        places: defaultdict[tuple[str, str | None], dict[str, None]] = defaultdict(dict)
        for (rule, _), (name, reason) in outcomes.items():
            places[rule, reason][name] = None
        for (rule, reason), names in sorted(places.items(), key=lambda item: bool(item[0][1])):
            where = ", ".join(list(names)[:NAMES_SHOWN])
            if len(names) > NAMES_SHOWN:
                where += f" and {len(names) - NAMES_SHOWN} more"
            if reason:
                LOG.debug("%s: %s declined %s: %s", self.name, rule, where, reason)
            else:
                LOG.info("%s: %s rewrote %s", self.name, rule, where)


def named_pass(name: str) -> Callable[[Callable[Concatenate[Graph, Rest], Graph]], Pass[Rest]]:
    return lambda run: Pass(name, run)


@contextmanager
def recording(outcomes: _Outcomes | None) -> Iterator[None]:
    """With None, what rules do meanwhile is left out of the log."""
    token = _outcomes.set(outcomes)
    try:
        yield
    finally:
        _outcomes.reset(token)


def applied(rule: str, node: Node) -> None:
    if (outcomes := _outcomes.get()) is not None:
        outcomes[rule, node.id] = node.name, None


def declined(rule: str, node: Node, reason: str) -> None:
    """A rule that has rewritten a value, and finds nothing more to do there, has not declined."""
    outcomes = _outcomes.get()
    if outcomes is not None and outcomes.get((rule, node.id)) != (node.name, None):
        outcomes[rule, node.id] = node.name, reason


def difference(before: Graph, after: Graph) -> str:
    """The count of operators, and the kinds whose counts changed most."""
    counts = Counter(node.op.label for node in after.operations)
    counts.subtract(node.op.label for node in before.operations)
    most = sorted(counts.items(), key=lambda item: -abs(item[1]))[:4]
    changes = ", ".join(f"{count:+} {label}" for label, count in most if count)
    return f"{len(after.operations)} operators" + (f" ({changes})" if changes else "")
