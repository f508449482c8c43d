"""Awkward tables, and an object of each kind, in each dialect. Tables are listed after those that they refer to."""

from typing import NamedTuple


class Schema(NamedTuple):
    statements: list[str]
    tables: list[str]
    objects: dict[str, dict[str, str]]  # By kind and name: a piece of the definition.


ODD = '"Odd ""Name"""'
HIDDEN = "CREATE TABLE vault (id INTEGER NOT NULL PRIMARY KEY, secret VARCHAR(20))"

_POSTGRESQL_BASICS = [
    HIDDEN,
    "CREATE TYPE mood AS ENUM ('it''s fine', 'sad')",
    "CREATE SEQUENCE ticket START 100 INCREMENT 5",
    "CREATE TABLE parent (id serial PRIMARY KEY, code text UNIQUE, mood mood DEFAULT 'sad')",
    f"""CREATE TABLE {ODD} ("select" integer PRIMARY KEY, "a b" varchar(10) NOT NULL DEFAULT '50%; x',
        parent_id integer REFERENCES parent ON DELETE CASCADE, n bigint DEFAULT nextval('ticket'), tags text[],
        price numeric(10,2) CONSTRAINT "is positive" CHECK (price > 0))""",
    f"""CREATE UNIQUE INDEX "by lower" ON {ODD} (lower("a b"), price DESC) WHERE price > 1""",
    f"CREATE INDEX by_tags ON {ODD} USING gin (tags)",
    f"COMMENT ON TABLE {ODD} IS 'It''s odd'",
    f"""COMMENT ON COLUMN {ODD}."a b" IS 'Two words'""",
    "CREATE VIEW cheap AS SELECT id, code FROM parent WHERE id < 10",
    "CREATE FUNCTION net_price(integer) RETURNS integer LANGUAGE sql IMMUTABLE AS 'SELECT $1 - 1'",
    "CREATE FUNCTION net_price(a numeric, b numeric) RETURNS numeric LANGUAGE sql AS 'SELECT a / b'",
    "CREATE FUNCTION peek() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM vault'",
    "CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.id := 7; RETURN NEW; END $$",
    "CREATE TRIGGER guard BEFORE INSERT ON vault FOR EACH ROW EXECUTE PROCEDURE stamp()",
]
_POSTGRESQL_OBJECTS = {
    "function": {"net_price": "SELECT a / b", "peek": "FROM vault", "stamp": "NEW.id := 7"},
    "sequence": {"ticket": "INCREMENT BY 5", "parent_id_seq": "CREATE SEQUENCE"},
    "type": {"mood": "'it''s fine', 'sad'"},
    "trigger": {"guard": "BEFORE INSERT"},
}
GENERIC = Schema(_POSTGRESQL_BASICS, ["parent", ODD, "cheap"], _POSTGRESQL_OBJECTS)

