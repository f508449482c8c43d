"""Makes random tables that refer to each other, with values of every type, and random writes of them."""

from contextlib import closing, suppress
from dataclasses import dataclass, field

_TEXTS = ["''", "'a'", "'A '", "'it''s'", "'Ünï 😀'", "'null'", "' {\"x\": 1} '", "'two\nlines'"]
TYPES = {
    "PG": {
        "text": [*_TEXTS, r"'back\slash'"],
        "char(4)": ["'a'", "''"],
        "bpchar": ["'a  '", "'a'"],
        "bigint": ["9223372036854775807", "-1"],
        "numeric": ["1.10", "1.1", "'NaN'", "123456789012345678901234567890.000000000000000000001"],
        "real": ["0.1", "'-0'", "'Infinity'", "1.17549435e-38"],
        "double precision": ["0.30000000000000004", "'NaN'", "5e-324"],
        "money": ["12.34", "-0.01"],
        "boolean": ["true", "false"],
        "bytea": [r"'\x'", r"'\x00ff5c'"],
        "date": ["'infinity'", "'0044-03-15 BC'", "'2024-02-29'"],
        "timestamptz": ["'2024-10-27 02:30:00.000001+02'", "'-infinity'"],
        "timestamp": ["'2024-03-31 02:30:00'", "'1900-01-01'"],
        "timetz": ["'24:00:00+05:45'", "'01:02:03.4-08'"],
        "interval": ["'13 months -1 day 0.000001 s'", "'24 hours'", "'1 day'"],
        "json": ['\'{"b": 1,  "b": 1.00}\'', "'null'", "'\"x\"'"],
        "jsonb": ["'{\"n\": 1.10}'", "'null'", "'[]'"],
        "xml": ["'<a> b </a>'", "'text'"],
        "uuid": ["'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"],
        "inet": ["'10.0.0.1'", "'::1/64'"],
        "int[]": ["'{}'", "'[0:1]={7,NULL}'", "'{{1,2},{3,4}}'"],
        "text[]": ['\'{"NULL",NULL,""}\''],
        "int4range": ["'empty'", "'[1,)'"],
        "point": ["'(0.1,1e300)'"],
        "bit varying": ["B''", "B'0101'"],
        "tsvector": ["'a:1 b:2A'"],
        "{prefix}mood": ["'sad'", "'it''s'"],
        "{prefix}pair": ["'(,)'", "'(1,\"\")'"],
    },
    "MySQL": {
        "text": [*_TEXTS, r"'back\\slash\0'"],
        "varchar(9) character set latin1": ["'é€'", "'a '"],
        "varchar(9) character set cp932": ["_cp932 x'8790'", "_cp932 x'81E0'"],
        "char(4)": ["'a'", "''"],
        "bigint unsigned": ["18446744073709551615", "0"],
        "int(5) zerofill": ["7", "0"],
        "decimal(40,20)": ["1.1", "-12345678901234567890.00000000000000000001"],
        "float": ["0.1", "16777217", "1.17549435e-38"],
        "double": ["0.30000000000000004e0", "1e308", "5"],
        "bit(9)": ["b'110001'", "0", "511"],
        "blob": ["x''", "x'00ff5c27'"],
        "binary(3)": ["x'61'", "x'000000'"],
        "date": ["'0000-00-00'", "'2024-02-29'"],
        "datetime(6)": ["'2024-03-31 02:30:00.000001'", "'1000-01-01'"],
        "timestamp(3) null": ["'2024-10-27 00:30:00.125'", "'0000-00-00'", "'1970-01-01 00:00:01'"],
        "timestamp(6) null on update current_timestamp(6)": ["'2020-01-01'"],
        "time(2)": ["'-838:59:58.99'", "'00:00:00'"],
        "year": ["0", "1901"],
        "enum('2','1','it''s')": ["'1'", "'2'", "'it''s'"],
        "set('a','b')": ["''", "'b,a'"],
        "json": ['\'{"b": 1.0,  "a": [1e3]}\'', "'null'", "'\"x\"'"],
        "point": ["point(0.1, 1e300)", "point(1, 2)"],
    },
    "SQLite": {
        "": [*_TEXTS, "1", "1.0", "'1'", "x'31'", "9e999", "-9e999", "CAST(x'ff00fe' AS TEXT)"],
        "text": [*_TEXTS, "'a' || char(0) || 'b'", "x'00'"],
        "text collate nocase": ["'a'", "'A'"],
        "integer": ["9223372036854775807", "-9223372036854775808", "'x'", "1.5"],
        "real": ["0.30000000000000004", "5e-324", "1", "9e999"],
        "numeric": ["1.10", "'abc'", "2"],
        "blob": ["x''", "x'00ff'", "'text'"],
    },
}
# Past a page on each engine, and as a literal past MySQL's packet in `small_packets`. Most are short, to be quick.
_LONG = {
    "PG": {
        "text": ["(SELECT string_agg(md5(i::text), ' ') FROM generate_series(1, 900) i)", "repeat('é', 60000)"],
        "bytea": ["decode(repeat('00ff5c', 30000), 'hex')"],
    },
    "MySQL": {
        "longtext": ["repeat(char(39 USING utf8mb4), 600000)", "repeat('😀\\\\', 5000)"],
        "longblob": ["repeat(x'00ff27', 300000)", "repeat(x'5c', 20000)"],
        "mediumtext character set cp932": ["repeat(_cp932 x'8790', 280000)"],
    },
    "SQLite": {
        "text": ["printf('%.*c', 60000, char(39))", "printf('%.*c', 9000, 'x') || CAST(x'ff' AS TEXT)"],
        "blob": ["CAST(printf('%.*c', 70000, 'b') AS BLOB)"],
    },
}
_COUNTER = {
    "PG": "int GENERATED ALWAYS AS IDENTITY",
    "MySQL": "int NOT NULL AUTO_INCREMENT",
    "SQLite": "INTEGER",
}
_ACTIONS = ["CASCADE", "CASCADE", "CASCADE", "SET NULL", "NO ACTION"]


