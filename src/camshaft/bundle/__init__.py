"""What a build leaves on disk: written, loaded, run, timed and checked."""

from camshaft.bundle.bundle import Bundle, load

__all__ = ["Bundle", "load"]
