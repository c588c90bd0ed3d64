"""Puts text between tags for a model to read."""

import re

_IN_ATTRIBUTE = str.maketrans({'"': "&quot;", "<": "&lt;", ">": "&gt;", "\n": "&#10;"})


def tagged(name: str, text: str, /, **attributes: object) -> str:
    """Neither the text nor an attribute can close the tag. All else stays as it is, since the model may copy it."""
    listed = "".join(f' {key}="{str(value).translate(_IN_ATTRIBUTE)}"' for key, value in attributes.items())
    body = re.sub(rf"(?i)<(?=\s*/\s*{name}\b)", r"<\\", text)
    return f"<{name}{listed}>\n{body}\n</{name}>"
