"""The C that ships, in the folder `c`, and the emitters of a deployed model's stages."""

from camshaft.runtime.stages import (
    HOST,
    USER_FOLDER,
    Buffer,
    Code,
    Deployment,
    Platform,
    Request,
    Source,
    Stage,
    buffer_of,
    merged,
)
from camshaft.runtime.text import SOURCES, c_string, render

__all__ = [
    "HOST",
    "SOURCES",
    "USER_FOLDER",
    "Buffer",
    "Code",
    "Deployment",
    "Platform",
    "Request",
    "Source",
    "Stage",
    "buffer_of",
    "c_string",
    "merged",
    "render",
]
