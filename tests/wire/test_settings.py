"""Flags, variables and files, as the running command sees them."""

import socket
import tomllib

import pytest

ENVIRON_APP = """
import os
from probe import reply
AT_IMPORT = dict(os.environ)
async def app(scope, receive, send):
    await reply(send, AT_IMPORT)
"""

LOOP_APP = """
import asyncio
from probe import reply
class Mine(asyncio.SelectorEventLoop):
    pass
async def app(scope, receive, send):
    await reply(send, type(asyncio.get_running_loop()).__module__)
"""


def test_no_arguments_prints_short_help(command):
    finished = command()
    assert finished.status == 0
    assert "Usage: servery" in finished.stdout
    assert len(finished.stdout.splitlines()) < 40


@pytest.mark.parametrize(
    ("arguments", "env", "named"),
    [
        (["basic:app", "--no-such-flag"], {}, "--no-such-flag"),
        (["--port", "0"], {}, "no app"),
        (["basic:app"], {"SERVERY_LIFESPAN_TIMEOUT": "0"}, "SERVERY_LIFESPAN_TIMEOUT"),
        (["basic:app", "--ssl-version", "3"], {}, "--ssl-version"),
        (["basic:app", "--ssl-certfile", __file__], {}, "test_settings.py"),
        (["basic:app", "--ssl-certfile", __file__, "--workers", 2], {}, "test_settings.py"),
    ],
)
def test_bad_settings_exit_2_before_the_app_starts(command, arguments, env, named):
    finished = command(*arguments, env=env)
    assert (finished.status, finished.story) == (2, [])
    assert named in finished.stderr
    assert "Traceback" not in finished.stderr


def test_config_prints_toml_with_sources_and_no_secret(command, tmp_path):
    (tmp_path / "servery.toml").write_text("backlog = 7\nssl_keyfile_password = 'hunter2'")
    printed = command("config", "--port", 1, env={"UVICORN_HOST": "::1"}).stdout
    values = tomllib.loads(printed)
    assert (values["backlog"], values["port"], values["host"]) == (7, 1, "::1")
    for source in ["servery.toml, line 1", "the command line", "UVICORN_HOST", "default"]:
        assert f"# {source}\n" in printed
    assert "hunter2" not in printed


def test_completions_offer_flags_and_their_words(command):
    script = command("completions", "bash").stdout
    assert "--ssl-certfile" in script
    assert "auto on off" in script


def test_a_project_file_can_name_the_app_under_kubernetes(serve, tmp_path):
    project = '[tool.servery]\napp = "basic:app"\nport = 0\nroot-path = "/api"\n'
    (tmp_path / "pyproject.toml").write_text(project, encoding="utf-8-sig", newline="\r\n")
    injected = {"SERVERY_PORT": "tcp://127.0.0.1:80", "SERVERY_SERVICE_HOST": "127.0.0.1"}
    assert serve(env=injected).get("/x").json()["root_path"] == "/api"


@pytest.mark.parametrize("workers", [[], ["--workers", 1]])
def test_an_env_file_reaches_the_app_and_the_settings(serve, tmp_path, workers):
    (tmp_path / "main.py").write_text(ENVIRON_APP)
    text = "export PIN=007\nKEPT=file\nURL='db://${KEPT}'\nSERVERY_HEADERS=x-from: the file\n"
    (tmp_path / ".env").write_text(text, encoding="utf-8-sig", newline="\r\n")
    response = serve("main:app", "--env-file", ".env", *workers, env={"KEPT": "outer"}).get()
    assert response.json().items() >= {"PIN": "007", "KEPT": "outer", "URL": "db://outer"}.items()
    assert response.headers["x-from"] == "the file"


@pytest.mark.parametrize("workers", [[], ["--workers", 2]])
def test_a_flag_for_a_uvicorn_internal_gets_one_notice(serve, workers):
    server = serve("basic:app", "--http", "httptools", *workers)
    assert server.get("/hello").status == 200
    assert server.stop() == 0
    assert server.output.count("--http (from the command line) has no effect") == 1


