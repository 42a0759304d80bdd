"""`host`, `join` and `leave`; whose robot is whose; and the NATS server between the computers."""

import json
import socket
import ssl
import subprocess

import pytest

from access.web import free_port, tool_names
from harness import EXECUTABLES, wait_until
from hosts.lab import NATS, Cluster, delivery, text
from hosts.nats import Client


def with_arm(lab, name="pi", robot="arm"):
    return lab.computer(name, {"robots": {robot: lab.device(f"{name}-{robot}").robot()}})


def hosts(hub):
    return {it["name"]: it for it in json.loads(hub.run("host", "list", "--json"))["hosts"]}


def test_two_commands_are_all_the_set_up_with_the_fleets_up(lab):
    hub, pi = lab.hub, with_arm(lab)
    hub.start()
    pi.start()
    added = hub.attempt("host", "add", "pi")
    assert len(added.stdout.split()) == 1
    wrapped = f"{added.stdout[:70]}\r\n {added.stdout[70:]}"
    command = [EXECUTABLES / "fleet", "join", "-"]
    subprocess.run(command, input=wrapped, text=True, cwd=pi.folder, env=pi.environment, check=True)
    lab.await_ready("arm")
    assert (hosts(hub)["pi"]["connected"], hosts(hub)["pi"]["robots"]) == (True, ["arm"])
    assert delivery(hub.call("arm", "move")) == "ok"
    secret = json.loads((pi.folder / ".fleet/hub.json").read_text())["secret"]["key"]
    for fleet in (hub, pi):
        shown = fleet.run("logs") + fleet.run("audit") + fleet.run("status", "--json")
        assert secret not in shown
        assert added.stdout[:60] not in shown


def test_and_with_the_fleets_down(lab):
    pi = with_arm(lab)
    joined = pi.attempt("join", lab.token("pi"))
    assert (joined.returncode, "cannot be reached" in joined.stderr) == (0, True)
    pi.start()
    assert delivery(pi.call("arm", "move")) == "ok"
    lab.hub.start()
    lab.await_ready("arm")
    lab.hub.down()
    pi.down()


def test_a_single_fleet_runs_no_service_until_a_reload_makes_it_a_hub(lab):
    hub, pi = lab.hub, with_arm(lab)
    hub.configure({"robots": {}})
    hub.start()
    assert (len(hub.processes()), hub.status()["services"]) == (2, [])
    assert "is no hub" in hub.attempt("host", "add", "pi").stderr
    hub.configure(hub.config)
    hub.run("reload")
    pi.run("join", lab.token("pi"))
    pi.start()
    lab.await_ready("arm")
    hub.configure({"robots": {}})
    hub.run("reload")
    assert (hub.states(), hub.status()["services"]) == ({}, [])


def test_mistakes_are_named_and_change_nothing(lab):
    hub, pi, token = lab.hub, with_arm(lab), lab.token("pi")
    other = lab.computer("other", {"hosts": {"listen": f"127.0.0.1:{free_port()}"}, "robots": {}})
    hub.start()
    revoked = lab.token("old")
    hub.run("host", "revoke", "old")
    for fleet, arguments, status, cause in [
        (hub, ["host", "add", "PI"], 2, "already named"),
        (hub, ["host", "add", "a.b"], 2, "cannot be a name"),
        (
            hub,
            ["host", "add", "b", "--address", "http://ada:s3cret@127.0.0.1"],
            2,
            "not a NATS server's address",
        ),
        (hub, ["host", "revoke", "po"], 2, "pi"),
        (hub, ["join", token], 2, "cannot be a hub and also join one"),
        (pi, ["join", token[:-20]], 2, "not a whole token"),
        (pi, ["join", "x" * 20_000], 2, "16 KiB"),
        (pi, ["join", revoked], 1, "does not take this token"),
    ]:
        done = fleet.attempt(*arguments)
        assert (done.returncode, cause in done.stderr) == (status, True), done.stderr
        assert "s3cret" not in done.stderr
    assert (list(hosts(hub)), (pi.folder / ".fleet/hub.json").exists()) == (["pi"], False)
    pi.run("join", token)
    assert "fleet leave" in pi.attempt("join", other.run("host", "add", "pi").strip()).stderr


