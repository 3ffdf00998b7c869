"""Rich output: chooses one representation of a value and keeps a cell within its limits."""

from __future__ import annotations

import json
import sys
from binascii import b2a_base64
from io import BytesIO
from typing import TYPE_CHECKING, Any

from .limits import DISPLAY_BYTES, DISPLAY_COUNT, DISPLAYS_BYTES, utf8
from .streams import say
from .values import show

if TYPE_CHECKING:
    from .runner import Shell

JSON = "application/json"

# The most useful first.
_METHODS = {
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "image/svg+xml": "_repr_svg_",
    "text/markdown": "_repr_markdown_",
    "text/html": "_repr_html_",
    "text/latex": "_repr_latex_",
    JSON: "_repr_json_",
    "application/pdf": "_repr_pdf_",
}
_SIGNATURES = {
    "image/png": (0, b"\x89PNG\r\n\x1a\n"),
    "image/jpeg": (0, b"\xff\xd8\xff"),
    "image/gif": (0, b"GIF8"),
    "image/webp": (8, b"WEBP"),
}
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def to_json(value: object) -> str:
    """Strict JSON. Arrays and scalars of numpy count as plain data, and so do paths and dates."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain)
    return text.encode(errors="replace").decode()


def _plain(value: Any) -> object:
    for conversion in ("tolist", "__fspath__", "isoformat"):
        if hasattr(type(value), conversion):
            return getattr(value, conversion)()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


class Displays:
    """The displays of one cell."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._count = 0
        self._bytes = 0
        self._refusals: set[str] = set()
        self._sent: set[int] = set()

    def display(self, value: object, mime_type: str | None) -> None:
        if mime_type is None:
            mime_type, value = _rich(value) or _simple(value)
        self._send(mime_type, _encode(mime_type, value))

    def show_value(self, value: object) -> None:
        """A cell's value already has its text, so a rich form that fails only warns."""
        try:
            if rich := _rich(value):
                self._send_once(rich[0], _encode(*rich))
        except Exception as error:
            say(f"[no rich display: {type(error).__name__}: {error}]")

    def show_figure(self, manager: Any) -> None:
        """Shows a figure of pyplot and closes it, so that the next plot starts a new one."""
        figure = manager.canvas.figure
        try:
            if len(figure.get_children()) > 1:  # The first is its background.
                self._send_once("image/png", _encode("image/png", _render(figure)))
        finally:
            sys.modules["matplotlib._pylab_helpers"].Gcf.destroy_fig(figure)

    def _send_once(self, mime_type: str, data: str) -> None:
        if hash(data) not in self._sent:
            self._send(mime_type, data)

    def _send(self, mime_type: str, data: str) -> None:
        size = len(utf8(data[: DISPLAY_BYTES + 1]))
        if self._shell.is_forked():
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
            self._shell.host.display(mime_type, utf8(data).decode(), None)

    def _refuse(self, reason: str) -> None:
        if reason not in self._refusals:
            self._refusals.add(reason)
            say(f"[display dropped: {reason}]")


def _encode(mime_type: str, data: object) -> str:
    if mime_type == JSON:
        return to_json(data)
    if isinstance(data, str):
        return data
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"{mime_type} takes str or bytes, not {type(data).__name__}")
    if mime_type.startswith("text/") or mime_type.endswith("+xml"):
        return bytes(data).decode(errors="replace")
    return b2a_base64(data, newline=False).decode()


def _is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _rich(value: Any) -> tuple[str, object] | None:
    if _is_a(value, "matplotlib.figure", "Figure"):
        return "image/png", _render(value)
    if _is_a(value, "PIL.Image", "Image"):
        image = BytesIO()
        (value if value.mode in _PNG_MODES else value.convert("RGB")).save(image, "PNG")
        return "image/png", image.getvalue()
    bundle = _call(value, "_repr_mimebundle_", include=None, exclude=None) or {}
    for mime_type, method in _METHODS.items():
        data = bundle[mime_type] if mime_type in bundle else _call(value, method)
        if data is not None:
            return mime_type, data
    return None


def _call(value: object, method: str, **options: None) -> Any:
    # Asking the type passes over classes themselves, and objects that claim every attribute.
    if not callable(getattr(type(value), method, None)):
        return None
    try:
        data = getattr(value, method)(**options)
    except NotImplementedError:
        return None
    return data[0] if isinstance(data, tuple) else data  # The second part is metadata.


def _simple(value: object) -> tuple[str, object]:
    if isinstance(value, str):
        return "text/markdown", value
    if isinstance(value, bytes | bytearray):
        for mime_type, (offset, signature) in _SIGNATURES.items():
            if value.startswith(signature, offset):
                return mime_type, value
    if value is None or isinstance(value, dict | list | tuple | int | float):
        try:
            to_json(value)
        except (TypeError, ValueError, RecursionError):
            pass
        else:
            return JSON, value
    return "text/plain", show(value)


def _render(figure: Any) -> bytes:
    image = BytesIO()
    figure.savefig(image, format="png", dpi="figure", bbox_inches="tight")
    return image.getvalue()
