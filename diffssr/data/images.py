"""Image files as people have them."""

from __future__ import annotations

import logging
import re
import struct
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, atomic_write, cannot_write, existing_file
from diffssr.core.pair import MAX_PIXELS, Pixels, Size, StereoPair
from diffssr.data.layout import Layout

log = logging.getLogger(__name__)

FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "PPM")
NAMES = "PNG, JPEG, TIFF, WebP, BMP or PGM"
SUFFIXES = {".png", ".jpg", ".jpeg", ".mpo", ".jps", ".pns", ".tif", ".tiff", ".webp", ".bmp", ".pgm", ".ppm", ".pnm"}
STEREO_SUFFIXES = {".mpo", ".jps", ".pns"}  # read, but not written
UNREAD_SUFFIXES = {".heic", ".heif", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raw", ".exr", ".jxl"}
STAMP = "diffssr"
DARK = 64  # the peak that 14 bits in a 16-bit file come to
NEW_SUBFILE_TYPE, REDUCED_OR_MASK = 254, 0b101


@dataclass(frozen=True, eq=False)
class Picture:
    rgb: Pixels
    alpha: Pixels | None = None  # [H, W, 1]
    grey: bool = False

    @property
    def size(self) -> Size:
        return Size(self.rgb.shape[1], self.rgb.shape[0])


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


def _decoded(file: Image.Image, path: PathLike, *, among: Path | None = None) -> Picture:
    if file.mode == "F":
        raise DiffssrError(f"{path} holds floating-point pixels, whose range is unknown. Save it with 8 or 16 bits.")
    tags = getattr(file, "tag_v2", {})
    if tags.get(PLANAR_CONFIGURATION) == 2 and sum(bits > 8 for bits in tags.get(BITSPERSAMPLE, ())) > 1:
        raise DiffssrError(f"{path} keeps 16-bit colour in separate planes, which is not read. Save it as a PNG.")
    # Pillow reduces 16-bit colour by itself, and only the raw mode or PPM's maximum still shows it.
    raw = str([tile[3] for tile in getattr(file, "tile", ())])
    bits = 12 if "I;12" in raw else 16 if file.mode.startswith("I") or re.search(r";16[BLN]|65535", raw) else 8
    file.getexif()
    file.info.pop("exif", None)  # or the turn writes the EXIF out again, and fails on a camera's odd tag
    image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):  # which Pillow would clip to 255, not scale
        image = Image.fromarray(np.rint(np.asarray(image) * (255 / (2**bits - 1))).clip(0, 255).astype(np.uint8))
    rgba = np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    rgb = rgba[..., :3]
    if bits > 8:
        warn_of_depth(f"An image in {among}" if among else path, bits, rgb)
    grey = image.mode in ("1", "L", "LA") or "LA;" in raw or (image.mode == "P" and not np.ptp(rgb, axis=-1).any())
    return Picture(rgb, rgba[..., 3:] if image.has_transparency_data else None, grey)


def warn_of_depth(name: PathLike, bits: int, rgb: Pixels) -> None:
    """A dark picture cannot be told from fewer bits in a 16-bit file, so neither is brightened."""
    dark = (
        f" It comes out {'nearly black' if peak <= DARK // 4 else 'dark'}. "
        "If the camera gives 10 to 14 bits, scale its values up to fill the file's range."
        if bits == 16 and (peak := int(rgb.max())) <= DARK
        else ""
    )
    log.warning("%s has %d bits a channel, which are reduced to 8.%s", name, bits, dark)


def read_picture(path: PathLike, *, among: Path | None = None) -> Picture:
    """`among` is a folder of many. A warning then names that, and so is the same for all of them."""
    with _opened(path) as file:
        return _decoded(file, path, among=among)


def read_views(path: Path, layout: Layout, *, among: Path | None = None) -> tuple[list[Picture], Layout]:
    """Both views of one file in the order stored, and `layout` joined with what the file states."""
    with _opened(path) as file:
        layout, pictures = layout | _stated_layout(file, path), []
        for page in _pages(file, path):
            file.seek(page)
            pictures.append(_decoded(file, path, among=among))
    if len(pictures) == 2:
        return pictures, layout
    whole = pictures[0]
    alphas = (None, None) if whole.alpha is None else layout.halves(whole.alpha, str(path))
    halves = zip(layout.halves(whole.rgb, str(path)), alphas, strict=True)
    return [Picture(rgb, alpha, whole.grey) for rgb, alpha in halves], layout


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
        return StereoPair(left.rgb, right.rgb)
    except DiffssrError as error:
        raise DiffssrError(f"{names}: {error}") from None


def read_pair(left: PathLike, right: PathLike) -> StereoPair:
    """Read two image files as uint8 RGB, upright by their EXIF.

    Args:
        left: The left view: PNG, JPEG, TIFF, WebP, BMP, PGM or PPM.
        right: The right view, of the same size.
    """
    return as_pair(read_picture(left), read_picture(right), f"{left} and {right}")


def write_pictures(pictures: Mapping[Path, Picture], *, stamp: str = "", quick: bool = False) -> None:
    """None takes its name until all are written, so a pair stays a pair. A PNG keeps `stamp` for `read_stamp`."""
    notes = PngImagePlugin.PngInfo()
    if stamp:
        notes.add_text(STAMP, stamp)
    with ExitStack() as drafts:
        for path, picture in pictures.items():
            image = Image.fromarray(picture.rgb).convert("L" if picture.grey else "RGB")
            if picture.alpha is not None:
                if path.suffix.lower() not in (".png", ".tif", ".tiff", ".webp"):
                    raise DiffssrError(f"{path.name} cannot keep the input's alpha. Write a .png.")
                image.putalpha(Image.fromarray(picture.alpha[..., 0]))
            options: dict[str, Any] = {
                "pnginfo": notes,
                "compress_level": 1 if quick else 4,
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


def read_stamp(path: Path) -> str | None:
    """None unless the PNG is whole, by its checksums."""
    try:
        with _opened(path) as file:
            file.verify()
            return file.info.get(STAMP)
    except DiffssrError:
        return None
