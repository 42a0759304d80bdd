"""`fleet mqtt` as a service, between a real Mosquitto and the proxy."""

import json
import os
import re
import signal
from contextlib import contextmanager
from urllib.parse import quote

import pytest
import trustme

from catalog.broker import Broker, request
from catalog.workspace import calls_in, tally
from harness import configured, wait_until
from puppeteer import text_of

NOTE = "mcp__arm__note"
LOGIN = ("bridge", "p@ss:w/rd-7391")


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path / "broker") as broker:
        yield broker


@contextmanager
def bridged(folder, *arguments: str, key=("operator",), robots=None, **variables: str):
    """Yields a fleet that is up. Its `config` is what fleet.yaml says, and `calls()` what `arm` has run."""
    ledger = folder / "ledger"
    service = {"command": "fleet", "args": ["mqtt", *arguments], "env": {"FLEET_KEY": None, **variables}}
    robots = {"arm": tally(env={"LEDGER": str(ledger)}), **(robots or {})}
    with configured(folder, {"robots": robots}) as fleet:
        fleet.environment["BRIDGE_KEY"] = fleet.add_key("bridge", *key)
        service["env"]["FLEET_KEY"] = "${BRIDGE_KEY}"
        fleet.config = {"robots": robots, "services": {"mqtt": service}}
        fleet.calls = lambda: calls_in(ledger)
        fleet.configure(fleet.config)
        fleet.up()
        yield fleet


@pytest.fixture
def fleet(tmp_path, broker):
    with bridged(tmp_path, broker.url) as fleet:
        yield fleet


@pytest.fixture
def runtime(broker, fleet):
    return served(broker)


def served(broker, **options):
    runtime = broker.join(**options)
    runtime.await_tool(NOTE)
    return runtime


def bridge_pid(fleet) -> int | None:
    [service] = fleet.status()["services"]
    return service["pid"]


def restart(fleet):
    fleet.run("restart", "mqtt")


def kill(fleet):
    os.kill(bridge_pid(fleet), signal.SIGKILL)


def replace_bridge(fleet, runtime, end):
    before = len(runtime.heard("tools/registry"))
    end(fleet)

    def is_back():
        sizes = [len(json.loads(it.payload)["tools"]) for it in runtime.heard("tools/registry")[before:]]
        return 0 in sizes and sizes[-1] > 0

    wait_until(is_back, "the registry is emptied and filled again")


def test_the_registry_is_retained_and_holds_function_specs(broker, runtime):
    late = served(broker)
    [message, *_] = late.heard("tools/registry")
    assert (message.retain, message.qos) == (True, 1)
    assert {tool["type"] for tool in json.loads(message.payload)["tools"]} == {"function"}
    assert late.registry()[NOTE] == {
        "name": NOTE,
        "description": "Repeats the text.",
        "parameters": {"type": "object", "properties": {"text": {"type": "string"}}},
    }
    assert late.registry()["mcp__arm__getenv"]["description"] == ""


def test_each_topic_and_spelling_of_a_request(fleet, runtime):
    ways = [
        ("tool.call.request", "tool.call.result", "mcp:arm:note", dict),
        ("tool.call.request/worker/7", "tool.call.result", NOTE, json.dumps),
        ("tools/call", "tools/result", NOTE, dict),
    ]
    for topic, answers, name, spell in ways:
        payload = {"call_id": topic, "name": name, "arguments": spell({"text": topic})}
        answer = runtime.ask(payload, topic, topic, answers)
        assert text_of(answer["result"]) == topic
        assert "error" not in answer
    assert fleet.calls() == [f"note {topic}" for topic, *_ in ways]
    results = runtime.heard("tool.call.result") + runtime.heard("tools/result")
    assert [message.qos for message in results] == [1, 1, 1]
    assert set(fleet.callers_of("note")) == {("bridge", "operator")}


def test_a_message_id_stands_in_for_a_call_id(fleet, runtime):
    for _ in range(2):
        runtime.publish(
            "tool.call.request", {"message_id": "ab" * 16, "name": NOTE, "arguments": {"text": "a"}}
        )
        wait_until(lambda: runtime.heard("tool.call.result"), "it is answered")
    runtime.call(NOTE, "after")
    assert fleet.calls() == ["note a", "note after"]


def test_bad_requests_are_answered_and_run_nothing(fleet, runtime):
    for payload in [{"name": NOTE, "arguments": {}}, "{not json", "[]", "[" * 5000]:
        assert runtime.ask(payload, "unknown")["error"]
    for index, fields in enumerate(
        [
            {},
            {"name": "note"},
            {"name": "mcp:nobody:note"},
            {"name": NOTE, "arguments": "{not json"},
            {"name": NOTE, "arguments": [1]},
        ]
    ):
        answer = runtime.ask({"call_id": f"c{index}", **fields}, f"c{index}")
        assert answer["error"] and "result" not in answer, fields
    runtime.call(NOTE, "after")
    assert fleet.calls() == ["note after"]


