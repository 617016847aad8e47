"""The partitioner: a graph becomes parts, each on the target or its host. Also its checker."""

from camshaft.partition.check import find_fault
from camshaft.partition.parts import Subgraph
from camshaft.partition.placement import Figure, Placement
from camshaft.partition.policy import Policy, partition

__all__ = ["Figure", "Placement", "Policy", "Subgraph", "find_fault", "partition"]
