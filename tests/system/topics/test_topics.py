"""The gateway's protocol, as a stock WebSocket client sees it."""

import json

import pytest

from access.web import fetch, post_json
from catalog.workspace import tally
from harness import running
from topics.gateway import Key, gateway_of
from topics.peer import CANCELLED, CAPTURED, CHAT, EVENT, GATEWAY, PROGRESS, Peer, failure, texts


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with running(tmp_path_factory.mktemp("topics"), {"arm": tally()}) as fleet:
        yield fleet


def test_the_captured_frames_pass_between_two_agents(gateway):
    me, bot = (gateway.join(gateway.key(name=name), "room:alpha") for name in ["me", "bot"])
    frames = initialize, _, call, chat, _, answer = [json.loads(frame) for frame in CAPTURED]
    # The capture lacks the two requests that its last frames refer to.
    slow = me.send({"jsonrpc": "2.0", "id": 814987, "method": "tools/call", "params": {"name": "x"}}, ["bot"])
    asked = bot.send({"jsonrpc": "2.0", "id": "tools/list", "method": "tools/list"}, ["me"], id="g17")
    assert me.hear("tools/list") == asked
    for frame in CAPTURED:
        me.socket.send(frame)
    assert bot.heard_from(me) == [slow, *frames]
    assert bot.response(asked) == answer
    assert me.hear_chat("hi") == chat
    for request in [initialize, call]:
        sent = bot.answer(request, {"for": request["id"]})
        assert me.response(request) == sent
    assert [it["kind"] for it in me.heard].count("system") == 1


def test_the_welcome_has_both_shapes_and_presence_follows(gateway):
    ada = gateway.join(query={"kind": "human", "name": "Ada L."})
    ada.chat("before")
    ada.settle()
    bob = gateway.join()
    assert (bob.heard[0]["from"], bob.heard[0]["to"]) == (GATEWAY, [bob.id])
    [listed] = bob.welcome["participants"]
    assert (listed["id"], listed["name"], listed["kind"]) == (ada.id, "Ada L.", "human")
    assert bob.welcome == bob.welcome | {
        "event": "welcome",
        "participant": bob.welcome["participant"] | {"id": bob.id},
        "protocol": "mcp-x/v0",
        "type": "welcome",
        "topic": gateway.topic,
    }
    assert bob.welcome["history"]["enabled"] is True
    assert "before" not in bob.frames[0]
    joined = ada.hear_presence("join", bob.id)
    assert (joined["from"], joined.get("to")) == (GATEWAY, None)
    assert joined["payload"]["participant"]["kind"] == "agent"
    assert gateway.present(ada) == sorted([ada.id, bob.id])
    # The real client closes with no status code.
    bob.socket.close(None)
    ada.hear_presence("leave", bob.id)
    assert gateway.present(ada) == [ada.id]


def test_a_connection_is_refused_with_an_http_status(gateway):
    key, scoped = gateway.key(), gateway.key("operator", "--topics", "mine*")
    assert gateway.refusal(None, "a") == gateway.refusal("wrong", "a") == 401
    assert gateway.refusal(None, "a", {"token": key.token}) == 401
    assert gateway.refusal(scoped.token, "a") == 403
    assert gateway.refusal(key.token, "a", origin="https://elsewhere.example") == 403
    assert gateway.refusal(gateway.key(name="arm").token, "a") == 403
    assert gateway.refusal(key.token, "a", {"kind": "robot"}) == 400
    for name in [None, "", "a b", "a/b", "a*", "a..b", ".a", "a.", "a\n", "a" * 129, "é" * 65]:
        assert gateway.refusal(key.token, name) == 400, name
    assert gateway.join(key, "é" * 64).welcome["topic"] == "é" * 64
    assert fetch(f"{gateway.url}/v0/ws?topic=a", token=key.token).status == 400


