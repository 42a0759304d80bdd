//! All that the command line prints. Text from robots and files stays text: nothing that passes through
//! here can drive a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use fleet_client::local::Status;
use fleet_text::{is_control, printable};

use crate::error::Error;

pub fn print(text: impl Display) -> Result<(), Error> {
    write(&plain(&text.to_string()))
}

pub fn print_json(value: &serde_json::Value) -> Result<(), Error> {
    let escape = |c| if is_control(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    let json = value.to_string();
    write(&if json.contains(is_control) { json.chars().map(escape).collect() } else { json })
}

/// A string without its quotes, nothing for null, and else JSON.
pub fn text(value: &serde_json::Value) -> String {
    match value {
        serde_json::Value::Null => String::new(),
        serde_json::Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn warn(text: &str) {
    let _ = writeln!(io::stderr(), "fleet: {}", plain(text));
}

/// Columns under a header. Cells that name a state are coloured, on a terminal.
pub fn print_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<(), Error> {
    let is_coloured =
        io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let rows: Vec<_> = [header.map(String::from)]
        .into_iter()
        .chain(rows)
        .map(|row| row.map(|cell| printable(&cell).into_owned()))
        .collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let cell = |(column, text): (usize, &String)| match colour(text)
        .filter(|_| is_coloured && header[column] == "STATE")
    {
        Some(colour) => format!("\x1b[{colour}m{text:0$}\x1b[0m", widths[column]),
        None => format!("{text}{}", " ".repeat(widths[column] - text.chars().count())),
    };
    rows.iter()
        .try_for_each(|row| write(row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end()))
}

fn colour(state: &str) -> Option<u8> {
    match state {
        "ready" => Some(32),
        "starting" | "stopping" | "backoff" => Some(33),
        "failed" | "unreachable" => Some(31),
        _ => None,
    }
}

fn plain(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

fn write(line: &str) -> Result<(), Error> {
    writeln!(io::stdout(), "{line}").map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Error::new(Status::BrokenPipe, ""),
        _ => Error::failed(format!("cannot write to stdout: {error}")),
    })
}

/// Prints a progress notification that a robot sends during a call.
pub fn show_progress(notification: &serde_json::Value) {
    let params = &notification["params"];
    let message = params["message"].as_str().unwrap_or_default().replace('\n', " ");
    let tenths = |key: &str| params[key].as_f64().map(|number| (number * 10.0).round() / 10.0);
    match tenths("progress") {
        // While a call waits for approval, its progress is minus the seconds left.
        Some(done) if done < 0.0 => warn(&format!("{message} ({} s left)", -done)),
        Some(done) => {
            let total = tenths("total").map(|total| format!("/{total}")).unwrap_or_default();
            let colon = if message.is_empty() { "" } else { ": " };
            warn(&format!("progress {done}{total}{colon}{message}"));
        }
        None => {}
    }
}
