"""A loopback proxy that speaks HTTP CONNECT and SOCKS5, and leads to one port whatever it is asked for."""

import base64
import contextlib
import select
import socket
import socketserver
import threading

from berth.sandbox.plane import LOOPBACK


class Tunnel(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port):
        super().__init__((LOOPBACK, 0), _Handler)
        self.leads_to = port
        self.address = f"{LOOPBACK}:{self.server_address[1]}"
        #: The destination and the `user:password` of each connection.
        self.asked = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.asked.append(self._socks() if self.rfile.peek(1)[:1] == b"\x05" else self._connect())
        with (
            socket.create_connection((LOOPBACK, self.server.leads_to)) as onward,
            contextlib.suppress(OSError),
        ):
            other = {self.request: onward, onward: self.request}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def _connect(self):
        destination, login = self.rfile.readline().split()[1].decode(), ""
        while header := self.rfile.readline().strip():
            if header.lower().startswith(b"proxy-authorization:"):
                login = base64.b64decode(header.split()[-1]).decode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return destination, login

    def _socks(self):
        def counted_after(skipped):
            self.rfile.read(skipped)
            return self.rfile.read(self.rfile.read(1)[0]).decode()

        counted_after(1)
        self.wfile.write(b"\x05\x02")
        login = f"{counted_after(1)}:{counted_after(0)}"
        self.wfile.write(b"\x01\x00")
        destination = f"{counted_after(4)}:{int.from_bytes(self.rfile.read(2))}"
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        return destination, login
