"""A stand-in for ClickHouse's HTTP interface, in front of chDB. It shows what dbmcp sends, not what a server does."""

import base64
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import chdb

_OF_THE_PROTOCOL = ("query", "query_id", "database", "session_", "wait_end", "client_protocol", "send_progress")
_REPORT = (
    b"\r\n__exception__\r\nabcdefgh\r\nCode: 395. DB::Exception: It failed late.\n44 abcdefgh\r\n__exception__\r\n"
)
_OLD_REPORT = b"Code: 395. DB::Exception: It failed late. (version 24.8.1.1)\n"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        given = dict(parse_qsl(urlsplit(self.path).query))
        sql = given.get("query", "") + self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.requests.append((sql, given))
        if self.headers["Authorization"] != f"Basic {base64.b64encode(b'app:secret-91').decode()}":
            return self._answer(403, b"Code: 516. DB::Exception: app: Authentication failed. (AUTHENTICATION_FAILED)")
        settings = self.server.profile + [each for each in given.items() if not each[0].startswith(_OF_THE_PROTOCOL)]
        try:
            with closing(chdb.connect(self.server.folder)) as engine:
                for name, value in settings:
                    engine.query(f"SET {name} = '{value}'")
                body = engine.query(sql, "TabSeparated").bytes()
        except RuntimeError as error:
            return self._answer(500, str(error).encode())
        if self.server.is_old and "fails_late" in sql:
            return self._answer(200, body + _OLD_REPORT)
        if self.server.is_old and sql.startswith("SELECT version()"):
            body = b"24.8.1.1\t" + body.partition(b"\t")[2]
        return self._answer(200, body, breaks_off="fails_late" in sql)

    def _answer(self, status, body, breaks_off=False):
        self.send_response(status)
        self.send_header("Transfer-Encoding", "chunked")
        if status != 200:
            self.send_header("X-ClickHouse-Exception-Code", body.split(b"Code: ")[1].partition(b".")[0].decode())
        self.end_headers()
        for chunk in filter(None, [body, _REPORT if breaks_off else b""]):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.close_connection = breaks_off
        if not breaks_off:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


@contextmanager
def http_interface(folder, *, is_old=False, **profile):
    """`profile` holds the login's own settings."""
    with closing(chdb.connect(str(folder))), ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.folder, server.profile, server.requests = str(folder), list(profile.items()), []
        server.is_old = is_old
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()
