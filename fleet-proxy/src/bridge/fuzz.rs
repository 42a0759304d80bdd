//! What `scripts/fuzz` runs on arbitrary bytes from a client, and from a robot.
#![allow(clippy::unwrap_used)]

use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use bytes::Bytes;
use fleet_config::Robot;
use fleet_credentials::Caller;
use fleet_credentials::keys::Role;
use fleet_credentials::signer::Signer;
use fleet_mcp::wire::{Json, Message, Object, Request, is_deeper_than};
use fleet_mcp::{Asked, Revision};
use fleet_os::input::Input;
use serde_json::{Value, json};

use super::dialect::{self, Envelope, Source};
use super::dispatcher::Dispatcher;
use super::mailbox::Mail;
use super::session::Sessions;
use super::{Client, ClientRequest, Via};
use crate::policy::Class;
use crate::record::Recorder;
use crate::wire::{Lines, Profile};

/// Whatever is accepted reaches the robot as one line, with the method and the name that fleet read.
pub fn client(bytes: &[u8]) {
    is_deeper_than(bytes, 4);
    let Ok(Message::Request(request)) = Message::parse(&Bytes::copy_from_slice(bytes)) else { return };
    for (client, robot) in clients(&request.params).into_iter().zip([Revision::Jul2026, Revision::Nov2025]) {
        let action = action(request.clone(), client);
        let line = dialect::for_robot(
            &action,
            &Envelope { id: Some(7), robot, stamp: None, sent: None, continuation: &Object::default() },
        );
        check_line(&line);
        // Huge numbers and lone surrogates pass through, but do not parse as a `Value`.
        let Ok(seen) = serde_json::from_slice::<Value>(&line) else { continue };
        assert_eq!((&seen["id"], &seen["method"]), (&json!(7), &json!(request.method)));
        assert_eq!(seen["params"]["name"].as_str(), request.params.text("name").as_deref());
        assert_eq!(seen["params"]["_meta"]["fleet/caller"]["role"], "operator");
    }
}

/// Whatever the robot writes, clients get only lines of valid JSON.
pub fn robot(bytes: &[u8]) {
    for revision in [Revision::Jul2026, Revision::Nov2025] {
        let (now, robot) = (Instant::now(), Robot { relay_requests: true, ..Robot::default() });
        let mut dispatcher = Dispatcher::new("arm", robot, Rc::new(Recorder::new(None, 0)), now);
        let profile = Rc::new(Profile::new(revision, &Object::default(), "arm"));
        dispatcher.profile = Some(Rc::clone(&profile));
        dispatcher.connect(Rc::new(Input::new(std::io::pipe().unwrap().1.into()).unwrap()), now);
        dispatcher.open(now);
        let calls = clients(&Object::of(&json!({"capabilities": {"roots": {}}}))).map(|client| {
            let mut request = Request::new(Some(Json::of(&1)), "tools/call", Object::default());
            request.meta.set("progressToken", Json::of("token"));
            (client.revision(), dispatcher.submit(Rc::new(action(request, client)), now).1)
        });

        let mut lines = Lines::default();
        for chunk in bytes.chunks(97).chain([&b"\n"[..]]) {
            lines.room().extend_from_slice(chunk);
            std::iter::from_fn(|| lines.next(1000)).for_each(|line| dispatcher.handle_line(line, now));
        }
        for (client, mailbox) in calls {
            while let Poll::Ready(Some(mail)) = mailbox.poll(&Context::from_waker(Waker::noop())) {
                match mail {
                    Mail::Interim(line) => check_line(&line),
                    Mail::Reply(mut reply) => {
                        dialect::for_client(
                            &mut reply.outcome,
                            "tools/call",
                            client,
                            Source::Robot,
                            Some(&profile),
                        );
                        check_line(&reply.encode());
                    }
                    Mail::Failed(_) => {}
                }
            }
        }
    }
}

fn action(request: Request, client: Client) -> ClientRequest {
    ClientRequest {
        message: request,
        client,
        tool: None,
        class: Class::Action,
        asked: Asked::at(Instant::now()),
        via: Via::Direct,
        states: None,
    }
}

/// One client of the oldest revision, and one of the newest.
fn clients(initialize: &Object) -> [Client; 2] {
    let mut sessions = Sessions::new(Signer::random().unwrap(), "arm");
    let session = sessions.find(sessions.issue("bearer", Revision::Nov2024, initialize).unwrap().as_bytes());
    [Some(session.unwrap()), None].map(|session| Client {
        caller: Caller::builtin("bearer", Role::Operator),
        session,
        streams: true,
    })
}

fn check_line(line: &[u8]) {
    assert!(!std::str::from_utf8(line).unwrap().contains(['\n', '\r', '\u{2028}', '\u{2029}']));
    serde_json::from_slice::<serde::de::IgnoredAny>(line).unwrap();
}

#[test]
fn the_seeds_pass() {
    let seeds = |target| {
        std::fs::read(format!("{}/../tests/fuzz/seeds/{target}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    };
    seeds("client").split(|byte| *byte == b'\n').for_each(client);
    seeds("robot").split(|byte| *byte == b'\n').for_each(robot);
}
