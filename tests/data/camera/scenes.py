"""Images and recipes for the tests of the camera's pass."""

import numpy as np
from hypothesis import strategies as st
from PIL import Image

from camshaft.data.camera.settings import Camera

FORMATS = ("nv12", "nv21", "yuyv", "uyvy", "rgb", "bgr")


def scene(width, height, seed=0):
    """Smooth colours that no conversion clips, under a fine grey texture."""
    random = np.random.default_rng(seed)
    colours = Image.fromarray(random.integers(70, 186, (3, 4, 3), np.uint8))
    smooth = np.asarray(colours.resize((width, height), Image.Resampling.BILINEAR), int)
    return Image.fromarray((smooth + random.integers(-30, 31, (height, width, 1))).astype("u1"))


@st.composite
def cameras(draw, most=60):
    kind = draw(st.sampled_from(FORMATS))
    width, height = draw(st.integers(1, most)), draw(st.integers(1, most))
    width += width % 2 if kind not in ("rgb", "bgr") else 0
    height += height % 2 if kind in ("nv12", "nv21") else 0
    tight = Camera(format=kind, width=width, height=height)
    return Camera(
        format=kind,
        width=width,
        height=height,
        stride=tight.row_bytes + draw(st.sampled_from([0, 0, 1, 7, 64])),
        scanlines=draw(st.sampled_from([None, None, height + 2, height + 8])),
        matrix=draw(st.sampled_from(["bt601", "bt709"])),
        range=draw(st.sampled_from(["limited", "full"])),
    )


@st.composite
def resizings(draw, size):
    table = draw(
        st.sampled_from(
            [
                {},
                {"margin": ((size[0] - 1) // 3, (size[1] - 1) // 4)},
                {"resize": "letterbox", "pad_value": 9},
                {"resize": "letterbox", "align": "top-left"},
                {"resize": "center-crop"},
                {"resize": "center-crop", "short_side": max(size) + 5},
                {"resize": "center-crop", "short_side": min(size) - 1},
            ]
        )
    )
    method = draw(st.sampled_from(["bilinear", "bicubic", "nearest", "box", "lanczos"]))
    antialias = method in ("box", "lanczos") or draw(st.booleans())
    return table | {"interpolation": method, "antialias": antialias}
