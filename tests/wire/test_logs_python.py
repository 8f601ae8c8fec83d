"""What uvicorn's users do to its loggers keeps working."""

import json
import re
import sys
import textwrap

import pytest

from fleet import until

CONFIG = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "default": {
            "()": "uvicorn.logging.DefaultFormatter",
            "fmt": "<%(name)s> %(levelprefix)s %(message)s",
        },
        "access": {
            "()": "uvicorn.logging.AccessFormatter",
            "fmt": "<%(name)s> %(request_line)s = %(status_code)s",
        },
    },
    "handlers": {
        "default": {"class": "logging.StreamHandler", "formatter": "default"},
        "access": {"class": "logging.StreamHandler", "formatter": "access"},
    },
    "loggers": {
        "uvicorn": {"handlers": ["default"], "level": "INFO"},
        "uvicorn.access": {"handlers": ["access"], "propagate": False},
    },
}
INI = """
[loggers]
keys=root
[handlers]
keys=all
[formatters]
keys=all
[logger_root]
level=INFO
handlers=all
[handler_all]
class=StreamHandler
formatter=all
[formatter_all]
class=uvicorn.logging.DefaultFormatter
format=<%(name)s> %(levelprefix)s %(message)s
"""
PRELUDE = """
import logging, probe, talkative
access, errors = logging.getLogger("uvicorn.access"), logging.getLogger("uvicorn.error")

class Report(logging.Handler):
    def emit(self, record):
        error = record.exc_info and repr(record.exc_info[1])
        customer = talkative.customer.get()
        probe.note(error or record.name, msg=record.msg, args=record.args, customer=customer)

async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        startup()
    await talkative.app(scope, receive, send)

def startup():
    pass
"""


@pytest.fixture
def serve_with(serve, tmp_path):
    """Serves `talkative` from a module that also has the given code."""

    def start(code, *flags, **options):
        (tmp_path / "main.py").write_text(PRELUDE + textwrap.dedent(code))
        return serve("main:app", *flags, **options)

    return start


@pytest.mark.parametrize("mode", [[], ["--workers", 2], ["--reload"]], ids=str)
def test_one_config_gives_each_line_once_in_every_mode(serve, tmp_path, mode):
    (tmp_path / "log.json").write_text(json.dumps(CONFIG))
    server = serve("talkative:app", "--log-config", "log.json", *mode)
    server.get("/say?hi")
    assert server.stop() == 0
    lines = server.output.splitlines()
    assert all(line.startswith("<uvicorn.") for line in lines)
    assert server.output.count("servery running on") == 1
    assert lines.count("<uvicorn.error> INFO:     the app says hi") == 1
    assert lines.count("<uvicorn.access> GET /say?hi HTTP/1.1 = 200 OK") == 1


