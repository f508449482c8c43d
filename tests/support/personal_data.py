"""Generated columns with meaningless names, and what each holds.

The scan knows Faker's lists of names and streets, and nothing of Mimesis, which is therefore the harder test.
"""

import json
import random
import sqlite3
import uuid
from contextlib import closing

import mimesis
from faker import Faker

ROWS = 80


def _hash(chance):
    return "$2b$12$" + "".join(chance.choices("./ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789", k=53))


def by_faker(locale, seed):
    """Pairs of a kind, which is None for what is not personal, and a function that gives a value."""
    fake, chance = Faker(locale), random.Random(seed)
    fake.seed_instance(seed)

    def rarely(make):
        return lambda: f"{fake.sentence()} {make()} {fake.sentence()}" if chance.random() < 0.1 else fake.paragraph()

    return [
        *(("name", make) for make in (fake.name, fake.first_name, fake.last_name)),
        *(("address", make) for make in (fake.street_address, fake.address)),
        ("email", fake.email),
        ("phone", fake.phone_number),
        ("birth_date", lambda: fake.date_of_birth(minimum_age=18, maximum_age=85).isoformat()),
        ("national_id", fake.ssn),
        ("card", fake.credit_card_number),
        ("iban", fake.iban),
        *(("ip_address", make) for make in (fake.ipv4, fake.ipv6)),
        ("password", lambda: _hash(chance)),
        ("token", lambda: f"sk_live_{fake.sha1()[:24]}"),
        ("email", lambda: json.dumps({"plan": fake.word(), "who": [{"x": fake.email()}]})),
        *((kind, rarely(make)) for kind, make in (("email", fake.email), ("iban", fake.iban))),
        *((None, make) for make in (fake.city, fake.country, fake.color_name, fake.job, fake.postcode, fake.word)),
        *((None, make) for make in (fake.ean13, fake.isbn13, fake.uuid4, fake.sha256, fake.url, fake.user_agent)),
        *((None, make) for make in (fake.catch_phrase, fake.paragraph, fake.license_plate, fake.file_path)),
        (None, fake.company),
        (None, lambda: fake.date_between("-6y").isoformat()),
        (None, lambda: fake.bothify("SKU-####-??")),
        (None, lambda: fake.numerify("%#########")),
        (None, lambda: fake.numerify("####-####-####")),
        (None, lambda: fake.numerify("%.#.#.#")),
        (None, lambda: json.dumps({"size": fake.random_int(), "tags": fake.words()})),
    ]


def by_mimesis(locale, seed):
    fake = mimesis.Generic(mimesis.Locale(locale), seed=seed)
    person, address = fake.person, fake.address
    return [
        *(("name", make) for make in (person.full_name, person.first_name, person.last_name)),
        ("address", address.address),
        ("email", person.email),
        ("phone", person.phone_number),
        ("birth_date", lambda: person.birthdate(1945, 2005).isoformat()),
        ("card", fake.payment.credit_card_number),
        ("ip_address", fake.internet.ip_v4),
        *((None, make) for make in (address.city, address.country, address.postal_code, person.occupation)),
        *((None, make) for make in (fake.food.dish, fake.food.fruit, fake.finance.company, fake.text.title)),
        *((None, make) for make in (fake.hardware.phone_model, fake.hardware.cpu, fake.transport.car)),
        *((None, make) for make in (fake.code.imei, fake.code.isbn, fake.development.version)),
        *(
            (None, make)
            for make in (fake.food.vegetable, fake.food.drink, fake.transport.manufacturer, fake.text.color)
        ),
        *((None, make) for make in (fake.finance.stock_name, fake.development.programming_language, address.state)),
        (None, lambda: str(uuid.UUID(int=fake.random.getrandbits(128)))),
    ]


def write_tables(path, columns_by_table):
    """Makes a SQLite database, and gives the kind of each `table.column`."""
    kinds = {}
    with closing(sqlite3.connect(path)) as connection, connection:
        for table, columns in columns_by_table.items():
            names = [f"c{place}" for place in range(len(columns))]
            connection.execute(f"CREATE TABLE {table} ({', '.join(f'{name} TEXT' for name in names)})")
            rows = [[make() for _, make in columns] for _ in range(ROWS)]
            connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(names))})", rows)
            kinds |= {f"{table}.{name}": kind for name, (kind, _) in zip(names, columns, strict=True)}
    return kinds
