//! Holds what the clients were told against what the robots ran.

use std::collections::HashMap;

use super::Check;
use crate::Result;
use crate::client::Reply;
use crate::report::print_table;

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Answered(Reply),
    /// The connection broke, which means that the outcome is unknown.
    Cut,
    HungUp,
    Hanging,
}

#[derive(Debug)]
pub struct Call {
    pub tag: u64,
    pub outcome: Outcome,
}

pub struct Ledger {
    /// Each call, with how often it ran.
    entries: Vec<(Call, usize)>,
}

impl Ledger {
    /// `runs` has a line with its tag for each time that a call ran.
    pub fn new(calls: Vec<Call>, runs: &str) -> Result<Self> {
        let mut counts = HashMap::<u64, usize>::new();
        for tag in runs.lines() {
            *counts.entry(tag.parse()?).or_default() += 1;
        }
        let entry = |call: Call| {
            let runs = counts.get(&call.tag).copied().unwrap_or(0);
            (call, runs)
        };
        Ok(Self { entries: calls.into_iter().map(entry).collect() })
    }

    pub fn print_outcomes(&self) {
        let row = |(name, outcome): (&str, Outcome)| {
            let such = self.entries.iter().filter(|(call, _)| call.outcome == outcome);
            let ran = such.clone().filter(|(_, runs)| *runs > 0).count();
            [name.to_owned(), such.count().to_string(), ran.to_string()]
        };
        let outcomes = [
            ("ok", Outcome::Answered(Reply::Echoed)),
            ("not sent", Outcome::Answered(Reply::NotSent)),
            ("unknown, and told so", Outcome::Answered(Reply::Unknown)),
            ("unknown: connection cut", Outcome::Cut),
            ("the client hung up", Outcome::HungUp),
        ];
        print_table(["Outcome", "Calls", "Of which ran"], outcomes.map(row));
    }

    /// A fleet that refused everything would pass every check.
    pub fn has_successes(&self) -> bool {
        self.entries.iter().any(|(call, _)| call.outcome == Outcome::Answered(Reply::Echoed))
    }

    pub fn checks(&self) -> Vec<Check> {
        use Outcome::{Answered, Hanging};
        let check = |name, is_breach: fn(&Outcome, usize) -> bool| {
            let breaches = self.entries.iter().filter(|(call, runs)| is_breach(&call.outcome, *runs));
            Check { name, breaches: breaches.map(|(call, runs)| format!("{call:?}, runs: {runs}")).collect() }
        };
        vec![
            check("calls run twice", |_, runs| runs > 1),
            check("calls reported not sent that ran", |it, runs| *it == Answered(Reply::NotSent) && runs > 0),
            check("calls reported ok that did not run", |it, runs| {
                *it == Answered(Reply::Echoed) && runs == 0
            }),
            check("replies meant for another call", |it, _| matches!(it, Answered(Reply::Foreign(_)))),
            check("failures that say neither not sent nor unknown", |it, _| {
                matches!(it, Answered(Reply::Unexplained(_)))
            }),
            check("calls left hanging", |it, _| *it == Hanging),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome::{Answered, Cut, Hanging};
    use super::*;

    fn failed(outcome: Outcome, runs: usize) -> Vec<&'static str> {
        let ledger = Ledger::new(vec![Call { tag: 7, outcome }], &"7\n".repeat(runs)).unwrap();
        ledger.checks().iter().filter(|check| !check.breaches.is_empty()).map(|check| check.name).collect()
    }

    #[test]
    fn a_call_of_unknown_outcome_may_run_once_or_never() {
        assert!(failed(Cut, 0).is_empty());
        assert!(failed(Answered(Reply::Unknown), 1).is_empty());
        assert_eq!(failed(Cut, 2), ["calls run twice"]);
    }

    #[test]
    fn each_broken_promise_fails_its_own_check() {
        assert_eq!(failed(Answered(Reply::NotSent), 1), ["calls reported not sent that ran"]);
        assert_eq!(failed(Answered(Reply::Echoed), 0), ["calls reported ok that did not run"]);
        assert_eq!(failed(Answered(Reply::Foreign(String::new())), 1), ["replies meant for another call"]);
        assert_eq!(failed(Hanging, 0), ["calls left hanging"]);
    }
}
