//! A robot process from its first answer to its last: serve, come to rest, exit.

use std::io::{self, BufRead};
use std::sync::Arc;
use std::time::Duration;

use rmcp::service::ServerInitializeError;
use rmcp::{ServerHandler, ServiceExt};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::guarded_driver::GuardedDriver;
use crate::manifest::Manifest;
use crate::server::Server;
use crate::threads::new_thread;
use crate::watchdog::Watchdog;
use crate::{Driver, Helm, log};

const INPUT_BUFFER: usize = 64 * 1024;
/// How far the input is read ahead of a blocked driver.
const QUEUED_LINES: usize = 256;
/// How long open calls may delay the exit of a robot that is at rest.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// Serves MCP on stdio until told to end. Fails if the robot's rest could not be confirmed.
pub(crate) async fn serve<D: Driver>(manifest: Manifest<D>, guarded: GuardedDriver<D>) -> io::Result<()> {
    let (helm, guarded, manifest) = (guarded.helm.clone(), Arc::new(guarded), Arc::new(manifest));
    // Whatever must be heard while the driver blocks runs on this thread.
    let listener = new_thread("listener")?;
    {
        let _on_listener = listener.enter();
        close_on_signals(&helm)?;
    }
    listener.spawn(Watchdog::new(guarded.clone()).run());
    if let Some(lifeline) = guarded.lifeline.clone() {
        let (heard, driver, helms) = (lifeline.clone(), guarded.driver.clone(), (helm.clone(), helm.clone()));
        listener.spawn(async move { tokio::join!(heard.listen(&helms.0), heard.ask_for_time()) });
        tokio::spawn(async move { lifeline.run_estops(&*driver, &helms.1).await });
    }
    let (server, inbox) = (Server::new(manifest.clone(), guarded.clone()), guarded.inbox.clone());
    let rest =
        serve_until_closed(server, helm, move |line| inbox.note(line, &manifest), guarded.rest()).await?;
    rest.map_err(|failure| io::Error::other(format!("rest not confirmed: {failure}")))?;
    log("at rest");
    Ok(())
}

/// Serves MCP until the helm is closed, then runs `cleanup` while calls can still be answered. `on_line` sees
/// each line as it arrives.
pub(crate) async fn serve_until_closed<T>(
    server: impl ServerHandler,
    helm: Arc<Helm>,
    on_line: impl Fn(&[u8]) + Send + 'static,
    cleanup: impl Future<Output = T>,
) -> io::Result<T> {
    let ((mut feed, input), (sender, mut lines)) =
        (tokio::io::duplex(INPUT_BUFFER), mpsc::channel(QUEUED_LINES));
    let (closing, is_over) = (helm.clone(), CancellationToken::new());
    std::thread::Builder::new()
        .name("input".to_owned())
        .spawn(move || read_input(&sender, &closing, on_line))?;
    let no_more = is_over.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                biased;
                line = lines.recv() => match line {
                    Some(line) => _ = feed.write_all(&line).await,
                    None => break,
                },
                () = no_more.cancelled() => break,
            }
        }
    });
    let serving = tokio::spawn(run_service(server, input, helm.clone()));

    helm.closed().await;
    let outcome = cleanup.await;
    is_over.cancel();
    _ = timeout(DRAIN_TIMEOUT, serving).await;
    Ok(outcome)
}

/// Closes the helm on a signal. The handlers stay installed, so a second signal cannot cut a landing short.
pub(crate) fn close_on_signals(helm: &Arc<Helm>) -> io::Result<()> {
    let signals = [
        (SignalKind::terminate(), "SIGTERM"),
        (SignalKind::interrupt(), "SIGINT"),
        (SignalKind::hangup(), "SIGHUP"),
    ];
    for (kind, name) in signals {
        let (mut signal, helm) = (signal(kind)?, helm.clone());
        tokio::spawn(async move {
            signal.recv().await;
            helm.close(name);
        });
    }
    Ok(())
}

/// Closes the helm before rmcp sees the end of input. Left alone, rmcp would let a move go on for seconds, and
/// would run a last message that has no newline.
fn read_input(lines: &mpsc::Sender<Vec<u8>>, helm: &Helm, on_line: impl Fn(&[u8])) {
    let (mut input, mut line) = (io::stdin().lock(), Vec::new());
    while input.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
        // rmcp drops a line that it cannot parse, without an answer.
        if let Ok(text) = str::from_utf8(&line) {
            line = fleet_lifeline::json::readable(text).into();
        }
        on_line(&line);
        _ = lines.blocking_send(std::mem::take(&mut line));
    }
    helm.close("end of input");
    _ = lines.blocking_send(line);
}

async fn run_service(server: impl ServerHandler, input: DuplexStream, helm: Arc<Helm>) {
    match server.serve((input, tokio::io::stdout())).await {
        Ok(service) => _ = service.waiting().await,
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        Err(error) => log(format_args!("the MCP handshake failed: {error}")),
    }
    helm.close("the MCP connection ended");
}