def test_a_browser_offers_its_token_as_a_subprotocol(gateway):
    key = gateway.key()
    offer = ["mcp-x.v0", f"bearer.{key.token}"]
    socket = gateway.open(None, {"topic": gateway.topic}, subprotocols=offer, origin=gateway.url)
    assert (socket.subprotocol, Peer(socket, None).id) == ("mcp-x.v0", key.id)
    assert gateway.refusal(None, "a", subprotocols=["mcp-x.v0", "bearer.wrong"]) == 401


def test_no_route_hands_out_tokens_or_answers_a_stranger(gateway):
    key = gateway.key()
    assert post_json(f"{gateway.url}/v0/auth/token", {"participantId": "x", "topic": "a"}).status in (
        401,
        404,
    )
    assert fetch(f"{gateway.url}/v0/auth/token", "{}", token=key.token).status in (404, 405)
    for path in ["", "/a/participants", "/a/history", "/a/rate-limit"]:
        response = fetch(f"{gateway.url}/v0/topics{path}?token={key.token}")
        assert (response.status, type(response.json()["error"])) == (401, str)


def test_an_open_fleet_knows_everyone_as_anonymous(tmp_path):
    with running(tmp_path, {"arm": tally()}) as fleet, gateway_of(fleet) as gateway:
        anyone = gateway.join(Key("anonymous", None), "fleet")
        assert (anyone.id, anyone.others()) == ("anonymous", {"arm"})
        gateway.key()
        assert anyone.close_code() == 1008


def test_a_scoped_key_sees_only_its_topics(gateway):
    scoped = gateway.key("operator", "--topics", f"{gateway.topic}:*")
    inside, outside = gateway.join(topic=f"{gateway.topic}:a"), gateway.join()
    assert gateway.topics(scoped) == [inside.welcome["topic"]]
    assert set(gateway.topics(outside)) >= {"fleet", gateway.topic, inside.welcome["topic"]}
    for route in ["participants", "history", "rate-limit"]:
        assert gateway.get(scoped, route).status == 403
    assert gateway.present(outside, "nowhere") == gateway.history(outside, "nowhere") == []
    assert "nowhere" not in gateway.topics(outside)


def test_a_notification_reaches_everyone_or_its_addressees(gateway):
    ada, bob, cy, dee = gateway.crowd(4)
    elsewhere = gateway.join(topic=f"{gateway.topic}-other")
    ada.chat("absent")
    ada.chat("empty", [])
    ada.chat("one", [bob.id])
    ada.chat("two", [bob.id, cy.id, bob.id])
    assert texts(bob.heard_from(ada)) == ["absent", "empty", "one", "two"]
    assert texts(cy.heard_from(ada)) == ["absent", "empty", "two"]
    assert texts(dee.heard_from(ada)) == texts(ada.heard_from(ada))[:2] == ["absent", "empty"]
    assert elsewhere.heard_from(ada) == []


def test_a_payload_is_not_rewritten(gateway):
    ada, bob = gateway.crowd(2)
    payload = (
        '{"method":"notifications/x","params":{"z":1.10,"a":123456789012345678901234567890},"jsonrpc":"2.0"}'
    )
    ada.socket.send(json.dumps(ada.envelope("PAYLOAD")).replace('"PAYLOAD"', payload))
    bob.hear("notifications/x")
    assert payload in bob.frames[-1]
    assert payload in gateway.get(bob, "history").text


def test_nobody_speaks_as_another_or_as_the_gateway(gateway):
    ada, bob = gateway.crowd(2)
    forgeries = [
        lambda: ada.chat("forged", **{"from": bob.id}),
        lambda: ada.chat("forged", **{"from": GATEWAY}),
        lambda: ada.send({"type": "welcome", "participant_id": "forged"}, [bob.id], kind="system"),
        lambda: ada.send({"event": "join", "participant": {"id": "forged"}}, kind="presence"),
        lambda: ada.chat("forged", kind="system"),
        lambda: ada.notify(EVENT, {"type": "narration", "data": {"text": "forged"}}),
    ]
    for forge in forgeries:
        forge()
        ada.hear_error()
    assert failure(ada.ask(bob.id, "forged", **{"from": "arm"})) == "not_sent"
    bob.settle()
    assert "forged" not in "".join(bob.frames) + gateway.get(bob, "history").text


