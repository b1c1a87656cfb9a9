"""Who may ask: the Host header, the key and the size of a body."""

import hmac
import ipaddress
import os
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from traffic_tfm import InputError

from .problems import problem

KEY_VARIABLE = "TRAFFIC_TFM_API_KEY"
MAX_BODY_BYTES, MAX_WRITE_BYTES = 2_000_000, 20_000_000
PROBES = {"/healthz", "/readyz"}
DESCRIPTIONS = {"/", "/docs", "/openapi.json"}  # they hold no data, and a browser cannot send the key for them
WRITES = {("POST", "/v1/observations"), ("POST", "/v1/events"), ("POST", "/v1/exclusions")}


def is_loopback(host: str) -> bool:
    if host in ("127.0.0.1", "localhost"):  # the usual case, without parsing
        return True
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Access:
    key: bytes = field(repr=False)  # empty where none is set
    is_public: bool  # reads need the key too

    @classmethod
    def on(cls, host: str) -> "Access":
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not key and not is_loopback(host):
            raise InputError(
                f"Serving on {host} opens the API to other machines. Set {KEY_VARIABLE} to a long secret first."
            )
        return cls(key.encode(), not is_loopback(host))


@dataclass(frozen=True)
class Guard:
    """On loopback only a loopback Host is answered, so that a web page cannot reach the API by rebinding its name."""

    app: ASGIApp
    access: Access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        is_write = scope["method"] == "DELETE" or (scope["method"], scope["path"].rstrip("/")) in WRITES
        limit = MAX_WRITE_BYTES if is_write else MAX_BODY_BYTES
        received = 0

        async def receive_within_limit() -> Message:  # a body may come in chunks, with no stated length
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, _too_large(limit))
            return message

        refusal = self._refusal(scope, is_write, limit)
        respond = self.app if refusal is None else refusal
        return await respond(scope, receive_within_limit, send)

    def _refusal(self, scope: Scope, is_write: bool, limit: int) -> Response | None:
        access = self.access
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not access.is_public and not is_loopback(host if host.endswith("]") else host.rsplit(":", 1)[0]):
            return problem(400, "This server answers only to localhost or a loopback address.")
        if is_write and not access.key:
            return problem(403, f"Writing needs a key. Start the server with {KEY_VARIABLE} set to a long secret.")
        if is_write or (access.is_public and not _is_open(scope["path"])):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode("latin-1"), access.key):
                return problem(401, "Send the API key as `Authorization: Bearer KEY`.", {"WWW-Authenticate": "Bearer"})
        return problem(413, _too_large(limit)) if int(headers.get("content-length", 0)) > limit else None


def _is_open(path: str) -> bool:
    return path in PROBES or path in DESCRIPTIONS or path.startswith("/static/")


def _too_large(limit: int) -> str:
    return f"The body is limited to {limit:,} bytes. Send it in parts."
