"""A loopback proxy in front of a test's own server, which counts requests and spoils some."""

import http.client
import socket
import struct
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Proxy(ThreadingHTTPServer):
    """`fault(method, path)` gives None, "reset", "lost reply", "cut", "flip", or (status, code)."""

    request_queue_size = 64

    def __init__(self, address):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = urlsplit(address.endpoint_url).netloc
        self.address = replace(address, endpoint_url=f"http://127.0.0.1:{self.server_port}")
        self.fault = lambda method, path: None
        self.requests = []
        self.chunks = []

    @property
    def received_bytes(self):
        return sum(self.chunks)

    def handle_error(self, request, client_address):
        pass


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        self.server.requests.append((self.command, self.path))
        fault = self.server.fault(self.command, self.path)
        if fault == "reset":
            return self.reset()
        body = self.read_body()
        if isinstance(fault, tuple):
            text = f"<Error><Code>{fault[1]}</Code><Message>injected</Message></Error>".encode()
            return self.reply(
                fault[0], [("Content-Length", len(text))], b"" if self.command == "HEAD" else text
            )
        with closing(http.client.HTTPConnection(self.server.upstream)) as upstream:
            headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
            upstream.request(self.command, self.path, body, headers)
            response = upstream.getresponse()
            content = response.read()
        if fault == "lost reply":
            return self.reset()
        headers = [item for item in response.getheaders() if item[0].lower() != "transfer-encoding"]
        if response.getheader("Content-Length") is None:
            headers.append(("Content-Length", len(content)))
        if fault == "cut":
            content, self.close_connection = content[: len(content) // 2], True
        if fault == "flip":
            content = bytes([content[0] ^ 1]) + content[1:]
        return self.reply(response.status, headers, content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def read_body(self):
        chunks, left = [], int(self.headers.get("Content-Length", 0))
        while left:
            chunks.append(self.rfile.read(min(left, 2**20)))
            if not chunks[-1]:
                raise ConnectionError("the client has gone")
            self.server.chunks.append(len(chunks[-1]))
            left -= len(chunks[-1])
        return b"".join(chunks)

    def reply(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def reset(self):
        self.close_connection = True
        with suppress(OSError):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()

    def log_message(self, *arguments):
        pass
