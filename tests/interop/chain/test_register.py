"""`fleet register` brings the chain in line with the robot, with no more transactions than that takes."""

import json
import shutil
import sys

import pytest

from chain.anvil import MAINNET_REGISTRY, running_chain
from chain.files import FILE_TYPE, data_uri, mcp_service, raw_cid, read_data_uri, registration
from chain.loopback import Reply, json_reply
from chain.pinata import Pinata
from chain.relay import asks, calls_in, refusal
from chain.user import PUBLIC_URL, finish, user_of
from peers import CHILDREN

ENDPOINT = f"{PUBLIC_URL}/rover/mcp"
KEYS = {
    "category": "robot",
    "robot_type": "differential_drive",
    "fleet_provider": "yakrover",
    "fleet_domain": "yakrover.com/dev",
}


def register(user, *options: str) -> dict:
    return user.ask("register", "rover", *options)


def steps(outcome: dict) -> list[str]:
    return [transaction.get("key") or transaction["action"] for transaction in outcome["transactions"]]


def file_of(chain, agent: int = 0) -> dict:
    return read_data_uri(chain.uri(agent))


@pytest.fixture
def rover(user) -> dict:
    return user.config["robots"]["rover"]


@pytest.fixture
def pinata(user, kubo):
    with Pinata(kubo) as pinata:
        user.config["ipfs"] = {"pinata_url": pinata.upload_url, "gateways": [kubo.gateway]}
        user.environment["PINATA_JWT"] = pinata.jwt
        yield pinata


def test_a_new_identity_needs_no_account_anywhere(user, chain):
    chain.mint_others(3)
    funds = chain.balance(chain.owner)
    outcome = register(user)
    assert (outcome["robot"], outcome["agent_id"], outcome["mcp_endpoint"]) == ("rover", "31337:3", ENDPOINT)
    assert (outcome["uri"], outcome["dry_run"]) == (chain.uri(3), False)
    assert steps(outcome) == ["register", "set_uri"]
    assert int(outcome["cost_wei"]) == funds - chain.balance(chain.owner)
    for transaction in outcome["transactions"]:
        assert chain.rpc("eth_getTransactionReceipt", transaction["hash"])["status"] == "0x1"
    assert {key: chain.key(3, key) for key in KEYS} == KEYS

    file = file_of(chain, 3)
    assert (file["type"], file["name"], file["active"]) == (FILE_TYPE, "FakeRover-Finland-01", True)
    assert file["registrations"] == [{"agentId": 3, "agentRegistry": f"eip155:31337:{chain.registry}"}]
    service = mcp_service(file)
    assert (service["endpoint"], service["fleetEndpoint"]) == (ENDPOINT, f"{PUBLIC_URL}/fleet/mcp")
    assert "fakerover_move" in service["mcpTools"]


def test_nothing_is_sent_when_all_is_current_even_once_the_fleet_runs(user, chain):
    register(user)
    assert steps(register(user)) == []
    user.up()
    assert steps(register(user)) == []
    assert chain.sent_by(chain.owner) == 2


def test_a_tool_that_is_switched_off_by_its_short_name_is_not_published(user, chain, rover):
    (user.folder / "mcp.json").write_text(
        json.dumps({"servers": {"rover": rover | {"disabledTools": ["move"]}}})
    )
    user.config |= {"robots": {}, "catalog": "mcp.json"}
    register(user)
    tools = mcp_service(file_of(chain))["mcpTools"]
    assert ("fakerover_is_online" in tools, "fakerover_move" in tools) == (True, False)


def test_the_provider_and_the_cost_of_a_data_uri_are_told_before_anything_is_sent(user):
    before = user.expect(0, "register", "rover").stderr.partition("sending 1")[0]
    assert 'fleet_provider "yakrover"' in before and "fleet_domain" in before
    assert "data: URI" in before and "agent0-sdk before 1.7" in before


def test_deactivating_with_a_lost_record_asks_for_the_agent_id(user):
    user.ask("register", "rover")
    (user.folder / ".fleet/identities.json").unlink()
    user.config["public_url"] = "https://moved.example"
    advice = user.expect(1, "register", "rover", "--deactivate").stderr
    assert "agent_id" in advice and "31337:0" in advice and "--allow-new" not in advice


