"""A stand-in for Confluent's Schema Registry on loopback, with the REST routes that clients use."""

import base64
import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

ACCOUNT = "reader:registry-s3cret"


class StandInRegistry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.is_down = False
        self.schemas, self.subjects = [], {}
        self.closed_subjects = set()  # Any new schema is incompatible with theirs.
        self.contexts = {"": self.schemas}
        self.unknown_id = 404, {"error_code": 40403, "message": "Schema not found"}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, path, body, query):
        if path == "/schemas/types":
            return 200, ["AVRO", "JSON", "PROTOBUF"]
        if found := re.fullmatch(r"/schemas/ids/(\d+)(/subjects)?", path):
            return self._by_id(int(found[1]), query.get("subject", ""), bool(found[2]))
        if found := re.fullmatch(r"/compatibility/subjects/([^/]+)/versions/latest", path):
            return 200, {"is_compatible": unquote(found[1]) not in self.closed_subjects}
        if found := re.fullmatch(r"/schemas/guids/([-0-9a-f]+)", path):
            known = [schema for schemas in self.contexts.values() for schema in schemas]
            return next(((200, schema) for schema in known if _guid(schema) == found[1]), self.unknown_id)
        if not (found := re.fullmatch(r"/subjects/([^/]+)(/versions)?(?:/(\d+))?", path)):
            return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
        subject = unquote(found[1])
        schemas = self.contexts.setdefault(_context(subject), [])
        if body and subject in self.closed_subjects:
            return 409, {"error_code": 409, "message": "Schema being registered is incompatible"}
        if body:
            # The registry leaves out the type of an Avro schema.
            schema = {name: item for name, item in body.items() if item not in ("AVRO", [], None)}
            if found[2] and schema not in schemas:
                schemas.append(schema)
            number = schemas.index(schema) + 1 if schema in schemas else None
            if found[2] and number not in self.subjects.setdefault(subject, []):
                self.subjects[subject].append(number)
        if subject not in self.subjects:
            return 404, {"error_code": 40401, "message": "Subject not found"}
        number = number if body else self.subjects[subject][int(found[3]) - 1]
        if number not in self.subjects[subject]:
            return 404, {"error_code": 40403, "message": "Schema not found"}
        schema, version = schemas[number - 1], self.subjects[subject].index(number) + 1
        return 200, schema | {"subject": subject, "version": version, "id": number, "guid": _guid(schema)}

    def _by_id(self, number, subject, lists_subjects):
        """Like Confluent's, it looks for the subject in each context, and else takes the default one."""
        has_it = (name for name in self.contexts if number in self.subjects.get(name + subject, ()))
        context = next(has_it, "")
        if not 0 < number <= len(self.contexts[context]):
            return self.unknown_id
        if lists_subjects:
            return 200, [it for it, ids in self.subjects.items() if number in ids and _context(it) == context]
        return 200, self.contexts[context][number - 1]


def _context(subject):
    return re.match(r"(:\.[^:]+:)?", subject)[0]


def _guid(schema):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(schema)))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        if self.server.is_down:
            status, answer = 503, {"error_code": 50301, "message": "Service unavailable"}
        elif self.headers["Authorization"] != f"Basic {base64.b64encode(ACCOUNT.encode()).decode()}":
            status, answer = 401, {"error_code": 401, "message": "Unauthorized"}
        else:
            address = urlsplit(self.path)
            status, answer = self.server.answer(address.path, body, dict(parse_qsl(address.query)))
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET  # noqa: N815

    def log_message(self, *_):
        pass
