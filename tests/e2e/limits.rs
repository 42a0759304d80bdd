//! Past each limit the refusal names its setting, and nobody else pays.

use serde_json::json;

use crate::support::*;

fn limited(limits: &str) -> TestFleet {
    TestFleet::up(&format!(
        "robots: {{arm: {{command: $PUPPET, stop_tool: {{name: halt}}}}}}\nlimits: {{{limits}}}"
    ))
}

#[test]
fn size_and_depth() {
    let fleet = limited("max_request: 64KiB, max_reply: 100KiB");
    let client = fleet.client("arm");
    client.http("POST", &vec![b' '; 20 << 20]).refused(413, "limits.max_request");
    let chunked = format!(
        "POST /arm/mcp HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n20000\r\n{:65000}{0:65000}{0:1072}\r\n0\r\n\r\n",
        ""
    );
    Exchange::raw(&fleet.address, chunked.as_bytes()).refused(413, "limits.max_request");
    client.post("[".repeat(60_000)).refused(400, "limits.max_depth");

    let result = client.call("big", json!({"count": 1 << 20}));
    assert_eq!(delivery(&result), "unknown");
    assert_has(text(&result), &["limits.max_reply"]);
    client.ok("echo", json!({}));
    assert_eq!(fleet.member("arm")["restarts"], 0);
}

#[test]
fn a_stalled_request() {
    let fleet = limited("header_timeout: 200ms");
    for start in
        ["POST /arm/mcp HTTP/1.1\r\nhost: loc", "POST /arm/mcp HTTP/1.1\r\ncontent-length: 9\r\n\r\n{"]
    {
        Exchange::raw(&fleet.address, start.as_bytes()).refused(408, "limits.header_timeout");
    }
}

#[test]
fn connections() {
    let fleet = limited("max_connections: 2");
    let held = [1, 2]
        .map(|count| (fleet.client("arm").begin("hold", json!({})), fleet.wait_until_heard("hold", count)));
    fleet.client("arm").begin("echo", json!({})).refused(503, "limits.max_connections");
    drop(held);
    until("there is room", || fleet.client("arm").begin("echo", json!({})).status() == 200);
}

#[test]
fn open_calls_but_never_a_stop() {
    let fleet = limited("max_open_calls: 1");
    let client = fleet.client("arm");
    let _held = (client.begin("hold", json!({})), fleet.wait_until_heard("hold", 1));
    let result = client.call("echo", json!({}));
    assert_eq!(delivery(&result), "not_sent");
    assert_has(text(&result), &["limits.max_open_calls"]);
    client.ok("halt", json!({}));
}

#[test]
fn a_client_that_stops_reading_stalls_nobody() {
    let fleet = limited("max_queue: 4KiB");
    let client = fleet.client("arm");
    let _unread_reply = client.begin("big", json!({"count": 16 << 20}));
    let mut deaf = client.send(
        json!(1),
        "subscriptions/listen",
        json!({"notifications": {"resourceSubscriptions": ["arm:state"]}}),
    );
    deaf.status();
    let event = json!({"method": "notifications/resources/updated", "params": {"uri": "arm:state", "pad": "x".repeat(50_000)}});
    client.ok("say", json!({"text": format!("{event}\n"), "count": 600}));

    let last = std::iter::repeat_with(|| deaf.message()).find(|message| message["method"].is_null()).unwrap();
    assert_has(&last["error"].to_string(), &["limits.max_queue"]);
}
