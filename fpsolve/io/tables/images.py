"""Grey-scale images, as a viewer shows them and at their full depth.

Pillow cuts 16-bit pixels of several channels to 8 bits, so the formats that can have them use other decoders.
"""

import io
import logging
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fpsolve.errors import InputError
from fpsolve.io.files.reading import reading
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import require_memory

MAX_PIXELS = 80_000_000
IMAGES = (".png", ".tif", ".tiff", ".pgm", ".pbm", ".ppm", ".pnm", ".bmp", ".gif", ".jpg", ".jpeg", ".webp")
_TOO_LARGE = f"it has more than the limit of {MAX_PIXELS / 1e6:.0f} million pixels"
_NETPBM_HEADER = re.compile(rb"(P\d)" + 3 * rb"(?>(?:\s|#[^\r\n]*+)+)(\d++)" + rb"(?:#[^\r\n]*+)?\s")
_TINT = 8  # of 255 levels: by how much a grey pixel's channels may differ
# For each value of the Orientation tag of TIFF and EXIF: whether the stored rows are the picture's columns,
# and along which axes the picture then runs backwards.
_ORIENTATIONS = {
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}

# The decoders log harmless oddities, such as an unknown tag, which Python would otherwise print.
for _decoder in ("imagecodecs", "tifffile"):
    logging.getLogger(_decoder).addHandler(logging.NullHandler())


@dataclass(frozen=True, eq=False)
class _Picture:
    channels: Array  # (row, column, channel), with one channel of grey or three of colour
    white: float
    opacity: Array | float = 1.0
    orientation: int = 1


def read_image(path: Path, *, invert: bool) -> Array:
    """The brightness, upright: the first axis runs to the right, and the second up. What is transparent is empty."""
    with reading(path) as file:
        data = file.read()
    try:
        with warnings.catch_warnings(action="ignore"):
            picture = _decode(data)
    except InputError:
        raise
    except Exception:  # each decoder fails in its own way
        raise InputError("it is not an image in a known format, or it is damaged") from None
    grey = picture.channels.mean(axis=2, dtype=float)
    if picture.channels.shape[2] > 1:
        # Against the brightest pixel, since a deep image may use little of its range.
        tolerance = _TINT * max(_brightest(grey) / 255, min(picture.white / 255, 1))
        if (
            (picture.channels.max(axis=2) - picture.channels.min(axis=2).astype(float)) * picture.opacity > tolerance
        ).any():
            raise InputError("it has colours, whose order as values is unknown; save it as grey-scale")
    seen = (picture.white - grey if invert else grey) * picture.opacity
    is_transposed, backwards = _ORIENTATIONS.get(picture.orientation, (False, ()))
    seen = np.flip(seen.T if is_transposed else seen, backwards)
    return np.ascontiguousarray(seen[::-1].T)


def _decode(data: bytes) -> _Picture:
    """By the file's signature, since a viewer does not go by its name either."""
    if data.startswith((b"II", b"MM")):
        return _tiff(data)
    if data.startswith((b"P2", b"P3", b"P5", b"P6")):
        return _netpbm(data)
    return _common(data)


def _common(data: bytes) -> _Picture:
    from imagecodecs import png_decode
    from PIL import ExifTags, Image

    try:
        stored = Image.open(io.BytesIO(data))
    except Image.DecompressionBombError:
        raise InputError(_TOO_LARGE) from None
    with stored:
        # A camera's JPEG may carry further frames, which are previews.
        _require_one(1 if stored.format == "MPO" else getattr(stored, "n_frames", 1), stored.width * stored.height)
        if stored.format == "PNG":
            stored.load()  # which finds a file that is cut short, and EXIF that follows the pixels
            pixels = np.atleast_3d(png_decode(data))  # which turns a palette or a transparent value into channels
        else:
            pixels = np.atleast_3d(np.asarray(stored if stored.mode.startswith(("I", "F")) else stored.convert("RGBA")))
        # Pillow turns a TIFF as it loads it, and then removes the tag.
        orientation = stored.getexif().get(ExifTags.Base.Orientation, 1)
    white = _white(pixels, 8 * pixels.itemsize)
    if pixels.shape[2] in (2, 4):
        return _Picture(pixels[..., :-1], white, pixels[..., -1] / white, orientation)
    return _Picture(pixels, white, orientation=orientation)


