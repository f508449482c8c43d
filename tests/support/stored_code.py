"""The SQL that creates a function or a trigger, in each engine's dialect."""

TEXT = "VARCHAR(90)"


def function(engine, name, query):
    """A function of one integer, which `query` calls {n}."""
    forms = {
        "postgresql": f"CREATE OR REPLACE FUNCTION {name}(n int) RETURNS text LANGUAGE sql AS $$ {query} $$",
        "duckdb": f"CREATE OR REPLACE MACRO {name}(n) AS ({query})",
        "firebird": f"CREATE OR ALTER FUNCTION {name}(n INT) RETURNS {TEXT} AS BEGIN RETURN ({query}); END",
        None: f"CREATE FUNCTION {name}(n INT) RETURNS TEXT READS SQL DATA RETURN ({query})",
    }
    return forms.get(engine.name, forms[None]).format(n=":n" if engine.name == "firebird" else "n")


def procedural(engine, name, column):
    """The same, in several statements."""
    forms = {
        "postgresql": f"CREATE FUNCTION {name}(n int) RETURNS text LANGUAGE plpgsql AS $$ DECLARE v text; BEGIN"
        f" SELECT p.{column} INTO v FROM person p WHERE id = n * 1; RETURN v; END $$",
        "firebird": f"CREATE FUNCTION {name}(n INT) RETURNS {TEXT} AS DECLARE v {TEXT}; BEGIN"
        f" SELECT p.{column} FROM person p WHERE id = :n * 1 INTO :v; RETURN v; END",
        None: f"CREATE FUNCTION {name}(n INT) RETURNS TEXT READS SQL DATA BEGIN DECLARE v TEXT;"
        f" SELECT p.{column} INTO v FROM person p WHERE id = n * 1; RETURN v; END",
    }
    return forms.get(engine.name, forms[None])


def trigger(engine, name, table, statements, own_row=None):
    """Runs before each update, where `own_row` gives new values to columns of the row."""
    form = "SET NEW.{} = {}" if engine.name in ("mariadb", "mysql") else "NEW.{} = {}"
    if engine.name == "sqlite":
        form = f"UPDATE {table} SET {{}} = {{}} WHERE id = NEW.id"
    body = "".join(f"{each}; " for each in [*(form.format(*pair) for pair in (own_row or {}).items()), *statements])
    if engine.name == "postgresql":
        return [
            f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body} RETURN NEW; END $$",
            f"CREATE TRIGGER {name} BEFORE UPDATE ON {table} FOR EACH ROW EXECUTE PROCEDURE {name}()",
        ]
    each_row = "AS" if engine.name == "firebird" else "FOR EACH ROW"
    timing = "AFTER" if engine.name == "sqlite" else "BEFORE"
    return [f"CREATE TRIGGER {name} {timing} UPDATE ON {table} {each_row} BEGIN {body} END"]
