"""Files as the editor holds them, through `fs/read_text_file` and `fs/write_text_file`."""

import anyio

from octomind_acp.acp.rpc import Connection, RpcError
from octomind_acp.core.errors import ToolError
from octomind_acp.core.record import record

PATIENCE = 30  # seconds; Zed can take several on a slow machine
# No error code means "forbidden", so this is acpx's wording. Every other known error means that the editor cannot.
_FORBIDDEN = "Permission denied for fs/read_text_file"


@record
class Buffers:
    """The EditorFiles of one session."""

    connection: Connection
    session_id: str
    writable: bool

    async def read(self, path: str) -> str | None:
        try:
            with anyio.fail_after(PATIENCE):
                reply = await self.connection.request("fs/read_text_file", {"sessionId": self.session_id, "path": path})
        except (RpcError, TimeoutError) as error:
            if _FORBIDDEN in str(error):
                raise ToolError(f"The editor does not allow reading {path}: {error}") from None
            return None
        text = reply.get("content") if isinstance(reply, dict) else None
        return text if isinstance(text, str) else None

    async def write(self, path: str, text: str) -> None:
        params = {"sessionId": self.session_id, "path": path, "content": text}
        try:
            await self.connection.request("fs/write_text_file", params)
        except RpcError as error:
            raise ToolError(f"The editor did not write {path}: {error}") from None