def test_only_what_changed_is_sent(user, chain, rover):
    register(user)
    user.config["public_url"] = "https://moved.example/"
    assert steps(register(user)) == ["set_uri"]
    assert mcp_service(file_of(chain))["endpoint"] == "https://moved.example/rover/mcp"

    chain.set_key(chain.owner, 0, "category", "toy")
    chain.set_key(chain.owner, 0, "agent_type", "robot")
    assert sorted(steps(register(user))) == ["agent_type", "category"]
    assert (chain.key(0, "category"), chain.key(0, "agent_type")) == ("robot", "")

    rover["metadata"] = {"fleet_provider": "åcme"}
    assert steps(register(user)) == ["fleet_provider"]
    assert chain.key(0, "fleet_provider") == "åcme"


def test_a_dry_run_sends_and_uploads_nothing_and_foresees_the_gas(user, chain, pinata):
    plan = register(user, "--dry-run")
    assert (plan["agent_id"], plan["dry_run"]) == (None, True)
    assert int(plan["cost_wei"]) > 0
    assert (chain.sent_by(chain.owner), pinata.requests) == (0, [])
    for planned, sent in zip(plan["transactions"], register(user)["transactions"], strict=True):
        used = int(chain.rpc("eth_getTransactionReceipt", sent["hash"])["gasUsed"], 16)
        assert planned["action"] == sent["action"]
        assert planned["gas"] == pytest.approx(used, rel=0.3)


def test_an_empty_wallet_can_plan_but_not_send(user, chain):
    chain.rpc("anvil_setBalance", chain.owner.address, "0x0")
    assert steps(register(user, "--dry-run")) == ["register", "set_uri"]
    assert chain.owner.address in user.expect(1, "register", "rover").stderr.lower()
    assert chain.count() == 0


