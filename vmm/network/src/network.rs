//! The handle that runs a stack on the runtime.

use std::future::poll_fn;
use std::io;
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Poll;

use tokio::task::JoinHandle;
use tracing::Instrument;

use crate::dns::DnsServer;
use crate::egress::Egress;
use crate::failures::FailureLog;
use crate::link::Link;
use crate::policy::{Denial, DenialLog, Policy};
use crate::stack::Stack;

/// One VM's running network.
///
/// Dropping it resets every connection and closes its socket before returning, so a new `Network` on a
/// duplicate of that socket sees every later frame.
pub struct Network {
    /// Shared with the task only so that `drop` can take it away without waiting for the runtime.
    stack: Arc<Mutex<Option<Stack>>>,
    task: JoinHandle<()>,
    denials: DenialLog,
    failures: FailureLog,
}

impl Network {
    /// Serves the guest at the other end of `link`, which carries one Ethernet frame per datagram and is
    /// made non-blocking. DNS answers `guest_name`, the VM's host name, with 127.0.1.1.
    ///
    /// No buffer is allocated and no timer set until the guest sends something.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime that has I/O and time enabled.
    pub fn start(link: UnixDatagram, policy: Policy, guest_name: String) -> io::Result<Network> {
        let denials = DenialLog::new(guest_name.clone());
        let failures = FailureLog::new(guest_name.clone());
        let egress = Egress::new(policy, denials.clone(), failures.clone());
        let stack = Stack::new(Link::new(link)?, egress, DnsServer::new(&guest_name));
        let stack = Arc::new(Mutex::new(Some(stack)));
        let span = tracing::info_span!("network", guest = guest_name);
        let task = tokio::spawn(run(Arc::clone(&stack)).instrument(span));
        Ok(Network { stack, task, denials, failures })
    }

    /// Replaces the policy. Connections that it does not allow are reset, and the others go on.
    pub fn set_policy(&self, policy: Policy) {
        if let Some(stack) = &mut *self.stack.lock().unwrap_or_else(PoisonError::into_inner) {
            stack.set_policy(policy);
        }
    }

    /// The first 128 distinct denials, oldest first. Later calls return the same ones, then any new ones.
    pub fn denials(&self) -> Vec<Denial> {
        self.denials.all()
    }

    /// Why the latest few connections and lookups have failed that the policy allowed. Each is returned once.
    pub fn take_failures(&self) -> Vec<String> {
        self.failures.take()
    }
}

async fn run(stack: Arc<Mutex<Option<Stack>>>) {
    poll_fn(|context| {
        let mut stack = stack.lock().unwrap_or_else(PoisonError::into_inner);
        match stack.as_mut().map(|stack| stack.take_turn(context)) {
            Some(Ok(())) => return Poll::Pending,
            Some(Err(error)) => tracing::debug!(%error, "the link to the VM is closed"),
            None => {}
        }
        *stack = None;
        Poll::Ready(())
    })
    .await;
}

impl std::fmt::Debug for Network {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Network").field("denials", &self.denials).finish_non_exhaustive()
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.task.abort();
        *self.stack.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}
