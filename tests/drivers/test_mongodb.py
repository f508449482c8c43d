import datetime
import json
import socket

import pytest

from dbmcp.sources.registry import driver_for, target_for
from tests.engines.mongodb import PASSWORD, MongoDB
from tests.support.bare import BareClient
from tests.support.client import DBMCP, Session, environment, eventually, run
from tests.support.engine import PLANTED
from tests.support.programs import free_port

OID = "65a000000000000000000001"
EXACT = {
    "_id": {"$oid": OID},
    "small": 2**53 - 1,
    "big": {"$numberLong": "9007199254740993"},
    "price": {"$numberDecimal": "1.10"},
    "ratio": 0.1,
    "nan": {"$numberDouble": "NaN"},
    "at": {"$date": "2024-02-29T01:02:03.004Z"},
    "far": {"$date": {"$numberLong": "9000000000000000"}},
    "uuid": {"$binary": {"base64": "AAAAAAAAAAAAAAAAAAAAAQ==", "subType": "04"}},
    "link": {"$ref": "orders", "$id": {"$numberLong": "-9007199254740993"}},
    "items": [{"pattern": {"$regularExpression": {"pattern": "^a", "options": "i"}}}, None, True],
}


def join(collection, pipeline=()):
    return {"$lookup": {"from": collection, "pipeline": list(pipeline), "as": "joined"}}


def endless(mark):
    """Each level depends on the one above it, so that the server can cache none."""
    stages = [{"$match": {"$expr": {"$ne": ["$$above", mark]}}}]
    for _ in range(6):
        lookup = {"from": "orders", "let": {"above": "$_id"}, "pipeline": stages, "as": "joined"}
        stages = [stages[0], {"$lookup": lookup}, {"$count": "n"}]
    return stages[1:]


@pytest.fixture(scope="module")
def mongo(start_engine):
    engine = start_engine(MongoDB)
    from bson import DatetimeConversion, json_util

    shop = engine.connect("shop")
    shop.customer.insert_many(
        [
            {"_id": 1, "name": "Ada", "address": {"city": "Oslo"}, "tags": [{"label": "new"}, {"label": "vip"}]},
            {"_id": 2, "name": "Björn", "address": None},
        ]
    )
    shop.customer.create_index("name", unique=True)
    start = datetime.datetime(2024, 1, 1)
    shop.orders.insert_many({"_id": n, "customer": n % 2 + 1, "at": start + datetime.timedelta(n)} for n in range(150))
    shop.api_key.insert_one({"_id": 1, "secret": PLANTED})
    options = json_util.RELAXED_JSON_OPTIONS.with_options(datetime_conversion=DatetimeConversion.DATETIME_AUTO)
    shop.exact.insert_one(json_util.loads(json.dumps(EXACT), json_options=options))
    shop.create_collection("key_view", viewOn="api_key", pipeline=[])
    shop.create_collection("keyed_orders", viewOn="orders", pipeline=[join("key_view")])
    return engine


@pytest.fixture(scope="module")
def server(mongo):
    with Session("--conn", mongo.create("shop"), "--mode", "full", env={"TZ": "Asia/Kathmandu"}) as session:
        yield session


def test_it_is_always_read_only(server):
    reading = {"list_collections", "describe_collection", "find", "aggregate", "count"}
    assert set(server.tools()) == {"db_info", "search_schema", "db_health", "query_results", *reading}
    info = server.ok("db_info")
    assert (info["driverId"], info["database"], info["accessMode"]) == ("MongoDB", "shop", "readonly")
    assert (info["timeoutMs"], info["readOnlyEnforcedBy"]) == (5000, ["guard"])
    assert PASSWORD not in json.dumps(info)


def test_system_collections_are_neither_listed_nor_read(server):
    names = ["api_key", "customer", "exact", "key_view", "keyed_orders", "orders"]
    assert server.ok("list_collections") == {"collections": names}
    server.fails("not_available", "find", collection="system.views")
    server.fails("not_available", "aggregate", collection="orders", pipeline=[{"$unionWith": "system.views"}])
    assert "orders" in server.fails("not_available", "count", collection="ordrs")["hint"]


