"""TLS: the files, handshakes, client certificates, renewal and stops."""

import os
import ssl
import subprocess

import pytest
from cryptography.hazmat.primitives.serialization import PrivateFormat

from certs import issue
from http1 import Cut
from ws import WebSocket

PKCS8, TRADITIONAL = PrivateFormat.PKCS8, PrivateFormat.TraditionalOpenSSL


def scope_of(site, server, context=None):
    with site.connect(server, context) as connection:
        return connection.get("/").json()


def presented(site, server):
    with site.connect(server) as connection:
        return connection.socket.getpeercert(binary_form=True)


@pytest.mark.parametrize(
    ("kind", "form", "password"),
    [
        ("rsa", TRADITIONAL, None),
        ("rsa", TRADITIONAL, "sésame"),
        ("rsa", PKCS8, "sésame"),
        ("p256", TRADITIONAL, None),
        ("p256", TRADITIONAL, "007"),
        ("p384", PKCS8, None),
        ("ed25519", PKCS8, None),
    ],
)
def test_every_kind_of_key_loads(serve, site, kind, form, password):
    site.renew(kind=kind)
    site.keyfile.write_bytes(site.identity.key_pem(form, password))
    flags = ["--ssl-keyfile-password", password] if password else []
    assert presented(site, serve("basic:app", *site.flags, *flags)) == site.identity.der


@pytest.mark.full
@pytest.mark.parametrize(
    "making",
    [
        "ecparam -genkey -name prime256v1",
        "genrsa -traditional -des3 -passout pass:secret 2048",
        "genrsa -traditional -aes128 -passout pass:secret 2048",
        "genrsa -des3 -passout pass:secret 2048",
    ],
)
def test_keys_and_certificates_from_openssl_load(serve, site, tmp_path, making):
    # With no extensions, OpenSSL 3.0 signs a version 1 certificate.
    steps = f"""
        openssl {making} > key.pem
        openssl req -new -key key.pem -passin pass:secret -subj /CN=localhost -out request
        openssl x509 -req -in request -signkey key.pem -passin pass:secret -out cert.pem
        cp cert.pem ca.pem
    """
    subprocess.run(["sh", "-ec", steps], cwd=tmp_path, check=True)
    server = serve("basic:app", *site.flags, "--ssl-keyfile-password", "secret")
    assert scope_of(site, server)["scheme"] == "https"


def test_a_key_may_come_from_a_pipe(serve, site):
    reader, writer = os.pipe()
    with open(reader, "rb"), open(writer, "wb") as pipe:
        pipe.write(site.keyfile.read_bytes())
        pipe.close()
        flags = ["--ssl-certfile", site.certfile, "--ssl-keyfile", f"/dev/fd/{reader}"]
        server = serve("basic:app", *flags, pass_fds=[reader])
    assert scope_of(site, server)["scheme"] == "https"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_one_file_saved_on_windows_can_hold_the_key_and_a_chain(serve, site, encoding):
    middle = issue("CN=Intermediate", by=site.authority, authority=True)
    leaf = issue(by=middle)
    parts = [leaf.key_pem(TRADITIONAL, "secret"), b"Bag Attributes\n", leaf.pem, middle.pem]
    texts = [part.decode().replace("\n", " \r\n").strip() for part in parts]
    site.certfile.write_bytes(b"".join(text.encode(encoding) for text in texts))
    server = serve("basic:app", "--ssl-certfile", "cert.pem", "--ssl-keyfile-password", "secret")
    assert presented(site, server) == leaf.der


