"""Which files make up a recording, and in which order."""

from __future__ import annotations

import logging
import os
import re
from contextlib import suppress
from pathlib import Path

import yaml

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike

log = logging.getLogger(__name__)

METADATA = "metadata.yaml"
# `ros2 bag record` may compress its files. ROS 1 calls the one that it is writing active.
NAME = re.compile(r"(?P<stem>.*)\.(?P<kind>mcap|db3|bag)(?P<more>\.zstd|\.active)?", re.IGNORECASE)
DATE = r"\d{4}[-_]\d\d[-_]\d\d[-_]\d\d[-_]\d\d[-_]\d\d"
NUMBERED = (
    re.compile(rf"(?P<number>\d+)_(?P<name>.*?)_?{DATE}"),  # recent rosbag2
    re.compile(rf"(?P<name>.*?)_?{DATE}_(?P<number>\d+)"),  # ROS 1, which dates each part anew
    re.compile(rf"(?!.*{DATE}$)(?P<name>.*)_(?P<number>\d+)"),
)


def is_bag(path: PathLike) -> bool:
    """An .mcap, a .db3, a ROS 1 .bag, or a folder of a recording's parts."""
    path = Path(path)
    if not os.path.isdir(path):
        return bool(NAME.fullmatch(path.name))
    stems = _by_stem(path)
    return bool(stems) and ((path / METADATA).exists() or any(re.search(r"_\d+$", stem) for stem in stems))


def parts_of(path: Path) -> list[Path]:
    """A bag file itself, or the parts in a bag's folder in the order of their recording."""
    if not path.is_dir():
        return [path]
    files, listed = _by_stem(path), _listed(path / METADATA)
    if files.keys().isdisjoint(listed):
        return [files[stem] for stem in _by_number(path, list(files))]
    if missing := [stem for stem in listed if stem not in files]:
        log.warning("%s lacks %s, which its %s lists. The other parts are used.", path, ", ".join(missing), METADATA)
    if others := [files[stem].name for stem in files if stem not in listed]:
        log.warning("%s does not list %s, so that is not read.", path / METADATA, ", ".join(others))
    return [files[stem] for stem in listed if stem in files]


def _by_stem(folder: Path) -> dict[str, Path]:
    """`ros2 bag play` leaves an unpacked copy beside a compressed file. That copy sorts first, and is taken."""
    found: dict[str, Path] = {}
    for file in sorted(folder.glob("[!.]*")):
        if match := NAME.fullmatch(file.name):
            found.setdefault(match["stem"], file)
    return found


def _listed(metadata: Path) -> list[str]:
    """Empty where the recorder was killed before it wrote the file whole."""
    with suppress(OSError, yaml.YAMLError, LookupError, TypeError):
        paths = yaml.safe_load(metadata.read_bytes())["rosbag2_bagfile_information"]["relative_file_paths"]
        matches = (NAME.fullmatch(re.split(r"[/\\]", path)[-1]) for path in paths)
        return list(dict.fromkeys(match["stem"] for match in matches if match))
    return []


def stated_counts(path: Path) -> dict[str, int]:
    """Each topic's messages, if the recorder closed this folder and wrote them down."""
    with suppress(OSError, yaml.YAMLError, LookupError, TypeError, ValueError):
        about = yaml.safe_load((path / METADATA).read_bytes())["rosbag2_bagfile_information"]
        topics = about["topics_with_message_count"]
        return {topic["topic_metadata"]["name"]: int(topic["message_count"]) for topic in topics}
    return {}


def _by_number(folder: Path, stems: list[str]) -> list[str]:
    places: dict[str, tuple[str, int]] = {}
    for stem in stems:
        if match := next(filter(None, (pattern.fullmatch(stem) for pattern in NUMBERED)), None):
            places[stem] = match["name"], int(match["number"])
    places = places or dict.fromkeys(stems, ("", 0))
    if len({name for name, _ in places.values()}) > 1 or len(set(places.values())) < len(places):
        raise DiffssrError(
            f"{folder} holds more than one recording: {', '.join(places)}. "
            "Give one file, or move each recording's parts into a folder of their own."
        )
    return sorted(places, key=places.__getitem__)
