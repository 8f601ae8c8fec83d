"""`Config`, and uvicorn's keywords for `run()`."""

import datetime
import logging
import os
import ssl
import sys
from pathlib import Path

import pytest

import servery
from basic import app

# What a program that wraps uvicorn passes when its own user has chosen nothing.
UVICORN_DEFAULTS = {
    "host": "127.0.0.1", "port": 8000, "uds": None, "fd": None, "loop": "auto", "http": "auto",
    "ws": "auto", "ws_max_size": 16777216, "ws_max_queue": 32, "ws_ping_interval": 20.0,
    "ws_ping_timeout": 20.0, "ws_per_message_deflate": True, "lifespan": "auto", "env_file": None,
    "log_config": {"version": 1}, "log_level": None, "access_log": True, "use_colors": None,
    "interface": "auto", "reload": False, "reload_dirs": None, "reload_delay": 0.25,
    "reload_includes": None, "reload_excludes": None, "workers": None, "proxy_headers": True,
    "server_header": True, "date_header": True, "forwarded_allow_ips": None, "root_path": "",
    "limit_concurrency": None, "limit_max_requests": None, "limit_max_requests_jitter": 0,
    "limit_connection_max_age": None, "backlog": 2048, "timeout_keep_alive": 5,
    "timeout_notify": 30, "timeout_graceful_shutdown": None, "timeout_lame_duck": 0,
    "timeout_worker_healthcheck": 5, "callback_notify": None, "ssl_keyfile": None,
    "ssl_certfile": None, "ssl_keyfile_password": None, "ssl_version": ssl.PROTOCOL_TLS_SERVER,
    "ssl_cert_reqs": ssl.CERT_NONE, "ssl_ca_certs": None, "ssl_ciphers": None,
    "ssl_context_factory": None, "headers": None, "factory": False, "app_dir": None,
    "h11_max_incomplete_event_size": None, "reset_contextvars": False, "http2": False,
}  # fmt: skip


@pytest.fixture(autouse=True)
def clean_surroundings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("SERVERY_", "WEB_CONCURRENCY", "FORWARDED_ALLOW_IPS")):
            monkeypatch.delenv(name)


def test_create_keeps_what_it_is_given():
    config = servery.Config.create(
        app, lifespan="on", lifespan_timeout=0.5, shutdown_timeout_seconds=12
    )
    assert (config.app, config.lifespan, config.lifespan_timeout) == (app, "on", 0.5)
    assert config.shutdown_timeout == config.shutdown_timeout_seconds == 12.0
    assert servery.Config.create(app).lifespan_timeout == 5.0


@pytest.mark.parametrize(
    ("keyword", "values"),
    [
        ("lifespan", ["maybe", True, None]),
        ("lifespan_timeout", [0, -1, float("nan"), float("inf"), "soon", None, True, [1, 2]]),
        ("shutdown_timeout_seconds", [-0.1, float("nan"), 10**30]),
        ("port", [-1, 65536, 80.5, None, object()]),
        ("host", ["a\0b", "\ud800"]),
        ("headers", [[("x", "a\r\nb: c")], [("no value",)]]),
        ("ssl_context_factory", [print]),
        ("lifespan_timout", [1]),
    ],
)
def test_a_bad_keyword_is_named_at_once(keyword, values):
    for value in values:
        with pytest.raises(ValueError, match=keyword):
            servery.Config.create("not_imported_yet:app", **{keyword: value})


def test_the_app_must_be_callable_or_a_name():
    with pytest.raises(ValueError, match="app must be"):
        servery.Config(None)


def test_all_of_uvicorns_defaults_are_accepted():
    config = servery.Config(app, **UVICORN_DEFAULTS)
    assert (config.timeout_keep_alive, config.log_config) == (5.0, {"version": 1})


@pytest.mark.parametrize(
    ("keyword", "given", "meant"),
    [
        ("log_level", logging.WARNING, "warning"),
        ("log_level", 15, "info"),
        ("log_level", "DEBUG", "debug"),
        ("log_config", None, None),
        ("headers", [("X-A", "1"), (b"x-b", b"c:d")], [("x-a", "1"), ("x-b", "c:d")]),
        ("reload_dirs", Path("/"), ["/"]),
        ("reload_includes", "*.html", ["*.html"]),
        ("forwarded_allow_ips", ["::1", "10.0.0.0/8"], ["::1", "10.0.0.0/8"]),
        ("ws_ping_interval", None, None),
        ("drain_delay", datetime.timedelta(minutes=1), 60.0),
        ("limit_request_body", "16MiB", 16 << 20),
        ("uds_mode", 0o660, 0o660),
        ("static", {"/s": Path("/")}, [("/s", "/")]),
    ],
)
def test_python_values(keyword, given, meant):
    assert getattr(servery.Config(app, **{keyword: given}), keyword) == meant


