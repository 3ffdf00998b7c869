"""A sandbox backend for deepagents. It needs `cellkeep[deepagents]`."""

import shlex
from typing import Any

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from .._errors import Error
from .._loops import block_on, io_loop, on_loop
from ._seat import WHOLE_OUTPUT, AnyManager, Seat, trouble

__all__ = ["CellkeepSandbox"]

# As `timeout` exits, and as deepagents' own shell reports it.
TIMED_OUT = 124
CAUSES = {
    "ENOENT": "file_not_found",
    "EACCES": "permission_denied",
    "EPERM": "permission_denied",
    "EROFS": "permission_denied",
    "EISDIR": "is_directory",
}


class CellkeepSandbox(BaseSandbox):
    """`create_deep_agent(..., backend=CellkeepSandbox())`. Each command gets a new bash.

    It has a session of its own with these settings, in `manager` or else in a private one.
    """

    def __init__(self, manager: AnyManager = None, **settings: Any) -> None:
        self._seat = Seat(manager, {"timeout": 120, **WHOLE_OUTPUT, **settings})

    @property
    def id(self) -> str:
        return self._seat.name

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return block_on(self.aexecute(command, timeout=timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        run = self._seat.run(shlex.join(["bash", "-c", command]), "bash", timeout=timeout or None)
        cell = await on_loop(io_loop(), run)
        output = cell.output if cell.exit_code is not None else f"{cell.output}\n{trouble(cell)}"
        status = TIMED_OUT if cell.cause == "timeout" else cell.exit_code
        return ExecuteResponse(output, status, truncated=cell.truncated is not None)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [FileUploadResponse(path, self._move(path, data)[1]) for path, data in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [FileDownloadResponse(path, *self._move(path, None)) for path in paths]

    def close(self) -> None:
        """Ends the session, and all that its commands left running."""
        block_on(self._seat.close())

    def _move(self, path: str, data: bytes | None) -> tuple[bytes | None, str | None]:
        """Uploads `data`, or downloads without it. Gives the content and the error."""
        if not path.startswith("/"):
            return None, "invalid_path"
        try:
            session = block_on(self._seat.session())
            move = session.download(path) if data is None else session.upload(data, path)
            return block_on(move), None
        except Error as error:
            return None, CAUSES.get(error.errno_name or "", str(error))
