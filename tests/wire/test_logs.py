"""The native sink: what its lines hold, and what a bad reader or a hostile client can do."""

import json
import os
import re
import signal
import socket
import threading

import pytest

from http1 import chunked

APP = "talkative:app"
# Enough to overflow the pipe and both of the sink's buffers.
FLOOD = ["/hello?" + "x" * 30_000] * 400


def ask(server, targets):
    with server.connect() as connection:
        for target in targets:
            assert connection.get(target).status == 200


def events(text):
    return [json.loads(line) for line in text.splitlines()]


def test_access_lines_go_to_stdout_and_messages_to_stderr(serve):
    server = serve(APP)
    server.get("/hello?a=1", headers={"x-forwarded-for": "192.0.2.7:5000"})
    server.get("/say?hi")
    assert server.stop() == 0
    line = r'INFO:     192\.0\.2\.7:5000 - "GET /hello\?a=1 HTTP/1\.1" 200 OK \d+\.\d{3}ms'
    assert re.fullmatch(line, server.stdout.splitlines()[0])
    assert len(server.stdout.splitlines()) == 2
    assert "\nINFO:     the app says hi\n" in server.stderr
    assert "GET" not in server.stderr
    assert "\x1b" not in server.output


def test_json_has_one_event_a_line_with_the_traceback_inside(serve):
    server = serve(APP, "--log-format", "json")
    server.get("/fail?why", headers={"user-agent": 'a "browser"'})
    assert server.stop() == 0
    [access] = events(server.stdout)
    assert access["message"] == "GET /fail?why HTTP/1.1"
    assert (access["status"], access["path"], access["query"]) == (500, "/fail", "why")
    assert (access["pid"], access["user_agent"]) == (server.pid, "a %22browser%22")
    assert access["duration_ms"] > 0
    [error] = [event for event in events(server.stderr) if event["level"] == "ERROR"]
    assert error["detail"].startswith("Traceback")
    assert error["detail"].strip().endswith("ValueError: why")


def test_json_takes_in_loggers_that_have_no_handler(serve):
    server = serve(APP, "--log-format", "json")
    server.get("/grumble")
    server.stop()
    [event] = [event for event in events(server.stderr) if "logger" in event]
    assert (event["logger"], event["level"], event["message"]) == ("shop", "WARNING", "low stock")


def test_a_terminal_gets_colours(serve):
    ours, theirs = os.openpty()
    with open(ours, "rb", buffering=0) as terminal:
        server = serve(APP, stdout=theirs, env={"NO_COLOR": ""})
        os.close(theirs)
        server.get("/hello")
        assert terminal.readline().startswith(b"\x1b[32mINFO\x1b[0m:")
    assert "\x1b" not in server.stderr


@pytest.mark.parametrize(
    ("layout", "line"),
    [
        ("{method} {target} {status} {length} {host} {referer}", r"GET /hello\?a 200 13 here -"),
        (
            "combined",
            r'127\.0\.0\.1 - - \[\d\d/\w{3}/\d{4}(:\d\d){3} \+0000\] "GET /hello\?a HTTP/1\.1"'
            r' 200 13 "-" "curl"',
        ),
    ],
)
def test_formats_and_skipped_paths(serve, layout, line):
    skips = ["--access-log-skip", "/pid", "--access-log-skip", "/assets/*"]
    server = serve(APP, "--access-log-format", layout, "--health-path", "/up", *skips)
    ask(server, ["/pid?a", "/assets/a/b", "/up"])
    server.get("/hello?a", headers={"host": "here", "user-agent": "curl"})
    server.stop()
    assert re.fullmatch(line + "\n", server.stdout)


def test_a_bad_format_is_refused(command):
    result = command(APP, "--access-log-format", "{stauts}")
    assert result.status == 2
    assert "`{stauts}` is not one of" in result.stderr


def test_a_request_that_got_no_response_is_logged(serve):
    server = serve(APP)
    with server.connect() as connection:
        connection.start("/hold?work")
        server.event("work")
    server.log(r'"GET /hold\?work HTTP/1.1" 499 ')


def test_a_refused_upload_is_logged_with_the_status_that_its_client_got(serve):
    server = serve(APP, "--limit-request-body", 4)
    headers = {"transfer-encoding": "chunked"}
    assert server.get("/echo", method="POST", headers=headers, body=chunked(b"12345")).status == 413
    server.log('"POST /echo HTTP/1.1" 413 ')


def test_the_log_never_goes_to_a_descriptor_that_took_stdouts_number(serve):
    server = serve(APP, under=["sh", "-c", 'exec "$@" >&-', "sh"])
    ask(server, ["/hello"] * 3)
    assert os.readlink(f"/proc/{server.pid}/fd/1") == os.devnull


