//! The server over a made-up resolver, so that no name leaves the process.

use std::future::poll_fn;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use simple_dns::{CLASS, Name, Packet, Question, TYPE};

use super::*;
use crate::policy::{DenialLog, Level, Policy};

const MIRROR: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 5);

struct Fixture {
    server: DnsServer,
    egress: Egress,
    denials: DenialLog,
}

impl Fixture {
    fn new(policy: Policy) -> Self {
        let resolve = |name: &HostName| match name.as_str() {
            "missing.test" => Answer::Error(RCODE::NameError),
            "broken.test" => Answer::Error(RCODE::ServerFailure),
            long if long.len() == 253 => Answer::Addresses((0..100).map(Ipv4Addr::from_bits).collect()),
            _ => Answer::Addresses(vec![MIRROR]),
        };
        let denials = DenialLog::default();
        let server = DnsServer { resolve, ..DnsServer::new("vm") };
        Self { server, egress: Egress::new(policy, denials.clone(), Default::default()), denials }
    }

    async fn finish_lookups(&mut self) -> Vec<Reply> {
        let mut replies = Vec::new();
        poll_fn(|context| {
            replies.extend(self.server.poll_replies(context, &mut self.egress));
            if self.server.lookups.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        replies
    }

    async fn exchange(&mut self, message: &[u8]) -> Option<Vec<u8>> {
        let prompt = self.server.receive(1000, message, &self.egress);
        prompt.or(self.finish_lookups().await.pop()).map(|reply| reply.message)
    }

    async fn code(&mut self, message: &[u8]) -> RCODE {
        Packet::parse(&self.exchange(message).await.unwrap()).unwrap().rcode()
    }
}

fn query(name: &str) -> Vec<u8> {
    let mut packet = Packet::new_query(7);
    packet.questions.push(Question::new(Name::new_unchecked(name), TYPE::A.into(), CLASS::IN.into(), false));
    packet.build_bytes_vec().unwrap()
}

#[tokio::test]
async fn an_answer_is_remembered_for_the_policy() {
    let mut fixture = Fixture::new(Policy::default());
    assert_eq!(fixture.code(&query("Mirror.TEST")).await, RCODE::NoError);
    assert_eq!(fixture.egress.names_of(MIRROR), [&HostName::parse("mirror.test").unwrap()]);
}

#[tokio::test]
async fn a_missing_name_differs_from_a_failing_resolver() {
    let mut fixture = Fixture::new(Policy::default());
    assert_eq!(fixture.code(&query("missing.test")).await, RCODE::NameError);
    assert_eq!(fixture.code(&query("broken.test")).await, RCODE::ServerFailure);
}

#[tokio::test]
async fn an_address_asked_as_a_name_opens_nothing() {
    let mut fixture = Fixture::new(Policy::default());
    assert_eq!(fixture.code(&query("10.0.0.5")).await, RCODE::NameError);
    assert!(fixture.egress.names_of(MIRROR).is_empty());
}

#[tokio::test]
async fn a_name_outside_the_recipes_list_is_not_looked_up() {
    let listed = vec!["a.test:443".parse().unwrap()];
    let mut fixture = Fixture::new(Policy::default().narrowed(Level::Recipe, Some(listed)));
    assert_eq!(fixture.code(&query("b.test")).await, RCODE::NameError);
    assert!(fixture.egress.names_of(MIRROR).is_empty());
    for name in ["a.test", "localhost", "vm"] {
        assert_eq!(fixture.code(&query(name)).await, RCODE::NoError, "{name}");
    }
    assert_eq!(
        Vec::from_iter(fixture.denials.all().iter().map(ToString::to_string)),
        ["denied a lookup of b.test: the recipe does not list it; \
          to allow it, add \"b.test\" to `allow` under [network] in rewarm.toml"]
    );
}

#[tokio::test]
async fn the_largest_answer_fits_in_512_bytes() {
    let name = format!("{0}.{0}.{0}.{1}", "a".repeat(63), "b".repeat(61));
    let reply = Fixture::new(Policy::default()).exchange(&query(&name)).await.unwrap();
    assert!(reply.len() <= 512);
    assert_eq!(Packet::parse(&reply).unwrap().answers.len(), 15);
}

#[tokio::test]
async fn queries_beyond_the_limit_fail_and_the_rest_are_answered() {
    let mut fixture = Fixture::new(Policy::default());
    let mut send =
        |port: u16| fixture.server.receive(port, &query(&format!("n{}.test", port % 40)), &fixture.egress);
    assert!((0..256).all(|port| send(port).is_none()));
    assert_eq!(Packet::parse(&send(256).unwrap().message).unwrap().rcode(), RCODE::ServerFailure);
    assert_eq!(fixture.server.lookups.len(), 40);

    let mut ports = Vec::from_iter(fixture.finish_lookups().await.iter().map(|reply| reply.port));
    ports.sort_unstable();
    assert_eq!(ports, Vec::from_iter(0..256));
}

#[tokio::test]
async fn a_compression_loop_is_a_format_error() {
    for name in [&b"\xc0\x0c"[..], b"\x01a\xc0\x0c"] {
        let message = [&query("a")[..12], name, b"\0\x01\0\x01"].concat();
        assert_eq!(Fixture::new(Policy::default()).code(&message).await, RCODE::FormatError);
    }
}

#[tokio::test]
async fn damaged_queries_get_a_well_formed_reply_or_none() {
    let mut fixture = Fixture::new(Policy::default());
    let mut random = StdRng::seed_from_u64(1);
    let mut replies = 0;
    for _ in 0..5000 {
        let mut message = query("a.mirror.test");
        for _ in 0..random.random_range(1..6) {
            let index = random.random_range(2..message.len());
            message[index] = random.random();
        }
        message.truncate(random.random_range(0..100));
        if let Some(reply) = fixture.exchange(&message).await {
            assert_eq!(Packet::parse(&reply).unwrap().id(), 7, "{message:?}");
            replies += 1;
        }
    }
    assert!(replies > 1000);
}
