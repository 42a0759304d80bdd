use super::*;
use crate::GATEWAY;
use crate::mock::{self, MockGateway, MockSocket};

async fn connected() -> (Client, Events, MockGateway, MockSocket) {
    let (transport, mut gateway) = mock::pair();
    let (client, socket) =
        tokio::join!(Client::connect(transport, "lab"), gateway.accept("me", &["bo", "cy"]));
    let (client, mut events) = client.unwrap();
    assert_eq!(events.next().await, Some(Event::Welcome { topic: "lab".into() }));
    (client, events, gateway, socket)
}

fn chat(text: &str) -> Envelope {
    Envelope::new("bo", &[], json!({"method": method::CHAT, "params": {"text": text}}))
}

async fn next_few<const N: usize>(events: &mut Events) -> [String; N] {
    let mut words = Vec::new();
    for _ in 0..N {
        words.push(match events.next().await.unwrap() {
            Event::Chat(chat) => chat.text + if chat.is_missed { "?" } else { "" },
            Event::PeerJoined(peer) => format!("+{}", peer.id),
            Event::PeerLeft(peer) => format!("-{}", peer.id),
            other => format!("{other:?}").split(['(', ' ']).next().unwrap().to_owned(),
        });
    }
    words.try_into().unwrap()
}

#[tokio::test(start_paused = true)]
async fn only_the_one_asked_can_answer_and_only_the_gateway_can_welcome() {
    let (client, mut events, _gateway, mut socket) = connected().await;
    let peers = async {
        let request = socket.next().await;
        assert_eq!(client.pending_requests()[0].method, "ping");
        socket.respond(&Envelope { to: vec!["cy".into()], ..request.clone() }, json!("another's"));
        socket.respond(&Envelope { payload: json!({"id": 99}), ..request.clone() }, json!("another id"));
        let welcome = json!({"type": "welcome", "topic": "x", "participant_id": "you", "participants": []});
        socket.send(&Envelope { kind: crate::EnvelopeKind::System, ..Envelope::new("cy", &[], welcome) });
        socket.send(&Envelope::new("cy", &[], json!({"id": 1, "method": "tools/call"})));
        socket.send(&chat("marker"));
        socket.respond(&request, json!("right"));
    };
    assert_eq!(tokio::join!(client.request("bo", "ping", json!({})), peers).0, Ok(json!("right")));
    assert_eq!((next_few(&mut events).await, client.id()), (["marker".to_owned()], "me".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn progress_puts_off_the_timeout_which_then_cancels() {
    let (client, _events, _gateway, mut socket) = connected().await;
    let began = tokio::time::Instant::now();
    let peer = async {
        let request = socket.next().await;
        tokio::time::advance(Duration::from_secs(20)).await;
        socket.send(&Envelope::new(
            "bo",
            &["me"],
            json!({"method": method::PROGRESS, "params": {"progressToken": 7}}),
        ));
        assert_eq!(socket.next().await.payload["params"]["requestId"], request.payload["id"]);
    };
    let (answer, ()) =
        tokio::join!(client.request("bo", "tools/call", json!({"_meta": {"progressToken": 7}})), peer);
    assert!(matches!(answer, Err(Error::Unknown(_))));
    assert_eq!(began.elapsed().as_secs(), 50);
}

#[tokio::test(start_paused = true)]
async fn after_a_cut_it_backs_off_catches_up_and_repeats_no_request() {
    let (client, mut events, mut gateway, mut socket) = connected().await;
    let seen = chat("seen");
    socket.send(&seen);
    let missed_call = Envelope::new("bo", &["me"], json!({"id": 1, "method": "tools/call"}));
    [chat("old"), seen, chat("one"), missed_call, chat("two")].into_iter().for_each(|it| gateway.keep(it));
    let (answer, _) =
        tokio::join!(client.request("bo", "tools/call", json!({})), async move { socket.next().await });
    assert!(matches!(answer, Err(Error::Unknown(_))));
    assert!(matches!(client.chat("lost"), Err(Error::NotSent(_))) && client.peers().is_empty());

    let began = tokio::time::Instant::now();
    for _ in 0..12 {
        gateway.refuse(Error::not_sent("down")).await;
    }
    assert!((70..145).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    let mut socket = gateway.accept("me", &["bo", "di"]).await;
    socket.send(&chat("live"));
    let expected = ["seen", "Disconnected", "Welcome", "-cy", "+di", "one?", "two?", "Reconnected", "live"];
    assert_eq!(next_few(&mut events).await, expected);
    client.chat("first").unwrap();
    assert_eq!(socket.next().await.payload["params"]["text"], "first");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_final() {
    let (client, mut events, mut gateway, socket) = connected().await;
    drop(socket);
    gateway.refuse(Error::Refused("revoked".into())).await;
    assert_eq!(client.closed().await, Err(Error::Refused("revoked".into())));
    assert_eq!((next_few(&mut events).await, events.next().await), (["Disconnected".to_owned()], None));
}

#[tokio::test(start_paused = true)]
async fn events_that_are_not_read_hold_up_no_answer_and_are_counted() {
    let (client, mut events, _gateway, mut socket) = connected().await;
    (0..4100).for_each(|_| socket.send(&chat("flood")));
    assert!(tokio::join!(client.request(GATEWAY, "ping", json!({})), socket.answer(json!({}))).0.is_ok());
    next_few::<4096>(&mut events).await;
    socket.send(&chat("later"));
    assert_eq!(events.next().await, Some(Event::Lagged(4)));
}
