from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbmcp.errors import DbmcpError, Refused
from dbmcp.settings.modes import Mode
from dbmcp.sources.registry import driver_for, target_for


def driver(text):
    return driver_for(target_for(text), trusted=True)


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://app:p%40ss%3B@db:5433/sales",
        "POSTGRES://app:p@ss;@db:5433/sales\r\n",
        'export DATABASE_URL="postgres://app:p%40ss%3B@db:5433/sales"',
        "'postgresql+psycopg2://app:p%40ss;@db:5433/sales'",
        "jdbc:postgresql://db:5433/sales?user=app&password=p%40ss%3B&prepareThreshold=0",
        "connect_timeout=5 host=db port=5433 dbname=sales user=app password='p@ss;'",
        "Host=db;Port=5433;Database=sales;Username=app;Password='p@ss;'",
        "DriverID=PG;Server=db;Port=5433;Database=sales;User_Name=app;Password={p@ss;};Pooled=True",
        "host=db port=5433 dbname=sales user=app password='p@ss;'",
        '\ufeff driverid = pg ; SERVER=db;Port=5433;Database=sales;User_Name=app;Password="p@ss;"; ',
    ],
)
def test_every_form_says_the_same(text):
    found = driver(text)
    target = found.target
    assert (found.id, target.host, target.port, target.database) == ("PG", "db", 5433, "sales")
    assert (target.user, target.password) == ("app", "p@ss;")


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("app.db", "app.db"),
        ("~nobody-here/app.db", "~nobody-here/app.db"),
        ("sqlite:///app.db", "app.db"),
        ("sqlite:////a b/é.db", "/a b/é.db"),
        (r"C:\data\app.db", r"C:\data\app.db"),
        ("DriverID=SQLite;Database=app.db", "app.db"),
        ("backups/me@work.db", "backups/me@work.db"),
        ("file:/dir/app.db", "/dir/app.db"),
        ("FILE:///a%20b/app.db?mode=ro", "/a b/app.db"),
        ("file://localhost/dir/app.db", "/dir/app.db"),
        ("file://server/share/app.db", "//server/share/app.db"),
        ("file:./dev.db?connection_limit=1", "dev.db"),
        ("sqlite:app.db", "app.db"),
        ("jdbc:sqlite:file:/dir/app.db?mode=ro", "/dir/app.db"),
        ("Data Source=/dir/app.db", "/dir/app.db"),
        ("DataSource=app.sqlite;Pooling=False;", "app.sqlite"),
        (r"Data Source=C:\data\app", r"C:\data\app"),
        ("Filename=file:app.db?mode=ro", "app.db"),
    ],
)
def test_a_file(text, path):
    assert (driver(text).id, driver(text).file) == ("SQLite", Path(path).absolute())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("  ", "empty"),
        ("postgres:/app:hunter22@db", "//"),
        ("postgress://app:hunter22@db", "postgres"),
        ("postgresql://app:hunter22@db:99999/x", "port"),
        ("postgresql://app:hunter22@db/x?sslmod=require", "TLS"),
        ("jdbc:mysql://db/x?password=hunter22&trustCertificateKeyStoreUrl=file:a", "TLS"),
        ("DriverID=PG;Password=hun;ter22", "quotes"),
        ("DriverID=PG;Password=hun;ter22=x", "after the password"),
    ],
)
def test_a_string_that_cannot_be_read_names_the_cause(text, cause):
    with pytest.raises(DbmcpError) as raised:
        driver(text)
    assert cause in str(raised.value)
    assert "ter22" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "dsn"),
    [
        ("scott/hunter22@db:1521/svc", "db:1521/svc"),
        ("scott/hunter22@//db/svc as sysdba", "db:1521/svc"),
        ("scott/hunter22@orcl", "orcl"),
        ("scott/hunter22@(DESCRIPTION=(ADDRESS=(HOST=db)))", "(DESCRIPTION=(ADDRESS=(HOST=db)))"),
        ("Data Source=db:1521/svc;User Id=scott;Password=hunter22", "db:1521/svc"),
        ("User Id=scott;Password=hunter22;Data Source=(DESCRIPTION=(HOST=db))", "(DESCRIPTION=(HOST=db))"),
    ],
)
def test_oracles_own_forms(text, dsn):
    found = driver(text)
    assert (found.id, found.target.user, found.target.password) == ("Ora", "scott", "hunter22")
    assert found.addresses[0] == {"dsn": dsn}
    assert "hunter22" not in found.redacted()


@pytest.mark.parametrize("server", [r".\SQLEXPRESS", "tcp:db,1433", "sql.db;Initial Catalog=x", "sql.db;User Id=sa"])
def test_a_data_source_that_is_a_server(server):
    assert driver(f"Data Source={server}").id == "MSSQL"


