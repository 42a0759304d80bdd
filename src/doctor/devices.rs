//! The robots of a fleet that is down. Only fleet's own drivers are started, since another program may move its
//! robot when it starts.

use std::time::Duration;

use fleet_client::stdio::Server;
use fleet_config::{Member, Naming, did_you_mean};
use serde_json::{Value, json};

const TIMEOUT: Duration = Duration::from_secs(15);
const ROVER: &str = "switch it on, check that it is on this network, and check its --url; if a .local name does not resolve, use its IP address";
/// For each of fleet's own drivers, what to try when its device does not answer.
const DRIVERS: [(&str, &str); 4] = [
    (
        "tello",
        "switch it on, join its Wi-Fi or check its --host, close the phone app, and let UDP port 8890 through the firewall",
    ),
    ("tumbller", ROVER),
    ("fakerover", "start `fakerover-mcp sim`, check its --url, or add --simulate"),
    ("ros2", "start rosbridge on the robot, check its --url, and check that the robot publishes odometry"),
];

fn driver(member: &Member) -> Option<(&'static str, &'static str)> {
    DRIVERS.into_iter().find(|(kind, _)| member.launch.program.ends_with(format!("{kind}-mcp")))
}

pub fn likely_cause(member: &Member) -> Option<&'static str> {
    driver(member).map(|(_, cause)| cause)
}

pub async fn examine(member: &Member) -> Vec<String> {
    let (name, Some(robot)) = (&member.name, &member.robot) else { return Vec::new() };
    let Some((kind, cause)) = driver(member) else {
        let may_lack_stop = robot.stop_tool.is_none()
            && robot.moves != Some(false)
            && !member.launch.program.ends_with("site-mcp");
        let advice =
            "unless it declares a stop itself, an e-stop cannot stop it. Give it one, or moves: false";
        return Vec::from_iter(may_lack_stop.then(|| format!("{name} has no stop_tool; {advice}")));
    };
    if member.locate().is_err() {
        return Vec::new();
    }
    let Some([listed, online]) = ask(member, kind).await else {
        return vec![format!(
            "the driver of {name} gave no answer; run `fleet up`, and see `fleet logs {name}`"
        )];
    };
    let tools: Vec<_> =
        listed["tools"].as_array().into_iter().flatten().filter_map(|tool| tool["name"].as_str()).collect();
    let has = |bare: &str| tools.contains(&&*format!("{kind}_{bare}"));
    let unmatched = robot.named_tools().filter(|(_, tool, naming)| {
        let is_combined =
            *naming >= Naming::Combined && tool.strip_prefix(&format!("{name}_")).is_some_and(has);
        !(tools.contains(&tool.as_str()) || is_combined || (*naming == Naming::Bare && has(tool)))
    });
    let unmatched = unmatched.map(|(key, tool, _)| {
        format!("{key} names {tool:?}, which {name} does not list; {}", did_you_mean(tool, &tools))
    });
    let offline = (online["structuredContent"]["online"] != true)
        .then(|| format!("{}; {cause}", crate::status::offline(name)));
    offline.into_iter().chain(unmatched).collect()
}

/// Gives the results of `tools/list`, and of the tool that tells whether the device is online.
async fn ask(member: &Member, kind: &str) -> Option<[Value; 2]> {
    let mut server = Server::spawn(member.launch.command().ok()?).ok()?;
    server.connect(TIMEOUT).await.ok()?;
    let listed = server.exchange("tools/list", json!({}), TIMEOUT).await.ok()?;
    let online =
        server.exchange("tools/call", json!({"name": format!("{kind}_is_online")}), TIMEOUT).await.ok()?;
    server.close(TIMEOUT).await;
    Some([listed, online].map(|answer| answer["result"].clone()))
}
