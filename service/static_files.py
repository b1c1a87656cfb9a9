"""The page's scripts and styles."""

from pathlib import PurePath

from fastapi import Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

CONTENT_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript", ".mjs": "text/javascript"}


class PageFiles(StaticFiles):
    """Serves the page's files with fixed content types.

    Starlette would look them up in the Windows registry, where a script can be `text/plain`. Browsers refuse to run it.
    """

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        content_type = CONTENT_TYPES.get(PurePath(path).suffix)
        if content_type and response.status_code == 200:
            response.headers["content-type"] = f"{content_type}; charset=utf-8"
        return response
