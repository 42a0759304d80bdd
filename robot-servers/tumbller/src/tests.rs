//! The driver against the simulators, over loopback.

use std::sync::Arc;

use clap::Parser;
use fleet_kit::{Delivery, Driver};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::Direction::{Forward, Left, Stop};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    hardware: Hardware,
}

async fn simulated(flags: &str) -> Rover {
    Flags::parse_from(["sim"].into_iter().chain(flags.split(' '))).hardware.drive().await.unwrap()
}

/// A driver, and a socket on which the test plays its rover.
async fn scripted() -> (Arc<Rover>, TcpListener) {
    let listener = sim::free_port().await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (Arc::new(Rover::new(url.parse().unwrap())), listener)
}

async fn expect_request(listener: &TcpListener, path: &str, reply: &str) -> TcpStream {
    let (mut stream, mut request) = (listener.accept().await.unwrap().0, Vec::with_capacity(1024));
    stream.read_buf(&mut request).await.unwrap();
    assert!(request.starts_with(format!("GET {path} ").as_bytes()), "{}", request.escape_ascii());
    stream.write_all(reply.as_bytes()).await.unwrap();
    stream
}

#[tokio::test]
async fn every_variant_senses_and_finishes_a_move_that_is_waited_for() {
    for variant in ["a", "b", "c", "d"] {
        let rover = simulated(&format!("--sim-firmware {variant}")).await;
        assert!(rover.is_online().await);
        assert!(rover.temperature_and_humidity().await.unwrap()["humidity"].is_f64());
        let moved = rover.drive(Left, true).await.unwrap();
        assert!(moved["duration_s"] == 1 && moved["ended"] == true);
        let state = rover.state();
        assert!(state["moving"] == false && state["simulator"]["heading_deg"] == 90, "{state}");
    }
}

#[tokio::test]
async fn safe_bringup_is_no_move_but_a_good_stop() {
    let rover = simulated("--sim-firmware safe-bringup").await;
    assert!(rover.drive(Forward, false).await.unwrap_err().message.contains("without SAFE_BRINGUP"));
    assert_eq!(rover.state()["moving"], false);
    rover.stop_now().await.unwrap();
}

#[tokio::test]
async fn a_stuck_rover_gets_no_move_and_confirms_no_stop() {
    let rover = simulated("--sim-firmware a --sim-fault sensor-failed").await;
    assert!(rover.temperature_and_humidity().await.unwrap_err().message.contains("off and on"));
    assert_eq!(rover.prepare().await.unwrap_err().delivery, Delivery::NotSent);
    assert!(rover.stop_now().await.unwrap_err().message.contains("off and on"));
}

#[tokio::test]
async fn sensor_failures_are_told_in_the_rovers_words() {
    for (fault, words) in [("sensor-failed", "read failed"), ("sensor-missing", "SHT3x"), ("bus-busy", "I2C")]
    {
        let rover = simulated(&format!("--sim-firmware c --sim-fault {fault}")).await;
        assert!(rover.temperature_and_humidity().await.unwrap_err().message.contains(words));
    }
}

#[tokio::test]
async fn a_move_without_a_reply_has_an_unknown_outcome() {
    for (fault, heading) in [("lost-reply", None), ("late-reply", Some(90)), ("power-loss", Some(0))] {
        let rover = simulated(&format!("--sim-fault {fault}")).await;
        assert_eq!(rover.drive(Left, false).await.unwrap_err().delivery, Delivery::Unknown);
        assert!(heading.is_none_or(|heading| rover.state()["simulator"]["heading_deg"] == heading));
    }
}

#[tokio::test]
async fn a_stop_is_resent_and_a_move_is_not() {
    let (rover, listener) = scripted().await;
    let calls = tokio::spawn(async move { (rover.drive(Left, false).await, rover.drive(Stop, false).await) });
    for (path, reply) in
        [("/motor/left", ""), ("/motor/stop", ""), ("/motor/stop", "HTTP/1.1 200 OK\r\n\r\n")]
    {
        expect_request(&listener, path, reply).await;
    }
    assert!(matches!(calls.await.unwrap(), (Err(_), Ok(_))));
}

#[tokio::test]
async fn a_read_makes_way_for_a_stop_and_waits_on_no_held_socket() {
    let (rover, listener) = scripted().await;
    let reader = rover.clone();
    let read = tokio::spawn(async move { reader.temperature_and_humidity().await });
    let mut unanswered = expect_request(&listener, "/sensor/ht", "").await;
    let stop = tokio::spawn(async move { rover.stop_now().await });
    assert_eq!(unanswered.read(&mut [0]).await.unwrap(), 0);
    expect_request(&listener, "/motor/stop", "HTTP/1.1 200 OK\r\n\r\n").await;
    stop.await.unwrap().unwrap();
    let _held = expect_request(&listener, "/sensor/ht", "HTTP/1.1 200 OK\r\n\r\n{\"temperature\": 1}").await;
    assert_eq!(read.await.unwrap().unwrap()["temperature"], 1);
}

#[tokio::test]
async fn photos_in_quick_succession_all_arrive_and_follow_the_heading() {
    let rover = simulated("--sim-camera").await;
    let first = rover.photo().await.unwrap();
    assert_eq!(rover.photo().await.unwrap(), first);
    rover.drive(Left, true).await.unwrap();
    assert_ne!(rover.photo().await.unwrap(), first);
}

#[tokio::test]
async fn camera_failures_are_told_in_its_words() {
    for (fault, words) in [("camera-busy", "503 Camera busy"), ("camera-failed", "500 Camera capture failed")]
    {
        let rover = simulated(&format!("--sim-camera --sim-fault {fault}")).await;
        assert!(rover.photo().await.unwrap_err().message.contains(words));
    }
}

#[tokio::test]
async fn a_silent_client_delays_the_next_and_variant_d_refuses_a_long_head() {
    let listener = sim::free_port().await.unwrap();
    let address = listener.local_addr().unwrap();
    Flags::parse_from(["sim", "--sim-firmware", "d"]).hardware.start(listener, 0).await.unwrap();
    let started = std::time::Instant::now();
    let _silent = TcpStream::connect(address).await.unwrap();
    let (mut wordy, mut status) = (TcpStream::connect(address).await.unwrap(), [0; 12]);
    wordy.write_all(&[b'x'; 1537]).await.unwrap();
    wordy.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 431");
    assert!(started.elapsed().as_millis() >= 250);
}