OLD_POSTGRESQL = Schema(
    [
        *_POSTGRESQL_BASICS,
        "CREATE EXTENSION citext",
        'CREATE SCHEMA "My Schema"',
        """CREATE DOMAIN "My Schema".percent AS numeric(5,2) DEFAULT 0 NOT NULL CHECK (VALUE <= 100)""",
        'CREATE TYPE pair AS (low "My Schema".percent, moods mood[])',
        "CREATE TYPE span AS RANGE (subtype = float8)",
        "CREATE AGGREGATE product(numeric) (sfunc = numeric_mul, stype = numeric, initcond = '1')",
        """CREATE UNLOGGED TABLE "My Schema".booking (id integer CHECK (net_price(id) > 0), gone integer, mail citext,
            share "My Schema".percent, pairs pair[], during span, name text COLLATE "POSIX", mood mood,
            EXCLUDE USING gist (during WITH &&), UNIQUE (id, name) DEFERRABLE) WITH (fillfactor = 70)""",
        'ALTER TABLE "My Schema".booking DROP gone, ADD CHECK (id < 9) NOT VALID, ENABLE ROW LEVEL SECURITY',
        'ALTER TABLE "My Schema".booking ADD FOREIGN KEY (id) REFERENCES parent NOT VALID',
        'CREATE POLICY "own rows" ON "My Schema".booking FOR UPDATE USING (name = current_user) WITH CHECK (id > 1)',
        'GRANT SELECT, UPDATE (name, id) ON "My Schema".booking TO PUBLIC',
        'CREATE TRIGGER stamp BEFORE INSERT OR UPDATE ON "My Schema".booking FOR EACH ROW EXECUTE PROCEDURE stamp()',
        'ALTER TABLE "My Schema".booking DISABLE TRIGGER stamp',
        "CREATE TABLE heir (extra text) INHERITS (parent)",
        "ALTER TABLE heir ALTER code SET DEFAULT 'h', ALTER code SET NOT NULL, ALTER mood DROP DEFAULT",
        "ALTER VIEW cheap ALTER code SET DEFAULT 'v'",
        "CREATE MATERIALIZED VIEW counted AS SELECT mood, count(*) FROM parent GROUP BY 1",
        "CREATE UNIQUE INDEX ON counted (mood)",
    ],
    [*GENERIC.tables, '"My Schema".booking', "heir", "counted"],
    _POSTGRESQL_OBJECTS
    | {
        "function": _POSTGRESQL_OBJECTS["function"] | {"product": "SFUNC = numeric_mul"},
        "type": {"mood": "ENUM", "percent": "VALUE <= 100", "pair": "moods mood[]", "span": "double precision"},
    },
)
POSTGRESQL = Schema(
    [
        *OLD_POSTGRESQL.statements,
        """CREATE TABLE event (id bigint GENERATED ALWAYS AS IDENTITY (START 10 INCREMENT 2), day date, n integer,
            twice integer GENERATED ALWAYS AS (n * 2) STORED, parent_id integer REFERENCES parent, CHECK (n > 0),
            PRIMARY KEY (id, day)) PARTITION BY RANGE (day)""",
        "CREATE TABLE event_2024 PARTITION OF event FOR VALUES FROM ('2024-01-01') TO ('2025-01-01')",
        "CREATE TABLE event_rest PARTITION OF event DEFAULT PARTITION BY HASH (id)",
        "CREATE TABLE event_rest_0 PARTITION OF event_rest FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
        "ALTER TABLE event_2024 ALTER n SET DEFAULT 4",
        "COMMENT ON TABLE event_2024 IS 'A leap year'",
        "CREATE INDEX event_by_n ON event (n) INCLUDE (twice)",
        "CREATE INDEX only_2024 ON event_2024 USING brin (day)",
        "CREATE TRIGGER tally AFTER INSERT ON event FOR EACH ROW EXECUTE FUNCTION stamp()",
        "CREATE PROCEDURE tidy(days integer) LANGUAGE sql AS 'DELETE FROM parent WHERE id < days'",
    ],
    [*OLD_POSTGRESQL.tables, "event"],
    OLD_POSTGRESQL.objects
    | {
        "procedure": {"tidy": "DELETE FROM parent"},
        "sequence": _POSTGRESQL_OBJECTS["sequence"] | {"event_id_seq": "START WITH 10"},
    },
)