def test_describe_and_the_resource(server):
    described = server.ok("describe_collection", collection="customer")
    assert {field["path"]: (sorted(field["types"]), field["presence"]) for field in described["fields"]} == {
        "_id": (["int"], 1),
        "name": (["string"], 1),
        "address": (["null", "object"], 1),
        "address.city": (["string"], 0.5),
        "tags": (["array"], 0.5),
        "tags.label": (["string"], 0.5),
    }
    assert {"name": "name_1", "key": {"name": 1}, "unique": True} in described["indexes"]
    assert server.ok("describe_collection", collection="orders", sampleSize=7)["sampled"] == 7
    assert "mongodb://schema/key_view" in server.resources()
    assert [field["path"] for field in server.read("mongodb://schema/key_view")["fields"]] == ["_id", "secret"]


def test_find_pages_and_limits(server):
    page = server.ok(
        "find", collection="orders", filter='{"customer":1}', projection={"_id": 1}, sort={"at": -1}, limit=2, offset=1
    )
    del page["result"]
    assert page == {"documents": [{"_id": 146}, {"_id": 144}], "truncated": True, "nextOffset": 3}
    assert len(server.ok("find", collection="orders")["documents"]) == 20
    assert len(server.ok("find", collection="orders", limit=500)["documents"]) == 100
    assert server.ok("find", collection="customer", limit=2)["truncated"] is False


def test_aggregate_and_count(server):
    grouped = [{"$group": {"_id": "$customer", "n": {"$sum": 1}}}, {"$sort": {"_id": 1}}]
    assert server.ok("aggregate", collection="orders", pipeline=grouped)["documents"] == [
        {"_id": 1, "n": 75},
        {"_id": 2, "n": 75},
    ]
    everything = server.ok("aggregate", collection="orders", pipeline=[])
    assert (len(everything["documents"]), everything["truncated"]) == (100, True)
    assert server.ok("count", collection="orders", filter={"at": {"$lt": {"$date": "2024-01-04"}}}) == {"count": 3}
    assert server.ok("count", collection="customer", filter={"name": {"$regex": ".", "$ne": "Ada"}}) == {"count": 1}


def test_values_are_exact_out_and_in(server):
    assert server.ok("find", collection="exact")["documents"] == [EXACT]
    for field in EXACT.keys() - {"items"}:
        assert server.ok("count", collection="exact", filter={field: EXACT[field]}) == {"count": 1}, field
    assert server.ok("count", collection="exact", filter={"big": {"$numberLong": "9007199254740992"}}) == {"count": 0}


def test_bad_requests_are_named(server):
    for bad in ({"_id": {"$oid": "xyz"}}, {"at": {"$date": "soon"}}, json.dumps({"n": 2**70}), {"a\0": 1}):
        server.fails("invalid_argument", "find", collection="orders", filter=bad)
    server.fails("invalid_argument", "find", collection="orders", filter='{"a":' * 300 + "1" + "}" * 300)
    server.fails("invalid_argument", "find", collection="orders", sort={"at": "newest"})
    server.fails("invalid_argument", "aggregate", collection="orders", pipeline=[1])
    assert "$mtch" in server.fails("sql_error", "aggregate", collection="orders", pipeline=[{"$mtch": {}}])["message"]


@pytest.mark.parametrize(
    "stage",
    [
        {"$out": "copy"},
        {"$merge": {"into": "copy"}},
        {"$match": {"$or": [{"$where": "true"}]}},
        {"$set": {"a": {"$function": {"body": "function() {}", "args": [], "lang": "js"}}}},
        {"$group": {"_id": 1, "a": {"$accumulator": {}}}},
        {"$collStats": {}},
        {"$indexStats": {}},
        {"$currentOp": {}},
        {"$listCatalog": {}},
        {"$changeStream": {}},
        {"$lookup": {"from": {"db": "admin", "coll": "orders"}, "pipeline": [], "as": "a"}},
        {"$unionWith": {"db": "admin", "coll": "orders"}},
        {"$unionWith": {"$symbol": "api_key"}},
        {"$unionWith": {"coll": {"$symbol": "api_key"}}},
    ],
)
def test_more_than_a_read_is_refused_at_any_depth(server, mongo, stage):
    for pipeline in ([stage], [{"$facet": {"a": [join("customer", [stage])]}}]):
        server.fails("refused", "aggregate", collection="orders", pipeline=pipeline)
    assert "copy" not in mongo.connect("shop").list_collection_names()


