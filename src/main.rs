//! The `fleet` command line.

mod approvals;
mod arguments;
mod audit;
mod backup;
mod call;
mod catalog;
#[cfg(feature = "chain")]
mod chain;
mod chat;
mod check;
mod client;
mod client_config;
mod connect;
mod console;
mod doctor;
mod down;
mod error;
mod estop;
mod helper_process;
mod hosts;
mod init;
mod key;
mod lifecycle;
mod logs;
mod mission;
mod new_robot;
mod output;
mod record;
mod reload;
mod signals;
mod status;
mod tools;
mod up;
mod verify;

use std::process::ExitCode;

use clap::CommandFactory;
use fleet_client::local::Target;
use fleet_ipc::command::Command;

use crate::error::Error;
use arguments::{Arguments, Verb};

fn main() -> ExitCode {
    match run(Arguments::from_command_line()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if !error.message.is_empty() {
                output::warn(&error.message);
            }
            ExitCode::from(error.status as u8)
        }
    }
}

fn run(Arguments { file, json, verb }: Arguments) -> Result<(), Error> {
    let target = Target::new(file);
    // The supervisor writes its diagnostics to the log files.
    if !matches!(verb, Verb::Up(_)) {
        fleet_state::diagnostics::init(|line| output::warn(&line.text));
    }
    match verb {
        Verb::Init => init::init(target.file(), json),
        Verb::Check => check::check(&target, json),
        Verb::Schema => output::print(fleet_config::json_schema().trim_end()),
        Verb::Up(options) => up::up(&target, options, json),
        Verb::Down => block_on(down::down(&target.wherever_its_state()?.waking(), json)),
        Verb::Reload { dry_run } => block_on(reload::reload(&target.wherever_its_state()?, dry_run, json)),
        Verb::Status { check } => block_on(status::status(&target.find()?, check, json)),
        Verb::Doctor => block_on(doctor::run(&target.find()?, json)),
        Verb::Backup { archive } => backup::backup(&target.wherever_its_state()?, &archive, json),
        Verb::Restore { archive, force } => {
            backup::restore(&target.wherever_its_state()?, &archive, force, json)
        }
        Verb::Notifier => block_on(async { Ok(fleet_notify::run(&target).await?) }),
        Verb::Start { name } => {
            block_on(lifecycle::send(&target.wherever_its_state()?, Command::Start(name), json))
        }
        Verb::Stop { name } => {
            block_on(lifecycle::send(&target.wherever_its_state()?.waking(), Command::Stop(name), json))
        }
        Verb::Restart { name } => block_on(lifecycle::send(&target.find()?, Command::Restart(name), json)),
        Verb::Estop { name } => block_on(estop::estop(&target.and_all_running(), name, json)),
        Verb::Resume { name } => {
            block_on(lifecycle::send(&target.find()?.waking(), Command::Resume(name), json))
        }
        Verb::Logs(options) => block_on(logs::show(&target.find()?, options, json)),
        Verb::Tools { name, format: Some(tools::Format::Openai) } => {
            block_on(tools::functions(&target.wherever_its_state()?, name.as_deref()))
        }
        Verb::Tools { name, format } => {
            block_on(tools::tools(&target.wherever_its_state()?, name, json || format.is_some()))
        }
        Verb::Call { name, tool, arguments, output } => block_on(call::call(
            &target.wherever_its_state()?.waking(),
            &name,
            &tool,
            &arguments,
            output.as_deref(),
            json,
        )),
        Verb::Mission(verb) => block_on(mission::run(verb, target, json)),
        Verb::Record(options) => block_on(record::record(&target.find()?, options, json)),
        Verb::Approvals => block_on(approvals::list(&target.find()?, json)),
        Verb::Approve { id } => block_on(approvals::decide(&target.find()?, "fleet_approve", &id, json)),
        Verb::Deny { id } => block_on(approvals::decide(&target.find()?, "fleet_deny", &id, json)),
        Verb::Key(verb) => block_on(key::run(verb, target, json)),
        Verb::Host(verb) => block_on(hosts::hub::run(verb, target, json)),
        Verb::Join { token } => block_on(hosts::join::join(target, &token, json)),
        Verb::Leave => block_on(hosts::join::leave(target, json)),
        Verb::Relay(options) => hosts::relay(&target, options),
        Verb::Audit(options) => block_on(audit::show(&target.find()?, options, json)),
        Verb::Connect { robot, supervised } => block_on(connect::connect(target, &robot, supervised)),
        Verb::ClientConfig { client, names } => client_config::show(&target, client, &names),
        Verb::Console { print } => block_on(console::open(&target.find()?, print, json)),
        Verb::FetchClient { .. } => block_on(helper_process::fetch_client()),
        #[cfg(feature = "chain")]
        Verb::Chain(verb) => block_on(chain::run(verb, &target, json)),
        Verb::Catalog(verb) => block_on(catalog::run(verb, &target, json)),
        Verb::Mqtt(options) => block_on(async { Ok(fleet_mqtt::run(options, target).await?) }),
        Verb::Chat(options) => block_on(chat::run(options, target, json)),
        Verb::NewRobot { name, python } => new_robot::create(name, python, json),
        Verb::Verify(options) => block_on(verify::verify(options, json)),
        Verb::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "fleet", &mut script);
            output::print(String::from_utf8_lossy(&script))
        }
    }
}

fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A read of stdin cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
