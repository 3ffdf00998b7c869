"""Bounds on what a cell hands back, as in the `limits` module of the kernel crate."""

TEXT_BYTES = 64 * 1024
DISPLAY_BYTES = 8 * 1024 * 1024
DISPLAYS_BYTES = 16 * 1024 * 1024
DISPLAY_COUNT = 100
TOOL_ARGUMENT_BYTES = 8 * 1024 * 1024
JSON_BYTES = 16 * 1024 * 1024
VARIABLES = 1000

_CUT = "\n[... cut: longer than 64 KiB ...]\n"
_HALF = (TEXT_BYTES - len(_CUT)) // 2


def utf8(text: str) -> bytes:
    """Lone surrogates, which UTF-8 cannot hold, are spelled out."""
    return str.encode(text, "utf-8", "backslashreplace")


def bounded(text: str) -> str:
    """Valid UTF-8 within `TEXT_BYTES`: the middle of a longer text is cut."""
    if len(text) > 2 * TEXT_BYTES:
        text = text[:TEXT_BYTES] + text[-TEXT_BYTES:]
    encoded = utf8(text)
    if len(encoded) <= TEXT_BYTES:
        return encoded.decode()
    return encoded[:_HALF].decode(errors="ignore") + _CUT + encoded[-_HALF:].decode(errors="ignore")
