"""Prefect's server, unchanged, behind one wrapper that tries again when its SQLite database is busy.

SQLite refuses a transaction that has read and then writes if another wrote in between. Prefect answers 503,
and its clients then wait 2, 4, 8 and 16 s for what takes milliseconds to clear.
"""

from __future__ import annotations

import asyncio
import gc
import random
import time
from http import HTTPStatus

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jointflow.embedded.prefect_server import choose_access
from jointflow.home import Home

_PATIENCE_S = 8.0
_KEEP_ALIVE_S = 60  # past the client's 25 s, or it reuses a closed connection and waits 2 s to try again


class RetryWhileBusy:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        received: list[Message] = []
        deadline = time.monotonic() + _PATIENCE_S
        while await self._was_busy(scope, received, receive, send, last=time.monotonic() > deadline):
            await asyncio.sleep(random.uniform(0.01, 0.08))

    async def _was_busy(
        self, scope: Scope, received: list[Message], receive: Receive, send: Send, last: bool
    ) -> bool:
        replay, busy = iter(received.copy()), False

        async def receive_again() -> Message:
            if (message := next(replay, None)) is None:
                received.append(message := await receive())
            return message

        async def send_unless_busy(message: Message) -> None:
            nonlocal busy
            busy |= message.get("status") == HTTPStatus.SERVICE_UNAVAILABLE and not last
            if not busy:
                await send(message)

        try:
            await self._app(dict(scope), receive_again, send_unless_busy)
        except Exception:
            if not busy:  # Starlette raises an error again once it has answered for it
                raise
        return busy


def main() -> None:
    port = choose_access(Home.current()).port
    gc.set_threshold(50_000)  # the default has the collector scan Prefect's models over and over as they load
    from prefect.server.api.server import create_app

    app = RetryWhileBusy(create_app(final=True))
    gc.freeze()
    uvicorn.run(app, host="127.0.0.1", port=port, timeout_keep_alive=_KEEP_ALIVE_S, log_level="warning")


if __name__ == "__main__":
    main()
