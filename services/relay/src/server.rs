//! The `nats-server` that a hub runs: its certificate, its users and its configuration.
//!
//! All of it follows from the roster, so the files in `nats/` can be made again at any time.

use std::convert::Infallible;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use fleet_credentials::hosts::{Host, Roster};
use fleet_credentials::signer::Signer;
use fleet_state::StateDir;
use nkeys::{KeyPair, KeyPairType};
use rcgen::{CertificateParams, PKCS_ED25519};
use serde_json::{Value, json};

use crate::nats::{echo_subject, subject};
use crate::wire::Direction;

/// The name in the certificate. A host trusts that one certificate, at whatever address it finds the hub.
pub(crate) const SERVER_NAME: &str = "fleet-hub";
/// What PKCS #8 puts before the 32 bytes of an Ed25519 key.
const PKCS8_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

/// The hub's certificate and its key, as PEM. They are the same each time.
pub fn certificate(roster: &Roster) -> io::Result<(String, String)> {
    let make = || {
        let der = [&PKCS8_PREFIX[..], &roster.secret.derive("certificate")].concat();
        let key = rcgen::KeyPair::from_pkcs8_der_and_sign_algo(&der.into(), &PKCS_ED25519)?;
        let mut params = CertificateParams::new([SERVER_NAME.to_owned()])?;
        params.distinguished_name.push(rcgen::DnType::CommonName, "fleet");
        // A small computer with no clock of its own may start in 1970.
        params.not_before = rcgen::date_time_ymd(1970, 1, 1);
        Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
    };
    make().map_err(|error: rcgen::Error| io::Error::other(error))
}

pub(crate) fn nkey(secret: &Signer) -> io::Result<KeyPair> {
    KeyPair::new_from_raw(KeyPairType::User, secret.derive("nkey")).map_err(io::Error::other)
}

/// A host's entry among a NATS server's `users`. It may use its own subjects and no others.
pub fn host_user(roster: &Roster, host: &Host) -> io::Result<Value> {
    let own = |direction| {
        [subject(&roster.hub, &host.name, direction), echo_subject(&roster.hub, &host.name)]
            .map(|it| it.to_string())
    };
    let permissions = json!({"publish": own(Direction::ToHub), "subscribe": own(Direction::ToHost)});
    Ok(json!({"nkey": nkey(&host.secret)?.public_key(), "permissions": permissions}))
}

pub fn hub_user(roster: &Roster) -> io::Result<Value> {
    let all = [format!("fleet.{}.>", roster.hub)];
    Ok(json!({"nkey": nkey(&roster.secret)?.public_key(), "permissions": {"publish": all, "subscribe": all}}))
}

/// Writes the server's users, which it reads again on SIGHUP. The caller holds the roster's lock.
pub fn write_users(state: &StateDir, roster: &Roster) -> io::Result<()> {
    let hosts = roster.hosts.iter().map(|host| host_user(roster, host));
    let users = [hub_user(roster)].into_iter().chain(hosts).map(|user| Ok(format!("{}\n", user?)));
    let users: String = users.collect::<io::Result<_>>()?;
    write(state, "users.conf", &format!("authorization {{timeout: 5, users: [\n{users}]}}\n"))
}

fn folder(state: &StateDir) -> PathBuf {
    state.path().join("nats")
}

fn write(state: &StateDir, name: &str, text: &str) -> io::Result<()> {
    std::fs::create_dir_all(folder(state))?;
    fleet_os::file::replace(&folder(state).join(name), text.as_bytes(), 0o600, false)
}

/// Writes the configuration, and replaces this process with `nats-server`.
pub fn exec(state: &StateDir, listen: SocketAddr) -> io::Result<Infallible> {
    let program = fleet_config::locate_nats_server().map_err(io::Error::other)?;
    TcpListener::bind(listen).map_err(|error| {
        io::Error::other(format!(
            "cannot listen for hosts on {listen}: {error}; change hosts.listen, or stop what has the port (Debian's \
             package starts a server of its own, which `sudo systemctl disable --now nats-server` ends)"
        ))
    })?;
    let (roster, lock) = Roster::lock(state).map_err(io::Error::other)?;
    write_users(state, &roster)?;
    drop(lock);
    let (certificate, key) = certificate(&roster)?;
    write(state, "certificate.pem", &certificate)?;
    write(state, "key.pem", &key)?;
    let configuration = format!(
        r#"listen: "{listen}"
tls {{cert_file: "certificate.pem", key_file: "key.pem", timeout: 5}}
ping_interval: "10s"
max_pending: 8MB
max_subscriptions: 2048
logtime: false
include "users.conf"
"#
    );
    write(state, "nats.conf", &configuration)?;
    Err(Command::new(program)
        .arg("--config")
        .arg(folder(state).join("nats.conf"))
        .current_dir(folder(state))
        .exec())
}
