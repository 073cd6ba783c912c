"""A file's bytes to an upright picture at full depth. The content decides the format, never the name."""

import io
import logging
import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from convlet.data.pixels import FLOAT32, FULL_SCALE, UINT8, Picture, Pixels, fractions, is_grey, opaque
from convlet.errors import DataError

if TYPE_CHECKING:
    from PIL import Image
    from tifffile import TiffFile, TiffPage

MAX_PIXELS = 170_000_000  # of up to four channels; an image with more channels gets fewer

Pages = tuple[int, ...] | str | None  # page numbers, "all", or None for a file that has only one

_PNG, _JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNM_HEADER = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*+)++(\d{1,9})" * 3 + rb"\s")
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "PPM")
_ORIENTATION = 0x0112

# The decoders remark on harmless oddities, which Python would print once for each file.
for _library in ("imagecodecs", "tifffile"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def decode(data: bytes, pages: Pages = None) -> Picture:
    """The picture in a file. Several pages are stacked as channels."""
    if not data:
        raise DataError("The file is empty.")
    try:
        if data.startswith(_TIFF):
            return _tiff(data, pages)
        picture = _without_pillow(data)
        if picture is None:
            return _with_pillow(data, pages)
        if pages is not None:
            _chosen_pages(1, pages)
        return picture
    except DataError:
        raise
    except Exception as problem:  # decoders raise nearly every kind of exception on damaged input
        raise DataError(f"It cannot be decoded ({problem}).") from None


def _without_pillow(data: bytes) -> Picture | None:
    """The formats that Pillow is slower at, and cuts to 8 bits. None for any other file."""
    if data.startswith(_PNG):
        return _png(data)
    if data.startswith(_JPEG):
        return _jpeg(data)
    header = _PNM_HEADER.match(data)
    return _pnm(data, header) if header else None


def _check_size(height: int, width: int, channels: int = 1) -> None:
    if height * width > MAX_PIXELS or height * width * channels > 4 * MAX_PIXELS:
        raise DataError(
            f"At {height} x {width} x {channels} it is past the limit of {MAX_PIXELS:,} pixels of four "
            "channels. Cut it into tiles, or shrink it."
        )


def _chosen_pages(count: int, pages: Pages) -> Sequence[int]:
    if pages is None and count > 1:
        raise DataError(f'It has {count} pages. Choose one with pages=0, or stack them with pages="all".')
    if not isinstance(pages, tuple):
        return range(count)
    if max(pages) >= count:
        raise DataError(f"It has no page {max(pages)}: pages count from 0, and it has {count}.")
    return pages


def _stacked(pictures: list[Picture]) -> Picture:
    if len(pictures) == 1:
        return pictures[0]
    planes = [opaque(picture) for picture in pictures]
    if len({plane.shape[:2] for plane in planes}) > 1:
        raise DataError("Its pages differ in size, so they cannot be stacked. Choose one with pages=.")
    if len({plane.dtype for plane in planes}) > 1:
        planes = [fractions(plane) for plane in planes]
    return Picture(np.concatenate(planes, axis=2), any(picture.integer for picture in pictures))


def _upright(picture: Picture, orientation: Any) -> Picture:
    """Undo an EXIF orientation: 5 to 8 swap the axes, and then some of them are reversed."""
    pixels = picture.pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else picture.pixels
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return picture._replace(pixels=pixels[::down, ::across])


def _exif_orientation(block: bytes) -> Any:
    from PIL import Image

    exif = Image.Exif()
    with suppress(SyntaxError, struct.error):  # damaged tags do not spoil the pixels
        exif.load(block)
    return exif.get(_ORIENTATION)


def _scaled(values: Pixels, full_scale: int, alpha: bool = False) -> Picture:
    """Integers whose full scale comes from a header, such as 4095 for 12 bits."""
    if FULL_SCALE.get(values.dtype) != full_scale:
        values = np.divide(values, full_scale, dtype=FLOAT32)
    return Picture.from_array(values, alpha)._replace(integer=True)


def _png(data: bytes) -> Picture | None:
    import imagecodecs

    width, height = struct.unpack_from(">II", data, 16)
    _check_size(height, width)
    chunks = _png_chunks(data) if b"eXIf" in data or b"acTL" in data else {}
    if b"acTL" in chunks:  # animated
        return None
    pixels = imagecodecs.png_decode(data).reshape(height, width, -1)
    picture = Picture(pixels, True, pixels.shape[2] in (2, 4))
    return _upright(picture, _exif_orientation(data[chunks[b"eXIf"]])) if b"eXIf" in chunks else picture


def _png_chunks(data: bytes) -> dict[bytes, slice]:
    chunks, at = {}, len(_PNG)
    while at + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        chunks[kind] = slice(at + 8, at + 8 + length)
        at += length + 12
    return chunks


def _jpeg_segments(data: bytes) -> tuple[list[bytes], int]:
    """The segments before the coded pixels, each from its marker on, and where those pixels start."""
    segments, at = [], 2
    while data[at : at + 1] == b"\xff" and data[at + 1 : at + 2] not in b"\xda\xff":
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        segments.append(data[at + 1 : end])
        at = end
    return segments, at


def without_metadata(data: bytes) -> bytes:
    """What decides a JPEG's pixels, so that retagged copies compare equal. Other files pass unchanged."""
    if not data.startswith(_JPEG):
        return data
    segments, start = _jpeg_segments(data)
    return b"".join([*(segment for segment in segments if segment[0] < 0xE0), data[start:]])


def _jpeg(data: bytes) -> Picture | None:
    import imagecodecs

    segments, start = _jpeg_segments(data)
    frame = next((segment for segment in segments if 0xC0 <= segment[0] <= 0xC3), None)
    if frame is None:
        return None
    bits, height, width, channels = struct.unpack_from(">BHHB", frame, 3)
    _check_size(height, width)
    # Pillow knows CMYK and XMP, and refuses half a file, which this decoder would fill with grey.
    if channels == 4 or data.find(b"tiff:Orientation", 0, start) >= 0 or data.rfind(b"\xff\xd9") < start:
        return None
    picture = _scaled(imagecodecs.jpeg8_decode(data), 2**bits - 1)
    exif = next((segment[3:] for segment in segments if segment[3:7] == b"Exif"), None)
    return _upright(picture, _exif_orientation(exif)) if exif else picture


def _pnm(data: bytes, header: re.Match[bytes]) -> Picture:
    kind, width, height, full_scale = map(int, header.groups())
    _check_size(height, width)
    count = height * width * (3 if kind in (3, 6) else 1)
    dtype = np.uint8 if full_scale < 256 else np.uint16
    if kind in (2, 3):
        values = np.fromstring(re.sub(rb"#[^\r\n]*", b"", data[header.end() :]), np.uint32, sep=" ")
    else:
        values = np.frombuffer(data, np.dtype(dtype).newbyteorder(">"), count, header.end())
    if values.size != count or not 0 < full_scale < 65536 or values.max() > full_scale:
        raise DataError("Its pixels do not match its header.")
    return _scaled(values.astype(dtype).reshape(height, width, -1), full_scale)


def _with_pillow(data: bytes, pages: Pages) -> Picture:
    from PIL import Image, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS)
    except UnidentifiedImageError:
        raise DataError("It is damaged, or not a PNG, JPEG, TIFF, BMP, GIF, WebP or PNM file.") from None
    # The further frames of a camera's JPEG are previews and depth maps.
    chosen = _chosen_pages(1 if image.format == "MPO" else getattr(image, "n_frames", 1), pages)
    _check_size(image.height, image.width, 3 * len(chosen))
    pictures = []
    for page in chosen:
        image.seek(page)
        pictures.append(from_pillow(image))
    return _stacked(pictures)


