"""Masks that show a pseudonym or a value's last characters, on MongoDB."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engines.mongodb import MongoDB
from tests.support.client import Session, run
from tests.support.engine import PLANTED

ADA, BO, GUESS = f"{PLANTED}-ada", f"{PLANTED}-bo", "guess"
MASKS = "*.email:pseudonym,sale.buyer.at:pseudonym,person.card:last4,person.ssn,person.others:pseudonym"
BUYER = {"$lookup": {"from": "person", "localField": "buyer.at", "foreignField": "email", "as": "who"}}


@pytest.fixture(scope="module")
def server(start_engine):
    engine = start_engine(MongoDB)
    shop = engine.connect("shop")
    shop.person.insert_many(
        [
            {"_id": 1, "name": "Ada", "email": ADA, "card": f"{PLANTED}-4242", "ssn": PLANTED, "others": [BO, None]},
            {"_id": 2, "name": "Bo", "email": BO},
            {"_id": 3, "name": "Cy", "email": None},
        ]
    )
    shop.sale.insert_many({"_id": n, "buyer": {"at": at}, "total": 5} for n, at in enumerate([ADA, ADA, BO]))
    shop.bait.insert_one({"email": GUESS})
    fields = {"contact": "$email", "loud": {"$toUpper": "$email"}, "email": "$ssn"}
    shop.create_collection("renamed", viewOn="person", pipeline=[{"$project": fields}])
    with Session("--conn", engine.create("shop"), "--mask", MASKS, "--timeout", 60_000) as session:
        session.conn = engine.create("shop")
        yield session


def documents(server, collection, *pipeline):
    return server.ok("aggregate", collection=collection, pipeline=list(pipeline))["documents"]


def test_each_form_shows_in_collections_and_views(server):
    first, second, third = server.ok("find", collection="person")["documents"]
    ada, bo = first["email"], second["email"]
    assert ada.startswith("p_")
    assert first == {"_id": 1, "name": "Ada", "email": ada, "card": "***4242", "ssn": "***", "others": [bo, None]}
    assert third["email"] is None
    assert documents(server, "renamed")[0] == {"_id": 1, "contact": ada, "loud": "***", "email": "***"}
    fields = server.ok("describe_collection", collection="person")["fields"]
    forms = {field["path"]: field.get("maskedAs") for field in fields if field.get("masked")}
    assert forms == {"email": "pseudonym", "card": "last4", "ssn": None, "others": "pseudonym"}


def test_a_pseudonym_is_grouped_counted_and_joined(server):
    ada, bo = (each["email"] for each in documents(server, "person", {"$match": {"email": {"$ne": None}}}))
    totals = documents(server, "sale", {"$group": {"_id": "$buyer.at", "n": {"$sum": "$total"}}}, {"$sort": {"n": 1}})
    assert totals == [{"_id": bo, "n": 5}, {"_id": ada, "n": 10}]
    assert documents(server, "sale", {"$group": {"_id": {"at": "$buyer.at"}}}, {"$count": "n"}) == [{"n": 2}]
    joined = documents(server, "sale", BUYER, {"$unwind": "$who"}, {"$project": {"to": "$who.email", "who.name": 1}})
    assert joined[2] == {"_id": 2, "who": {"name": "Bo"}, "to": bo}
    assert server.ok("count", collection="person", filter={"email": None})["count"] == 1
    people = server.ok("find", collection="person", projection={"name": 1, "email": 1})["result"]
    sales = server.ok("aggregate", collection="sale", pipeline=[{"$sortByCount": "$buyer.at"}])["result"]
    sql = f'SELECT name, s."count" FROM {people} p JOIN {sales} s ON s._id = p.email ORDER BY name'
    assert server.ok("query_results", sql=sql, format="compact")["rows"] == [["Ada", 2], ["Bo", 1]]
    server.fails("refused", "query_results", sql=f"SELECT name FROM {people} ORDER BY email")


def test_the_scan_knows_that_such_a_field_is_masked(server):
    found = json.loads(run("scan", "--conn", server.conn, "--mask", MASKS).stdout)
    assert {each["column"]: each.get("masked") for each in found["columns"]}["person.email"] is True
    assert "person.email" not in found["mask"]


@pytest.mark.parametrize(
    "stage",
    [
        {"$match": {"email": "a"}},
        {"$match": {"email": {"$ne": None, "$gt": "a"}}},
        {"$match": {"email.0": None}},
        {"$match": {"card": None}},
        {"$sort": {"email": 1}},
        {"$group": {"_id": "$card"}},
        {"$group": {"_id": {"$toUpper": "$email"}}},
        {"$group": {"_id": "$email", "top": {"$max": "$email"}}},
        {"$bucketAuto": {"groupBy": "$email", "buckets": 2}},
        {"$lookup": {"from": "person", "localField": "name", "foreignField": "email", "as": "x"}},
    ],
    ids=json.dumps,
)
def test_any_other_use_is_refused(server, stage):
    server.fails("refused", "aggregate", collection="person", pipeline=[stage])


PATHS = st.sampled_from(["email", "EMAIL", "e", "E", "who", "who.email", "_id", "_id.email"])
REFERENCES = PATHS.map("${}".format)
CHOSEN = st.sampled_from([GUESS, {"email": GUESS}, {"$literal": {"email": GUESS}}, [[{"email": GUESS}]]])
VALUES = REFERENCES | CHOSEN
OWN = [{"$documents": [{"email": GUESS, "e": GUESS, "who": {"email": GUESS}}]}]
STAGES = st.one_of(
    st.builds(
        lambda name, fields: {name: fields},
        st.sampled_from(["$set", "$project"]),
        st.dictionaries(PATHS, VALUES, min_size=1, max_size=2),
    ),
    st.builds(lambda key: {"$group": {"_id": key}}, VALUES | st.fixed_dictionaries({"email": VALUES, "EMAIL": VALUES})),
    st.builds(lambda path: {"$unwind": path}, REFERENCES),
    st.builds(lambda path: {"$lookup": {"pipeline": OWN, "as": path}}, PATHS),
    st.builds(
        lambda own, path: {"$lookup": {"from": "person", "localField": own, "foreignField": "email", "as": path}},
        PATHS,
        PATHS,
    ),
    st.builds(lambda value: {"$replaceWith": {"$mergeObjects": ["$$ROOT", {"email": value}]}}, VALUES),
    st.just({"$unionWith": {"pipeline": OWN}}),
    st.just({"$unionWith": "person"}),
    st.just({"$fill": {"output": {"email": {"value": GUESS}}}}),
    st.just({"$facet": {"who": [{"$limit": 1}], "WHO": [{"$set": {"email": GUESS}}]}}),
    st.just(
        {
            "$lookup": {
                "from": "person",
                "let": {"CURRENT": {"email": GUESS}},
                "pipeline": [{"$project": {"e": "$email"}}],
                "as": "who",
            }
        }
    ),
)


def test_no_pipeline_gives_a_value_or_the_pseudonym_of_a_chosen_one(server):
    forbidden = documents(server, "bait")[0]["email"]
    outcomes = set()

    @given(st.lists(STAGES, min_size=1, max_size=4))
    def check(pipeline):
        answer = server.call("aggregate", collection="person", pipeline=pipeline)
        assert PLANTED not in str(answer)
        assert forbidden not in str(answer)
        outcomes.add(answer.get("error") or "p_" in str(answer["documents"]))

    check()
    assert {True, "refused"} <= outcomes
