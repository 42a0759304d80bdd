//! `record`: writes what happens in the fleet into MCAP files, until it is ended or the fleet is.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use fleet_client::Messages;
use fleet_client::local::{Access, Target, key, robot_names};
use fleet_config::{Config, DiskSize, Variables};
use fleet_credentials::Redactor;
use fleet_credentials::keys::Role;
use fleet_recorder::{Output, Recorder, Settings, Summary};
use futures_util::StreamExt;
use serde_json::json;

use crate::error::Error;
use crate::output::{print, print_json, warn};
use crate::signals::Signals;

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// The proxy sends events ten times a second.
const LAST_EVENTS: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Options {
    /// A new file to write
    #[arg(value_name = "FILE", required_unless_present = "folder", conflicts_with = "folder")]
    output: Option<PathBuf>,
    /// Write a series of files here, and delete the oldest past --max-size
    #[arg(long, value_name = "FOLDER")]
    folder: Option<PathBuf>,
    /// Record only these robots
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "NAME", value_parser = crate::key::name)]
    robots: Vec<fleet_config::Name>,
    /// The most that the file, or all files in the folder, may take
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    max_size: DiskSize,
}

pub async fn record(
    target: &Target,
    Options { output, folder, robots, max_size }: Options,
    json: bool,
) -> Result<(), Error> {
    let mut signals = Signals::new()?;
    target.check_state()?;
    target.check_release().await?;
    for name in &robots {
        robot_names(target, Some(name.as_str())).await?;
    }
    let names = Vec::from_iter(robots.iter().map(fleet_config::Name::as_str)).join(",");
    let route =
        if names.is_empty() { "fleet/events".to_owned() } else { format!("fleet/events?robots={names}") };
    let events = connect(target, &route).await?;
    let path = output.clone().or(folder).unwrap_or_default();
    let config = Config::load_unserved(target.file(), Variables::of_this_process());
    let recorder = Recorder::start(Settings {
        output: if output.is_some() { Output::File(path.clone()) } else { Output::Folder(path.clone()) },
        max_size: max_size.0 as u64,
        // Logs are for admins, and are read here from the disk.
        logs: may_read_logs(target).await.then(|| target.state.logs()),
        redactor: Redactor::new(config.ok().and_then(|(config, _)| config.gateway.bearer_token)),
        mission: None,
    });
    let recorder = recorder.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists if output.is_none() => {
            Error::usage(format!("{} is a file; name a folder", path.display()))
        }
        ErrorKind::AlreadyExists => {
            Error::usage(format!("{} exists; name a new file, or use --folder", path.display()))
        }
        _ => Error::unwritable(&path, &error),
    })?;
    warn(&format!("recording into {}; Ctrl-C ends it", path.display()));
    let followed = tokio::select! {
        followed = follow(target, &route, events, &recorder) => followed,
        () = recorder.failed() => Ok(()),
        () = async { signals.next().await; tokio::time::sleep(LAST_EVENTS).await } => Ok(()),
    };
    let Summary { messages, dropped, error } = recorder.finish().await;
    match json {
        true => print_json(
            &json!({"recording": path.to_string_lossy(), "messages": messages, "dropped": dropped}),
        )?,
        false => {
            print(format_args!("{} has {messages} messages; {dropped} events were dropped", path.display()))?
        }
    }
    followed.and(
        error.map_or(Ok(()), |why| {
            Err(Error::failed(format!("the recording is whole, but ends early: {why}")))
        }),
    )
}

async fn access(target: &Target) -> Result<Access, Error> {
    Ok(Access::ask(target, Role::Admin).await?.with_key(key()))
}

async fn may_read_logs(target: &Target) -> bool {
    let ask = async {
        Ok::<_, Error>(
            access(target)
                .await?
                .ask_the_fleet("fleet_get_logs", json!({"robot": "proxy", "lines": 0}))
                .await?,
        )
    };
    key().is_none() || ask.await.is_ok()
}

async fn connect(target: &Target, route: &str) -> Result<Messages, Error> {
    access(target).await?.route(route)?.follow().await.map_err(|error| Error::failed(error.failure.why))
}

/// Outlasts the proxy, and returns when the fleet is down.
async fn follow(
    target: &Target,
    route: &str,
    mut events: Messages,
    recorder: &Recorder,
) -> Result<(), Error> {
    loop {
        while let Some(Ok(batch)) = events.next().await {
            if !batch.is_empty() {
                recorder.add(batch.into_bytes());
            }
        }
        recorder.note("the connection to the proxy is lost, and nothing is recorded until it is back");
        tokio::time::sleep(RECONNECT_PAUSE).await;
        events = match connect(target, route).await {
            Ok(events) => events,
            Err(_) if !matches!(target.greet().await, Ok(Some(_))) => return Ok(()),
            Err(_) => connect(target, route).await?,
        };
        recorder.note("the connection to the proxy is back");
    }
}
