//! `status`: the state of each process, and the warnings.

use fleet_client::local::Target;
use fleet_config::{Name, OnLinkLoss};
use fleet_ipc::command::{MemberStatus, ProcessStatus, State, Status};
use fleet_ipc::health::{DeviceState, DeviceStatus, LOW_BATTERY, Waiting};
use serde_json::json;

use crate::error::Error;
use crate::output::{print, print_json, print_table};

pub async fn status(target: &Target, is_check: bool, json: bool) -> Result<(), Error> {
    let status = target.status().await?;
    let (problems, mut shown) = (problems(&status), json!(status));
    if is_check {
        (shown["ok"], shown["problems"]) = (json!(problems.is_empty()), json!(problems));
    }
    if json { print_json(&shown) } else { show(&status) }?;
    if is_check && !problems.is_empty() {
        return Err(Error::failed(format!("not all is well:\n{}", problems.join("\n"))));
    }
    Ok(())
}

/// All that keeps a running fleet from being well, each with its next step.
pub fn problems(status: &Status) -> Vec<String> {
    let of_member = |member: &MemberStatus| {
        let (name, DeviceStatus { device, battery, .. }) = (&member.name, &member.device);
        let exit = member.last_exit.as_ref().map(|exit| format!(" ({exit})")).unwrap_or_default();
        let next = if member.state == State::Stopped { "`fleet start" } else { "see `fleet logs" };
        let low = battery.filter(|percent| *percent <= LOW_BATTERY && *device == DeviceState::Online);
        [
            (member.state != State::Ready)
                .then(|| format!("{name} is {}{exit}; {next} {name}`", member.state)),
            (*device == DeviceState::Offline).then(|| offline(name)),
            low.map(|percent| format!("the battery of {name} is at {percent} %; charge it")),
            member.estop.then(|| {
                let place = if member.estop_on_host { " on its host" } else { "" };
                format!("{name} is in e-stop; once that is safe, run `fleet resume {name}`{place}")
            }),
            // In an e-stop, one of the warnings says so.
            member
                .unconfirmed
                .as_ref()
                .filter(|_| !member.estop)
                .map(|why| format!("{name} is not confirmed at rest: {why}; check the device")),
        ]
    };
    let hosts = status.hosts.iter().filter(|host| !host.connected).map(|host| {
        format!(
            "the host {} is not connected; check that its fleet is up and can reach this computer",
            host.name
        )
    });
    let hub = status
        .hub
        .iter()
        .filter_map(|hub| Some(format!("this fleet is not connected to its hub: {}", hub.detail.as_ref()?)));
    let lacks_url =
        status.tunnel_url.is_none() && status.services.iter().any(|it| it.name.as_str() == "tunnel");
    let tunnel = lacks_url.then(|| "the tunnel has no URL; `fleet logs tunnel` says why".to_owned());
    let members = status.robots.iter().chain(&status.services).flat_map(of_member).flatten();
    members.chain(hosts).chain(hub).chain(tunnel).chain(status.warnings.iter().cloned()).collect()
}

pub fn offline(robot: &Name) -> String {
    format!("the device of {robot} is offline")
}

