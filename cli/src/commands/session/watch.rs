//! Following a session's log, through the loss of a daemon too.

use std::io::{self, ErrorKind};

use anyhow::Result;
use rewarm_api::{
    Activity, ActivityKind, Caller, Code, Entry, Event, Incoming, MAX_PAGE_ITEMS, Page, Paging, SessionEvent,
    SessionId, TurnOutcome, Watch, routes,
};
use serde_json::value::RawValue;

use crate::daemon::Connection;

const MAX_LOST_DAEMONS: u32 = 5;

/// Where following ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Until {
    /// With the events that there are.
    Now,
    /// With the turn of the prompt at this position.
    TurnOf(u64),
    AtRest,
    Closed,
}

pub(super) trait Sink {
    /// `event` is `None` for a kind that only a newer daemon has.
    fn event(&mut self, json: Box<RawValue>, event: Option<SessionEvent>) -> io::Result<()>;

    /// Comes after each page of events.
    fn flush(&mut self) -> io::Result<()>;

    fn activity(&mut self, _: ActivityKind, _: Activity) -> io::Result<()> {
        Ok(())
    }
}

/// Returns how the turn that it waited for ended. A reader that has seen enough ends it too.
pub(super) async fn follow(
    connection: &Connection,
    caller: &Caller,
    id: SessionId,
    after: u64,
    until: Until,
    sink: &mut dyn Sink,
) -> Result<Option<TurnOutcome>> {
    let mut cursor = Cursor { after, until, sink };
    let followed = if until == Until::Now {
        cursor.read(connection, id).await
    } else {
        cursor.watch(connection, caller, id).await
    };
    match followed {
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
                && !matches!(until, Until::TurnOf(_)) =>
        {
            Ok(None)
        }
        followed => followed,
    }
}

struct Cursor<'a> {
    after: u64,
    until: Until,
    sink: &'a mut dyn Sink,
}

impl Cursor<'_> {
    async fn read(&mut self, connection: &Connection, id: SessionId) -> Result<Option<TurnOutcome>> {
        loop {
            let paging = Paging { limit: Some(MAX_PAGE_ITEMS), cursor: Some(self.after.to_string()) };
            let Page { items: page, .. } = connection.query(&routes::LIST_EVENTS.at(id), &paging).await?;
            if page.is_empty() {
                return Ok(None);
            }
            for event in page {
                self.after += 1;
                self.sink.event(event.0, None)?;
            }
            self.sink.flush()?;
        }
    }

    async fn watch(
        &mut self,
        connection: &Connection,
        caller: &Caller,
        id: SessionId,
    ) -> Result<Option<TurnOutcome>> {
        let route = routes::WATCH.at(id);
        let mut lost_daemons = 0;
        loop {
            let request = Watch {
                caller: caller.clone(),
                after: self.after,
                follow: self.until == Until::Closed,
                presence: false,
            };
            let (_writer, mut reader) =
                connection.call(async |client| client.stream(&route, &request).await).await?;
            loop {
                match reader.next().await {
                    Ok(Incoming::Event(Event::Logged(page))) => {
                        let outcome = self.take(page)?;
                        self.sink.flush()?;
                        if outcome.is_some() {
                            return Ok(outcome);
                        }
                    }
                    Ok(Incoming::Event(Event::Replying(piece))) => {
                        self.sink.activity(ActivityKind::Replying, piece)?
                    }
                    Ok(Incoming::Event(Event::Thinking(piece))) => {
                        self.sink.activity(ActivityKind::Thinking, piece)?
                    }
                    Ok(Incoming::Event(Event::Printing(piece))) => {
                        self.sink.activity(ActivityKind::Printing, piece)?
                    }
                    Ok(Incoming::Event(Event::Done(_))) => return Ok(None),
                    Ok(Incoming::Event(Event::Failed(failure))) => return Err(failure.into()),
                    Ok(_) => {}
                    // It was killed, and not shut down. The next one goes on with the turn.
                    Err(failure) if failure.code == Code::Interrupted && lost_daemons < MAX_LOST_DAEMONS => {
                        break;
                    }
                    Err(failure) => return Err(failure.into()),
                }
            }
            lost_daemons += 1;
        }
    }

    fn take(&mut self, page: Vec<Box<RawValue>>) -> io::Result<Option<TurnOutcome>> {
        for json in page {
            let event: Option<SessionEvent> = serde_json::from_str(json.get()).ok();
            let outcome = match event.as_ref().map(|event| &event.entry) {
                Some(&Entry::TurnEnded { prompt, outcome, .. }) if self.until == Until::TurnOf(prompt) => {
                    Some(outcome)
                }
                Some(&Entry::Withdrawn { prompt, .. }) if self.until == Until::TurnOf(prompt) => {
                    Some(TurnOutcome::Cancelled)
                }
                Some(&Entry::Steered { prompt, into }) if self.until == Until::TurnOf(prompt) => {
                    self.until = Until::TurnOf(into);
                    None
                }
                _ => None,
            };
            self.after += 1;
            self.sink.event(json, event)?;
            if outcome.is_some() {
                return Ok(outcome);
            }
        }
        Ok(None)
    }
}