def test_a_wallet_that_could_run_dry_halfway_sends_nothing(user, chain):
    chain.rpc("anvil_setNextBlockBaseFeePerGas", hex(20 * 10**9))
    chain.rpc("evm_mine")
    cost = int(register(user, "--dry-run")["cost_wei"])
    chain.rpc("anvil_setBalance", chain.owner.address, hex(cost * 12 // 10))
    assert f"send some to {chain.owner.address}" in user.expect(1, "register", "rover").stderr.lower()
    assert chain.sent_by(chain.owner) == 0


def test_the_tip_is_what_the_node_advises(user, chain, relay):
    tip = hex(123_456_789)
    relay.refuse(
        lambda request: asks(request, "eth_maxPriorityFeePerGas"),
        lambda request: json_reply({"jsonrpc": "2.0", "id": calls_in(request)[0]["id"], "result": tip}),
    )
    sent = [chain.rpc("eth_getTransactionByHash", it["hash"]) for it in register(user)["transactions"]]
    assert [transaction["maxPriorityFeePerGas"] for transaction in sent] == [tip, tip]


def test_deactivate_and_return(user, chain):
    register(user)
    assert steps(register(user, "--deactivate")) == ["set_uri"]
    assert file_of(chain)["active"] is False
    assert steps(register(user, "--deactivate")) == []
    assert steps(register(user)) == ["set_uri"]
    assert file_of(chain)["active"] is True


def test_deactivating_a_robot_without_an_identity_mints_none(user, chain):
    finish(user.start("register", "rover", "--deactivate"))
    assert chain.sent_by(chain.owner) == 0


def test_the_file_goes_to_kubo_and_is_pinned(user, chain, kubo):
    user.config["ipfs"] = {"api_url": kubo.api_url}
    uri = register(user)["uri"]
    assert uri == chain.uri(0)
    assert uri in kubo.pins()
    assert mcp_service(json.loads(kubo.cat(uri)))["endpoint"] == ENDPOINT
    assert steps(register(user)) == []


def test_the_file_goes_to_pinata_once_and_in_public(user, chain, kubo, pinata, rover):
    user.config["ipfs"]["api_url"] = kubo.api_url
    rover["metadata"] = {"name": "Only Pinata has this"}
    register(user)
    assert json.loads(kubo.cat(chain.uri(0)))["name"] == "Only Pinata has this"
    assert steps(register(user)) == []
    assert len(pinata.requests) == 1


def test_a_refused_upload_is_finished_by_the_next_run(user, chain, pinata):
    user.environment["PINATA_JWT"] = "an-expired-jwt"
    complaint = user.expect(1, "register", "rover").stderr
    assert "PINATA_JWT" in complaint
    assert "an-expired-jwt" not in complaint
    user.environment["PINATA_JWT"] = pinata.jwt
    assert register(user)["uri"] == chain.uri(0) != ""
    assert chain.count() == 1


@pytest.mark.parametrize("agent_id", ["31337:1", 1])
def test_an_adopted_identity_keeps_what_others_put_in_its_file(user, chain, rover, agent_id):
    services = [
        {"name": "A2A", "endpoint": "https://far.example/a2a"},
        {"name": "mcp", "endpoint": "https://x"},
    ]
    chain.mint_others(1)
    chain.mint(data_uri(registration("Old", services=services, x402Support=True, colour="red")), chain.owner)
    rover["agent_id"] = agent_id
    assert sorted(steps(register(user))) == sorted([*KEYS, "set_uri"])
    file = file_of(chain, 1)
    assert (file["colour"], file["x402Support"]) == ("red", True)
    assert [service for service in file["services"] if service["endpoint"] != ENDPOINT] == services[:1]
    assert chain.count() == 2


@pytest.mark.parametrize("agent_id", ["31337:0", "31337:7"], ids=["a stranger's", "not minted"])
def test_only_an_own_identity_is_adopted(user, chain, rover, agent_id):
    chain.mint_robot(data_uri(registration("Theirs")))
    rover["agent_id"] = agent_id
    assert agent_id in user.expect(1, "register", "rover").stderr
    assert chain.sent_by(chain.owner) == 0


def test_an_id_on_another_chain_does_not_touch_its_namesake_here(user, chain, rover):
    uri = data_uri(registration("Another of ours"))
    chain.mint_robot(uri, chain.owner)
    rover["agent_id"] = "84532:0"
    finish(user.start("register", "rover"))
    assert chain.uri(0) == uri


@pytest.mark.parametrize(
    "lost", [f"ipfs://{raw_cid(b'lost')}", "ar://abc"], ids=["missing", "unknown scheme"]
)
def test_a_file_that_cannot_be_read_is_replaced_only_on_request(user, chain, rover, lost):
    rover["agent_id"] = chain.mint(lost, chain.owner, **KEYS)
    assert "--replace-file" in user.expect(1, "register", "rover").stderr
    assert chain.uri(0) == lost
    assert steps(register(user, "--replace-file")) == ["set_uri"]


def test_a_lost_record_is_rebuilt_from_the_own_agent_with_this_endpoint(user, chain):
    chain.mint_robot(data_uri(registration("Impostor", ENDPOINT)))
    chain.mint_robot(data_uri(registration("Another of ours")), chain.owner)
    assert register(user)["agent_id"] == "31337:2"
    (user.folder / ".fleet" / "identities.json").unlink()
    again = register(user)
    assert (again["agent_id"], steps(again)) == ("31337:2", [])


def test_no_second_identity_is_minted_while_an_own_file_is_out_of_reach(user, chain):
    chain.mint_robot(f"ipfs://{raw_cid(registration('Ours', ENDPOINT))}", chain.owner)
    assert "agent_id" in user.expect(1, "register", "rover").stderr
    assert chain.count() == 1


def test_a_lookalike_given_to_the_wallet_is_not_adopted(user, chain):
    uri = data_uri(registration("Gift", ENDPOINT))
    parties = [int(account.address, 16) for account in (chain.stranger, chain.owner)]
    chain.send(chain.stranger, "transferFrom(address,address,uint256)", *parties, chain.mint_robot(uri))
    assert "--allow-new" in user.expect(1, "register", "rover").stderr
    assert chain.sent_by(chain.owner) == 0
    assert register(user, "--allow-new")["agent_id"] == "31337:1"
    assert chain.uri(0) == uri


def test_an_own_agent_marked_only_by_agent_type_is_adopted(user, chain):
    chain.mint(data_uri(registration("Ours", ENDPOINT)), chain.owner, agent_type="robot")
    assert register(user)["agent_id"] == "31337:0"
    assert (chain.count(), chain.key(0, "category")) == (1, "robot")


def test_the_identity_of_another_own_robot_is_not_taken_over(user, chain, rover):
    user.config["robots"]["twin"] = rover | {"agent_id": register(user)["agent_id"]}
    assert "rover" in user.expect(2, "register", "twin").stderr
    assert chain.sent_by(chain.owner) == 2


def test_a_file_that_its_store_lost_is_uploaded_again(user, chain, pinata, serve):
    user.config["ipfs"]["gateways"] = [serve(lambda _: Reply(status=404)).url]
    register(user)
    shutil.rmtree(user.folder / "cache")
    assert steps(register(user)) == []
    assert len(pinata.requests) == 2


def test_two_robots_of_one_kind_get_an_identity_each(user, chain, rover):
    user.config["robots"]["twin"] = dict(rover)
    assert [user.ask("register", name)["agent_id"] for name in ("rover", "twin")] == ["31337:0", "31337:1"]
    assert mcp_service(file_of(chain, 1))["endpoint"] == f"{PUBLIC_URL}/twin/mcp"


@pytest.mark.parametrize(("name", "chain_id"), [("eth-mainnet", 1), ("base-mainnet", 8453), ("mine", 8453)])
def test_a_mainnet_needs_yes(tmp_path, name, chain_id):
    with running_chain(chain_id, MAINNET_REGISTRY) as chain, user_of(chain, tmp_path) as user:
        custom = user.config["chain"] if name == "mine" else {}
        user.config["chain"] = custom | {"name": name, "rpc_url": chain.url}
        assert register(user, "--dry-run")["chain"] == name
        assert "--yes" in user.expect(2, "register", "rover").stderr
        assert chain.sent_by(chain.owner) == 0
        assert register(user, "--yes")["agent_id"] == f"{chain_id}:0"


def test_nothing_is_signed_for_an_rpc_of_another_chain(user, relay):
    user.config["chain"]["chain_id"] = 777
    complaint = user.expect(1, "register", "rover").stderr
    assert "777" in complaint
    assert "31337" in complaint
    assert not any(asks(request, "eth_sendRawTransaction") for request in relay.requests)


def test_nothing_is_sent_to_an_address_without_a_registry(user, chain):
    user.config["chain"]["identity_registry"] = "0x" + "12" * 20
    user.expect(1, "register", "rover")
    assert chain.sent_by(chain.owner) == 0


def test_a_rate_limit_while_sending_is_waited_out(user, chain, relay):
    methods = {"eth_sendRawTransaction", "eth_getTransactionReceipt"}

    def first_of_its_kind(request) -> bool:
        asked = {method for method in methods if asks(request, method)}
        methods.difference_update(asked)
        return bool(asked)

    refused = relay.refuse(
        first_of_its_kind, lambda request: refusal(request, 429, -32005, "rate limit exceeded")
    )
    assert steps(register(user)) == ["register", "set_uri"]
    assert (len(refused), chain.count()) == (2, 1)


def test_the_endpoint_comes_from_the_tunnel_when_there_is_no_public_url(user):
    del user.config["public_url"]
    assert "public_url" in user.expect(2, "register", "rover").stderr
    user.environment["NGROK_DOMAIN"] = "tunnel.example"
    assert register(user)["mcp_endpoint"] == "https://tunnel.example/rover/mcp"


@pytest.mark.parametrize("url", ["https://me:hunter2@robots.example", "https://robots.example/?key=hunter2"])
def test_a_public_url_that_may_hold_a_secret_is_not_published(user, chain, url):
    user.config["public_url"] = url
    assert "public_url" in user.expect(2, "register", "rover").stderr
    assert chain.sent_by(chain.owner) == 0


def test_an_unknown_robot_is_wrong_usage(user):
    assert "rover" in user.expect(2, "register", "rower").stderr


def test_only_allowed_tools_are_listed(user, chain, rover):
    rover["allowed_tools"] = ["fakerover_is_online"]
    register(user)
    assert mcp_service(file_of(chain))["mcpTools"] == ["fakerover_is_online"]


def test_a_foreign_server_is_never_started_to_list_its_tools(user, chain):
    user.config["robots"] = {"rover": {"command": [sys.executable, "-c", "open('started', 'w')"]}}
    assert "fleet up" in user.expect(1, "register", "rover").stderr
    assert not (user.folder / "started").exists()
    assert chain.sent_by(chain.owner) == 0


def test_a_running_foreign_server_gives_every_page_of_its_tools(user, chain):
    user.config["robots"] = {
        "rover": {"command": CHILDREN["npm-server"](), "metadata": {"robot_type": "arm"}}
    }
    user.up()
    pid = user.robot("rover")["pid"]
    register(user)
    served = [tool["name"] for tool in user.ask("tools", "rover")["tools"]]
    assert sorted(mcp_service(file_of(chain))["mcpTools"]) == sorted(served) != []
    assert (chain.key(0, "robot_type"), user.robot("rover")["pid"]) == ("arm", pid)
