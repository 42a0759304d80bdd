mod property;
mod stops;

use std::cell::{Cell, RefCell};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fleet_credentials::Caller;
use fleet_credentials::keys::Role;
use fleet_credentials::signer::Signer;
use fleet_mcp::wire::{Message, Outcome, Response};
use fleet_mcp::{Asked, Delivery};
use serde_json::Value;

use super::*;
use crate::bridge::mailbox::{Mail, Receiver};
use crate::bridge::request::{Client, Via};
use crate::bridge::session::Sessions;
use crate::policy::Class;
use crate::record::Recorder;
use crate::wire::Line;

const PIPE_CAPACITY: usize = 6000;

#[derive(Default)]
struct FakePipe {
    unread: RefCell<Vec<u8>>,
    is_marked: Cell<bool>,
}

impl Pipe for FakePipe {
    fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        let room = PIPE_CAPACITY - self.unread();
        if room == 0 || (bytes.len() > room && bytes.len() <= fleet_os::input::ATOMIC_WRITE) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let written = &bytes[..bytes.len().min(room)];
        assert!(written.ends_with(b"\n") || self.is_marked.get(), "a torn write was not marked");
        self.unread.borrow_mut().extend(written);
        Ok(written.len())
    }

    fn unread(&self) -> usize {
        self.unread.borrow().len()
    }

    fn take_back(&self) -> usize {
        self.unread.take().len()
    }

    fn mark_torn(&self, torn: bool) {
        self.is_marked.set(torn);
    }
}

/// A dispatcher between three clients and a robot that does only what the test says.
struct Rig {
    dispatcher: Dispatcher,
    now: Instant,
    clients: [Client; 3],
    pipe: Rc<FakePipe>,
    unfinished: Vec<u8>,
    /// How far the audit has been written.
    written: LineNumber,
}

impl Rig {
    fn new(revision: Revision, robot: Robot) -> Self {
        let now = Instant::now();
        let mut sessions = Sessions::new(Signer::random().unwrap(), "arm");
        let mut session = || {
            let params = Object::of(&json!({"capabilities": {"elicitation": {}}}));
            sessions.find(sessions.issue("bearer", Revision::Nov2025, &params).unwrap().as_bytes())
        };
        let clients = [session(), session(), None].map(|session| Client {
            caller: Caller::builtin("bearer", Role::Operator),
            session,
            streams: true,
        });
        let mut dispatcher = Dispatcher::new("arm", robot, Rc::new(Recorder::new(None, 0)), now);
        dispatcher.profile = Some(Rc::new(Profile::new(revision, &Object::default(), "arm")));
        let mut rig = Self {
            dispatcher,
            now,
            clients,
            pipe: Rc::default(),
            unfinished: Vec::new(),
            written: LineNumber::MAX,
        };
        rig.respawn();
        rig
    }

    fn respawn(&mut self) {
        (self.pipe, self.unfinished) = Default::default();
        self.dispatcher.connect(self.pipe.clone(), self.now);
        self.dispatcher.open(self.now);
    }

    fn call(&mut self, client: usize, class: Class, message: Value) -> (Ticket, Receiver) {
        self.call_asked_at(self.now, client, class, message)
    }

    fn call_asked_at(
        &mut self,
        time: Instant,
        client: usize,
        class: Class,
        message: Value,
    ) -> (Ticket, Receiver) {
        let Ok(Message::Request(request)) = Message::parse(&message.to_string().into()) else {
            panic!("{message}")
        };
        let tool = request.params.text("name").map(String::from);
        let request = ClientRequest {
            message: request,
            client: self.clients[client].clone(),
            tool,
            class,
            asked: Asked::at(time),
            via: Via::Direct,
            states: None,
        };
        self.dispatcher.submit(Rc::new(request), self.now)
    }

    fn act(&mut self, client: usize, name: &str) -> Receiver {
        let class = if name == "halt" { Class::Stop } else { Class::Action };
        self.call(client, class, json!({"id": 1, "method": "tools/call", "params": {"name": name}})).1
    }

