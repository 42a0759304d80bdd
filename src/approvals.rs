//! `approvals`, `approve` and `deny`.

use fleet_client::local::{Target, ask_the_fleet};
use fleet_credentials::keys::Role;
use fleet_text::visible;
use serde_json::{Value, json};

use crate::error::Error;
use crate::output::{print, print_json};

pub async fn list(target: &Target, json: bool) -> Result<(), Error> {
    let waiting = ask_the_fleet(target, Role::Admin, "fleet_list_approvals", json!({})).await?;
    match waiting["approvals"].as_array().map(Vec::as_slice).unwrap_or_default() {
        _ if json => print_json(&waiting),
        [] => print("no call waits for approval"),
        calls => calls
            .iter()
            .try_for_each(|call| print(describe(call, &format!("waits {} s more", call["seconds_left"])))),
    }
}

/// Approves or denies a call; `tool` is `fleet_approve` or `fleet_deny`.
pub async fn decide(target: &Target, tool: &str, id: &str, json: bool) -> Result<(), Error> {
    let decided = ask_the_fleet(target, Role::Admin, tool, json!({"id": id})).await?;
    if json {
        print_json(&decided)
    } else {
        print(describe(&decided["call"], decided["status"].as_str().unwrap_or_default()))
    }
}

/// The arguments stay on one line, so that they cannot pass for another call.
fn describe(call: &Value, state: &str) -> String {
    let [id, robot, tool, caller, arguments] = ["id", "robot", "tool", "caller", "arguments_text"]
        .map(|key| visible(call[key].as_str().unwrap_or_default()));
    let (mission, is_mission) = (&call["arguments"], robot == "fleet" && tool == "fleet_run_mission");
    if is_mission {
        let part = |key| {
            let lines = mission[key].as_array().into_iter().flatten().filter_map(Value::as_str);
            format!("\n  {key}:{}", String::from_iter(lines.map(|line| format!("\n    {}", visible(line)))))
        };
        return format!(
            "{id}: mission {} {} by {caller}, {state}{}{}",
            mission["id"],
            visible(&mission["name"].to_string()),
            part("plan"),
            part("rehearsal")
        );
    }
    format!("{id}: {robot} {tool} by {caller}, {state}\n  {arguments}")
}
