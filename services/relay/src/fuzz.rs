//! The entry of `scripts/fuzz relay`: what a host or a hub that has the right key may send.

use bytes::Bytes;

use crate::protocol::{Channel, Priority};
use crate::wire::{Frame, HostHeartbeat, HubHeartbeat, Message};

/// A form feed ends each frame.
pub fn frames(bytes: &[u8]) {
    let mut channel = Channel::<()>::new(4096);
    channel.send(vec![0; 20_000].into(), Priority::Normal, None);
    for frame in bytes.split(|byte| *byte == b'\x0c').map(Bytes::copy_from_slice) {
        let _ = (Message::decode(&frame), Frame::<HubHeartbeat>::decode(frame.clone()));
        if let Some(Frame::Data { packet, .. }) = Frame::<HostHeartbeat>::decode(frame) {
            channel.handle(packet).as_ref().and_then(Message::decode);
            while channel.poll_transmit().is_some() {}
        }
    }
}
