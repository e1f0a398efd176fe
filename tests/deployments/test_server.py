import asyncio

import httpx
from starlette.responses import PlainTextResponse

from jointflow.deployments import server


def post(busy_times):
    bodies = []

    async def app(scope, receive, send):
        bodies.append((await receive())["body"])
        await PlainTextResponse("answer", 503 if len(bodies) <= busy_times else 201)(scope, receive, send)

    async def ask():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(server.RetryWhileBusy(app))) as client:
            return await client.post("http://127.0.0.1/api", content=b"question")

    return asyncio.run(ask()), bodies


def test_a_request_that_met_a_busy_database_is_made_again_with_its_body():
    answer, bodies = post(busy_times=2)
    assert (answer.status_code, answer.text, bodies) == (201, "answer", [b"question"] * 3)


def test_a_database_that_stays_busy_is_reported(monkeypatch):
    monkeypatch.setattr(server, "_PATIENCE_S", 0.1)
    assert post(busy_times=999)[0].status_code == 503
