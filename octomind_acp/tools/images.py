"""Recognises the images that a model can be sent."""

import base64

from octomind_acp.core.errors import ToolError
from octomind_acp.core.messages import Media

_LARGEST = 3_750_000  # 5 MB in base64, the lowest limit among providers
_STARTS = {"image/png": b"\x89PNG\r\n\x1a\n", "image/jpeg": b"\xff\xd8\xff", "image/gif": b"GIF8"}


def image_in(data: bytes) -> Media | None:
    """Return the image that these bytes hold, if any. Raises ToolError for one that is too large.

    The type is told from the content, since a provider refuses an image whose stated type is wrong.
    """
    webp = "image/webp" if data.startswith(b"RIFF") and data[8:12] == b"WEBP" else None
    if not (mime := next((mime for mime, start in _STARTS.items() if data.startswith(start)), webp)):
        return None
    if len(data) > _LARGEST:
        raise ToolError(f"The image has {len(data):,} bytes, over the limit of {_LARGEST:,}.")
    return Media(mime, base64.b64encode(data).decode())
