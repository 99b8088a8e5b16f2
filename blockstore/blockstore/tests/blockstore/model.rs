//! Overlays, manifests and collection against a plain byte array, under seeded random steps.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rewarm_blockstore::{BLOCK_SIZE, Error, Frozen, ManifestId, Meter, Overlay};

use crate::fixture::{Fixture, MIB, assert_same, contents, memory};

const STEPS: usize = 250;
const KEPT_MANIFESTS: usize = 3;

#[test]
fn random_steps_on_small_disks_match_a_byte_array() {
    (1..=6).for_each(|seed| run(seed, 1 + 37_001 * seed as usize * seed as usize));
}

#[test]
fn random_steps_on_a_disk_with_several_branch_nodes_match_a_byte_array() {
    run(0, 17 * MIB);
}

fn run(seed: u64, len: usize) {
    println!("seed {seed}");
    let fixture = Fixture::new();
    let bytes = memory(seed, len);
    let base = fixture.put(&bytes);
    let mut model = Model {
        overlay: Some(fixture.overlay("vm", base, len as u64)),
        dir: fixture.path("vm"),
        fixture,
        random: StdRng::seed_from_u64(seed),
        bytes,
        base,
        frozen: Vec::new(),
        kept: VecDeque::new(),
        ids: BTreeMap::new(),
    };
    for _ in 0..STEPS {
        match model.random.random_range(0..100) {
            0..30 => model.write(),
            30..42 => model.zero(),
            42..56 => model.read(),
            56..66 => model.list_data(),
            66..70 => model.overlay().flush().unwrap(),
            70..75 => model.reopen(),
            75..86 => model.freeze(),
            86..93 => model.commit_frozen(),
            93..95 => _ = model.commit(),
            95..97 => model.grow(),
            _ => model.collect(),
        }
    }
    model.commit();
    model.collect();
}

struct Model {
    /// Absent only while it is being replaced.
    overlay: Option<Overlay>,
    dir: PathBuf,
    fixture: Fixture,
    random: StdRng,
    bytes: Vec<u8>,
    base: ManifestId,
    /// The freezes that can still be committed, oldest first.
    frozen: Vec<(Frozen, Vec<u8>)>,
    /// The latest commits, which are roots beside the base.
    kept: VecDeque<ManifestId>,
    /// The hash of the contents of every manifest so far.
    ids: BTreeMap<ManifestId, [u8; 32]>,
}

impl Model {
    fn overlay(&self) -> &Overlay {
        self.overlay.as_ref().unwrap()
    }

    /// Half of the ranges lie near the start, so that layers overlap on a large disk too.
    fn range(&mut self) -> Range<usize> {
        let len = self.bytes.len();
        let reach = if self.random.random() { len } else { len.min(24 * BLOCK_SIZE) };
        let unit = [1, 1, 512, BLOCK_SIZE, BLOCK_SIZE, 64 * BLOCK_SIZE][self.random.random_range(0..6)];
        let start = self.random.random_range(0..=reach / unit) * unit;
        start..len.min(start + self.random.random_range(0..=12_000 / unit + 2) * unit)
    }

    fn write(&mut self) {
        let range = self.range();
        let bytes = memory(self.random.random(), range.len());
        self.overlay().write_at(&bytes, range.start as u64).unwrap();
        self.bytes[range].copy_from_slice(&bytes);
    }

    fn zero(&mut self) {
        let range = self.range();
        self.overlay().write_zeroes(range.start as u64, range.len() as u64).unwrap();
        self.bytes[range].fill(0);
    }

    fn read(&mut self) {
        let range = self.range();
        let mut read = vec![0xEE; range.len()];
        self.overlay().read_at(&mut read, range.start as u64).unwrap();
        assert_same(&read, &self.bytes[range]);
    }

