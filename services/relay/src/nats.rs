//! The connection to a NATS server. It keeps reconnecting, and loses whatever is published meanwhile.

use std::fs::File;
use std::io::{self, Write};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, ClientError, ConnectErrorKind, ConnectOptions, ServerAddr, Subject};
use bytes::Bytes;
use fleet_config::{Name, Server};
use fleet_credentials::hosts::{Membership, Roster};
use fleet_credentials::signer::Signer;
use futures_util::{FutureExt, StreamExt};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nkeys::KeyPair;
use percent_encoding::percent_decode_str;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_local};

use crate::server::{self, SERVER_NAME};
use crate::wire::Direction;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RECONNECT_DELAY: Duration = Duration::from_millis(200);
/// A connection that has been silent for one check is sent an echo, and after this many it is made anew. TCP
/// would wait for minutes before it tried a link that has returned.
const MAX_SILENT_CHECKS: u32 = 4;
const CHECK_INTERVAL: Duration = Duration::from_millis(750);
/// How many of one sender's messages may wait to be read. It is twice what a channel's window allows.
const SUBSCRIPTION_CAPACITY: usize = 256;
/// Room for a heartbeat to every host, several times over.
const COMMAND_CAPACITY: usize = 8192;
const MIN_PAYLOAD: usize = 64 << 10;

/// Where a relay connects, and as whom.
pub struct Endpoint {
    servers: Vec<String>,
    certificate: Option<String>,
    credentials: Option<String>,
    secret: Signer,
    /// A subject that only this relay publishes and subscribes to.
    echo: Subject,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    Connected,
    /// The server does not take the credential.
    Unauthorized,
    Trouble(String),
}

pub(crate) fn subject(hub: &str, host: &Name, direction: Direction) -> Subject {
    format!("fleet.{hub}.{host}.{}", direction.as_str()).into()
}

pub(crate) fn echo_subject(hub: &str, host: &Name) -> Subject {
    format!("fleet.{hub}.{host}.echo").into()
}

impl Endpoint {
    pub fn of_host(membership: &Membership) -> Self {
        let Membership { servers, certificate, credentials, secret, .. } = membership.clone();
        Self {
            servers,
            certificate,
            credentials,
            secret,
            echo: echo_subject(&membership.hub, &membership.name),
        }
    }

    pub(crate) fn of_hub(roster: &Roster, server: Server) -> io::Result<Self> {
        let (servers, certificate, credentials) = match server {
            Server::Supervised(listen) => (
                vec![fleet_os::net::on_this_machine(listen).to_string()],
                Some(server::certificate(roster)?.0),
                None,
            ),
            Server::External { urls, credentials } => {
                (urls, None, credentials.map(|path| read_credentials(&path)).transpose()?)
            }
        };
        let (secret, echo) = (roster.secret.clone(), format!("fleet.{}.echo", roster.hub).into());
        Ok(Self { servers, certificate, credentials, secret, echo })
    }

    /// Also gives the file of the certificate, which is read again for each connection.
    fn options(&self) -> io::Result<(ConnectOptions, Vec<ServerAddr>, Option<File>)> {
        let servers = self.servers.iter().map(|url| url.parse()).collect::<io::Result<Vec<ServerAddr>>>()?;
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let user =
            servers.iter().find_map(|url| Some((decoded(url.username()?), url.password().map(decoded))));
        let mut options = match (&self.credentials, user) {
            (Some(text), _) => with_credentials(text)?,
            (None, Some((user, Some(password)))) => ConnectOptions::with_user_and_password(user, password),
            (None, Some((token, None))) => ConnectOptions::with_token(token),
            (None, None) => {
                ConnectOptions::with_nkey(server::nkey(&self.secret)?.seed().map_err(io::Error::other)?)
            }
        };
        let mut file = None;
        if let Some(certificate) = &self.certificate {
            // In memory, so that no disk can hold up a reconnection.
            let file = file.insert(File::from(memfd_create("certificate", MFdFlags::MFD_CLOEXEC)?));
            file.write_all(certificate.as_bytes())?;
            let path = fleet_os::sys::path_of(file).ok_or(io::ErrorKind::Unsupported)?;
            options =
                options.add_root_certificates(path).tls_server_name(SERVER_NAME).ignore_discovered_servers();
        }
        Ok((options.name("fleet").connection_timeout(CONNECT_TIMEOUT), servers, file))
    }

    /// Connects once, to find out whether that works.
    pub async fn probe(&self) -> io::Result<Event> {
        let (options, servers, _certificate) = self.options()?;
        Ok(options
            .connect(servers)
            .await
            .map_or_else(|error| Event::of_error(&error.to_string()), |_| Event::Connected))
    }
}

