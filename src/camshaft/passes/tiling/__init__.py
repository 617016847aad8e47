"""Fitting a graph into less memory, with every integer kept. See docs/tiling.md."""

from camshaft.passes.tiling.footprint import Runtime
from camshaft.passes.tiling.propose import tilings

__all__ = ["Runtime", "tilings"]
