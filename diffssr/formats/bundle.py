"""A bundle: graphs, a reference, and a manifest that lists them with their hashes."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, existing_file, sha256
from diffssr.formats import records
from diffssr.formats.camera import CameraRecord
from diffssr.formats.graph import GraphSpec
from diffssr.formats.reference import Reference

MANIFEST, REFERENCE, REPORT = "manifest.json", "reference.npz", "report.html"
# In the order that a device tries them. Each is a file, NAME.onnx.
VARIANTS = ("int8", "fp16", "unfused")


@dataclass(frozen=True)
class Bundle:
    folder: Path
    graphs: dict[str, GraphSpec]
    hashes: dict[str, str]
    camera: CameraRecord | None = None  # None before format 3, and in the cache

    @property
    def spec(self) -> GraphSpec:
        """The size, scale and origin, which all its graphs share."""
        return next(iter(self.graphs.values()))

    def graph_path(self, variant: str) -> Path:
        if variant not in self.graphs:
            raise DiffssrError(f"{self.folder} has no {variant} graph, only {', '.join(self.graphs)}. Deploy with it.")
        return self.folder / f"{variant}.onnx"

    def reference(self) -> Reference:
        return Reference.load(self.folder / REFERENCE)


def write_manifest(
    folder: Path, graphs: dict[str, GraphSpec], notes: dict[str, Any], camera: CameraRecord | None = None
) -> None:
    """`notes` are for people: nothing reads them back."""
    hashes = {name: sha256(folder / name) for name in _files(graphs)}
    fields = {"graphs": {name: spec.fields() for name, spec in graphs.items()}, "sha256": hashes, "notes": notes}
    if camera:
        fields["camera"] = asdict(camera)
    (folder / MANIFEST).write_text(records.dump("bundle", fields, indent=2) + "\n")


def read_bundle(folder: PathLike) -> Bundle:
    """Open a bundle and check its hashes. File names follow from the variants, so none points outside the folder."""
    folder = Path(folder)
    if not (folder / MANIFEST).exists():
        raise DiffssrError(f"{folder} has no {MANIFEST}, so it is not a bundle. Make one with `diffssr deploy`.")
    path = existing_file(folder / MANIFEST, "a manifest", records.MAX_RECORD_BYTES)
    with records.parse("bundle", path.read_bytes(), path) as fields:
        if not fields["graphs"] or set(fields["graphs"]) - set(VARIANTS):
            raise ValueError("unknown graphs")
        graphs = {name: GraphSpec.from_fields(fields["graphs"][name]) for name in VARIANTS if name in fields["graphs"]}
        hashes = {name: fields["sha256"][name] for name in _files(graphs)}
        camera = records.convert(fields["camera"], CameraRecord) if "camera" in fields else None
    for name, expected in hashes.items():
        file = folder / name
        if not file.resolve().is_relative_to(folder.resolve()):
            raise DiffssrError(f"{file} links to a file outside its bundle. Copy the bundle again, with `cp -rL`.")
        if not file.is_file() or sha256(file) != expected:
            raise DiffssrError(f"{file} is missing or does not match its hash. Copy the bundle again.")
    return Bundle(folder, graphs, hashes, camera)


def _files(graphs: dict[str, GraphSpec]) -> list[str]:
    return [*(f"{name}.onnx" for name in graphs), REFERENCE]