@dataclass
class Table:
    name: str
    key: list[str]
    is_numbered: bool = False
    values: dict[str, list[str]] = field(default_factory=dict)  # By column.
    parents: list[tuple["Table", list[str]]] = field(default_factory=list)  # With the columns that refer to each.


class World:
    def __init__(self, chance, driver_id, prefix):
        self.chance, self.engine, self.prefix = chance, driver_id, prefix
        self.tables, self.schema, self.triggers = [], [], []
        self.next_number = 1
        if driver_id == "PG":
            self.schema += [f"CREATE TYPE {prefix}mood AS ENUM ('sad', 'it''s')"]
            self.schema += [f"CREATE TYPE {prefix}pair AS (a int, b text)"]
        types = list(TYPES[driver_id])
        chance.shuffle(types)
        for number in range(4):
            self._add_table(f"{prefix}t{number}", types[number::4])
        for table in chance.sample(self.tables, 2):
            self._add_trigger(table.name, chance.choice(["INSERT", "UPDATE"]))

    def __str__(self):
        return ";\n".join(self.schema)

    def _add_table(self, name, types):
        chance = self.chance
        kind = chance.choice(["plain", "numbered", "composite", "owned"] if self.tables else ["plain", "composite"])
        table = Table(name, ["id", "part"] if kind == "composite" else ["id"], kind == "numbered")
        columns = [f"id {_COUNTER[self.engine] if table.is_numbered else 'int NOT NULL'}", "n int", "place int"]
        columns += ["part int NOT NULL"] * (kind == "composite")
        constraints = []
        parents = chance.sample(self.tables, min(len(self.tables), chance.choice([1, 1, 2])))
        for number, parent in enumerate(parents + [table] * (chance.random() < 0.3)):
            own = [f"p{number}_{place}" for place in range(len(parent.key))]
            is_owner = kind == "owned" and not number
            on_delete, on_update = ("CASCADE",) * 2 if is_owner else chance.choices(_ACTIONS, k=2)
            columns += [f"{column} int" for column in own]
            constraints.append(
                f"FOREIGN KEY ({', '.join(own)}) REFERENCES {parent.name} ({', '.join(parent.key)})"
                f" ON DELETE {on_delete} ON UPDATE {on_update}"
            )
            table.parents.append((parent, own))
            table.key = [*table.key, *own] if is_owner else table.key
        for number, each in enumerate(types):
            table.values[f"v{number}"] = [*TYPES[self.engine][each], "NULL"]
            columns.append(f"v{number} {each.replace('{prefix}', self.prefix)}")
        for number, (each, values) in enumerate(_LONG[self.engine].items()):
            table.values[f"long{number}"] = [*values, *["''", "NULL"] * 7]
            columns.append(f"long{number} {each}")
        columns += ["twice int GENERATED ALWAYS AS (n * 2) STORED"] * (chance.random() < 0.5)
        is_partitioned = self.engine == "PG" and not table.is_numbered and chance.random() < 0.4
        constraints += ["UNIQUE (place)"] * (not is_partitioned and chance.random() < 0.5)
        ending = " PARTITION BY RANGE (id)" * is_partitioned
        ending += " WITHOUT ROWID" * (self.engine == "SQLite" and not table.is_numbered and chance.random() < 0.4)
        body = ", ".join([*columns, f"PRIMARY KEY ({', '.join(table.key)})", *constraints])
        self.schema.append(f"CREATE TABLE {name} ({body}){ending}")
        for suffix, bounds in {"low": "(MINVALUE) TO (500)", "high": "(500) TO (MAXVALUE)"}.items():
            self.schema += [
                f"CREATE TABLE {name}_{suffix} PARTITION OF {name} FOR VALUES FROM {bounds}"
            ] * is_partitioned
        self.tables.append(table)

    def _add_trigger(self, table, event):
        """It changes a value again when a row is put back."""
        name = f"{table}_bend"
        head = (
            f"CREATE TRIGGER {name} {'AFTER' if self.engine == 'SQLite' else 'BEFORE'} {event} ON {table} FOR EACH ROW"
        )
        if self.engine == "PG":
            body = "BEGIN NEW.n := (NEW.n + 3) % 10; RETURN NEW; END"
            self.schema.append(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS '{body}'")
            self.schema.append(f"{head} EXECUTE PROCEDURE {name}()")
        elif self.engine == "MySQL":
            self.schema.append(f"{head} SET NEW.n = (NEW.n + 3) % 10")
        else:
            key = next(each.key for each in self.tables if each.name == table)
            own_row = " AND ".join(f"{column} = NEW.{column}" for column in key)
            self.schema.append(f"{head} BEGIN UPDATE {table} SET n = (n + 3) % 10 WHERE {own_row}; END")
        self.triggers.append(f"{name} ON {table}" if self.engine == "PG" else name)

    def drop_triggers(self, database):
        database.run(*(f"DROP TRIGGER {trigger}" for trigger in self.triggers))
        self.triggers = []

    def create(self, database):
        database.run(*self.schema)
        with closing(database.engine.connect(database.name)) as connection:
            cursor = connection.cursor()
            if self.engine == "MySQL":
                cursor.execute("SET sql_mode = ''")
            for table in self.tables:
                for _ in range(10):
                    with suppress(connection.IntegrityError):
                        cursor.execute(self._insert(table, 1))
            connection.commit()

    def drop(self, database):
        database.run(*(f"DROP TABLE {table.name}" for table in reversed(self.tables)))

    def _row(self, table, *, is_new):
        """Each column's expression. A row that is not new is likely to meet one that exists."""
        self.next_number += 1
        number = self.next_number if is_new else self.chance.randint(1, self.next_number)
        row = {"n": str(self.chance.randint(0, 9)), "place": str(number)}
        row |= {column: str(number if column == "id" else number % 3) for column in table.key if not table.is_numbered}
        for parent, own in table.parents:
            offset = self.chance.randint(0, 3)
            for column, key in zip(own, parent.key, strict=True):
                chosen = f"SELECT {key} FROM {parent.name} ORDER BY {', '.join(parent.key)} LIMIT 1 OFFSET {offset}"
                row[column] = f"(SELECT {key} FROM ({chosen}) chosen)"
        return row | {column: self.chance.choice(values) for column, values in table.values.items()}

    def _insert(self, table, count, *, is_new=True):
        rows = [self._row(table, is_new=is_new or number > 1) for number in range(count)]
        if not is_new and not table.is_numbered:
            rows[0]["id"] = f"(SELECT id FROM (SELECT coalesce(min(id), 1) AS id FROM {table.name}) lowest)"
        values = ", ".join(f"({', '.join(row.values())})" for row in rows)
        return f"INSERT INTO {table.name} ({', '.join(rows[0])}) VALUES {values}"

    def _condition(self, table, alias=""):
        return self.chance.choice([f"{alias}id % 3 = 1", f"{alias}n < 3", f"{alias}n > 6", f"{alias}id % 5 = 0"])

    def _assignments(self, table):
        columns = self.chance.sample(sorted(table.values), self.chance.randint(1, len(table.values)))
        return ", ".join(f"{column} = {self.chance.choice(table.values[column])}" for column in columns)

    def write(self):
        return "; ".join(self._statement() for _ in range(self.chance.choice([1, 1, 1, 3])))

    def _statement(self):
        chance, is_mysql = self.chance, self.engine == "MySQL"
        table, other = chance.sample(self.tables, 2)
        name, where, assignments = table.name, f"WHERE {self._condition(table)}", self._assignments(table)
        upsert = self._insert(table, chance.randint(1, 3), is_new=False)
        source = f"(SELECT n AS m FROM {other.name}) o"
        self.next_number += 1
        choices = [
            self._insert(table, chance.randint(1, 3)),
            f"UPDATE {name} SET {assignments}, n = n + 1 {where}",
            f"UPDATE {name} SET place = place - 1" + " ORDER BY place" * is_mysql,
            f"DELETE FROM {name} {where}",
            f"DELETE FROM {name} {where}",
            f"{upsert} ON DUPLICATE KEY UPDATE {assignments}"
            if is_mysql
            else f"{upsert} ON CONFLICT ({', '.join(table.key)}) DO UPDATE SET {assignments}",
            f"UPDATE {name} t JOIN {source} ON o.m = t.n SET t.{assignments}"
            if is_mysql
            else f"UPDATE {name} AS t SET {assignments} FROM {source} WHERE o.m = t.n",
        ]
        if not table.is_numbered or self.engine != "PG":
            choices += [f"UPDATE {name} SET id = id + {chance.choice([-1, 1000, 7000])} {where}"] * 2
            columns = ", ".join([*table.key[1:], "n"])
            choices += [f"INSERT INTO {name} (id, {columns}) SELECT id + 300, {columns} FROM {name} {where}"]
        if self.engine == "PG":
            choices += [f"DELETE FROM {name} t USING {source} WHERE o.m = t.n AND {self._condition(table, 't.')}"]
            choices += [
                f"MERGE INTO {name} USING (SELECT 4 AS m) o ON n = m WHEN MATCHED THEN UPDATE SET {assignments}"
            ]
        else:
            choices += [upsert.replace("INSERT", "REPLACE", 1)]
        if is_mysql:
            choices += [f"DELETE t FROM {name} t JOIN {source} ON o.m = t.n WHERE {self._condition(table, 't.')}"]
            choices += [f"DELETE FROM {name} ORDER BY rand() LIMIT 1", upsert.replace("INSERT", "INSERT IGNORE", 1)]
        return chance.choice(choices)
