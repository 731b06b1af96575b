"""A TCP proxy on the link to a worker, and the ways in which one fails."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, cluster, address):
        self.is_silent = False  # it passes nothing, and closes nothing
        self.upstream = address  # for new connections
        self._sockets = set()
        self._listener = cluster.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        cluster.callback(self.drop_connections)
        cluster.callback(self._listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self._accept, daemon=True).start()

    def drop_connections(self):
        """As a restart does."""
        for connection in list(self._sockets):
            _hang_up(connection)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        with suppress(OSError), near, socket.create_connection(self.upstream.split(":")) as far:
            self._sockets |= {near, far}
            back = threading.Thread(target=self._relay, args=(far, near), daemon=True)
            back.start()
            self._relay(near, far)
            back.join()
            self._sockets -= {near, far}

    def _relay(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if not self.is_silent:
                    sink.sendall(data)
        if not self.is_silent:
            _hang_up(sink)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
