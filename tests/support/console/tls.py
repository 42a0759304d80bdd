"""nginx with TLS, set up as the manual says."""

import base64
import hashlib
import re
import socket
import subprocess
from contextlib import contextmanager

import trustme
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from access.web import free_port
from harness import wait_until
from peers import ROOT, installed

NAME = "lab.example"
CERTIFICATE = trustme.CA().issue_cert(NAME)
CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate both.pem;
        ssl_certificate_key both.pem;
        {location}
    }}
}}
"""


def chromium_arguments() -> list[str]:
    """The browser finds only `NAME`, on loopback, and trusts its certificate."""
    key = x509.load_pem_x509_certificate(CERTIFICATE.cert_chain_pems[0].bytes()).public_key()
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest()
    return [
        "--disable-quic",
        "--no-proxy-server",
        f"--host-resolver-rules=MAP {NAME} 127.0.0.1, MAP * ~NOTFOUND",
        f"--ignore-certificate-errors-spki-list={base64.b64encode(digest).decode()}",
    ]


@contextmanager
def tls_before(fleet, path: str):
    """Yields the fleet's public URL, which ends with `path`."""
    folder, port = fleet.folder / "nginx", free_port()
    folder.mkdir()
    CERTIFICATE.private_key_and_cert_chain_pem.write_to_path(folder / "both.pem")
    [block] = re.findall(r"```nginx\n(location / .*?)```", (ROOT / "docs" / "remote.md").read_text(), re.S)
    location = block.replace("location /", f"location {path}/")
    location = location.replace("http://127.0.0.1:8000", fleet.status()["url"] + ("/" if path else ""))
    (folder / "nginx.conf").write_text(CONFIG.format(port=port, location=location))

    def is_listening():
        assert nginx.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [installed("nginx") / "nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(command) as nginx:
        try:
            wait_until(is_listening, "nginx listens")
            yield f"https://{NAME}:{port}{path}"
        finally:
            nginx.kill()
