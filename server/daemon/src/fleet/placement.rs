//! Which host a piece of work is for: the one that has it, or else the best that is free to take it.

use std::time::Duration;

use rewarm_fleet::{Claim, Error as FleetError, Holder, Peer};
use rewarm_machine::Snapshot;
use rewarm_project::Source;
use rewarm_vmm::Platform;
use serde::Deserialize;

use super::mirror;
use super::peers::Wire;
use crate::api::{BuildRequest, Context, Duty, Name, SessionId, Subject, Target};
use crate::state::State;
use crate::{Code, Failure};

const LEAVING_POLL: Duration = Duration::from_millis(50);

/// What a call is about.
pub(super) enum Matter {
    Vm(String),
    Session(SessionId),
    /// A build's log, which its host has while it is being written.
    Build(Name),
    /// Something new, to be started from this if that is known.
    New(Option<Box<Snapshot>>),
}

/// What a call may do to work that no live host has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Intent {
    /// It only looks, or removes.
    Look,
    /// It has the best host take it.
    Place,
    /// A peer has chosen this host.
    Take,
}

pub(super) enum Destination {
    /// With the claim, if it is the caller's to keep meanwhile.
    Here(Option<Claim>),
    Peer(Box<Wire>),
}

/// The part of a request for a VM or a session that says what to start from.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Wish {
    context: Context,
    target: Option<Target>,
    subject: Option<Subject>,
    #[serde(rename = "templateID")]
    template: Option<String>,
}

impl State {
    /// `None` if it names a file of this host.
    pub(super) fn matter_of(&self, Wish { context, target, subject, template }: Wish) -> Option<Matter> {
        let of_subject = subject.map(|subject| match subject {
            Subject::Image(image) => Target::Image(image),
            Subject::Repository { source, recipe } => {
                Target::Repository(BuildRequest { source, recipe, name: None, reference: None })
            }
        });
        let of_template = template.and_then(|name| {
            name.parse().map(Target::Snapshot).or_else(|_| name.parse().map(Target::Image)).ok()
        });
        let images = self.runtime.images();
        let snapshot = match target.or(of_subject).or(of_template).filter(|_| context.config.is_none()) {
            None if context.config.is_some() => return None,
            Some(Target::Repository(
                BuildRequest { source: Source::Path(_), .. } | BuildRequest { recipe: Some(_), .. },
            )) => return None,
            Some(Target::Repository(request)) => {
                images.built_for(&request).ok().flatten().and_then(|image| mirror::current(&image))
            }
            Some(Target::Image(wanted)) => images
                .get(&wanted.name)
                .ok()
                .and_then(|image| Some(image.generation(wanted.generation).ok()?.snapshot.clone())),
            Some(Target::Snapshot(id)) => self.runtime.find_snapshot(id).ok().map(|record| record.snapshot),
            Some(Target::Reboot(_)) | None => None,
        };
        Some(Matter::New(snapshot.map(Box::new)))
    }

    /// What is unknown is for the handler here to refuse.
    pub(super) async fn destination(&self, matter: &Matter, intent: Intent) -> Result<Destination, Failure> {
        let (member, mut snapshot) = (self.member()?, None);
        let fleet = &member.fleet;
        loop {
            let found = match matter {
                Matter::New(_) if intent == Intent::Take => return Ok(Destination::Here(None)),
                Matter::New(snapshot) => return self.place(snapshot.as_deref(), None).await,
                // This needs no database, so a VM serves its own host through an outage.
                Matter::Vm(id) if self.runtime.has(id) => return Ok(Destination::Here(None)),
                Matter::Vm(id) => self.runtime.locate(id).await.map_err(Failure::from).map(|found| {
                    snapshot = Some(found.record.origin);
                    found.unit
                }),
                Matter::Session(id) => self.sessions.unit(*id).await.map_err(Failure::from),
                Matter::Build(name) => Ok(name.unit()),
            };
            let unit = match found {
                Err(failure) if failure.is_unknown() => return Ok(Destination::Here(None)),
                unit => unit?,
            };
            match fleet.held(&unit) {
                Some(claim) if claim.is_leaving() => {
                    tokio::time::sleep(LEAVING_POLL).await;
                    continue;
                }
                Some(claim) => return Ok(Destination::Here(Some(claim))),
                None => {}
            }
            let (last, is_lost) = match fleet.holder(&unit).await? {
                Holder::Live(host) if host != fleet.host() => return self.reach(&host).await,
                Holder::Live(host) => (Some(host), false),
                Holder::Free(last) => (last, false),
                Holder::Lost(_) => (None, true),
            };
            if intent == Intent::Place {
                if let Matter::Session(id) = matter
                    && let Some(vm) = self.sessions.show(*id).await?.vm
                {
                    snapshot =
                        self.runtime.locate(&vm.to_string()).await.ok().map(|found| found.record.origin);
                }
                if let peer @ Destination::Peer(_) = self.place(snapshot.as_ref(), last.as_deref()).await? {
                    return Ok(peer);
                }
            }
            // Taking from a lost host ends the work there, so that waits until the caller has been checked.
            if intent == Intent::Look || is_lost {
                return Ok(Destination::Here(None));
            }
            match fleet.claim(&unit).await {
                Err(FleetError::Elsewhere { .. }) => {}
                claimed => return Ok(Destination::Here(Some(claimed?))),
            }
        }
    }