def test_a_tool_that_fails_gives_its_own_result(runtime):
    result = runtime.call("mcp:arm:fail")["result"]
    assert (result["isError"], result["content"][0]["text"]) == (True, "it jammed")


def test_a_request_may_be_large_but_not_over_the_limit(runtime):
    assert runtime.call(NOTE, "x" * 2_000_000)["error"].startswith("not sent:")
    text = "x" * 300_000
    assert text_of(runtime.call(NOTE, text)["result"]) == text


def test_a_result_cannot_make_the_bridge_publish(runtime):
    assert "mqtt_publish" in runtime.call("mcp:arm:announce")["result"]["structuredContent"]
    runtime.call(NOTE)
    topics = {message.topic for message in runtime.messages}
    assert topics == {"llm/tools/registry", "llm/tool.call.request", "llm/tool.call.result"}


def test_a_burst_with_duplicates_runs_each_call_once(fleet, runtime):
    ids = [f"c{index}" for index in range(40)]
    for call_id in ids:
        for _ in range(2):
            runtime.client.publish(
                "llm/tool.call.request", json.dumps(request(call_id, NOTE, call_id)), qos=1
            )
    wait_until(
        lambda: all(any("result" in it for it in runtime.results(id)) for id in ids), "all have results"
    )
    runtime.call(NOTE, "after")
    assert sorted(fleet.calls()) == sorted(f"note {text}" for text in [*ids, "after"])


@pytest.mark.parametrize("end", [restart, kill])
def test_a_call_id_never_runs_again(fleet, runtime, end):
    first = runtime.call(NOTE, "once", "done")
    assert runtime.call(NOTE, "once", "done")["result"] == first["result"]
    runtime.publish("tool.call.request", request("open", "mcp:arm:hang", "once"))
    wait_until(lambda: "hang once" in fleet.calls(), "the call is open")

    replace_bridge(fleet, runtime, end)
    again = runtime.call(NOTE, "once", "done")
    assert again.get("result") == first["result"] or again["error"]
    # It did reach the robot, so a caller must not be told that it is safe to repeat.
    assert not runtime.call("mcp:arm:hang", "once", "open")["error"].startswith("not sent")
    runtime.call(NOTE, "after")
    assert fleet.calls() == ["note once", "hang once", "note after"]


def test_another_call_under_a_used_id_does_not_get_the_first_ones_result(fleet, runtime):
    runtime.call(NOTE, "first", "c1")
    assert runtime.call(NOTE, "second", "c1")["error"].startswith("not sent:")
    assert fleet.calls() == ["note first"]


def test_a_retained_request_never_runs(tmp_path, broker):
    runtime = broker.join()
    for topic in ("tool.call.request", "tools/call"):
        runtime.publish(topic, request(topic, NOTE, "stale"), retain=True)
    with bridged(tmp_path, broker.url) as fleet:
        runtime.await_tool(NOTE)
        runtime.call(NOTE, "fresh")
        assert fleet.calls() == ["note fresh"]


def test_a_request_sent_while_the_bridge_is_away_does_not_run_late(fleet, runtime):
    fleet.run("stop", "mqtt")
    wait_until(lambda: runtime.registry() == {}, "the registry is empty")
    runtime.publish("tool.call.request", request("late", NOTE, "late"))
    fleet.run("start", "mqtt")
    runtime.await_tool(NOTE)
    runtime.call(NOTE, "fresh")
    assert fleet.calls() == ["note fresh"]


def test_the_registry_follows_a_reload(fleet, runtime):
    fleet.config["robots"]["leg"] = tally("step.v2")
    fleet.configure(fleet.config)
    fleet.run("reload")
    runtime.await_tool("mcp__leg__note")
    [mended] = [name for name in runtime.registry() if "step" in name]
    assert re.fullmatch(r"[\w-]{1,64}", mended)
    for name in (mended, "mcp:leg:step.v2"):
        assert text_of(runtime.call(name, "left")["result"]) == "left"

    del fleet.config["robots"]["leg"]
    fleet.configure(fleet.config)
    fleet.run("reload")
    wait_until(lambda: "mcp__leg__note" not in runtime.registry(), "the robot leaves the registry")


def test_an_overwritten_registry_is_restored(broker, runtime):
    forged = {"tools": [{"type": "function", "function": {"name": "forged"}}]}
    runtime.publish("tools/registry", forged, retain=True)
    wait_until(
        lambda: any(b"forged" in it.payload for it in runtime.heard("tools/registry")), "it is replaced"
    )
    runtime.await_tool(NOTE)
    assert "forged" not in served(broker).registry()


