"""The manifest's `io` and `firmware`, as a C header."""

from jinja2 import Environment, PackageLoader

from camshaft.results import Build, Io
from camshaft.runtime import c_string

HEADER_FILE = "model_io.h"


def io_header(io: Io, build: Build | None = None) -> str:
    """The C header of the ports. With `build`, it has the sizes of the firmware's memories too."""
    environment = Environment(
        loader=PackageLoader("camshaft.bundle", "."), trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters["c_string"] = c_string
    rank = max(len(port.shape) for port in (*io.inputs, *io.outputs))
    laid_out = any(port.layout for port in (*io.inputs, *io.outputs))
    template = environment.get_template("model_io.h.jinja")
    return template.render(io=io, build=build, rank=max(rank, 1), laid_out=laid_out)