def from_pillow(image: "Image.Image") -> Picture:
    image.load()  # turns a TIFF upright and drops its tag
    orientation = image.getexif().get(_ORIENTATION)
    if image.mode == "I" and image.format == "PPM":  # how Pillow holds 16-bit PGM
        values = np.asarray(image).astype(np.uint16)
    elif image.mode.startswith(("I", "F")):
        values = np.asarray(image)
    else:
        mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
        values = np.asarray(image if image.mode == mode else image.convert(mode))
        # A palette does not say whether it is grey, and Pillow gives a GIF's later frames as RGB.
        if (image.mode == "P" or image.format == "GIF") and mode == "RGB" and is_grey(values):
            values = values[:, :, 0]
    alpha = values.ndim == 3 and values.shape[2] in (2, 4)
    return _upright(Picture.from_array(values, alpha), orientation)


def _tiff(data: bytes, pages: Pages) -> Picture:
    from tifffile import TiffFile

    with TiffFile(io.BytesIO(data)) as file:
        if pages is None and len(file.pages) > 1 and (picture := _tiff_channels(file)):
            return picture
        every = [page.aspage() for page in file.pages]
        full_size = [page for page in every if not page.is_reduced] or every[:1]
        chosen = [full_size[page] for page in _chosen_pages(len(full_size), pages)]
        _check_size(
            max(page.imagelength * page.imagedepth for page in chosen),
            max(page.imagewidth for page in chosen),
            sum(page.samplesperpixel for page in chosen),
        )
        return _stacked([_tiff_page(page) for page in chosen])