def test_a_bad_frame_gets_an_envelope_and_the_socket_stays_open(gateway):
    ada, bob = gateway.crowd(2)
    good = ada.envelope({"jsonrpc": "2.0", "method": CHAT, "params": {"text": "x"}})
    changes = [{"protocol": "mcpx/v0.1"}, {"kind": "other"}, {"id": 7}, {"to": bob.id}, {"to": [7]}]
    changes += [{"payload": it} for it in ["x", [good["payload"]], {}, {"jsonrpc": "2.0"}]]
    # Without an id this would still run on an agent that does not look.
    changes += [{"payload": {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "move"}}}]
    frames = [json.dumps(good | change) for change in changes]
    frames += [json.dumps({key: good[key] for key in good if key != lost}) for lost in good]
    frames += [json.dumps(good)[:-1] + f', "from": "{bob.id}"}}', "{", "", "[]", "null", b"\x00"]
    frames += [json.dumps(good).replace('"params"', '"method": "tools/call", "params"')]
    for frame in frames:
        ada.socket.send(frame)
        ada.settle()
        assert [it["kind"] for it in ada.unclaimed].count("system") == 1, frame
        ada.hear_error()
    assert bob.heard_from(ada) == []


def test_a_request_needs_one_recipient_who_is_there(gateway):
    ada, bob, cy = gateway.crowd(3)
    elsewhere = gateway.join(topic=f"{gateway.topic}-other")
    for to in [None, [], [bob.id, cy.id], ["nobody"], [elsewhere.id], ["arm"]]:
        assert failure(ada.ask(to, "tools/call", {"name": "note"})) == "not_sent", to
    assert bob.heard_from(ada) == cy.heard_from(ada) == elsewhere.heard_from(ada) == []


def test_only_the_one_asked_answers_and_only_once(gateway):
    ada, bob, cy = gateway.crowd(3)
    request = ada.request(bob.id, "tools/list")
    assert bob.hear("tools/list") == request
    cy.answer(request, {"by": "another"})
    cy.hear_error()
    for wrong in [{"to": [cy.id]}, {"to": [ada.id, cy.id]}, {"to": []}, {"correlation_id": "other"}]:
        bob.answer(request, {"by": "wrong"}, **wrong)
        bob.hear_error()
    for number in [99, str(request["payload"]["id"])]:
        bob.answer(request | {"payload": {"id": number}}, {"by": "wrong"})
        bob.hear_error()
    right = bob.answer(request, {"by": "right"})
    bob.answer(request, {"by": "again"})
    bob.hear_error()
    assert ada.heard_from(bob) == [right]
    assert ada.heard_from(cy) == cy.heard_from(bob) == cy.heard_from(ada) == []


def test_two_callers_may_use_the_same_ids(gateway):
    ada, bob, cy = gateway.crowd(3)
    payload = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    requests = {caller: caller.send(payload, [cy.id], id="same") for caller in [ada, bob]}
    for request in [cy.hear("ping"), cy.hear("ping")]:
        error = {"code": -32603, "message": request["from"]}
        cy.send({"jsonrpc": "2.0", "id": 1, "error": error}, [request["from"]], correlation_id="same")
    for caller, request in requests.items():
        assert caller.response(request)["payload"]["error"]["message"] == caller.id


