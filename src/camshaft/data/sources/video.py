"""The frames of a video file, decoded by PyAV when they are asked for."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

from PIL import Image

from camshaft.data.sources.frames import Frame, require_extra
from camshaft.errors import InputError

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".h264", ".h265", ".hevc")
_OPEN_VIDEOS = 16
_SEEK_PAST = 64  # frames; nearer ones are reached sooner by decoding on
_TS_PACKET_BYTES = (188, 192, 204)
_DECODING = Lock()


class Video:
    """A file's index, which is read without decoding."""

    def __init__(self, file: Path) -> None:
        require_extra("av", "video", file)
        self.file = file
        with _DECODING, _reading(file), _complaints() as logged, _open(file) as container:
            kind, stamps, damaged = container.format.name, [], False
            for packet in container.demux(container.streams.video[0]):
                damaged |= packet.is_corrupt
                if packet.size and not packet.is_discard:
                    stamps.append(packet.pts)
        # A bare stream has no times, and AVI has them in the order of decoding.
        self.timed = None not in stamps and kind != "avi"
        if kind == "mpegts":
            damaged |= all(file.stat().st_size % size for size in _TS_PACKET_BYTES)
        elif kind.startswith("matroska"):  # which skips what it cannot read, and only logs that
            damaged |= any(author == kind for _, author, _ in logged)
        if damaged:
            raise InputError(
                f"{file} is cut short or damaged, so frames are missing. Replace it, or copy what "
                f"is left of it: ffmpeg -i IN{file.suffix} -c copy OUT{file.suffix}"
            )
        if not stamps:
            raise InputError(f"{file} holds no frames. Replace it or remove it.")
        self.stamps = sorted(stamps) if self.timed else list(range(len(stamps)))

    def image(self, number: int) -> Image.Image:
        """Upright, as a player shows it."""
        with _DECODING, _reading(self.file):
            frame = _cursor(self).read(number)
            image: Image.Image = frame.to_image(src_color_range=frame.color_range)
            return image.rotate(frame.rotation, expand=True)

    @cached_property
    def size(self) -> tuple[int, int]:
        return self.image(0).size[::-1]

    @cached_property
    def digest(self) -> bytes:
        with self.file.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()


@dataclass(frozen=True, kw_only=True)
class VideoFrame(Frame):
    number: int = field()
    video: Video

    def image(self) -> Image.Image:
        return self.video.image(self.number)

    def size(self) -> tuple[int, int]:
        return self.video.size

    def content(self) -> bytes:
        return self.video.digest + b"%d" % self.number


def video_frames(file: Path, root: Path) -> list[Frame]:
    video, name = Video(file), file.relative_to(root)
    stream = name.with_suffix("").as_posix()
    return [
        VideoFrame(
            f"{name.as_posix()}[{number}]", file, "image", stream, number=number, video=video
        )
        for number in range(len(video.stamps))
    ]


class _Cursor:
    """An open decoder, which goes on from where it stopped."""

    def __init__(self, video: Video) -> None:
        self._video, self._next = video, 0
        self._frames = _decoded(video, 0)

    def read(self, number: int) -> Any:
        video = self._video
        if number < self._next or (video.timed and number > self._next + _SEEK_PAST):
            self._frames = _decoded(video, number if video.timed else 0)
        self._next = len(video.stamps)  # so that the next call starts afresh, if this one fails
        frame = self._advance(number)
        if frame is None:  # some containers seek past the key frame
            self._frames = _decoded(video, 0)
            frame = self._advance(number)
        if frame is None or frame.is_corrupt:
            raise InputError(
                f"Frame {number} of {video.file} cannot be decoded. Repair the video, or leave "
                f"that part out with a range, such as {video.file.name}[{number + 1}:]."
            )
        self._next = number + 1
        return frame

    def _advance(self, number: int) -> Any:
        wanted = self._video.stamps[number]
        stamp, frame = next((x for x in self._frames if x[0] >= wanted), (None, None))
        return frame if stamp == wanted else None


def _decoded(video: Video, start: int) -> Iterator[tuple[int, Any]]:
    """Frames with their stamps, from the key frame before `start`."""
    with _open(video.file) as container:
        stream = container.streams.video[0]
        if start:
            container.seek(video.stamps[start], stream=stream)
        for number, frame in enumerate(container.decode(stream)):
            yield (frame.pts if video.timed else number), frame


_cursor = lru_cache(_OPEN_VIDEOS)(_Cursor)


def _open(file: Path) -> Any:
    import av

    # A playlist under a video's name must not make FFmpeg fetch anything.
    container = av.open(f"file:{file}", options={"protocol_whitelist": "file"})
    if not container.streams.video:
        raise InputError(f"{file} holds no video. Replace it or remove it.")
    return container


@contextmanager
def _complaints() -> Iterator[list[tuple[int, str, str]]]:
    """The errors that FFmpeg logs meanwhile: each one's level, author and text."""
    from av import logging

    level, skips = logging.get_level(), logging.get_skip_repeated()
    logging.set_level(logging.ERROR)
    logging.set_skip_repeated(False)
    try:
        with logging.Capture() as logged:
            yield logged
    finally:
        logging.set_level(level)
        logging.set_skip_repeated(skips)


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    import av

    try:
        yield
    except av.FFmpegError as error:
        raise InputError(
            f"{file} cannot be read as a video ({error.strerror}). Replace it or remove it."
        ) from error
