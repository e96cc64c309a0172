"""An OIDC provider's token endpoint on loopback, which signs real JSON Web Tokens."""

import base64
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

CLIENT_ID, CLIENT_SECRET = "thalweg", "cl1ent~s3cret"
AUDIENCE, ISSUER = "kafka", "test-provider"


def _encoded(data):
    data = json.dumps(data).encode() if isinstance(data, dict) else data
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class TokenEndpoint(ThreadingHTTPServer):
    def __init__(self, certificates=None):
        """With the folder of `make_certificates`, it speaks TLS."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http{'s' if certificates else ''}://127.0.0.1:{self.server_port}/token"
        if certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificates / "broker.pem", certificates / "broker.key")
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.life, self.issued = 60, []
        self.fault = None  # a status and a body to answer with
        self._key = rsa.generate_private_key(65537, 2048)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def key_set(self):
        modulus = _encoded(self._key.public_key().public_numbers().n.to_bytes(256))
        return json.dumps({"keys": [{"kty": "RSA", "kid": "k", "alg": "RS256", "n": modulus, "e": "AQAB"}]})

    def answer(self, account, form):
        if unquote(account) != f"{CLIENT_ID}:{CLIENT_SECRET}" or form["grant_type"] != "client_credentials":
            return 401, json.dumps({"error": "invalid_client", "error_description": f"{account} is wrong"})
        now = int(time.time())
        claims = {"sub": CLIENT_ID, "iss": ISSUER, "aud": form.get("audience", AUDIENCE), "iat": now}
        claims |= {"exp": now + self.life + 1, "scope": form.get("scope", "any")}
        signed = f"{_encoded({'alg': 'RS256', 'kid': 'k'})}.{_encoded(claims)}"
        signature = self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        self.issued.append(token := f"{signed}.{_encoded(signature)}")
        return 200, json.dumps({"access_token": token, "token_type": "Bearer", "expires_in": self.life})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        account = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        status, body = self.server.fault or self.server.answer(account, form)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