def test_find_and_count_are_guarded_too(server):
    server.fails("refused", "count", collection="orders", filter={"$where": "true"})
    server.fails("refused", "find", collection="orders", filter={"$query": {}, "find": "api_key"})
    server.fails("refused", "find", collection="orders", projection={"a": {"$function": {}}})


@pytest.mark.parametrize("policy", [("--deny-tables", "api_*"), ("--allow-tables", "shop.orders,customer,exact")])
def test_the_policy_holds_in_joins_and_views(mongo, session, policy):
    server = session("--conn", mongo.create("shop"), *policy)
    assert server.ok("list_collections")["collections"] == ["customer", "exact", "orders"]
    assert "key" not in json.dumps(list(server.resources()))
    for name in ("api_key", "key_view", "keyed_orders"):
        for tool in ("find", "count", "describe_collection"):
            server.fails("not_available", tool, collection=name)
        graph = {"from": name, "startWith": 1, "connectFromField": "_id", "connectToField": "_id", "as": "a"}
        for stage in (join(name), {"$graphLookup": graph}, {"$unionWith": name}, {"$unionWith": {"coll": name}}):
            for pipeline in ([stage], [{"$facet": {"a": [join("customer", [stage])]}}]):
                server.fails("not_available", "aggregate", collection="orders", pipeline=pipeline)
    hidden, absent = (server.text("find", collection=name) for name in ("api_key", "api_kez"))
    assert hidden.replace("api_key", "api_kez") == absent
    joined = server.ok("aggregate", collection="orders", pipeline=[{"$limit": 1}, join("customer")])
    assert len(joined["documents"][0]["joined"]) == 2


def test_explain_gives_the_plan_and_runs_nothing(server):
    plan = server.ok("find", collection="customer", filter={"name": {"$gt": "A"}}, explain=True)["plan"]
    assert "IXSCAN indexName=name_1" in plan
    assert "COLLSCAN" in server.ok("find", collection="orders", sort={"at": -1}, offset=3, explain=True)["plan"]
    assert "$lookup" in server.ok("aggregate", collection="orders", pipeline=endless("plan"), explain=True)["plan"]
    server.fails("refused", "aggregate", collection="orders", pipeline=[{"$out": "copy"}], explain=True)


def test_every_operation_has_a_time_limit_and_one_client_serves_all(mongo, session):
    watched = mongo.connect("watched")
    watched.note.insert_one({"n": 1})
    watched.command("profile", 0, slowms=-1)  # Every command is then logged.
    server = session("--conn", mongo.create("watched"))
    for tool in ("find", "count", "describe_collection"):
        server.ok(tool, collection="note")
    server.ok("aggregate", collection="note", pipeline=[])
    watched.command("profile", 0, slowms=100)
    logged = [json.loads(line).get("attr", {}) for line in mongo.client.admin.command("getLog", "global")["log"]]
    ours = [each for each in logged if each.get("appName") == "dbmcp" and each.get("ns", "").startswith("watched.")]
    commands = [each["command"] for each in ours if "command" in each]
    assert {next(iter(command)) for command in commands} >= {"find", "aggregate", "listCollections", "listIndexes"}
    assert all(0 < command["maxTimeMS"] <= 5001 for command in commands)
    assert len({str(command["lsid"]) for command in commands if "ping" not in command}) == 1


def test_a_time_out_stops_the_operation(mongo, session):
    server = session("--conn", mongo.create("shop"), "--timeout", "1500")
    eventually(lambda: "count" in server.call("count", collection="orders"))
    server.fails("timeout", "aggregate", collection="orders", pipeline=endless("timed"))
    eventually(lambda: not mongo.running("shop", "timed"))
    assert server.ok("count", collection="orders") == {"count": 150}


