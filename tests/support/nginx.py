"""A real nginx, with one server."""

import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from access.web import free_port
from harness import wait_until
from peers import installed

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
        listen 127.0.0.1:{port} {listen_options};
        {directives}
    }}
}}
"""


@contextmanager
def running_nginx(folder: Path, directives: str, listen_options=""):
    """Yields its port."""
    folder.mkdir(exist_ok=True)
    port = free_port()
    config = CONFIG.format(port=port, listen_options=listen_options, directives=directives)
    (folder / "nginx.conf").write_text(config)

    def is_listening():
        assert nginx.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [installed("nginx") / "nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(command) as nginx:
        try:
            wait_until(is_listening, "nginx listens")
            yield port
        finally:
            nginx.kill()
