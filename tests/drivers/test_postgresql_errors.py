"""PostgreSQL's errors say where they arose, and a network that misbehaves gets no password and fails no read."""

import socket
import ssl
import struct
import subprocess
import threading
from contextlib import closing, suppress

import pytest

from tests.support.engine import digits
from tests.support.programs import program

pytestmark = pytest.mark.engines("postgresql")

CANCEL, START_TLS = 80877102, 80877103
TOKEN = "token-5e1f"


@pytest.mark.parametrize(
    ("sql", "shown"),
    [
        ("-- notes\nSELECT id,\n  'é'\n  FROM note n x\nORDER BY 1", "LINE 4:   FROM note n x\n" + " " * 22 + "^"),
        ("SELECT id FROM note n x", "LINE 1: SELECT id FROM note n x\n" + " " * 30 + "^"),
        ("SELECT :text, :n\nFROM note WHERE :n = id id", "LINE 2: FROM note WHERE :n = id id\n" + " " * 32 + "^"),
        ("SELECT :n,\n bdy FROM note", "LINE 2:  bdy FROM note\n" + " " * 9 + "^"),
        ("SELECT id\nFROM note WHERE", "LINE 2: FROM note WHERE\n" + " " * 23 + "^"),
    ],
)
def test_an_error_points_into_the_callers_own_text(serve, sql, shown):
    params = {name: value for name, value in {"text": "two\nlines", "n": 12345}.items() if f":{name}" in sql}
    for options in ({}, {"explain": True}):
        answer = serve().fails("sql_error", "run_query", sql=sql, params=params, **options)
        assert answer["message"].endswith(f"\n{shown}")
        assert "describe_table" not in answer["hint"]


def test_an_error_inside_a_function_names_it_with_its_line(engine, session):
    database = engine.shop()
    database.run("CREATE FUNCTION share(n int) RETURNS int LANGUAGE plpgsql AS $$\nBEGIN\n RETURN 1 / n;\nEND $$")
    answer = session("--conn", database.conn).fails("sql_error", "run_query", sql="SELECT share(0)")
    assert answer["message"].endswith("PL/pgSQL function share(integer) line 3 at RETURN")
    assert "describe_table" not in answer["hint"]


def test_under_a_mask_the_place_of_an_error_quotes_nothing(serve):
    sql = "UPDATE customer\nSET email = 'new@example.com', nmae = 1"
    answer = serve("--mode", "readwrite", "--mask", "customer.email").call("run_statement", sql=sql)
    assert "error" in answer
    assert "new@example.com" not in str(answer)


class Listener:
    """Serves each connection to a port of this machine on a thread."""

    def __init__(self, serve, host="127.0.0.1"):
        self._sockets = [socket.create_server((host, 0))]
        self.port = self._sockets[0].getsockname()[1]
        self._serve = serve
        self.in_background(self._accept)

    def in_background(self, work, *arguments):
        def quietly():
            with suppress(OSError, struct.error):
                work(*arguments)

        threading.Thread(target=quietly, daemon=True).start()

    def _accept(self):
        while True:
            self.in_background(self._serve, self, self.kept(self._sockets[0].accept()[0]))

    def kept(self, end):
        self._sockets.append(end)
        return end

    def close(self):
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()


def forward(source, sink):
    try:
        while data := source.recv(65536):
            sink.sendall(data)
    finally:
        sink.close()


@pytest.mark.parametrize("hangs_up", [False, True])
def test_a_read_is_cut_behind_a_proxy_that_passes_no_cancel_on(shop, session, hangs_up):
    def relay(listener, client):
        first = client.recv(65536)
        if struct.unpack_from("!i", first, 4)[0] != CANCEL:
            server = listener.kept(socket.create_connection(("127.0.0.1", shop.engine.port)))
            server.sendall(first)
            listener.in_background(forward, server, client)
            forward(client, server)
        elif hangs_up:
            client.close()

    endless = f"SELECT d0.n FROM {digits(12)} WHERE d0.n >= 0"
    with closing(Listener(relay)) as proxy:
        conn = f"{shop.engine.url(shop.name, proxy.port)}?sslmode=disable"
        server = session("--conn", conn, "--max-rows", "3", "--allow-multi")
        for _ in range(2):
            answer = server.ok("run_query", sql=endless)
            assert (answer["rowCount"], answer["truncated"]) == (3, True)
        assert len(server.ok("run_query", sql=f"{endless}; {endless}")["results"]) == 2


@pytest.mark.parametrize(
    ("host", "options", "has_tls", "is_sent"),
    [
        ("127.0.0.2", "", False, False),
        ("127.0.0.2", "?sslmode=allow", False, False),
        ("127.0.0.2", "?sslmode=disable", False, True),
        ("127.0.0.2", "", True, True),
        ("127.0.0.1", "", False, True),
    ],
)
@pytest.mark.platforms("linux")
def test_no_password_crosses_a_network_in_clear_text(engine, session, tmp_path, host, options, has_tls, is_sent):
    """A scripted server asks as RDS does. The address 127.0.0.2 stands for another machine's."""
    heard = []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if has_tls:
        pem = tmp_path / "server.pem"
        making = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=db"]
        subprocess.run([*making, "-out", pem, "-keyout", pem], check=True, capture_output=True)
        context.load_cert_chain(pem)

    def ask(listener, client):
        if struct.unpack_from("!i", client.recv(4096), 4)[0] == START_TLS:
            client.sendall(b"S" if has_tls else b"N")
            if has_tls:
                client = listener.kept(context.wrap_socket(client, server_side=True))
            client.recv(4096)
        client.sendall(b"R" + struct.pack("!ii", 8, 3))
        heard.append(client.recv(4096))
        client.close()

    with closing(Listener(ask, host)) as listener:
        conn = f"postgresql://app@{host}:{listener.port}/shop{options}"
        answer = session("--conn", conn, "--password-command", f"echo {TOKEN}").fails("unavailable", "db_info")
    assert any(TOKEN.encode() in data for data in heard) == is_sent
    assert ("in clear text" in answer["message"]) != is_sent
