//! A session between its turns: going back, branching off, showing its changes, and ending it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rewarm_agent_runtime::{Error as RuntimeError, to_the_end, unix_ms};
use rewarm_imagebuilder::{Reporter, Target};
use rewarm_machine::{SnapshotId, VmId};

use crate::log::{Log, State};
use crate::work::Vm;
use crate::{Entry, Environment, Error, PullRequestEnd, Result, SessionId, SessionInfo, Sessions};

/// This many of the latest turns keep their snapshots. Before them, the gaps grow with age.
const RECENT_TURNS: u32 = 8;
const SAVED_SNAPSHOTS: usize = 3;

impl Sessions {
    /// Takes conversation, files and memory back to the end of `turn`, by default the one before the present. It
    /// takes a snapshot first, and later turns can be gone back to in the same way.
    pub async fn rewind(
        self: &Arc<Self>,
        id: SessionId,
        turn: Option<u32>,
        environment: Environment,
    ) -> Result<SessionInfo> {
        let (sessions, session) = (Arc::clone(self), self.session(id).await?);
        if !session.log.state().pending.is_empty() {
            return Err(Error::Working(id));
        }
        to_the_end(async move {
            let (_exclusive, log) = (session.exclusive.lock().await, &session.log);
            let (turn, position, snapshot) = {
                let state = log.state();
                if state.is_closed {
                    return Err(Error::Closed(id));
                }
                checkpoint(&state, id, turn.unwrap_or_else(|| state.turn_before_the_present()))?
            };
            let vm = sessions.save(log).await?;
            log.append(Entry::Rewound { turn, position, snapshot }).await?;
            sessions.remove_vm(vm).await?;
            sessions.revive(log, &environment).await?;
            sessions.thin(log).await?;
            Ok(log.state().info(id))
        })
        .await
    }

    /// A new session with the conversation, files and memory of this one at the end of `turn`, by default the
    /// present. It has a branch of its own.
    pub async fn fork(
        self: &Arc<Self>,
        id: SessionId,
        turn: Option<u32>,
        environment: Environment,
    ) -> Result<SessionInfo> {
        let (sessions, original) = (Arc::clone(self), self.session(id).await?);
        to_the_end(async move {
            let (turn, snapshot, mut entries) = {
                let state = original.log.state();
                let (turn, position, snapshot) = checkpoint(&state, id, turn.unwrap_or_else(|| state.present_turn()))?;
                let events = (1..=position).map(|position| state.event(position));
                (turn, snapshot, events.map(|event| (event.time, event.entry.clone())).collect::<Vec<_>>())
            };
            let snapshot = sessions.runtime.copy_snapshot(snapshot).await?;
            entries.push((SystemTime::now(), Entry::Forked { from: id, turn, snapshot }));
            let fork = sessions.insert(SessionId::random()).await;
            let (_exclusive, log) = (fork.exclusive.lock().await, &fork.log);
            log.append_all(entries).await?;
            let copy = sqlx::query("INSERT INTO artifacts (session, name, bytes) SELECT $1, name, bytes FROM artifacts WHERE session = $2");
            copy.bind(log.id.to_string()).bind(id.to_string()).execute(sessions.pool().await?).await?;
            if let Err(error) = sessions.revive(log, &environment).await {
                log.note(format!("It has no VM yet: {error}")).await?;
            }
            Ok(log.state().info(log.id))
        })
        .await
    }

    /// All that a session has changed, committed or not, as a patch with its secrets redacted.
    pub async fn diff(self: &Arc<Self>, id: SessionId, environment: Environment) -> Result<Vec<u8>> {
        let log = Arc::clone(&self.session(id).await?.log);
        let (start, vm, snapshot, source) = {
            let state = log.state();
            (state.start.clone(), state.vm, state.snapshot, state.origin().source.clone())
        };
        let Some(start) = start else { return Ok(Vec::new()) };
        let held = match vm {
            Some(vm) => self.runtime.hold(&vm.to_string()).await.map_err(Error::from),
            None => Err(Error::Missing(format!("VM or snapshot of {id}"))),
        };
        let (_, hold) = match (held, snapshot) {
            (Err(_), Some(snapshot)) => {
                self.runtime
                    .restore(Target::Snapshot(snapshot), &environment.settings, &Reporter::new(drop))
                    .await?
            }
            (held, _) => held?,
        };
        self.conceal(&log, &source, &environment).await?;
        Ok(log.redactor().redact_bytes(&Vm::new(hold, None).diff(&start.commit).await?))
    }

    /// Cancels a session's work, and gives up its VM after a last snapshot.
    pub async fn close(self: &Arc<Self>, id: SessionId) -> Result<SessionInfo> {
        self.end(id, true).await
    }

    /// Closes a session whose pull request has ended, and records how.
    pub async fn end_pull_request(self: &Arc<Self>, id: SessionId, end: PullRequestEnd) -> Result<()> {
        // In this order, a session with the record never has a VM left.
        self.close(id).await?;
        let log = Arc::clone(&self.session(id).await?.log);
        if log.state().delivery.end != Some(end) {
            log.append(Entry::PullRequestEnded { end }).await?;
        }
        Ok(())
    }

