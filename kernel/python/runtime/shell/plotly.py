"""Makes `show` display a plotly figure, where it would look for a browser or a notebook."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from .adapters import wrap

if TYPE_CHECKING:
    from .runner import Shell


def adapt(renderers: Any, shell: Shell) -> None:
    @wrap(renderers, "show")
    def _show(_: Any, fig: Any, renderer: Any = None, validate: bool = True, **rest: Any) -> None:
        io = sys.modules["plotly.io"]
        chosen = renderer or io.renderers.default
        if image_type := {"png": "png", "jpg": "jpeg", "jpeg": "jpeg", "svg": "svg+xml"}.get(
            chosen
        ):
            size = {key: rest.get(key) for key in ("width", "height", "scale")}
            image = io.to_image(fig, chosen, validate=validate, **size)
            shell.helpers.display(image, mime_type=f"image/{image_type}")
        else:
            html = io.to_html(
                fig, rest.get("config"), include_plotlyjs="cdn", full_html=False, validate=validate
            )
            shell.helpers.display(html, mime_type="text/html")
