"""Image files as people have them."""

from __future__ import annotations

import logging
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, ImageSequence, PngImagePlugin, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, atomic_write, cannot_write, existing_file
from diffssr.core.pair import Pixels, StereoPair

log = logging.getLogger(__name__)

FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "PPM")
SUFFIXES = {".png", ".jpg", ".jpeg", ".mpo", ".tif", ".tiff", ".webp", ".bmp", ".pgm", ".ppm"}
MAX_PIXELS = 130_000_000
STAMP = "diffssr"


@dataclass(frozen=True, eq=False)
class Picture:
    rgb: Pixels
    alpha: Pixels | None = None  # [H, W, 1]
    grey: bool = False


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
        raise DiffssrError(f"Cannot read {path}: it is damaged, or not PNG, JPEG, TIFF, WebP, BMP or PGM.") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise DiffssrError(f"Cannot read {path} as an image: {error}. Copy or save it again.") from error


def _decoded(file: Image.Image, path: PathLike) -> Picture:
    if file.mode == "F":
        raise DiffssrError(f"{path} holds floating-point pixels, whose range is unknown. Save it with 8 or 16 bits.")
    tags = getattr(file, "tag_v2", {})
    if tags.get(PLANAR_CONFIGURATION) == 2 and sum(bits > 8 for bits in tags.get(BITSPERSAMPLE, ())) > 1:
        raise DiffssrError(f"{path} keeps 16-bit colour in separate planes, which is not read. Save it as a PNG.")
    # Pillow reduces 16-bit colour by itself, and only the raw mode or PPM's maximum still shows it.
    raw = str([tile[3] for tile in getattr(file, "tile", ())])
    if file.mode.startswith("I") or re.search(r";16[BLN]|65535", raw):
        log.warning("%s has 16 bits a channel, which are reduced to 8.", path)
    file.getexif()
    file.info.pop("exif", None)  # or the turn writes the EXIF out again, and fails on a camera's odd tag
    image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):  # which Pillow would clip to 255, not scale
        image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
    rgba = np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    rgb = rgba[..., :3]
    grey = image.mode in ("1", "L", "LA") or "LA;" in raw or (image.mode == "P" and not np.ptp(rgb, axis=-1).any())
    return Picture(rgb, rgba[..., 3:] if image.has_transparency_data else None, grey)


def read_picture(path: PathLike) -> Picture:
    with _opened(path) as file:
        return _decoded(file, path)


def read_mpo(path: PathLike) -> list[Picture] | None:
    """The two views of a stereo camera's MPO file; None for any other image."""
    with _opened(path) as file:
        kinds = [entry["Attribute"]["MPType"] for entry in getattr(file, "mpinfo", {}).get(0xB002, ())]
        # A phone's JPEG is an MPO too, whose second picture is a thumbnail or a gain map.
        if file.format != "MPO" or not (Path(path).suffix.lower() == ".mpo" or "Disparity" in str(kinds)):
            return None
        return [_decoded(frame, path) for frame in islice(ImageSequence.Iterator(file), 2)]


def as_pair(left: Picture, right: Picture, names: str) -> StereoPair:
    try:
        return StereoPair(left.rgb, right.rgb)
    except DiffssrError as error:
        raise DiffssrError(f"{names}: {error}") from None


def read_pair(left: PathLike, right: PathLike) -> StereoPair:
    """Read two image files as uint8 RGB."""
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
    try:
        with _opened(path) as file:
            return file.info.get(STAMP)
    except DiffssrError:
        return None
