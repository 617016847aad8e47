"""A first recipe for a model, from its inputs and outputs and the samples at hand."""

from camshaft.flow.init.draft import Draft, draft
from camshaft.flow.init.text import outcome, recipe_text

__all__ = ["Draft", "draft", "outcome", "recipe_text"]
