"""Real clients, over TLS and in the clear."""

import json
import ssl
import subprocess

import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from http1 import PATIENCE


@pytest.fixture
def server(serve, site):
    return serve("streams:app", *site.flags)


def run(*argv, stdin=b""):
    argv = [str(word) for word in argv]
    return subprocess.run(argv, input=stdin, stdout=subprocess.PIPE, check=True).stdout


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_httpx(server, site, version):
    options = {"verify": site.context(), "http2": version == "2", "trust_env": False}
    with httpx.Client(base_url=server.url, timeout=PATIENCE, **options) as client:
        assert client.get("/").json()["http_version"] == version
        assert client.post("/echo", content=iter([b"a" * 10**6] * 3)).content == b"a" * 3 * 10**6


def test_websockets(server, site):
    url = server.url.replace("https", "wss") + "/echo"
    context = site.context()
    # This client reads in a thread, and can hang before it writes when TLS 1.3 tickets arrive.
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with connect(url, ssl=context, proxy=None, open_timeout=PATIENCE) as socket:
        assert [extension.name for extension in socket.protocol.extensions] == [
            "permessage-deflate"
        ]
        for message in ("héllo", "héllo " * 50_000, "héllo " * 50_000, bytes(range(256)) * 99):
            socket.send(message)
            assert socket.recv(PATIENCE) == message
        assert socket.ping().wait(PATIENCE)
        server.signal()
        with pytest.raises(ConnectionClosed) as closed:
            socket.recv(PATIENCE)
    assert closed.value.rcvd.code == 1012
    assert server.wait() == 0


@pytest.mark.full
def test_curl(serve, server, site):
    plain, body = serve("basic:app"), bytes(range(256)) * 10_000
    curl = ["curl", "-q", "-sSf", "--noproxy", "*", "--cacert", site.cafile]
    for url, flag, version in [
        (server.url, "--http2", "2"),
        (server.url, "--http1.1", "1.1"),
        (server.url, "--http1.0", "1.0"),
        (plain.url, "--http2-prior-knowledge", "2"),
        (plain.url, "--http2", "1.1"),
    ]:
        assert json.loads(run(*curl, flag, url))["http_version"] == version
        assert run(*curl, flag, "--data-binary", "@-", f"{url}/echo", stdin=body) == body


@pytest.mark.full
def test_nghttp(server):
    assert run("nghttp", "--multiply=50", f"{server.url}/bytes?100000") == b"x" * 5_000_000
    assert b"x-sum: 7" in run("nghttp", "-v", "-H", "te: trailers", f"{server.url}/trailers")


@pytest.mark.full
def test_chromium(server, spawn, tmp_path):
    spawn(
        "chromium",
        *["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"],
        *[f"--user-data-dir={tmp_path}/profile", "--ignore-certificate-errors"],
        # The browser may reach the server and nothing else.
        *["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        *["--disable-background-networking", "--remote-debugging-port=0"],
        f"{server.url}/page",
    )
    assert json.loads(server.event("report")["seen"]) == {
        "version": "2",
        "echoed": 3_000_000,
        "event": "tick",
        "message": True,
        "deflate": True,
        "close": [4000, True],
    }
    server.event("http.disconnect")
    assert server.stop() == 0


@pytest.mark.full
def test_curl_gets_an_answer_that_comes_before_its_http2_upload_ends(serve):
    server = serve("streams:app", "--limit-request-body", 1000)
    curl = ["curl", "-sS", "--noproxy", "*", "--http2-prior-knowledge", "-w", "%{http_code}"]
    sent = run(*curl, "--data-binary", "@-", server.url + "/echo", stdin=bytes(5 << 20))
    assert sent.endswith(b"413")