    fn list_data(&mut self) {
        let range = if self.random.random_ratio(1, 4) { 0..self.bytes.len() } else { self.range() };
        let (mut listed, mut previous_end) = (vec![0; range.len()], None);
        let mut visit = |part: Range<u64>| {
            let Range { start, end } = part.start as usize..part.end as usize;
            assert!(previous_end < Some(start) && start < end, "{part:?} after {previous_end:?}");
            listed[start - range.start..end - range.start].copy_from_slice(&self.bytes[start..end]);
            previous_end = Some(end);
            ControlFlow::Continue(())
        };
        self.overlay().for_each_data(range.start as u64..range.end as u64, &mut visit).unwrap();
        assert_same(&listed, &self.bytes[range]);
    }

    fn reopen(&mut self) {
        self.overlay.take().unwrap().flush().unwrap();
        let info = Overlay::inspect(&self.dir).unwrap().unwrap();
        assert_eq!((info.base, info.len, info.in_use), (self.base, self.bytes.len() as u64, false));
        self.overlay = Some(Overlay::open(&self.dir, self.fixture.reader(self.base)).unwrap());
        assert_same(&contents(self.overlay()), &self.bytes);
    }

    fn freeze(&mut self) {
        self.frozen.push((self.overlay().freeze().unwrap(), self.bytes.clone()));
    }

    /// Commits any one of the freezes, and usually rebases onto it.
    fn commit_frozen(&mut self) {
        if self.frozen.is_empty() {
            return;
        }
        let position = self.random.random_range(0..self.frozen.len());
        let (frozen, bytes) = self.frozen[position].clone();
        self.overlay().flush().unwrap();
        self.write();
        let id = self.fixture.store.commit_frozen(&self.dir, &frozen).unwrap().manifest;
        self.keep(id, &bytes);
        if self.random.random_ratio(3, 4) {
            self.overlay().rebase(&frozen, self.fixture.reader(id)).unwrap();
            self.base = id;
            for (dropped, _) in self.frozen.drain(..position) {
                let result = self.fixture.store.commit_frozen(&self.dir, &dropped);
                assert!(matches!(result, Err(Error::UnknownFreeze { .. })), "{result:?}");
            }
            assert_same(&contents(self.overlay()), &self.bytes);
        }
    }

    fn commit(&mut self) -> ManifestId {
        let id = self.fixture.commit("vm", self.overlay());
        self.keep(id, &self.bytes.clone());
        id
    }

    fn grow(&mut self) {
        self.base = self.commit();
        self.overlay = None;
        self.frozen.clear();
        fs::remove_dir_all(&self.dir).unwrap();
        self.bytes.resize(self.bytes.len() + self.random.random_range(1..300_000), 0);
        self.overlay = Some(self.fixture.overlay("vm", self.base, self.bytes.len() as u64));
    }

    fn keep(&mut self, id: ManifestId, bytes: &[u8]) {
        // Read first, since importing the same bytes would supply whatever the commit had left out.
        assert_same(&self.fixture.store.read_all(id).unwrap(), bytes);
        assert_eq!(id, self.fixture.put(bytes), "equal contents must have equal ids");
        self.ids.insert(id, blake3::hash(bytes).into());
        self.kept.truncate(KEPT_MANIFESTS - 1);
        self.kept.push_front(id);
    }

    fn collect(&mut self) {
        let store = &self.fixture.store;
        let mut roots: Vec<_> = self.kept.iter().copied().collect();
        roots.push(Overlay::inspect(&self.dir).unwrap().unwrap().base);
        store.collect(|| Ok(roots.clone()), &Meter::default()).unwrap();

        for (&id, hash) in &self.ids {
            store.evict(id).unwrap();
            match store.read_all(id) {
                Ok(bytes) if roots.contains(&id) => assert_eq!(blake3::hash(&bytes), *hash),
                Err(Error::UnknownManifest { .. }) if !roots.contains(&id) => {}
                result => panic!("{id} gave {:?}, with roots {roots:?}", result.map(|bytes| bytes.len())),
            }
        }
        let pins: Vec<_> = roots.iter().map(|&id| store.pin(id).unwrap()).collect();
        let verified = store.verify(&pins, &Meter::default()).unwrap();
        assert!(verified.damage.is_empty(), "{verified:?}");
        assert_same(&contents(self.overlay()), &self.bytes);
    }
}
