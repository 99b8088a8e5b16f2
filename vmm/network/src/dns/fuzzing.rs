//! Fuzzing DNS messages, with a made-up answer in place of a lookup.

use simple_dns::{Packet, PacketFlag};

use super::GUEST_NAME_ADDRESS;
use super::message::{Answer, MAX_ADDRESSES, Query};

/// Parses a guest's DNS message and builds the longest reply to it.
pub fn query(bytes: &[u8]) {
    let Some(query) = Query::parse(bytes) else { return };
    let (answer, records) = match query.name_to_resolve() {
        Ok(_) => (Answer::Addresses(vec![GUEST_NAME_ADDRESS; MAX_ADDRESSES + 1]), MAX_ADDRESSES),
        Err(answer) => (answer, 0),
    };
    let reply = query.reply(&answer).expect("every query gets a reply");
    assert!(reply.len() <= 512 && reply[..2] == bytes[..2]);
    let reply = Packet::parse(&reply).expect("the reply parses");
    assert!(reply.has_flags(PacketFlag::RESPONSE) && reply.answers.len() == records);
}
