//! The robots of a fleet that is down. Only fleet's own drivers are started, since another program may move its
//! robot when it starts.

use std::process::Stdio;
use std::time::Duration;

use fleet_config::{Member, Robot, did_you_mean};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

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
    let Ok(Some([listed, online])) = tokio::time::timeout(TIMEOUT, ask(member, kind)).await else {
        return vec![format!(
            "the driver of {name} gave no answer; run `fleet up`, and see `fleet logs {name}`"
        )];
    };
    let tools: Vec<_> =
        listed["tools"].as_array().into_iter().flatten().filter_map(|tool| tool["name"].as_str()).collect();
    let is_listed = |named: &str| {
        let bare = named.strip_prefix(&format!("{name}_")).unwrap_or(named);
        tools.contains(&named) || tools.contains(&&*format!("{kind}_{bare}"))
    };
    let unmatched = named_tools(robot).filter(|(_, tool)| !is_listed(tool));
    let unmatched = unmatched.map(|(key, tool)| {
        format!("{key} names {tool:?}, which {name} does not list; {}", did_you_mean(tool, &tools))
    });
    let offline = (online["structuredContent"]["online"] != true)
        .then(|| format!("{}; {cause}", crate::status::offline(name)));
    offline.into_iter().chain(unmatched).collect()
}

fn named_tools(robot: &Robot) -> impl Iterator<Item = (&'static str, &String)> {
    let lists = [
        ("require_approval", &robot.require_approval),
        ("read_only_tools", &robot.read_only_tools),
        ("allowed_in_estop", &robot.allowed_in_estop),
    ];
    let lists = lists.into_iter().chain(robot.allowed_tools.iter().map(|tools| ("allowed_tools", tools)));
    (lists.flat_map(|(key, tools)| tools.iter().map(move |tool| (key, tool))))
        .chain(robot.stop_tool.iter().map(|stop| ("stop_tool", &stop.name)))
        .chain(robot.rest_check.iter().map(|check| ("rest_check", &check.name)))
        .chain(robot.argument_limits.keys().map(|tool| ("argument_limits", tool)))
}

/// Gives the results of `tools/list`, and of the tool that tells whether the device is online.
async fn ask(member: &Member, kind: &str) -> Option<[Value; 2]> {
    let (launch, mut command) = (&member.launch, Command::new(member.locate().ok()?));
    command.args(&launch.args).current_dir(&launch.cwd).env_clear().envs(&launch.env).kill_on_drop(true);
    let mut process =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let (mut stdin, mut lines) = (process.stdin.take()?, BufReader::new(process.stdout.take()?).lines());
    let mut request = async |method: &str, params: Value| {
        let message = json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params});
        stdin.write_all(format!("{message}\n").as_bytes()).await.ok()?;
        loop {
            let mut answer: Value = serde_json::from_str(&lines.next_line().await.ok()??).ok()?;
            if answer["id"] == method {
                return Some(answer["result"].take());
            }
        }
    };
    let hello = json!({"protocolVersion": fleet_mcp::Revision::Jun2025.as_str(), "capabilities": {}, "clientInfo": fleet_mcp::identity()});
    request("initialize", hello).await?;
    let listed = request("tools/list", json!({})).await?;
    let online = request("tools/call", json!({"name": format!("{kind}_is_online")})).await?;
    drop(stdin);
    let _ = process.wait().await;
    Some([listed, online])
}
