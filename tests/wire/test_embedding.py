"""`Server` inside a program, in the ways that programs drive and subclass uvicorn's."""

import signal
import socket
import sys

import pytest

PRELUDE = """
import asyncio, contextlib, signal, sys, probe, servery
config = servery.Config("basic:app", port=0)
"""
STARTS = ["Mine(config).run()", "asyncio.run(Mine(config).serve())"]


@pytest.fixture
def program(spawn):
    return lambda *parts: spawn(sys.executable, "-c", "\n".join([PRELUDE, *parts]))


def reach(server, event="serving"):
    server.host, server.port = "127.0.0.1", server.event(event)["port"]
    assert server.get("/hello").status == 200


@pytest.mark.parametrize("start", STARTS)
def test_overrides_surround_the_start_and_the_stop(program, start):
    subclass = """
class Mine(servery.Server):
    async def serve(self, sockets=None):
        probe.note("serve")
        await super().serve(sockets)
    async def startup(self, sockets=None):
        await super().startup(sockets=sockets)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.Event().wait(), 0.01)
        probe.note("serving", port=self.servers[0].sockets[0].getsockname()[1])
    async def on_tick(self, counter):
        await probe.gate("tick")
        return await super().on_tick(counter) or counter == 1
    async def shutdown(self, sockets=None):
        probe.note("leaving")
        await super().shutdown(sockets=sockets)
        probe.note("left")
"""
    server = program(subclass, start)
    reach(server)
    server.open("tick")
    assert server.wait() == 0
    assert " ".join(server.story) == "serve startup serving tick tick leaving shutdown left"


def test_a_signal_reaches_the_overrides(program):
    server = program("""
class Mine(servery.Server):
    def handle_exit(self, sig, frame):
        probe.note("signal")
        super().handle_exit(sig, frame)
    async def shutdown(self, sockets=None):
        await super().shutdown()
        probe.note("left")
Mine(config).run()
""")
    assert server.listening().stop() == 0
    assert (sorted(server.story[1:3]), server.story[3:]) == (["shutdown", "signal"], ["left"])


@pytest.mark.parametrize("start", STARTS)
def test_an_override_that_fails_still_gets_a_shutdown(program, start):
    subclass = """
class Mine(servery.Server):
    async def startup(self, sockets=None):
        await super().startup()
        raise KeyError("no browser")
"""
    server = program(subclass, start)
    assert server.wait() == 1
    assert server.story == ["startup", "shutdown"]
    assert "no browser" in server.stderr


def test_the_steps_can_be_called_one_by_one(program):
    server = program("""
async def main():
    server = servery.Server(config)
    assert not config.loaded
    config.load()
    assert config.loaded
    server.lifespan = config.lifespan_class(config)
    await server.startup(sockets=[config.bind_socket()])
    probe.note("serving", port=server.port)
    with server.capture_signals():
        probe.note("captured")
        await server.main_loop()
    await server.shutdown()
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    probe.note("left")
with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
    runner.run(main())
""")
    reach(server)
    server.event("captured")
    assert server.stop() == 0
    assert server.story[-2:] == ["shutdown", "left"]


@pytest.mark.parametrize("step", ["serve", "startup"])
@pytest.mark.parametrize(
    ("app", "said"), [("lifespans:startup_fails", "flux capacitor"), ("absent:app", "absent")]
)
def test_a_failed_start_raises(program, step, app, said):
    server = program(f"""
config.app = {app!r}
try:
    asyncio.run(servery.Server(config).{step}())
except servery.ServerError as error:
    print(error.status, error)
""")
    assert server.wait() == 0
    assert server.stdout.startswith("3 ") and said in server.stdout


def test_cancelling_serve_is_a_graceful_stop(program):
    server = program("asyncio.run(servery.Server(config).serve())").listening()
    connection = server.connect().start("/hold?work")
    server.event("work")
    server.signal(signal.SIGINT)
    server.log("Shutting down")
    server.open("work")
    assert connection.response().status == 200
    server.wait()
    assert server.story[-1] == "shutdown"


def test_a_program_that_overrides_capture_signals_keeps_its_handlers(program):
    server = program("""
class Mine(servery.Server):
    def capture_signals(self):
        return contextlib.nullcontext()
signal.signal(signal.SIGTERM, lambda *_: probe.note("mine"))
Mine(config).run()
""")
    server.listening().signal()
    server.event("mine")
    assert server.get("/hello").status == 200


def test_what_is_not_there_names_a_remedy(program):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = program(f"""
config.port = {taken.getsockname()[1]}
for use in lambda: servery.Server(config).server_state, config.setup_event_loop, config.bind_socket:
    try:
        use()
    except (AttributeError, OSError) as error:
        print(error)
""")
        assert server.wait() == 0
    remedies = ["force_exit", "get_loop_factory", "another port"]
    for line, remedy in zip(server.stdout.splitlines(), remedies, strict=True):
        assert remedy in line
