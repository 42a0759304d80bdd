//! Opens a new process: finds its protocol, learns what it offers, and only then lets calls through.
//! One protocol is spoken to a process for all its life.

use std::rc::Rc;
use std::time::{Duration, Instant};

use fleet_ipc::link::{FromProxy, Opening};
use fleet_mcp::declaration::Capability;
use fleet_mcp::wire::{Json, Object, Outcome};
use fleet_mcp::{Revision, code};
use fleet_text::excerpt;
use futures_util::FutureExt;
use serde_json::json;

use super::Bridge;
use super::attachment::Attachment;
use super::mailbox::{Mail, Receiver};
use crate::wire::{List, Profile};

/// How long a robot that has read the probe may be silent before the session protocol is tried.
const PROBE_SILENCE: Duration = Duration::from_secs(1);
const PROBE_POLL: Duration = Duration::from_millis(100);
/// The timeout of requests whose answer is not needed to serve the robot.
pub(super) const OPTIONAL_TIMEOUT: Duration = Duration::from_secs(2);

type RequestResult = Result<Object, RequestError>;

/// Why one of the bridge's own requests has no result.
pub(super) enum RequestError {
    Refused(Outcome),
    Unanswered(String),
}

impl std::fmt::Display for RequestError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Refused(refusal) => {
                f.write_str(&excerpt(refusal.complaint().unwrap_or_default().as_bytes(), 300))
            }
            Self::Unanswered(why) => f.write_str(why),
        }
    }
}

impl Bridge {
    pub(super) async fn open_and_keep_in_sync(self: Rc<Self>, attachment: Rc<Attachment>, opening: Opening) {
        if let Opening::Handshake { probe, stop_first } = opening
            && let Err(why) = self.open(&attachment, probe, stop_first).await
        {
            return self.report_broken(&attachment, why).await;
        }
        if opening == Opening::Adopt && self.is_far() {
            self.dispatcher().stale = List::ALL.into();
        }
        self.keep_in_sync().await;
    }

    async fn open(&self, attachment: &Attachment, probe: bool, stop_first: bool) -> Result<(), String> {
        let (robot, is_known) = (self.robot(), self.profile().is_some());
        let greeted = match robot.protocol {
            Some(revision) if revision.has_sessions() => self.initialize(revision).await,
            Some(_) => self.discover().await,
            None => {
                attachment.is_probing.set(probe);
                self.find_protocol(probe).await
            }
        };
        let mut profile = greeted.map_err(|error| format!("failed the MCP handshake: {error}"))?;
        attachment.is_probing.set(false);
        profile.is_fragile = !probe;
        let revision = profile.revision;

        if let Some(stop) = robot.stop_tool.as_ref().filter(|_| stop_first) {
            let _ = self.call_stop(stop, revision, robot.start_timeout).await;
        }
        // Servers written by hand may have tools that they do not declare, or ignore the question.
        let timeout = if profile.offers(List::Tools) { robot.start_timeout } else { OPTIONAL_TIMEOUT };
        if let Some(tools) = self.fetch(List::Tools, revision, timeout).await {
            profile.set_list(List::Tools, tools);
        }
        let declared = profile.declared_stop();
        let is_owed = stop_first && robot.stop_tool.is_none() && !profile.can(Capability::UncleanStart);
        if let Some(stop) = declared.as_ref().filter(|_| is_owed) {
            let _ = self.call_stop(stop, revision, robot.start_timeout).await;
        }
        for warning in crate::policy::warnings::about(&self.name, &robot, &profile) {
            self.dispatcher().call_log.warn(&format!("warning: {warning}"));
        }
        if revision.has_sessions() && !profile.capabilities["logging"].is_null() {
            // Each client's own level is applied by the bridge.
            self.dispatcher().request("logging/setLevel", Object::of(&json!({"level": "debug"})), revision);
        }
        if !self.dispatcher().is_connected() {
            return Err("ended during the MCP handshake".to_owned());
        }

        let (rests_itself, moves) = (profile.can(Capability::RestOnExit), profile.moves());
        let (declares_stop, rest_timeout) =
            (declared.is_some() && !rests_itself, profile.declaration().own_rest_timeout());
        self.dispatcher().stale = vec![List::Prompts, List::Resources, List::Templates];
        let announced: Vec<_> =
            List::ANNOUNCED.into_iter().filter(|list| is_known && profile.offers(*list)).collect();
        self.set_profile(profile);
        self.subscribe(attachment).await;
        self.dispatcher().open(Instant::now());
        announced.into_iter().for_each(|list| self.dispatcher().announce_change(list));
        if let Some(group) = attachment.group {
            self.tell(|name| FromProxy::Ready {
                name,
                group,
                rests_itself,
                moves,
                declares_stop,
                rest_timeout,
            });
        }
        Ok(())
    }

