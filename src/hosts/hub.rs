//! `fleet host`. It works on the roster's file, so also before the first `fleet up`, and then tells a fleet that runs.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use fleet_client::local::Target;
use fleet_config::{Name, Server, check_nats_url, did_you_mean, locate_nats_server};
use fleet_credentials::hosts::{Host, Membership, Roster, without_user};
use fleet_credentials::keys::builtin::COMMAND_LINE;
use fleet_ipc::command::HostStatus;
use fleet_relay::server;
use fleet_state::audit::Act;
use serde_json::json;

use super::{announce, config_of, existing};
use crate::error::Error;
use crate::output::{print, print_json, print_table, warn};

const MAX_HOSTS: usize = 1024;
/// A host tries each of its hub's addresses in turn, for up to 2 s.
const MAX_ADDRESSES: usize = 4;

#[derive(Subcommand)]
pub enum Verb {
    /// Let another computer join, and print the token for its `fleet join`
    #[command(after_help = "Example:\n  fleet host add pi --address hub.example:4222")]
    Add(NewHost),
    /// Show the hosts, and whether each is in reach
    #[command(after_help = "Example:\n  fleet host list")]
    List,
    /// Withdraw a host's token; it stops what this fleet set moving, and its robots leave
    #[command(after_help = "Example:\n  fleet host revoke pi")]
    Revoke {
        /// As `fleet host list` shows it
        name: String,
    },
}

#[derive(Args)]
pub struct NewHost {
    /// What `status` and the audit will call it
    #[arg(value_parser = crate::key::name)]
    name: Name,
    /// Where that computer reaches the NATS server [default: this one's addresses, or hosts.url]
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    address: Vec<String>,
    /// With hosts.url: the host's own NATS .creds file or nkey seed
    #[arg(long, value_name = "FILE")]
    credentials: Option<PathBuf>,
}

pub async fn run(verb: Verb, target: Target, json: bool) -> Result<(), Error> {
    let target = existing(target).await?;
    match verb {
        Verb::Add(new) => add(&target, new, json).await,
        Verb::List => list(&target, json).await,
        Verb::Revoke { name } => revoke(&target, &name, json).await,
    }
}

async fn add(
    target: &Target,
    NewHost { name, address, credentials }: NewHost,
    json: bool,
) -> Result<(), Error> {
    let server = config_of(target).await?.hosts.map(|hosts| hosts.server).ok_or_else(|| {
        Error::usage(
            "this fleet is no hub; add the line `hosts: {listen: 0.0.0.0:4222}` to its file, and try again",
        )
    })?;
    // Checked here, since the parser's error would repeat a password.
    let address: Vec<_> = address.iter().map(|url| url.trim().to_owned()).collect();
    address
        .iter()
        .try_for_each(|url| check_nats_url(url))
        .map_err(|why| Error::usage(format!("--address: {why}")))?;
    if credentials.is_some() && matches!(server, Server::Supervised(_)) {
        return Err(Error::usage("--credentials is for a server of your own, in hosts.url; leave it out"));
    }
    let credentials = credentials.map(|path| fleet_relay::nats::read_credentials(&path)).transpose();
    let credentials = credentials.map_err(|error| Error::usage(error.to_string()))?;
    let (host, servers) =
        (Host::new(name.clone())?, if address.is_empty() { addresses_of(&server) } else { address });
    let act = Act::new(COMMAND_LINE, "host add", None, json!({"name": name}));
    let roster = change(target, &act, |hosts| {
        if hosts.iter().any(|other| other.name.as_str().eq_ignore_ascii_case(name.as_str())) {
            return Err(Error::usage(format!(
                "a host is already named \"{name}\"; choose another name, or revoke it first"
            )));
        } else if hosts.len() >= MAX_HOSTS {
            return Err(Error::failed(format!("a hub may have {MAX_HOSTS} hosts; revoke some")));
        }
        hosts.push(host.clone());
        Ok(())
    })?;
    let mut membership = Membership::new(&roster, &host, servers);
    match &server {
        Server::Supervised(_) => membership.certificate = Some(server::certificate(&roster)?.0),
        Server::External { .. } => membership.credentials = credentials,
    }
    let token = membership.to_token();
    let printed = if json { print_json(&json!({"name": name, "token": token})) } else { print(token) };
    let is_running = announce(target).await?;
    printed.map_err(|_| {
        Error::failed(format!(
            "the token could not be printed; run `fleet host revoke {name}`, and add it again"
        ))
    })?;

    warn(&format!(
        "keep this token secret, and run `fleet join TOKEN` on that computer; it will dial {}",
        membership.addresses()
    ));
    match &server {
        Server::Supervised(_) => locate_nats_server().err().iter().for_each(|why| warn(why)),
        Server::External { urls, credentials } => {
            let has_user = |urls: &[String]| urls.iter().any(|url| url.contains('@'));
            let host = (membership.credentials.is_none() && !has_user(&membership.servers))
                .then(|| (name.as_str(), server::host_user(&roster, &host)));
            let hub =
                (credentials.is_none() && !has_user(urls)).then(|| ("the hub", server::hub_user(&roster)));
            for (owner, user) in host.into_iter().chain(hub) {
                warn(&format!(
                    "if your NATS server checks its users, it needs this one for {owner}: {}",
                    user?
                ));
            }
        }
    }
    if !is_running || target.status().await.is_ok_and(|status| status.hosts.is_empty()) {
        warn(if is_running {
            "run `fleet reload`, so that this fleet becomes a hub"
        } else {
            "start this hub with `fleet up`"
        });
    }
    Ok(())
}

