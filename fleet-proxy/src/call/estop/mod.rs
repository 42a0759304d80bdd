//! An e-stop that comes to the proxy. It closes the gate at once and passes the e-stop to the supervisor,
//! which has the lifelines and the disk. If that does not take it promptly, the proxy sends the stops itself.

mod tool;

use std::rc::Rc;
use std::time::Duration;

use fleet_config::Name;
use fleet_credentials::Caller;
use fleet_ipc::command::{Answer, Command, HaltResult, Reply};
use fleet_lifeline::DEFAULT_REST_TIMEOUT;
use futures_util::FutureExt;
use futures_util::future::{Shared, join_all};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::CallPath;
use crate::bridge::Bridge;

pub(super) use tool::run;
pub use tool::{NAME, definition};

/// How long the supervisor gets to take an e-stop before the proxy sends the stops itself. It normally needs
/// under a millisecond, and without the wait every kit robot would get two.
const HEAD_START: Duration = Duration::from_millis(20);
/// How long to wait for the supervisor before the caller gets the proxy's own report.
const SUPERVISOR_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Report {
    pub robots: Vec<(Name, HaltResult)>,
    pub warnings: Vec<String>,
}

/// Stops the named robot, or all that the caller reaches. It takes effect whether or not the
/// result is awaited.
pub fn stop(
    path: &Rc<CallPath>,
    caller: &Caller,
    name: Option<String>,
) -> impl Future<Output = Result<Report, String>> + use<> {
    let is_meant =
        |bridge: &Rc<Bridge>| name.as_ref().is_none_or(|name| *name == bridge.name) && bridge.moves();
    let robots: Vec<_> = path.robots.reached_by(caller).filter(is_meant).collect();
    robots.iter().for_each(|bridge| bridge.hold());
    path.note_estop();

    let named = name.as_ref().map(|name| path.robots.find_for(caller, name).map(drop)).transpose();
    let names = match name {
        // The supervisor can say more about a name that it does not know.
        _ if caller.reaches_all() => Ok(vec![name]),
        Some(_) => named.clone().map(|_| vec![name]),
        None => Ok(path.robots.reached_by(caller).map(|bridge| Some(bridge.name.clone())).collect()),
    };
    let questions = names
        .iter()
        .flatten()
        .map(|name| path.robots.supervisor.question(&caller.name, Command::Estop(name.clone())));
    let (taken, answers): (Vec<_>, Vec<_>) = questions.unzip();
    path.robots.supervisor.wake();

    let (taken, held) = (join_all(taken).map(drop).shared(), robots.clone());
    spawn_local(taken.clone().map(move |()| held.iter().for_each(|bridge| bridge.release_hold())));
    let own_report = spawn_local(stop_without_supervisor(robots, taken));
    let supervisor = Rc::clone(&path.robots.supervisor);
    async move {
        names?;
        if let Ok(Some(report)) = own_report.await {
            return named.map(|_| report);
        }
        merge(supervisor.keep_awake(join_all(answers)).await)
    }
}

/// Sends the stops from the proxy if the supervisor is slow. Gives `None` once the supervisor
/// has taken the e-stop.
async fn stop_without_supervisor(
    robots: Vec<Rc<Bridge>>,
    taken: Shared<impl Future<Output = ()>>,
) -> Option<Report> {
    timeout(HEAD_START, taken.clone()).await.err()?;
    let halts = robots.iter().map(async |bridge| {
        let absent = || HaltResult::Unconfirmed(bridge.absence().why);
        let timeout =
            bridge.profile().map_or(DEFAULT_REST_TIMEOUT, |profile| profile.declaration().rest_timeout());
        let halt = bridge.halt(false, timeout).await.unwrap_or_else(absent);
        bridge.halted.replace(Some(halt.clone()));
        Some((Name::try_from(bridge.name.clone()).ok()?, halt))
    });
    let halted = async { tokio::join!(join_all(halts), tokio::time::sleep(SUPERVISOR_TIMEOUT)).0 };
    let warning =
        "the supervisor does not answer, so the e-stop holds only while this proxy runs; see `fleet status`";
    tokio::select! {
        biased;
        () = taken => None,
        halts = halted => Some(Report { robots: halts.into_iter().flatten().collect(), warnings: vec![warning.to_owned()] }),
    }
}

fn merge(answers: Vec<Answer>) -> Result<Report, String> {
    let mut report = Report { robots: Vec::new(), warnings: Vec::new() };
    for answer in answers {
        if let Reply::Halted { robots, warning } = answer.map_err(|refusal| refusal.to_string())? {
            report.robots.extend(robots);
            report.warnings.extend(warning);
        }
    }
    report.warnings.dedup();
    Ok(report)
}