pub fn read_credentials(path: &std::path::Path) -> io::Result<String> {
    let text = fleet_config::load_text(path).map_err(|error| io::Error::other(error.to_string()))?;
    let invalid =
        |_| io::Error::other(format!("{} is neither a NATS .creds file nor an nkey seed", path.display()));
    let text = text.trim().replace('\r', "") + "\n";
    with_credentials(&text).map(|_| text).map_err(invalid)
}

fn with_credentials(text: &str) -> io::Result<ConnectOptions> {
    match KeyPair::from_seed(text.trim()) {
        Ok(_) => Ok(ConnectOptions::with_nkey(text.trim().to_owned())),
        Err(_) => ConnectOptions::with_credentials(text),
    }
}

impl Event {
    fn of_error(text: &str) -> Self {
        match text.starts_with(&ConnectErrorKind::AuthorizationViolation.to_string()) {
            true => Self::Unauthorized,
            false => Self::Trouble(format!("{:.300}", fleet_text::printable(text))),
        }
    }

    fn of(event: async_nats::Event) -> Option<Self> {
        match event {
            async_nats::Event::Connected => Some(Self::Connected),
            async_nats::Event::Disconnected => Some(Self::Trouble("the connection was lost".to_owned())),
            async_nats::Event::ClientError(ClientError::Other(text)) => Some(Self::of_error(&text)),
            async_nats::Event::ServerError(error) => Some(Self::of_error(&error.to_string())),
            _ => None,
        }
    }
}

pub(crate) struct Connection {
    client: Client,
    _certificate: Option<File>,
    _watchdog: Task,
}

/// Dropping it ends the task.
pub(crate) struct Task(JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + 'static) -> Self {
        Self(spawn_local(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Connection {
    /// Returns at once. The events say when it is connected.
    pub async fn open(endpoint: &Endpoint) -> io::Result<(Self, mpsc::UnboundedReceiver<Event>)> {
        let ((options, servers, certificate), (sender, events)) =
            (endpoint.options()?, mpsc::unbounded_channel());
        let options = options
            .retry_on_initial_connect()
            .reconnect_delay_callback(|attempt| if attempt <= 1 { Duration::ZERO } else { RECONNECT_DELAY })
            .subscription_capacity(SUBSCRIPTION_CAPACITY)
            .client_capacity(COMMAND_CAPACITY)
            .event_callback(move |event| {
                Event::of(event).into_iter().for_each(|it| drop(sender.send(it)));
                std::future::ready(())
            });
        let client = options.connect(servers).await.map_err(io::Error::other)?;
        let watchdog = Task::spawn(reconnect_when_silent(client.clone(), endpoint.echo.clone()));
        Ok((Self { client, _certificate: certificate, _watchdog: watchdog }, events))
    }

    /// The most bytes that the server takes as one message.
    pub fn max_payload(&self) -> usize {
        self.client.max_payload()
    }

    pub fn check_max_payload(&self) -> Result<(), String> {
        match self.max_payload() {
            MIN_PAYLOAD.. => Ok(()),
            size => Err(format!("its max_payload is {size} bytes, and fleet needs {MIN_PAYLOAD} or more")),
        }
    }

    /// Never waits. The protocol makes up for a message that is dropped here.
    pub fn publish(&self, subject: &Subject, payload: Option<Bytes>) {
        if let Some(payload) = payload.filter(|_| self.client.connection_state() == State::Connected) {
            tokio::task::unconstrained(self.client.publish(subject.clone(), payload)).now_or_never();
        }
    }

    pub fn subscribe<E: 'static>(
        &self,
        subject: Subject,
        events: &mpsc::Sender<E>,
        event: impl Fn(Bytes) -> E + 'static,
    ) -> Task {
        let (client, events) = (self.client.clone(), events.clone());
        Task::spawn(async move {
            let Ok(mut messages) = client.subscribe(subject).await else { return };
            while let Some(message) = messages.next().await {
                let _ = events.send(event(message.payload)).await;
            }
        })
    }

    /// Gives the last messages a moment to leave.
    pub async fn close(&self) {
        let _ = tokio::time::timeout(Duration::from_millis(250), self.client.flush()).await;
    }
}

async fn reconnect_when_silent(client: Client, echo: Subject) {
    let Ok(mut echoes) = client.subscribe(echo.clone()).await else { return };
    let (mut heard, mut silent_checks) = (0, 0);
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        while let Some(Some(_)) = echoes.next().now_or_never() {}
        let count = client.statistics().in_messages.load(std::sync::atomic::Ordering::Relaxed);
        let is_silent =
            std::mem::replace(&mut heard, count) == count && client.connection_state() == State::Connected;
        silent_checks = if is_silent { silent_checks + 1 } else { 0 };
        if silent_checks >= MAX_SILENT_CHECKS {
            silent_checks = 0;
            let _ = client.force_reconnect().await;
        } else if is_silent {
            let _ = client.publish(echo.clone(), Bytes::new()).await;
        }
    }
}