@pytest.mark.parametrize("name", ["log.JSON", "log.yml", "log.ini"])
def test_files_with_a_bom_and_crlf_work(serve, tmp_path, name):
    text = INI.lstrip() if name == "log.ini" else json.dumps(CONFIG, indent=1)
    (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    server = serve("talkative:app", "--log-config", name)
    server.get("/say?hi")
    server.log("<uvicorn.error> INFO:     the app says hi\n")
    server.log("<uvicorn.access> .*GET /say")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("log.json", "{\n,", "line 2"),
        ("log.yaml", "", "expected a mapping"),
        ("log.json", '{"version": 1, "handlers": {"a": {"class": "no.Such"}}}', "no.Such"),
        ("log.ini", "[loggers]\nkeys=root", "'formatters' is missing"),
    ],
)
def test_a_bad_config_is_named(command, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    result = command("talkative:app", "--log-config", name)
    assert result.status == 2
    assert re.search(f"--log-config .*{name} cannot be used: .*{cause}", result.stderr)
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("when", ["{}", "def startup(): {}"], ids=["import", "startup"])
def test_a_handler_gets_uvicorns_record_in_the_requests_context(serve_with, when):
    server = serve_with(when.format("access.addHandler(Report()); errors.addHandler(Report())"))
    server.get("/visit?ada", headers={"x-forwarded-for": "192.0.2.7:5000"})
    record = server.event("uvicorn.access")
    assert record["msg"] == '%s - "%s %s HTTP/%s" %d'
    assert record["args"] == ["192.0.2.7:5000", "GET", "/visit?ada", "1.1", 200]
    assert record["customer"] == "ada"
    server.get("/fail?why")
    server.event("ValueError('why')")
    assert server.stop() == 0
    messages = [event["msg"] for event in server.events if event["event"] == "uvicorn.error"]
    assert "Application startup complete." in messages
    assert messages[-1] in server.stderr.splitlines()[-1]
    assert server.stdout.count("GET /visit?ada") == 1


def test_a_handler_that_is_added_later_is_noticed(serve_with):
    server = serve_with("""
        from basic import route

        @route
        async def listen(_, receive, send):
            access.addHandler(Report())
            await probe.gate("listening")
    """)
    server.connect().start("/listen")
    server.event("listening")
    until(lambda: server.get("/hello") and "uvicorn.access" in server.story)


def test_log_config_none_leaves_logging_to_the_program(spawn):
    program = """if True:
        import logging, servery
        logging.basicConfig(level="INFO", format="<%(name)s> %(message)s")
        servery.run("talkative:app", port=0, log_config=None)
        logging.info("after")
    """
    server = spawn(sys.executable, "-c", program).listening()
    server.get("/hello")
    assert server.stop() == 0
    assert re.search(r'<uvicorn.access> \S+ - "GET /hello HTTP/1.1" 200\n', server.stderr)
    assert all(line.startswith("<") for line in server.output.splitlines())
    assert server.stderr.endswith("<root> after\n")


def test_a_filter_drops_and_rewrites_lines(serve_with):
    server = serve_with("""
        def censor(record):
            client, method, target, *rest = record.args
            record.args = (client, method, target.replace("secret", "***"), *rest)
            return "/pid" not in record.getMessage()
        access.addFilter(censor)
    """)
    server.get("/pid")
    server.get("/hello?secret")
    server.stop()
    assert re.fullmatch(r'INFO: .* "GET /hello\?\*\*\* HTTP/1.1" 200 OK \S+ms\n', server.stdout)


@pytest.mark.parametrize(
    ("code", "stdout"),
    [
        ("access.disabled = True", ""),
        ("access.setLevel('WARNING')", ""),
        ("access.handlers.clear()", ""),
        ("access.handlers[0].setFormatter(logging.Formatter('%(name)s!'))", "uvicorn.access!\n"),
    ],
)
def test_other_changes_to_the_access_logger(serve_with, code, stdout):
    server = serve_with(code)
    server.get("/hello")
    server.stop()
    assert server.stdout == stdout


def test_errors_outlive_a_config_that_disables_our_loggers(serve_with):
    failing = "import logging.config as c; c.dictConfig({'version': 1})\ndef startup(): 1 / 0"
    server = serve_with(failing, "--lifespan", "on", wait=False)
    assert server.wait() == 3
    assert "ZeroDivisionError" in server.stderr


def test_a_stuck_handler_stalls_no_request(serve_with):
    server = serve_with("access.addFilter(lambda record: probe.block('handler') or True)")
    with server.connect() as connection:
        for _ in range(1000):
            assert connection.get("/hello?" + "x" * 8000).status == 200
    server.open("handler")
    dropped = int(server.log(r"Dropped (\d+) log lines: a Python log handler")[1])
    server.log("GET /hello", 1000 - dropped)


def test_a_failing_filter_is_reported_and_the_log_goes_on(serve_with):
    server = serve_with("access.addFilter(lambda record: 1 / ('pid' not in record.args[2]))")
    server.get("/pid")
    server.get("/hello")
    server.log("(?s)A log filter or handler failed.*ZeroDivisionError")
    server.log("GET /hello")


def test_a_stall_is_reported_while_the_gil_is_held(serve_with):
    server = serve_with("errors.addHandler(Report())", "--stall-warning", 0.1)
    server.connect().start("/hold-gil?stuck")
    server.log("in hold_gil")


@pytest.mark.parametrize("mode", [[], ["--workers", 1]], ids=str)
def test_a_config_may_name_the_projects_own_formatter(serve, tmp_path, mode):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/mine.py").write_text("from logging import Formatter")
    formatters = CONFIG["formatters"] | {"access": {"()": "mine.Formatter", "fmt": "! %(message)s"}}
    (tmp_path / "log.json").write_text(json.dumps(CONFIG | {"formatters": formatters}))
    server = serve("talkative:app", "--app-dir", "src", "--log-config", "log.json", *mode)
    server.get("/hello")
    server.log("! .*GET /hello")


@pytest.mark.parametrize(("flags", "lines"), [([], 0), (["--log-level", "info"], 1)])
def test_a_level_that_is_given_wins_over_the_config(serve, tmp_path, flags, lines):
    quiet = {"uvicorn.access": {"handlers": ["access"], "level": "ERROR", "propagate": False}}
    config = CONFIG | {"loggers": CONFIG["loggers"] | quiet}
    (tmp_path / "log.json").write_text(json.dumps(config))
    server = serve("talkative:app", "--log-config", "log.json", *flags)
    server.get("/hello")
    server.stop()
    assert server.output.count("GET /hello") == lines


def test_changes_between_the_config_and_the_start_last(spawn):
    program = """if True:
        import logging, servery
        server = servery.Server(servery.Config("talkative:app", port=0))
        logging.basicConfig(level="INFO", format="<%(name)s> %(message)s")
        for name in list(logging.root.manager.loggerDict):
            logging.getLogger(name).handlers = []
            logging.getLogger(name).propagate = True
        server.run()
    """
    server = spawn(sys.executable, "-c", program).listening()
    server.get("/hello")
    assert server.stop() == 0
    assert "GET /hello" in server.stderr
    assert all(line.startswith("<uvicorn.") for line in server.output.splitlines())


def test_a_config_that_the_app_makes_leaves_the_log_alone(serve_with):
    code = "import servery; servery.Config(app, log_level='critical')"
    server = serve_with(code, "--log-format", "json")
    server.get("/hello")
    server.stop()
    assert json.loads(server.stdout)["path"] == "/hello"


@pytest.mark.parametrize(("flags", "sent"), [([], "/x"), (["--no-prepend-root-path"], "/api/x")])
def test_access_records_have_the_root_path(serve_with, flags, sent):
    server = serve_with("access.addHandler(Report())", "--root-path", "/api", *flags)
    server.get(sent + "?a")
    assert server.event("uvicorn.access")["args"][2] == "/api/x?a"
    server.log('"GET /api/x[?]a HTTP')


def test_a_scripts_changes_last_in_its_workers(spawn, tmp_path):
    script = """
        import logging, servery
        from basic import app
        logging.getLogger("uvicorn.access").setLevel("WARNING")
        if __name__ == "__main__":
            servery.run("main:app", port=0, reload=True)
    """
    (tmp_path / "main.py").write_text(textwrap.dedent(script))
    server = spawn(sys.executable, "main.py").listening()
    assert server.get("/hello").status == 200
    assert (server.stop(), server.stdout) == (0, "")


def test_a_finalizer_in_the_requests_context_does_not_hold_up_the_server(serve_with):
    options = ["--access-log-skip", "/linger", "--health-path", "/up"]
    server = serve_with("access.addHandler(Report())", *options)
    server.connect().start("/linger")
    server.event("finalizer")
    assert server.get("/up").status == 200
    server.open("finalizer")
