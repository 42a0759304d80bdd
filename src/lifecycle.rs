//! `start`, `stop`, `restart` and `resume`: one command to the supervisor, and its answer.

use fleet_client::local::{Target, unexpected};
use fleet_ipc::command::{Command, Reply};
use serde_json::json;

use crate::error::Error;
use crate::output::{print, print_json};

pub async fn send(target: &Target, command: Command, json: bool) -> Result<(), Error> {
    show_done(target.ask(command).await?, json)
}

pub fn show_done(reply: Reply, json: bool) -> Result<(), Error> {
    match reply {
        Reply::Done(message) => show_message(&message, json),
        other => Err(unexpected(&other).into()),
    }
}

pub fn show_message(message: &str, json: bool) -> Result<(), Error> {
    if json { print_json(&json!({"message": message})) } else { print(message) }
}
