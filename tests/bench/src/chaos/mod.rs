//! The chaos run: clients send actions and stops to counting robots while processes are killed and frozen
//! and files are stalled. Afterwards every call and every process must be accounted for.

mod audit;
mod barrier;
mod callers;
mod faults;
mod footprint;
mod history;
mod ledger;
mod outages;
mod stall;
mod stoppers;
mod strays;
mod timeline;

use std::fs;
use std::path::Path;
use std::time::Duration;

use audit::Audit;
use callers::Callers;
use fastrand::Rng;
use faults::Saboteur;
use footprint::{Footprint, Growth};
use history::{History, Kind};
use ledger::Ledger;
use serde_json::{Map, Value, json};

use crate::children::{COUNTING, Counting, HALT, Heard};
use crate::fleet::Fleet;
use crate::load::persist;
use crate::report::print_table;
use crate::{Result, Workbench, block_on};

const ROBOTS: usize = 16;
/// One more robot, which is on the Python kit.
const PYTHON: &str = "python";
const FAULTS: usize = 1000;
const QUICK_FAULTS: usize = 30;
const BREACHES_SHOWN: usize = 5;
/// Several times the longest that the fleet's timeouts let a call take.
const HANGING: Duration = Duration::from_secs(15);
/// The shell stays, with the driver and a process that never ends by itself below it.
const WRAPPER: &str = r#"sleep 86400 & "$@"; exit"#;

#[derive(clap::Args)]
pub struct Options {
    /// How many faults must hit a live process [default: 1000]
    #[arg(long)]
    faults: Option<usize>,
    /// Fixes the order of faults and each client's calls, though not their timing [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// For CI: 30 faults, with a debug build
    #[arg(long)]
    quick: bool,
    /// Print the fleet's log to stderr at the end
    #[arg(long)]
    logs: bool,
}

/// Something that must never happen, and each time that it did.
struct Check {
    name: &'static str,
    breaches: Vec<String>,
}

#[cfg(test)]
impl Check {
    fn failed(checks: &[Self]) -> Vec<&'static str> {
        checks.iter().filter(|check| !check.breaches.is_empty()).map(|check| check.name).collect()
    }
}

pub fn run(bench: &Workbench, options: &Options) -> Result<()> {
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let faults = options.faults.unwrap_or(if options.quick { QUICK_FAULTS } else { FAULTS });
    println!("Seed {seed}, {faults} faults.\n");
    let records = bench.new_folder()?;
    let (fleet, token) = Fleet::up_with_key(bench, &config(bench, records.path()))?;
    let checks = torment(&fleet, &token, records.path(), faults, Rng::with_seed(seed));
    if options.logs {
        fleet.command(&["logs", "-n", "1000000"]).stdout(std::io::stderr()).status()?;
    }
    verdict(&fleet.supervisor.explain(checks)?)
}

fn config(bench: &Workbench, records: &Path) -> Value {
    let robot = |number| {
        let (name, child, records) = (format!("bot{number}"), bench.child(COUNTING), records.display());
        let mut command = vec![child, records.to_string(), name.clone()];
        if number % 2 == 1 {
            command.push("--modern".to_owned());
        }
        if number == 0 {
            // In a fleet file, `$$` stands for `$`.
            command.splice(..0, ["sh", "-c", &WRAPPER.replace('$', "$$"), "sh"].map(str::to_owned));
        }
        let settings = json!({
            "command": command, "call_timeout": "1s", "health_timeout": "1s", "stop_timeout": "500ms",
            // This is what ends a robot that is frozen while it starts.
            "start_timeout": "3s",
            "stop_tool": {"name": HALT},
            // Calls then wait their turn in the proxy, and not in the pipe.
            "relay_requests": number % 4 == 2,
        });
        (name, settings)
    };
    let mut python = bench.python_robot("counting_robot.py", &[&records.display().to_string(), PYTHON]);
    for (key, time) in [("call", "1s"), ("health", "3s"), ("stop", "1s"), ("start", "15s")] {
        python[format!("{key}_timeout")] = time.into();
    }
    let robots: Map<_, _> = (0..ROBOTS).map(robot).chain([(PYTHON.to_owned(), python)]).collect();
    // The audit is checked at the end, so it must not drop its oldest lines.
    let limits = json!({"restart_wait": "500ms", "max_audit": "1GiB"});
    json!({"robots": robots, "limits": limits})
}

