"""The images and sounds in a tool's result. They stay MCP's content blocks, but show as media."""

from __future__ import annotations

import builtins
from binascii import a2b_base64
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .runner import Shell


def with_media(result: Any, shell: Shell) -> Any:
    if type(result) is not list or not any(map(_is_media, result)):
        return result
    return Blocks(Media(block, shell) if _is_media(block) else block for block in result)


def _is_media(block: object) -> bool:
    return (
        isinstance(block, dict)
        and block.get("type") in ("image", "audio")
        and isinstance(block.get("data"), str)
        and isinstance(block.get("mimeType"), str)
    )


class Media(dict[str, Any]):
    def __init__(self, block: dict[str, Any], shell: Shell) -> None:
        super().__init__(block)
        self._shell = shell

    @property
    def bytes(self) -> builtins.bytes:
        return a2b_base64(self["data"])

    def _ipython_display_(self) -> None:
        self._shell.helpers.display(self["data"], mime_type=self["mimeType"])

    def __repr__(self) -> str:
        return f"<{self['mimeType']}: base64 in ['data'], bytes in .bytes>"

    def __reduce__(self) -> tuple[Any, ...]:
        """The shell cannot be copied or pickled, so a copy is a plain dict."""
        return dict, (dict(self),)


class Blocks(list[Any]):
    def _ipython_display_(self) -> None:
        for block in self:
            if isinstance(block, Media):
                block._ipython_display_()

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
