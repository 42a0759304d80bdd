//! The process of one runner, and the answers to its questions.

use std::cell::{OnceCell, RefCell};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fleet_config::AlertKind;
use fleet_credentials::InMission;
use fleet_ipc::channel::{self, Receiver, Sender};
use fleet_ipc::command::Greeting;
use fleet_ipc::health::Alert;
use fleet_ipc::link::FromProxy;
use fleet_ipc::mission::{self, FromRunner, Job, Question, ToRunner};
use fleet_mcp::Failure;
use fleet_mcp::wire::{Json, Outcome};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::json;
use tokio::process::{Child, Command};
use tokio::sync::Notify;

use super::run::Run;
use super::{Place, judge};
use crate::bridge::{Bridge, ClientRequest, RECORDING_INTERVAL, Recording};
use crate::call::CallPath;
use crate::policy::Class;
use crate::record::Verdict;

/// A runner that has robots and is silent for this long, as when its disk has stalled, counts as dead.
const SILENCE: Duration = Duration::from_secs(5);
/// One that has none may be reading a long mission.
const IDLE_SILENCE: Duration = Duration::from_secs(60);
/// Events wait while this much does for the runner, so that they hold up no answer.
const MAX_BACKLOG: usize = 64 << 10;

struct Runner<'a> {
    path: &'a Rc<CallPath>,
    fleet: &'a Rc<Bridge>,
    request: &'a ClientRequest,
    place: &'a Place,
    sender: Sender,
    began: Instant,
    run: OnceCell<Rc<Run>>,
    has_claimed: Notify,
    recording: RefCell<Option<Recording>>,
}

/// Returns when the runner has ended. `reply` is called once, with the result of the tool.
pub async fn serve(
    path: &Rc<CallPath>,
    fleet: &Rc<Bridge>,
    request: &ClientRequest,
    job: &Job,
    place: &Place,
    reply: impl FnOnce(Outcome),
) {
    let fail = |failure| Outcome::failed(&failure, "tools/call");
    let (process, sender, receiver) = match spawn() {
        Ok(spawned) => spawned,
        Err(error) => {
            return reply(fail(Failure::not_sent(format!(
                "the mission's runner cannot be started: {error}"
            ))));
        }
    };
    sender.send(&Greeting::new(Path::new("")));
    sender.send(job);
    let (run, has_claimed, recording) = Default::default();
    let (runner, mut reply) = (
        Runner { path, fleet, request, place, sender, began: Instant::now(), run, has_claimed, recording },
        Some(reply),
    );
    let mut on_result =
        |outcome| reply.take().into_iter().zip([outcome]).for_each(|(reply, outcome)| reply(outcome));
    tokio::select! {
        () = runner.converse(receiver, &mut on_result) => {}
        () = runner.watch() => {}
    }
    drop(process);
    let why = "the mission's runner ended without a result; see `fleet logs proxy`";
    on_result(fail(if runner.run.get().is_some() { Failure::unknown(why) } else { Failure::not_sent(why) }));
    if let Some(run) = runner.running() {
        run.interrupt("its runner has ended".to_owned(), true);
        runner.end(&run, mission::Outcome::Unknown, "its runner has ended", Some("was cut off")).await;
    }
}

/// Dropping it kills the runner, and any twin that it has started.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.id().inspect(|pid| _ = killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL));
    }
}

fn spawn() -> io::Result<(Process, Sender, Receiver)> {
    let (near, far) = tokio::net::UnixStream::pair()?;
    let mut command = Command::new(fleet_config::executables_folder().unwrap_or_default().join("fleet"));
    command.args(["mission", "runner"]).stdin(OwnedFd::from(far.into_std()?)).stdout(Stdio::null());
    // Its own group lets it close its journal when the proxy's is killed.
    let (child, (sender, receiver)) = (command.process_group(0).spawn()?, channel::open(near));
    Ok((Process(child), sender, receiver))
}

