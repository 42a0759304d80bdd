//! `mission check` and `mission rehearse`.

use std::path::Path;

use fleet_client::local::Target;
use fleet_missions::plan::Problem;
use serde::Deserialize;
use serde_json::{Value, json};

use super::show::print_steps;
use crate::error::Error;
use crate::output::{print, print_json};

pub async fn check(target: &Target, file: &Path, rehearse: bool, json: bool) -> Result<(), Error> {
    let arguments = json!({"mission": super::read(file)?, "rehearse": rehearse, "full": true});
    let found = super::ask(target, "fleet_check_mission", arguments).await?["structuredContent"].take();
    if json {
        print_json(&found)?;
    }
    refuse_problems(file, &found)?;
    let rehearsal = &found["rehearsal"];
    if !json {
        lines(&found["notes"]).try_for_each(|note| print(format_args!("note: {note}")))?;
        if rehearse {
            print_steps(&rehearsal["steps"])?;
            lines(&rehearsal["summary"]).try_for_each(print)?;
        } else {
            let approval = if found["needs_approval"] == true { ", and will wait for approval" } else { "" };
            print(format_args!(
                "{} is valid; it has {} step(s){approval}",
                file.display(),
                found["step_count"]
            ))?;
        }
    }
    if rehearsal["ok"] == false { Err(Error::failed("the mission fails in its rehearsal")) } else { Ok(()) }
}

pub fn lines(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// Fails with each problem as `FILE:LINE: step N: message`.
pub fn refuse_problems(file: &Path, found: &Value) -> Result<(), Error> {
    let problems = Vec::<Problem>::deserialize(&found["problems"]).unwrap_or_default();
    let describe = |Problem { line, step, message }: &Problem| {
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        let step = step.map(|step| format!(" step {step}:")).unwrap_or_default();
        format!("{}{line}:{step} {}\n", file.display(), fleet_text::printable(message))
    };
    match problems.is_empty() {
        true => Ok(()),
        false => Err(Error::usage(
            String::from_iter(problems.iter().map(describe)) + found["message"].as_str().unwrap_or_default(),
        )),
    }
}
