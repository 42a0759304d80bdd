//! A photo: the next key frame of the video stream, since the text SDK has no command for one.

use std::time::Duration;

use fleet_kit::Failure;
use tokio::net::UdpSocket;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Drone;
use crate::net::{drain, receive_from};
use crate::protocol::{Command, Reply};
use crate::video::{KeyFrames, to_jpeg};

/// A stream that is already on delivers a datagram within this time.
const STREAM_CHECK: Duration = Duration::from_millis(500);
/// Generous, since key frames can be seconds apart and one lost datagram spoils a frame.
const PHOTO_TIMEOUT: Duration = Duration::from_secs(15);

impl Drone {
    /// Takes a photo. The stream stays on, so that later photos need no command and work during a move.
    pub(crate) async fn photo(&self) -> Result<Vec<u8>, Failure> {
        // Only the drone's driver receives its state, so no other process goes on to take the video port.
        self.reading().await?;
        let stream_port = self.video.lock().await;
        let port = stream_port.port();
        let socket = stream_port.open().map_err(|error| {
            Failure::not_sent(format!(
                "cannot listen for video on UDP port {port}: {error}; close the program that uses it"
            ))
        })?;
        drain(&socket);
        if timeout(STREAM_CHECK, socket.peek_sender()).await.is_err() {
            match self.send_with_retries(Command::StartVideo).await? {
                Reply::Done => {}
                refusal => return Err(self.refusal(Command::StartVideo, &refusal)),
            }
        }
        let picture = timeout(PHOTO_TIMEOUT, self.next_picture(&socket)).await;
        if !self.keeps_video_on {
            self.send_with_retries(Command::StopVideo).await?;
        }
        picture.map_err(|_| {
            Failure::unknown(format!(
                "no whole picture came; {}. Let UDP port {port} through the firewall and move closer; with SDK \
                 2.0 a drone that has joined a router sends no video",
                self.state_summary()
            ))
        })
    }

    async fn next_picture(&self, socket: &UdpSocket) -> Vec<u8> {
        let mut key_frames = KeyFrames::default();
        loop {
            let (datagram, sender) = receive_from(socket).await;
            if sender.ip() == self.link.address().ip()
                && let Some(frame) = key_frames.push(&datagram)
                && let Ok(Some(jpeg)) = spawn_blocking(move || to_jpeg(&frame)).await
            {
                return jpeg;
            }
        }
    }
}
