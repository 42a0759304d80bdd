//! Runs the steps of a mission that has passed its check and has its robots.

use std::cell::RefCell;
use std::time::Duration;

use fleet_credentials::Redactor;
use fleet_ipc::mission::{Action, Call, Called, Ending, Interruption, Outcome, Question, Requester};
use fleet_mcp::wire::Json;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::check::Checked;
use crate::journal::{End, Entry, Journal, Progress, StepOutcome, now_ms};
use crate::plan::{Node, Task};
use crate::proxy::{LOST, Proxy};
use crate::rehearsal::rehearse;

/// How long the outcome waits for a recording that is behind.
const RECORDING_WAIT: Duration = Duration::from_secs(2);

pub struct Run<'a> {
    proxy: &'a Proxy,
    checked: &'a Checked,
    journal: Journal,
    redactor: Redactor,
    is_approved: bool,
    /// The first thing that went wrong.
    failure: RefCell<Option<Failure>>,
    has_failed: CancellationToken,
    warnings: RefCell<Vec<String>>,
}

struct Failure {
    outcome: Outcome,
    why: String,
    /// A robot has broken down, so a step that this cut short makes the whole outcome unknown.
    is_fault: bool,
    /// The step whose own ending is yet to say more.
    step: Option<usize>,
}

impl<'a> Run<'a> {
    pub fn new(
        proxy: &'a Proxy,
        checked: &'a Checked,
        journal: Journal,
        redactor: Redactor,
        warnings: Vec<String>,
    ) -> Self {
        let (failure, has_failed) = Default::default();
        Self {
            proxy,
            checked,
            journal,
            redactor,
            is_approved: false,
            failure,
            has_failed,
            warnings: warnings.into(),
        }
    }

    pub async fn run(mut self, id: &str, caller: &Requester) {
        self.is_approved =
            self.checked.needs_approval() && self.until_interrupted(self.seek_approval(id, caller)).await;
        self.until_interrupted(self.lane(&self.checked.plan.main)).await;
        self.until_interrupted(self.lane(&self.checked.plan.finally)).await;
        if self.has_failed.is_cancelled() {
            let failures: Vec<String> = self.proxy.ask(Question::Halt).await.unwrap_or_default();
            self.warnings.borrow_mut().extend(failures);
        }
        self.end().await;
    }

    /// Does the work, which ends soon by itself once the mission has failed.
    async fn until_interrupted<T>(&self, work: impl Future<Output = T>) -> T {
        let (mut interruptions, mut work) = (self.proxy.interruption.subscribe(), std::pin::pin!(work));
        tokio::select! {
            biased;
            Ok(interruption) = interruptions.wait_for(Option::is_some) => interruption.iter().for_each(|it| self.note(it)),
            () = self.proxy.lost.cancelled() => self.fail(Outcome::Unknown, LOST.to_owned()),
            done = &mut work => return done,
        }
        work.await
    }

    async fn seek_approval(&self, id: &str, caller: &Requester) -> bool {
        let Some(rehearsal) =
            self.has_failed.run_until_cancelled(rehearse(self.proxy, self.checked, caller)).await
        else {
            return false;
        };
        let (plan, approval) = (&self.checked.plan, fleet_os::random::new_id().to_lowercase());
        let arguments = json!({"id": id, "name": plan.name, "plan": plan.outline, "rehearsal": rehearsal.summary(), "rehearsal_ok": !rehearsal.has_failed()});
        let decision = self.proxy.ask(Question::Approve { id: approval.clone(), arguments });
        let _ = self.journal.add(&Entry::Waiting { approval });
        match decision.await {
            Ok(by) => drop(self.journal.add(&Entry::Approved { by })),
            Err(why) => self.fail(Outcome::Cancelled, why),
        }
        !self.has_failed.is_cancelled()
    }

    fn lane<'b>(&'b self, nodes: &'b [Node]) -> LocalBoxFuture<'b, ()> {
        async move {
            for node in nodes {
                match node {
                    Node::Step(index) => self.step(*index).await,
                    Node::Together(lanes) => drop(join_all(lanes.iter().map(|lane| self.lane(lane))).await),
                }
            }
        }
        .boxed_local()
    }

    async fn step(&self, index: usize) {
        let (written, step) = (self.checked.plan.step(index), index + 1);
        if self.proxy.lost.is_cancelled() || (self.has_failed.is_cancelled() && !written.is_final) {
            return;
        }
        let entry = |progress| Entry::Step { step, at_ms: now_ms(), progress };
        let begun = entry(progress(StepOutcome::Running, None));
        // Only an action needs the disk. A stop must go out even when that is full.
        let journalled = match self.checked.judgement(index).is_some_and(|it| it.is_action) {
            true => self.journal.add_durably(&begun),
            false => self.journal.add(&begun).or(Ok(())),
        };
        self.proxy.show(|it| drop(it.running.insert(step, title(&written.task))));
        // An approval covers the goal that was rehearsed, even if the map has changed since.
        let call =
            if self.is_approved { self.checked.call_as_checked(index) } else { written.call().cloned() };
        let ended = match (journalled, &written.task, call) {
            (Err(error), ..) => {
                progress(StepOutcome::NotSent, Some(format!("the journal cannot be written: {error}")))
            }
            (_, Task::Wait(time), _) => self.wait(*time, written.is_final).await,
            (_, _, Some(call)) => self.call(index, call).await,
            (_, _, None) => return,
        };
        let why = || format!("step {step}: {}", ended.detail.as_deref().unwrap_or_default());
        // The proxy has told of this failure already, in fewer words.
        self.failure.borrow_mut().take_if(|first| first.step == Some(step));
        match ended.outcome {
            StepOutcome::Failed | StepOutcome::NotSent => self.fail(Outcome::Failed, why()),
            StepOutcome::Unknown => self.fail(Outcome::Unknown, why()),
            _ => {}
        }
        let is_ok = ended.outcome == StepOutcome::Ok;
        let _ = self.journal.add(&entry(ended));
        self.proxy.show(|it| {
            it.running.remove(&step);
            it.steps_ok += usize::from(is_ok);
        });
    }