def test_keywords_stand_where_flags_do(monkeypatch):
    Path("servery.toml").write_text("port = 1\nbacklog = 1\nfd = 1")
    for name, value in {"SERVERY_PORT": "2", "SERVERY_BACKLOG": "2", "UVICORN_FD": "2"}.items():
        monkeypatch.setenv(name, value)
    config = servery.Config(app, port=3)
    assert (config.port, config.backlog, config.fd) == (3, 2, 1)


def test_assignment_is_validated_and_takes_effect():
    config = servery.Config(app, timeout_graceful_shutdown=1)
    config.shutdown_timeout = 2
    config.timeout_graceful_shutdown = 3
    with pytest.raises(ValueError, match="port"):
        config.port = -1
    assert (config.port, config.shutdown_timeout) == (8000, 3)


@pytest.mark.parametrize(
    "call",
    [
        "run(app, port=0, workers=1, headers=HEADERS)",
        "run('__main__:app', port=0, workers=2, headers=HEADERS, log_config=LOGS)",
        "run('script:app', port=0, reload=True, reload_dirs=['elsewhere'], headers=HEADERS)",
    ],
)
def test_a_script_that_imports_servery_as_uvicorn(spawn, tmp_path, call):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/script.py").write_text(f"""
import servery as uvicorn
from basic import app
HEADERS = [("x-a", "1")]
LOGS = {{
    "version": 1,
    "handlers": {{"plain": {{"class": "logging.StreamHandler"}}}},
    "loggers": {{"uvicorn": {{"handlers": ["plain"], "level": "INFO"}}}},
}}
if __name__ == "__main__":
    uvicorn.{call}
""")
    server = spawn(sys.executable, "elsewhere/script.py").listening()
    assert server.get("/hello").headers["x-a"] == "1"
    assert server.stop() == 0


def test_workers_need_an_import_string(spawn):
    script = "import basic, servery; servery.run(basic.app, port=0, workers=2)"
    program = spawn(sys.executable, "-c", script)
    assert program.wait() == 1
    assert "ValueError: with workers or reload, app must be an import string" in program.stderr


def test_one_worker_is_the_callers_process_and_stops_at_its_request_limit(spawn):
    script = "import servery; servery.run('basic:app', port=0, workers=1, limit_max_requests=2)"
    server = spawn(sys.executable, "-c", script).listening()
    assert [server.get("/pid").json() for _ in range(2)] == [server.pid] * 2
    assert server.wait() == 0
    assert server.story == ["startup", "shutdown"]


def test_callback_notify_is_awaited_while_serving(spawn):
    script = """
import basic, probe, servery
async def alive():
    probe.note("alive")
servery.run(basic.app, port=0, callback_notify=alive, timeout_notify=0.01)
"""
    server = spawn(sys.executable, "-c", script)
    server.event("alive", count=2)
    assert server.stop() == 0


def test_a_socket_to_serve_on_need_only_be_bound(spawn):
    script = """
import probe, servery, socket, threading, time
bound = socket.socket()
bound.bind(("127.0.0.1", 0))
server = servery.Server(servery.Config("basic:app"))
threading.Thread(target=server.run, args=[[bound]]).start()
while not server.started:
    time.sleep(0.01)
probe.note("serving", port=server.port)
"""
    server = spawn(sys.executable, "-c", script)
    server.host, server.port = "127.0.0.1", server.event("serving")["port"]
    assert server.get("/hello").status == 200


def test_a_server_can_be_sent_to_another_process(spawn):
    script = """
import multiprocessing, servery
server = servery.Server(servery.Config("basic:app", port=0, headers=[("x-a", "1")]))
multiprocessing.get_context("spawn").Process(target=server.run).start()
"""
    server = spawn(sys.executable, "-c", script).listening()
    assert server.get("/hello").headers["x-a"] == "1"


def test_serve_stops_at_a_worker_limit_and_says_so(spawn):
    script = """
import asyncio, servery
asyncio.run(servery.Server(servery.Config("basic:app", port=0, limit_worker_age=0.01)).serve())
"""
    server = spawn(sys.executable, "-c", script)
    assert server.wait() == 0
    assert "has reached its age limit" in server.stderr


def test_tls_files_are_checked_before_the_import(command, tmp_path):
    (tmp_path / "cert.pem").write_text("no certificate")
    (tmp_path / "main.py").write_text("print('imported')")
    run = command("main:app", "--ssl-certfile", "cert.pem")
    assert (run.status, run.stdout) == (2, "")
    assert "cert.pem" in run.stderr


@pytest.mark.parametrize("keywords", ["", "limit_max_requests=9"])
def test_servers_that_have_ended_keep_no_descriptors(spawn, keywords):
    script = f"""
import asyncio, gc, os, basic, servery
async def serve_briefly():
    server = servery.Server(servery.Config(basic.app, port=0, {keywords}))
    serving = asyncio.create_task(server.serve())
    while not server.started:
        await asyncio.sleep(0.01)
    server.should_exit = True
    await serving
for _ in range(3):
    asyncio.run(serve_briefly())
    gc.collect()
    print(len(os.listdir("/dev/fd")))
"""
    program = spawn(sys.executable, "-c", script)
    assert program.wait() == 0
    assert len(set(program.stdout.split())) == 1
