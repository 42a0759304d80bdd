//! Long messages, which the models leave out.

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::protocol::channel::WINDOW;
use crate::protocol::{Channel, Packet, Priority};

fn drain(channel: &mut Channel<usize>) -> Vec<Packet> {
    std::iter::from_fn(|| channel.poll_transmit()).collect()
}

#[test]
fn a_stop_and_a_short_reply_wait_for_one_window_of_a_photo_and_no_more() {
    let (mut sender, mut receiver) = (Channel::new(0), Channel::new(8 << 20));
    sender.send(vec![7; 5 << 20].into(), Priority::Normal, None);
    let ahead = drain(&mut sender);
    assert!(
        ahead.iter().flat_map(|packet| &packet.piece).map(|piece| piece.bytes.len()).sum::<usize>() <= WINDOW
    );
    sender.send("reply".into(), Priority::Normal, None);
    sender.send("stop".into(), Priority::Urgent, None);
    let mut deliver = |packets: Vec<Packet>, sender: &mut Channel<usize>| {
        let messages: Vec<Bytes> = packets.into_iter().filter_map(|packet| receiver.handle(packet)).collect();
        drain(&mut receiver).into_iter().for_each(|packet| drop(sender.handle(packet)));
        messages
    };
    assert_eq!(deliver([ahead, drain(&mut sender)].concat(), &mut sender), ["stop"]);
    assert_eq!(deliver(drain(&mut sender), &mut sender), ["reply"]);
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_message_arrives_once_and_whole_or_is_withdrawn(
        sizes in prop::collection::vec(prop_oneof![1..100usize, 8000..9000usize, 1..400_000usize], 1..8),
        seed: u64,
    ) {
        let (mut random, mut sender, mut receiver) = (fastrand::Rng::with_seed(seed), Channel::new(0), Channel::new(1 << 20));
        let messages: Vec<Bytes> = sizes.iter().zip(0..).map(|(size, byte)| vec![byte; *size].into()).collect();
        for (index, message) in messages.iter().enumerate() {
            sender.send(message.clone(), if message.len() < 50 { Priority::Urgent } else { Priority::Normal }, Some(index));
        }
        let (mut arrived, mut withdrawn) = (Vec::new(), Vec::new());
        for round in 0..2000 {
            if round == 2 {
                withdrawn = sender.withdraw(|index| index % 3 == 0);
            }
            sender.probe();
            let mut garble = |packets: Vec<Packet>| {
                let mut packets: Vec<_> = packets.into_iter().flat_map(|it| vec![it; [0, 1, 1, 1, 2][random.usize(..5)]]).collect();
                if random.usize(..4) == 0 {
                    random.shuffle(&mut packets);
                }
                packets
            };
            arrived.extend(garble(drain(&mut sender)).into_iter().filter_map(|packet| receiver.handle(packet)));
            garble(drain(&mut receiver)).into_iter().for_each(|packet| drop(sender.handle(packet)));
        }
        arrived.sort();
        let expected = messages.iter().enumerate().filter(|(index, _)| !withdrawn.contains(index));
        prop_assert!(arrived.iter().eq(expected.map(|(_, message)| message)));
    }
}
