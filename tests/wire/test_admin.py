"""--admin: probes, status and metrics, for one process and for workers."""

import json
import signal
import socket
from urllib.parse import quote

import pytest
from websockets.sync.client import connect

from fleet import free_port, until
from http1 import PATIENCE, Connection

APP = "basic:app"
SLOW = """
import probe, basic, servery
probe.block("import")
hooks = servery.Hooks()

@hooks.on_startup
async def warm_up():
    await probe.gate("warm-up")

@hooks.on_shutdown
async def cool_down():
    await probe.gate("cool-down")

async def app(scope, receive, send):
    if scope["type"] != "websocket":
        return await basic.app(scope, receive, send)
    await receive()
    await send({"type": "websocket.accept"})
    await receive()
"""


def get(port, target, **request):
    with Connection(socket.create_connection(("127.0.0.1", port), PATIENCE)) as connection:
        return connection.get(target, **request)


class Admin:
    def __init__(self, server):
        self.port = int(server.log(r"Admin endpoints on http://127\.0\.0\.1:(\d+)")[1])

    def probes(self):
        return get(self.port, "/livez").status, get(self.port, "/readyz").text.strip()

    def __getitem__(self, series):
        lines = get(self.port, "/metrics").text.splitlines()
        values = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return float(values.get(f"servery_{series}", 0))


@pytest.mark.parametrize("mode", [[], ["--workers", 2]], ids=str)
def test_it_is_up_from_before_the_import_until_the_end(serve, tmp_path, mode):
    (tmp_path / "slow.py").write_text(SLOW)
    flags = ["--hooks", "slow:hooks", "--lifespan-timeout", 60, "--admin", 0, *mode]
    server = serve("slow:app", *flags, wait=False)
    admin = Admin(server)
    for gate in ["import", "warm-up"]:
        server.event(gate)
        assert admin.probes() == (200, "starting")
        server.open(gate)
    server.listening()
    until(lambda: admin.probes() == (200, "ok"))
    assert admin['phase{phase="running"}'] == 1
    assert admin['hook_duration_seconds{hook="Hook warm_up",step="startup"}'] > 0
    with connect(server.url.replace("http", "ws"), proxy=None):
        assert (admin["websockets_open"], admin["websockets_total"]) == (1, 1)
    until(lambda: admin["websockets_open"] == 0)
    server.signal()
    server.event("cool-down")
    assert admin.probes() == (200, "stopping")
    server.open("cool-down")
    assert server.wait() == 0


def test_requests_refusals_and_work_in_flight(serve):
    server = serve(APP, "--admin", 0, "--limit-concurrency", 1, "--no-access-log")
    admin = Admin(server)
    for target in ["/hello", "/hello", "/crash"]:
        server.get(target)
        until(lambda: admin["work_in_flight"] == 0)
    server.connect().start("/hold?secret")
    server.event("secret")
    assert server.get("/hello").status == 503
    counts = [admin[f'requests_total{{status="{status}"}}'] for status in (200, 500, 503)]
    assert counts == [2, 1, 1]
    assert admin['request_duration_seconds_bucket{le="+Inf"}'] == 4
    assert admin['refusals_total{reason="limit"}'] == admin["work_in_flight"] == 1
    status = get(admin.port, "/status")
    [worker] = status.json()["workers"]
    assert (worker["pid"], worker["oldest"][0]["work"]) == (server.pid, "GET /hold")
    assert "secret" not in status.text
    assert get(admin.port, "/status", method="POST", body=b"").status == 405
    assert get(admin.port, "/").status == 404


def test_cancellations_are_counted(serve, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW)
    flags = ["--hooks", "slow:hooks", "--shutdown-timeout", 0.1, "--lifespan-timeout", 60]
    server = serve("slow:app", *flags, "--admin", 0, wait=False)
    server.open("import"), server.open("warm-up")
    server.listening().connect().start("/hold?work")
    server.event("work")
    server.signal()
    server.event("cool-down")
    assert Admin(server)["cancellations_total"] == 1


def test_it_answers_while_the_gil_is_held(serve):
    server = serve(APP, "--admin", 0, "--stall-limit", 0.2)
    admin = Admin(server)
    connection = server.connect().start("/hold-gil?stuck")
    until(lambda: server.event("stuck") and admin.probes() == (503, "stalled"))
    assert admin["loop_lag_seconds"] > 0.2
    server.open("stuck")
    assert connection.response().status == 200
    until(lambda: admin.probes() == (200, "ok"))
    assert admin["loop_blocked_seconds_total"] > 0.2


def test_idle_connections_do_not_lock_out_a_probe(serve):
    admin = Admin(serve(APP, "--admin", 0))
    idle = [socket.create_connection(("127.0.0.1", admin.port)) for _ in range(100)]
    assert admin.probes() == (200, "ok")
    for connection in idle:
        connection.close()


def test_totals_cover_all_workers_and_survive_a_roll(serve):
    server = serve(APP, "--admin", 0, "--workers", 2)
    admin = Admin(server)
    for _ in range(20):
        server.get("/hello")
    server.signal(signal.SIGHUP)
    seen = []

    def rolled():
        seen.append(admin['requests_total{status="200"}'])
        workers = len(get(admin.port, "/status").json()["workers"])
        return admin['worker_restarts_total{cause="rolled"}'] == workers == 2

    until(rolled)
    assert set(seen) == {20}
    server.get("/hello")
    assert admin['requests_total{status="200"}'] == 21
    assert admin["workers_ready"] == 2


@pytest.mark.parametrize("mode", [[], ["--workers", 2]], ids=str)
def test_a_taken_port_is_a_clear_failure(command, mode):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = command(APP, "--port", 0, "--admin", taken.getsockname()[1], *mode)
    assert (result.status, result.story) == (3, [])
    assert "for --admin: Address already in use" in result.stderr


@pytest.mark.full
def test_prometheus_scrapes_it(serve, spawn, tmp_path):
    server = serve(APP, "--admin", 0, "--workers", 2)
    for _ in range(7):
        server.get("/hello")
    job = {
        "job_name": "servery",
        "static_configs": [{"targets": [f"127.0.0.1:{Admin(server).port}"]}],
    }
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    port = free_port()
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    spawn("prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}").log("ready to receive")

    def query(expression):
        found = get(port, f"/api/v1/query?query={quote(expression)}").json()["data"]["result"]
        return [float(series["value"][1]) for series in found]

    until(lambda: query("up") == [1])
    assert query('servery_requests_total{status="200"}') == [7]
    [median] = query("histogram_quantile(0.5, servery_request_duration_seconds_bucket)")
    assert median > 0
