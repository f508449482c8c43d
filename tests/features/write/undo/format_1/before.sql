CREATE TABLE thing (id INTEGER PRIMARY KEY, value, doubled GENERATED ALWAYS AS (id * 2));
CREATE TABLE part (name TEXT PRIMARY KEY, thing INTEGER REFERENCES thing ON DELETE CASCADE, weight REAL);
INSERT INTO thing VALUES (1, x'00ff'), (2, CAST(x'ff' AS TEXT));
INSERT INTO part VALUES ('left', 1, 9e999), ('right', 1, 0.1), ('spare', 2, NULL);
