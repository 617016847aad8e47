"""Where samples come from: folders, arrays, videos, lidar sweeps and bags."""

from camshaft.data.sources.frames import Frame
from camshaft.data.sources.source import Array, Arrays, Source, hold, require_path, split_slice

__all__ = ["Array", "Arrays", "Frame", "Source", "hold", "require_path", "split_slice"]