    /// The messages that the robot finishes by reading up to this many bytes.
    fn read(&mut self, most: usize) -> Vec<Value> {
        let _ = self.dispatcher.flush(self.written);
        let count = most.min(self.pipe.unread());
        self.unfinished.extend(self.pipe.unread.borrow_mut().drain(..count));
        let finished = self.unfinished.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let lines: Vec<u8> = self.unfinished.drain(..finished).collect();
        let whole = lines.split_inclusive(|byte| *byte == b'\n').filter(|line| !line.ends_with(b"!\n"));
        whole.map(|line| serde_json::from_slice(line).unwrap()).collect()
    }

    fn read_one(&mut self) -> Value {
        <[Value; 1]>::try_from(self.read(usize::MAX)).map(|[only]| only).unwrap()
    }

    fn say(&mut self, message: Value) {
        self.dispatcher.handle_line(Line::Whole(message.to_string().into()), self.now);
    }

    fn pass(&mut self, seconds: u64) -> Option<Silence> {
        (0..seconds).fold(None, |verdict, _| {
            self.now += Duration::from_secs(1);
            self.dispatcher.tick(self.now).or(verdict)
        })
    }

    fn answer(&mut self, client: usize, question: &Value, result: Value) {
        let response = Response::new(Json::of(&question["id"]), Outcome::Result(Object::of(&result)));
        let session = self.clients[client].session.as_ref().unwrap();
        self.dispatcher.answer(|client| client.is_in(session), response, self.now);
    }
}

fn mail(receiver: &Receiver) -> Option<Mail> {
    let Poll::Ready(mail) = receiver.poll(&Context::from_waker(Waker::noop())) else { return None };
    mail
}

fn interim(receiver: &Receiver) -> Value {
    let Some(Mail::Interim(message)) = mail(receiver) else { panic!("no interim message") };
    serde_json::from_slice(&message).unwrap()
}

fn delivery(receiver: &Receiver) -> Option<Delivery> {
    if let Mail::Failed(failure) = mail(receiver)? { Some(failure.delivery) } else { None }
}

#[test]
fn a_timeout_says_whether_the_robot_saw_the_call() {
    let mut rig =
        Rig::new(Revision::Nov2025, Robot { call_timeout: Duration::from_secs(2), ..Robot::default() });
    let seen = rig.act(0, "first");
    let first = rig.read_one();
    let unseen = rig.act(0, "second");
    rig.read(0);
    rig.pass(2);
    assert_eq!((delivery(&seen), delivery(&unseen)), (Some(Delivery::Unknown), Some(Delivery::NotSent)));
    assert_eq!(rig.read_one()["params"], json!({"requestId": first["id"]}));
}

#[test]
fn silence_is_explained_only_by_a_call_that_came_before_the_probe() {
    let mut idle = Rig::new(Revision::Nov2025, Robot::default());
    assert_eq!(idle.pass(15), None);
    let _late = idle.act(0, "move");
    idle.read(usize::MAX);
    assert_eq!(idle.pass(4), Some(Silence::Unexplained));

    let mut busy = Rig::new(Revision::Nov2025, Robot::default());
    busy.pass(10);
    let _long = busy.act(0, "move");
    busy.read(usize::MAX);
    assert_eq!(busy.pass(100), Some(Silence::Explained));
    assert_eq!(busy.pass(26), Some(Silence::Unexplained));
}

#[test]
fn a_robot_that_is_taken_over_may_be_at_work_for_the_last_proxy() {
    let mut rig = Rig::new(Revision::Nov2025, Robot::default());
    rig.dispatcher.adopt(rig.now);
    assert_eq!(rig.pass(100), Some(Silence::Explained));
    let probes = rig.read(usize::MAX);
    rig.say(json!({"id": probes[0]["id"], "result": {}}));
    assert_eq!(rig.pass(19), Some(Silence::Unexplained));
}