MYSQL = Schema(
    [
        HIDDEN,
        "CREATE TABLE parent (id int AUTO_INCREMENT PRIMARY KEY, code varchar(9) UNIQUE, mood enum('it''s', 'sad'))",
        "INSERT INTO parent (code) VALUES ('a')",
        """CREATE TABLE `Odd "Name"` (`select` int PRIMARY KEY, `a b` varchar(10) NOT NULL DEFAULT '50%; x'
            COMMENT 'Two',
            parent_id int, price decimal(10,2), twice decimal(12,2) AS (price * 2) STORED, body text,
            CONSTRAINT `is positive` CHECK (price > 0), FULLTEXT by_tags (body), KEY (`a b`(3), price),
            FOREIGN KEY (parent_id) REFERENCES parent (id) ON DELETE CASCADE) COMMENT 'It''s odd'""",
        "CREATE TABLE event (id int, PRIMARY KEY (id)) PARTITION BY HASH (id) PARTITIONS 2",
        "GRANT SELECT, UPDATE (code) ON parent TO app@'127.0.0.1'",
        "CREATE VIEW cheap AS SELECT id, code FROM parent WHERE id < 10",
        "CREATE FUNCTION net_price(a int) RETURNS int DETERMINISTIC RETURN a - 1",
        "CREATE FUNCTION peek() RETURNS int READS SQL DATA RETURN (SELECT count(*) FROM vault)",
        "CREATE PROCEDURE tidy(days int) BEGIN DELETE FROM parent WHERE id < days; END",
        "CREATE TRIGGER guard BEFORE INSERT ON vault FOR EACH ROW SET NEW.id = 7",
        "CREATE TRIGGER stamp BEFORE UPDATE ON parent FOR EACH ROW BEGIN SET NEW.code = 'x'; END",
    ],
    ["parent", ODD, "event", "cheap"],
    {
        "function": {"net_price": "RETURN a - 1", "peek": "FROM vault"},
        "procedure": {"tidy": "DELETE FROM parent"},
        "trigger": {"guard": "BEFORE INSERT", "stamp": "NEW.code = 'x'"},
    },
)
MARIADB = Schema(
    [*MYSQL.statements, "CREATE SEQUENCE ticket INCREMENT 5", "CREATE TABLE queue (n int DEFAULT nextval(ticket))"],
    [*MYSQL.tables, "queue"],
    MYSQL.objects | {"sequence": {"ticket": "increment by 5"}},
)

SQLITE = Schema(
    [
        HIDDEN,
        "CREATE TABLE parent (id INTEGER PRIMARY KEY AUTOINCREMENT, code TEXT UNIQUE)",
        f"""CREATE TABLE {ODD} ("select" INT PRIMARY KEY, "a b" TEXT DEFAULT '50%; x', -- Two words
            parent_id REFERENCES parent ON DELETE CASCADE, price REAL CHECK (price > 0),
            twice REAL GENERATED ALWAYS AS (round(price * 2, 1)) STORED, half AS (price / 2)) WITHOUT ROWID""",
        f"""CREATE UNIQUE INDEX "by lower" ON {ODD} (lower("a b"), price DESC) WHERE price > 1""",
        "CREATE VIRTUAL TABLE event USING fts5(body)",
        "CREATE VIEW cheap AS SELECT id, code FROM parent WHERE id < 10",
        "CREATE TRIGGER guard BEFORE INSERT ON VAULT BEGIN SELECT 7; END",
        "CREATE TRIGGER stamp AFTER INSERT ON Parent BEGIN UPDATE parent SET code = 'x'; END",
    ],
    ["parent", ODD, "event", "cheap"],
    {"trigger": {"guard": "BEFORE INSERT", "stamp": "code = 'x'"}},
)

DUCKDB = Schema(
    [
        HIDDEN,
        "CREATE TYPE mood AS ENUM ('it''s fine', 'sad')",
        "CREATE SEQUENCE ticket START 100 INCREMENT 5",
        "CREATE TABLE parent (id INTEGER PRIMARY KEY DEFAULT nextval('ticket'), code TEXT UNIQUE, mood mood)",
        f"""CREATE TABLE {ODD} ("select" INT PRIMARY KEY, "a b" TEXT DEFAULT '50%; x', parent_id INT REFERENCES parent,
            price DECIMAL(10,2) CHECK (price > 0), twice DECIMAL(12,2) AS (price * 2))""",
        f"""CREATE INDEX "by lower" ON {ODD} (lower("a b"), price)""",
        f"COMMENT ON TABLE {ODD} IS 'It''s odd'",
        f"""COMMENT ON COLUMN {ODD}."a b" IS 'Two words'""",
        'CREATE SCHEMA "My Schema"',
        'CREATE TABLE "My Schema".event (n INTEGER[], s STRUCT(a INTEGER))',
        "CREATE VIEW cheap AS SELECT id, code FROM parent WHERE id < 10",
        "CREATE MACRO net_price(a) AS a - 1, (a, b) AS a / b",
        "CREATE MACRO peek() AS TABLE SELECT * FROM vault",
        "CREATE TRIGGER guard AFTER INSERT ON vault FOR EACH STATEMENT DELETE FROM parent",
    ],
    ["parent", ODD, '"My Schema".event', "cheap"],
    {
        "function": {"net_price": "(a / b)", "peek": "FROM vault"},
        "sequence": {"ticket": "INCREMENT BY 5"},
        "type": {"mood": "'it''s fine', 'sad'"},
        "trigger": {"guard": "AFTER INSERT"},
    },
)