@pytest.mark.parametrize("text", ["scott/hunter22", "hunter22", "scott/hunter22@prod.db", "sysdba/hunter22@h:x.fdb"])
def test_a_string_that_may_not_be_a_path_is_never_shown(text):
    with pytest.raises(DbmcpError, match="no database file of that name") as raised:
        driver(text).connect(Mode.READONLY, 1000)
    assert "hunter22" not in f"{raised.value} {driver(text).redacted()}"


@pytest.mark.parametrize("login", ["", "app:p%40ss@", "app:a2V5==@"])
@pytest.mark.parametrize("value", ["@acct@", "me@corp", '{"rejectUnauthorized":true}'])
@pytest.mark.parametrize("after", ["", "&w=1"])
def test_an_options_value_survives(login, value, after):
    target = target_for(f"mongodb://{login}db:10255/?ssl=true&appName={value}{after}")
    assert (target.host, target.port, target.option("appname")) == ("db", 10255, value)


def test_repeated_keys_keep_their_order():
    target = target_for("mongodb://db/x?tags=a:1&w=1&Tags=b:2&tags=")
    assert [target.option_values(key) for key in ("tags", "w", "none")] == [["a:1", "b:2", ""], ["1"], []]


_odd = st.text(
    st.sampled_from("@:/#?%;=&{}'\" \\,[]é日a1") | st.characters(codec="utf-8", exclude_characters="\0"), max_size=6
)
PASSWORDS = st.builds("{}Qz7{}Xk9{}".format, _odd, _odd, _odd)
FORMS = [
    "postgresql://app:{}@db/sales",
    "mysql://app:{}@db:3306/sales?charset=utf8",
    "mongodb://app:{}@db/sales",
    "mssql://app:{}@db/sales",
    "oracle://app:{}@db/sales",
    "firebird://app:{}@db/sales",
    "jdbc:postgresql://db/sales?user=app&password={}",
    "host=db user=app password={}",
    "DriverID=PG;Server=db;Password={};Database=sales",
    "app/{}@db:1521/sales",
    "Data Source=db:1521/sales;User Id=app;Password={}",
    "DSN=sales;UID=app;PWD={}",
    "Server=db;Initial Catalog=sales;User Id=app;Password={};",
]


@given(st.sampled_from(FORMS), PASSWORDS)
def test_no_password_survives_redaction_even_unescaped(form, password):
    try:
        shown = driver(form.format(password)).redacted()
    except DbmcpError as error:
        shown = str(error)
    assert "qz7" not in shown.lower()
    assert "xk9" not in shown.lower()


@given(PASSWORDS)
def test_an_escaped_password_is_read_exactly(password):
    escaped = password.replace("\\", "\\\\").replace("'", "\\'")
    for text in (
        f"postgresql://app:{quote(password, safe='')}@db/sales",
        f"host=db password='{escaped}' user=app",
        f"DriverID=PG;Password={{{password.replace('}', '}}')}}};Server=db",
    ):
        assert driver(text).target.password == password


@given(st.text(st.sampled_from("@:/#?%;=&{}'\" \\,[]a1")), st.sampled_from(FORMS))
def test_any_text_is_read_or_gets_a_clear_error(text, form):
    with suppress(DbmcpError):
        assert driver(form[: len(text)] + text).redacted()


@pytest.mark.parametrize(
    ("text", "driver_id"),
    [
        *((f"{scheme}://app@db/sales", "PG") for scheme in ("postgis", "pgsql", "psql", "pdo-pgsql", "timescale")),
        *((f"{scheme}://app@db/sales", "MySQL") for scheme in ("mysqlgis", "mysql-connector", "pdo_mysql")),
        ("jdbc:postgresql_postGIS://db/sales?user=app", "PG"),
        ("r2dbc:pool:postgresql://app@db/sales", "PG"),
        ("pgsql:host=db;dbname=sales;user=app", "PG"),
        ("mysql:host=db;dbname=sales;user=app;charset=utf8mb4", "MySQL"),
        ("sqlsrv:Server=db,1433;Database=sales;UID=app", "MSSQL"),
        ("jdbc:jtds:sqlserver://db/sales;user=app", "MSSQL"),
        ("oracle-enhanced://app@db/sales", "Ora"),
    ],
)
def test_a_frameworks_scheme(text, driver_id):
    found = driver(text)
    assert (found.id, found.target.host, found.target.database, found.target.user) == (driver_id, "db", "sales", "app")


