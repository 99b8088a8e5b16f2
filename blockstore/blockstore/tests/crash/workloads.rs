//! The work that is crashed. Each `run` must also succeed on whatever a crash of it leaves.

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use rand::rngs::StdRng;
use rand::{Rng, RngCore, SeedableRng};
use rewarm_blockstore::remote::{Credentials, Remote};
use rewarm_blockstore::{BLOCK_SIZE, Frozen, Ingested, ManifestId, Meter, Overlay, Pin, Store};

use crate::promises::{Note, OVERLAY, Outcome, digest, sectors};

pub(crate) struct Workload {
    pub name: &'static str,
    /// Its result is durable before `run` starts. Without it, `run` creates the store.
    pub prepare: Option<fn(&mut Site<'_>) -> Outcome>,
    pub run: fn(&mut Site<'_>) -> Outcome,
}

pub(crate) const IMPORT: Workload = Workload { name: "import", prepare: None, run: import };
pub(crate) const LARGE_IMPORT: Workload =
    Workload { name: "large", prepare: Some(import), run: large_import };
pub(crate) const OVERLAYS: Workload = Workload { name: "overlay", prepare: Some(import), run: overlay };
pub(crate) const COLLECT: Workload = Workload { name: "collect", prepare: Some(litter), run: collect };
pub(crate) const REBUILD: Workload = Workload { name: "rebuild", prepare: Some(import), run: rebuild };
pub(crate) const PULL: Workload = Workload { name: "pull", prepare: Some(push), run: pull };
pub(crate) const ALL: [Workload; 6] = [IMPORT, LARGE_IMPORT, OVERLAYS, COLLECT, REBUILD, PULL];

pub(crate) struct Site<'a> {
    pub store: &'a Store,
    /// The data directory.
    pub dir: &'a Path,
    /// A directory that does not crash.
    pub outside: &'a Path,
    pub note: &'a mut dyn FnMut(Note),
}

impl Site<'_> {
    fn put(&mut self, bytes: &[u8]) -> Outcome<Pin> {
        let ingested = self.store.ingest_bytes(bytes)?;
        Ok(self.stored(ingested, bytes))
    }

    fn stored(&mut self, ingested: Ingested, bytes: &[u8]) -> Pin {
        (self.note)(Note::Stored(ingested.manifest, digest(bytes)));
        ingested.pin
    }

    fn collect(&mut self, roots: &[ManifestId]) -> Outcome {
        (self.note)(Note::Keeping(roots.to_vec()));
        self.store.collect(|| Ok(roots.to_vec()), &Meter::default())?;
        Ok(())
    }

    fn remote(&self) -> Outcome<Remote> {
        Ok(Remote::open(&format!("file://{}/remote", self.outside.display()), &Credentials::default())?)
    }
}

/// Each number gives its own block, which compresses well.
fn blocks(numbers: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for number in numbers {
        let start = bytes.len();
        bytes.resize(start + BLOCK_SIZE, 0);
        StdRng::seed_from_u64(number).fill_bytes(&mut bytes[start..][..64]);
    }
    bytes
}

fn import(site: &mut Site<'_>) -> Outcome {
    site.put(&blocks(0..100))?;
    site.put(&blocks((50..150).rev()))?;
    site.put(&blocks(0..100)[..100_001])?;
    Ok(())
}

/// Enough blocks that the index moves its write-ahead log into tables.
fn large_import(site: &mut Site<'_>) -> Outcome {
    let blocks = (1..=4200u32).map(|number| number.to_le_bytes().repeat(BLOCK_SIZE / 4));
    site.put(&blocks.collect::<Vec<_>>().concat()).map(drop)
}

/// Leaves packs that are wholly dead and packs that are mostly dead, and a block map that outlasts a reboot.
fn litter(site: &mut Site<'_>) -> Outcome {
    site.put(&blocks(0..256))?;
    site.put(&blocks(1000..1064))?;
    let kept = site.put(&survivor())?.manifest();
    let map = site.store.resolve(kept)?.map_path;
    let synced = site.dir.join("cache").join(map.file_name().unwrap());
    for _ in 0..600 {
        if synced.exists() {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(100));
    }
    Err("the block map was never synced".into())
}

/// One whole leaf of the first disk, and some blocks from each of its other frames.
fn survivor() -> Vec<u8> {
    blocks((0..64).chain((64..256).step_by(8)))
}

fn collect(site: &mut Site<'_>) -> Outcome {
    let kept = site.put(&survivor())?.manifest();
    let pack_bytes = |dir: &Path| -> Outcome<u64> {
        fs::read_dir(dir.join("store/packs"))?.map(|entry| Ok(entry?.metadata()?.len())).sum()
    };
    site.collect(&[kept])?;
    // Unless it is repacked, the first disk alone takes more than this.
    if pack_bytes(site.dir)? > 256 * 64 {
        return Err(format!("{} bytes of packs remain", pack_bytes(site.dir)?).into());
    }
    site.put(&blocks(0..256)).map(drop)
}

