"""Lets prompt_toolkit find the top of what it drew after the terminal has wrapped those rows anew."""

import os

from prompt_toolkit.application import Application


class Foot(Application[None]):
    """Otherwise each narrowing leaves a piece of the changing rows in the scrollback."""

    _columns = 0  # of the terminal, when it was last looked at

    def allow_for_rewrapping(self) -> None:
        """Call before erasing or drawing. It moves the cursor up by the rows that a narrowing has added."""
        before, self._columns = self._columns, max(self.output.get_size().columns, 1)
        if self._columns < before and (screen := self.renderer.last_rendered_screen) and _rewraps():
            cursor = screen.get_cursor_position(self.layout.current_window)
            rows = (screen.data_buffer[y] for y in range(cursor.y))
            ends = (max((x for x, cell in row.items() if cell.char.strip()), default=0) for row in rows)
            self.output.cursor_up(sum(end // self._columns for end in (*ends, cursor.x)))

    def _on_resize(self) -> None:
        self.allow_for_rewrapping()
        super()._on_resize()


def _rewraps() -> bool:
    """xterm and the Linux console cut long rows instead."""
    return "TMUX" in os.environ or not ("XTERM_VERSION" in os.environ or os.environ.get("TERM") == "linux")
