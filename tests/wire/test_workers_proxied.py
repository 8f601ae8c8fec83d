"""Two servers behind a real proxy, set up as docs/deploy.md says, and restarted in turn."""

import re
import shutil
import socket

import pytest

from fleet import APP, Load, deploy, free_port, http1, until
from harness import ROOT

pytestmark = pytest.mark.full

FLAGS = ["--health-path", "/healthz", "--drain-delay", 3, "--no-access-log"]
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    %s
}
"""


def documented(proxy, front, ports):
    text = re.search(f"```{proxy}\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.S)[1]
    for number, port in enumerate(ports, 1):
        text = text.replace(f"10.0.0.{number}:8000", f"127.0.0.1:{port}")
    return re.sub(r"(bind :|listen )80\b", lambda m: f"{m[1].strip(': ')} 127.0.0.1:{front}", text)


def accepts(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize(("proxy", "method"), [("haproxy", "POST"), ("nginx", "GET")])
def test_servers_restart_in_turn_and_no_request_fails(serve, spawn, tmp_path, proxy, method):
    deploy(tmp_path, 1)
    servers = [serve(APP, *FLAGS) for _ in range(2)]
    front = free_port()
    settings = documented(proxy, front, [server.port for server in servers])
    path = tmp_path / "proxy.conf"
    path.write_text(NGINX % settings if proxy == "nginx" else settings)
    options = ["-p", tmp_path, "-e", "stderr", "-c"] if proxy == "nginx" else ["-db", "-f"]
    spawn(shutil.which(proxy) or f"/usr/sbin/{proxy}", *options, path)
    until(lambda: accepts(front))

    clients = [lambda sock, keep=keep: http1(sock, keep, method) for keep in (True, False) * 2]
    with Load(front, clients) as load:
        for version in range(2, 6):
            old = servers.pop(0)
            assert old.stop() == 0
            deploy(tmp_path, version)
            servers.append(serve(APP, *FLAGS, "--port", old.port))
            # The proxy alternates, so the latest answers need never all be the new server's.
            load.until(lambda answers, new=version: any(a["version"] == new for a in answers))