def test_only_a_response_keeps_its_correlation_id(gateway):
    ada, bob, cy = gateway.crowd(3)
    call = ada.begin(bob.id, "slow")
    bob.hear("tools/call")
    bob.notify(PROGRESS, {"progressToken": "slow", "progress": 1}, [ada.id], correlation_id=call["id"])
    cy.chat("not an answer", correlation_id=call["id"])
    cy.request(ada.id, "ping", correlation_id=call["id"])
    for method in [PROGRESS, CHAT, "ping"]:
        assert "correlation_id" not in ada.hear(method)
    answer = bob.answer(call, {"content": []})
    assert ada.response(call) == answer


def test_leaving_cancels_ones_calls_and_fails_those_to_one(gateway):
    ada, bob = gateway.crowd(2)
    own, others = ada.begin(bob.id, "slow"), bob.begin(ada.id, "slow")
    ada.hear("tools/call")
    bob.hear("tools/call")
    ada.socket.close()
    assert bob.hear(CANCELLED)["payload"]["params"]["requestId"] == own["payload"]["id"]
    assert failure(bob.response(others)) == "unknown"
    back = gateway.join(ada)
    bob.answer(own, {"content": []})
    assert back.heard_from(bob) == []


def test_a_second_connection_replaces_the_first(gateway):
    first, bob = gateway.crowd(2)
    in_another_topic = gateway.join(first, f"{gateway.topic}-other")
    call = bob.begin(first.id, "slow")
    first.hear("tools/call")
    second = gateway.join(first)
    assert first.close_code() == 1000
    assert failure(bob.response(call)) == "unknown"
    first.socket.close()
    second.chat("still here")
    bob.hear_chat("still here")
    assert [it["payload"]["event"] for it in bob.heard if it["kind"] == "presence"][-1] == "join"
    assert gateway.present(bob) == sorted([first.id, bob.id])
    assert second.others() == {bob.id}
    assert second.heard_from(bob) == []
    in_another_topic.settle()


def test_a_revoked_key_is_closed_out(fleet, gateway):
    ada, bob = gateway.crowd(2)
    ada.begin(bob.id, "slow")
    bob.hear("tools/call")
    fleet.run("key", "revoke", ada.id)
    assert gateway.present(bob) == [bob.id]
    assert ada.close_code() == 1008
    bob.hear(CANCELLED)
    bob.hear_presence("leave", ada.id)
    assert gateway.refusal(ada.token, gateway.topic) == gateway.get(ada, "history").status == 401


def test_a_keys_tools_and_rate_bind_calls_of_agents(gateway):
    bob, narrow = gateway.join(), gateway.join(gateway.key("operator", "--tools", "get_*", "--rate", "2/h"))
    assert failure(narrow.attempt(bob.id, "open")) == "not_sent"
    allowed = [narrow.begin(bob.id, "get_a"), narrow.begin(bob.id, "get_b")]
    assert failure(narrow.attempt(bob.id, "get_c")) == "not_sent"
    allowed.append(narrow.request(bob.id, "tools/list"))
    assert bob.heard_from(narrow) == allowed


def test_a_tool_named_twice_does_not_pass_the_keys_tools(gateway):
    bob, narrow = gateway.join(), gateway.join(gateway.key("operator", "--tools", "get_*"))
    for params in ['{"name":"get_a","name":"open"}', '{"name":"open","n\\u0061me":"get_a"}']:
        request = narrow.envelope({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": 0}, [bob.id])
        narrow.socket.send(json.dumps(request).replace('"params": 0', f'"params": {params}'))
    assert bob.heard_from(narrow) == []


def test_a_new_key_does_not_get_the_private_history_of_its_name(gateway):
    old, other = gateway.join(), gateway.join()
    old.chat("for all")
    old.chat("private", [other.id])
    other.hear_chat("private")
    gateway.fleet.run("key", "revoke", old.id)
    new = gateway.join(gateway.key(name=old.id))
    new.chat("own", [other.id])
    other.hear_chat("own")
    assert texts(gateway.history(new)) == ["own", "for all"]
    assert texts(gateway.history(other)) == ["own", "private", "for all"]
