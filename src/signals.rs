//! For commands that must finish something before they end.

use tokio::signal::unix::{Signal, SignalKind, signal};

/// The signals that ask a command to end. Under `nohup`, SIGHUP stays ignored.
pub struct Signals(Vec<Signal>);

impl Signals {
    pub fn new() -> std::io::Result<Self> {
        let hangup = (!fleet_os::sys::is_ignored(nix::sys::signal::Signal::SIGHUP)).then(SignalKind::hangup);
        [SignalKind::interrupt(), SignalKind::terminate()]
            .into_iter()
            .chain(hangup)
            .map(signal)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}
