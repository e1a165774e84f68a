"""A TCP relay on loopback, which stands for the network between a worker and its server."""

import select
import socket
import threading
from contextlib import suppress


class Wire:
    def __init__(self, ports):
        """`ports` gives those to try, in order, for each new connection."""
        self.is_cut = self.loses_replies = False
        self._ports = ports
        self._door = socket.create_server(("127.0.0.1", 0))
        self._open = set()
        self.url = f"http://127.0.0.1:{self._door.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.is_cut = True
        for each in self._open.copy():
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def restore(self):
        self.cut()
        self.is_cut = self.loses_replies = False

    def close(self):
        self.cut()
        self._door.shutdown(socket.SHUT_RDWR)
        self._door.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=self._door.accept()[:1], daemon=True).start()

    def _relay(self, near):
        self._open.add(near)
        with near:
            for port in () if self.is_cut else self._ports():
                with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)) as far:
                    self._pump(near, far)
                    break
        self._open.remove(near)

    def _pump(self, near, far):
        with suppress(OSError):
            for each in near, far:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                if source is near or not self.loses_replies:
                    (far if source is near else near).sendall(data)


def port_of(server):
    return int(server.url.rpartition(":")[2])