    /// Deletes a session with its VM, its snapshots and its children. Its branch and its forks stay.
    pub async fn remove(self: &Arc<Self>, id: SessionId) -> Result<SessionInfo> {
        let info = self.end(id, false).await?;
        let all = self.list().await?;
        let mut doomed = vec![id];
        while let Some(id) = doomed.pop() {
            doomed.extend(all.iter().filter(|other| other.parent == Some(id)).map(|other| other.id));
            let snapshots = self.session(id).await?.log.state().snapshots();
            self.remove_snapshots(snapshots).await?;
            sqlx::query("DELETE FROM sessions WHERE id = $1")
                .bind(id.to_string())
                .execute(self.pool().await?)
                .await?;
        }
        Ok(info)
    }

    /// Deletes the sessions that have been closed for longer than `age`. Call it every so often.
    pub async fn remove_closed(self: &Arc<Self>, age: Duration) -> Result<()> {
        let Some(before) = SystemTime::now().checked_sub(age).filter(|_| self.runtime.database().exists())
        else {
            return Ok(());
        };
        let query = sqlx::query_scalar("SELECT id FROM sessions WHERE state = 'closed' AND updated_ms < $1");
        let ids: Vec<String> = query.bind(unix_ms(before)).fetch_all(self.pool().await?).await?;
        for id in ids.iter().flat_map(|id| id.parse()) {
            match self.remove(id).await {
                Ok(_) | Err(Error::Unknown(_)) => {}
                // Someone is looking at it on another host.
                Err(error) if error.is_elsewhere() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// It is boxed because ending a session ends its children.
    pub(crate) fn end(
        self: &Arc<Self>,
        id: SessionId,
        saves: bool,
    ) -> futures_util::future::BoxFuture<'static, Result<SessionInfo>> {
        let sessions = Arc::clone(self);
        Box::pin(to_the_end(async move {
            let session = sessions.session(id).await?;
            let log = &session.log;
            if !log.state().is_closed {
                log.append(Entry::Closed).await?;
            }
            sessions.cancel(id).await?;
            let _exclusive = session.exclusive.lock().await;
            let vm = if saves { sessions.save(log).await? } else { log.state().vm };
            if vm.is_some() {
                sessions.remove_vm(vm).await?;
                log.append(Entry::Machine { vm: None }).await?;
            }
            Ok(log.state().info(id))
        }))
    }

    /// Takes a snapshot of the session's VM, if that has one to give, and returns the VM.
    async fn save(&self, log: &Arc<Log>) -> Result<Option<VmId>> {
        let Some(vm) = log.state().vm else { return Ok(None) };
        match self.runtime.snapshot(&vm.to_string()).await {
            Ok(record) => drop(log.append(Entry::Saved { snapshot: record.id }).await?),
            Err(RuntimeError::Unknown(_) | RuntimeError::Stopped(_) | RuntimeError::Lost(_)) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(Some(vm))
    }

    pub(crate) async fn remove_vm(&self, vm: Option<VmId>) -> Result<()> {
        let Some(vm) = vm else { return Ok(()) };
        match self.runtime.remove(&vm.to_string()).await {
            Ok(_) | Err(RuntimeError::Unknown(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    pub(crate) async fn thin(&self, log: &Arc<Log>) -> Result<()> {
        let snapshots: Vec<_> = {
            let state = log.state();
            let old = state.checkpoints.iter().filter(|(turn, _)| !is_kept(**turn, state.turn.number));
            let surplus = state.saved.iter().rev().skip(SAVED_SNAPSHOTS);
            old.map(|(_, (_, snapshot))| snapshot)
                .chain(surplus)
                .copied()
                .filter(|id| Some(*id) != state.snapshot)
                .collect()
        };
        if !snapshots.is_empty() {
            log.append(Entry::Thinned { snapshots: snapshots.clone() }).await?;
        }
        self.remove_snapshots(snapshots).await
    }

    async fn remove_snapshots(&self, snapshots: Vec<SnapshotId>) -> Result<()> {
        for snapshot in snapshots {
            // Someone may have removed it by hand.
            if self.runtime.find_snapshot(snapshot).is_ok() {
                self.runtime.remove_snapshot(snapshot).await?;
            }
        }
        Ok(())
    }
}

fn checkpoint(state: &State, id: SessionId, turn: u32) -> Result<(u32, u64, SnapshotId)> {
    let (position, snapshot) = state.checkpoints.get(&turn).ok_or_else(|| {
        let turns: Vec<_> = state.checkpoints.keys().map(u32::to_string).collect();
        let others = if turns.is_empty() {
            "nor any other".to_owned()
        } else {
            format!("only of {}", turns.join(", "))
        };
        Error::Invalid(format!("{id} has no snapshot of turn {turn}, {others}"))
    })?;
    Ok((turn, *position, *snapshot))
}

/// The gap only ever doubles, so what is kept now was kept at every earlier age.
fn is_kept(turn: u32, latest: u32) -> bool {
    let age = latest.saturating_sub(turn);
    age < RECENT_TURNS || (turn - 1).is_multiple_of((age / 4).next_power_of_two())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_turns_keep_the_first_the_latest_and_a_few_dozen_between() {
        let mut kept = Vec::new();
        for latest in 1..=1000 {
            kept.push(latest);
            kept.retain(|&turn| is_kept(turn, latest));
        }
        assert!(kept.starts_with(&[1]) && kept.ends_with(&Vec::from_iter(993..=1000)), "{kept:?}");
        assert!((16..32).contains(&kept.len()), "{kept:?}");
    }
}