fn rebuild(site: &mut Site<'_>) -> Outcome {
    site.store.rebuild_index()?;
    site.put(&blocks(120..170)).map(drop)
}

fn pulled() -> [Vec<u8>; 3] {
    [blocks(0..200), blocks(150..250), blocks(240..300)]
}

fn push(site: &mut Site<'_>) -> Outcome {
    let source = Store::open(&site.outside.join("source"))?;
    let pins = pulled().map(|bytes| source.ingest_bytes(&bytes).unwrap().pin);
    source.push(&site.remote()?, &pins, &Meter::default())?;
    fs::write(site.outside.join("pushed"), serde_json::to_vec(&pins.map(|pin| pin.manifest()))?)?;
    site.put(&blocks(30..90)).map(drop)
}

fn pull(site: &mut Site<'_>) -> Outcome {
    let ids: [ManifestId; 3] = serde_json::from_slice(&fs::read(site.outside.join("pushed"))?)?;
    for ((id, bytes), is_lazy) in ids.into_iter().zip(pulled()).zip([false, false, true]) {
        site.store.pull(&site.remote()?, &[id], is_lazy, &Meter::default())?;
        (site.note)(Note::Stored(id, digest(&bytes)));
    }
    site.store.read_all(ids[2])?;
    Ok(())
}

fn overlay(site: &mut Site<'_>) -> Outcome {
    let (store, dir) = (site.store, site.dir.join(OVERLAY));
    let overlay = match Overlay::inspect(&dir)? {
        Some(info) => Overlay::open(&dir, store.reader(&store.pin(info.base)?)?)?,
        None => {
            let base = blocks(0..16);
            (site.note)(Note::Writing(sectors(&[&base[..], &[0; 3 * BLOCK_SIZE + 100]].concat())));
            Overlay::create(&dir, store.reader(&site.put(&base)?)?, 19 * BLOCK_SIZE as u64 + 100)?
        }
    };
    let mut bytes = vec![0; overlay.len() as usize];
    overlay.read_at(&mut bytes, 0)?;
    let random = StdRng::seed_from_u64(digest(&bytes));
    let mut guest = Guest { site, overlay, bytes, random };

    guest.flush()?;
    guest.scribble()?;
    guest.flush()?;
    guest.scribble()?;
    let first = guest.freeze()?;
    let second = guest.freeze()?;
    guest.flush()?;
    guest.commit_and_rebase(first)?;
    let third = guest.freeze()?;
    guest.flush()?;
    guest.commit_and_rebase(second)?;
    let base = guest.commit_and_rebase(third)?;
    guest.site.collect(&[base])?;
    guest.flush()?;
    guest.site.stored(store.commit(&dir)?, &guest.bytes);
    Ok(())
}

struct Guest<'a, 'b> {
    site: &'a mut Site<'b>,
    overlay: Overlay,
    bytes: Vec<u8>,
    random: StdRng,
}

impl Guest<'_, '_> {
    fn scribble(&mut self) -> Outcome {
        for zeroes in [false, false, true, false] {
            let unit = [1, 512, BLOCK_SIZE][self.random.random_range(0..3)];
            let start = self.random.random_range(0..self.bytes.len() / unit) * unit;
            let end = self.bytes.len().min(start + self.random.random_range(1..=9000 / unit) * unit);
            self.bytes[start..end].fill_with(|| if zeroes { 0 } else { self.random.random() });
            (self.site.note)(Note::Writing(sectors(&self.bytes)));
            if zeroes {
                self.overlay.write_zeroes(start as u64, (end - start) as u64)?;
            } else {
                self.overlay.write_at(&self.bytes[start..end], start as u64)?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Outcome {
        self.overlay.flush()?;
        (self.site.note)(Note::Flushed(sectors(&self.bytes)));
        Ok(())
    }

    fn freeze(&mut self) -> Outcome<(Frozen, Vec<u8>)> {
        let frozen = (self.overlay.freeze()?, self.bytes.clone());
        self.scribble()?;
        Ok(frozen)
    }

    fn commit_and_rebase(&mut self, (frozen, bytes): (Frozen, Vec<u8>)) -> Outcome<ManifestId> {
        let store = self.site.store;
        self.scribble()?;
        let pin = self.site.stored(store.commit_frozen(&self.site.dir.join(OVERLAY), &frozen)?, &bytes);
        self.overlay.rebase(&frozen, store.reader(&pin)?)?;
        Ok(pin.manifest())
    }
}
