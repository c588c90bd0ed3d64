"""Which models can take an image or a sound. Some servers drop what they cannot take without a word."""

import re

from octomind_acp.providers.table import Dialect

AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/wave": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_COMMON_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXT_ONLY = (
    r"gpt-oss|gpt-3\.5|o[13]-mini|codestral|qwen[\d.]*-coder|minimax-m[12]|kimi-k2(?![.-][5-9])"
    r"|deepseek(?!.*(vl|vision|ocr|flash))|glm-[\d.]+(?![\d.]*(v|-flash))"
)
_HEARS = r"gemini|gemma-?(3n|4)|audio|omni|voxtral|ultravox"


def takes(model: str, dialect: Dialect, mime: str) -> bool:
    """A model that is not known to be text-only is sent images, and its server has the last word."""
    name = model.lower()
    if mime.startswith("audio/"):
        return dialect == "chat" and mime in AUDIO_FORMATS and re.search(_HEARS, name) is not None
    carried = mime.startswith("image/") if dialect == "chat" else mime in _COMMON_IMAGES
    return carried and re.search(_TEXT_ONLY, name) is None
