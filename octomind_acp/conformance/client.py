"""How the kit answers an agent: it approves nothing, and serves no file outside its scratch folder."""

from pathlib import Path

from octomind_acp.conformance.transcript import Frame, dig, each
from octomind_acp.core.codec import Json

CANCELLED: Json = {"result": {"outcome": {"outcome": "cancelled"}}}


class Client:
    """Answers the agent's requests. Permission requests of the sessions in `holding` are left to a check."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.holding: list[str] = []

    def answer(self, request: Frame) -> Json | None:
        if request.method == "session/request_permission":
            return None if request.session in self.holding else _refusal(request)
        if request.method in ("fs/read_text_file", "fs/write_text_file"):
            try:
                return self._serve_file(request)
            except (OSError, ValueError, TypeError, RuntimeError) as error:
                return _error(-32002 if isinstance(error, FileNotFoundError) else -32603, str(error))
        return _error(-32601, f"The agent sent {str(request.method)[:100]}, which this client does not serve")

    def _serve_file(self, request: Frame) -> Json:
        path = Path(dig(request.params, "path"))
        if not path.is_absolute() or not path.resolve().is_relative_to(self._folder):
            return _error(-32002, "Only files in the session's folder are served")
        if request.method == "fs/write_text_file":
            return _error(-32603, "This client writes no files")
        if path.exists() and not path.is_file():
            return _error(-32603, "This is not a file")
        lines = path.read_text("utf-8").splitlines(keepends=True)[(dig(request.params, "line") or 1) - 1 :]
        return {"result": {"content": "".join(lines[: dig(request.params, "limit")])}}


def _refusal(request: Frame) -> Json:
    """Reject a permission request, but never with `reject_always`, which the agent would remember."""
    for option in each(request.params, "options"):
        if dig(option, "kind") == "reject_once":
            return {"result": {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}}
    return CANCELLED


def _error(code: int, message: str) -> Json:
    return {"error": {"code": code, "message": message}}
