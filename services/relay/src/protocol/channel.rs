//! The messages of one session, each delivered once and whole.
//!
//! They are cut into pieces, and only a few pieces are on their way at a time. So no queue in the network grows, and
//! a stop or a heartbeat waits for at most [`WINDOW`] bytes, however large the photo before it.

use std::collections::VecDeque;

use bytes::Bytes;

/// The most bytes that are sent and not yet acknowledged. They take 26 ms at 10 Mbit/s.
pub const WINDOW: usize = 32 << 10;
/// Urgent messages pass the window, up to this much.
const URGENT_WINDOW: usize = 1 << 20;
const PIECE: usize = 8 << 10;
/// What a piece counts beyond its bytes, so that the window also bounds how many there are.
const OVERHEAD: usize = 256;
/// After the lane of urgent messages, one lane for each of these sizes and one for the rest. The lanes take turns,
/// so that a short message does not wait for a long one.
const LANE_SIZES: [usize; 2] = [PIECE, 256 << 10];
pub const LANES: usize = 4;
/// A lane that holds this much takes no more.
const MAX_QUEUED: usize = 32 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Priority {
    /// It goes ahead of every normal message that has not been sent, and keeps its order among urgent ones.
    Urgent,
    Normal,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Packet {
    /// The number of the piece, or without one the number of pieces sent.
    pub number: u64,
    /// How many pieces the packet's sender has received.
    pub received: u64,
    /// The sender has missed a piece, and wants all from `received` again.
    pub wants_resend: bool,
    /// The sender wants to hear what has been received.
    pub is_probe: bool,
    pub piece: Option<Piece>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Piece {
    pub lane: usize,
    pub is_first: bool,
    pub is_last: bool,
    pub bytes: Bytes,
}

impl Piece {
    fn cost(&self) -> usize {
        self.bytes.len() + OVERHEAD
    }
}

/// A message that is not wholly sent. Its tag lets it be found and withdrawn.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Queued<T> {
    tag: Option<T>,
    rest: Bytes,
    has_begun: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Channel<T> {
    lanes: [VecDeque<Queued<T>>; LANES],
    queued_bytes: [usize; LANES],
    last_lane: usize,
    /// The pieces from number `acknowledged` on. The first `transmitted` of them are on their way.
    unacknowledged: VecDeque<Piece>,
    acknowledged: u64,
    transmitted: usize,
    in_flight: usize,
    wants_probe: bool,

    received: u64,
    /// The cost of the pieces that were received since the peer was last told.
    untold: usize,
    wants_resend: bool,
    has_asked_for_resend: bool,
    partial: [Vec<u8>; LANES],
    max_message: usize,
}

impl<T> Channel<T> {
    /// A received message is cut off after `max_message` bytes.
    pub fn new(max_message: usize) -> Self {
        Self {
            lanes: Default::default(),
            queued_bytes: [0; LANES],
            last_lane: 0,
            unacknowledged: VecDeque::new(),
            acknowledged: 0,
            transmitted: 0,
            in_flight: 0,
            wants_probe: false,
            received: 0,
            untold: 0,
            wants_resend: false,
            has_asked_for_resend: false,
            partial: Default::default(),
            max_message,
        }
    }

    /// Returns false, and sends nothing, if too much is waiting already.
    pub fn send(&mut self, message: Bytes, priority: Priority, tag: Option<T>) -> bool {
        let lane = match priority {
            Priority::Urgent => 0,
            Priority::Normal => 1 + LANE_SIZES.iter().filter(|size| message.len() > **size).count(),
        };
        let has_room = self.queued_bytes[lane] < MAX_QUEUED;
        if has_room {
            self.queued_bytes[lane] += message.len();
            self.lanes[lane].push_back(Queued { tag, rest: message, has_begun: false });
        }
        has_room
    }

    /// Takes back the matching messages whose last piece has not been sent. They will never be delivered.
    pub fn withdraw(&mut self, matches: impl Fn(&T) -> bool) -> Vec<T> {
        let mut withdrawn = Vec::new();
        for (lane, bytes) in self.lanes.iter_mut().zip(&mut self.queued_bytes) {
            lane.retain_mut(|queued| {
                let Some(tag) = queued.tag.take_if(|tag| matches(tag)) else { return true };
                *bytes -= queued.rest.len();
                withdrawn.push(tag);
                false
            });
        }
        withdrawn
    }

    /// The unsent bytes of the matching messages.
    pub fn backlog(&self, matches: impl Fn(&T) -> bool) -> usize {
        let queued = self.lanes.iter().flatten().filter(|queued| queued.tag.as_ref().is_some_and(&matches));
        queued.map(|queued| queued.rest.len()).sum()
    }

    /// To be called with each heartbeat. It is how the loss of the last piece is noticed, so no timer resends.
    pub fn probe(&mut self) {
        self.wants_probe = !self.unacknowledged.is_empty();
    }

    /// Gives the message that this packet completes, if any.
    pub fn handle(&mut self, packet: Packet) -> Option<Bytes> {
        while self.acknowledged < packet.received
            && let Some(piece) = self.unacknowledged.pop_front()
        {
            (self.acknowledged, self.in_flight) = (self.acknowledged + 1, self.in_flight - piece.cost());
            self.transmitted = self.transmitted.saturating_sub(1);
        }
        if packet.wants_resend && packet.received == self.acknowledged {
            self.transmitted = 0;
        }
        if packet.is_probe {
            (self.untold, self.has_asked_for_resend) = (PIECE, false);
        }
        if packet.number > self.received && !std::mem::replace(&mut self.has_asked_for_resend, true) {
            self.wants_resend = true;
        }
        let piece = packet.piece.filter(|_| packet.number == self.received)?;
        (self.received, self.untold) = (self.received + 1, self.untold + piece.cost());
        self.has_asked_for_resend = false;
        self.assemble(piece)
    }

    fn assemble(&mut self, Piece { lane, is_first, is_last, bytes }: Piece) -> Option<Bytes> {
        let partial = self.partial.get_mut(lane)?;
        if is_first {
            *partial = Vec::new();
        }
        if is_first && is_last {
            return Some(bytes);
        }
        // Only the last lane has messages that may be as long as the limit.
        let limit = if lane == LANES - 1 { self.max_message } else { LANE_SIZES[1] };
        partial.extend_from_slice(&bytes[..bytes.len().min(limit.saturating_sub(partial.len()))]);
        is_last.then(|| std::mem::take(partial).into())
    }

    /// The next packet to send, until there is none.
    pub fn poll_transmit(&mut self) -> Option<Packet> {
        if self.transmitted == self.unacknowledged.len()
            && let Some(piece) = self.next_piece()
        {
            self.in_flight += piece.cost();
            self.unacknowledged.push_back(piece);
        }
        let (number, piece) =
            (self.acknowledged + self.transmitted as u64, self.unacknowledged.get(self.transmitted).cloned());
        if piece.is_none() && !self.wants_probe && !self.wants_resend && self.untold < PIECE {
            return None;
        }
        (self.transmitted, self.untold) = (self.transmitted + usize::from(piece.is_some()), 0);
        let is_probe = piece.is_none() && std::mem::take(&mut self.wants_probe);
        let wants_resend = std::mem::take(&mut self.wants_resend);
        Some(Packet { number, received: self.received, wants_resend, is_probe, piece })
    }

    fn next_piece(&mut self) -> Option<Piece> {
        let urgent = (self.in_flight < URGENT_WINDOW).then_some(0);
        let in_turn = (0..LANES - 1).map(|step| 1 + (self.last_lane + step) % (LANES - 1));
        let mut lanes = urgent.into_iter().chain(in_turn.filter(|_| self.in_flight < WINDOW));
        let lane = lanes.find(|lane| !self.lanes[*lane].is_empty())?;
        let queued = self.lanes[lane].front_mut()?;
        let bytes = queued.rest.split_to(queued.rest.len().min(PIECE));
        let (is_first, is_last) = (!std::mem::replace(&mut queued.has_begun, true), queued.rest.is_empty());
        if is_last {
            self.lanes[lane].pop_front();
        }
        self.queued_bytes[lane] -= bytes.len();
        self.last_lane = if lane == 0 { self.last_lane } else { lane };
        Some(Piece { lane, is_first, is_last, bytes })
    }
}
