"""The images and point clouds of a ROS 2 bag or an MCAP file, read by rosbags."""

import hashlib
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from PIL import Image

from camshaft.data.sources.frames import Frame, Kind, require_extra
from camshaft.data.sources.messages import as_image, as_points
from camshaft.errors import InputError

BAG_SUFFIXES = (".mcap", ".db3")
_KINDS: dict[str, Kind] = {
    "sensor_msgs/msg/Image": "image",
    "sensor_msgs/msg/CompressedImage": "image",
    "sensor_msgs/msg/PointCloud2": "sweep",
}
_OPEN_BAGS = 16
_READING = Lock()


@dataclass(frozen=True, kw_only=True)
class BagFrame(Frame):
    logged_ns: int
    turn: int  # among its topic's messages that were logged at that time
    digest: bytes
    version: int  # of the file, so that a reader is not kept for one that was written again

    def image(self) -> Image.Image:
        return as_image(self._message(), self.label)

    def size(self) -> tuple[int, int]:
        return self.image().size[::-1]

    def points(self, columns: int | None) -> np.ndarray:
        return as_points(self._message(), self.label)

    def content(self) -> bytes:
        return self.digest

    def _message(self) -> Any:
        with _READING, _reading(self.file):
            reader = _reader(self.file, self.version)
            channels = [x for x in reader.connections if x.topic == self.topic]
            found = reader.messages(channels, self.logged_ns, self.logged_ns + 1)
            channel, _, content = next(islice(found, self.turn, None))
            return _deserialized(content, channel.msgtype)


def find_bags(files: list[Path]) -> list[Path]:
    """A folder with a metadata.yaml is one bag, however it is split or compressed."""
    parts = [x for x in files if x.name.lower().removesuffix(".zstd").endswith(BAG_SUFFIXES)]
    whole = {file.parent for file in files if file.name == "metadata.yaml"}
    return sorted({part.parent if part.parent in whole else part for part in parts})


def bag_frames(bag: Path, root: Path) -> list[Frame]:
    require_extra("rosbags", "bags", bag)
    name = bag.name if bag == root else bag.relative_to(root).as_posix()
    frames: list[Frame] = []
    numbers, turns = Counter[str](), Counter[tuple[str, int]]()
    with _READING, _reading(bag):
        reader = _reader(bag, version := bag.stat().st_mtime_ns)
        channels = [x for x in reader.connections if x.msgtype in _KINDS]
        for channel, logged_ns, content in reader.messages(channels) if channels else ():
            topic, stamp = channel.topic, _deserialized(content, channel.msgtype).header.stamp
            stream = f"{name}/{topic.lstrip('/')}"
            frame = BagFrame(
                f"{stream}[{numbers[topic]}]",
                bag,
                _KINDS[channel.msgtype],
                stream,
                numbers[topic],
                topic,
                stamp.sec * 10**9 + stamp.nanosec or logged_ns,  # some drivers set no stamp
                logged_ns=logged_ns,
                turn=turns[topic, logged_ns],
                digest=hashlib.sha256(content).digest(),
                version=version,
            )
            frames.append(frame)
            numbers[topic] += 1
            turns[topic, logged_ns] += 1
        if not frames:
            raise InputError(
                f"{bag} holds no message of the types {list(_KINDS)}. Its topics are of the types "
                f"{sorted({x.msgtype for x in reader.connections})}."
            )
    return frames


@lru_cache(_OPEN_BAGS)
def _reader(bag: Path, version: int) -> Any:
    from rosbags.rosbag2 import Reader

    reader = Reader(bag)
    reader.open()
    weakref.finalize(reader, reader.storage.close)
    return reader


@lru_cache(1)
def _types() -> Any:
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores.LATEST)  # the three types are the same in every release


def _deserialized(content: bytes, kind: str) -> Any:
    return _types().deserialize_cdr(content, kind)


@contextmanager
def _reading(bag: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each storage and each compression has errors of its own
        raise InputError(
            f"{bag} cannot be read as a recording of ROS 2 messages ({str(error).rstrip('.')}). "
            "Repair it if it was cut short, or give its frames as files."
        ) from error
