//! From a manifest to a reader, by way of a cached block map.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use super::cache::Kind;
use super::{Pin, Store, list_dir};
use crate::error::{Context, Error, Result};
use crate::map::MapWriter;
use crate::pack::PackId;
use crate::{ManifestId, Reader, Resolved, pack_list};

/// Each failed attempt means that the cache was deleted, or a collection began, at just the wrong moment.
const ATTEMPTS: usize = 4;

impl Store {
    /// Finds or builds the block map of a manifest, for a [`Reader`] in any process.
    pub fn resolve(&self, id: ManifestId) -> Result<Resolved> {
        Ok(self.open_reader(id)?.share().0.clone())
    }

    /// Opens a manifest for reading. The reader does not need the pin, or the store.
    pub fn reader(&self, pin: &Pin) -> Result<Reader> {
        self.open_reader(pin.manifest())
    }

    pub(super) fn open_reader(&self, id: ManifestId) -> Result<Reader> {
        let mut reader = match self.open_cached(id, ATTEMPTS) {
            // This map is built where neither the cache's deletion nor a collection can reach it.
            Err(Error::Evicted { .. }) => {
                let file = self.temp_file()?;
                let _locked = self.write_map(id, &file, &self.temp_dir)?;
                Reader::with_map(&self.resolved(id, self.cache.map_path(id)), file)?
            }
            reader => reader?,
        };
        reader.packs = self.packs();
        Ok(reader)
    }

    /// Resolves again each manifest whose map led to one of `packs`, for its running readers to find.
    pub(super) fn resolve_anew(&self, packs: &HashSet<PackId>) -> Result<()> {
        let leads_there = |path: &PathBuf| {
            let listed = File::open(path).ok().and_then(|file| pack_list::read(&file, path).ok()?);
            listed.is_some_and(|listed| listed.iter().any(|pack| packs.contains(pack)))
        };
        let lists = list_dir(&pack_list::directory(&self.pack_dir))?.into_iter().filter(leads_there);
        for id in lists.filter_map(|path| pack_list::manifest(&path)).collect::<HashSet<_>>() {
            if let Err(error) = self.open_reader(id) {
                tracing::debug!(%error, "the readers of a damaged manifest keep their old map");
            }
        }
        Ok(())
    }

    fn open_cached(&self, id: ManifestId, attempts: usize) -> Result<Reader> {
        let path = self.cache.get(id, Kind::Map, |file, path| self.write_map(id, file, path).map(drop))?;
        match Reader::open(&self.resolved(id, path)) {
            Err(Error::Evicted { .. } | Error::Damaged { .. } | Error::WrongFormat { .. })
                if attempts > 1 =>
            {
                self.cache.evict(id, Kind::Map)?;
                self.open_cached(id, attempts - 1)
            }
            result => result,
        }
    }

    fn resolved(&self, manifest: ManifestId, map_path: PathBuf) -> Resolved {
        let boot_cache_dir = self.cache.boot_dir().to_owned();
        Resolved { manifest, pack_dir: self.pack_dir.clone(), map_path, boot_cache_dir }
    }

    /// Returns the map's pack list, locked. The claims on the packs last until that is written, so a collection that
    /// begins later sees it.
    fn write_map(&self, id: ManifestId, file: &File, path: &Path) -> Result<File> {
        let (pin, trees, mut packs) = (self.pin(id)?, self.trees(), BTreeSet::new());
        let mut writer = MapWriter::new(file, id).context("write", path)?;
        trees.for_each_run(&pin.contents, &mut |run| {
            packs.insert(run.frame.pack);
            writer.push(run).context("write", path)
        })?;
        let (list, locked) = pack_list::create(&self.pack_dir, &self.temp_dir, id, &packs)?;
        writer.finish(pin.len(), list).context("write", path)?;
        Ok(locked)
    }
}
