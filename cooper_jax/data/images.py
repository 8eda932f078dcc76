"""A row's images. Each is checked as its row is read, and only its place and its checksum stay in memory."""

import base64
import binascii
import functools
import hashlib
import io
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import PIL.Image
import PIL.ImageOps

from cooper_jax.cache import cache_folder
from cooper_jax.data import cells
from cooper_jax.data.table import RowError, excerpt
from cooper_jax.errors import RunError
from cooper_jax.records import Image

MAX_BYTES, MAX_PIXELS = 50_000_000, 50_000_000
THUMBNAIL = 256  # Pixels along the longer side.

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_ORIENTATION = 0x0112  # EXIF's tag. From 5 up, the image lies on its side.
_INLINE = re.compile(r"data:image/[\w.+-]+;base64,")


def images_of(value: Any, folder: str) -> list[Image]:
    """From a cell: a path relative to `folder`, bytes as the datasets library stores them, or a list of either."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        value = cells.quoted_list(value) or cells.parsed(value)
    if isinstance(value, list):
        return [image for each in value for image in images_of(each, folder)]
    if isinstance(value, dict) and (places := value.keys() & {"bytes", "path", "image", "url", "image_url"}):
        return images_of(next(filter(None, map(value.get, sorted(places))), None), folder)
    if isinstance(value, bytes):
        return [stored(value)]
    if cells.is_nothing(value):
        return []
    if not isinstance(value, str):
        raise RowError(f"holds {excerpt(value)}, where an image's path or bytes belong.")
    if inline := _INLINE.match(value := value.strip()):
        try:
            return [stored(base64.b64decode(value[inline.end() :]))]
        except binascii.Error:
            raise RowError("holds an image whose base64 is damaged.") from None
    if re.match(r"(?!gs:|file:)\w+://", value):
        raise RowError(f"holds the address {excerpt(value)}. Download the image, and give its path.")
    path = os.path.expanduser(value.removeprefix("file://").replace("\\", "/"))
    path = path if path.startswith("gs://") else os.path.join(folder, path)
    return [_at(path if path.startswith("gs://") else os.path.abspath(path))]


def stored(content: bytes) -> Image:
    """Bytes wait in the cache folder until they are needed."""
    digest, size = _digest(content), _checked_size(content, "an image")
    file = cache_folder() / "images" / digest[:2] / digest
    if not file.exists():
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            (partial := file.with_suffix(f".{os.getpid()}")).write_bytes(content)
            partial.replace(file)
        except OSError as error:
            raise RunError(f"Cannot keep an image in {file.parent}: {error.strerror}. Set COOPER_CACHE.") from error
    return Image(str(file), digest, *size)


def opened(image: Image) -> PIL.Image.Image:
    """The right way up."""
    try:
        content = _content(image.path)
    except RowError:
        content = b""
    if _digest(content) != image.digest:
        raise RunError(f"The image {image.path} has changed or gone since its row was read. Put it back, and resume.")
    return PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(content), formats=_FORMATS))


@functools.lru_cache(64)
def thumbnail(image: Image) -> str:
    """A small JPEG, in base64."""
    small, file = opened(image).convert("RGBA"), io.BytesIO()
    small.thumbnail((THUMBNAIL, THUMBNAIL))
    PIL.Image.alpha_composite(PIL.Image.new("RGBA", small.size, "white"), small).convert("RGB").save(file, "JPEG")
    return base64.b64encode(file.getvalue()).decode()


def parts_in(chat: Any) -> Iterator[dict[str, Any]]:
    """The parts of a chat's messages that are images, in order."""
    for turn in chat if not isinstance(chat, str) else cells.parsed(chat) if "image" in chat else ():
        content = turn.get("content") if isinstance(turn, dict) else None
        yield from filter(is_image_part, content) if isinstance(content, list) else ()


def is_image_part(part: Any) -> bool:
    if not isinstance(part, dict):
        return False
    return "image" in str(part.get("type") or [key for key, item in part.items() if item is not None])


def without_content(value: Any) -> Any:
    """A row, with None in place of the bytes of any image in it."""
    if isinstance(value, dict):
        return {key: without_content(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_content, value))
    return None if isinstance(value, bytes) or (isinstance(value, str) and _INLINE.match(value)) else value


def _at(path: str) -> Image:
    content = _content(path)
    return Image(path, _digest(content), *_checked_size(content, f"the image {path}"))


def _content(path: str) -> bytes:
    try:
        if path.startswith("gs://"):
            from etils import epath

            return epath.Path(path).read_bytes()
        if not Path(path).is_file():
            raise RowError(f"names the image {path[:300]}, which does not exist. A path is relative to the data file.")
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise RowError(f"names the image {path[:300]}, which cannot be read: {error.strerror}.") from None


def _checked_size(content: bytes, name: str) -> tuple[int, int]:
    """(width, height). Decoding it is the only way to find that it was cut short."""
    too_large = f"has {name}, which is over the limit of {MAX_BYTES:,} bytes or {MAX_PIXELS:,} pixels. Scale it down."
    if len(content) > MAX_BYTES:
        raise RowError(too_large)
    try:
        with warnings.catch_warnings(action="ignore"):
            image = PIL.Image.open(io.BytesIO(content), formats=_FORMATS)
            width, height = image.size
            if width * height > MAX_PIXELS:
                raise PIL.Image.DecompressionBombError
            is_turned = image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
            image.draft(None, (1, 1))
            image.load()
    except PIL.Image.DecompressionBombError:
        raise RowError(too_large) from None
    except Exception:  # Each of Pillow's decoders has errors of its own.
        raise RowError(f"has {name}, which is damaged, or is not one of {', '.join(_FORMATS)}.") from None
    if image.mode.startswith(("I", "F")):  # Converting it would turn all but its darkest values to white.
        raise RowError(f"has {name}, with more than 8 bits a channel. Scale its values to 0 to 255.")
    return (height, width) if is_turned and image.format != "TIFF" else (width, height)  # Pillow turns a TIFF itself.


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
