"""What editors send. Unknown members are ignored, and a bad optional one falls back to its default."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel


def _absolute(path: str) -> str:
    if "\0" in path or not Path(path).is_absolute():
        raise ValueError("must be an absolute path")
    return path


AbsolutePath = Annotated[str, AfterValidator(_absolute)]


class Params(BaseModel):
    """Each is built when it is first used, which keeps the others off the start."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True, strict=True)


class Initialize(Params):
    protocol_version: int


class InSession(Params):
    session_id: str


class NewSession(Params):
    cwd: AbsolutePath
    mcp_servers: list[Any] | None = None


class LoadSession(NewSession, InSession):
    pass


class TextBlock(Params):
    type: Literal["text"]
    text: str


class MediaBlock(Params):
    type: Literal["image", "audio"]
    data: str
    mime_type: str


class LinkBlock(Params):
    type: Literal["resource_link"]
    uri: str


class Resource(Params):
    uri: str
    text: str | None = None
    blob: str | None = None
    mime_type: Any = None


class ResourceBlock(Params):
    type: Literal["resource"]
    resource: Resource


Block = Annotated[TextBlock | MediaBlock | LinkBlock | ResourceBlock, Field(discriminator="type")]


class Prompt(InSession):
    prompt: list[Block]
