//! `join` and `leave`. They work on the state folder, so also while the fleet is down.

use std::io::Read;
use std::time::{Duration, Instant};

use fleet_client::local::Target;
use fleet_credentials::hosts::{MAX_TOKEN, MEMBERSHIP_FILE, Membership};
use fleet_credentials::keys::builtin::COMMAND_LINE;
use fleet_relay::nats::{Endpoint, Event};
use fleet_state::audit::Act;
use serde_json::json;

use super::{announce, config_of, existing};
use crate::error::Error;
use crate::lifecycle::show_message;
use crate::output::warn;

/// How long a hub may take to know of a token that was just made, and a running host to get its first lease.
const TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub async fn join(target: Target, token: &str, json: bool) -> Result<(), Error> {
    let membership = Membership::from_token(&read_token(token)?).map_err(Error::usage)?;
    let target = existing(target).await?;
    config_of(&target).await?.set_joined(true).map_err(Error::usage)?;
    if Membership::load(&target.state)
        .map_err(Error::failed)?
        .is_some_and(|joined| joined.hub != membership.hub)
    {
        return Err(Error::usage("this fleet has joined another hub; run `fleet leave` first"));
    }
    let (endpoint, began) = (Endpoint::of_host(&membership), Instant::now());
    let trouble = loop {
        match endpoint.probe().await? {
            Event::Connected => break None,
            Event::Trouble(why) => break Some(why),
            Event::Unauthorized if began.elapsed() < TIMEOUT => tokio::time::sleep(RETRY_PAUSE * 5).await,
            Event::Unauthorized => {
                let next_step = match membership.certificate {
                    Some(_) => "it may have been revoked, so make another with `fleet host add`",
                    None => {
                        "give the server the user that `fleet host add` printed, or use its --credentials"
                    }
                };
                return Err(Error::failed(format!(
                    "the hub's NATS server does not take this token, and nothing was changed; {next_step}"
                )));
            }
        }
    };
    let stored = membership.store(&target.state).map_err(Error::failed);
    crate::audit::record(
        &target,
        &Act::new(COMMAND_LINE, "join", None, json!({"name": membership.name})),
        &stored,
    );
    stored?;
    let next = match (announce(&target).await?, &trouble) {
        (false, _) => "; its robots appear there once you run `fleet up`",
        (true, None) => await_lease(&target).await.map(|()| "")?,
        (true, Some(_)) => "",
    };
    if let Some(why) = trouble {
        warn(&format!(
            "the hub cannot be reached at {} ({why}), and this fleet will keep trying; check that the hub is up, \
             or make a token with `fleet host add NAME --address HOST:PORT`",
            membership.addresses()
        ));
    }
    show_message(&format!("this fleet has joined the hub as {}{next}", membership.name), json)
}

fn read_token(argument: &str) -> Result<String, Error> {
    if argument != "-" {
        return Ok(argument.to_owned());
    }
    let mut bytes = Vec::new();
    std::io::stdin().take(MAX_TOKEN as u64 + 1).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

async fn await_lease(target: &Target) -> Result<(), Error> {
    let began = Instant::now();
    while let Some(why) = target.status().await?.hub.and_then(|hub| hub.detail) {
        if began.elapsed() > TIMEOUT {
            warn(&format!("it is not connected yet: {why}"));
            break;
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    Ok(())
}

pub async fn leave(target: Target, json: bool) -> Result<(), Error> {
    let target = existing(target).await?;
    let file = target.state.path().join(MEMBERSHIP_FILE);
    let was_joined = file.exists();
    if was_joined {
        let removed = std::fs::remove_file(&file)
            .map_err(|error| Error::failed(format!("cannot remove {}: {error}", file.display())));
        crate::audit::record(&target, &Act::new(COMMAND_LINE, "leave", None, json!({})), &removed);
        removed?;
    }
    announce(&target).await?;
    let message = match was_joined {
        true => {
            "this fleet has left its hub; `fleet host revoke` on the hub ends its token. An e-stop holds until `fleet resume`"
        }
        false => "this fleet has joined no hub",
    };
    show_message(message, json)
}
