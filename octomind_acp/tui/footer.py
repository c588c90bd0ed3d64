"""Makes prompt_toolkit replace the changing rows in one write, even after the terminal has wrapped them anew.

It has no public hook around a resize, so `Footer` overrides two private methods, and pyproject.toml pins its version.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from prompt_toolkit.application import Application
from prompt_toolkit.output import Output
from prompt_toolkit.output.vt100 import Vt100_Output


class Footer(Application[None]):
    """The application that draws the rows at the bottom of the terminal."""

    _columns = 0  # of the terminal, when it was last looked at

    def allow_for_rewrapping(self) -> None:
        """Move the cursor up by the rows that a narrower window has added. Call it before erasing or drawing.

        Otherwise each narrowing leaves a piece of the changing rows in the scrollback.
        """
        before, self._columns = self._columns, max(self.output.get_size().columns, 1)
        if self._columns < before and (screen := self.renderer.last_rendered_screen) and _rewraps():
            cursor = screen.get_cursor_position(self.layout.current_window)
            rows = (screen.data_buffer[y] for y in range(cursor.y))
            ends = (max((x for x, cell in row.items() if cell.char.strip()), default=0) for row in rows)
            self.output.cursor_up(sum(end // self._columns for end in (*ends, cursor.x)))

    def _on_resize(self) -> None:
        with _one_write(self.output):
            self.allow_for_rewrapping()
            super()._on_resize()

    def _redraw(self, render_as_done: bool = False) -> None:
        with _one_write(self.output):
            super()._redraw(render_as_done)


@contextmanager
def _one_write(output: Output) -> Iterator[None]:
    """Delay flushing, since between an erase and the next drawing the terminal does not mark a paste as one."""
    if not isinstance(output, Vt100_Output):  # a Windows console is also driven by calls, which need its flushes
        yield
        return
    flush, output.flush = output.flush, lambda: None  # type: ignore[method-assign]
    try:
        yield
    finally:
        output.flush = flush  # type: ignore[method-assign]
        flush()


def _rewraps() -> bool:
    """Whether the terminal wraps long rows anew on a resize. xterm and the Linux console cut them instead."""
    return "TMUX" in os.environ or not ("XTERM_VERSION" in os.environ or os.environ.get("TERM") == "linux")
