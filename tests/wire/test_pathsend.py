"""`http.response.pathsend`."""

import os
import random

import pytest

from http2 import Client

EXTENSION = "http.response.pathsend"


@pytest.fixture
def server(serve):
    return serve("streams:app", "--pathsend")


def test_it_is_offered_only_when_asked_for(serve, server):
    assert EXTENSION in server.get().json()["extensions"]
    assert EXTENSION not in serve("streams:app").get().json().get("extensions", {})


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_arrives_whole_though_it_is_deleted_at_once(server, tmp_path, version):
    client = server.connect() if version == 1 else Client(server.connect())
    for size in (0, 10, (9 << 20) + 1):
        content = random.Random(size).randbytes(size)
        (tmp_path / f"é{size}").write_bytes(content)
        assert client.get(f"/file?%C3%A9{size}").body == content


def test_the_path_may_be_absolute_or_relative(server, tmp_path):
    for path in (tmp_path / "data", "data"):
        (tmp_path / "data").write_bytes(b"content")
        assert server.get(f"/file?{path}").body == b"content"
        server.event("deleted", 2 if path == "data" else 1)


def test_head_gives_the_length_alone(server, tmp_path):
    (tmp_path / "data").write_bytes(b"content")
    connection = server.connect()
    assert connection.get("/file?data", method="HEAD").headers["content-length"] == "7"
    assert connection.get("/hello").text == "Hello, world!"


@pytest.mark.parametrize("make", [lambda _: None, os.mkdir, os.mkfifo], ids=["none", "dir", "pipe"])
def test_a_path_that_is_no_file_raises_from_send(server, tmp_path, make):
    make(tmp_path / "thing")
    connection = server.connect().start("/file?thing")
    assert "thing" in server.event("error")["text"]
    assert not connection.rest().endswith(b"\r\n0\r\n\r\n")


def test_a_file_that_shrinks_never_looks_whole(server, tmp_path):
    with open(tmp_path / "data", "wb") as file:
        file.truncate(200 << 20)
        connection = server.connect().start("/file?data")
        assert connection.head().status == 200
        file.truncate(0)
    assert len(connection.rest()) < 200 << 20


def test_a_stop_waits_for_the_file(serve, tmp_path):
    server = serve("streams:app", "--pathsend", "--shutdown-timeout", 60)
    (tmp_path / "data").write_bytes(bytes(30 << 20))
    connection = server.connect().start("/file?data")
    head = connection.head()
    server.signal()
    assert len(connection.body(head).body) == 30 << 20
    assert server.wait() == 0
