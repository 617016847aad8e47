"""The search for one target's build. `search.py` gives its stages in order."""

from camshaft.flow.explore.search import Goal, Search

__all__ = ["Goal", "Search"]
