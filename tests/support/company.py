"""A company's certificate authority and its web proxy, on loopback."""

import socket
import ssl
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from select import select
from socketserver import StreamRequestHandler, ThreadingTCPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from fedtally.deploy.processes import LOOPBACK


def _issue(name, issuer=None, host=None, days=30):
    """Return a certificate and its key: a server's if it has a host, and otherwise a CA's."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    issuer_name, signer = (issuer[0].subject, issuer[1]) if issuer else (subject, key)
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(days=60),
        now + timedelta(days=days),
    ).add_extension(x509.BasicConstraints(ca=host is None, path_length=None), critical=True)
    if host:
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False)
    return builder.sign(signer, hashes.SHA256()), key


class CompanyCa:
    """A root, and the intermediate authority under it that issues servers' certificates."""

    def __init__(self, folder, name="Company"):
        folder.mkdir(parents=True)
        self.folder = folder
        root = _issue(f"{name} Root")
        self._intermediate = _issue(f"{name} Issuing CA", root)
        self.root = folder / "root.crt"
        self.root.write_bytes(root[0].public_bytes(Encoding.PEM))
        self.root_as_der = root[0].public_bytes(Encoding.DER)

    def issue(self, host, days=30, with_chain=True):
        """Write a server's certificate and key, and return their paths."""
        certificate, key = _issue(host, self._intermediate, host, days)
        chain = [certificate, self._intermediate[0]] if with_chain else [certificate]
        paths = [self.folder / f"{certificate.serial_number}.{kind}" for kind in ("crt", "key")]
        paths[0].write_bytes(b"".join(each.public_bytes(Encoding.PEM) for each in chain))
        paths[1].write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        return paths


class WebProxy(ThreadingTCPServer):
    """A proxy that joins every CONNECT to one port on loopback, whichever host it names."""

    daemon_threads = True

    def __init__(self, target_port):
        super().__init__((LOOPBACK, 0), _Tunnel)
        self.target = (LOOPBACK, target_port)
        self.address = f"{LOOPBACK}:{self.server_address[1]}"
        self.answer = "200 OK"
        self.inspects_with = None
        """The paths of a certificate and its key, with which it opens the TLS that passes."""
        self.page = None
        """A status that it then answers each call with itself."""
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Tunnel(StreamRequestHandler):
    def handle(self):
        proxy, near = self.server, self.connection
        while self.rfile.readline().strip():
            pass
        self.wfile.write(f"HTTP/1.1 {proxy.answer}\r\n\r\n".encode())
        if not proxy.answer.startswith("200"):
            return
        with suppress(OSError):
            far = socket.create_connection(proxy.target)
            if proxy.inspects_with:
                as_server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                as_server.load_cert_chain(*proxy.inspects_with)
                near = as_server.wrap_socket(near, server_side=True)
                as_client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                as_client.check_hostname, as_client.verify_mode = False, ssl.CERT_NONE
                far = as_client.wrap_socket(far)
            with near, far:
                if proxy.page:
                    near.recv(65_536)
                    near.sendall(f"HTTP/1.1 {proxy.page}\r\ncontent-length: 0\r\n\r\n".encode())
                    while near.recv(65_536):
                        pass
                else:
                    _join(near, far)


def _join(near, far):
    """Copy both ways until either side closes. One thread does it, as a TLS socket demands."""
    other = {near: far, far: near}
    while True:
        for source in select([near, far], [], [])[0]:
            source.setblocking(False)
            try:
                piece = source.recv(65_536)
            except ssl.SSLWantReadError:  # it was only TLS's own bookkeeping
                continue
            finally:
                source.setblocking(True)
            if not piece:
                return
            other[source].sendall(piece)
