"""--compress: what is compressed, and that nothing is held back."""

import gzip
import zlib

import pytest

from talkative import PAGE

GZIP = {"accept-encoding": "br, gzip"}


@pytest.fixture
def server(serve, tmp_path):
    (tmp_path / "page.js").write_bytes(PAGE)
    return serve("talkative:app", "--compress", "--static", "/files=.")


def test_text_is_compressed_for_clients_that_accept_it(server):
    for target in ["/page?etag=%22v1%22", "/files/page.js"]:
        response = server.get(target, headers=GZIP)
        assert gzip.decompress(response.body) == PAGE
        assert response.headers["content-encoding"] == "gzip"
        assert response.headers["etag"].startswith('W/"')
        for offer in [{}, {"accept-encoding": "gzip;q=0"}, {"accept-encoding": "*;q=0"}]:
            plain = server.get(target, headers=offer)
            assert (plain.status, plain.body) == (200, PAGE)
            assert plain.headers["vary"] == response.headers["vary"] == "accept-encoding"
    revisit = GZIP | {"if-none-match": response.headers["etag"]}
    assert server.get("/files/page.js", headers=revisit).status == 304


def test_head_varies_as_get_does(server):
    for target, vary in [
        ("/page", "accept-encoding"),
        ("/files/page.js", "accept-encoding"),
        ("/page?content-type=image/png", None),
        ("/hello", None),
    ]:
        for method in "GET", "HEAD":
            assert server.get(target, method=method, headers=GZIP).headers.get("vary") == vary


def test_other_responses_are_left_alone(server, serve):
    for header in ["content-type=image/png", "content-encoding=br", "cache-control=No-Transform"]:
        assert server.get(f"/page?{header}", headers=GZIP).body == PAGE
    assert server.get("/hello", headers=GZIP).body == b"Hello, world!"
    assert server.get("/files/page.js", headers=GZIP | {"range": "bytes=1-"}).body == PAGE[1:]
    head = server.get("/page", method="HEAD", headers=GZIP)
    assert head.headers["content-length"] == str(len(PAGE))
    assert serve("talkative:app").get("/page", headers=GZIP).body == PAGE


def test_an_event_stream_is_not_compressed(server):
    connection = server.connect().start("/feed?Text/Event-Stream;charset=utf-8", headers=GZIP)
    assert "content-encoding" not in connection.head().headers
    assert connection.chunk() == b"data: first\n\n"


def test_any_other_stream_is_flushed_whenever_the_app_pauses(server):
    connection = server.connect().start("/feed?application/x-ndjson", headers=GZIP)
    assert connection.head().headers["content-encoding"] == "gzip"
    inflater, text = zlib.decompressobj(wbits=31), b""
    while text != b"data: first\n\n":
        text += inflater.decompress(connection.chunk())
    server.open("feed")
    assert inflater.decompress(b"".join(iter(connection.chunk, b""))) == b"data: last\n\n"
    assert inflater.eof
