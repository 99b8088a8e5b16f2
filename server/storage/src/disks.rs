//! Making, reading and removing disks.

use std::io::Write;
use std::time::SystemTime;

use rewarm_api::{DiffFormat, Diffed, ImportOptions, Naming, SlotId};
use rewarm_blockstore::{Ingested, Meter, Pin};
use rewarm_diskfile::Input;
use rewarm_fleet::NameLock;
use rewarm_records::{Disk, Record};
use rewarm_types::{Name, Reference};

use crate::slot::overlay_of;
use crate::transfer::describe;
use crate::{Error, Result, Storage, wire};

impl Storage {
    /// Every disk whose record can be read, by name.
    pub fn disks(&self) -> Vec<Disk> {
        let disk = |(_, record)| if let Ok(Record::Disk(disk)) = record { Some(disk) } else { None };
        self.catalog.list().into_iter().filter_map(disk).collect()
    }

    /// A disk, or the disk of an image's generation.
    pub fn contents(&self, reference: &Reference) -> Result<Disk> {
        Ok(self.fleet().wait(self.catalog.contents(reference))?)
    }

    /// Fails if a new disk could not have this name now.
    pub fn check_name(&self, naming: &Naming) -> Result<()> {
        let name = naming.name.clone();
        match self.catalog.find(&name)? {
            Some(Record::Disk(_)) if !naming.force => Err(Error::Exists(name)),
            Some(image @ Record::Image(_)) => Err(Error::Taken { name, owner: describe(&image) }),
            _ => Ok(()),
        }
    }

    /// Stores a disk image.
    pub fn import(&self, input: Input<'_>, options: ImportOptions, meter: &Meter) -> Result<Ingested> {
        Ok(rewarm_diskfile::import(self.store(), input, wire::import_options(options), meter)?)
    }

    /// Stores the result of a diff.
    pub fn apply(&self, input: Input<'_>, base: Option<&Reference>, meter: &Meter) -> Result<Ingested> {
        let base = base.map(|base| self.pin(base)).transpose()?;
        Ok(rewarm_diskfile::apply(self.store(), input, base.as_ref(), meter)?)
    }

    /// Stores a served overlay as of its last flush.
    pub fn commit(&self, slot: &SlotId) -> Result<Ingested> {
        Ok(self.store().commit(&overlay_of(slot, self.host.data_dir()))?)
    }

    /// Gives what was just stored its name.
    pub fn name_disk(&self, naming: &Naming, stored: &Ingested, lock: &NameLock) -> Result<Disk> {
        self.check_name(naming)?;
        let &Ingested { manifest, len: size_bytes, added_bytes, .. } = stored;
        let disk =
            Disk { name: naming.name.clone(), manifest, size_bytes, created: SystemTime::now(), added_bytes };
        self.fleet().wait(self.catalog.publish(Record::Disk(disk.clone()), lock))?;
        Ok(disk)
    }

    /// Forgets a disk. Its data stays until a collection.
    pub fn remove_disk(&self, name: &Name, lock: &NameLock) -> Result<Disk> {
        let unknown = || rewarm_records::Error::UnknownDisk(name.clone().into());
        let disk = self.catalog.find_disk(name)?.ok_or_else(unknown)?;
        self.fleet().wait(self.catalog.remove(name, lock))?;
        Ok(disk)
    }

    /// Writes the diff that turns `base` into `target`.
    pub fn diff(
        &self,
        [base, target]: &[Reference; 2],
        format: DiffFormat,
        output: &mut dyn Write,
        meter: &Meter,
    ) -> Result<Diffed> {
        let format = wire::diff_format(format);
        let diffed =
            rewarm_diskfile::diff(self.store(), &self.pin(base)?, &self.pin(target)?, format, output, meter)?;
        Ok(wire::diffed(diffed))
    }

    fn pin(&self, reference: &Reference) -> Result<Pin> {
        Ok(self.store().pin(self.contents(reference)?.manifest)?)
    }
}
