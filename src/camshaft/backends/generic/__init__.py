"""An NPU that its user describes in a target file. The cost model stands in for a compiler."""

from camshaft.backends.generic.backend import Generic

__all__ = ["Generic"]
