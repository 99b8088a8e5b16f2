//! A session's past: going back to it, branching off, and showing its changes.

use std::sync::Arc;

use rewarm_images::Reporter;
use rewarm_leases::Error as RuntimeError;
use rewarm_machine::to_the_end;
use rewarm_types::image::Target;
use rewarm_types::session::{ChangedFiles, Entry, SessionInfo};
use rewarm_types::{SessionId, SnapshotId};

use crate::driver::Session;
use crate::log::{Log, State};
use crate::redact::Redactor;
use crate::work::Vm;
use crate::{Environment, Error, Result, Sessions};

/// This many of the latest turns keep their snapshots. Before them, the gaps grow with age.
const RECENT_TURNS: u32 = 8;
const SAVED_SNAPSHOTS: usize = 8;
const FORKED_MID_TURN: &str =
    "This session is a fork, made in the middle of a turn. The files may be ahead of the conversation.";

/// A point in a session's past.
#[derive(Clone, Copy, Debug)]
pub enum Point {
    /// The end of the turn before the latest.
    PreviousTurn,
    /// The end of this turn.
    Turn(u32),
    /// One of its [saved snapshots](SessionInfo::saved).
    Saved(SnapshotId),
}

/// What a rewind or a fork goes on from.
struct Checkpoint {
    turn: u32,
    position: u64,
    snapshot: SnapshotId,
}

/// What it takes to read a session's changes.
struct Comparison {
    /// Its own VM, or one that was restored from its latest snapshot.
    vm: Vm,
    /// The commit to compare the files with.
    from: String,
    redactor: Arc<Redactor>,
}

impl Sessions {
    /// Takes conversation, files and memory back to `point`. It saves a snapshot first, and a rewind to that undoes it.
    pub async fn rewind(
        self: &Arc<Self>,
        id: SessionId,
        point: Point,
        environment: Environment,
    ) -> Result<SessionInfo> {
        let sessions = Arc::clone(self);
        let session = self.session(id).await?;
        if !session.log.state().pending.is_empty() {
            return Err(Error::Working(id));
        }
        to_the_end(async move {
            let _exclusive = session.exclusive.lock().await;
            let log = &session.log;
            if log.state().is_closed {
                return Err(Error::Closed(id));
            }
            let environment = environment.confined(log.state().origin());
            let Checkpoint { turn, position, snapshot } = checkpoint(&log.state(), id, point)?;
            if let Some(present) = sessions.snapshot_of_booted_vm(log, &environment).await? {
                log.append(Entry::Saved { snapshot: present }).await?;
            }
            let vm = log.state().vm;
            log.append(Entry::Rewound { turn, position, snapshot }).await?;
            sessions.remove_vm(vm).await?;
            sessions.revive(log, &environment).await?;
            sessions.thin(log).await?;
            Ok(log.state().info(id))
        })
        .await
    }

    /// A new session with the conversation, files and memory of this one at `point`, by default as they are now. It
    /// has a branch of its own.
    pub async fn fork(
        self: &Arc<Self>,
        id: SessionId,
        point: Option<Point>,
        environment: Environment,
    ) -> Result<SessionInfo> {
        let sessions = Arc::clone(self);
        let original = self.session(id).await?;
        to_the_end(async move {
            let environment = environment.confined(original.log.state().origin());
            let is_mid_turn = point.is_none() && original.log.state().is_in_turn;
            let Checkpoint { turn, position, snapshot } = match point {
                None => sessions.present(&original, &environment).await?,
                Some(point) => {
                    let past = checkpoint(&original.log.state(), id, point)?;
                    Checkpoint { snapshot: sessions.runtime.copy_snapshot(past.snapshot).await?, ..past }
                }
            };
            let mut entries: Vec<_> = {
                let state = original.log.state();
                let events = (1..=position).map(|position| state.event(position));
                events.map(|event| (event.time, event.entry.clone())).collect()
            };
            if is_mid_turn {
                entries.push((sessions.now(), Entry::Told { topic: None, text: FORKED_MID_TURN.to_owned() }));
            }
            entries.push((sessions.now(), Entry::Forked { from: id, turn, snapshot }));
            let fork = sessions.insert(SessionId::random()).await;
            let _exclusive = fork.exclusive.lock().await;
            let log = &fork.log;
            log.append_all(entries).await?;
            sessions.records().copy_artifacts(id, log.id).await?;
            if let Err(error) = sessions.revive(log, &environment).await {
                log.note(format!("It has no VM yet: {error}")).await?;
            }
            Ok(log.state().info(log.id))
        })
        .await
    }

    /// The session as it is now, with a snapshot that it does not own.
    async fn present(&self, session: &Session, environment: &Environment) -> Result<Checkpoint> {
        let log = &session.log;
        let nothing = || Error::Invalid(format!("{} has no checkout of its own to fork", log.id));
        if log.state().start.is_none() || !log.state().origin().ancestors.is_empty() {
            return Err(nothing());
        }
        // A turn that is under way boots a stopped VM itself.
        let taken = match session.exclusive.try_lock() {
            Ok(_exclusive) => self.snapshot_of_booted_vm(log, environment).await?,
            Err(_) => self.snapshot_of_vm(log).await?,
        };
        let (turn, position, latest) = {
            let state = log.state();
            (state.last_turn(), state.settled, state.snapshot)
        };
        let snapshot = match taken {
            Some(snapshot) => snapshot,
            None => self.runtime.copy_snapshot(latest.ok_or_else(nothing)?).await?,
        };
        Ok(Checkpoint { turn, position, snapshot })
    }