    async fn find_protocol(&self, probe: bool) -> Result<Profile, RequestError> {
        let mut late = None;
        if probe {
            let (id, answer) =
                self.dispatcher().request("server/discover", Object::default(), Revision::NEWEST);
            match self.await_probe(id, &answer).await {
                Some(Ok(result)) if is_discovery(&result) => {
                    return Ok(self.profile_of(Revision::NEWEST, &result));
                }
                Some(_) => {}
                None => late = Some(answer),
            }
        }
        // Whatever the probe may yet say, a robot that accepts `initialize` is now in the session protocol.
        let refusal = match self.initialize(Revision::NEWEST_WITH_HANDSHAKE).await {
            Ok(profile) => return Ok(profile),
            Err(RequestError::Refused(refusal)) => refusal,
            Err(silence) => return Err(silence),
        };
        match late.and_then(|answer| answered(&answer).now_or_never()) {
            Some(Ok(result)) if is_discovery(&result) => Ok(self.profile_of(Revision::NEWEST, &result)),
            _ if !probe || refusal.error_code() == Some(code::UNSUPPORTED_VERSION) => self.discover().await,
            _ => Err(RequestError::Refused(refusal)),
        }
    }

    /// A slow start is not silence: the clock runs from when the robot has read the probe.
    async fn await_probe(&self, id: u64, answer: &Receiver) -> Option<RequestResult> {
        while !self.dispatcher().has_robot_read(id) {
            if let Ok(asked) = tokio::time::timeout(PROBE_POLL, answered(answer)).await {
                return Some(asked);
            }
        }
        tokio::time::timeout(PROBE_SILENCE, answered(answer)).await.ok()
    }

    pub(super) async fn discover(&self) -> Result<Profile, RequestError> {
        let result =
            self.ask("server/discover", json!({}), Revision::NEWEST, self.robot().start_timeout).await?;
        Ok(self.profile_of(Revision::NEWEST, &result))
    }

    async fn initialize(&self, asked: Revision) -> Result<Profile, RequestError> {
        let robot = self.robot();
        let capabilities = if robot.relay_requests {
            json!({"sampling": {}, "elicitation": {}, "roots": {}})
        } else {
            json!({})
        };
        let params = json!({"protocolVersion": asked.as_str(), "capabilities": capabilities, "clientInfo": fleet_mcp::identity()});
        let result = self.ask("initialize", params, asked, robot.start_timeout).await?;
        self.dispatcher().announce_initialized();
        let agreed = result
            .text("protocolVersion")
            .and_then(|name| Revision::named(&name))
            .filter(|agreed| agreed.has_sessions());
        Ok(self.profile_of(agreed.unwrap_or(asked), &result))
    }

    fn profile_of(&self, revision: Revision, result: &Object) -> Profile {
        Profile::new(revision, result, &self.name)
    }

    pub(super) async fn ask(
        &self,
        method: &str,
        params: serde_json::Value,
        revision: Revision,
        timeout: Duration,
    ) -> RequestResult {
        let (_, answer) = self.dispatcher().request(method, Object::of(&params), revision);
        await_answer(&answer, timeout).await
    }
}

pub(super) async fn await_answer(answer: &Receiver, timeout: Duration) -> RequestResult {
    let rounded = humantime::format_duration(Duration::from_millis(
        (timeout.as_secs_f64() * 10.0).round() as u64 * 100,
    ));
    let silence = |_| Err(RequestError::Unanswered(format!("no answer within {rounded}")));
    tokio::time::timeout(timeout, answered(answer)).await.unwrap_or_else(silence)
}

async fn answered(answer: &Receiver) -> RequestResult {
    match answer.next().await {
        Some(Mail::Reply(response)) => match response.outcome {
            Outcome::Result(result) => Ok(result),
            Outcome::Bare(_) => Ok(Object::default()),
            refusal => Err(RequestError::Refused(refusal)),
        },
        // The acknowledgement of a listen.
        Some(Mail::Interim(message)) => Ok(Object::parse(&message)
            .ok()
            .and_then(|message| message.get("params")?.object())
            .unwrap_or_default()),
        Some(Mail::Failed(failure)) => Err(RequestError::Unanswered(failure.why)),
        None => Err(RequestError::Unanswered("its process ended".to_owned())),
    }
}

/// Checks the content, since a server written by hand may answer any unknown method with `{}`.
fn is_discovery(result: &Object) -> bool {
    let versions: Option<Vec<String>> = result.get("supportedVersions").and_then(Json::read);
    versions.is_some_and(|versions| versions.iter().any(|version| version == Revision::NEWEST.as_str()))
}
