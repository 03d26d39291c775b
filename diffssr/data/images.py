"""Image files as people have them."""

from __future__ import annotations

import re
import struct
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION

from diffssr.core.depth import BitDepth, Samples
from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, atomic_write, cannot_write, existing_file
from diffssr.core.pair import MAX_PIXELS, Pixels, StereoPair
from diffssr.data.layout import Layout

FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "PPM")
NAMES = "PNG, JPEG, TIFF, WebP, BMP or PGM"
SUFFIXES = {".png", ".jpg", ".jpeg", ".mpo", ".jps", ".pns", ".tif", ".tiff", ".webp", ".bmp", ".pgm", ".ppm", ".pnm"}
STEREO_SUFFIXES = {".mpo", ".jps", ".pns"}  # read, but not written
UNREAD_SUFFIXES = {".heic", ".heif", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raw", ".exr", ".jxl"}
MODEL_NOTE = "diffssr model"  # in every PNG that a model made, with its name
PNG_HEADER = 33  # bytes: the signature and the IHDR chunk
NEW_SUBFILE_TYPE, REDUCED_OR_MASK, MAX_SAMPLE_VALUE = 254, 0b101, 281  # of TIFF


@dataclass(frozen=True, eq=False)
class Picture:
    pixels: Samples
    alpha: Pixels | None = None  # [H, W]
    grey: bool = False  # write it as grey, even if it has three channels
    white: int | None = None  # the largest possible value of 16-bit pixels, if their file states it

    def map(self, change: Callable[[Samples], Samples]) -> Picture:
        return replace(self, pixels=change(self.pixels), alpha=None if self.alpha is None else change(self.alpha))

    def halves(self, layout: Layout, name: str) -> list[Picture]:
        alphas = (None, None) if self.alpha is None else layout.halves(self.alpha, name)
        parts = zip(layout.halves(self.pixels, name), alphas, strict=True)
        return [replace(self, pixels=pixels, alpha=alpha) for pixels, alpha in parts]


def reduced(pictures: list[Picture], depth: BitDepth) -> list[Picture]:
    """In 8 bits. The depth is widened for all of them first, so that both eyes get the same."""
    depth.look([picture.pixels for picture in pictures if picture.white is None])
    return [replace(picture, pixels=depth.reduce([picture.pixels], picture.white)[0]) for picture in pictures]


@contextmanager
def _opened(path: PathLike) -> Iterator[Image.Image]:
    path = existing_file(path, "an image")
    too_large = f"{path} has over {MAX_PIXELS // 10**6} million pixels, the limit for an image. Cut it up first."
    try:
        with path.open("rb") as stream:  # given a path, Pillow maps a plain TIFF and scrambles a turned one
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # our own limit follows
                file = Image.open(stream, formats=FORMATS)
            if file.width * file.height > MAX_PIXELS:
                raise DiffssrError(too_large)
            yield file
    except Image.DecompressionBombError:
        raise DiffssrError(too_large) from None
    except UnidentifiedImageError:
        raise DiffssrError(f"Cannot read {path}: it is damaged, or not {NAMES}.") from None
    except (OSError, SyntaxError, ValueError, EOFError, TypeError, LookupError, struct.error) as error:  # all Pillow's
        raise DiffssrError(f"Cannot read {path} as an image: {error}. Copy or save it again.") from error


def _decoded(file: Image.Image, path: Path) -> Picture:
    """The file's current page, upright. 16 bits stay 16."""
    if file.mode == "F":
        raise DiffssrError(f"{path} holds floating-point pixels, whose range is unknown. Save it with 8 or 16 bits.")
    tags = getattr(file, "tag_v2", {})
    if tags.get(PLANAR_CONFIGURATION) == 2 and sum(bits > 8 for bits in tags.get(BITSPERSAMPLE, ())) > 1:
        raise DiffssrError(f"{path} keeps 16-bit colour in separate planes, which is not read. Save it as a PNG.")
    # Pillow reduces 16-bit colour by itself, and only the raw mode or PPM's maximum still shows it.
    raw, maximum = str([tile[3] for tile in getattr(file, "tile", ())]), _pnm_maximum(file)
    file.getexif()
    file.info.pop("exif", None)  # or the turn writes the EXIF out again, and fails on a camera's odd tag
    image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I") and file.format != "PPM":
        pixels = np.asarray(image).clip(0, 2**16 - 1).astype(np.uint16)
        return Picture(pixels, white=2**12 - 1 if "I;12" in raw else _stated_white(file, path, pixels))
    picture = _eight_bits(image, grey="LA;" in raw)
    if maximum > 255 or re.search(";16[BLN]", raw):
        pixels = _sixteen_bits(path, file.tell(), picture.pixels.shape)
        white = maximum if 255 < maximum < 2**16 - 1 else _stated_white(file, path, pixels)
        return replace(picture, pixels=pixels, white=white)
    return picture


def _eight_bits(image: Image.Image, *, grey: bool) -> Picture:
    alpha = np.array(image.convert("RGBA").getchannel("A")) if image.has_transparency_data else None
    grey = grey or image.mode in ("1", "L", "LA", "I")
    pixels = np.array((image if alpha is None else image.convert("RGBA")).convert("L" if grey else "RGB"))
    if image.mode == "P" and not np.ptp(pixels, axis=-1).any():
        pixels = pixels[..., 0]
    return Picture(pixels, alpha)


def _sixteen_bits(path: Path, page: int, shape: tuple[int, ...]) -> Samples:
    """By OpenCV, since Pillow keeps only the high byte of 16-bit colour."""
    data = np.fromfile(path, np.uint8)
    flags = cv2.IMREAD_ANYDEPTH | (cv2.IMREAD_COLOR if len(shape) == 3 else cv2.IMREAD_GRAYSCALE)
    pages = cv2.imdecodemulti(data, flags)[1][page:] if page else [cv2.imdecode(data, flags)]
    if not pages or pages[0] is None or pages[0].shape != shape:
        raise DiffssrError(f"Cannot read the 16 bits of {path}. Save it again as a PNG.")
    return np.ascontiguousarray(pages[0][..., ::-1] if len(shape) == 3 else pages[0])


def _pnm_maximum(file: Image.Image) -> int:
    """Of a PGM or a PPM, before it is loaded. 0 for any other file."""
    if file.format != "PPM":
        return 0
    arguments = cast(Any, file).tile[0][3]
    if file.mode == "I" and "I;16B" in str(arguments):
        return 2**16 - 1
    return arguments[1] if len(arguments) == 2 and isinstance(arguments[1], int) else 0


def _stated_white(file: Image.Image, path: Path, pixels: Samples) -> int | None:
    """By a TIFF's MaxSampleValue, or a PNG's sBIT chunk."""
    if file.format == "PNG":
        with path.open("rb") as stream:
            chunk = re.search(rb"(?s)\0\0\0[\1-\4]sBIT([\x01-\x10])", stream.read(2**16).partition(b"IDAT")[0])
        # PNG wants such values scaled up to fill the range, but cameras' tools often leave them as they are.
        return chunk and (2 ** ord(chunk[1]) - 1 if pixels.max() < 2 ** ord(chunk[1]) else 2**16 - 1)
    stated = int(np.max(getattr(file, "tag_v2", {}).get(MAX_SAMPLE_VALUE, 0)))
    # Some writers put the picture's own peak there, which is no depth and differs between the eyes.
    return stated if stated in (2**bits - 1 for bits in range(8, 16)) and pixels.max() <= stated else None


def read_stored(files: Sequence[Path]) -> tuple[list[Picture], Layout | None]:
    """The pictures of one file of both views, or of a file for each, and the layout that a lone file states."""
    pictures, stated = [], None
    for path in files:
        with _opened(path) as file:
            stated = _stated_layout(file, path) if len(files) == 1 else None
            for page in _pages(file, path) if len(files) == 1 else [0]:
                file.seek(page)
                pictures.append(_decoded(file, path))
    return pictures, stated


def _pages(file: Image.Image, path: Path) -> list[int]:
    """The pages that are views: two in a stereo MPO, or in any other file the one or two of the first's size."""
    if file.format == "MPO":
        kinds = [entry["Attribute"]["MPType"] for entry in getattr(file, "mpinfo", {}).get(0xB002, ())]
        # A phone's JPEG is an MPO too, whose second picture is a thumbnail or a gain map.
        return [0, 1] if path.suffix.lower() == ".mpo" or "Disparity" in str(kinds) else [0]
    size, pages = file.size, [0]
    for page in range(1, getattr(file, "n_frames", 1)):
        file.seek(page)
        if file.size == size and not getattr(file, "tag_v2", {}).get(NEW_SUBFILE_TYPE, 0) & REDUCED_OR_MASK:
            pages.append(page)
        if len(pages) > 2:
            raise DiffssrError(f"{path} holds more than two pictures. Save one file for each view.")
    return pages


def _stated_layout(file: Image.Image, path: Path) -> Layout | None:
    """By a JPS descriptor. Without one, a .jps or a .pns is side by side with the right view first."""
    for _, segment in getattr(file, "applist", ()):
        if segment.startswith(b"_JPSJPS_") and len(segment) >= 14 and segment[13] == 1:
            flags, arrangement = segment[11:13]
            if arrangement not in (2, 3):
                raise DiffssrError(f"{path} is interleaved or an anaglyph, which is not read. Save it side by side.")
            return Layout(top_bottom=arrangement == 3, swap=not flags & 4)
    return Layout(swap=True) if path.suffix.lower() in (".jps", ".pns") else None


def as_pair(left: Picture, right: Picture, names: str) -> StereoPair:
    try:
        return StereoPair(left.pixels, right.pixels)
    except DiffssrError as error:
        raise DiffssrError(f"{names}: {error}") from None


def read_pair(left: PathLike, right: PathLike) -> StereoPair:
    """Read two image files as uint8 RGB, upright by their EXIF.

    Args:
        left: The left view: PNG, JPEG, TIFF, WebP, BMP, PGM or PPM.
        right: The right view, of the same size.
    """
    names = f"{left} and {right}"
    views = reduced(read_stored([Path(left), Path(right)])[0], BitDepth(names))
    return as_pair(views[0], views[1], names)


def write_pictures(pictures: Mapping[Path, Picture], *, notes: Mapping[str, str] | None = None) -> None:
    """None takes its name until all are written, so a pair stays a pair. A PNG keeps `notes` for `read_notes`."""
    with ExitStack() as drafts:
        for path, picture in pictures.items():
            image = Image.fromarray(picture.pixels)
            image = image.convert("L") if picture.grey else image
            if picture.alpha is not None:
                if path.suffix.lower() not in (".png", ".tif", ".tiff", ".webp"):
                    raise DiffssrError(f"{path.name} cannot keep the input's alpha. Write a .png.")
                image.putalpha(Image.fromarray(picture.alpha))
            options: dict[str, Any] = {
                "pnginfo": _texts(notes or {}),
                "compress_level": 4,
                "quality": 95,
                "lossless": True,
            }
            draft = drafts.enter_context(atomic_write(path))
            try:
                image.save(draft, **({} if "tif" in path.suffix.lower() else options))
            except ValueError as error:  # WebP ends at 16383 pixels a side
                raise DiffssrError(f"Cannot write {path}: {error}. Write a .png.") from error
            except OSError as error:
                raise cannot_write(path, error) from error


def quick_png(view: Pixels, notes: Mapping[str, str]) -> bytes:
    """For a stream. OpenCV matches only runs, which for photographs is about as small as zlib's usual search."""
    png = cv2.imencode(".png", view if view.ndim == 2 else cv2.cvtColor(view, cv2.COLOR_RGB2BGR))[1].data
    texts = BytesIO()
    for kind, data, *_ in _texts(notes).chunks:
        PngImagePlugin.putchunk(texts, kind, data)
    return b"".join((png[:PNG_HEADER], texts.getvalue(), png[PNG_HEADER:]))


def _texts(notes: Mapping[str, str]) -> PngImagePlugin.PngInfo:
    texts = PngImagePlugin.PngInfo()
    for name, text in notes.items():
        texts.add_text(name, text)
    return texts


def read_notes(path: Path) -> Mapping[Any, Any]:
    """Empty unless the PNG is whole, by its checksums."""
    try:
        with _opened(path) as file:
            file.verify()
            return file.info
    except DiffssrError:
        return {}
