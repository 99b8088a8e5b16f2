//! The one task that works through a session's queue, and getting it going again after a restart.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rewarm_records::Unit;
use rewarm_types::SessionId;
use rewarm_types::session::{Entry, SessionInfo};

use crate::log::{Log, State};
use crate::turn::{self, Ticket};
use crate::{Environment, Error, Result, Sessions};

const OUTAGE_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Session {
    pub(crate) log: Arc<Log>,
    /// Held for a turn, and by whoever else replaces the VM.
    pub(crate) exclusive: Arc<tokio::sync::Mutex<()>>,
    /// Held from the decision to retry a turn until its prompt is queued, so that two people cause one turn.
    pub(crate) retrying: tokio::sync::Mutex<()>,
    control: Mutex<Control>,
}

#[derive(Default)]
struct Control {
    is_driven: bool,
    /// By the prompt's position. One from before a restart has none until someone brings its key.
    tickets: HashMap<u64, Ticket>,
}

impl Session {
    pub(crate) fn new(log: Arc<Log>) -> Arc<Self> {
        Arc::new(Self {
            log,
            exclusive: Arc::default(),
            retrying: Default::default(),
            control: Mutex::default(),
        })
    }

    fn control(&self) -> MutexGuard<'_, Control> {
        self.control.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The driver must end if there is none.
    fn next_turn(&self) -> Option<(u64, Ticket)> {
        let mut control = self.control();
        let pending = self.log.state().pending.clone();
        control.tickets.retain(|prompt, _| pending.contains(prompt));
        let next = pending.front().and_then(|prompt| Some((*prompt, control.tickets.get(prompt)?.clone())));
        control.is_driven = next.is_some();
        next
    }
}

impl Sessions {
    pub(crate) fn admit(self: &Arc<Self>, session: &Arc<Session>, prompt: u64, ticket: Ticket) {
        session.control().tickets.entry(prompt).or_insert(ticket);
        self.drive(session);
    }

