//! Getting a session's VM back, whatever has become of it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rewarm_images::Reporter;
use rewarm_leases::{Error as RuntimeError, InUse, Resumed};
use rewarm_records::Terms;
use rewarm_types::image::Target;
use rewarm_types::session::Entry;

use crate::log::Log;
use crate::moving::{describe_loss, lost_since};
use crate::{Environment, Error, Result, Sessions};

const REBOOTED: &str = "The VM stopped, and was booted again from its disk. Its services were restarted, and every other \
    process is gone. Writes from its last half minute may be lost, so check the files before relying on them.";
const RESTORED: &str = "The VM is gone, and was replaced from the session's latest snapshot. Whatever was done in it after \
    that is lost.";

/// A session's VM is in use for the whole of each turn, so its lease runs out only between them.
pub(crate) const LEASE_TIME: Duration = Duration::from_hours(24);

/// A running VM, and what was lost on the way to it.
pub(crate) struct Revived {
    pub(super) workspace: InUse,
    pub(crate) loss: Option<String>,
}

impl Sessions {
    /// `None` if the session has nothing to go on from.
    pub(crate) async fn revive(&self, log: &Arc<Log>, environment: &Environment) -> Result<Option<Revived>> {
        let (vm, snapshot) = {
            let state = log.state();
            (state.vm, state.snapshot)
        };
        if let Some(vm) = vm {
            match self.runtime.use_vm(vm).await {
                Ok((_, workspace)) => return Ok(Some(Revived { workspace, loss: None })),
                Err(RuntimeError::Unknown(_)) => {}
                Err(RuntimeError::Lost(_)) => {
                    let loss = self.runtime.loss(vm).and_then(|loss| describe_loss(&log.state(), loss));
                    let Some(loss) = loss else {
                        let lost = lost_since(&log.state(), SystemTime::UNIX_EPOCH);
                        log.note(format!("The session's host was lost before the VM had any upload. {lost}"))
                            .await?;
                        return self.remove_vm(Some(vm)).await.map(|()| None);
                    };
                    self.runtime.resume(vm, false, environment.settings.clone(), Reporter::new(drop)).await?;
                    log.append_all(
                        [Entry::Note { text: loss.clone(), pushing: None }, Entry::Machine { vm: Some(vm) }]
                            .map(|entry| (log.now(), entry))
                            .into(),
                    )
                    .await?;
                    return Ok(Some(Revived {
                        workspace: self.runtime.use_vm(vm).await?.1,
                        loss: Some(loss),
                    }));
                }
                Err(error @ (RuntimeError::Stopped(_) | RuntimeError::Stranded(..))) => {
                    if let RuntimeError::Stranded(_, reason) = error {
                        log.note(format!("{vm} cannot be resumed here: {reason}")).await?;
                    }
                    match self.runtime.resume(vm, false, environment.settings.clone(), log.reporter()).await {
                        Ok(Resumed { kept, .. }) => {
                            if let Some(snapshot) = kept {
                                log.append(Entry::Saved { snapshot }).await?;
                            }
                            log.append(Entry::Machine { vm: Some(vm) }).await?;
                            return Ok(Some(Revived {
                                workspace: self.runtime.use_vm(vm).await?.1,
                                loss: Some(REBOOTED.to_owned()),
                            }));
                        }
                        // Nothing is wrong with the VM, so it is not given up.
                        Err(error)
                            if matches!(error, RuntimeError::Full { .. })
                                || error.is_outage()
                                || self.runtime.host().is_full() =>
                        {
                            return Err(error.into());
                        }
                        Err(error) => {
                            log.note(format!("{vm} does not boot, and is left for `rewarm vm rm`: {error}"))
                                .await?
                        }
                    }
                }
                Err(error) => return Err(error.into()),
            }
        }
        let Some(snapshot) = snapshot else { return Ok(None) };
        let (workspace, loss) = match self.lease(log, Target::Snapshot(snapshot), environment).await {
            Err(Error::Runtime(error)) if error.is_refusal() => (
                self.lease(log, Target::Reboot(snapshot), environment).await?,
                vm.and(Some(RESTORED)).or(Some(REBOOTED)),
            ),
            restored => (restored?, vm.and(Some(RESTORED))),
        };
        Ok(Some(Revived { workspace, loss: loss.map(str::to_owned) }))
    }

    pub(super) async fn lease(
        &self,
        log: &Arc<Log>,
        target: Target,
        environment: &Environment,
    ) -> Result<InUse> {
        let terms = Terms { ttl: LEASE_TIME, idle: Some(environment.options.sessions.pause_after) };
        let agent = log.state().origin().agent.clone();
        let mut settings = environment.settings.clone();
        if let Some(agent) = agent.and_then(|name| environment.options.agents.get(&name)) {
            settings.policy.injection.credentials.extend_from_slice(&agent.credentials);
        }
        let vm = self.runtime.lease(target, terms, &settings, &log.reporter()).await?;
        log.append(Entry::Machine { vm: Some(vm.id) }).await?;
        Ok(self.runtime.use_vm(vm.id).await?.1)
    }
}