    /// All that a session has changed, committed or not, as a patch with its secrets redacted.
    pub async fn diff(self: &Arc<Self>, id: SessionId, environment: Environment) -> Result<Vec<u8>> {
        let Some(Comparison { vm, from, redactor }) = self.compare(id, environment).await? else {
            return Ok(Vec::new());
        };
        Ok(redactor.redact_bytes(&vm.diff(&from).await?))
    }

    /// The same, file by file and bounded, for a person to read.
    pub async fn changed_files(
        self: &Arc<Self>,
        id: SessionId,
        environment: Environment,
    ) -> Result<ChangedFiles> {
        match self.compare(id, environment).await? {
            Some(Comparison { vm, from, redactor }) => vm.changed_files(&from, &redactor).await,
            None => Ok(ChangedFiles::default()),
        }
    }

    /// `None` if the session has had no VM yet.
    async fn compare(
        self: &Arc<Self>,
        id: SessionId,
        environment: Environment,
    ) -> Result<Option<Comparison>> {
        let log = Arc::clone(&self.session(id).await?.log);
        let (start, vm, snapshot, origin) = {
            let state = log.state();
            (state.start.clone(), state.vm, state.snapshot, state.origin().clone())
        };
        let Some(start) = start else { return Ok(None) };
        let environment = environment.confined(&origin);
        let held = match vm {
            Some(vm) => self.runtime.use_vm(vm).await.map_err(Error::from),
            None => Err(Error::Missing(format!("VM or snapshot of {id}"))),
        };
        let (_, workspace) = match (held, snapshot) {
            (Err(_), Some(snapshot)) => {
                self.runtime
                    .restore(Target::Snapshot(snapshot), &environment.settings, &Reporter::new(drop))
                    .await?
            }
            (held, _) => held?,
        };
        self.conceal(&log, &origin, &environment).await?;
        let vm = Vm::new(workspace, None);
        let from = vm.merged_base(&start).await?.unwrap_or(start.commit);
        Ok(Some(Comparison { vm, from, redactor: log.redactor() }))
    }

    /// A new snapshot of the session's VM, if it has one that is still there.
    pub(crate) async fn snapshot_of_vm(&self, log: &Log) -> Result<Option<SnapshotId>> {
        let Some(vm) = log.state().vm else { return Ok(None) };
        match self.runtime.snapshot(vm).await {
            Ok(record) => Ok(Some(record.id)),
            Err(RuntimeError::Unknown(_) | RuntimeError::Lost(_)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Takes such a snapshot, after booting a VM that has stopped, whose disk may have work that no snapshot does.
    async fn snapshot_of_booted_vm(
        &self,
        log: &Arc<Log>,
        environment: &Environment,
    ) -> Result<Option<SnapshotId>> {
        match self.snapshot_of_vm(log).await {
            Err(Error::Runtime(RuntimeError::Stopped(_))) => {
                if let Some(loss) = self.revive(log, environment).await?.and_then(|revived| revived.loss) {
                    log.tell(loss).await?;
                }
                self.snapshot_of_vm(log).await
            }
            taken => taken,
        }
    }

    pub(crate) async fn thin(&self, log: &Arc<Log>) -> Result<()> {
        let snapshots: Vec<_> = {
            let state = log.state();
            let old = state.checkpoints.iter().filter(|(turn, _)| !is_kept(**turn, state.turn.number));
            let surplus = state.saved.iter().rev().skip(SAVED_SNAPSHOTS).map(|saved| &saved.snapshot);
            old.map(|(_, (_, snapshot))| snapshot)
                .chain(surplus)
                .copied()
                .filter(|id| ![state.snapshot, state.before_rewind].contains(&Some(*id)))
                .collect()
        };
        if !snapshots.is_empty() {
            log.append(Entry::Thinned { snapshots: snapshots.clone() }).await?;
        }
        self.remove_snapshots(snapshots).await
    }

    pub(crate) async fn remove_snapshots(&self, snapshots: Vec<SnapshotId>) -> Result<()> {
        for snapshot in snapshots {
            // Someone may have removed it by hand.
            if self
                .records()
                .snapshot(snapshot)
                .await
                .map_or_else(|error| error.is_damaged_record(), |_| true)
            {
                self.runtime.fleet().remove_snapshot(snapshot).await?;
            }
        }
        Ok(())
    }
}

fn checkpoint(state: &State, id: SessionId, point: Point) -> Result<Checkpoint> {
    let turn = match point {
        Point::PreviousTurn => state.turn_before_the_present(),
        Point::Turn(turn) => turn,
        Point::Saved(snapshot) => {
            let unknown = || Error::Invalid(format!("{snapshot} is not among the saved snapshots of {id}"));
            let (turn, position) = state.saved_point(snapshot).ok_or_else(unknown)?;
            return Ok(Checkpoint { turn, position, snapshot });
        }
    };
    let (position, snapshot) = state.checkpoints.get(&turn).ok_or_else(|| {
        let turns: Vec<_> = state.checkpoints.keys().map(u32::to_string).collect();
        let others = if turns.is_empty() {
            "nor any other".to_owned()
        } else {
            format!("only of {}", turns.join(", "))
        };
        Error::Invalid(format!("{id} has no snapshot of turn {turn}, {others}"))
    })?;
    Ok(Checkpoint { turn, position: *position, snapshot: *snapshot })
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
