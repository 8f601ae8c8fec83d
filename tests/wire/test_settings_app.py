"""What APP may name, and what the user is told when it names something else."""

import pytest

MAIN = """
import functools
from probe import reply

async def application(scope, receive, send):
    await reply(send, b"hello")

class site:
    app = staticmethod(application)

def returns_coroutine(scope, receive, send):
    return application(scope, receive, send)

def passes_along(*arguments):
    return application(*arguments)

def create(debug=False):
    return application

def broken_factory():
    raise LookupError("no database")

class Asgi2:
    def __init__(self, scope):
        self.scope = scope
    async def __call__(self, receive, send):
        await application(self.scope, receive, send)

def wsgi(environ, start_response):
    start_response("200 OK", [])
    return [b"hello"]

bound = functools.partial(application)
number = 7
"""


@pytest.fixture(autouse=True)
def project(tmp_path):
    (tmp_path / "main.py").write_text(MAIN)
    (tmp_path / "src").mkdir()
    (tmp_path / "src/inner.py").write_text(MAIN)
    (tmp_path / "needs.py").write_text("import json\nimport not_installed\n")
    (tmp_path / "typo.py").write_text("def app(:\n")
    (tmp_path / "quits.py").write_text("import sys\nsys.exit('set DATABASE_URL')\n")


@pytest.mark.parametrize(
    "line",
    [
        "main:site.app",
        "main:returns_coroutine",
        "main:passes_along",
        "main:bound",
        "main:create",
        "main:create --factory",
        "main:Asgi2",
        "main:Asgi2 --interface asgi2",
        "main:wsgi --interface wsgi",
        "inner:application --app-dir src",
    ],
)
def test_it_is_served(serve, line):
    server = serve(*line.split())
    assert server.get().text == "hello"
    assert server.stop() == 0
    assert ("is a factory" in server.output) == (line == "main:create")


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("mian:application", "did you mean main:application?"),
        ("inner:application", "--app-dir src"),
        ("main", "did you mean main:application?"),
        ("main:app", "did you mean main:application?"),
        ("main:site.ap", "did you mean main:site.app?"),
        ("main.application", "as in main:application"),
        ("main.py", "use main:app"),
        ("./src/inner.py:application", "use src.inner:application"),
        ("/srv/my-site/main.py:app", "use --app-dir /srv/my-site main:app"),
        (":app", "module:attribute"),
        ("main:create()", "--factory main:create"),
        ("main:number", "no ASGI app"),
        ("main:wsgi", "--interface wsgi"),
        ("main:application --factory", "leave out --factory"),
        ("main:application --hooks main:hooks", "has no attribute 'hooks'"),
    ],
)
def test_a_wrong_name_gets_advice(serve, line, advice):
    server = serve(*line.split(), wait=False)
    assert server.wait() == 3
    assert advice in server.stderr
    assert "Traceback" not in server.stderr


def test_a_missing_app_dir_is_named(command, tmp_path):
    assert f"{tmp_path}/scr does not exist" in command("inner:app", "--app-dir", "scr").stderr


def test_a_missing_module_says_where_it_looked(serve, tmp_path):
    server = serve("nowhere:app", wait=False)
    assert server.wait() == 3
    assert f" {tmp_path}\n" in server.stderr


@pytest.mark.parametrize(
    ("line", "file", "error"),
    [
        ("needs:app", "needs.py", "No module named 'not_installed'"),
        ("typo:app", "typo.py", "SyntaxError"),
        ("quits:app", "quits.py", "set DATABASE_URL"),
        ("main:broken_factory --factory", "main.py", "LookupError: no database"),
    ],
)
def test_an_error_in_the_app_shows_only_its_frames(serve, tmp_path, line, file, error):
    server = serve(*line.split(), wait=False)
    assert server.wait() == 3
    assert error in server.stderr
    frames = [line.split('"')[1] for line in server.stderr.splitlines() if 'File "' in line]
    assert frames == [str(tmp_path / file)]


def test_wsgi_without_its_adapter(serve, tmp_path):
    (tmp_path / "a2wsgi.py").write_text("raise ImportError")
    server = serve("main:wsgi", "--interface", "wsgi", wait=False)
    assert server.wait() == 3
    assert "pip install a2wsgi" in server.stderr
