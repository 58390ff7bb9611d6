import asyncio

import pytest
import uvloop

from berth.live.client.connections import Connections, Reply
from berth.sandbox.plane import LOOPBACK

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
HANG_UP, SILENCE = "hang up", "silence"


def exchanges(*script):
    """What a request to each of a peer's answers comes to, and how many connections were made."""
    answers, accepted = iter(script), []

    async def serve(reader, writer):
        accepted.append(writer)
        while await reader.readline():
            for part in next(answers):
                if part == HANG_UP:
                    writer.close()
                elif part != SILENCE:
                    writer.write(part)

    async def ask():
        server = await asyncio.start_server(serve, LOOPBACK, 0)
        connections, results = Connections(*server.sockets[0].getsockname(), None), []
        for answer in script:
            try:
                results.append(await connections.exchange(b"ask\n", None, 0.05 if SILENCE in answer else 30))
            except OSError as error:
                results.append(type(error))
        connections.close()
        server.close()
        return results

    return uvloop.run(ask()), len(accepted)


def test_a_connection_is_kept_for_replies_of_any_framing():
    chunked = [
        b"HTTP/1.1 429 Slow\r\nretry-AFTER: 3\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n",
        b"1\r\nb\r\n0\r\n\r\n",
    ]
    results = exchanges(chunked, [b"HTTP/1.1 100 Continue\r\n\r\n", OK])
    assert results == ([Reply(429, b"ab", "3"), Reply(200, b"ok", "")], 1)


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        ([HANG_UP], ConnectionError),
        ([OK[:-1], HANG_UP], ConnectionError),
        ([b"nonsense\r\n\r\n"], ConnectionError),
        ([b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n", HANG_UP], ConnectionError),
        ([b"HTTP/1.1 100 Continue\r\n\r\n", HANG_UP], ConnectionError),
        ([b"HTTP/1.0 201 Created\r\n\r\nto the", b" end", HANG_UP], Reply(201, b"to the end", "")),
        ([SILENCE], TimeoutError),
        ([OK + OK], Reply(200, b"ok", "")),
        ([OK.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)], Reply(200, b"ok", "")),
    ],
)
def test_a_connection_that_cannot_be_trusted_is_not_used_again(answer, outcome):
    assert exchanges(answer, [OK]) == ([outcome, Reply(200, b"ok", "")], 2)