FIREBIRD = Schema(
    [
        HIDDEN,
        "CREATE DOMAIN mood AS VARCHAR(9) DEFAULT 'sad' NOT NULL CHECK (VALUE <> '') COLLATE unicode_ci",
        "CREATE SEQUENCE ticket START WITH 100 INCREMENT BY 5",
        "CREATE TABLE parent (id INTEGER GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, code CHAR(9), mood mood)",
        f"""CREATE TABLE {ODD} ("select" INTEGER NOT NULL, "a b" VARCHAR(10) CHARACTER SET WIN1252 DEFAULT '50%; x',
            parent_id INTEGER CONSTRAINT to_parent REFERENCES parent ON DELETE CASCADE, body BLOB SUB_TYPE TEXT,
            price NUMERIC(10,2) CONSTRAINT "is positive" CHECK (price > 0), twice COMPUTED BY (price * 2),
            grid INTEGER[2:3], CONSTRAINT odd_key PRIMARY KEY ("select"), CONSTRAINT once UNIQUE (price, "a b"))""",
        f"""CREATE DESCENDING INDEX "by lower" ON {ODD} COMPUTED BY (lower("a b"))""",
        f"COMMENT ON TABLE {ODD} IS 'It''s odd'",
        f"""COMMENT ON COLUMN {ODD}."a b" IS 'Two words'""",
        "GRANT SELECT, UPDATE (code) ON parent TO PUBLIC",
        "CREATE VIEW cheap AS SELECT id, code FROM parent WHERE id < 10",
        "CREATE FUNCTION net_price (a INTEGER = 3) RETURNS INTEGER AS BEGIN RETURN a - 1; END",
        "CREATE FUNCTION peek RETURNS INTEGER AS BEGIN RETURN (SELECT count(*) FROM vault); END",
        "CREATE PROCEDURE tidy (days INTEGER) RETURNS (m mood) AS BEGIN DELETE FROM parent WHERE id < :days; END",
        "CREATE PACKAGE tools AS BEGIN PROCEDURE sweep; END",
        "CREATE PACKAGE BODY tools AS BEGIN PROCEDURE sweep AS BEGIN EXIT; END END",
        "CREATE TRIGGER guard FOR vault BEFORE INSERT AS BEGIN NEW.id = 7; END",
        "CREATE TRIGGER stamp FOR parent BEFORE INSERT OR UPDATE AS BEGIN NEW.id = NEXT VALUE FOR ticket; END",
    ],
    ["parent", ODD, "cheap"],
    {
        "function": {"net_price": '("A" INTEGER = 3) RETURNS INTEGER', "peek": "FROM vault"},
        "procedure": {"tidy": 'RETURNS ("M" "MOOD")', "sweep": "BEGIN EXIT; END"},
        "sequence": {"ticket": "INCREMENT BY 5"},
        "type": {"mood": "DEFAULT 'sad' NOT NULL"},
        "trigger": {"guard": "BEFORE INSERT", "stamp": "INSERT OR UPDATE"},
    },
)

SCHEMAS = {
    "postgresql": POSTGRESQL,
    "postgresql_9_5": OLD_POSTGRESQL,
    "postgresql_12": POSTGRESQL,
    "postgresql_18": POSTGRESQL,
    "odbc_postgresql": POSTGRESQL,
    "generic": GENERIC,
    "mysql": MYSQL,
    "mariadb": MARIADB,
    "odbc_mariadb": MARIADB,
    "sqlite": SQLITE,
    "odbc_sqlite": SQLITE,
    "duckdb": DUCKDB,
    "firebird": FIREBIRD,
}
