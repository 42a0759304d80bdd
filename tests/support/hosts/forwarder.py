"""A TCP forwarder between hosts and their hub, which can hold either direction up."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

UP, DOWN = "up", "down"


class Forwarder:
    def __init__(self, hub_port: int, address: str = "127.0.0.1") -> None:
        self.hub_port, self.listener = hub_port, socket.create_server((address, 0))
        self.address = f"{address}:{self.listener.getsockname()[1]}"
        self.flows = {UP: threading.Event(), DOWN: threading.Event()}
        self.bytes = {UP: 0, DOWN: 0}
        self.sockets: list[socket.socket] = []
        for flow in self.flows.values():
            flow.set()
        threading.Thread(target=self.serve, daemon=True).start()

    @contextmanager
    def stalled(self, *directions: str) -> Iterator[None]:
        """What is sent meanwhile arrives afterwards, all at once."""
        flows = [self.flows[direction] for direction in directions or self.flows]
        for flow in flows:
            flow.clear()
        try:
            yield
        finally:
            for flow in flows:
                flow.set()

    def reset(self) -> None:
        """Ends every connection. What a stall holds is lost."""
        while self.sockets:
            with suppress(OSError):
                self.sockets.pop().shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.sockets.append(self.listener)
        self.reset()

    def serve(self) -> None:
        with self.listener, suppress(OSError):
            while True:
                host, _ = self.listener.accept()
                threading.Thread(target=self.connect, args=[host], daemon=True).start()

    def connect(self, host: socket.socket) -> None:
        with host, suppress(OSError), socket.create_connection(("127.0.0.1", self.hub_port)) as hub:
            self.sockets += [host, hub]
            down = threading.Thread(target=self.pump, args=[hub, host, DOWN], daemon=True)
            down.start()
            self.pump(host, hub, UP)
            down.join()

    def pump(self, source: socket.socket, sink: socket.socket, direction: str) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self.bytes[direction] += len(data)
                self.flows[direction].wait()
                sink.sendall(data)
        self.flows[direction].wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
