//! `mission list` and `mission show`. With `FLEET_KEY` they ask the fleet, which shows only what that key may see.

use std::io;
use std::path::Path;

use fleet_client::local::{Target, key};
use fleet_missions::report::Report;
use fleet_recorder::photos::{self, Photo};
use serde_json::{Value, json};

use super::check::lines;
use crate::error::Error;
use crate::output::{print, print_json, print_table, text, warn};

pub async fn list(target: &Target, json: bool) -> Result<(), Error> {
    let listed = match key() {
        Some(_) => super::ask(target, "fleet_get_mission", json!({})).await?["structuredContent"].take(),
        None => {
            json!({"missions": Value::from_iter(Report::latest(&target.state, |_| true).iter().map(Report::summary))})
        }
    };
    let row = |it: &Value| {
        let (outcome, steps) = (
            it["outcome"].as_str().map_or(text(&it["state"]), String::from),
            format!("{}/{}", it["steps_ok"], it["step_count"]),
        );
        [text(&it["id"]), text(&it["name"]), text(&it["caller"]), text(&it["started"]), outcome, steps]
    };
    match listed["missions"].as_array().map(Vec::as_slice).unwrap_or_default() {
        _ if json => print_json(&listed),
        [] => print("no mission has run; start one with `fleet mission run FILE`"),
        missions => {
            print_table(["ID", "NAME", "CALLER", "STARTED", "OUTCOME", "STEPS"], missions.iter().map(row))
        }
    }
}

pub async fn show(target: &Target, id: &str, photos: Option<&Path>, json: bool) -> Result<(), Error> {
    if key().is_some() {
        super::ask(target, "fleet_get_mission", json!({"id": id})).await?;
    }
    let report = super::open(target, id)?;
    let shown = report.to_json();
    if json { print_json(&shown) } else { print_steps(&shown["steps"]).and_then(|()| print_ending(&shown)) }?;
    let Some(folder) = photos else { return Ok(()) };
    std::fs::create_dir_all(folder).map_err(|error| Error::unwritable(folder, &error))?;
    let count = write_photos(&report, folder).map_err(|error| {
        let (from, to) = (report.recording.display(), folder.display());
        Error::failed(format!("cannot copy the photos of {from} into {to}: {error}"))
    })?;
    warn(&format!("{count} photo(s) are in {}", folder.display()));
    Ok(())
}

/// The names have the mission's id, so that writing them again replaces only themselves.
fn write_photos(report: &Report, folder: &Path) -> io::Result<usize> {
    let mut steps = Vec::new();
    photos::read(&report.recording, |Photo { step, robot, format, bytes }| {
        let earlier = steps.iter().filter(|it| **it == step).count();
        let suffix = if earlier > 0 { format!("-{}", earlier + 1) } else { String::new() };
        let extension = match format.as_str() {
            "jpeg" => "jpg",
            known @ ("png" | "gif" | "webp") => known,
            _ => "bin",
        };
        steps.push(step);
        std::fs::write(
            folder.join(format!("{}-step-{step:03}-{robot}{suffix}.{extension}", report.header.id)),
            bytes,
        )
    })?;
    Ok(steps.len())
}

pub fn describe_step(step: &Value) -> String {
    let arguments =
        Some(&step["arguments"]).filter(|it| it.as_object().is_none_or(|it| !it.is_empty())).map(text);
    let keyed =
        ["go_to", "wait"].into_iter().filter_map(|key| Some(format!("{key} {}", step[key].as_str()?)));
    let words = [text(&step["robot"]), text(&step["tool"])].into_iter().chain(arguments).chain(keyed);
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

pub fn print_steps(steps: &Value) -> Result<(), Error> {
    let row = |step: &Value| {
        let photos = step["photos"].as_u64().map(|count| format!("{count} photo(s)"));
        let detail = step["detail"].as_str().map(String::from).or(photos).unwrap_or_default();
        let outcome = text(&step["outcome"]).replace('_', " ");
        [text(&step["step"]), text(&step["line"]), format!("{:.100}", describe_step(step)), outcome, detail]
    };
    print_table(
        ["STEP", "LINE", "WHAT", "OUTCOME", "DETAIL"],
        steps.as_array().into_iter().flatten().map(row),
    )
}

pub fn print_ending(mission: &Value) -> Result<(), Error> {
    let outcome = mission["outcome"].as_str().or(mission["state"].as_str()).unwrap_or_default();
    let detail =
        mission["detail"].as_str().map(|why| format!(": {}", fleet_text::printable(why))).unwrap_or_default();
    print(format_args!("mission {}: {outcome}{detail}", text(&mission["id"])))?;
    lines(&mission["warnings"]).try_for_each(|warning| print(format_args!("warning: {warning}")))?;
    let dropped = mission["dropped"]
        .as_u64()
        .filter(|count| *count > 0)
        .map(|count| format!(" ({count} events were dropped)"));
    mission["recording"]
        .as_str()
        .map_or(Ok(()), |file| print(format_args!("recording: {file}{}", dropped.unwrap_or_default())))
}
