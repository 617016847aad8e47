"""The regression gate between two bundles."""

from camshaft.bundle.compare.gate import compare
from camshaft.bundle.compare.rules import Limits

__all__ = ["Limits", "compare"]
