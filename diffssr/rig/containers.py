"""A rig file as plain entries, whatever holds them: YAML, JSON, XML, INI or an .npz. Nothing in a file is run."""

from __future__ import annotations

import base64
import configparser
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from diffssr.rig.geometry import RigError

Key = tuple[str, ...]
Document = dict[Key, list[str]]  # the words of each value, with a matrix row by row

MAX_TEXT = 300_000  # once remap tables are left out
MAX_NODES, MAX_WORDS, MAX_DOCUMENTS = 50_000, 20, 4
BINARY = {b"\x80": "a Python pickle", b"MATLAB": "a MATLAB file", b"\x93NUMPY": "a single NumPy array"}
ERRORS = (
    *(ValueError, LookupError, RecursionError, EOFError, yaml.YAMLError, configparser.Error, ElementTree.ParseError),
    *(zipfile.BadZipFile, zlib.error, RuntimeError, OSError),
)


def load(path: Path) -> list[Document]:
    """One document, or several from a dump of messages."""
    try:
        return [flattened(tree) for tree in _trees(path)]
    except RigError:
        raise
    except ERRORS as error:
        reason = " ".join(str(error).replace('"<unicode string>", ', "").split())
        raise RigError(f"it is malformed ({reason[:200]})") from error


def _trees(path: Path) -> list[Any]:
    data = path.read_bytes()
    if data.startswith(b"PK\3\4"):
        return [dict(_arrays(path))]
    for start, name in BINARY.items():
        if data.startswith(start):
            raise RigError(f"it is {name}, which is not read: save its matrices as JSON, YAML or .npz")
    if data.startswith(b"\x1f\x8b"):
        raise RigError("it is a gzip archive: unpack it. ROS's calibrationdata.tar.gz holds an ost.txt to give")
    if b"\0" in data:
        raise RigError("it is not UTF-8 text")
    text = "\n".join(data.decode("utf-8-sig", "replace").replace("\xa0", " ").expandtabs(4).splitlines())
    if not text.strip():
        raise RigError("it is empty")
    if text.lstrip().startswith("<"):
        return [_xml(ElementTree.fromstring(text.strip()))]
    text = re.sub(r"(?m)^ *//(?![\w+/=]+$).*", "", text)  # a comment in JSON, as OpenCV writes, but not base64
    if re.match(r"\s*(\[\s*)?\{", text):
        return [json.loads(text)]
    if len(text := re.sub(r"\[[^\[\]]{2000,}\]", "table", text)) > MAX_TEXT:
        raise RigError(f"it has over {MAX_TEXT // 1000} kB of text, and a rig is a few matrices")
    if re.search(r"(?m)^ *(\[[A-Za-z][^\],\n]*\] *$|[\w.]+ *=[^=\n])", text):
        return [_ini(text)]
    text = re.sub(r"A message was lost!!!\s+total count change: ?\d+\s+total count: \d+", "", text)  # ros2 topic echo
    # OpenCV's dialect has a first line of its own, and needs no space after a colon.
    text = re.sub(r"(?m)^( *[\w.]+:)(?=\S)", r"\1 ", re.sub(r"(?m)^ *%YAML.*", "", text))
    # This loader gives every scalar as text, and passes over tags.
    return list(islice(yaml.load_all(text, yaml.BaseLoader), MAX_DOCUMENTS))


def _arrays(path: Path) -> Iterator[tuple[str, Any]]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist()[:1000]:
            if member.file_size < 2000:
                # What is not a plain array is pickled, and is none of a rig's matrices.
                with archive.open(member) as file, suppress(ValueError, MemoryError):
                    yield member.filename.removesuffix(".npy"), np.lib.format.read_array(file, allow_pickle=False)


def _xml(element: ElementTree.Element) -> Any:
    if len(element) and all(child.tag == "_" for child in element):  # OpenCV's list
        return [_xml(child) for child in element]
    return {child.tag: _xml(child) for child in element} or element.text or ""


def _ini(text: str) -> dict[str, Any]:
    text = "\n".join(line.strip() for line in text.splitlines())
    # ROS's ost.txt has its numbers on the lines below their name.
    text = re.sub(r"\n(?=[-+.\d])", " ", re.sub(r"(?m)^([A-Za-z][\w ]*)\n+(?=[-+.\d])", r"\1=", text))
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"), strict=False)
    parser.read_string("[_]\n" + re.sub(r"(?<=\d) +;(?= *[-+.\d])", ";", text))  # a matrix's row, not a comment
    return {name: dict(parser[name]) for name in parser.sections()}


def flattened(tree: Any) -> Document:
    """Each value by its path of keys. The work is bounded, since YAML's aliases can make a small file huge."""
    document: Document = {}
    pending: list[tuple[Key, Any]] = [((), tree)]
    for key, node in pending:
        if len(pending) > MAX_NODES or len(key) > 50:
            raise RigError("it has far more entries than a rig")
        if isinstance(node, Mapping) and isinstance(node.get("data"), (list, str)):
            node = _unpacked(node["data"]) if "dt" in node else node["data"]
        elif isinstance(node, Mapping) and isinstance(state := node.get("state"), list) and len(state) == 5:
            node = _dumped_array(*state[1:])
        if isinstance(node, list) and node and isinstance(node[0], Mapping):
            node = dict(enumerate(node[:MAX_WORDS]))
        if isinstance(node, Mapping):
            pending += [((*key, *filter(None, re.split("[./]", str(name)))), value) for name, value in node.items()]
        elif key:
            document[key] = list(islice(_words(node), MAX_WORDS))
    return document


def _unpacked(data: Any) -> Any:
    """OpenCV may write a matrix in base64, after 24 bytes that name its type."""
    if not isinstance(data, str) or not (match := re.match(r"\s*(?:\$base64\$)?(MW[QY]gICAg.*)", data, re.DOTALL)):
        return data
    packed = base64.b64decode(match[1])
    return np.frombuffer(packed[24:], f"<{chr(packed[1])}")


def _dumped_array(shape: Any, dtype: Any, fortran: Any, data: Any) -> Any:
    """An array that PyYAML wrote as a Python object."""
    try:
        array = np.frombuffer(base64.b64decode(data), {"f8": "<f8", "f4": "<f4", "i8": "<i8"}[dtype["args"][0]])
        return array.reshape([int(side) for side in shape], order="F" if fortran == "true" else "C")
    except (TypeError, ValueError, LookupError):
        return "object"


def _words(node: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(node, np.ndarray):
        node = node.flat[:MAX_WORDS].tolist()
    if isinstance(node, (list, tuple)) and depth < 3:
        for item in node[:MAX_WORDS]:
            yield from _words(item, depth + 1)
    elif isinstance(node, (list, Mapping)):
        yield "..."
    elif node is not None:
        yield from re.findall(r"""[^\s,;\[\]()"']+""", str(node)[:2000])
