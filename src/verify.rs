//! `verify`: tries each guarantee on a driver, and prints what held.

use fleet_verify::{Call, Guarantee, Operator, Plan, Verdict};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};

use crate::error::Error;
use crate::output::{print, print_json, warn};

#[derive(clap::Args)]
pub struct Options {
    /// Allow a robot that is not simulated, and ask before each motion
    #[arg(long)]
    real: bool,
    /// The motion to use, with its arguments. Give it several times for what must come first, such as a takeoff
    #[arg(long, num_args = 2, value_names = ["TOOL", "JSON"])]
    action: Vec<String>,
    /// The driver's command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

struct Terminal {
    json: bool,
    answers: Lines<BufReader<Stdin>>,
    rows: Vec<Value>,
}

impl Operator for Terminal {
    async fn allows(&mut self, motion: &str) -> bool {
        warn(&format!("the real robot will do {motion}. Type y to go on, or anything else to end"));
        let answer = self.answers.next_line().await.ok().flatten().unwrap_or_default();
        matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
    }

    fn tell(&mut self, guarantee: Guarantee, verdict: Verdict) {
        let (result, time, detail) = match verdict {
            Verdict::Held(time, what) => ("held", Some(time.as_millis()), what.to_owned()),
            Verdict::Broken(why) => ("broken", None, why),
            Verdict::NotTried(why) => ("not_tried", None, why),
        };
        if !self.json {
            let time = time.map(|ms| format!("{ms} ms ")).unwrap_or_default();
            let word = if result == "broken" { "BROKEN".to_owned() } else { result.replace('_', " ") };
            _ = print(format_args!(
                "{:<25}{word:<11}{time}{}",
                guarantee.name(),
                fleet_text::printable(&detail)
            ));
        }
        self.rows
            .push(json!({"name": guarantee.name(), "result": result, "duration_ms": time, "detail": detail}));
    }
}

pub async fn verify(Options { real, action, command }: Options, json: bool) -> Result<(), Error> {
    let actions = action.as_chunks().0.iter().map(|[name, arguments]| call(name, arguments));
    let plan = Plan::new(command, real, actions.collect::<Result<_, _>>()?).await.map_err(Error::usage)?;
    if let Some(action) = plan.action.as_ref().filter(|_| !json) {
        print(format_args!("Verifying with {action}\n"))?;
    }
    let mut terminal =
        Terminal { json, answers: BufReader::new(tokio::io::stdin()).lines(), rows: Vec::new() };
    let finished = fleet_verify::run(&plan, &mut terminal).await;
    let broken = terminal.rows.iter().filter(|row| row["result"] == "broken").count();
    if json {
        print_json(&json!({"ok": finished.is_ok() && broken == 0, "guarantees": terminal.rows}))?;
    }
    finished.map_err(Error::failed)?;
    match broken {
        0 => Ok(()),
        _ => Err(Error::failed(format!("{broken} broken; docs/robot-protocol.md says what a robot must do"))),
    }
}

fn call(name: &str, arguments: &str) -> Result<Call, Error> {
    match serde_json::from_str(arguments) {
        Ok(arguments @ Value::Object(_)) => Ok(Call { name: name.to_owned(), arguments }),
        _ => Err(Error::usage(format!(
            "the arguments of --action {name} must be a JSON object, as in '{{\"speed\": 1}}' or '{{}}'"
        ))),
    }
}