    pub(super) async fn reach(&self, host: &str) -> Result<Destination, Failure> {
        let member = self.member()?;
        let peer = member.fleet.peer(host).await?;
        let peer = peer.ok_or_else(|| Failure::new(Code::Moving, format!("{host} has not started yet")))?;
        Ok(Destination::Peer(Box::new(member.peers.dial(&peer).await?)))
    }

    /// Where no host can resume `snapshot`, any will do: it is rebuilt there, or booted from its disk.
    async fn place(&self, snapshot: Option<&Snapshot>, last: Option<&str>) -> Result<Destination, Failure> {
        let (member, memory) =
            (self.member()?, snapshot.map(|snapshot| snapshot.memory_base.unwrap_or(snapshot.memory)));
        let (fleet, is_ready) = (&member.fleet, self.duty() == Duty::Ready);
        let suits_this = self
            .platform()
            .await
            .is_some_and(|own| snapshot.is_none_or(|snapshot| snapshot.obstacle(&own).is_none()));
        // No host could be much better, so the database is not asked.
        if is_ready
            && suits_this
            && last.is_none_or(|last| last == fleet.host())
            && memory.is_some_and(|memory| fleet.store().is_materialized(memory))
            && self.runtime.load() * 2 < self.runtime.rules().max_vms
        {
            return Ok(Destination::Here(None));
        }
        let mut candidates = match fleet
            .candidates(memory.map(|id| id.to_string()).as_deref(), last.unwrap_or(fleet.host()))
            .await
        {
            // What this host has it can still start.
            Err(error) if error.is_outage() && is_ready => Vec::new(),
            candidates => candidates?,
        };
        candidates.sort_by_key(|peer| snapshot.is_some_and(|snapshot| !can_resume(peer, snapshot)));
        for peer in candidates {
            if peer.id != fleet.host() {
                match member.peers.dial(&peer).await {
                    Ok(wire) => return Ok(Destination::Peer(Box::new(wire))),
                    Err(failure) => tracing::warn!("{failure}"),
                }
            } else if is_ready {
                break;
            }
        }
        if is_ready {
            Ok(Destination::Here(None))
        } else {
            Err(Failure::new(
                Code::HostFull,
                "no host of the fleet takes work; `rewarm host list` shows their states",
            ))
        }
    }

    /// Whether this host, or another of its fleet, could take one more VM and still have a place.
    pub(crate) async fn has_room_to_spare(&self) -> Result<bool, Failure> {
        match &self.member {
            Some(member) if !self.runtime.has_room_to_spare() => {
                let others = member
                    .fleet
                    .candidates(None, "")
                    .await?
                    .into_iter()
                    .filter(|peer| peer.id != member.fleet.host());
                Ok(others.map(|peer| peer.report).any(|report| report.vms + 2 <= report.max_vms))
            }
            _ => Ok(self.runtime.has_room_to_spare()),
        }
    }

    /// That of the daemon's own engine.
    pub(crate) async fn platform(&self) -> Option<Platform> {
        self.runtime.host().select(self.options.context.engine).await.ok().map(|selection| selection.platform)
    }

    /// Whether this host should leave the rebuilds of an image to those that can restore it.
    pub(crate) async fn defers(&self, snapshot: &Snapshot) -> Result<bool, Failure> {
        if self.platform().await.is_some_and(|own| snapshot.obstacle(&own).is_none()) {
            return Ok(false);
        }
        let fleet = &self.member()?.fleet;
        let candidates = fleet.candidates(Some(&snapshot.memory.to_string()), "").await?;
        Ok(candidates.iter().any(|peer| peer.id != fleet.host() && can_resume(peer, snapshot)))
    }
}

pub(crate) fn platform_of(peer: &Peer) -> Option<Platform> {
    Platform::deserialize(&peer.report.platform).ok()
}

fn can_resume(peer: &Peer, snapshot: &Snapshot) -> bool {
    platform_of(peer).is_some_and(|platform| platform.obstacle(&snapshot.platform).is_none())
}