def test_the_level_applies_to_the_server_the_app_and_access(serve):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd = listener.fileno()
        server = serve(APP, "--log-level", "warning", "--fd", fd, pass_fds=[fd], wait=False)
        server.host, server.port = listener.getsockname()
    server.get("/say?hi")
    server.get("/fail?why")
    assert server.stop() == 0
    assert "INFO" not in server.output
    assert "ValueError: why" in server.stderr


def test_client_text_cannot_forge_a_line_or_steer_a_terminal(serve):
    server = serve(APP, "--access-log-format", "{request} {user_agent}")
    hostile = "%0D%0AINFO:%20forged%1B[2J%C2%9B%E2%80%AE%FF"
    server.get(f"/say?{hostile}", headers={"user-agent": "a\tb\u009b\u202e"})
    server.get(f"/fail?{hostile}")
    server.get("/\u009b\u2028")
    server.stop()
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u202e]", server.output)
    assert server.stderr.count("\n  INFO: forged") == 2
    assert "\nINFO: forged" not in server.output


def test_a_stalled_pipe_stalls_nothing_and_every_line_is_accounted_for(serve):
    ours, theirs = os.pipe()
    server = serve(APP, stdout=theirs)
    os.close(theirs)
    ask(server, FLOOD)
    lines = []
    with open(ours) as pipe:
        reader = threading.Thread(target=lambda: lines.extend(pipe))
        reader.start()
        server.log("Dropped")
        assert server.stop() == 0
        reader.join()
    dropped = sum(map(int, re.findall(r"Dropped (\d+) log lines: stdout", server.stderr)))
    assert dropped + len(lines) == len(FLOOD)
    assert all(line.startswith("INFO") and line.endswith("ms\n") for line in lines)


def test_a_pipe_that_is_never_read_does_not_hold_up_the_exit(serve):
    ours, theirs = os.pipe()
    with open(ours), open(theirs):
        server = serve(APP, stdout=theirs)
        ask(server, FLOOD[:10])
        assert server.stop() == 0
    assert "stdout is not being read" in server.stderr


def test_a_closed_pipe_is_reported(serve):
    ours, theirs = os.pipe()
    server = serve(APP, stdout=theirs)
    os.close(ours), os.close(theirs)
    ask(server, ["/hello"] * 20)
    assert server.stop() == 0
    assert sum(map(int, re.findall(r"Dropped (\d+) log lines", server.stderr))) == 20


def test_lines_of_several_workers_stay_whole_and_all_arrive(serve):
    server = serve(APP, "--workers", 2, "--log-format", "json")
    targets = ["/shout?100000", "/hello?" + "x" * 20_000] * 5
    clients = [threading.Thread(target=ask, args=[server, targets]) for _ in range(8)]
    for client in clients:
        client.start()
    for client in clients:
        client.join()
    assert server.stop() == 0
    assert len(events(server.stdout)) == 80
    shouts = [event["message"] for event in events(server.stderr) if event["message"].isdigit()]
    assert [(len(shout), len(set(shout))) for shout in shouts] == [(100_000, 1)] * 40


def test_nothing_is_lost_when_the_exit_is_forced(serve):
    server = serve(APP, "--shutdown-timeout", 0.1, "--cancel-timeout", 0.1, "--lifespan-timeout", 2)
    ask(server, ["/hello"] * 50)
    server.connect().start("/hold-gil?stuck")
    server.event("stuck")
    server.signal(signal.SIGTERM)
    assert server.wait() == 1
    assert server.stdout.count("GET /hello") == 50


def test_a_forked_child_is_heard_and_repeats_nothing(serve):
    server = serve(APP)
    ask(server, ["/hello", "/fork"])
    server.stop()
    assert server.stderr.count("WARNING:  the child speaks\n") == 1
    assert server.stdout.count("GET /hello") == 1


def test_a_request_id_is_in_the_scope_the_response_and_the_log(serve):
    server = serve(APP, "--request-id")
    seen = []
    for given in [[], [], ["from-the-proxy"], ["two words"], ["x" * 201], ["first", "second"]]:
        response = server.get("/", headers=[("x-request-id", value) for value in given])
        in_scope = [value for name, value in response.json()["headers"] if name == "x-request-id"]
        assert in_scope == [response.headers["x-request-id"]]
        server.log(f"ms request_id={in_scope[0]}\n")
        seen += in_scope
    server.get("/fail?why", headers={"x-request-id": "doomed"})
    server.log("Exception in ASGI application request_id=doomed\n")
    assert (seen.pop(), seen.pop(2)) == ("first", "from-the-proxy")
    assert len({value for value in seen if re.fullmatch("[0-9a-f-]{36}", value)}) == 4
    assert "x-request-id" not in serve(APP).get("/", headers={"x-request-id": "a"}).headers