def test_down_leaves_an_empty_registry(broker, fleet, runtime):
    fleet.down()
    late = broker.join()
    wait_until(lambda: late.registry() == {}, "the retained registry is empty")


def test_the_key_narrows_the_registry_and_the_calls(tmp_path, broker):
    key = ("viewer", "--robots", "arm")
    with bridged(tmp_path, broker.url, "--prefix", "lab/ai", key=key, robots={"leg": tally()}) as fleet:
        runtime = broker.join("lab/ai")
        runtime.await_tool("mcp__arm__getenv")
        assert [name for name in runtime.registry() if "__fleet" not in name] == ["mcp__arm__getenv"]
        for name in ("mcp:arm:note", "mcp:leg:getenv"):
            assert runtime.call(name)["error"].startswith("not sent:")
        assert text_of(runtime.call("mcp:arm:getenv", "FLEET_KEY")["result"]) == "unset"
        assert fleet.calls() == ["getenv FLEET_KEY"]


def test_an_estop_and_a_revoked_key_refuse_calls(fleet, runtime):
    fleet.run("estop", "arm", check=False)
    assert runtime.call(NOTE, "stopped")["error"].startswith("not sent:")
    fleet.run("resume", "arm")
    wait_until(lambda: fleet.robot("arm")["state"] == "ready", "the robot is ready")
    runtime.await_tool(NOTE)
    assert "result" in runtime.call(NOTE, "resumed")
    fleet.run("key", "revoke", "bridge")
    wait_until(lambda: runtime.registry() == {}, "the registry is empty")
    assert fleet.calls() == ["note resumed"]


def test_half_an_emoji_loses_no_request(runtime):
    assert "result" in runtime.call(NOTE, "cut \ud83d")


def test_it_outlasts_the_broker_and_the_proxy(broker, fleet, runtime):
    pid = bridge_pid(fleet)
    runtime.call(NOTE, "once", "first")
    runtime.leave()
    broker.stop()
    broker.start()
    runtime = served(broker)
    runtime.call(NOTE, "once", "first")
    fleet.kill_proxy()
    wait_until(lambda: "result" in runtime.call("mcp:arm:getenv"), "calls work again")
    assert fleet.calls().count("note once") == 1
    assert bridge_pid(fleet) == pid


def test_it_waits_for_a_broker_that_starts_later(tmp_path, broker):
    broker.stop()
    with bridged(tmp_path, broker.url):
        broker.start()
        assert "result" in served(broker).call(NOTE)


@pytest.mark.parametrize("role", [None, "admin"])
def test_it_needs_a_key_that_is_not_an_admins(tmp_path, broker, role):
    with configured(tmp_path, {"robots": {"arm": tally()}}) as fleet:
        fleet.up()
        key = {"FLEET_KEY": fleet.add_key("root", role)} if role else {}
        fleet.environment |= key
        done = fleet.attempt("mqtt", broker.url)
        assert done.returncode != 0
        assert (role or "FLEET_KEY") in done.stderr


@pytest.mark.parametrize("place", ["variables", "url"])
def test_tls_and_a_password(tmp_path, place):
    user, password = LOGIN
    with Broker(tmp_path / "broker", tls=True, login=LOGIN) as broker:
        url, variables = broker.url, {"MQTT_USERNAME": user, "MQTT_PASSWORD": password}
        if place == "url":
            url, variables = url.replace("//", f"//{user}:{quote(password, safe='')}@"), {}
        with bridged(tmp_path, url, "--ca-file", str(broker.ca_file), **variables) as fleet:
            assert text_of(served(broker).call(NOTE, "private")["result"]) == "private"
            assert "7391" not in fleet.log("mqtt") + fleet.run("status", "--json")


@pytest.mark.parametrize(("wrong", "words"), [("authority", "certificate"), ("password", "password|authori")])
def test_a_wrong_authority_or_password_is_named_in_the_log(tmp_path, wrong, words):
    with Broker(tmp_path / "broker", tls=True, login=LOGIN) as broker:
        runtime = broker.join()
        ca_file, (user, password) = broker.ca_file, LOGIN
        if wrong == "authority":
            trustme.CA().cert_pem.write_to_path(ca_file := tmp_path / "other.pem")
        else:
            password = "mistaken"
        login = {"MQTT_USERNAME": user, "MQTT_PASSWORD": password}
        with bridged(tmp_path, broker.url, "--ca-file", str(ca_file), **login) as fleet:

            def complaints():
                lines = fleet.log("mqtt").lower().replace(str(tmp_path).lower(), "").splitlines()
                return [line for line in lines if re.search(words, line)]

            wait_until(complaints, "the bridge says what is wrong")
            assert not runtime.messages
