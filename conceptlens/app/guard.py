"""Refusing the requests that Gradio would serve by fetching a URL, and the routes that this app has no use for."""

import json
import re
from pathlib import Path
from typing import Any

from gradio.utils import get_upload_folder
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from conceptlens.app.limits import MAX_REQUEST_BYTES, MAX_TAUGHT_PHOTOS, MAX_UPLOAD_MEGABYTES
from conceptlens.messages import InputError

_REMOTE = re.compile(r"/(proxy=|file[=/]https?:)")
_UPLOAD = re.compile(r"/gradio_api/upload$")
_CALL = re.compile(r"/gradio_api/(queue/join|cancel|reset|(call|run)/[\w/]+?)/?$")
_FILE_BYTES = MAX_UPLOAD_MEGABYTES * 2**20 + 10_000  # with what surrounds it in an upload


def is_upload(path: Any) -> bool:
    folder = Path(get_upload_folder()).resolve()
    return isinstance(path, str) and Path(path).is_absolute() and Path(path).resolve().is_relative_to(folder)


def _own_files_only(value: dict[str, Any]) -> dict[str, Any]:
    # Gradio follows a "path" in any input, even a text box's, before the app's own code runs.
    if value.get("path") is not None and not is_upload(value["path"]):
        raise InputError("it names a URL or a file that was not uploaded")
    return value


class Guard:
    """ASGI middleware in front of Gradio's routes."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            try:
                receive = await self._checked(Request(scope, receive))
            except (ValueError, OSError, RecursionError) as error:
                refusal = JSONResponse({"detail": f"The request was refused: {error}."}, 400)
                return await refusal(scope, receive, send)
        return await self.app(scope, receive, send)

    async def _checked(self, request: Request) -> Receive:
        """The request's body, to be read again."""
        path = request.scope["path"]
        if _REMOTE.search(path):
            raise InputError("this app fetches no URL")
        if request.method in ("GET", "HEAD", "OPTIONS"):
            return request.receive
        if _UPLOAD.search(path) and not _CALL.search(path):
            # Gradio limits each file, but not their number.
            if int(request.headers.get("content-length", 0)) > MAX_TAUGHT_PHOTOS * _FILE_BYTES:
                raise InputError(f"an upload may have {MAX_TAUGHT_PHOTOS} files of {MAX_UPLOAD_MEGABYTES} MB at most")
            return request.receive
        if not _CALL.search(path):
            raise InputError("this app does not use that route")
        body = b""
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_REQUEST_BYTES:
                raise InputError(f"it has more than {MAX_REQUEST_BYTES:,} bytes")
        json.loads(body, object_hook=_own_files_only)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await request.receive()

        return replay
