"""Routes for HTTP/2, trailers and pathsend, and a page for browsers, on top of `sockets`."""

import os
from urllib.parse import unquote

import probe
import sockets
from basic import part, read_body, route, start

app = sockets.app

PAGE = b"""<!doctype html><script type="module">
const seen = {}, next = (target, name) => new Promise(done => target.addEventListener(name, done));
try {
  seen.version = (await (await fetch("/scope")).json()).http_version;
  const upload = await fetch("/echo", {method: "POST", body: "x".repeat(3e6)});
  seen.echoed = (await upload.text()).length;
  const events = new EventSource("/events");
  seen.event = (await next(events, "message")).data;
  events.close();
  const socket = new WebSocket(`wss://${location.host}/echo`), text = "caf\\u00e9 ".repeat(5e4);
  await next(socket, "open");
  socket.send(text);
  seen.message = (await next(socket, "message")).data === text;
  seen.deflate = socket.extensions.startsWith("permessage-deflate");
  socket.close(4000, "done");
  const closed = await next(socket, "close");
  seen.close = [closed.code, closed.wasClean];
} catch (error) {
  seen.error = String(error);
}
await fetch("/report", {method: "POST", body: JSON.stringify(seen)});
</script>"""


async def attempt(send, message):
    try:
        await send(message)
    except Exception as error:
        probe.note("error", text=str(error))
        raise


@route
async def page(_, receive, send):
    await probe.reply(send, PAGE, headers=[(b"content-type", b"text/html")])


@route
async def report(_, receive, send):
    probe.note("report", seen=await read_body(receive))
    await probe.reply(send)


@route
async def events(_, receive, send):
    await read_body(receive)
    await send(start(headers=[(b"content-type", b"text/event-stream")]))
    await send(part(b"data: tick\n\n"))
    probe.note((await receive())["type"])


@route
async def status(code, receive, send):
    await send(
        start(int(code), [(b"connection", b"keep-alive"), (b"transfer-encoding", b"chunked")])
    )
    await send(part(b"body", more=False))


@route
async def claim(length, receive, send):
    """Announces `length`, and sends 8 bytes."""
    await send(start(headers=[(b"content-length", length.encode())]))
    await attempt(send, part(b"1234"))
    await attempt(send, part(b"5678", more=False))


@route
async def trailers(_, receive, send):
    await send(start(headers=[(b"trailer", b"x-sum, x-time")]) | {"trailers": True})
    await send(part(b"body", more=False))
    message = {"type": "http.response.trailers"}
    await send(message | {"headers": [(b"x-sum", b"7")], "more_trailers": True})
    await send(message | {"headers": [(b"x-time", b"1")]})


@route
async def break_off(_, receive, send):
    await send(start())
    await send(part(b"first"))
    await probe.gate("break")
    raise RuntimeError("the handler crashed")


@route
async def noted_bytes(size, receive, send):
    await probe.reply(send, bytes(int(size)))
    probe.note("sent")


@route
async def slow_reader(name, receive, send):
    await probe.gate(name)
    await probe.reply(send, len(await read_body(receive)))


@route
async def file(name, receive, send):
    """Sends a file with pathsend and deletes it at once."""
    path = unquote(name)
    sized = os.path.isfile(path)
    await send(start(headers=[(b"content-length", b"%d" % os.path.getsize(path))] if sized else []))
    await attempt(send, {"type": "http.response.pathsend", "path": path})
    os.unlink(path)
    probe.note("deleted")