def _tiff(data: bytes) -> _Picture:
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

    with TiffFile(io.BytesIO(data)) as file:
        pages = [page.aspage() for page in file.pages]
        page, *others = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages
        _require_one((1 + len(others)) * page.imagedepth, page.imagewidth * page.imagelength)
        kind, count = page.photometric, page.samplesperpixel
        colours = {PHOTOMETRIC.RGB: 3, PHOTOMETRIC.SEPARATED: 4}.get(PHOTOMETRIC(kind), 1)
        if kind > PHOTOMETRIC.SEPARATED or page.bitspersample == 1:  # Pillow has more colour spaces, and fax codes
            return _common(data)
        require_memory(page.nbytes, "its pixels", "")
        # The samples lie on the first of these axes if they are stored in planes, and otherwise on the last.
        pixels = np.moveaxis(page.asarray(squeeze=False)[:, 0], 0, -1).reshape(page.imagelength, page.imagewidth, count)
        orientation, palette = int(page.tags.valueof("Orientation", 1)), page.colormap
    channels, white = pixels[..., :colours], _white(pixels[..., :colours], page.bitspersample)
    opacity: Array | float = 1.0
    extras = page.extrasamples
    if not extras and kind == PHOTOMETRIC.RGB:  # some writers leave the tag out
        extras = (EXTRASAMPLE.UNASSALPHA,)
    for place, extra in enumerate(extras[: count - colours], colours):
        if extra != EXTRASAMPLE.UNSPECIFIED:
            opacity = pixels[..., place] / (1.0 if pixels.dtype.kind == "f" else 2.0**page.bitspersample - 1)
            if extra == EXTRASAMPLE.ASSOCALPHA:  # the colours have been multiplied by it
                channels = channels / np.where(opacity > 0, opacity, 1)[..., None]
            break
    if kind == PHOTOMETRIC.MINISWHITE:
        channels = white - channels
    elif kind == PHOTOMETRIC.SEPARATED:  # cyan, magenta, yellow and black
        channels = (white - channels[..., :3]) * (1 - channels[..., 3:] / white)
    elif kind == PHOTOMETRIC.PALETTE:
        assert palette is not None
        channels, white = palette.T[pixels[..., 0].astype(np.intp)], 65535.0
        if not (palette % 256).any():  # 8-bit colours, shifted rather than scaled
            channels, white = channels >> 8, 255.0
    return _Picture(channels, white, opacity, orientation)


def _netpbm(data: bytes) -> _Picture:
    from netpbmfile import NetpbmFile

    if header := _NETPBM_HEADER.match(data):  # the library takes comments only in some of the places where they may be
        data = b" ".join([*header.groups(), data[header.end() :]])
    with NetpbmFile(io.BytesIO(data)) as file:
        _require_one(file.frames, file.width * file.height)
        return _Picture(file.asarray().reshape(file.height, file.width, file.depth), float(file.maxval))


def _require_one(frames: int, pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise InputError(_TOO_LARGE)
    if frames > 1:
        raise InputError("holds several images; save the one that you mean")
    require_memory(64 * pixels, "its pixels", "")


def _white(channels: Array, bits: int) -> float:
    """Floats, and signed or wide integers, have no white of their own, so a viewer takes their brightest."""
    if channels.dtype.kind in "bu" and bits <= 16:
        return 2.0**bits - 1
    return _brightest(channels)


def _brightest(values: Array) -> float:
    return float(values.max(where=np.isfinite(values), initial=0))
