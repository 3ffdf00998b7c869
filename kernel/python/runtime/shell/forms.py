"""Chooses the one form in which a value is displayed."""

from __future__ import annotations

import json
import re
import sys
from binascii import b2a_base64
from collections.abc import Callable, Mapping
from io import BytesIO
from typing import Any, NamedTuple, TypeVar

from .limits import bounded
from .streams import say
from .values import show

T = TypeVar("T")

JSON = "application/json"

# The most useful first. A type with no method comes only in a bundle.
_METHODS = {
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "image/gif": "",
    "image/webp": "",
    "image/svg+xml": "_repr_svg_",
    "text/markdown": "_repr_markdown_",
    "text/html": "_repr_html_",
    "text/latex": "_repr_latex_",
    JSON: "_repr_json_",
    "application/pdf": "_repr_pdf_",
}
_MARKUP = ("image/svg+xml", "text/html", "text/latex", "application/pdf")
_SIGNATURES = {
    "image/png": (0, b"\x89PNG\r\n\x1a\n"),
    "image/jpeg": (0, b"\xff\xd8\xff"),
    "image/gif": (0, b"GIF8"),
    "image/webp": (8, b"WEBP"),
}
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_ONLY_A_CLASS_NAME = re.compile(r"\s*|<\S+( object| at 0x\w+)+>")


class Form(NamedTuple):
    """The arguments of `Host.display`."""

    mime_type: str
    data: str
    text: str | None = None


def to_json(value: object) -> str:
    """Strict JSON. Arrays and scalars of numpy count as plain data, and so do paths and dates."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain)
    return text.encode(errors="replace").decode()


def _plain(value: Any) -> object:
    for conversion in ("tolist", "__fspath__", "isoformat"):
        if hasattr(type(value), conversion):
            return getattr(value, conversion)()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


def encoded(mime_type: str, data: object) -> Form:
    if mime_type == JSON:
        return Form(JSON, to_json(data))
    if isinstance(data, str):
        return Form(mime_type, data)
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"{mime_type} takes str or bytes, not {type(data).__name__}")
    if mime_type.startswith("text/") or mime_type.endswith("+xml"):
        return Form(mime_type, bytes(data).decode(errors="replace"))
    return Form(mime_type, b2a_base64(data, newline=False).decode())


def rich(value: Any, wanted: Callable[[str], bool] = bool) -> Form | None:
    """The best form that a value offers. One that fails gives way to the next, with a warning."""
    if is_figure(value):
        return _attempt(of_figure, value)
    if _is_a(value, "PIL.Image", "Image"):
        return _attempt(_of_image, value)
    bundle = _attempt(_bundle, value)
    for mime_type in filter(wanted, _METHODS):
        if form := _attempt(_offered, value, bundle or {}, mime_type):
            if mime_type not in _MARKUP:
                return form
            text = _attempt(show, value) if bundle is None else bundle.get("text/plain")
            return _with_text(form, text)
    return None


def of_bundle(bundle: object) -> Form | None:
    """The best of a mapping from MIME types to data."""
    if not isinstance(bundle, Mapping):
        raise TypeError(f"raw=True takes a dict of MIME types, not {type(bundle).__name__}")
    for mime_type in (*_METHODS, "text/plain", *bundle):
        if (data := bundle.get(mime_type)) is not None:
            form = encoded(JSON if mime_type.endswith("+json") else mime_type, data)
            return _with_text(form, bundle.get("text/plain")) if mime_type in _MARKUP else form
    return None


def simple(value: object) -> Form:
    """The form of a value that offers none itself."""
    if isinstance(value, str):
        return Form("text/markdown", value)
    if isinstance(value, bytes | bytearray):
        for mime_type, (offset, signature) in _SIGNATURES.items():
            if value.startswith(signature, offset):
                return encoded(mime_type, value)
    if value is None or isinstance(value, dict | list | tuple | int | float):
        try:
            return encoded(JSON, value)
        except (TypeError, ValueError, RecursionError):
            pass
    return Form("text/plain", show(value))


def displays_itself(value: object) -> bool:
    """Lets a value that has an `_ipython_display_` method call `display` as it likes."""
    if not _has(value, "_ipython_display_"):
        return False
    return _attempt(lambda: _call(value, "_ipython_display_") or True) is not None


def is_figure(value: object) -> bool:
    return _is_a(value, "matplotlib.figure", "Figure")


def of_figure(figure: Any) -> Form | None:
    if len(figure.get_children()) <= 1:  # The first is its background.
        return None
    image = BytesIO()
    figure.savefig(image, format="png", dpi="figure", bbox_inches="tight")
    return encoded("image/png", image.getvalue())


def _of_image(value: Any) -> Form:
    image = BytesIO()
    (value if value.mode in _PNG_MODES else value.convert("RGB")).save(image, "PNG")
    return encoded("image/png", image.getvalue())


def _bundle(value: object) -> dict[str, object] | None:
    bundle = _call(value, "_repr_mimebundle_", include=None, exclude=None)
    return None if bundle is None else dict(bundle)


def _offered(value: object, bundle: dict[str, object], mime_type: str) -> Form | None:
    data = bundle[mime_type] if mime_type in bundle else _call(value, _METHODS[mime_type])
    return None if data is None else encoded(mime_type, data)


def _with_text(form: Form, text: object) -> Form:
    if not isinstance(text, str) or _ONLY_A_CLASS_NAME.fullmatch(text):
        return form
    return form._replace(text=bounded(text))


def _attempt(work: Callable[..., T], *arguments: object) -> T | None:
    try:
        return work(*arguments)
    except NotImplementedError:
        return None
    except Exception as error:
        say(f"[no rich display: {type(error).__name__}: {error}]")
        return None


def _is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _has(value: object, method: str) -> bool:
    # Asking the type passes over classes themselves, and objects that claim every attribute.
    return callable(getattr(type(value), method, None))


def _call(value: object, method: str, **options: None) -> Any:
    data = getattr(value, method)(**options) if _has(value, method) else None
    return data[0] if isinstance(data, tuple) else data  # The second part is metadata.
