//! `audit --summary` and `audit --csv`.

use std::collections::BTreeMap;

use fleet_text::printable;
use serde_json::{Map, Value, json};

use crate::error::Error;
use crate::output::{self, print, print_json, print_table};

pub const COLUMNS: [&str; 15] = [
    "time",
    "id",
    "caller",
    "role",
    "robot",
    "host",
    "tool",
    "class",
    "arguments",
    "outcome",
    "detail",
    "approver",
    "mission",
    "step",
    "duration_ms",
];
const SUMMARY: [&str; 11] =
    ["caller", "robot", "calls", "actions", "stops", "ok", "error", "refused", "not_sent", "unknown", "last"];

pub fn print_line(line: &Value) -> Result<(), Error> {
    print_csv(COLUMNS.map(|key| output::text(&line[key])))
}

/// A spreadsheet takes a cell that starts with one of `=+-@` for a formula, unless an apostrophe comes first.
pub fn print_csv<const N: usize>(cells: [impl AsRef<str>; N]) -> Result<(), Error> {
    let as_text = |cell: &str| {
        let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.starts_with('\t');
        format!("{}{}", if is_formula { "'" } else { "" }, printable(cell))
    };
    // Every cell is quoted, since some spreadsheets also split at a semicolon.
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
    writer.write_record(cells.iter().map(|cell| as_text(cell.as_ref()))).map_err(std::io::Error::from)?;
    print(String::from_utf8_lossy(&writer.into_inner().map_err(|error| error.into_error())?))
}

/// The counts of calls, by caller and robot.
#[derive(Default)]
pub struct Summary(BTreeMap<[String; 2], Map<String, Value>>);

impl Summary {
    /// `line` is the last of its call.
    pub fn add(&mut self, line: &Value) {
        let [caller, robot, class, outcome] =
            ["caller", "robot", "class", "outcome"].map(|key| output::text(&line[key]));
        let row = self
            .0
            .entry([caller.clone(), robot.clone()])
            .or_insert_with(|| SUMMARY.iter().map(|key| ((*key).to_owned(), json!(0))).collect());
        let outcome = if ["waiting", "begun"].contains(&outcome.as_str()) { "unknown" } else { &outcome };
        for count in ["calls", &format!("{class}s"), outcome] {
            row.entry(count).and_modify(|count| *count = json!(count.as_u64().unwrap_or(0) + 1));
        }
        row.extend(
            [("caller", caller), ("robot", robot), ("last", output::text(&line["time"]))]
                .map(|(key, it)| (key.to_owned(), it.into())),
        );
    }

    pub fn print(&self, csv: bool, json: bool) -> Result<(), Error> {
        let mut rows = self.0.values().map(|row| SUMMARY.map(|key| output::text(&row[key])));
        if csv {
            print_csv(SUMMARY).and_then(|()| rows.try_for_each(print_csv))
        } else if json {
            print_json(&json!({"summary": Vec::from_iter(self.0.values())}))
        } else {
            print_table(SUMMARY.map(str::to_uppercase).each_ref().map(String::as_str), rows)
        }
    }
}