#[test]
fn a_cancelled_calls_question_does_not_reach_the_next_caller() {
    let mut rig = Rig::new(Revision::Nov2025, Robot { relay_requests: true, ..Robot::default() });
    let (_first, second) = (rig.act(0, "grip"), rig.act(1, "move"));
    let cancelled = rig.read_one();
    rig.dispatcher.cancel(rig.clients[0].session.as_ref().unwrap(), None, rig.now);
    assert_eq!(rig.read_one()["method"], "notifications/cancelled");
    rig.say(json!({"id": "q", "method": "elicitation/create"}));
    assert!(rig.read_one()["error"].is_object() && mail(&second).is_none());
    rig.say(json!({"id": cancelled["id"], "result": {}}));
    assert_eq!(rig.read_one()["params"]["name"], "move");
}

#[test]
fn a_waiting_call_is_judged_by_the_rules_of_a_reload() {
    let mut rig = Rig::new(Revision::Nov2025, Robot::default());
    rig.dispatcher.disconnect(rig.now);
    let waiting = rig.act(0, "move");
    rig.dispatcher.configure(Robot { allowed_tools: Some(Vec::new()), ..Robot::default() }, rig.now);
    assert_eq!(delivery(&waiting), Some(Delivery::NotSent));
}

#[test]
fn input_requests_become_questions_that_only_the_caller_can_answer() {
    let mut rig = Rig::new(Revision::Jul2026, Robot::default());
    let caller = rig.act(0, "grip");
    let first = rig.read_one();
    let inputs = json!({"sure": {"method": "elicitation/create", "params": {"message": "?"}}});
    rig.say(json!({"id": first["id"], "result": {"resultType": "input_required", "inputRequests": inputs, "requestState": "s"}}));
    let question = interim(&caller);
    rig.answer(1, &question, json!({"action": "decline"}));
    rig.answer(0, &question, json!({"action": "accept"}));

    let second = rig.read_one();
    assert_ne!(second["id"], first["id"]);
    assert_eq!(second["params"]["inputResponses"], json!({"sure": {"action": "accept"}}));
    assert_eq!(second["params"]["requestState"], "s");
    rig.say(json!({"id": second["id"], "result": {}}));
    assert!(matches!(mail(&caller), Some(Mail::Reply(_))));
}

#[test]
fn relayed_calls_take_turns_but_a_stop_does_not() {
    let mut rig = Rig::new(Revision::Nov2025, Robot { relay_requests: true, ..Robot::default() });
    let (first, second) = (rig.act(0, "grip"), rig.act(1, "move"));
    assert_eq!(rig.read_one()["params"]["name"], "grip");
    let _list = rig.call(1, Class::ReadOnly, json!({"id": 2, "method": "tools/list"}));
    assert_eq!(rig.read_one()["method"], "tools/list");
    rig.say(json!({"id": "q", "method": "elicitation/create"}));
    rig.answer(0, &interim(&first), json!({"action": "accept"}));
    assert_eq!(rig.read_one(), json!({"jsonrpc": "2.0", "id": "q", "result": {"action": "accept"}}));

    let _stop = rig.act(2, "halt");
    assert_eq!(rig.read_one()["params"]["name"], "halt");
    assert_eq!(delivery(&second), Some(Delivery::NotSent));
}

#[test]
fn a_log_message_goes_to_a_client_only_when_it_can_be_no_others() {
    let mut rig = Rig::new(Revision::Nov2025, Robot::default());
    let log = |level| json!({"method": "notifications/message", "params": {"level": level, "data": "hot"}});
    let first = rig.act(0, "move");
    rig.say(log("debug"));
    rig.say(log("error"));
    assert_eq!(interim(&first)["params"]["level"], "error");
    let second = rig.act(1, "move");
    rig.say(log("error"));
    assert!(mail(&first).is_none() && mail(&second).is_none());
}
