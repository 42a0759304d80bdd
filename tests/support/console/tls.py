"""nginx with TLS, set up as the manual says."""

import base64
import hashlib
import re
from contextlib import contextmanager

import trustme
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from nginx import running_nginx
from peers import ROOT

NAME = "lab.example"
CERTIFICATE = trustme.CA().issue_cert(NAME)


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
    folder = fleet.folder / "nginx"
    folder.mkdir()
    CERTIFICATE.private_key_and_cert_chain_pem.write_to_path(folder / "both.pem")
    [block] = re.findall(r"```nginx\n(location / .*?)```", (ROOT / "docs" / "remote.md").read_text(), re.S)
    location = block.replace("location /", f"location {path}/")
    location = location.replace("http://127.0.0.1:8000", fleet.status()["url"] + ("/" if path else ""))
    directives = f"ssl_certificate both.pem;\nssl_certificate_key both.pem;\n{location}"
    with running_nginx(folder, directives, "ssl") as port:
        yield f"https://{NAME}:{port}{path}"