@pytest.mark.parametrize(
    ("hosts", "cause"),
    [
        ({"listen": "127.0.0.1:0"}, "cannot be 0"),
        ({"listen": "127.0.0.1:1", "url": "127.0.0.1:2"}, "keep one or the other"),
        ({"listen": "127.0.0.1:1", "lease": "100ms"}, "from 1s to 60s"),
        ({"listen": "127.0.0.1:1", "credentials": "a.creds"}, 'go with "url"'),
        ({"url": "http://ada:s3cret@127.0.0.1"}, "not a NATS server's address"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_line(lab, hosts, cause):
    lab.hub.configure({"hosts": hosts, "robots": {}})
    done = lab.hub.attempt("check")
    assert (done.returncode, cause in done.stderr, "fleet.yaml:" in done.stderr) == (2, True, True), (
        done.stderr
    )


def test_a_hub_says_how_to_install_its_server_and_what_has_its_port(lab, tmp_path):
    hub, usual = lab.hub, lab.hub.environment
    # An empty folder over each place where a server may be installed.
    hide = 'for it in /usr/sbin /usr/local/sbin; do mount --bind "$0" $it; done; PATH=$0 exec "$@"'
    (tmp_path / "empty").mkdir()
    hub.wrapper = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        hide.replace("mount", "/bin/mount"),
        tmp_path / "empty",
    ]
    for arguments in (["check"], ["host", "add", "pi"], ["up", "--detach", "--port", "0"]):
        done = hub.attempt(*arguments)
        assert "apt install nats-server" in done.stdout + done.stderr, arguments
    hub.down()
    hub.wrapper, hub.environment = [], usual
    with socket.create_server(("127.0.0.1", lab.nats_port)):
        hub.start()
        wait_until(lambda: "cannot listen for hosts" in hub.log(NATS), "the log names the port")
        hub.await_warning("no host can be reached")
    wait_until(lambda: hub.status()["warnings"] == [], "the server has the port")


def test_a_name_stays_with_its_first_owner_also_past_a_restart(lab):
    hub, devices = lab.hub, {name: lab.device(name) for name in ("own", "first", "second", "other")}
    hub.configure(hub.config | {"robots": {"own": devices["own"].robot()}})
    hub.start()
    first = lab.add_host("first", {"arm": devices["first"].robot()})
    lab.await_ready("arm")
    first.down()
    hub.down()
    hub.start()
    lab.add_host("second", {"ARM": devices["second"].robot(), "own": devices["other"].robot()})
    hub.await_warning('"ARM" of second is refused: first has that name')
    hub.await_warning('"own" of second is refused: the hub has that name')
    assert hub.states() == {"own": "ready", "arm": "unreachable"}
    hub.call("own", "move")
    assert (devices["own"].is_moving(), devices["other"].words()) == (True, [])
    hub.configure(hub.config | {"robots": {"arm": devices["own"].robot()}})
    assert "the host first has a robot named arm" in hub.attempt("reload").stderr
    hub.run("host", "revoke", "first")
    lab.await_ready("ARM")


def test_a_far_robot_cannot_take_the_name_of_a_hubs_tool_at_mcp(lab):
    hub = lab.hub
    hub.configure(hub.config | {"robots": {"arm": lab.device("own").robot()}})
    hub.start()
    renamed = 'sed -u \'s/"move"/"caller"/\''
    far = lab.device("far").robot()
    lab.add_host("pi", {"arm_get": {"command": ["sh", "-c", f'"$$@" | {renamed}', "sh", *far["command"]]}})
    lab.await_ready("arm_get")
    assert "caller" in tool_names(hub.url("arm_get"), None)
    assert text(hub.call("", "arm_get_caller")) == "anonymous"


def test_the_server_needs_tls_and_a_credential_that_reaches_only_its_own_subjects(lab):
    lab.hub.start()
    pi, other = with_arm(lab), with_arm(lab, "other", "leg")
    for name, host in [("pi", pi), ("other", other)]:
        host.run("join", lab.token(name))
    membership = json.loads((pi.folder / ".fleet/hub.json").read_text())
    context, own = ssl.create_default_context(cadata=membership["certificate"]), f"fleet.{membership['hub']}"
    with Client(lab.nats_port, context, None) as stranger:
        assert "Authorization Violation" in stranger.ask("")
    with Client(lab.nats_port, context, membership["secret"]["key"]) as client:
        assert client.ask(f"SUB {own}.pi.down 1\r\nPUB {own}.pi.up 4\r\njunk\r\n") == "PONG"
        for subject in (f"{own}.other.down", f"{own}.other.up", f"{own}.*.down", ">", "_INBOX.>"):
            assert "Permissions Violation" in client.ask(f"SUB {subject} 2\r\n"), subject
        for subject in (f"{own}.other.down", f"{own}.other.up", f"{own}.pi.down"):
            assert "Permissions Violation" in client.ask(f"PUB {subject} 0\r\n\r\n"), subject
        other.start()
        lab.await_ready("leg")
        client.ask(f"PUB {own}.pi.up 65536\r\n{'x' * 65536}\r\n" * 200)
        assert delivery(lab.hub.call("leg", "move")) == "ok"
        lab.hub.run("host", "revoke", "pi")
        client.await_end()


def test_a_cluster_of_your_own_carries_the_fleet_past_the_loss_of_any_node(lab):
    hub, pi, cluster = lab.hub, with_arm(lab), Cluster(lab)
    hub.configure({"hosts": {"url": cluster.urls, "lease": "30s"}, "robots": {}})
    hub.start()
    pi.run("join", lab.token("pi"))
    pi.start()
    lab.await_ready("arm")
    assert NATS not in [service["name"] for service in hub.status()["services"]]
    for index in range(3):
        cluster.nodes[index].kill()
        cluster.nodes[index].wait()
        assert delivery(hub.call("arm", "halt")) == "ok"
        cluster.nodes[index] = cluster.start(index)
    hub.run("host", "revoke", "pi")
    wait_until(lambda: not pi.status()["hub"]["connected"], "the host has no lease")


def test_a_server_of_your_own_takes_the_users_that_host_add_prints(lab):
    hub, pi, port = lab.hub, with_arm(lab), free_port()
    hub.configure({"hosts": {"url": f"nats://127.0.0.1:{port}", "lease": "30s"}, "robots": {}})
    added = hub.attempt("host", "add", "pi")
    users = [line[line.index("{") :] for line in added.stderr.splitlines() if "nkey" in line]
    (lab.folder / "own.conf").write_text(
        f"listen: 127.0.0.1:{port}\nauthorization {{users: [{', '.join(users)}]}}\n"
    )
    lab.nats_server("--config", str(lab.folder / "own.conf"))
    hub.start()
    pi.run("join", added.stdout.strip())
    pi.start()
    lab.await_ready("arm")


def test_a_server_that_takes_only_short_messages_and_a_missing_credential_are_named(lab):
    hub, port = lab.hub, free_port()
    hosts = {"url": f"nats://127.0.0.1:{port}"}
    hub.configure({"hosts": hosts | {"credentials": "none.creds"}, "robots": {}})
    assert "hosts.credentials" in hub.attempt("check").stderr
    (lab.folder / "own.conf").write_text(f"listen: 127.0.0.1:{port}\nmax_payload: 4096\n")
    lab.nats_server("--config", str(lab.folder / "own.conf"))
    hub.configure({"hosts": hosts, "robots": {}})
    hub.start()
    hub.await_warning("its max_payload is 4096 bytes")