BROKEN = {
    "missing": ("key.pem", lambda _: None, "No such file"),
    "empty": ("cert.pem", lambda _: b"\n", "is empty"),
    "binary": ("cert.pem", lambda own: own.der, "not in PEM format"),
    "truncated key": ("key.pem", lambda own: own.key_pem()[:120], "is damaged"),
    "truncated chain": ("cert.pem", lambda own: own.pem + own.pem[:200], "is damaged"),
    "line missing": ("cert.pem", lambda own: own.pem[:93] + own.pem[158:], "is damaged"),
    "key for a certificate": ("cert.pem", lambda own: own.key_pem(), "holds no certificate"),
    "certificate for a key": ("key.pem", lambda own: own.pem, "holds no private key"),
    "another's key": ("key.pem", lambda _: issue().key_pem(), "does not match"),
    "unsupported key": ("key.pem", lambda _: issue(kind="p521").key_pem(), "P-384"),
    "no password": ("key.pem", lambda own: own.key_pem(password="x"), "--ssl-keyfile-password"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_file_is_named_before_the_app_starts(command, site, tmp_path, case):
    name, content, cause = BROKEN[case]
    (tmp_path / name).unlink()
    if data := content(site.identity):
        (tmp_path / name).write_bytes(data)
    run = command("basic:app", "--port", 0, *site.flags)
    assert (run.status, run.story) == (2, [])
    assert name in run.stderr and cause in run.stderr
    assert "Traceback" not in run.stderr and "panicked" not in run.stderr


@pytest.mark.parametrize("form", [PKCS8, TRADITIONAL])
def test_a_wrong_password_is_reported_and_not_shown(command, site, form):
    site.keyfile.write_bytes(site.identity.key_pem(form, "right"))
    run = command("basic:app", "--port", 0, *site.flags, "--ssl-keyfile-password", "hunter2")
    assert run.status == 2
    assert "the password does not open" in run.stderr and "hunter2" not in run.output


def test_an_expired_certificate_is_served_with_a_warning(serve, site):
    site.renew(days=-1)
    assert "cert.pem" in serve("basic:app", *site.flags).log(r".* expired at \d{4}-")[0]


def test_the_scope_describes_the_session(serve, site):
    server = serve("sockets:app", *site.flags)
    scope = scope_of(site, server)
    assert server.scheme == scope["scheme"] == "https"
    tls = scope["extensions"]["tls"]
    assert (tls["tls_version"], tls["server_cert"]) == (0x0304, site.identity.pem.decode())
    assert tls["cipher_suite"] in (0x1301, 0x1302, 0x1303)
    assert (tls["client_cert_chain"], tls["client_cert_name"]) == ([], None)
    with site.connect(server) as connection:
        WebSocket(connection, "/show")
    assert (server.event("scope")["scheme"], server.event("scope")["extensions"]["tls"]) == (
        "wss",
        tls,
    )


def test_a_cipher_string_narrows_tls_1_2(serve, command, site):
    server = serve("basic:app", *site.flags, "--ssl-ciphers", "ECDHE+AESGCM:!AES256:@STRENGTH")
    context = site.context()
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    tls = scope_of(site, server, context)["extensions"]["tls"]
    assert (tls["tls_version"], tls["cipher_suite"]) == (0x0303, 0xC02B)
    run = command("basic:app", "--port", 0, *site.flags, "--ssl-ciphers", "RC4-MD5")
    assert run.status == 2 and "selects no supported cipher" in run.stderr


@pytest.mark.parametrize(("flags", "chosen"), [([], "h2"), (["--no-http2"], "http/1.1")])
def test_alpn_prefers_http2_when_it_is_on(serve, site, flags, chosen):
    server = serve("basic:app", *site.flags, *flags)
    for offer, answer in ((["http/1.1", "h2"], chosen), (["http/1.0"], "http/1.0"), ([], None)):
        with site.connect(server, site.context(*offer)) as connection:
            assert connection.socket.selected_alpn_protocol() == answer


@pytest.mark.parametrize("required", [False, True])
def test_client_certificates_are_verified_and_shown(serve, site, required):
    flags = ["--ssl-cert-reqs", 1 + required, "--ssl-ca-certs", site.cafile]
    server = serve("basic:app", *site.flags, *flags)
    client = issue(r"CN=Doe\, Jo,O=Example", by=site.authority)
    tls = scope_of(site, server, site.context(client=client))["extensions"]["tls"]
    assert tls["client_cert_chain"][0] == client.pem.decode()
    assert (tls["client_cert_name"], tls["client_cert_error"]) == (r"CN=Doe\, Jo,O=Example", None)

    for stranger in [issue(), issue(by=site.authority, days=-1), *[None] * required]:
        with pytest.raises((OSError, Cut)):
            scope_of(site, server, site.context(client=stranger))
    if not required:
        assert scope_of(site, server)["extensions"]["tls"]["client_cert_chain"] == []


def test_a_stalled_or_plain_handshake_is_dropped(serve, site):
    server = serve("basic:app", *site.flags, "--timeout-request-head", 1)
    silent, stalled, plain = server.connect(), server.connect(), server.connect().start("/")
    stalled.send(b"\x16\x03\x01")
    assert silent.rest() == stalled.rest() == b""
    assert b"200" not in plain.rest()
    assert server.stop() == 0
    assert "Traceback" not in server.output


def test_a_renewal_is_picked_up_and_a_broken_one_is_not(serve, site):
    server = serve("basic:app", *site.flags)
    first = site.identity
    with site.connect(server) as old:
        site.keyfile.write_bytes(issue().key_pem())
        server.log("Keeping the old TLS certificate.*does not match")
        assert presented(site, server) == first.der

        site.renew()
        server.log("Reloaded the TLS certificate")
        assert presented(site, server) == site.identity.der
        assert old.get("/").json()["extensions"]["tls"]["server_cert"] == first.pem.decode()


def test_every_worker_follows_a_link_that_is_pointed_elsewhere(serve, site, tmp_path):
    def publish(name):
        (tmp_path / name).write_bytes(site.identity.pem + site.identity.key_pem())
        (tmp_path / "next").symlink_to(name)
        (tmp_path / "next").rename(tmp_path / "live.pem")

    publish("1.pem")
    server = serve("basic:app", "--ssl-certfile", "live.pem", "--workers", 2)
    site.renew()
    publish("2.pem")
    server.log("Reloaded the TLS certificate", 2)
    assert presented(site, server) == site.identity.der


def test_a_stop_delivers_everything_and_ends_each_session_cleanly(serve, site):
    server = serve("sockets:app", *site.flags, "--shutdown-timeout", 600)
    server.connect()
    with (
        site.connect(server) as download,
        site.connect(server) as upgraded,
        site.connect(server) as idle,
    ):
        head = download.start("/bytes?20000000").head()
        socket = WebSocket(upgraded)
        server.signal()
        assert socket.closed()[0] == 1012
        assert len(download.body(head).body) == 20_000_000
        assert download.rest() == idle.rest() == b""
    assert server.wait() == 0
