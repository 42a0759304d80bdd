//! The agent SDK and its example, against a real fleet.
//! The gateway's own rules are in `tests/system/topics`.

use std::process::Command;

use fleet_agent::{
    Agent, Behaviour, Client, Error, Event, Events, Gateway, Output, Role, SpaceAgent, Tool, ToolCall, json,
};

use crate::support::*;

fn gateway(fleet: &TestFleet, key: &str) -> Gateway {
    Gateway::new(&format!("http://{}", fleet.address)).unwrap().with_key(&fleet.ok(&format!("key add {key}")))
}

async fn next<T>(events: &mut Events, mut pick: impl FnMut(Event) -> Option<T>) -> T {
    loop {
        if let Some(picked) = pick(tokio::time::timeout(TIMEOUT, events.next()).await.unwrap().unwrap()) {
            return picked;
        }
    }
}

fn chat(event: Event) -> Option<String> {
    if let Event::Chat(chat) = event { Some(chat.text) } else { None }
}

#[tokio::test]
async fn the_example_narrates_the_rovers_temperature_and_greets() {
    narrates_and_greets("examples/representative").await;
}

#[tokio::test]
async fn the_released_example_works_unedited() {
    narrates_and_greets("examples/released-representative").await;
}

async fn narrates_and_greets(example: &str) {
    let fleet = TestFleet::up("robots: {tumbller: {command: tumbller-mcp --simulate}}");
    let token = fleet.ok("key add host --role operator --topics lab.*");
    let boss = SpaceAgent::start(gateway(&fleet, "boss --role admin"), "lab.bay2", ()).await.unwrap();
    boss.place_robot("tumbller").await.unwrap();
    let mut example = Command::new(fleet.executable.with_file_name(example));
    example.args(["lab.bay2", "tumbller", "10"]).current_dir(fleet.path(""));
    example.env("FLEET_URL", format!("http://{}", fleet.address)).env("FLEET_KEY", token);
    assert_has(&Folder::finish(&mut example).stderr, &["host may not narrate"]);

    boss.set_role("host", Some(Role::Space)).await.unwrap();
    let (_early, mut events) =
        Client::connect(gateway(&fleet, "early --role viewer"), "lab.bay2").await.unwrap();
    let mut running = example.spawn().unwrap();
    let space_event = |kind: &'static str| {
        move |event| match event {
            Event::Notification(it) if it.payload["params"]["type"] == kind => {
                Some(it.payload["params"]["data"].clone())
            }
            _ => None,
        }
    };
    assert_has(&next(&mut events, space_event("narration")).await.to_string(), &["°C here, above 10 °C"]);
    next(&mut events, space_event("state_changed")).await;
    let space = boss.space().await.unwrap().unwrap();
    assert_eq!(
        (json!(space.state), space.robots, space.parent),
        (json!({"is_hot": true}), vec!["tumbller".into()], Some("lab".into()))
    );

    let guest = gateway(&fleet, "ada --role operator").with_name("Ada");
    let (_ada, mut events) = Client::connect(guest, "lab.bay2").await.unwrap();
    assert_eq!(next(&mut events, chat).await, "Welcome to lab.bay2, Ada.");
    fleet.ok("key revoke host");
    assert!(!running.wait().unwrap().success());
}

#[tokio::test]
async fn a_space_agent_reshapes_spaces_and_moves_among_them() {
    let fleet = TestFleet::up(ARM);
    let boss = SpaceAgent::start(gateway(&fleet, "boss --role admin"), "lab", ()).await.unwrap();
    assert_eq!(boss.space().await, Ok(None));
    boss.create_space("lab.bay2", Some("Bay 2")).await.unwrap();
    assert_eq!(boss.subspaces().await.unwrap(), ["lab.bay2"]);
    assert_eq!(boss.look_into("lab.bay2").await.unwrap().name, "Bay 2");
    boss.enter("lab.bay2").await.unwrap();
    let placed = boss.place_robot("arm").await.unwrap();
    assert_eq!(boss.call_tool("arm", "echo", json!({})).await.unwrap().text(), "ok");
    boss.remove_robot("arm").await.unwrap();
    assert!(matches!(boss.call_tool("arm", "echo", json!({})).await, Err(Error::NotSent(_))));
    boss.add_event("alarm", json!({"level": 2})).await.unwrap();
    let later = boss.event_log(Some(&placed.id)).await.unwrap();
    assert_eq!(later.iter().map(|event| &event.kind).collect::<Vec<_>>(), ["robot_removed", "alarm"]);
    assert_eq!((boss.leave().await.unwrap(), boss.rights().await.unwrap().role), ("lab".into(), Role::God));
    assert_eq!(boss.topics().await.unwrap(), ["fleet", "lab", "lab.bay2"]);
    assert_eq!(boss.participants("fleet").await.unwrap()[0].id, "arm");
    boss.remove_space("lab.bay2").await.unwrap();
    assert!(boss.subspaces().await.unwrap().is_empty());
}

struct Doubler;

impl Behaviour for Doubler {
    fn tools(&self) -> Vec<Tool> {
        vec![Tool::new("double", "")]
    }

    async fn execute(&self, _: &Agent, call: ToolCall) -> fleet_agent::Result<Output> {
        Ok(json!({"n": call.arguments["n"].as_i64().ok_or("no n")? * 2}).into())
    }
}

#[tokio::test]
async fn agents_outlive_the_proxy_and_their_calls_are_not_repeated() {
    let fleet = TestFleet::up(ARM);
    let (ada, mut events) = Client::connect(gateway(&fleet, "ada --role operator"), "fleet").await.unwrap();
    let bo = Agent::start(gateway(&fleet, "bo --role operator"), "fleet", Doubler).await.unwrap();
    assert_eq!(bo.call_tool("bo", "double", json!({"n": 4})).await.unwrap().data(), json!({"n": 8}));

    ada.reconnect();
    next(&mut events, |event| matches!(event, Event::Disconnected(_)).then_some(())).await;
    bo.chat("while you were away").unwrap();
    assert_eq!(next(&mut events, chat).await, "while you were away");

    let (caller, folder) = (bo.clone(), fleet.path("heard"));
    let held = tokio::spawn(async move { caller.call_tool("arm", "hold", json!({})).await });
    let is_heard = move || std::fs::read_to_string(&folder).is_ok_and(|heard| heard.contains("hold"));
    tokio::task::spawn_blocking(move || until("the robot holds", is_heard)).await.unwrap();
    signal(fleet.pid("proxy"), SIGKILL);
    assert!(matches!(held.await.unwrap(), Err(Error::Unknown(_))));
    next(&mut events, |event| matches!(event, Event::Disconnected(_)).then_some(())).await;
    next(&mut events, |event| {
        assert!(!matches!(event, Event::Chat(_)), "it came twice");
        (event == Event::Reconnected).then_some(())
    })
    .await;
    ada.request("arm", "tools/call", json!({"name": "echo"})).await.unwrap();
    assert_eq!(fleet.heard("hold").len(), 1);

    let stranger = Gateway::new(&format!("ws://{}", fleet.address)).unwrap();
    assert!(
        matches!(Client::connect(stranger, "fleet").await, Err(Error::Refused(why)) if why.contains("FLEET_KEY"))
    );
}
