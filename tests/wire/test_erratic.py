"""Seeded wrong messages and odd paths give an error or a refusal, never a corrupt connection."""

import random
from urllib.parse import unquote

from http1 import Cut


def test_a_response_is_what_send_accepted_or_is_visibly_cut(serve):
    server = serve("erratic:app", "--lifespan", "off", "--no-access-log")
    outcomes = set()
    for seed in range(600):
        with server.connect() as connection:
            try:
                response = connection.get(f"/erratic?{seed}")
            except (Cut, ConnectionResetError):
                outcomes.add("cut")
                continue
            if response.status != 500:
                status, length = connection.get(f"/accepted?{seed}").json()
                wanted = (status, 0 if status in (204, 304) else length)
                assert (response.status, len(response.body)) == wanted, f"seed {seed}"
            outcomes.add(response.status)
    assert outcomes >= {"cut", 200, 204, 500}
    assert server.stop() == 0
    assert "Exception in ASGI application" not in server.output


def test_send_passes_for_a_coroutine_in_tasks_and_threads(serve):
    server = serve("erratic:app", "--lifespan", "off")
    assert server.get("/indirect").json() == ["RuntimeError", True]


def test_each_scope_has_its_own_method_and_path_decoded_as_python_would(serve):
    connection = serve("erratic:app", "--lifespan", "off").connect()
    rng = random.Random(0)
    pieces = ["%", "%2F", "%c3", "%A9", "%e2%82", "%f0%9f", "%00", "%zz", "é", "a", "/", "..", "+"]
    for _ in range(500):
        method = rng.choice(["GET", "POST", "PURGE"])
        path = "/" + "".join(rng.choices(pieces, k=rng.randrange(6)))
        assert connection.get(path, method=method).json() == [method, unquote(path), path]