/// The hub's own user and password stay with the hub.
fn addresses_of(server: &Server) -> Vec<String> {
    match server {
        Server::Supervised(listen) => reachable_at(*listen, &fleet_os::net::own_addresses()),
        Server::External { urls, .. } => urls.iter().map(|url| without_user(url)).collect(),
    }
}

fn reachable_at(listen: SocketAddr, own: &[std::net::Ipv4Addr]) -> Vec<String> {
    match listen.ip().is_unspecified() && !own.is_empty() {
        true => own.iter().take(MAX_ADDRESSES).map(|ip| format!("{ip}:{}", listen.port())).collect(),
        false => vec![fleet_os::net::on_this_machine(listen).to_string()],
    }
}

async fn revoke(target: &Target, name: &str, json: bool) -> Result<(), Error> {
    if Roster::load(&target.state).map_err(Error::failed)?.is_none() {
        return Err(Error::usage("this fleet has no hosts; run this on the hub"));
    }
    let act = Act::new(COMMAND_LINE, "host revoke", None, json!({"name": format!("{name:.32}")}));
    let changed = change(target, &act, |hosts| {
        let names: Vec<_> = hosts.iter().map(|host| host.name.clone()).collect();
        hosts.retain(|host| !host.name.as_str().eq_ignore_ascii_case(name));
        match hosts.len() < names.len() {
            true => Ok(()),
            false => Err(Error::usage(format!("no host is named {name:?}; {}", did_you_mean(name, &names)))),
        }
    });
    // Also after an error: an earlier try may have changed the file and not reached the fleet.
    announce(target).await?;
    changed?;
    crate::lifecycle::show_message(&format!("{name} is revoked"), json)
}

fn change(
    target: &Target,
    act: &Act,
    edit: impl FnOnce(&mut Vec<Host>) -> Result<(), Error>,
) -> Result<Roster, Error> {
    let (mut roster, _lock) = Roster::lock(&target.state).map_err(Error::failed)?;
    let outcome = edit(&mut roster.hosts)
        .and_then(|()| roster.store(&target.state).map_err(Error::failed))
        .and_then(|()| Ok(server::write_users(&target.state, &roster)?));
    crate::audit::record(target, act, &outcome);
    outcome.map(|()| roster)
}

async fn list(target: &Target, json: bool) -> Result<(), Error> {
    let roster = Roster::load(&target.state).map_err(Error::failed)?;
    let running = target.status().await.map(|status| status.hosts);
    let (is_up, running) = (running.is_ok(), running.unwrap_or_default());
    let hosts = roster.iter().flat_map(|roster| &roster.hosts);
    let hosts: Vec<_> =
        hosts.map(|host| (host, running.iter().find(|status| status.name == host.name))).collect();
    if json {
        let describe = |(host, status): &(&Host, Option<&HostStatus>)| {
            json!({
                "name": host.name, "created": host.created, "connected": status.is_some_and(|it| it.connected),
                "lost_at": status.and_then(|it| it.lost_at.as_ref()), "version": status.and_then(|it| it.version.as_ref()),
                "robots": status.map(|it| &it.robots[..]).unwrap_or_default(),
            })
        };
        return print_json(&json!({"hosts": hosts.iter().map(describe).collect::<Vec<_>>()}));
    } else if hosts.is_empty() {
        return print("there are no hosts; add one with `fleet host add NAME`");
    }
    let row = |(host, status): (&Host, Option<&HostStatus>)| {
        let state = match status {
            None if is_up => "this fleet is no hub".to_owned(),
            None => "the hub is down".to_owned(),
            Some(status) if status.connected => "connected".to_owned(),
            Some(status) => {
                status.lost_at.as_ref().map_or("not heard".to_owned(), |time| format!("lost at {time}"))
            }
        };
        let robots =
            status.iter().flat_map(|status| &status.robots).map(Name::as_str).collect::<Vec<_>>().join(" ");
        let version = status.and_then(|status| status.version.clone()).unwrap_or_else(|| "-".to_owned());
        [host.name.to_string(), state, version, host.created.clone(), robots]
    };
    print_table(["NAME", "STATE", "VERSION", "CREATED", "ROBOTS"], hosts.into_iter().map(row))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_names_where_the_hub_can_be_reached() {
        let own = ["192.0.2.7".parse().unwrap()];
        assert_eq!(reachable_at("0.0.0.0:4222".parse().unwrap(), &own), ["192.0.2.7:4222"]);
        assert_eq!(reachable_at("0.0.0.0:4222".parse().unwrap(), &[]), ["127.0.0.1:4222"]);
        assert_eq!(reachable_at("[::1]:1".parse().unwrap(), &own), ["[::1]:1"]);
        assert_eq!(without_user("tls://hub:p@ss@nats.example:4222"), "tls://nats.example:4222");
    }
}