    pub(crate) fn drive(self: &Arc<Self>, session: &Arc<Session>) {
        if std::mem::replace(&mut session.control().is_driven, true) {
            return;
        }
        let sessions = Arc::clone(self);
        let session = Arc::clone(session);
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(async move {
            let ending = async {
                match session.log.claim.get() {
                    Some(claim) => claim.ending().await,
                    None => std::future::pending().await,
                }
            };
            let mut ending = std::pin::pin!(ending);
            loop {
                let _exclusive = session.exclusive.lock().await;
                let Some((prompt, ticket)) = session.next_turn() else { return };
                let ran = tokio::select! {
                    biased;
                    // The turn is left as a crash would leave it, for another host.
                    () = &mut ending => return session.control().is_driven = false,
                    ran = sessions.run_turn(&session.log, prompt, ticket) => ran,
                };
                // Only a log that cannot be written gets here. The turn goes on when someone next asks.
                if let Err(error) = ran
                    && !matches!(error, Error::Closed(_) | Error::NotQueued { .. })
                {
                    tracing::warn!("{} is held up: {error}", session.log.id);
                    session.control().tickets.remove(&prompt);
                }
            }
        }));
    }

    /// An outage of the database or a full disk interrupts a turn as a crash does. This then waits it out, and leaves
    /// the prompt in the queue.
    async fn run_turn(self: &Arc<Self>, log: &Arc<Log>, prompt: u64, ticket: Ticket) -> Result<()> {
        let host = self.runtime.host();
        let report = log.reporter();
        let attempt = async {
            let mut ran = turn::run(self, log, prompt, ticket.clone()).await;
            while let Some(error) = ran.as_ref().err().filter(|error| self.is_held_up_by(error)) {
                tracing::warn!("{} waits: {error}", log.id);
                tokio::time::sleep(OUTAGE_PAUSE).await;
                ticket.cancel.run_until_cancelled(host.wait_for_room()).await;
                self.records().answers().await;
                ran = log.settle().await.map(drop);
            }
            ran
        };
        host.telling_of_room(|text| report.note(text), attempt).await
    }

    /// Whether a turn should wait and go on, and not fail with `error`. On a full disk, any failure may be due to that.
    pub(crate) fn is_held_up_by(&self, error: &Error) -> bool {
        let is_called_off = matches!(error, Error::Closed(_) | Error::NotQueued { .. });
        error.holds_up_a_turn() || (self.runtime.host().is_full() && !is_called_off)
    }

    /// The [context](Environment::context) of a session's latest prompt.
    pub async fn context(&self, id: SessionId) -> Result<String> {
        self.records().session_context(id).await?.ok_or(Error::Unknown(id))
    }

    /// The sessions that an earlier daemon on this host left in the middle of a turn.
    pub async fn interrupted(&self) -> Result<Vec<SessionId>> {
        let is_here = |root| self.runtime.fleet().held(&Unit::Session(root)).is_some();
        let working = self.records().working_sessions().await?;
        Ok(working.into_iter().filter_map(|(id, root)| is_here(root).then_some(id)).collect())
    }

    /// Lets an interrupted session go on, if `environment` has the key for its model's server. Otherwise the log says
    /// what it waits for.
    pub async fn go_on(self: &Arc<Self>, id: SessionId, environment: Environment) -> Result<()> {
        let session = self.session(id).await?;
        if let Some(wanted) = self.offer(&session, &Arc::new(environment)).await? {
            let text = format!(
                "The daemon was restarted, and has no key for {wanted}. The turn goes on once \
                 `rewarm session watch {id}` is run with that key set."
            );
            let is_said = {
                let state = session.log.state();
                matches!(&state.event(state.len()).entry, Entry::Note { text: last, .. } if *last == text)
            };
            if !is_said {
                session.log.note(text).await?;
            }
        }
        Ok(())
    }

    /// Gives `environment` to each prompt that has none and can use it. Returns the model that the next still lacks.
    pub(crate) async fn offer(
        self: &Arc<Self>,
        session: &Arc<Session>,
        environment: &Arc<Environment>,
    ) -> Result<Option<String>> {
        let (pending, origin) = {
            let state = session.log.state();
            (state.pending.clone(), state.origin().clone())
        };
        let mut wanted = None;
        for prompt in pending.into_iter().filter(|prompt| !session.control().tickets.contains_key(prompt)) {
            let asked = session.log.state().prompt(prompt).clone();
            let mut model = None;
            if let Some((name, server)) = asked.model.clone().zip(asked.server.clone()) {
                model = self
                    .model(&name, environment, &session.log)
                    .await
                    .ok()
                    .filter(|model| model.origin() == server);
                if model.is_none() {
                    wanted = wanted.or(Some(format!("{name} at {server}")));
                    continue;
                }
            }
            self.conceal(&session.log, &origin, environment).await?;
            self.admit(
                session,
                prompt,
                Ticket::new(Arc::new(environment.for_prompt(&asked, &origin)), model),
            );
        }
        Ok(wanted)
    }

    /// Ends the turn that is under way, with all its commands and children. The prompts after it stay in the queue.
    pub async fn cancel(self: &Arc<Self>, id: SessionId) -> Result<SessionInfo> {
        let session = self.session(id).await?;
        let first = session.log.state().pending.front().copied();
        if let Some(prompt) = first {
            let has_ended = |state: &State| !state.pending.contains(&prompt);
            let ticket = session.control().tickets.get(&prompt).cloned();
            ticket.inspect(|ticket| ticket.cancel.cancel());
            tokio::select! {
                () = session.log.wait_until(has_ended) => {}
                // No driver has the turn: it has not begun, or waits for a key.
                _exclusive = session.exclusive.lock() => {
                    if !has_ended(&session.log.state()) {
                        turn::abandon(self, &session.log, prompt).await?;
                    }
                    self.drive(&session);
                }
            }
        }
        Ok(session.log.state().info(id))
    }
}
