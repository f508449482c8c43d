"""Two databases differ only in their masked values, so any answer that differs between them has leaked one."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engines.mongodb import MongoDB
from tests.support.client import Session, run
from tests.support.engine import PLANTED

MASKS = ("--mask", "Customer.Email,customer.cards.number,customer.secrets")
BUYER = {"$lookup": {"from": "customer", "localField": "customer", "foreignField": "_id", "as": "buyer"}}
VIEWS = {
    "renamed": ("customer", [{"$project": {"contact": "$email", "name": 1, "loud": {"$toUpper": "$email"}}}]),
    "nested": ("renamed", [{"$project": {"who": {"at": "$contact", "called": "$name"}}}]),
    "bought": ("orders", [BUYER, {"$unwind": "$buyer"}, {"$project": {"total": 1, "to": "$buyer.email"}}]),
    "keyed": ("customer", [{"$replaceWith": {"$arrayToObject": [[["$email", 1]]]}}]),
    "one": ("customer", [{"$match": {"email": f"{PLANTED}-1"}}, {"$project": {"name": 1}}]),
}


@pytest.fixture(scope="module")
def mongo(start_engine):
    engine = start_engine(MongoDB)
    for name, values in (("shop", [f"{PLANTED}-1", f"{PLANTED}-2"]), ("twin", ["zz", "a"])):
        shop = engine.connect(name)
        shop.customer.insert_many(
            {"_id": n, "name": who, "email": value, "cards": [{"kind": "visa", "number": value}], "secrets": {value: 1}}
            for n, who, value in zip((1, 2), ("Ada", "Bo"), values, strict=True)
        )
        shop.customer.create_index("email", partialFilterExpression={"email": {"$gt": PLANTED}})
        shop.customer.create_index({"name": "text"})
        shop.orders.insert_many({"_id": n, "customer": n % 2 + 1, "total": n, "email": "open"} for n in range(3))
        for view, (source, pipeline) in VIEWS.items():
            shop.create_collection(view, viewOn=source, pipeline=pipeline)
    return engine


@pytest.fixture(scope="module")
def server(mongo):
    with Session("--conn", mongo.create("shop"), *MASKS, "--timeout", 60_000) as session:
        yield session


def first(server, collection, *pipeline):
    return server.ok("aggregate", collection=collection, pipeline=list(pipeline))["documents"][0]


def test_a_masked_field_is_returned_as_stars(server):
    ada = {"_id": 1, "name": "Ada", "email": "***", "cards": [{"kind": "visa", "number": "***"}], "secrets": "***"}
    assert server.ok("find", collection="customer", filter={"cards.kind": "visa"})["documents"][0] == ada
    found = server.ok("find", collection="customer", filter={"$text": {"$search": "Ada"}}, projection={"e": "$email"})
    assert found["documents"] == [{"_id": 1, "e": "***"}]
    assert first(server, "orders", BUYER) == {"_id": 0, "customer": 1, "total": 0, "email": "open", "buyer": [ada]}
    assert first(server, "orders", {"$match": {"_id": -1}}, {"$unionWith": "customer"}) == ada
    graph = {"from": "customer", "startWith": "$customer", "connectFromField": "_id", "connectToField": "_id"}
    assert first(server, "orders", {"$graphLookup": graph | {"as": "chain"}})["chain"] == [ada]
    assert first(server, "customer", {"$limit": 1}, {"$group": {"_id": None, "all": {"$push": "$$ROOT"}}})["all"] == [
        ada
    ]


def test_a_field_that_is_set_anew_is_free_and_its_twins_are_not(mongo, session):
    stored = {"_id": 1, "email": PLANTED, "EMAIL": PLANTED, "cards": [{"number": PLANTED}], "cards.number": PLANTED}
    mongo.connect("odd").customer.insert_one(stored)
    server = session("--conn", mongo.create("odd"), *MASKS, "--timeout", 60_000)
    anew = {"$set": {"email": "none", "cards": {"$size": "$cards"}}}
    shown = {"_id": 1, "email": "none", "EMAIL": "***", "cards": 1, "cards.number": "***"}
    assert first(server, "customer", anew, {"$sort": {"cards": 1, "email": 1}}) == shown
    assert first(server, "customer", anew, {"$project": {"x": {"$getField": "cards.number"}}})["x"] == "***"
    assert first(server, "customer", {"$set": {"cards": {"n": 1}}})["cards"] == [{"number": "***", "n": 1}]
    server.fails("refused", "aggregate", collection="customer", pipeline=[anew, {"$sort": {"EMAIL": 1}}])


def test_a_view_masks_what_it_derives(server):
    assert first(server, "renamed") == {"_id": 1, "name": "Ada", "contact": "***", "loud": "***"}
    assert first(server, "nested") == {"_id": 1, "who": {"at": "***", "called": "Ada"}}
    assert first(server, "bought") == {"_id": 0, "total": 0, "to": "***"}
    assert first(server, "keyed") == {"***": "***"}
    server.fails("refused", "count", collection="nested", filter={"who.at": "x"})
    assert server.ok("count", collection="nested", filter={"who.called": "Ada"}) == {"count": 1}


def test_the_call_after_another_program_changed_a_view_does_not_leak(mongo, server):
    shop = mongo.connect("shop")
    shop.create_collection("changing", viewOn="customer", pipeline=[{"$project": {"x": "$name"}}])
    assert first(server, "changing")["x"] == "Ada"
    shop.command("collMod", "changing", viewOn="customer", pipeline=[{"$project": {"x": "$email"}}])
    assert first(server, "changing")["x"] == "***"


def test_a_view_whose_pipeline_the_login_cannot_read_is_masked_whole(mongo, session):
    shop = mongo.connect("shop")
    rights = [{"resource": {"db": "shop", "collection": name}, "actions": ["find"]} for name in ("renamed", "orders")]
    shop.command("createRole", "narrow", privileges=rights, roles=[])
    shop.command("createUser", "narrow", pwd="pw", roles=["narrow"])
    narrow = session("--conn", f"mongodb://narrow:pw@127.0.0.1:{mongo.port}/shop", *MASKS, "--timeout", 60_000)
    assert set(first(narrow, "renamed").values()) == {"***"}
    assert first(narrow, "orders")["email"] == "open"


def test_any_other_use_is_refused(server):
    for where in (
        {"email": {"$regex": "^p"}},
        {"$or": [{"name": "x"}, {"cards.0.number": "1"}]},
        {"cards": {"$elemMatch": {"number": "1"}}},
        {"cards": {"kind": "visa", "number": "1"}},
        {f"secrets.{PLANTED}-1": {"$exists": True}},
        {"$expr": {"$gt": [{"$symbol": "$email"}, "a"]}},
        {"$expr": {"$gt": [{"$getField": "email"}, "a"]}},
        {"$jsonSchema": {"properties": {"email": {"pattern": "^p"}}}},
    ):
        for tool in ("find", "count"):
            server.fails("refused", tool, collection="customer", filter=where)
    server.fails("refused", "find", collection="customer", sort={"cards": 1})
    server.fails("refused", "find", collection="customer", projection={"k": {"$meta": "indexKey"}})
    for stage in (
        {"$group": {"_id": "$email"}},
        {"$project": {"all": {"$objectToArray": "$$ROOT"}}},
        {"$group": {"_id": 1, "x": {"$top": {"sortBy": {"email": 1}, "output": "$name"}}}},
        {"$lookup": {"from": "orders", "localField": "email", "foreignField": "email", "as": "x"}},
        {"$lookup": {"from": "orders", "let": {"e": "$email"}, "pipeline": [{"$sortByCount": "$$e"}], "as": "x"}},
        {"$redact": {"$cond": [{"$eq": ["$number", "1"]}, "$$PRUNE", "$$DESCEND"]}},
    ):
        server.fails("refused", "aggregate", collection="customer", pipeline=[stage])


def test_ordinary_pipelines_run(server):
    for stages in (
        [{"$match": {"buyer": {"$ne": []}, "email": "open"}}, {"$set": {"n": {"$size": "$buyer"}}}],
        [{"$unwind": "$buyer"}, {"$group": {"_id": "$buyer.name", "sum": {"$sum": "$total"}}}, {"$sort": {"sum": -1}}],
        [{"$set": {"buyer": {"$arrayElemAt": ["$buyer", 0]}}}, {"$sortByCount": "$buyer.name"}],
        [{"$replaceWith": {"$mergeObjects": [{"$first": "$buyer"}, "$$ROOT"]}}, {"$sort": {"name": 1}}],
        [{"$set": {"b": {"$filter": {"input": "$buyer", "as": "b", "cond": {"$eq": ["$$b.name", "Ada"]}}}}}],
        [
            {"$set": {"names": {"$map": {"input": "$buyer", "in": {"$toUpper": "$$this.name"}}}}},
            {"$sort": {"names": 1}},
        ],
        [{"$set": {"buyer": {"$first": "$buyer.name"}}}, {"$sortByCount": "$buyer"}],
        [{"$match": {"$expr": {"$ne": ["$buyer", []]}}}],
        [{"$set": {"known": {"$cond": [{"$first": "$buyer"}, 1, 0]}}}, {"$sort": {"known": 1}}],
        [{"$setWindowFields": {"sortBy": {"total": 1}, "output": {"rank": {"$rank": {}}}}}],
        [{"$facet": {"n": [{"$count": "n"}], "top": [{"$sort": {"total": -1}}, {"$limit": 1}]}}],
    ):
        assert PLANTED not in str(first(server, "orders", BUYER, *stages))


def test_descriptions_searches_plans_and_errors_show_no_value(mongo, server):
    described = server.ok("describe_collection", collection="customer")
    assert {each["path"] for each in described["fields"] if "masked" in each} == {"email", "cards.number", "secrets"}
    answers = [
        described,
        server.read("mongodb://schema/keyed"),
        server.ok("search_schema", query="customer secrets keyed"),
        server.ok("find", collection="one", explain=True),
        server.ok("aggregate", collection="one", pipeline=[BUYER], explain=True),
        server.fails("sql_error", "aggregate", collection="customer", pipeline=[{"$replaceWith": "$cards"}]),
    ]
    assert PLANTED not in json.dumps(answers)
    assert f"{PLANTED}-1" not in server.text("search_schema", query="customer", value=PLANTED)
    assert "$mtch" in server.fails("sql_error", "aggregate", collection="orders", pipeline=[{"$mtch": {}}])["message"]
    report = run("check", "--conn", mongo.create("shop"), "--mask", "customer.cards.number,custmer.email").stdout
    assert report.count("the policy entry") == 1
    assert "The collection customer is closed" in report


def test_a_mask_that_matches_no_field_closes_its_collection(mongo, session):
    firm = mongo.connect("firm")
    firm.people.insert_many([*({"Email": PLANTED} for _ in range(2000)), {"ssn": PLANTED}])
    firm.staff.insert_one({"email": PLANTED})
    firm.wages.insert_one({"amount": PLANTED})
    firm.create_collection("empty")
    for view in ("payroll", "published"):
        firm.create_collection(view, viewOn="wages", pipeline=[{"$project": {"_id": 0, "n": {"$literal": 1}}}])
    masks = "people.email,people.ssn,people.passport,staff.e_mail,empty.email"
    policy = ("--mask", masks, "--deny-tables", "wage", "--allow-tables", "*,published", "--timeout", 60_000)
    server = session("--conn", mongo.create("firm"), *policy)
    assert server.ok("find", collection="people", limit=1)["documents"][0]["Email"] == "***"
    assert server.ok("find", collection="empty")["documents"] == []
    assert "staff.email?" in server.fails("not_available", "find", collection="staff")["hint"]
    assert "wages?" in server.fails("not_available", "find", collection="wages")["hint"]
    server.fails("not_available", "find", collection="payroll")
    assert server.ok("find", collection="published")["documents"] == [{"n": 1}]
    firm.people.update_many({}, {"$rename": {"Email": "mail"}})
    assert "people.mail?" in server.fails("not_available", "find", collection="people")["hint"]


FIELDS = st.sampled_from("name email cards cards.kind cards.number cards.0.number x x.email x.name y contact".split())
REFERENCES = FIELDS.map("${}".format) | st.sampled_from(["$$ROOT", "$$CURRENT.email", "$name", "$_id"])
EXPRESSIONS = st.recursive(
    REFERENCES,
    lambda inner: st.one_of(
        st.builds(lambda op, a: {op: [a]}, st.sampled_from(["$first", "$type", "$toString", "$mergeObjects"]), inner),
        st.builds(lambda op, a, b: {op: [a, b]}, st.sampled_from(["$ifNull", "$cmp", "$max"]), inner, inner),
        st.builds(lambda a, b: {"$cond": [a, b, {"$gt": [a, None]}]}, inner, inner),
        st.builds(lambda a, b: {"name": a, "email": b}, inner, inner),
        st.builds(lambda a, b: {"$let": {"vars": {"CURRENT": a}, "in": b}}, inner, inner),
        st.builds(lambda a, to: {"$map": {"input": [a], "in": f"$$this.{to}"}}, inner, FIELDS),
    ),
    max_leaves=3,
)
TARGETS = st.sampled_from(["x", "y", "name", "x.name", "email", "cards"])
STAGES = st.one_of(
    st.builds(lambda op, to, value: {op: {to: value}}, st.sampled_from(["$set", "$project"]), TARGETS, EXPRESSIONS),
    st.builds(
        lambda field, flag: {"$project": {field: flag}}, FIELDS, st.sampled_from([0, 1, {"$numberDecimal": "1"}])
    ),
    st.builds(lambda value: {"$replaceWith": {"$mergeObjects": [{"_id": "$_id"}, value]}}, EXPRESSIONS),
    st.builds(lambda field: {"$unwind": f"${field}"}, FIELDS),
    st.builds(lambda value: {"$facet": {"x": [{"$set": {"name": value}}]}}, EXPRESSIONS),
    st.builds(lambda to, other: {"$lookup": {"from": other, "pipeline": [], "as": to}}, TARGETS, st.just("renamed")),
    st.just({"$unionWith": "customer"}),
)
PICKS = st.one_of(
    st.builds(lambda field: {"$match": {field: {"$gt": "q"}}}, FIELDS),
    st.builds(lambda field: {"$sort": {field: -1, "_id": 1}}, FIELDS),
)


def test_no_answer_depends_on_a_masked_value(mongo, server, session):
    twin = session("--conn", mongo.create("twin"), *MASKS, "--timeout", 60_000)
    outcomes = []

    @settings(max_examples=settings().max_examples // 2)
    @given(st.lists(STAGES, max_size=2), st.lists(STAGES | PICKS, max_size=3))
    def check(view, pipeline):
        answers = []
        for name, each in (("shop", server), ("twin", twin)):
            mongo.connect(name).command("collMod", "one", viewOn="customer", pipeline=view_of(view))
            answers.append(each.call("aggregate", collection="one", pipeline=pipeline))
        assert PLANTED not in str(answers).lower()
        for answer in answers:
            answer.pop("result", None)  # The name of the kept result is random.
        assert answers[0] == answers[1]
        outcomes.append(answers[0].get("error"))

    def view_of(stages):
        from bson import json_util

        return json_util.loads(json.dumps(stages))

    check()
    assert "refused" in outcomes
    assert outcomes.count(None) > len(outcomes) / 3