impl Runner<'_> {
    fn running(&self) -> Option<Rc<Run>> {
        let run = self.run.get()?;
        self.path.missions.running.borrow().get(&run.id).filter(|it| Rc::ptr_eq(it, run)).cloned()
    }

    async fn converse(&self, mut receiver: Receiver, on_result: &mut impl FnMut(Outcome)) {
        let (mut answers, mut last_heard) = (FuturesUnordered::new(), tokio::time::Instant::now());
        loop {
            let silence = if self.running().is_some() { SILENCE } else { IDLE_SILENCE };
            let message = tokio::select! {
                biased;
                Some(answer) = answers.next() => {
                    self.sender.send(&answer);
                    continue;
                }
                message = tokio::time::timeout_at(last_heard + silence, receiver.receive()) => message,
            };
            last_heard = tokio::time::Instant::now();
            match message {
                Ok(Ok(FromRunner::Alive)) => {}
                Ok(Ok(FromRunner::Progress(overview))) => {
                    drop(self.run.get().map(|run| run.overview.replace(overview)))
                }
                Ok(Ok(FromRunner::Ask(id, question))) => {
                    answers.push(self.answer(question).map(move |it| ToRunner::Answer(id, it)))
                }
                Ok(Ok(FromRunner::Result(result))) => {
                    on_result(Outcome::Result(result.object().unwrap_or_default()))
                }
                Ok(Err(_)) | Err(_) => return,
            }
        }
    }

    /// Tells the runner of an interruption, and of the events for its recording. It never returns.
    async fn watch(&self) {
        self.has_claimed.notified().await;
        let tell = async {
            if let Some(run) = self.run.get() {
                self.sender.send(&ToRunner::Interrupted(run.watch().await));
            }
        };
        let record = async {
            loop {
                tokio::time::sleep(RECORDING_INTERVAL).await;
                if self.sender.backlog() < MAX_BACKLOG {
                    self.send_events();
                }
            }
        };
        tokio::select! {
            () = record => {}
            () = tell.then(|()| std::future::pending()) => {}
        }
    }

    fn send_events(&self) {
        if let Some(events) = self.recording.borrow_mut().as_mut().and_then(Recording::news) {
            self.sender.send(&ToRunner::Events(events));
        }
    }

    async fn answer(&self, question: Question) -> Result<Json, String> {
        let (path, caller) = (self.path, &self.request.client.caller);
        let run = || self.running().ok_or("the mission is not running");
        Ok(match question {
            Question::Judge(call) => Json::of(&judge::judge(path, self.fleet, caller, call).await?),
            Question::Schema { robot, tool } => Json::of(&judge::schema(path, caller, &robot, &tool)?.tree()),
            Question::Original(robot) => Json::of(&judge::original(path, caller, &robot).await?),
            Question::Begin { id, robots, claimed } => Json::of(&self.begin(id, robots, &claimed).await?),
            Question::Approve { id, arguments } => {
                let run = run()?;
                self.record(&run, Verdict::Waiting, &format!("waits for `fleet approve {id}`"));
                Json::of(&run.approve(id, arguments).await?)
            }
            Question::Call { step, call, is_final } => {
                Json::of(&run()?.call(self.fleet, step, call, is_final).await?)
            }
            Question::Hurry => Json::of(&run()?.hurry.cancelled().await),
            Question::Halt => {
                let run = run()?;
                run.interrupt("another step failed".to_owned(), true);
                Json::of(&run.halted().await)
            }
            Question::End { outcome, detail } => {
                let run = run()?;
                Json::of(&self.end(&run, outcome, &detail, run.cause_of_rest().await).await)
            }
        })
    }

    async fn begin(&self, id: String, robots: Vec<String>, claimed: &[String]) -> Result<(), String> {
        let running = &self.path.missions.running;
        if self.request.class != Class::Action || running.borrow().contains_key(&id) {
            return Err(format!("the mission {id} is running already"));
        }
        if self.place.is_cancelled.get() {
            return Err("it was cancelled before its first step".to_owned());
        }
        let run = Rc::new(Run::new(self.path, &self.request.client.caller, id.clone(), &robots, claimed)?);
        running.borrow_mut().insert(id.clone(), Rc::clone(self.run.get_or_init(|| Rc::clone(&run))));
        if let Err(why) = run.claim(self.request.asked).await {
            run.release(None).await;
            running.borrow_mut().remove(&id);
            return Err(why);
        }
        let recording =
            Recording::start(&self.path.robots, move |robot, _| robots.iter().any(|it| it == robot));
        self.recording.replace(Some(recording));
        self.has_claimed.notify_one();
        self.record(&run, Verdict::Begun, "");
        Ok(())
    }

    async fn end(&self, run: &Run, outcome: mission::Outcome, detail: &str, cause_of_rest: Option<&str>) {
        run.finish();
        run.release(cause_of_rest).await;
        self.path.missions.running.borrow_mut().remove(&run.id);
        futures_util::future::join_all(run.robots.iter().map(|robot| robot.fresh_sample())).await;
        self.send_events();
        self.recording.take();
        if matches!(outcome, mission::Outcome::Failed | mission::Outcome::Unknown) {
            let text = format!(
                "the mission {} of {} has ended as {outcome}: {detail:.500}",
                run.id, run.caller.name
            );
            let alert = Alert { kind: AlertKind::Mission, subject: format!("mission {}", run.id), text };
            self.path.robots.supervisor.tell(&FromProxy::Alert(alert));
        }
        let verdict = match outcome {
            mission::Outcome::Ok => Verdict::Ok,
            mission::Outcome::Failed | mission::Outcome::Cancelled => Verdict::Error,
            mission::Outcome::Unknown => Verdict::Unknown,
        };
        self.record(
            run,
            verdict,
            &if detail.is_empty() { String::new() } else { format!("{outcome}: {detail}") },
        );
    }

    /// The mission as a whole is in the audit as a call of `mission`. Its step, 0, tells it from anyone's call of that name.
    fn record(&self, run: &Run, verdict: Verdict, detail: &str) {
        let caller = run.caller.in_mission(InMission { id: run.id.clone(), step: 0, approver: None });
        let incoming = judge::incoming(caller, "mission", &json!({"id": run.id}));
        let request = incoming.classified_as(Some("mission".to_owned()), Class::Action);
        self.fleet.record_as(run.audit_id, &request, verdict, detail, self.began.elapsed());
    }
}