/// Such as `online, 87 %, 1s ago`.
pub fn describe_device(member: &MemberStatus) -> String {
    let DeviceStatus { device, device_age_seconds, battery } = member.device;
    let parts = [
        Some(if member.endpoint.is_some() { device.to_string() } else { "-".to_owned() }),
        battery.map(|percent| format!("{percent} %")),
        device_age_seconds.map(|seconds| format!("{} ago", duration(seconds))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn show(status: &Status) -> Result<(), Error> {
    let row = |member: &MemberStatus| {
        let [pid, uptime, memory] = figures(&member.process);
        let last_exit =
            member.last_exit.as_deref().and_then(|exit| exit.split(';').next()).unwrap_or("-").to_owned();
        [
            member
                .host
                .as_ref()
                .map_or(member.name.to_string(), |host| format!("{} (on {host})", member.name)),
            member.state.to_string(),
            pid,
            uptime,
            member.process.restarts.to_string(),
            memory,
            describe_device(member),
            last_exit,
        ]
    };
    let rows = status.robots.iter().chain(&status.services).map(row);
    print_table(["NAME", "STATE", "PID", "UPTIME", "RESTARTS", "MEMORY", "DEVICE", "LAST EXIT"], rows)?;
    show_warnings(status)?;
    let ([supervisor, uptime, own_memory], [proxy, _, proxy_memory]) =
        (figures(&status.supervisor), figures(&status.proxy));
    print(format_args!(
        "\n{} from {}, up {uptime}\nsupervisor: pid {supervisor}, {own_memory}; proxy: pid {proxy}, {proxy_memory}, {} restarts",
        status.url, status.file, status.proxy.restarts
    ))
}

/// Prints what the table of members leaves out: why a member is not ready, with its last stderr lines, and
/// the e-stops, claims, tunnel and warnings.
pub fn show_warnings(status: &Status) -> Result<(), Error> {
    let is_troubled = |member: &&MemberStatus| !matches!(member.state, State::Ready | State::Stopped);
    for member in status.robots.iter().chain(&status.services).filter(is_troubled) {
        let Some(exit) = &member.last_exit else { continue };
        print(format_args!("\n{}: {exit}", member.name))?;
        member.last_stderr.iter().try_for_each(|line| print(format_args!("  | {line}")))?;
    }
    let by_hub = status.hub.as_ref().map(|hub| &hub.estop[..]).unwrap_or_default();
    match status
        .robots
        .iter()
        .filter(|robot| robot.estop && !robot.estop_on_host && !by_hub.contains(&robot.name))
        .map(|robot| robot.name.as_str())
        .collect::<Vec<_>>()[..]
    {
        [] => {}
        [one] => print(format_args!("\n{one} is in e-stop; `fleet resume {one}` lets it act again"))?,
        ref all => {
            print(format_args!("\n{} are in e-stop; `fleet resume` lets them act again", all.join(", ")))?
        }
    }
    for (robot, claim) in status.robots.iter().filter_map(|robot| Some((&robot.name, robot.claim.as_ref()?)))
    {
        print(format_args!("\n{robot} is claimed by {} until {}", claim.holder, claim.until))?;
    }
    for Waiting { id, robot, tool, caller } in &status.approvals {
        print(format_args!(
            "\n{caller} waits for approval of {tool} on {robot}; `fleet approvals` shows it as {id}"
        ))?;
    }
    show_hosts(status)?;
    match &status.tunnel_url {
        Some(url) => print(format_args!("\nThe tunnel serves the fleet at {url}"))?,
        None if status.services.iter().any(|service| service.name.as_str() == "tunnel") => {
            print("\nThe tunnel has no URL yet; `fleet logs tunnel` says why")?;
        }
        None => {}
    }
    status.warnings.iter().try_for_each(|warning| print(format_args!("\nwarning: {warning}")))
}

/// Prints the link to the hub, and the e-stops that are lifted on another computer.
fn show_hosts(status: &Status) -> Result<(), Error> {
    if let Some(hub) = &status.hub {
        match &hub.detail {
            None => print(format_args!("\nThis fleet is connected to its hub, as {}", hub.host))?,
            Some(why) => print(format_args!("\nThis fleet is not connected to its hub: {why}"))?,
        }
        for robot in &hub.estop {
            print(format_args!(
                "\n{robot} is in the hub's e-stop; `fleet resume` on the hub lets it act again"
            ))?;
        }
    }
    for robot in &status.robots {
        let name = &robot.name;
        if let Some(host) = robot.host.as_ref().filter(|_| robot.estop_on_host) {
            print(format_args!(
                "\n{name} is in an e-stop that was set on {host}; `fleet resume` there lifts it"
            ))?;
        }
        if robot.on_link_loss == OnLinkLoss::Continue && (robot.host.is_some() || status.hub.is_some()) {
            print(format_args!(
                "\n{name} has on_link_loss: continue, so it goes on moving if the link to the hub is lost"
            ))?;
        }
    }
    Ok(())
}

/// The pid, the uptime and the memory.
fn figures(process: &ProcessStatus) -> [String; 3] {
    let memory = |bytes: u64| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20));
    [
        process.pid.map(|pid| pid.to_string()),
        process.uptime_seconds.map(duration),
        process.memory_bytes.map(memory),
    ]
    .map(|figure| figure.unwrap_or_else(|| "-".to_owned()))
}

fn duration(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h{}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{}h", seconds / 86_400, seconds / 3600 % 24),
    }
}
