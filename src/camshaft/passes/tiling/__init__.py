"""Fitting a graph into less memory, with every integer kept. See docs/tiling.md."""

from camshaft.passes.tiling.footprint import GENERATED_C, VELA, Runtime
from camshaft.passes.tiling.propose import tilings
from camshaft.passes.tiling.speed import tile_for_cache

__all__ = ["GENERATED_C", "VELA", "Runtime", "tile_for_cache", "tilings"]
