"""Certificates and keys, made afresh for each test."""

import datetime
import ipaddress
import socket
import ssl
from dataclasses import dataclass

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat

from http1 import PATIENCE, Connection

KEYS = {
    "rsa": lambda: rsa.generate_private_key(65537, 2048),
    "p256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "p384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "p521": lambda: ec.generate_private_key(ec.SECP521R1()),
    "ed25519": ed25519.Ed25519PrivateKey.generate,
}


@dataclass
class Identity:
    key: object
    certificate: x509.Certificate

    @property
    def pem(self):
        return self.certificate.public_bytes(Encoding.PEM)

    @property
    def der(self):
        return self.certificate.public_bytes(Encoding.DER)

    def key_pem(self, form=PrivateFormat.PKCS8, password=None):
        encryption = serialization.NoEncryption()
        if password:
            encryption = serialization.BestAvailableEncryption(password.encode())
        return self.key.private_bytes(Encoding.PEM, form, encryption)


def issue(subject="CN=localhost", *, by=None, kind="p256", authority=False, days=1):
    """A certificate for localhost or an authority, self-signed unless `by` is given."""
    key, name = KEYS[kind](), x509.Name.from_rfc4514_string(subject)
    signer = by.key if by else key
    expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days)
    builder = x509.CertificateBuilder(
        by.certificate.subject if by else name,
        name,
        key.public_key(),
        x509.random_serial_number(),
        expiry - datetime.timedelta(30),
        expiry,
    ).add_extension(x509.BasicConstraints(authority, None), critical=True)
    if not authority:
        hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
        builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
    digest = None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    return Identity(key, builder.sign(signer, digest))


class Site:
    """An authority, and a server's certificate from it, in `directory`. `flags` serves them."""

    def __init__(self, directory):
        self.authority = issue("CN=Test authority", authority=True)
        self.cafile, self.certfile = directory / "ca.pem", directory / "cert.pem"
        self.keyfile, self._clientfile = directory / "key.pem", directory / "client.pem"
        self.cafile.write_bytes(self.authority.pem)
        self.flags = ["--ssl-certfile", self.certfile, "--ssl-keyfile", self.keyfile]
        self.renew()

    def renew(self, **options):
        self.identity = issue(**{"by": self.authority, **options})
        self.certfile.write_bytes(self.identity.pem)
        self.keyfile.write_bytes(self.identity.key_pem())

    def context(self, *alpn, client=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.cafile)
        context.set_alpn_protocols(alpn)
        if client:
            self._clientfile.write_bytes(client.pem + client.key_pem())
            context.load_cert_chain(self._clientfile)
        return context

    def connect(self, server, context=None):
        """A verified connection, on which an end without `close_notify` raises."""
        plain = socket.create_connection((server.host, server.port), PATIENCE)
        options = {"server_hostname": "localhost", "suppress_ragged_eofs": False}
        return Connection((context or self.context()).wrap_socket(plain, **options))
