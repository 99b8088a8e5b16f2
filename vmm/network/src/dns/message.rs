//! Queries and their answers on the wire.

use std::net::Ipv4Addr;

use rewarm_types::HostName;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QCLASS, QTYPE, Question, RCODE, ResourceRecord, TYPE};

const HEADER_BYTES: usize = 12;
const MAX_MESSAGE_BYTES: usize = 512;
/// As many as fit in a message beside the longest name, so that no answer is ever truncated.
pub(super) const MAX_ADDRESSES: usize = 15;
/// Short, because a snapshot freezes the guest's caches.
const TIME_TO_LIVE_SECONDS: u32 = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    /// Empty when the name has no record of the type asked for.
    Addresses(Vec<Ipv4Addr>),
    Error(RCODE),
}

pub(super) struct Query {
    id: u16,
    wants_recursion: bool,
    /// The question, or why the query cannot be served.
    question: Result<Question<'static>, RCODE>,
}

impl Query {
    /// Returns `None` for a message that is not a query at all.
    pub(super) fn parse(message: &[u8]) -> Option<Self> {
        // Only the question matters. With the counts of the other sections zeroed, and the question's too
        // when reading the header, the parser never looks at the records that a guest supplies.
        let mut message = message[..message.len().min(MAX_MESSAGE_BYTES)].to_vec();
        message.get_mut(6..HEADER_BYTES)?.fill(0);
        let mut header = [0; HEADER_BYTES];
        header[..4].copy_from_slice(&message[..4]);
        let header = Packet::parse(&header).ok().filter(|header| !header.has_flags(PacketFlag::RESPONSE))?;

        let question = if header.opcode() == OPCODE::StandardQuery {
            let questions = Packet::parse(&message).map(|packet| packet.questions).unwrap_or_default();
            <[_; 1]>::try_from(questions).map(|[only]| only.into_owned()).map_err(|_| RCODE::FormatError)
        } else {
            Err(RCODE::NotImplemented)
        };
        Some(Self {
            id: header.id(),
            wants_recursion: header.has_flags(PacketFlag::RECURSION_DESIRED),
            question,
        })
    }

    /// The name whose IPv4 addresses are wanted, or else the answer.
    pub(super) fn name_to_resolve(&self) -> Result<HostName, Answer> {
        let question = self.question.as_ref().map_err(|code| Answer::Error(*code))?;
        if question.qtype != QTYPE::TYPE(TYPE::A) || question.qclass != QCLASS::CLASS(CLASS::IN) {
            return Err(Answer::Addresses(Vec::new()));
        }
        let labels: Option<Vec<&str>> = (question.qname.as_bytes())
            .map(|label| str::from_utf8(label).ok().filter(|label| !label.contains('.')))
            .collect();
        labels.and_then(|labels| HostName::parse(&labels.join("."))).ok_or(Answer::Error(RCODE::NameError))
    }

    pub(super) fn reply(&self, answer: &Answer) -> Option<Vec<u8>> {
        let mut reply = Packet::new_reply(self.id);
        reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
        if self.wants_recursion {
            reply.set_flags(PacketFlag::RECURSION_DESIRED);
        }
        reply.questions.extend(self.question.clone());
        match (answer, &self.question) {
            (Answer::Addresses(addresses), Ok(question)) => {
                reply.answers.extend(addresses.iter().take(MAX_ADDRESSES).map(|&address| {
                    let data = RData::A(address.into());
                    ResourceRecord::new(question.qname.clone(), CLASS::IN, TIME_TO_LIVE_SECONDS, data)
                }));
            }
            (Answer::Error(code), _) | (_, Err(code)) => *reply.rcode_mut() = *code,
        }
        reply.build_bytes_vec_compressed().ok()
    }
}
