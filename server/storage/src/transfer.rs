//! Sending a disk, or one generation of an image, to a remote and back.

use rewarm_api::{Owner, OwnerKind, PullTerms, Transfer};
use rewarm_blockstore::Meter;
use rewarm_blockstore::remote::{self, Remote, Transferred};
use rewarm_fleet::NameLock;
use rewarm_records::{Disk, Generation, Image, Record};
use rewarm_types::{Name, Reference};

use crate::{Error, Result, Storage, wire};

/// How often to push when a collection of the remote takes some of the data before it has its name.
const PUBLISH_ATTEMPTS: usize = 4;

impl Storage {
    /// Sends a disk, or an image's current or named generation. The name is published last.
    pub fn push(&self, wanted: &Reference, remote: &Remote, force: bool, meter: &Meter) -> Result<Transfer> {
        // On a member this also brings an image's generation into the store.
        let disk = self.contents(wanted);
        let record = match self.catalog.find(&wanted.name)? {
            Some(Record::Image(image)) => Record::Image(Image {
                generations: vec![image.generation(wanted.generation)?.clone()],
                held: None,
                ..image
            }),
            _ => Record::Disk(disk?),
        };
        let name = wanted.name.to_string();
        let manifests = record.manifests();
        let pins = self.pins(Ok(manifests.clone()))?;
        let seen = remote.record(&name)?;
        let mut is_there = seen.as_ref().is_some_and(|seen| seen.manifests == manifests);
        if let Some(seen) = seen.as_ref().filter(|_| !is_there && !force)
            && let Some(found) = obstacle(&record, &decode(&wanted.name, seen)?)
        {
            return Err(Error::TakenAtRemote { name: wanted.name.clone(), found });
        }
        let mut transferred = Transferred::default();
        for attempt in 1.. {
            add(&mut transferred, self.store().push(remote, &pins, meter)?);
            if is_there {
                break;
            }
            match remote.publish(&name, &record.to_json(), &manifests, seen.as_ref()) {
                Ok(()) => break,
                Err(rewarm_blockstore::Error::RemoteCollected { .. }) if attempt < PUBLISH_ATTEMPTS => {
                    is_there = remote.record(&name)?.is_some_and(|now| now.manifests == manifests);
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Transfer { what: label(&record), transferred: wire::transferred(transferred), lazy: false })
    }

    /// Fetches a disk, or an image's generation, which becomes the current one here unless another is held.
    pub fn pull(
        &self,
        name: &Name,
        remote: &Remote,
        terms: PullTerms,
        lock: &NameLock,
        meter: &Meter,
    ) -> Result<Transfer> {
        let found =
            remote.record(&name.to_string())?.ok_or_else(|| Error::NotAtRemote(name.clone().into()))?;
        let theirs = decode(name, &found)?;
        let (disk, reads) = match &theirs {
            Record::Disk(disk) => (disk.manifest, None),
            Record::Image(image) => {
                image.generation(None).map(|last| (last.snapshot.disk, last.snapshot.reads))?
            }
        };
        // A guest's memory is rebuilt whole before it starts, so only the disk is worth leaving.
        let (left, whole): (Vec<_>, Vec<_>) =
            theirs.manifests().into_iter().partition(|&id| terms.lazy && id == disk);
        let record = merge(name, self.catalog.find(name)?, theirs, terms.force)?;
        let mut pins = Vec::new();
        let mut transferred = Transferred::default();
        for (manifests, lazy) in [(whole, false), (left, true)].into_iter().filter(|(ids, _)| !ids.is_empty())
        {
            let (pinned, more) = self.store().pull(remote, &manifests, lazy, meter)?;
            pins.extend(pinned);
            add(&mut transferred, more);
        }
        if let Some(reads) = reads.filter(|_| terms.lazy) {
            self.store().fetch_ahead(disk, reads)?;
        }
        meter.advance(0)?;
        self.fleet().wait(self.catalog.publish(record.clone(), lock))?;
        Ok(Transfer { what: label(&record), transferred: wire::transferred(transferred), lazy: terms.lazy })
    }
}

fn add(total: &mut Transferred, more: Transferred) {
    total.bytes += more.bytes;
    total.packs += more.packs;
    total.requests += more.requests;
}

fn decode(name: &Name, found: &remote::Record) -> Result<Record> {
    Record::from_json(&found.body).map_err(|cause| Error::RemoteRecord { name: name.clone(), cause })
}

/// What the remote has, if `ours` may not replace that. A newer generation of the same image may.
fn obstacle(ours: &Record, theirs: &Record) -> Option<String> {
    let built = |image: &Image| image.generations.last().map(|current| current.created);
    match (ours, theirs) {
        (Record::Image(ours), Record::Image(theirs)) if ours.source == theirs.source => {
            (built(theirs) > built(ours)).then(|| "a newer generation".to_owned())
        }
        (Record::Disk(_), Record::Disk(_)) => Some("a disk with other contents".to_owned()),
        _ => Some(describe(theirs)),
    }
}

/// The record that a pull leaves here. An image keeps its earlier generations.
fn merge(name: &Name, ours: Option<Record>, theirs: Record, force: bool) -> Result<Record> {
    match (ours, theirs) {
        (Some(Record::Disk(ours)), Record::Disk(theirs)) if ours.manifest == theirs.manifest => {
            Ok(Record::Disk(ours))
        }
        (Some(Record::Disk(_)), Record::Disk(_)) if !force => Err(Error::Exists(name.clone())),
        (None | Some(Record::Disk(_)), Record::Disk(theirs)) => {
            Ok(Record::Disk(Disk { name: name.clone(), ..theirs }))
        }
        (None, Record::Image(theirs)) => {
            theirs.generation(None)?;
            Ok(Record::Image(Image { name: name.clone(), ..theirs }))
        }
        (Some(Record::Image(mut ours)), Record::Image(theirs)) if ours.source == theirs.source => {
            let latest = ours.generations.last().map(|latest| latest.number);
            let current = ours.generation(latest)?;
            let new = theirs.generation(None)?;
            if current.snapshot != new.snapshot {
                let number = new.number.max(current.number.saturating_add(1));
                ours.generations.push(Generation { number, ..new.clone() });
            }
            Ok(Record::Image(ours))
        }
        (Some(ours), _) => Err(Error::Taken { name: name.clone(), owner: describe(&ours) }),
    }
}

pub(crate) fn describe(record: &Record) -> String {
    match record {
        Record::Disk(_) => "a disk".to_owned(),
        Record::Image(image) => format!("an image of {}", image.source),
    }
}

fn label(record: &Record) -> Owner {
    let (kind, generation) = match record {
        Record::Disk(_) => (OwnerKind::Disk, None),
        Record::Image(image) => (OwnerKind::Image, image.generations.last().map(|current| current.number)),
    };
    Owner { kind, name: Reference { name: record.name().clone(), generation }.to_string() }
}
