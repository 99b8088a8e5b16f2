//! Ending a session: closing it, for good or until its next prompt, and deleting it.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::BoxFuture;
use rewarm_leases::Error as RuntimeError;
use rewarm_machine::to_the_end;
use rewarm_types::session::{Entry, PullRequestEnd, SessionInfo, SessionState};
use rewarm_types::vm::VmState;
use rewarm_types::{SessionId, VmId};

use crate::log::Log;
use crate::work::LEASE_TIME;
use crate::{Error, Result, Sessions};

impl Sessions {
    /// Cancels a session's work, and gives up its VM after a last snapshot.
    pub async fn close(self: &Arc<Self>, id: SessionId) -> Result<SessionInfo> {
        self.end(id, true).await
    }

    /// Closes a session whose pull request has ended, and records how.
    pub async fn end_pull_request(self: &Arc<Self>, id: SessionId, end: PullRequestEnd) -> Result<()> {
        // In this order, a session with the record is always closed.
        self.close(id).await?;
        let log = Arc::clone(&self.session(id).await?.log);
        if log.state().delivery.end != Some(end) {
            log.append(Entry::PullRequestEnded { end }).await?;
        }
        Ok(())
    }

    /// Closes a session until its next prompt, unless it or its VM has been used since `time`.
    pub async fn close_if_idle(self: &Arc<Self>, id: SessionId, time: SystemTime) -> Result<()> {
        let sessions = Arc::clone(self);
        let session = self.session(id).await?;
        to_the_end(async move {
            let Ok(_exclusive) = session.exclusive.try_lock() else { return Ok(()) };
            let info = session.log.state().info(id);
            // A terminal or a preview leaves nothing in the log, and renews the lease.
            let vm = match info.vm {
                Some(vm) => sessions.runtime.info(vm).await.ok(),
                None => None,
            };
            let is_in_use = vm.is_some_and(|vm| {
                vm.state == VmState::Running || vm.deadline.is_some_and(|end| end >= time + LEASE_TIME)
            });
            if info.state == SessionState::Idle && info.updated < time && !is_in_use {
                sessions.save_and_give_up_vm(&session.log).await?;
                session.log.append(Entry::Closed { not_run: Vec::new(), is_idle: true }).await?;
                tracing::info!(
                    "closed {id} until its next prompt: it was idle for longer than `close_after`"
                );
            }
            Ok(())
        })
        .await
    }

    /// Deletes a session with its VM, its snapshots and its children. Its branch and its forks stay.
    pub async fn remove(self: &Arc<Self>, id: SessionId) -> Result<SessionInfo> {
        let info = match self.end(id, false).await {
            Err(Error::DamagedLog { .. }) => self.show(id).await?,
            ended => ended?,
        };
        let family = self.family_of(id).await?;
        let mut doomed = Vec::new();
        let mut unvisited = vec![info.clone()];
        while let Some(session) = unvisited.pop() {
            unvisited.extend(family.iter().filter(|other| other.parent == Some(session.id)).cloned());
            doomed.push(session);
        }
        // Children go first, since each is reached through its ancestors.
        for SessionInfo { id, vm, snapshots, saved, .. } in doomed.into_iter().rev() {
            let snapshots = match self.session(id).await {
                Err(Error::DamagedLog { .. }) => snapshots.into_values().chain(saved).collect(),
                session => session?.log.state().snapshots(),
            };
            self.remove_vm(vm).await?;
            self.remove_snapshots(snapshots).await?;
            self.records().remove_session(id).await?;
        }
        self.forget_retired_secrets().await?;
        Ok(info)
    }

    /// Deletes the sessions that someone closed before `time`, and logs each. Those closed for being idle stay.
    pub async fn remove_closed_before(self: &Arc<Self>, time: SystemTime) -> Result<()> {
        for id in self.records().sessions_unchanged_since(SessionState::Closed, time).await? {
            let removal = async {
                if self.show(id).await?.reopens { Ok(None) } else { self.remove(id).await.map(Some) }
            };
            match removal.await {
                Ok(Some(_)) => tracing::info!("removed {id}: it was closed longer ago than `keep_closed`"),
                Ok(None) | Err(Error::Unknown(_)) => {}
                // Someone is looking at it on another host.
                Err(error) if error.is_elsewhere() => {}
                Err(error) => tracing::warn!("cannot remove {id}, which is past `keep_closed`: {error}"),
            }
        }
        Ok(())
    }

    /// Ends a session. The future is boxed because this ends its children too.
    pub(crate) fn end(
        self: &Arc<Self>,
        id: SessionId,
        saves: bool,
    ) -> BoxFuture<'static, Result<SessionInfo>> {
        let sessions = Arc::clone(self);
        Box::pin(to_the_end(async move {
            let session = sessions.session(id).await?;
            let log = &session.log;
            if !log.state().is_closed {
                log.append(Entry::Closed { not_run: Vec::new(), is_idle: false }).await?;
            }
            // On a full disk the turn waits for its guest, and the guest for room.
            let stuck = log.state().vm.filter(|_| !saves && sessions.runtime.host().is_full());
            tokio::try_join!(sessions.cancel(id), sessions.remove_vm(stuck))?;
            let _exclusive = session.exclusive.lock().await;
            if saves {
                sessions.save_and_give_up_vm(log).await?
            } else {
                sessions.give_up_vm(log).await?
            }
            Ok(log.state().info(id))
        }))
    }

    /// Gives up the VM after a last snapshot. One that has stopped stays, since its disk is in no snapshot.
    async fn save_and_give_up_vm(&self, log: &Arc<Log>) -> Result<()> {
        match self.snapshot_of_vm(log).await {
            Ok(Some(snapshot)) => drop(log.append(Entry::Saved { snapshot }).await?),
            Ok(None) => {}
            Err(Error::Runtime(RuntimeError::Stopped(_))) => return Ok(()),
            Err(error) => return Err(error),
        }
        self.give_up_vm(log).await
    }

    async fn give_up_vm(&self, log: &Arc<Log>) -> Result<()> {
        let vm = log.state().vm;
        if vm.is_some() {
            self.remove_vm(vm).await?;
            log.append(Entry::Machine { vm: None }).await?;
        }
        Ok(())
    }

    pub(crate) async fn remove_vm(&self, vm: Option<VmId>) -> Result<()> {
        let Some(vm) = vm else { return Ok(()) };
        match self.runtime.remove(vm).await {
            Ok(_) | Err(RuntimeError::Unknown(_)) => Ok(()),
            Err(error) if error.is_damaged_record() => Ok(self.runtime.remove_unreadable(vm).await?),
            Err(error) => Err(error.into()),
        }
    }
}
