//! The chaos run: clients call counting robots while processes are killed and frozen, and afterwards
//! every call and every process must be accounted for.

mod callers;
mod faults;
mod footprint;
mod ledger;
mod strays;

use std::fs;
use std::path::Path;

use callers::Callers;
use fastrand::Rng;
use faults::Saboteur;
use footprint::{Footprint, Growth};
use ledger::Ledger;
use serde_json::{Map, Value, json};

use crate::children::{COUNTING, Counting};
use crate::client::{Endpoint, Era};
use crate::fleet::Fleet;
use crate::load::persist;
use crate::report::print_table;
use crate::{Result, Workbench, block_on};

const ROBOTS: usize = 8;
const CLIENTS_OF_A_ROBOT: [Era; 4] = [Era::Old, Era::New, Era::Old, Era::New];
const FAULTS: usize = 1000;
const QUICK_FAULTS: usize = 30;
const BREACHES_SHOWN: usize = 5;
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

pub fn run(bench: &Workbench, options: &Options) -> Result<()> {
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let faults = options.faults.unwrap_or(if options.quick { QUICK_FAULTS } else { FAULTS });
    println!("Seed {seed}, {faults} faults.\n");
    let records = bench.new_folder()?;
    let fleet = Fleet::up(bench, &config(bench, records.path()))?;
    let checks = torment(&fleet, records.path(), faults, Rng::with_seed(seed));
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
        let settings = json!({"command": command, "call_timeout": "1s", "health_timeout": "1s", "stop_timeout": "500ms"});
        (name, settings)
    };
    json!({"robots": (0..ROBOTS).map(robot).collect::<Map<_, _>>(), "limits": {"restart_wait": "500ms"}})
}

fn torment(fleet: &Fleet, records: &Path, faults: usize, mut rng: Rng) -> Result<Vec<Check>> {
    let robots = block_on(persist(async || fleet.status()))?.robots;
    let endpoints: Vec<_> = robots
        .iter()
        .flat_map(|robot| CLIENTS_OF_A_ROBOT.map(|era| Endpoint::of_robot(fleet.port, &robot.name, era)))
        .collect();
    let (mut saboteur, mut calls) = (Saboteur::new(fleet, rng.fork()), Vec::new());
    saboteur.await_recovery()?;

    // Each stage ends with the fleet whole and no client connected, so that footprints can be compared.
    let mut stage = |until: usize, spares_proxy: bool| -> Result<[Footprint; 2]> {
        let callers = Callers::start(&endpoints, &mut rng);
        saboteur.strike_until(until, spares_proxy)?;
        saboteur.await_recovery()?;
        calls.extend(callers.finish()?);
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
    fleet.run(&["down"])?;
    let after_down = strays::check_after_down(fleet.supervisor.pid());

    let ledger = Ledger::new(calls, &fs::read_to_string(records.join(Counting::RUNS))?)?;
    saboteur.print_faults();
    ledger.print_outcomes();
    footprint::print(&growths);
    if !ledger.has_successes() {
        return Err("no call succeeded".into());
    }
    let of_processes =
        [check_drivers(records), saboteur.strays.check(), after_down, footprint::check(&growths)];
    Ok(ledger.checks().into_iter().chain(of_processes).collect())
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
