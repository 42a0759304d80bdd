//! What travels between a hub and a host, as bytes.
//!
//! Each NATS message is sealed with a key that only the two share. So no other host can read or forge one, whatever
//! the server allows it.

use bytes::{Buf, BufMut, Bytes};
use fleet_config::Name;
use fleet_credentials::signer::Signer;
use fleet_ipc::command::Refusal;
use fleet_ipc::hosts::{Order, Report};
use fleet_os::time::Uptime;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

use crate::protocol::{Beat, Grant, Packet, Piece};

/// A heartbeat is JSON, so its first byte is `{`.
const DATA: u8 = 0;

#[derive(Debug, Serialize, Deserialize)]
pub struct HostHeartbeat {
    pub beat: Beat,
    /// The host's time of day. No decision depends on it.
    pub unix_ms: u64,
    /// The latest report with its number, until the hub has it.
    pub report: Option<(u64, Report)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HubHeartbeat {
    pub grant: Grant,
    /// The number of the last report that the hub has of the session in the grant.
    pub report: u64,
}

/// One NATS message. `H` is the sender's heartbeat.
#[derive(Debug)]
pub enum Frame<H> {
    Heartbeat(H),
    Data { channel: u64, sent: Uptime, packet: Packet },
}

impl<H: Serialize> Frame<H> {
    fn encode_into(&self, bytes: &mut Vec<u8>) {
        let (channel, sent, packet) = match self {
            Self::Heartbeat(heartbeat) => return drop(serde_json::to_writer(bytes, heartbeat)),
            Self::Data { channel, sent, packet } => (channel, sent, packet),
        };
        let piece = packet.piece.as_ref();
        let flags = [
            packet.wants_resend,
            packet.is_probe,
            piece.is_some(),
            piece.is_some_and(|piece| piece.is_first),
            piece.is_some_and(|piece| piece.is_last),
        ];
        bytes.reserve(64 + piece.map_or(0, |piece| piece.bytes.len()));
        bytes.put_u8(DATA);
        [*channel, sent.0, packet.number, packet.received]
            .into_iter()
            .for_each(|number| bytes.put_u64(number));
        bytes.put_u8(flags.into_iter().rev().fold(0, |bits, flag| bits << 1 | u8::from(flag)));
        bytes.put_u8(piece.map_or(0, |piece| piece.lane as u8));
        bytes.put_slice(piece.map_or(&[], |piece| &piece.bytes));
    }
}

impl<H: for<'a> Deserialize<'a>> Frame<H> {
    pub fn decode(mut bytes: Bytes) -> Option<Self> {
        if *bytes.first()? != DATA {
            return serde_json::from_slice(&bytes).ok().map(Self::Heartbeat);
        }
        bytes.advance(1);
        let mut next = || bytes.try_get_u64().ok();
        let (channel, sent, number, received) = (next()?, Uptime(next()?), next()?, next()?);
        let (bits, lane) = (bytes.try_get_u8().ok()?, bytes.try_get_u8().ok()?.into());
        let [wants_resend, is_probe, has_piece, is_first, is_last] =
            std::array::from_fn(|at| bits >> at & 1 == 1);
        let piece = has_piece.then_some(Piece { lane, is_first, is_last, bytes });
        Some(Self::Data { channel, sent, packet: Packet { number, received, wants_resend, is_probe, piece } })
    }
}

#[derive(Clone, Copy)]
pub enum Direction {
    ToHub,
    ToHost,
}

impl Direction {
    pub fn as_str(self) -> &'static str {
        ["up", "down"][self as usize]
    }
}

/// The key for one direction between a hub and one host.
pub struct Seal(LessSafeKey);

impl Seal {
    pub fn new(secret: &Signer, direction: Direction) -> Self {
        let key = UnboundKey::new(&CHACHA20_POLY1305, &secret.derive(direction.as_str()));
        Self(LessSafeKey::new(key.expect("the cipher takes a key of 32 bytes")))
    }

    pub fn close(&self, frame: &Frame<impl Serialize>) -> Option<Bytes> {
        let (mut nonce, mut bytes) = ([0; NONCE_LEN], Vec::new());
        SystemRandom::new().fill(&mut nonce).ok()?;
        frame.encode_into(&mut bytes);
        self.0
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes)
            .ok()?;
        bytes.extend(nonce);
        Some(bytes.into())
    }

    pub fn open<H: for<'a> Deserialize<'a>>(&self, sealed: &[u8]) -> Option<Frame<H>> {
        let (sealed, nonce) = sealed.split_last_chunk()?;
        let mut bytes = sealed.to_vec();
        let length =
            self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut bytes).ok()?.len();
        bytes.truncate(length);
        Frame::decode(bytes.into())
    }
}

/// One message of a session's channel. It travels as a line of JSON, and any body follows that.
///
/// A *stream* carries MCP between the hub's proxy and the host's, for one robot. Times are on the host's clock.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Open {
        stream: u64,
        robot: Name,
    },
    Close {
        stream: u64,
    },
    /// The body is a line for the host's proxy. If it is an action, it must not pass the gate after `expires`.
    Request {
        stream: u64,
        asked: Uptime,
        expires: Uptime,
    },
    /// The body is a line for the hub's proxy.
    Reply {
        stream: u64,
    },
    Ask {
        id: u64,
        order: Order,
        expires: Uptime,
    },
    FlushLogs {
        id: u64,
    },
    Answer {
        id: u64,
        answer: Result<String, Refusal>,
    },
    /// The body is a JSON object, with the new lines of each robot's log.
    Logs,
    LogsTaken,
    /// Why some of the host's robots are not taken.
    Refusals(Vec<String>),
}

impl Message {
    pub fn encode(&self, body: &[u8]) -> Bytes {
        let mut bytes = Vec::with_capacity(96 + body.len());
        let _ = serde_json::to_writer(&mut bytes, self);
        bytes.push(b'\n');
        bytes.extend_from_slice(body);
        bytes.into()
    }

    pub fn decode(bytes: &Bytes) -> Option<(Self, Bytes)> {
        const MAX_HEADER: usize = 64 << 10;
        let end = bytes.iter().take(MAX_HEADER).position(|byte| *byte == b'\n')?;
        Some((serde_json::from_slice(&bytes[..end]).ok()?, bytes.slice(end + 1..)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_other_end_opens_a_frame_and_only_whole() {
        let (secret, other) = (Signer::random().unwrap(), Signer::random().unwrap());
        let piece = Some(Piece { lane: 2, is_first: false, is_last: true, bytes: "photo".into() });
        let packet = Packet { number: 3, received: 4, wants_resend: true, is_probe: false, piece };
        let seal = Seal::new(&secret, Direction::ToHub);
        let sealed =
            seal.close(&Frame::<()>::Data { channel: 1, sent: Uptime(2), packet: packet.clone() }).unwrap();
        assert!(
            matches!(seal.open::<()>(&sealed), Some(Frame::Data { channel: 1, sent: Uptime(2), packet: it }) if it == packet)
        );
        assert!(!sealed.windows(5).any(|window| window == b"photo"));
        assert!((0..sealed.len()).all(|end| seal.open::<()>(&sealed[..end]).is_none()));
        for wrong in [Seal::new(&other, Direction::ToHub), Seal::new(&secret, Direction::ToHost)] {
            assert!(wrong.open::<()>(&sealed).is_none());
        }
    }
}
