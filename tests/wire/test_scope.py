"""What the app is told about a request, directly and behind a proxy."""

import pytest

from http2 import Client


def test_the_scope_of_a_plain_request(serve):
    server = serve("basic:app")
    connection = server.connect()
    headers = [("X-Twice", "1"), ("X-Other", "é"), ("x-twice", "2")]
    scope = connection.get("/a%20b?q=%20&r", method="PATCH", headers=headers).json()

    fields = scope.pop("headers")
    assert [value for name, value in fields if name == "x-twice"] == ["1", "2"]
    assert sorted(name for name, _ in fields) == ["host", "x-other", "x-twice", "x-twice"]
    assert dict(fields)["x-other"].encode("latin-1") == "é".encode()
    assert not {"tls", "http.response.pathsend"} & set(scope.pop("extensions", {}))
    assert scope == {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": "1.1",
        "method": "PATCH",
        "scheme": "http",
        "path": "/a b",
        "raw_path": "/a%20b",
        "query_string": "q=%20&r",
        "root_path": "",
        "client": list(connection.socket.getsockname()),
        "server": ["127.0.0.1", server.port],
        "state": {},
    }


def test_paths_decode_as_unquote_does(serve):
    connection = serve("basic:app").connect()
    for target, path, raw_path in [
        ("/%c0", "/\ufffd", "/%c0"),
        ("/caf%C3%A9", "/café", "/caf%C3%A9"),
        ("/café", "/café", "/café"),
        ("/a%2Fb+c", "/a/b+c", "/a%2Fb+c"),
        ("/%zz%", "/%zz%", "/%zz%"),
        ("//a/../b", "//a/../b", "//a/../b"),
        ("http://localhost/absolute?q", "/absolute", "/absolute"),
    ]:
        scope = connection.get(target).json()
        assert (scope["path"], scope["raw_path"].encode("latin-1")) == (path, raw_path.encode())
    assert connection.get("*", method="OPTIONS").json()["path"] == "*"
    assert connection.get("/").json()["query_string"] == ""


def test_an_app_may_write_to_its_scope(serve):
    connection = serve("exchange:vandal").connect()
    assert connection.get("/same").json() == connection.get("/same").json()


@pytest.mark.parametrize("app", ["vandal", "scribbler", "hoarder"])
def test_no_request_sees_what_another_did_to_its_scope(serve, app):
    client = Client(serve(f"exchange:{app}").connect())
    first, *others = (client.get("/same").json() for _ in range(4))
    assert first["extensions"] == {"http.response.trailers": {}}
    assert others == [first] * 3


def test_protocols_and_clients_that_alternate_each_get_their_own_scope(serve):
    server = serve("basic:app")
    old, new = server.connect(), server.connect()
    client = Client(new)
    for _ in range(30):
        for scope, connection in ((old.get("/").json(), old), (client.get("/").json(), new)):
            assert scope["client"] == list(connection.socket.getsockname())
            assert ("extensions" in scope) == (connection is new)


def test_a_user_in_the_target_is_no_part_of_the_host(serve):
    scope = serve("basic:app").get("http://user:secret@example.test:81/x").json()
    assert scope["headers"] == [["host", "example.test:81"]]


def test_the_root_path_goes_in_front_of_the_path(serve):
    scope = serve("basic:app", "--root-path", "/api").get("/x%20y").json()
    assert [scope["root_path"], scope["path"]] == ["/api", "/api/x y"]
    assert scope["raw_path"] == "/api/x%20y"


def test_a_proxy_may_keep_the_root_path(serve):
    scope = serve("basic:app", "--root-path", "/api", "--no-prepend-root-path").get("/api/x").json()
    assert [scope["root_path"], scope["path"]] == ["/api", "/api/x"]


def forwarded(connection, *lines):
    headers = [("x-forwarded-for", line) for line in lines]
    return connection.get(headers=headers).json()["client"]


def test_loopback_is_believed_about_the_client(serve):
    connection = serve("basic:app").connect()
    peer = list(connection.socket.getsockname())
    for lines, client in [
        (["192.0.2.7"], ["192.0.2.7", 0]),
        (["192.0.2.7:5000"], ["192.0.2.7", 5000]),
        (["[2001:db8::1]:5000"], ["2001:db8::1", 5000]),
        (["2001:db8::1"], ["2001:db8::1", 0]),
        (["198.51.100.1, 192.0.2.7, 127.0.0.1:9"], ["192.0.2.7", 0]),
        (["198.51.100.1", "192.0.2.7", "::1"], ["192.0.2.7", 0]),
        (["::1, 127.0.0.1"], ["::1", 0]),
        ([""], peer),
        ([], peer),
    ]:
        assert forwarded(connection, *lines) == client, lines


def test_loopback_is_believed_about_the_scheme(serve):
    connection = serve("basic:app").connect()
    for values, scheme in [(["https"], "https"), (["https", "http"], "http"), (["ftp"], "http")]:
        headers = [("x-forwarded-proto", value) for value in values]
        assert connection.get(headers=headers).json()["scheme"] == scheme


@pytest.mark.parametrize(
    ("trusted", "client"), [("*", "198.51.100.1"), ("127.0.0.0/8,192.0.2.0/24", "203.0.113.9")]
)
def test_trusted_hops_are_skipped(serve, trusted, client):
    connection = serve("basic:app", "--forwarded-allow-ips", trusted).connect()
    assert forwarded(connection, "198.51.100.1, 203.0.113.9, 192.0.2.7") == [client, 0]


@pytest.mark.parametrize("flag", ["--no-proxy-headers", "--forwarded-allow-ips=192.0.2.1"])
def test_other_peers_are_not_believed(serve, flag):
    headers = {"x-forwarded-for": "192.0.2.7", "x-forwarded-proto": "https"}
    scope = serve("basic:app", flag).get(headers=headers).json()
    assert (scope["client"][0], scope["scheme"]) == ("127.0.0.1", "http")
