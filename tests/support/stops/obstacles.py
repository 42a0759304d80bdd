"""The obstacles. A new one is a row of `OBSTACLES`."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

from hosts.lab import NATS, RELAY
from stops import bounds
from stops.bounds import Bound
from stops.faults import files, hosts, processes, traffic
from stops.faults.files import Fault, locked, stalled
from stops.rig import Rig
from stops.robots import NAME, Robot
from stops.ways import WAYS, Mqtt, Sender, Topic, Way


def nothing(_: object) -> None:
    pass


@dataclass(frozen=True)
class Obstacle:
    name: str
    # Entered just before the stop is sent.
    fault: Fault = nullcontext
    # Runs before the fleet starts.
    configure: Callable[[Rig], None] = nothing
    # What the stop's sender does next.
    after_send: Callable[[Sender], None] = nothing
    bound: Callable[[Way, Robot], Bound] = bounds.within_reach
    # The ways that it hinders most. A sample pairs it with one of them.
    hinders: tuple[Way, ...] = tuple(WAYS)


def add_argument(rig: Rig) -> None:
    rig.extra_arguments = {"reason": "some clients add this to every call"}


def use_name_at_mcp(rig: Rig) -> None:
    rig.stop = rig.robot.at_mcp(rig.stop)


def hang_up(sender: Sender) -> None:
    sender.hang_up()


def resend_if_cut(sender: Sender) -> None:
    sender.resend_if_cut()


def far(name: str, fault: Fault, bound: Callable[[Way, Robot], Bound] = bounds.within_reach) -> Obstacle:
    return Obstacle(f"far-{name}", fault, hosts.move_to_a_host, bound=bound)


ESTOPS = tuple(way for way in WAYS if way.is_estop)
STOPS = tuple(way for way in WAYS if not way.is_estop)
CLI = tuple(way for way in WAYS if way.name == "cli")
MQTT = tuple(way for way in WAYS if way.sender is Mqtt)
TOPIC = tuple(way for way in WAYS if way.sender is Topic)

OBSTACLES = [
    Obstacle("none"),
    # The caller.
    Obstacle("hang-up", after_send=hang_up),
    Obstacle("extra-argument", configure=add_argument, hinders=STOPS),
    Obstacle("name-at-mcp", configure=use_name_at_mcp, hinders=STOPS),
    Obstacle("second-stop", processes.slow_stop, after_send=processes.stop_again, hinders=ESTOPS),
    # Processes.
    Obstacle("frozen-supervisor", processes.frozen_supervisor, hinders=ESTOPS),
    Obstacle("frozen-proxy", processes.frozen_proxy, after_send=resend_if_cut, bound=bounds.frozen_proxy),
    Obstacle("frozen-robot", processes.frozen_robot, bound=bounds.frozen_robot),
    Obstacle("frozen-connect", processes.frozen_connect, bound=bounds.frozen_connect),
    Obstacle("frozen-mqtt", processes.frozen_mqtt, Rig.add_mqtt, bound=bounds.frozen_mqtt),
    Obstacle("busy", processes.busy, processes.hold_the_move, bound=bounds.busy),
    Obstacle("busy-and-hang-up", processes.busy, processes.hold_the_move, hang_up, bounds.busy, STOPS),
    Obstacle(
        "robot-restart",
        processes.robot_restart,
        processes.gate_the_start,
        bound=bounds.robot_restart,
    ),
    Obstacle("proxy-restart", processes.proxy_restart, after_send=resend_if_cut, bound=bounds.proxy_restart),
    Obstacle(
        "cut-link", processes.cut_link, processes.move_to_another_fleet, bound=lambda *_: bounds.CUT_LINK
    ),
    Obstacle("copied-folder", processes.copy_is_up),
    # The robot is on a host, and the stop is sent at its hub.
    far("none", nullcontext),
    Obstacle("far-hang-up", configure=hosts.move_to_a_host, after_send=hang_up),
    far("stalled-link", hosts.stalled_link, lambda *_: bounds.STALLED_LINK),
    far("frozen-hub-supervisor", hosts.frozen_on("hub", "supervisor")),
    far("frozen-host-supervisor", hosts.frozen_on("host", "supervisor")),
    far("frozen-host-proxy", hosts.frozen_on("host", "proxy"), bounds.frozen_far_proxy),
    far("frozen-hub-relay", hosts.frozen_on("hub", RELAY), bounds.frozen_at_hub),
    far("frozen-host-relay", hosts.frozen_on("host", RELAY), lambda *_: bounds.FROZEN_RELAY),
    far("killed-hub-relay", hosts.killed_on("hub", RELAY), lambda *_: bounds.RELAY_RESTART),
    far("killed-host-relay", hosts.killed_on("host", RELAY), lambda *_: bounds.RELAY_RESTART),
    far("killed-nats", hosts.killed_on("hub", NATS), lambda *_: bounds.RELAY_RESTART),
    # Stored files.
    Obstacle("stalled-latch", files.stalled_latch, Rig.watch_renames, hinders=ESTOPS),
    Obstacle("stalled-call-audit", stalled("audit/calls.jsonl", touch=files.ask_to_move)),
    Obstacle("stalled-door-audit", stalled("audit/door.jsonl", touch=files.call_with_no_key)),
    Obstacle("stalled-admin-audit", stalled("audit/admin.jsonl", touch=files.reload), hinders=ESTOPS),
    Obstacle(
        "stalled-logs", stalled(f"logs/{NAME}.log", "logs/proxy.log", "logs/fleet.log", touch=files.read)
    ),
    Obstacle("stalled-run-record", files.stalled_run_record, files.prepare_run_record, hinders=ESTOPS),
    Obstacle("stalled-keys", stalled("keys.json", touch=files.reload)),
    Obstacle("stalled-grants", files.stalled_grants, files.prepare_grants),
    Obstacle("stalled-history", locked("topics.sqlite"), hinders=TOPIC),
    Obstacle("stalled-mqtt-ledger", files.stalled_ledger, Rig.add_mqtt, hinders=MQTT),
    Obstacle("failing-mqtt-ledger", files.failing_ledger, Rig.add_mqtt, hinders=MQTT),
    Obstacle("removed-state", files.removed_state, hinders=CLI),
    Obstacle("moved-state", configure=files.move_state, hinders=CLI),
    # Other callers.
    Obstacle("flood", traffic.flood),
    Obstacle("large-request", traffic.large_request),
    Obstacle("max-connections", traffic.no_connection_left, traffic.limit_connections),
    Obstacle("max-open-calls", traffic.no_call_left, traffic.limit_open_calls),
    Obstacle("max-mqtt-calls", traffic.no_mqtt_call_left, traffic.add_mqtt_and_bystander, hinders=MQTT),
]
