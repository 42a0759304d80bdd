//! The supervisor's end of one robot's lifeline.

use fleet_ipc::channel::{self, Sender};
use fleet_lifeline::{Order, Report};
use tokio::net::UnixListener;
use tokio::sync::watch;

/// Far more than a trial needs. Later reports are dropped.
const MAX_REPORTS: usize = 1000;

#[derive(Default)]
pub struct Lifeline {
    /// `None` before the robot's hello. Taking it cuts the lifeline.
    pub sender: Option<Sender>,
    pub reports: Vec<Report>,
}

pub async fn serve(listener: UnixListener, token: String, lifeline: watch::Sender<Lifeline>) {
    let hello = Report::Hello { token };
    // A robot may first offer its twin, on a connection of its own.
    let (sender, mut receiver) = loop {
        let Ok((stream, _)) = listener.accept().await else { return };
        let (sender, mut receiver) = channel::open(stream);
        if receiver.receive::<Report>().await.is_ok_and(|first| first == hello) {
            break (sender, receiver);
        }
    };
    sender.send(&Order::Resume { count: 0 });
    lifeline.send_modify(|lifeline| lifeline.sender = Some(sender));
    while let Ok(message) = receiver.receive().await {
        let Ok(report) = serde_json::from_value(message) else { continue };
        lifeline.send_modify(|Lifeline { sender, reports }| {
            if let (Report::Rested { .. }, Some(sender)) = (&report, sender) {
                sender.send(&Order::Bye);
            }
            if report != Report::Resting && reports.len() < MAX_REPORTS {
                reports.push(report);
            }
        });
    }
}