def _tiff_channels(file: "TiffFile") -> Picture | None:
    """The one image of a file whose own description says that its pages only divide it up."""
    series = file.series[0]
    if len(file.series) > 1 or series.ndim != 3:
        return None
    # tifffile.imwrite stores a plain H x W x 5 array as H pages, each 5 pixels wide.
    channels_last = series.axes == "QYX" and series.shape[2] < min(16, *series.shape[:2])
    if not channels_last and series.axes != "CYX":
        return None
    order = (0, 1, 2) if channels_last else (1, 2, 0)
    _check_size(*(series.shape[axis] for axis in order))
    return Picture.from_array(series.asarray(maxworkers=1).transpose(order))


def _tiff_page(page: "TiffPage") -> Picture:
    from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

    ends = (offset + size for offset, size in zip(page.dataoffsets, page.databytecounts, strict=True))
    if max(ends) > page.parent.filehandle.size:
        raise DataError("The file is cut short.")
    values = page.asarray(maxworkers=1)
    if "S" in page.axes:
        values = np.moveaxis(values, page.axes.index("S"), -1)
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        palette = page.colormap.T
        if not (palette % 256).any() or not (palette % 257).any():  # the two ways to store 8-bit colours
            palette = (palette >> 8).astype(UINT8)
        picture = Picture.from_array((palette[:, 0] if is_grey(palette) else palette)[values])
    elif values.dtype.kind == "u" and page.bitspersample <= 16:
        picture = _scaled(values, 2**page.bitspersample - 1)
    else:
        picture = Picture.from_array(values)

    pixels = picture.pixels
    white = FULL_SCALE[pixels.dtype]
    match page.photometric:
        case PHOTOMETRIC.MINISWHITE:
            pixels = white - pixels
        case PHOTOMETRIC.SEPARATED if pixels.shape[2] == 4:
            pixels = (1 - fractions(pixels[:, :, :3])) * (1 - fractions(pixels[:, :, 3:]))
        case PHOTOMETRIC.YCBCR if page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG):
            pass  # the decoder has made it RGB
        case PHOTOMETRIC.YCBCR | PHOTOMETRIC.CIELAB | PHOTOMETRIC.ICCLAB | PHOTOMETRIC.ITULAB:
            raise DataError("Its colours are stored as YCbCr or Lab. Save it as RGB.")
    # Writers mark any fourth channel as opacity, so in deep laboratory files the mark is not believed.
    marked = page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    alpha = marked and bool(pixels.dtype == UINT8 or (pixels[:, :, -1] == white).all())
    if alpha and page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):  # colours are already weighted by opacity
        colours, opacity = pixels[:, :, :-1], pixels[:, :, -1:]
        pixels, alpha = np.minimum(colours, opacity) + (white - opacity), False
    return _upright(Picture(pixels, picture.integer, alpha), page.tags.valueof(_ORIENTATION))