def test_a_cancelled_call_stops_in_the_server(mongo):
    with BareClient([*DBMCP, "--conn", mongo.create("shop"), "--timeout", "600000"], env=environment()) as client:
        number = client.start("aggregate", collection="orders", pipeline=endless("cancelled"))
        eventually(lambda: mongo.running("shop", "cancelled"))
        client.notify("notifications/cancelled", {"requestId": number})
        eventually(lambda: not mongo.running("shop", "cancelled"))
        assert client.call("count", collection="orders") == {"count": 150}


def test_a_server_that_is_down_is_unavailable_until_it_is_back(start_engine, session):
    mongo = start_engine(MongoDB)
    server = session("--conn", mongo.create("shop"), "--timeout", "600000")
    server.ok("list_collections")
    mongo.client.admin.command("fsync")
    mongo.daemon.kill()
    assert "refused" in server.fails("unavailable", "list_collections")["message"]
    mongo.daemon.start()
    assert server.ok("list_collections") == {"collections": []}


def test_a_silent_server_is_unavailable(mongo, session):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = session("--conn", f"mongodb://127.0.0.1:{silent.getsockname()[1]}/shop?serverSelectionTimeoutMS=500")
        server.fails("unavailable", "list_collections")


def test_logins_and_the_connect_tool(mongo, session):
    mongo.connect("shop").command(
        "createRole",
        "one",
        roles=[],
        privileges=[{"resource": {"db": "shop", "collection": "orders"}, "actions": ["find"]}],
    )
    mongo.connect("shop").command("createUser", "narrow", pwd="p@ss:/?é", roles=["one"])
    server, url = session(), mongo.create("shop")
    wrong = server.fails("unavailable", "connect", connection_string=url.replace(PASSWORD, "wrong-Secret-17"))
    assert "Authentication failed" in wrong["message"]
    for option in ("tlsCAFile=/none.pem", "authMechanism=MONGODB-AWS"):
        server.fails("refused", "connect", connection_string=f"{url}&{option}")
    fields = {"driver_id": "MongoDB", "server": f"127.0.0.1:{mongo.port}", "database": "shop"}
    assert server.ok("connect", **fields, user="narrow", password="p@ss:/?é", mode="full")["accessMode"] == "readonly"
    assert "run_query" not in server.tools()
    assert server.ok("list_collections") == {"collections": ["orders"]}
    assert server.ok("describe_collection", collection="orders")["indexes"] == []
    assert "Secret" not in json.dumps(wrong) + server.log


def test_a_view_that_cannot_be_looked_into_is_hidden_with_any_collection(mongo, session):
    database = mongo.connect("unread")
    database.pay.insert_one({"amount": PLANTED})
    database.command("create", "report", viewOn="pay", pipeline=[])
    rights = [{"resource": {"db": "unread", "collection": name}, "actions": ["find"]} for name in ("pay", "report")]
    database.command("createRole", "two", roles=[], privileges=rights)
    database.command("createUser", "narrow", pwd="pw", roles=["two"])
    conn = f"mongodb://narrow:pw@127.0.0.1:{mongo.port}/unread"
    assert session("--conn", conn).ok("count", collection="report")["count"] == 1
    assert session("--conn", conn, "--deny-tables", "pay").ok("list_collections") == {"collections": []}


def test_url_options_are_passed_on_or_refused(mongo, session):
    server, url = session(), mongo.create("shop")
    assert "SSL" in server.fails("unavailable", "connect", connection_string=f"{url}&tls=true")["message"]
    assert "tls" in server.fails("unavailable", "connect", connection_string=f"{url}&tls=please")["message"]
    # PyMongo rejects this before it looks anything up.
    assert "port" in server.fails("unavailable", "connect", connection_string=url.replace(":", "+srv:", 1))["message"]
    assert run("--conn", f"{url}&sslmode=require").returncode == 2
    overridden = run("call", "count", "collection=orders", "--conn", url.partition("shop?")[0], "--database", "shop")
    assert json.loads(overridden.stdout) == {"count": 150}


