//! The gateway's DNS server.

#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod host;
mod message;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use rewarm_types::HostName;
use simple_dns::RCODE;
use tokio::task::JoinHandle;

use crate::egress::Egress;
use message::{Answer, Query};

pub(crate) const PORT: u16 = 53;
const GUEST_NAME_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 1, 1);
/// Each occupies one of the runtime's blocking threads, which all VMs share.
const MAX_RUNNING_LOOKUPS: usize = 8;
const MAX_WAITING_QUERIES: usize = 256;
/// How long a C library waits for an answer, unless it is told otherwise.
const GUEST_PATIENCE: Duration = Duration::from_secs(5);

/// A message for one of the guest's UDP ports.
pub(crate) struct Reply {
    pub(crate) port: u16,
    pub(crate) message: Vec<u8>,
}

pub(crate) struct DnsServer {
    guest_name: Option<HostName>,
    resolve: fn(&HostName) -> Answer,
    /// Oldest first, one per name.
    lookups: Vec<Lookup>,
}

struct Lookup {
    name: HostName,
    /// The queries that wait for it, each with the port that it came from.
    queries: Vec<(u16, Query)>,
    task: Option<JoinHandle<Answer>>,
    asked_at: Instant,
}

impl Lookup {
    fn failure(&self, answer: &Answer) -> Option<String> {
        let waited = self.asked_at.elapsed();
        match answer {
            Answer::Error(RCODE::NameError) => Some("the host's resolver knows no such name".to_owned()),
            Answer::Error(_) => Some("the host's resolver could not answer".to_owned()),
            _ if waited > GUEST_PATIENCE => Some(format!("the host's resolver took {} s", waited.as_secs())),
            _ => None,
        }
    }
}

impl DnsServer {
    pub(crate) fn new(guest_name: &str) -> Self {
        Self { guest_name: HostName::parse(guest_name), resolve: host::resolve, lookups: Vec::new() }
    }

    /// Takes a message from the guest's `port`. Returns the reply if it needs no lookup.
    pub(crate) fn receive(&mut self, port: u16, message: &[u8], egress: &Egress) -> Option<Reply> {
        let query = Query::parse(message)?;
        let answer = match query.name_to_resolve() {
            Err(answer) => answer,
            Ok(name) if self.guest_name.as_ref() == Some(&name) => {
                Answer::Addresses(vec![GUEST_NAME_ADDRESS])
            }
            Ok(name) if !egress.admit_lookup(&name) => Answer::Error(RCODE::NameError),
            Ok(name) if self.waiting_queries() >= MAX_WAITING_QUERIES => {
                let cause = format_args!("{MAX_WAITING_QUERIES} queries are waiting, the limit");
                egress.failures.record(format_args!("a lookup of {name}"), cause);
                Answer::Error(RCODE::ServerFailure)
            }
            Ok(name) => {
                match self.lookups.iter_mut().find(|lookup| lookup.name == name) {
                    Some(lookup) => lookup.queries.push((port, query)),
                    None => self.lookups.push(Lookup {
                        name,
                        queries: vec![(port, query)],
                        task: None,
                        asked_at: Instant::now(),
                    }),
                }
                return None;
            }
        };
        Some(Reply { port, message: query.reply(&answer)? })
    }

    /// Starts the lookups whose turn has come, and returns the replies of those that have finished.
    pub(crate) fn poll_replies(&mut self, context: &mut Context<'_>, egress: &mut Egress) -> Vec<Reply> {
        let mut replies = Vec::new();
        let mut index = 0;
        while index < self.lookups.len().min(MAX_RUNNING_LOOKUPS) {
            let lookup = &mut self.lookups[index];
            let task = lookup.task.get_or_insert_with(|| {
                let (resolve, name) = (self.resolve, lookup.name.clone());
                tokio::task::spawn_blocking(move || resolve(&name))
            });
            let Poll::Ready(result) = Pin::new(task).poll(context) else {
                index += 1;
                continue;
            };
            let lookup = self.lookups.remove(index);
            let answer = result.unwrap_or(Answer::Error(RCODE::ServerFailure));
            if let Some(cause) = lookup.failure(&answer) {
                egress.failures.record(format_args!("a lookup of {}", lookup.name), cause);
            }
            if let Answer::Addresses(addresses) = &answer {
                egress.remember_answer(&lookup.name, addresses);
            }
            for (port, query) in lookup.queries {
                replies.extend(query.reply(&answer).map(|message| Reply { port, message }));
            }
        }
        replies
    }

    fn waiting_queries(&self) -> usize {
        self.lookups.iter().map(|lookup| lookup.queries.len()).sum()
    }
}
