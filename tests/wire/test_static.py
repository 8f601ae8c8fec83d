"""--static: files are served without the app, and only those that are meant to be."""

import email
import json
import os
import random
from pathlib import Path

import pytest

APP = "basic:app"
BIG = random.Random(1).randbytes(3_000_000)


@pytest.fixture
def site(tmp_path):
    site = tmp_path / "site"
    for name, content in {
        "a.css": b"0123456789",
        "caf\u00e9 menu.txt": b"soup",
        "empty": b"",
        "big.bin": BIG,
        "docs/index.html": b"<p>docs",
        "bare/x": b"x",
        ".env": b"secret",
        ".git/config": b"secret",
        "../outside/index.html": b"secret",
    }.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_bytes(content)
    (site / "inner").symlink_to(site / "docs")
    (site / "outer").symlink_to("../outside")
    (site / "leak").mkdir()
    (site / "leak/index.html").symlink_to("../../outside/index.html")
    os.mkfifo(site / "pipe")
    return site


@pytest.fixture
def server(serve, site):
    return serve(APP, "--static", "/files=site")


def test_files_and_folders(server):
    for target, body in {
        "a.css?v=2": b"0123456789",
        "caf%C3%A9%20menu.txt": b"soup",
        "empty": b"",
        "big.bin": BIG,
        "docs/": b"<p>docs",
        "inner/index.html": b"<p>docs",
    }.items():
        response = server.get(f"/files/{target}")
        assert (response.status, response.body) == (200, body)
    head = server.get("/files/a.css", method="HEAD").headers
    assert (head["content-type"], head["content-length"]) == ("text/css; charset=utf-8", "10")
    assert server.get("/files/docs?a=1").headers["location"] == "./docs/?a=1"
    assert server.get("/files").headers["location"] == "./files/"
    assert server.get("/files/a.css", method="POST", body=b"").status == 405
    assert server.get("/filesystem").json()["path"] == "/filesystem"
    server.log('"GET /files/big.bin HTTP/1.1" 200')


def test_a_file_that_is_kept_in_memory_is_never_stale(serve, tmp_path):
    # Only files that have not changed for a while are kept, so these are Python's own.
    first, second = (Path(module.__file__) for module in (json, email))
    (tmp_path / "current").symlink_to(first.parent)
    server = serve(APP, "--static", "/files=current")
    fresh, kept = (server.get("/files/__init__.py") for _ in range(2))
    assert fresh.body == kept.body == first.read_bytes()
    assert fresh.headers | {"date": ""} == kept.headers | {"date": ""}
    for headers, status in [({"range": "bytes=1-"}, 206), ({"if-none-match": "*"}, 304)]:
        assert server.get("/files/__init__.py", headers=headers).status == status

    (tmp_path / "current").unlink()
    assert server.get("/files/__init__.py").status == 404
    (tmp_path / "current").symlink_to(second.parent)
    assert server.get("/files/__init__.py").body == second.read_bytes()


def test_nothing_hidden_or_outside_is_served(server, tmp_path):
    for target in [
        *(".env", "%2eenv", ".git/config", "docs/../.env", "docs%2f..%2f.env"),
        *("../outside/index.html", "%2e%2e/outside/", "..%2foutside/", "..%5coutside/"),
        *(f"{tmp_path}/outside/", "outer/", "outer/index.html", "leak/"),
        *("pipe", "bare/", "missing", "a.css/", "a.css%00", "%ff", "x" * 5000),
    ]:
        response = server.get(f"/files/{target}")
        assert (target, response.status, response.body) == (target, 404, b"Not Found")


def test_ranges_and_caching(server, site):
    def get(**headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        response = server.get("/files/a.css", headers=headers)
        return response.status, response.body

    known = server.get("/files/a.css").headers
    assert get(if_none_match=known["etag"]) == (304, b"")
    assert get(if_modified_since=known["last-modified"]) == (304, b"")
    assert get(range="bytes=2-4") == (206, b"234")
    assert get(range="bytes=-2", if_range=known["etag"]) == (206, b"89")
    assert get(range="bytes=50-")[0] == 416
    assert get(range="bytes=0-1,4-5") == (200, b"0123456789")
    assert get(range="bytes=-50") == get(range="pages=1-2") == (200, b"0123456789")
    assert server.get("/files/empty", headers={"range": "bytes=0-"}).status == 200
    (site / "a.css").write_bytes(b"changed")
    assert get(if_none_match=known["etag"]) == (200, b"changed")
    assert get(range="bytes=-2", if_range=known["etag"]) == (200, b"changed")


def test_a_file_from_before_1970_is_served_without_a_date(server, site):
    os.utime(site / "a.css", (-86400, -86400))
    response = server.get("/files/a.css")
    assert response.body == b"0123456789"
    assert "last-modified" not in response.headers


def test_files_are_served_while_python_cannot_run(server):
    with server.connect() as connection:
        server.connect().start("/hold-gil?stuck")
        server.event("stuck")
        assert connection.get("/files/big.bin").body == BIG


def test_the_root_is_shared_with_the_app_and_the_longest_prefix_wins(serve, site):
    server = serve(APP, "--static", "/=site", "--static", "/docs/=site/bare")
    assert server.get("/a.css").body == b"0123456789"
    offer = {"connection": "Upgrade", "upgrade": "h2c"}
    assert server.get("/a.css", headers=offer).body == b"0123456789"
    assert server.get("/docs/x").body == b"x"
    assert server.get("/hello").body == b"Hello, world!"
    assert server.get("/.env").json()["path"] == "/.env"
    assert server.get("/a.css", method="POST", body=b"").json()["method"] == "POST"


def test_a_deploy_can_swap_the_folders_link(serve, site, tmp_path):
    (tmp_path / "current").symlink_to("site")
    server = serve(APP, "--static", "/files=current")
    assert server.get("/files/inner/").body == b"<p>docs"
    (tmp_path / "next").symlink_to("site/bare")
    (tmp_path / "next").replace(tmp_path / "current")
    assert server.get("/files/x").body == b"x"


def test_a_stop_lets_a_download_finish(serve, site):
    (site / "huge").write_bytes(BIG * 10)
    server = serve(APP, "--static", "/files=site", "--shutdown-timeout", 60)
    connection = server.connect().start("/files/huge")
    response = connection.head()
    server.signal()
    assert connection.body(response).body == BIG * 10
    assert server.wait() == 0