fn torment(fleet: &Fleet, token: &str, records: &Path, faults: usize, mut rng: Rng) -> Result<Vec<Check>> {
    let status = block_on(persist(async || fleet.status()))?;
    let robots: Vec<_> = status.robots.iter().map(|robot| robot.name.clone()).collect();
    let (mut saboteur, mut history) = (Saboteur::new(fleet, status, rng.fork()), History::default());
    saboteur.await_recovery()?;

    // Each stage ends with the fleet whole and no client connected, so that footprints can be compared.
    let mut stage = |until: usize, spares_proxy: bool| -> Result<[Footprint; 2]> {
        let callers = Callers { fleet, token, robots: &robots, spares_proxy };
        history.append(callers.during(rng.fork(), || {
            saboteur.strike_until(until, spares_proxy)?;
            saboteur.await_recovery()
        })?);
        saboteur.await_recovery()?;
        let proxy = fleet.status()?.proxy.pid().ok_or("the proxy ended though no fault hit it")?;
        Ok([Footprint::of(fleet.supervisor.pid(), until)?, Footprint::of(proxy, until)?])
    };
    let [early_supervisor, _] = stage(faults / 10, false)?;
    stage(faults * 6 / 10, false)?;
    // A proxy that is replaced cannot show a leak, so the last one is left to live.
    let [_, early_proxy] = stage(faults * 7 / 10, true)?;
    let [late_supervisor, late_proxy] = stage(faults, true)?;
    let growths = [
        Growth { process: "supervisor", early: early_supervisor, late: late_supervisor },
        Growth { process: "proxy", early: early_proxy, late: late_proxy },
    ];
    // Read before `down`, whose stops would make up for one that was lost.
    let heard = fs::read_to_string(records.join(Counting::HEARD))?;
    let heard = heard.lines().map(Heard::parse).collect::<Result<Vec<_>>>()?;
    fleet.run(&["down"])?;
    let after_down = strays::check_after_down(fleet.supervisor.pid());

    let ledger = Ledger::new(&history.calls, &heard);
    let audit = Audit::read(&fleet.state_folder().join("audit"))?;
    let (of_audit, lost_lines) = audit.checks(&ledger, &saboteur.outages);
    saboteur.print_faults();
    ledger.print_outcomes();
    print_coverage(&history, lost_lines);
    footprint::print(&growths);
    if !ledger.has_successes() {
        return Err("no action succeeded, or no stop".into());
    }
    let of_python = |is_stop| heard.iter().filter(|it| it.robot == PYTHON && it.is_stop == is_stop).count();
    println!("The Python robot ran {} actions and {} stops.\n", of_python(false), of_python(true));
    if of_python(false) == 0 {
        return Err("the Python robot ran no action".into());
    }
    let of_calls = [ledger.checks(), timeline::checks(&history, &heard), of_audit];
    let of_processes =
        [check_drivers(records), saboteur.strays.check(), after_down, footprint::check(&growths)];
    Ok(of_calls.into_iter().flatten().chain(of_processes).collect())
}

/// How much the checks had to let pass.
fn print_coverage(history: &History, lost_lines: usize) {
    let stops = || history.calls.iter().filter(|call| call.kind != Kind::Action);
    println!(
        "Of {} stops and e-stops, {} came by the command line, and {} are known to have been read. \
         {lost_lines} outcomes are missing from the audit where a proxy ended.\n",
        stops().count(),
        stops().filter(|stop| stop.is_by_cli).count(),
        stops().filter(|stop| stop.read_by.is_some()).count(),
    );
}

fn check_drivers(records: &Path) -> Check {
    let clashes = fs::read_to_string(records.join(Counting::CLASHES)).unwrap_or_default();
    Check { name: "second drivers of one robot", breaches: clashes.lines().map(str::to_owned).collect() }
}

fn verdict(checks: &[Check]) -> Result<()> {
    let row = |check: &Check| [check.name.to_owned(), check.breaches.len().to_string()];
    print_table(["Must be 0", "Counted"], checks.iter().map(row));
    for Check { name, breaches } in checks {
        breaches.iter().take(BREACHES_SHOWN).for_each(|breach| eprintln!("{name}: {breach}"));
    }
    if checks.iter().any(|check| !check.breaches.is_empty()) {
        return Err("the chaos run failed; `--logs` shows what the fleet did".into());
    }
    Ok(())
}
