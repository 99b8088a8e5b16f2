//! Which host a piece of work is for: the one that has it, or else the best that is free to take it.

use rewarm_api::{BuildRequest, Code, Context, HostId, HostState, Name, SessionId, Subject, Target, VmId};
use rewarm_fleet::{Claim, Error as FleetError, Holder};
use rewarm_machine::Snapshot;
use rewarm_records::{Peer, Unit};
use rewarm_types::Source;
use rewarm_vmm::Platform;
use serde::Deserialize;

use super::following;
use super::peers::Wire;
use crate::state::State;
use crate::{Error, Result};

/// What a call is about.
pub(super) enum Matter {
    Vm(VmId),
    Session(SessionId),
    /// A build that is under way, which only its host can show and cancel.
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
    pub(super) async fn matter_of(
        &self,
        Wish { context, target, subject, template }: Wish,
    ) -> Option<Matter> {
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
                images.built_for(&request).ok().flatten().and_then(|image| following::current(&image))
            }
            Some(Target::Image(wanted)) => images
                .get(&wanted.name)
                .ok()
                .and_then(|image| Some(image.generation(wanted.generation).ok()?.snapshot.clone())),
            Some(Target::Snapshot(id)) => self.records.snapshot(id).await.ok().map(|record| record.snapshot),
            Some(Target::Reboot(_)) | None => None,
        };
        Some(Matter::New(snapshot.map(Box::new)))
    }

    /// What is unknown is for the handler here to refuse.
    pub(super) async fn destination(&self, matter: &Matter, intent: Intent) -> Result<Destination> {
        let fleet = self.runtime.fleet();
        let mut snapshot = None;
        loop {
            let found = match matter {
                Matter::New(_) if intent == Intent::Take => return Ok(Destination::Here(None)),
                Matter::New(snapshot) => return self.place(snapshot.as_deref(), None).await,
                // This needs no database, so a VM serves its own host through an outage.
                Matter::Vm(id) if self.runtime.has(*id) => return Ok(Destination::Here(None)),
                Matter::Vm(id) => {
                    self.runtime.locate(*id).await.map_err(Error::from).map(|(unit, record)| {
                        snapshot = Some(record.origin);
                        unit
                    })
                }
                Matter::Session(id) => {
                    self.sessions.root_of(*id).await.map(Unit::Session).map_err(Error::from)
                }
                Matter::Build(name) => Ok(Unit::Name(name.clone())),
            };
            let unit = match found {
                Err(failure) if failure.is_unknown() => return Ok(Destination::Here(None)),
                unit => unit?,
            };
            match fleet.held(&unit) {
                Some(claim) if claim.is_leaving() => {
                    claim.settled().await;
                    continue;
                }
                Some(claim) => return Ok(Destination::Here(Some(claim))),
                None => {}
            }
            let (last, is_lost) = match fleet.holder(&unit).await? {
                Holder::Live(host) => return self.reach(host).await,
                Holder::Here => (fleet.host(), false),
                Holder::Free(last) => (last, false),
                Holder::Lost(_) => (None, true),
            };
            if intent == Intent::Place {
                if let Matter::Session(id) = matter
                    && let Some(vm) = self.sessions.show(*id).await?.vm
                {
                    snapshot = self.runtime.locate(vm).await.ok().map(|(_, record)| record.origin);
                }
                if let peer @ Destination::Peer(_) = self.place(snapshot.as_ref(), last).await? {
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

    pub(super) async fn reach(&self, host: HostId) -> Result<Destination> {
        let peer = self.records.peer(host).await?;
        let peer = peer.ok_or_else(|| Error::new(Code::Moving, format!("{host} has not started yet")))?;
        Ok(Destination::Peer(Box::new(self.peering()?.peers.dial(&peer).await?)))
    }

    /// Where no host can resume `snapshot`, any will do: it is rebuilt there, or booted from its disk.
    async fn place(&self, snapshot: Option<&Snapshot>, last: Option<HostId>) -> Result<Destination> {
        let peering = self.peering()?;
        let here = peering.membership.host();
        let memory = snapshot.map(|snapshot| snapshot.memory_base.unwrap_or(snapshot.memory));
        let is_ready = self.host_state() == HostState::Ready;
        let suits_this = self
            .platform()
            .await
            .is_some_and(|own| snapshot.is_none_or(|snapshot| snapshot.obstacle(&own).is_none()));
        // No host could be much better, so the database is not asked.
        if is_ready
            && suits_this
            && last.is_none_or(|last| last == here)
            && self.runtime.load() * 2 < self.runtime.rules().max_vms
            && let Some(memory) = memory
            && following::is_ready_here(self, memory).await
        {
            return Ok(Destination::Here(None));
        }
        let mut candidates = match self.records.candidates(memory, last.or(Some(here))).await {
            // What this host has it can still start.
            Err(error) if error.is_outage() && is_ready => Vec::new(),
            candidates => candidates?,
        };
        candidates.sort_by_key(|peer| snapshot.is_some_and(|snapshot| !can_resume(peer, snapshot)));
        for peer in candidates {
            if peer.id != here {
                match peering.peers.dial(&peer).await {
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
            Err(Error::new(
                Code::HostFull,
                "no host of the fleet takes work; `rewarm host list` shows their states",
            ))
        }
    }

    /// Whether this host, or another of its fleet, could take one more VM and still have a place.
    pub async fn has_room_to_spare(&self) -> Result<bool> {
        let has_room = self.runtime.has_room_to_spare();
        let Some(here) = self.runtime.fleet().host().filter(|_| !has_room) else { return Ok(has_room) };
        let candidates = self.records.candidates(None, None).await?;
        Ok(candidates.iter().any(|peer| peer.id != here && peer.report.vms + 2 <= peer.report.max_vms))
    }

    /// The platform of the daemon's own engine.
    pub(crate) async fn platform(&self) -> Option<Platform> {
        self.runtime.host().select(self.options.context.engine).await.ok().map(|selection| selection.platform)
    }

    /// Whether this host should leave the rebuilds of an image to those that can restore it.
    pub(crate) async fn defers(&self, snapshot: &Snapshot) -> Result<bool> {
        if self.platform().await.is_some_and(|own| snapshot.obstacle(&own).is_none()) {
            return Ok(false);
        }
        let here = self.runtime.fleet().host();
        let candidates = self.records.candidates(Some(snapshot.memory), None).await?;
        Ok(candidates.iter().any(|peer| Some(peer.id) != here && can_resume(peer, snapshot)))
    }
}

pub(crate) fn platform_of(peer: &Peer) -> Option<Platform> {
    Platform::deserialize(&peer.report.platform).ok()
}

fn can_resume(peer: &Peer, snapshot: &Snapshot) -> bool {
    platform_of(peer).is_some_and(|platform| platform.obstacle(&snapshot.platform).is_none())
}
