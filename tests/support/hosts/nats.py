"""Just enough of a NATS client to ask a hub's server what a host's credential allows."""

import base64
import binascii
import hmac
import json
import socket
import ssl
from contextlib import AbstractContextManager, suppress

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from harness import PATIENCE

USER_PREFIX = 20 << 3


class Client(AbstractContextManager):
    def __init__(self, port: int, context: ssl.SSLContext, secret: str | None) -> None:
        plain = socket.create_connection(("127.0.0.1", port), PATIENCE)
        info = json.loads(plain.recv(4096).removeprefix(b"INFO "))
        assert info["tls_required"]
        self.socket = context.wrap_socket(plain, server_hostname="fleet-hub")
        self.lines = self.socket.makefile()
        hello = {"verbose": False} | (credential(secret, info["nonce"]) if secret else {})
        self.socket.sendall(f"CONNECT {json.dumps(hello)}\r\n".encode())

    def __exit__(self, *_: object) -> None:
        self.lines.close()
        self.socket.close()

    def ask(self, commands: str) -> str:
        """Gives the server's complaint, or else `PONG`."""
        with suppress(OSError):
            self.socket.sendall(f"{commands}PING\r\n".encode())
        complaint = ""
        for line in map(str.strip, self.lines):
            if line == "PONG":
                break
            if line.startswith("-ERR"):
                complaint = line
        return complaint or "PONG"

    def await_end(self) -> None:
        with suppress(ConnectionError, ssl.SSLError):
            while self.socket.recv(4096):
                pass


def credential(secret: str, nonce: str) -> dict:
    key = Ed25519PrivateKey.from_private_bytes(hmac.digest(secret.encode(), b"derive\0nkey", "sha256"))
    public = bytes([USER_PREFIX]) + key.public_key().public_bytes_raw()
    checked = public + binascii.crc_hqx(public, 0).to_bytes(2, "little")
    signature = base64.urlsafe_b64encode(key.sign(nonce.encode())).decode().rstrip("=")
    return {"nkey": base64.b32encode(checked).decode(), "sig": signature}