    async fn wait(&self, time: Duration, is_final: bool) -> Progress {
        let outcome = tokio::select! {
            () = tokio::time::sleep(time) => StepOutcome::Ok,
            () = self.has_failed.cancelled(), if !is_final => StepOutcome::Cancelled,
            _ = async { self.proxy.ask::<()>(Question::Hurry).await }, if is_final => StepOutcome::Cancelled,
        };
        progress(outcome, None)
    }

    async fn call(&self, index: usize, call: Call) -> Progress {
        let written = self.checked.plan.step(index);
        let question = Question::Call { step: index + 1, call, is_final: written.is_final };
        let Called { ending, result, interruption } = match self.proxy.ask(question).await {
            Ok(called) => called,
            Err(why) => return progress(StepOutcome::Unknown, Some(why)),
        };
        interruption.iter().for_each(|interruption| self.note(interruption));
        let result = result.tree();
        let (outcome, detail) = match ending {
            Ending::Ok => written
                .judge(&result)
                .map_or_else(|why| (StepOutcome::Failed, Some(why)), |()| (StepOutcome::Ok, None)),
            Ending::Error(why) => (StepOutcome::Failed, Some(why)),
            Ending::NotSent(why) => (StepOutcome::NotSent, Some(why)),
            Ending::Unknown(why) => (StepOutcome::Unknown, Some(why)),
            Ending::Skipped(why) => return progress(StepOutcome::Skipped, Some(why)),
        };
        let blocks = || result["content"].as_array().into_iter().flatten();
        let photos =
            Some(blocks().filter(|block| block["type"] == "image").count()).filter(|count| *count > 0);
        if self.redactor.arguments(&Json::of(&written.to_json()["arguments"])).1 {
            let detail = detail.map(|_| "[hidden, as it may repeat a secret]".to_owned());
            return Progress { outcome, detail, result: None, photos };
        }
        let said = result.get("structuredContent").or_else(|| blocks().find_map(|block| block.get("text")));
        let result: Option<Value> = said
            .filter(|_| result["isError"] != true)
            .map(|it| self.redactor.arguments(&Json::of(it)).0.tree());
        Progress {
            outcome,
            detail: detail.map(|why| format!("{:.1000}", self.redactor.line(&why))),
            result,
            photos,
        }
    }

    fn note(&self, Interruption { why, is_fault, step }: &Interruption) {
        let outcome = if *is_fault || step.is_some() { Outcome::Failed } else { Outcome::Cancelled };
        self.failure.borrow_mut().get_or_insert(Failure {
            outcome,
            why: why.clone(),
            is_fault: *is_fault,
            step: *step,
        });
        self.has_failed.cancel();
    }

    /// Ends every lane. The proxy is told at once, so that it halts what moves in the others.
    fn fail(&self, outcome: Outcome, why: String) {
        let mut failure = self.failure.borrow_mut();
        match &mut *failure {
            Some(first) if first.is_fault && outcome == Outcome::Unknown => first.outcome = outcome,
            Some(_) => {}
            None => {
                *failure = Some(Failure { outcome, why, is_fault: false, step: None });
                drop(self.proxy.ask::<Value>(Question::Halt));
                self.has_failed.cancel();
            }
        }
    }

    async fn end(self) {
        let (mut outcome, mut detail) =
            self.failure.take().map_or((Outcome::Ok, String::new()), |it| (it.outcome, it.why));
        if self.proxy.ask::<()>(Question::End { outcome, detail: detail.clone() }).await.is_err() {
            let before = if detail.contains(LOST) || detail.is_empty() {
                String::new()
            } else {
                format!("{detail}; then ")
            };
            (outcome, detail) =
                (Outcome::Unknown, format!("{before}{LOST}, and nothing takes the mission up again"));
        }
        let mut end = End { outcome, detail, at_ms: now_ms(), warnings: self.warnings.take(), dropped: 0 };
        let recorder = self.proxy.recorder.take();
        recorder
            .iter()
            .for_each(|it| it.note(format!("the mission has ended: {outcome}. {}", end.detail).trim_end()));
        let mut recorded =
            std::pin::pin!(futures_util::future::OptionFuture::from(recorder.map(|it| it.finish())));
        match tokio::time::timeout(RECORDING_WAIT, &mut recorded).await {
            Ok(summary) => {
                let summary = summary.unwrap_or_default();
                end.dropped = summary.dropped;
                end.warnings.extend(summary.error.map(|why| format!("its recording ends early: {why}")));
                let _ = self.journal.add_durably(&Entry::End(end));
            }
            Err(_) => {
                end.warnings.push("its recording is still being written, to a slow disk".to_owned());
                let _ = self.journal.add_durably(&Entry::End(end));
                recorded.await;
            }
        }
    }
}

fn progress(outcome: StepOutcome, detail: Option<String>) -> Progress {
    Progress { outcome, detail, ..Progress::default() }
}

fn title(task: &Task) -> String {
    match task {
        Task::Call { call: Call { robot, action: Action::Tool { name, .. } }, .. } => {
            format!("{robot} {name}")
        }
        Task::Call { call: Call { robot, action: Action::GoTo(place) }, .. } => {
            format!("{robot} to {:.100}", place.as_deref().unwrap_or_default())
        }
        other => other.to_string(),
    }
}
