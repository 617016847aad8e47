"""Placing buffers with known lifetimes in one static arena. It knows nothing of networks."""

from camshaft.memory.check import find_fault
from camshaft.memory.plan import plan_arena
from camshaft.memory.records import Arena, Lifetime, lifetimes

__all__ = ["Arena", "Lifetime", "find_fault", "lifetimes", "plan_arena"]