def test_a_replica_set_is_found_among_several_hosts(start_engine, session):
    mongo = start_engine(MongoDB, "rs0")
    mongo.connect("shop").note.insert_one({"n": 1})
    url = mongo.create("shop").replace("@", f"@127.0.0.1:{free_port()},") + "&readPreference=secondaryPreferred"
    server = session()
    server.fails("unavailable", "connect", connection_string=f"{url}&replicaSet=other")
    server.ok("connect", connection_string=f"{url}&replicaSet=rs0")
    assert server.ok("count", collection="note") == {"count": 1}
    tagged = url.replace("secondaryPreferred", "nearest") + "&appName=@acct@&readPreferenceTags="
    server.ok("connect", connection_string=f"{tagged}nodeType:ANALYTICS&readPreferenceTags=")
    assert server.ok("count", collection="note") == {"count": 1}


def test_search_finds_collections_by_their_sampled_fields(mongo, session):
    server = session("--conn", mongo.create("shop"), "--deny-tables", "api_*")
    best = server.ok("search_schema", query="In which city do they live?")["tables"][0]
    assert (best["name"], best["type"]) == ("customer", "collection")
    assert {"address.city string", "tags.label string"} <= set(best["columns"])
    nothing = server.ok("search_schema", query="secret")
    assert (nothing["tables"], "list_collections" in nothing["message"]) == ([], True)
    assert "key" not in json.dumps(nothing)


def test_search_sees_a_new_field_and_names_what_it_could_not_sample(mongo, session):
    zoo = mongo.connect("zoo")
    zoo.animal.insert_one({"legs": 4})
    zoo.create_collection("broken", viewOn="animal", pipeline=[{"$project": {"n": {"$divide": ["$legs", 0]}}}])
    server = session("--conn", mongo.create("zoo"))
    assert server.ok("search_schema", query="legs")["warning"].startswith("1 of 2 collections")
    zoo.animal.insert_one({"stripes": 40})
    assert [table["name"] for table in server.ok("search_schema", query="stripes")["tables"]] == ["animal"]


def test_every_set_of_tags_reaches_the_client_in_order():
    from pymongo import MongoClient

    text = "mongodb://127.0.0.1/x?readPreference=secondary&readPreferenceTags=a:1,b:2&readPreferenceTags=&appName=@a@"
    driver = driver_for(target_for(text), trusted=True)
    with MongoClient(driver._url(driver._options, ""), connect=False) as client:
        assert client.read_preference.tag_sets == [{"a": "1", "b": "2"}, {}]
        assert client.options.pool_options.appname == "@a@"


def test_a_plain_string_for_an_object_id_gets_a_hint(mongo, session):
    from bson import ObjectId

    mongo.connect("hints").note.insert_one({"_id": ObjectId(OID), "text": OID})
    server = session("--conn", mongo.create("hints"))
    for answer in (
        server.ok("find", collection="note", filter={"_id": OID}),
        server.ok("count", collection="note", filter={"$or": [{"_id": {"$in": [OID]}}]}),
        server.ok("aggregate", collection="note", pipeline=[{"$match": {"_id": OID}}]),
    ):
        assert f'{{"$oid":"{OID}"}}' in answer["hint"]
    for day in ("2024-01-01", "ISODate('2024-01-01')"):
        assert '{"$date":"2024-01-01"}' in server.ok("count", collection="note", filter={"at": {"$gt": day}})["hint"]
    shell = f'{{"at": ISODate("2024-01-01"), "_id": ObjectId("{OID}")}}'
    for tool, arguments in (("find", {"filter": shell}), ("aggregate", {"pipeline": f'[{{"$match": {shell}}}]'})):
        hint = server.fails("invalid_argument", tool, collection="note", **arguments)["hint"]
        assert "$date" in hint
        assert "$oid" in hint
    for where in ({"text": OID}, {"text": {"$oid": OID}}, {"text": "other"}):
        assert "hint" not in server.ok("find", collection="note", filter=where)
