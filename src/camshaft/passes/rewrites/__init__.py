"""Equivalent forms of a graph, which some compiler may run faster. The search finds which."""

from camshaft.passes.rewrites.rewrite import Chosen, Rewrite, by_rule, everywhere

__all__ = ["Chosen", "Rewrite", "by_rule", "everywhere"]
