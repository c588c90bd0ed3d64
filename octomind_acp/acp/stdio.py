"""Takes stdin and stdout away from the rest of the process, and answers the editor's first line."""

import os
import sys

from octomind_acp.acp.handshake import answer_early


class Stdio:
    """Holds the protocol's own descriptors. From here on, a stray print goes to stderr and a read gets EOF."""

    def __init__(self) -> None:
        null = os.open(os.devnull, os.O_RDWR)  # first, so that it fills the place of a closed stderr
        self.input, self.output = os.dup(0), os.dup(1)
        os.dup2(null, 0)
        os.dup2(2, 1)
        if sys.platform == "win32":
            import msvcrt

            msvcrt.setmode(self.input, os.O_BINARY)
            msvcrt.setmode(self.output, os.O_BINARY)
        else:
            os.set_blocking(self.input, True)
            os.set_blocking(self.output, True)
        self.unread = b""  # taken from `input`, but not handled yet
        self.hello: dict[str, object] | None = None  # the params of an `initialize` that has been answered

    def greet(self) -> None:
        """Answer `initialize` now if it comes first, rather than after 150 ms of imports."""
        self.unread = os.read(self.input, 65536)
        line, newline, rest = self.unread.partition(b"\n")
        if newline and (early := answer_early(line)):
            self.hello, reply = early
            self.unread = rest
            self.write(reply)

    def write(self, data: bytes) -> None:
        view = memoryview(data)
        while view:
            view = view[os.write(self.output, view) :]
