//! Finds all that can be known against a mission before it runs. Nothing moves.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use fleet_ipc::mission::{Action, Call, Judgement, Question};
use fleet_text::fold;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::plan::{Plan, Problem};
use crate::proxy::Proxy;
use crate::schema::Schema;

/// How many questions are open at once. A robot reads them ahead of a stop that comes later.
const OPEN_QUESTIONS: usize = 32;
const MAX_PROBLEMS: usize = 100;

type Verdict = Result<Judgement, String>;

pub struct Checked {
    pub plan: Plan,
    /// For each written step that is a call.
    verdicts: Vec<Option<Verdict>>,
    pub problems: Vec<Problem>,
    pub notes: Vec<String>,
}

pub async fn check(proxy: &Proxy, plan: Plan) -> Checked {
    let calls: Vec<_> = plan.written.iter().map(|written| written.call()).collect();
    let mut verdicts = judge_each(proxy, &calls).await;
    let notes = defer_places(proxy, &calls, &mut verdicts).await;
    let mut schemas = HashMap::new();
    for ((written, call), verdict) in plan.written.iter().zip(&calls).zip(&mut verdicts) {
        let (Some(call), Some(Ok(judgement))) = (call, &*verdict) else { continue };
        if written.is_final && judgement.is_action {
            let why = format!(
                "finally may only read and stop, and {} is an action; move it into steps",
                judgement.tool
            );
            *verdict = Some(Err(why));
        } else if let Err(why) = check_schema(proxy, &mut schemas, call, judgement).await {
            *verdict = Some(Err(format!("{}: {why}", judgement.tool)));
        }
    }
    let problems = plan.problems(|index| verdicts[index].clone()?.err());
    Checked { plan, verdicts, problems, notes }
}

/// Steps that are alike are judged once.
async fn judge_each(proxy: &Proxy, calls: &[Option<&Call>]) -> Vec<Option<Verdict>> {
    let keys: Vec<_> = calls.iter().map(|call| call.map(|call| json!(call).to_string())).collect();
    let distinct: HashMap<_, _> = keys.iter().flatten().zip(calls.iter().flatten()).collect();
    let judge = async |(key, call): (_, &&Call)| (key, proxy.ask(Question::Judge(Call::clone(call))).await);
    let verdicts: HashMap<_, Verdict> =
        stream::iter(distinct).map(judge).buffer_unordered(OPEN_QUESTIONS).collect().await;
    keys.iter().map(|key| verdicts.get(key.as_ref()?).cloned()).collect()
}

/// A step that edits the map may move a place, or make one that it names, so a later `go_to` is looked up only
/// when it runs.
async fn defer_places(
    proxy: &Proxy,
    calls: &[Option<&Call>],
    verdicts: &mut [Option<Verdict>],
) -> Vec<String> {
    let (mut edits, mut notes) = (String::new(), Vec::new());
    for (call, verdict) in calls.iter().zip(verdicts) {
        if let Some(Call { action: Action::Tool { arguments, .. }, .. }) = call
            && matches!(verdict, Some(Ok(it)) if it.is_action && !it.moves)
        {
            edits.extend(
                arguments.values().map(|it| fold(&it.as_str().map_or_else(|| it.to_string(), String::from))),
            );
            edits.push('\n');
        }
        let Some(Call { robot, action: Action::GoTo(Some(place)) }) = call else { continue };
        if edits.is_empty() || (matches!(verdict, Some(Err(_))) && !edits.contains(&fold(place))) {
            continue;
        }
        let deferred: Verdict =
            proxy.ask(Question::Judge(Call { robot: robot.clone(), action: Action::GoTo(None) })).await;
        // A person approves a goal, and not whatever the map may say later.
        if deferred.as_ref().is_ok_and(|it| it.needs_approval) {
            continue;
        }
        if let Some(Err(why)) = verdict.as_ref().filter(|_| notes.len() < MAX_PROBLEMS) {
            notes.push(format!("an earlier step must make the place {place:?}: {why}"));
        }
        *verdict = Some(deferred);
    }
    notes
}

async fn check_schema(
    proxy: &Proxy,
    schemas: &mut HashMap<(String, String), Schema>,
    call: &Call,
    judgement: &Judgement,
) -> Result<(), String> {
    let arguments = match (&call.action, &judgement.goal) {
        _ if judgement.is_checked => return Ok(()),
        (Action::Tool { arguments, .. }, _) | (_, Some(arguments)) => arguments,
        (Action::GoTo(_), None) => return Ok(()),
    };
    let schema = match schemas.entry((call.robot.clone(), judgement.tool.clone())) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => {
            let (robot, tool) = new.key().clone();
            new.insert(Schema::new(proxy.ask(Question::Schema { robot, tool }).await?))
        }
    };
    schema.check(arguments)
}

impl Checked {
    /// Of the step with this index, if it is a call.
    pub fn judgement(&self, step: usize) -> Option<&Judgement> {
        self.verdicts[self.plan.steps[step]].as_ref()?.as_ref().ok()
    }

    /// The step's call, with the goal that the check found in place of a `go_to`.
    pub fn call_as_checked(&self, step: usize) -> Option<Call> {
        let (call, judgement) = (self.plan.step(step).call()?, self.judgement(step)?);
        let action = match (&call.action, &judgement.goal) {
            (Action::Tool { arguments, .. }, _) | (_, Some(arguments)) => {
                Action::Tool { name: judgement.tool.clone(), arguments: arguments.clone() }
            }
            (go_to, None) => go_to.clone(),
        };
        Some(Call { robot: call.robot.clone(), action })
    }

    fn judgements(&self) -> impl Iterator<Item = (&Call, &Judgement)> {
        self.plan
            .written
            .iter()
            .zip(&self.verdicts)
            .filter_map(|(it, verdict)| Some((it.call()?, verdict.as_ref()?.as_ref().ok()?)))
    }

    pub fn needs_approval(&self) -> bool {
        self.judgements().any(|(_, judgement)| judgement.needs_approval)
    }

    /// The robots that it moves.
    pub fn to_claim(&self) -> Vec<String> {
        let moved =
            self.judgements().filter(|(_, it)| it.is_action && it.moves).map(|(call, _)| call.robot.clone());
        std::collections::BTreeSet::from_iter(moved).into_iter().collect()
    }

    pub fn to_json(&self) -> Value {
        let mut found = refusal(&self.problems);
        let more = json!({
            "name": self.plan.name, "step_count": self.plan.steps.len(), "robots": self.plan.robots(),
            "needs_approval": self.needs_approval(), "notes": self.notes,
        });
        more.as_object().into_iter().flatten().for_each(|(key, value)| found[key] = value.clone());
        found
    }
}

/// The message has none of the mission's text, since it goes into the audit.
pub fn refusal(problems: &[Problem]) -> Value {
    let message = match problems.len() {
        0 => "the mission has no problem that can be known before it runs".to_owned(),
        1 => "the mission has a problem, and nothing was done".to_owned(),
        count => format!("the mission has {count} problems, and nothing was done"),
    };
    json!({"ok": problems.is_empty(), "message": message, "problems": problems[..problems.len().min(MAX_PROBLEMS)]})
}
