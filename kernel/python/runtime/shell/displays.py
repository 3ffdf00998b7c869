"""Sends a cell's displays to the host, within its limits."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Container
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from . import forms
from .forms import Form
from .limits import DISPLAY_BYTES, DISPLAY_COUNT, DISPLAYS_BYTES, utf8
from .streams import say

if TYPE_CHECKING:
    from .runner import Shell


class DisplayHandle:
    """What `display(..., display_id=True)` returns."""

    def __init__(self, shell: Shell, display_id: object) -> None:
        self._shell = shell
        self.display_id = os.urandom(16).hex() if display_id is True else display_id

    def display(self, value: object, **options: Any) -> None:
        self._shell.helpers.display(value, display_id=self.display_id, **options)

    def update(self, value: object, **options: Any) -> None:
        self.display(value, update=True, **options)

    def __repr__(self) -> str:
        return f"<DisplayHandle display_id={self.display_id}>"


class Displays:
    """The displays of one cell."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._count = 0
        self._bytes = 0
        self._refusals: set[str] = set()
        self._sent: set[int] = set()
        self._figures: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._held: dict[object, Form] = {}
        self.captured: list[Form] | None = None
        """Where displays go instead of to the host, during `%%capture`."""

    def display(
        self,
        *values: object,
        mime_type: str | None = None,
        raw: bool = False,
        include: Container[str] | None = None,
        exclude: Container[str] | None = None,
        display_id: object = None,
        update: bool = False,
        metadata: object = None,
        transient: object = None,
        clear: bool = False,
    ) -> DisplayHandle | None:
        """The last three options are Jupyter's, and concern only a browser."""

        def wanted(offered: str) -> bool:
            return (not include or offered in include) and offered not in (exclude or ())

        handle = DisplayHandle(self._shell, display_id) if display_id else None
        for value in values:
            form = forms.encoded(mime_type, value) if mime_type else self._form(value, raw, wanted)
            if form and handle:
                self._hold(handle.display_id, form, replaces=update)
            elif form:
                self.send(form)
        return None if update else handle

    def _form(self, value: object, raw: bool, wanted: Callable[[str], bool]) -> Form | None:
        if raw:
            return forms.of_bundle(value)
        form = forms.rich(value, wanted)
        if form and forms.is_figure(value):
            self._figures[value] = hash(form.data)
        return form or (None if forms.displays_itself(value) else forms.simple(value))

    def show_value(self, value: object) -> None:
        """A cell's value already has its text, so it is displayed only in a rich form."""
        if (form := forms.rich(value)) is None:
            forms.displays_itself(value)
        elif forms.is_figure(value):
            self._send_figure(value, form)
        elif hash(form.data) not in self._sent:
            self.send(form)

    def show_figure(self, figure: Any) -> None:
        if form := forms.of_figure(figure):
            self._send_figure(figure, form)

    def show_and_close(self, manager: Any) -> None:
        """Closes a figure of pyplot once it is shown, so that the next plot starts a new one."""
        try:
            self.show_figure(manager.canvas.figure)
        finally:
            sys.modules["matplotlib._pylab_helpers"].Gcf.destroy_fig(manager.canvas.figure)

    def _send_figure(self, figure: Any, form: Form) -> None:
        """A cell shows the same figure again only if it has changed."""
        if self._figures.get(figure) != hash(form.data):
            self._figures[figure] = hash(form.data)
            self.send(form)

    def _hold(self, display_id: object, form: Form, *, replaces: bool) -> None:
        """What the host has cannot be changed, so a display that may be updated waits here."""
        if (display_id in self._held and not replaces) or len(self._held) >= DISPLAY_COUNT:
            self.flush()
        self._held[display_id] = form
        if self._shell.is_forked():
            self.flush()

    def flush(self) -> None:
        held, self._held = self._held, {}
        for form in held.values():
            self._send(form)

    def send(self, form: Form) -> None:
        self.flush()
        self._send(form)

    def _send(self, form: Form) -> None:
        mime_type, data, text = form
        size = len(utf8(data[: DISPLAY_BYTES + 1]))
        if self.captured is not None:
            self.captured.append(form)
        elif self._shell.is_forked():
            self._refuse("a child process cannot display; return the value to the cell")
        elif size > DISPLAY_BYTES:
            self._refuse(f"it is larger than {DISPLAY_BYTES >> 20} MiB; write it to a file")
        elif self._count >= DISPLAY_COUNT:
            self._refuse(f"a cell shows at most {DISPLAY_COUNT}")
        elif self._bytes + size > DISPLAYS_BYTES:
            self._refuse(f"a cell shows at most {DISPLAYS_BYTES >> 20} MiB")
        else:
            self._count += 1
            self._bytes += size
            self._sent.add(hash(data))
            self._shell.host.display(mime_type, utf8(data).decode(), text)

    def _refuse(self, reason: str) -> None:
        if reason not in self._refusals:
            self._refusals.add(reason)
            say(f"[display dropped: {reason}]")
