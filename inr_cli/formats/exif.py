"""The EXIF tags that a result keeps.

The pixels are set upright, so the orientation goes. So does all that can give away where a picture
was taken or what was painted out of it: GPS, the thumbnail, and the maker's notes.
"""

from typing import Any

from PIL import ExifTags, Image

_TAG = ExifTags.Base
_TEXTS = (
    _TAG.ImageDescription, _TAG.Make, _TAG.Model, _TAG.Software, _TAG.DateTime, _TAG.Artist,
    _TAG.Copyright,
)  # fmt: skip
_DESCRIPTIVE = (
    *_TEXTS, _TAG.Rating, _TAG.XPTitle, _TAG.XPComment, _TAG.XPAuthor, _TAG.XPKeywords,
    _TAG.XPSubject, _TAG.HostComputer,
)  # fmt: skip
_DROPPED = (
    _TAG.MakerNote, _TAG.ExifImageWidth, _TAG.ExifImageHeight, _TAG.SubjectLocation,
    ExifTags.IFD.Interop,
)  # fmt: skip


def lasting(exif: Image.Exif) -> bytes | None:
    kept = Image.Exif()
    kept.update({tag: exif[tag] for tag in _DESCRIPTIVE if tag in exif})
    camera = {tag: x for tag, x in exif.get_ifd(ExifTags.IFD.Exif).items() if tag not in _DROPPED}
    if camera:
        kept[ExifTags.IFD.Exif] = camera
    return kept.tobytes() if len(kept) else None


def as_tiff_tags(stored: bytes) -> tuple[list[tuple[Any, ...]], bool]:
    """tifffile's `extratags`, and whether they are all. It cannot write the camera's directory."""
    exif = Image.Exif()
    exif.load(stored)
    texts = [
        tag for tag in _TEXTS if tag in exif and tag not in (_TAG.ImageDescription, _TAG.Software)
    ]
    tags = [(int(tag), "s", 0, str(exif[tag]).encode("latin-1", "replace"), True) for tag in texts]
    return tags, ExifTags.IFD.Exif not in exif