def test_relative_paths_outlast_an_app_that_changes_directory(serve, tmp_path):
    (tmp_path / "main.py").write_text("import os\nfrom basic import app\nos.chdir('/')")
    (tmp_path / "public").mkdir()
    (tmp_path / "public/a.txt").write_text("found")
    assert serve("main:app", "--static", "/s=public").get("/s/a.txt").text == "found"


def test_default_headers(serve):
    headers = serve("basic:app", env={"UVICORN_HEADERS": "x-a:1 Server:mine"}).get().headers
    assert (headers["x-a"], headers["server"], "date" in headers) == ("1", "mine", True)
    headers = serve("basic:app", "--no-server-header", "--no-date-header").get().headers
    assert not {"server", "date"} & set(headers)


@pytest.mark.parametrize(
    ("flags", "env", "client"),
    [
        ([], {}, "192.0.2.7"),
        (["--no-proxy-headers"], {}, "127.0.0.1"),
        ([], {"FORWARDED_ALLOW_IPS": "10.0.0.0/8"}, "127.0.0.1"),
        ([], {"FORWARDED_ALLOW_IPS": ""}, "127.0.0.1"),
        (["--forwarded-allow-ips", "*"], {"FORWARDED_ALLOW_IPS": "10.0.0.1"}, "192.0.2.7"),
    ],
)
def test_who_may_forward(serve, flags, env, client):
    server = serve("basic:app", *flags, env=env)
    assert server.get(headers=[("x-forwarded-for", "192.0.2.7")]).json()["client"][0] == client


@pytest.mark.parametrize(("flags", "sent"), [([], "/x"), (["--no-prepend-root-path"], "/api/x")])
def test_the_root_path_leads_the_path_once(serve, flags, sent):
    scope = serve("basic:app", "--root-path", "/api", *flags).get(sent).json()
    assert (scope["root_path"], scope["path"], scope["raw_path"]) == ("/api", "/api/x", "/api/x")


def test_ws_none_keeps_handshakes_from_the_app(serve):
    handshake = [("connection", "upgrade"), ("upgrade", "websocket")]
    handshake += [("sec-websocket-version", "13"), ("sec-websocket-key", "A" * 22 + "==")]
    assert serve("basic:app", "--ws", "none").get(headers=handshake).json()["type"] == "http"


def test_a_keep_alive_of_zero_still_answers(serve):
    connection = serve("basic:app", "--timeout-keep-alive", 0).connect()
    assert connection.get("/hello").status == 200
    assert connection.rest() == b""


def test_uvicorns_name_for_the_drain_deadline(serve):
    server = serve("basic:app", "--timeout-graceful-shutdown", 0)
    server.connect().start("/hold?work")
    server.event("work")
    assert server.stop() == 0
    assert server.story == ["startup", "work", "work cancelled", "shutdown"]


def test_an_inherited_socket_from_a_variable(serve):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd = listener.fileno()
        server = serve("basic:app", env={"UVICORN_FD": fd}, pass_fds=[fd])
        assert server.port == listener.getsockname()[1]
        assert server.get("/hello").status == 200


@pytest.mark.parametrize(
    ("loop", "module"),
    [("asyncio", "asyncio"), ("none", "asyncio"), ("main:Mine", "main"), ("auto", "uvloop")],
)
def test_the_loop_that_is_asked_for(serve, tmp_path, loop, module):
    if module == "uvloop":
        pytest.importorskip("uvloop")
    (tmp_path / "main.py").write_text(LOOP_APP)
    assert serve("main:app", "--loop", loop).get().json().split(".")[0] == module


def test_a_loop_that_is_not_installed(serve, tmp_path):
    (tmp_path / "absent").mkdir()
    (tmp_path / "absent/uvloop.py").write_text("raise ImportError('no uvloop here')")
    env = {"SERVERY_LOOP": "uvloop"}
    server = serve("basic:app", wait=False, env=env, cwd=tmp_path / "absent")
    assert server.wait() == 3
    assert "pip install uvloop" in server.stderr


@pytest.mark.parametrize("flag", ["--use-colors", "--no-use-colors"])
def test_colours_are_as_asked_even_in_a_pipe(serve, flag):
    server = serve("basic:app", flag, wait=False)
    server.log("running on")
    assert ("\x1b[" in server.output) == (flag == "--use-colors")
