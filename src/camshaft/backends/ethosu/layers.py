"""Vela's cycles for each of its commands, put to the nodes that they were written for.

Its per-layer CSV names a command after whichever tensor it writes into, which is often a later
layer's. Only its debug database says which operator of the input a command came from.
"""

import csv
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from camshaft.ir import Graph, Node
from camshaft.partition import Figure
from camshaft.results import Record

# Vela escapes nothing in a tensor's name, so the database is neither sound XML nor sound CSV.
_TABLE = r'^<table name="{}">\n<!\[CDATA\[\n(.*?)^\]\]>\n</table>$'
_NAME = re.compile(r'(?<=\d),"\w*",".*?"(?=(?:,\d+){5,}$)', re.MULTILINE | re.DOTALL)


class Command(Record):
    tensor: str  # the output of the operator that it came from
    ms: float
    cycles: int
    waits_for_memory: bool
    sram_bytes: int


def commands(database: str, outputs: Sequence[str], clock_hz: float) -> tuple[Command, ...]:
    """Reads Vela's debug database. `outputs` has the first output of each operator given to it."""

    def rows(name: str) -> list[dict[str, str]]:
        table = re.search(_TABLE.format(name), database, re.MULTILINE | re.DOTALL)
        return list(csv.DictReader(_NAME.sub(",,", table[1]).splitlines())) if table else []

    origins = {row["id"]: outputs[int(row["ext_key"])] for row in rows("source")}
    return tuple(
        Command(
            tensor=origins[row["source_id"]],
            ms=int(row["op_cycles"]) / clock_hz * 1e3,
            cycles=int(row["op_cycles"]),
            waits_for_memory=int(row["op_cycles"]) > int(row["npu_cycles"]),
            sram_bytes=int(row["staging_usage"]),
        )
        for row in rows("perf")
        if row["source_id"] in origins
    )


def figures(
    found: Sequence[Command], core: Graph, owners: Mapping[str, Node]
) -> dict[Node, Figure]:
    """A node that Vela fused into another, or had no need of, takes no time."""
    by_node: dict[Node, list[Command]] = defaultdict(list)
    for command in found:
        by_node[owners[command.tensor]].append(command)
    made, sram_bytes = {}, 0
    for node in core.operations:
        own = by_node[node]
        ms, waiting_ms = sum(x.ms for x in own), sum(x.ms for x in own if x.waits_for_memory)
        sram_bytes = max((x.sram_bytes for x in own if x.cycles), default=sram_bytes)
        waits = 2 * waiting_ms > ms
        made[node] = Figure(ms, "vendor-estimate", "memory" if waits else "compute", sram_bytes)
    return made
