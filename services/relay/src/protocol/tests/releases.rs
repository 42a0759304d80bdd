//! A hub and a host of different releases. The texts here are what version 1 sends, and must never be edited.

use fleet_ipc::command::HaltResult;
use fleet_ipc::hosts::{Handled, Selection, Stops};
use fleet_ipc::relay::Denial;
use fleet_os::time::Uptime;
use serde_json::{Value, json};

use super::LEASE;
use crate::protocol::{Host, Hub, Sender};
use crate::wire::{HostHeartbeat, HubHeartbeat};

fn hubs_heartbeat() -> Value {
    json!({"report": 0, "grant": {
        "protocol": 1, "mark": {"relay": 200, "at": 5}, "echo": {"session": 100, "at": 5, "changes": 0},
        "stops": {"run": 1, "latched": {"all": true, "except": ["arm"]}, "resumed_by": null,
            "estops": [{"number": 7, "robot": null, "caller": "ada"}]},
        "channel": 201, "lease": {"secs": 2, "nanos": 0}, "denial": null, "is_last": false,
    }})
}

fn hosts_heartbeat() -> Value {
    json!({"unix_ms": 0,
        "beat": {"protocol": 1, "run": 1, "mark": {"session": 100, "at": 5, "changes": 0},
            "echo": {"relay": 200, "at": 5}, "is_last": false},
        "report": [1, {"version": "0.1.0", "handled": {"run": 1, "number": 7}, "robots": [
            {"name": "drone", "moves": true, "has_own_estop": false, "has_hub_estop": true, "is_halting": false,
                "halt": "Stopped", "details": null},
        ]}],
    })
}

/// Whether `whole` has all that `part` has, and the same values.
fn contains(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(part) => {
            part.iter().all(|(key, value)| whole.get(key).is_some_and(|it| contains(it, value)))
        }
        Value::Array(part) => part.iter().enumerate().all(|(index, value)| contains(&whole[index], value)),
        _ => whole == part,
    }
}

#[test]
fn the_heartbeats_of_version_1_are_read_and_still_written() {
    let (of_hub, of_host) = (hubs_heartbeat(), hosts_heartbeat());
    let written = json!(serde_json::from_value::<HubHeartbeat>(of_hub.clone()).unwrap());
    assert!(contains(&written, &of_hub));
    let written = json!(serde_json::from_value::<HostHeartbeat>(of_host.clone()).unwrap());
    assert!(contains(&written, &of_host));
}

#[test]
fn a_later_hub_stops_the_host_and_gives_it_no_lease() {
    let mut later = hubs_heartbeat();
    (later["grant"]["protocol"], later["grant"]["denial"]) = (json!(2), json!({"new": "reason"}));
    (later["new"], later["grant"]["stops"]["new"]) = (json!([]), json!(1));
    let (mut host, heartbeat) = (Host::new(1, 100), serde_json::from_value::<HubHeartbeat>(later).unwrap());
    let (heard, mut latched) = (host.on_grant(&heartbeat.grant, Uptime(6)), Selection::default());
    assert_eq!(heard.stops.apply(heard.may_lift, &mut latched, &mut Handled::default()).len(), 1);
    assert_eq!((latched.all, host.lease()), (true, None));
}

#[test]
fn a_later_host_is_sent_the_stops_and_its_results_are_read() {
    let mut later = hosts_heartbeat();
    (later["beat"]["protocol"], later["report"][1]["robots"][0]["details"]) = (json!(2), json!({"new": 1}));
    let HostHeartbeat { beat, report, .. } = serde_json::from_value(later).unwrap();
    assert_eq!(report.unwrap().1.robots[0].halt, Some(HaltResult::Stopped));
    let (mut hub, stops) = (Hub::new(200, LEASE, Uptime(0)), Stops { run: 1, ..Stops::default() });
    assert_eq!(hub.on_beat(&beat, Uptime(6)), Sender::Peer);
    let grant = hub.grant(Some((beat.mark, Sender::Peer)), &stops, Uptime(6));
    assert_eq!((grant.channel, grant.denial, grant.stops), (None, Some(Denial::Protocol), stops));
}