@pytest.mark.parametrize(
    ("text", "package"),
    [
        ("databricks://token:a@db/?http_path=b", "databricks-sqlalchemy"),
        ("redshift+psycopg2://app@db/sales?sslmode=require", "sqlalchemy-redshift"),
        ("libsql://db?authToken=hunter22", "sqlalchemy-libsql"),
        ("sqlite+libsql://db", "sqlalchemy-libsql"),
    ],
)
def test_a_missing_dialect_names_its_package(text, package, monkeypatch):
    monkeypatch.setattr("dbmcp.drivers.generic.entry_points", lambda **_: [])
    with pytest.raises(DbmcpError, match=f"pip install {package}"):
        driver_for(target_for(text), trusted=False)


_LINES = "Port=5433\r\nDatabase=sales\r\nUser_Name=app\r\nPassword=p;w=1\r\nPGAdvanced=sslmode=require;keepalives=1\r\n"


@pytest.mark.parametrize(
    "text",
    [
        f"{_LINES}DriverID=PG",
        f"[Sales]\nDriverID=PG\n\n{_LINES}",
        f"[FDConnectionDefs.ini]\nEncoding=UTF8\n\n[Sales]\n; Port=1\nDriverID = PG\r\n{_LINES}",
        'Port=5433;Database=sales;\nUser_Name=app;Password="p;w=1";\nsslmode=require;keepalives=1;\nDriverID=PG',
    ],
)
def test_firedac_parameters_on_lines_of_their_own(text):
    target = driver(text).target
    assert (target.port, target.database, target.user, target.password) == (5433, "sales", "app", "p;w=1")
    assert target.options == {"sslmode": "require", "keepalives": "1"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ConnectionDef=Sales", "paste that section"),
        ("ConnectionDef=Sales\nPassword=hunter22", "paste that section"),
        ("[A]\nDriverID=PG\n[B]\nDriverID=FB\nPassword=hunter22", "2 connection definitions"),
        ("DriverID=PG\nPassword=\nhunter22", "Parameter 3"),
        ("DriverID=PG,Server=db,Password=hunter22", "runs into"),
        ("DriverID=PG Password=hunter22", "runs into"),
    ],
)
def test_firedac_parameters_that_name_no_one_connection(text, cause):
    with pytest.raises(DbmcpError, match=cause) as raised:
        driver(text)
    assert "hunter22" not in str(raised.value)


@pytest.mark.parametrize(
    "text",
    [
        "DriverID=MySQL;Server=db;Compress=True;TinyIntFormat=Integer;ResultMode=Store;MetaDefCatalog=x",
        "DriverID=MSSQL;Server=db;VariantFormat=String;MetaCaseIns=True",
        "DriverID=Ora;Database=db/x;BooleanFormat=Integer;ReadTimeout=5",
        "DriverID=FB;Server=db;Database=x;CreateDatabase=No;Pooled=True",
        "DriverID=SQLite;Database=a.db;GUIDFormat=Binary",
        "mysql://db/x?parseTime=true&loc=UTC",
        "postgresql://db/x?connection_limit=1",
        "jdbc:postgresql://db/x?reWriteBatchedInserts=true",
    ],
)
def test_a_model_may_give_what_conn_ignores(text):
    assert driver(text).id == driver_for(target_for(text), trusted=False).id


@pytest.mark.parametrize(
    "text",
    [
        "jdbc:postgresql://db/x?passfile=/a",
        "jdbc:postgresql://db/x?sslfactory=a",
        "jdbc:mysql://db/x?init_command=DO+1",
        "jdbc:duckdb:a.duckdb?temp_directory=/a",
        "DriverID=PG;Server=db;MonitorBy=Remote;PGAdvanced=service=a",
    ],
)
def test_a_model_may_still_give_no_option_that_has_an_effect_and_is_not_safe(text):
    with pytest.raises(Refused):
        driver_for(target_for(text), trusted=False)


@pytest.mark.engines("postgresql")
def test_connect_takes_what_an_application_holds(shop, session):
    target = target_for(shop.conn)
    parameters = [
        f"DriverID=PG;Server={target.host};Port={target.port};Database={target.database}",
        f"User_Name={target.user};Password={target.password}",
        "MetaDefSchema=public;ExtendedMetadata=True;OidAsBlob=Yes;MonitorBy=Remote",
    ]
    pairs, server = ";".join(parameters), session()
    for text in (pairs, pairs.replace(";", "\r\n"), shop.conn.replace("postgresql", "postgis", 1)):
        server.ok("connect", connection_string=text)
        assert server.rows("SELECT count(*) FROM note") == [[5]]


@pytest.mark.engines("postgresql")
def test_connect_takes_a_schema_as_prisma_writes_it_and_no_other_setting(shop, session):
    server = session()
    server.ok("connect", connection_string=f"{shop.conn}?schema=sales,%20public&connection_limit=5")
    assert server.rows("SHOW search_path") == [["sales, public"]]
    server.fails("refused", "connect", connection_string=f"{shop.conn}?options=-c%20work_mem%3D77MB")
