//! A file system that promises only what POSIX does.
//!
//! Syncing a file makes its sectors and its length durable, and syncing a directory makes its entries
//! durable. Power loss keeps any subset of the other changes. A sector is written whole or not at all, and
//! so is a rename within one directory.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rand::Rng;
use rand::rngs::StdRng;

use crate::trace::Call;

pub(crate) const SECTOR: usize = 512;
const PAGE: usize = 4096;
const ROOT: usize = 0;

/// Each file with its bytes, and each directory with `None`. Parents sort first.
pub(crate) type Tree = BTreeMap<PathBuf, Option<Vec<u8>>>;

/// The chance that an unsynced change of each kind survives.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Survival {
    pub sectors: f64,
    pub lengths: f64,
    pub entries: f64,
    /// The directory that changed last keeps that change, and none of its other unsynced ones.
    pub keeps_last_entry: bool,
}

#[derive(Clone)]
enum Change {
    Sector(usize, Vec<u8>),
    Len(usize),
    Entries(Vec<(OsString, Option<usize>)>),
}

#[derive(Clone, Default)]
struct State {
    /// Sectors may be written past the length, which is a change of its own.
    bytes: Vec<u8>,
    len: usize,
    entries: BTreeMap<OsString, usize>,
}

impl State {
    fn apply(&mut self, change: &Change) {
        match change {
            Change::Sector(start, bytes) => {
                self.bytes.resize(self.bytes.len().max(start + SECTOR), 0);
                self.bytes[*start..][..SECTOR].copy_from_slice(bytes);
            }
            Change::Len(len) => {
                if *len < self.len {
                    self.bytes.truncate(*len);
                }
                self.len = *len;
            }
            Change::Entries(entries) => {
                for (name, inode) in entries {
                    match inode {
                        Some(inode) => self.entries.insert(name.clone(), *inode),
                        None => self.entries.remove(name),
                    };
                }
            }
        }
    }
}

#[derive(Clone, Default)]
struct Inode {
    is_dir: bool,
    /// What a running process sees.
    live: State,
    history: Vec<Change>,
    /// How much of the history is durable.
    synced: usize,
}

impl Inode {
    fn change(&mut self, change: Change) {
        self.live.apply(&change);
        self.history.push(change);
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        self.live.bytes.resize(self.live.bytes.len().max(end.next_multiple_of(SECTOR)), 0);
        self.live.bytes[offset..end].copy_from_slice(bytes);
        for start in (offset - offset % SECTOR..end).step_by(SECTOR) {
            self.history.push(Change::Sector(start, self.live.bytes[start..][..SECTOR].to_vec()));
        }
        // A long write extends the file page by page.
        while self.live.len < end {
            self.change(Change::Len(end.min((self.live.len + 1).next_multiple_of(PAGE))));
        }
    }
}

#[derive(Clone, Copy)]
struct Opened {
    inode: usize,
    position: usize,
    appends: bool,
}

#[derive(Clone)]
pub(crate) struct Disk {
    inodes: Vec<Inode>,
    /// Leads to `opened`, which duplicates share.
    descriptors: HashMap<u64, usize>,
    opened: Vec<Opened>,
    /// For each thread that is syncing, the inode and how much history it had.
    syncing: HashMap<u64, (usize, usize)>,
    last_changed_dir: usize,
}

impl Disk {
    /// A disk on which all of `tree` is durable.
    pub(crate) fn new(tree: &Tree) -> Self {
        let inodes = vec![Inode { is_dir: true, ..Inode::default() }];
        let (descriptors, opened, syncing) = Default::default();
        let mut disk = Self { inodes, descriptors, opened, syncing, last_changed_dir: ROOT };
        for (path, bytes) in tree {
            let inode = disk.create(Some(path), bytes.is_none());
            bytes.iter().for_each(|bytes| disk.inodes[inode].write(0, bytes));
        }
        disk.inodes.iter_mut().for_each(|inode| inode.synced = inode.history.len());
        disk
    }

    /// Returns whether the call changed what a crash can leave.
    pub(crate) fn apply(&mut self, call: &Call) -> bool {
        match call {
            &Call::Open { fd, ref path, truncates, appends } => {
                let found = path.as_ref().and_then(|path| self.find(path));
                let inode = found.unwrap_or_else(|| self.create(path.as_deref(), false));
                self.descriptors.insert(fd, self.opened.len());
                self.opened.push(Opened { inode, position: 0, appends });
                if truncates {
                    self.inodes[inode].change(Change::Len(0));
                }
                return truncates || found.is_none();
            }
            Call::Duplicate { fd, copy } => _ = self.descriptors.insert(*copy, self.descriptors[fd]),
            Call::Seek { fd, position } => self.opened[self.descriptors[fd]].position = *position as usize,
            Call::Write { fd, offset, bytes } => {
                let opened = &mut self.opened[self.descriptors[fd]];
                let inode = &mut self.inodes[opened.inode];
                let position = if opened.appends { inode.live.len } else { opened.position };
                inode.write(offset.map_or(position, |offset| offset as usize), bytes);
                if offset.is_none() {
                    opened.position = position + bytes.len();
                }
            }
            Call::SetLen { fd, len } => self.inode(*fd).change(Change::Len(*len as usize)),
            &Call::Punch { fd, offset, len } => self.inode(fd).write(offset as usize, &vec![0; len as usize]),
            Call::BeginSync { thread, fd, .. } => {
                let inode = self.opened[self.descriptors[fd]].inode;
                self.syncing.insert(*thread, (inode, self.inodes[inode].history.len()));
            }
            Call::EndSync { thread } => {
                if let Some((inode, synced)) = self.syncing.remove(thread) {
                    self.inodes[inode].synced = self.inodes[inode].synced.max(synced);
                }
            }
            Call::MakeDir { path } => _ = self.create(Some(path), true),
            Call::Remove { path } => self.set_entries(&[(path, None)]),
            Call::Rename { from, to } => self.set_entries(&[(from, None), (to, self.find(from))]),
            Call::Link { from, to } => self.set_entries(&[(to, self.find(from))]),
            Call::Note(_) => {}
        }
        !matches!(call, Call::Duplicate { .. } | Call::Seek { .. } | Call::BeginSync { .. })
    }

    /// What a process sees, and so what is left if it is killed.
    pub(crate) fn live(&self) -> Tree {
        self.tree(&mut |inode| self.inodes[inode].live.clone())
    }

    pub(crate) fn after_power_loss(&self, survival: Survival, random: &mut StdRng) -> Tree {
        self.tree(&mut |number| {
            let (inode, mut state) = (&self.inodes[number], State::default());
            let keeps_last = survival.keeps_last_entry && number == self.last_changed_dir;
            for (position, change) in inode.history.iter().enumerate() {
                let chance = match change {
                    _ if keeps_last => f64::from(position + 1 == inode.history.len()),
                    Change::Sector(..) => survival.sectors,
                    Change::Len(_) => survival.lengths,
                    Change::Entries(_) => survival.entries,
                };
                if position < inode.synced || random.random_bool(chance) {
                    state.apply(change);
                }
            }
            state
        })
    }

    fn tree(&self, state_of: &mut dyn FnMut(usize) -> State) -> Tree {
        let (mut tree, mut queue) = (Tree::new(), vec![(PathBuf::new(), ROOT)]);
        while let Some((path, inode)) = queue.pop() {
            let State { mut bytes, len, entries } = state_of(inode);
            bytes.resize(len, 0);
            queue.extend(entries.into_iter().map(|(name, child)| (path.join(name), child)));
            if inode != ROOT {
                tree.insert(path, (!self.inodes[inode].is_dir).then_some(bytes));
            }
        }
        tree
    }

    fn inode(&mut self, fd: u64) -> &mut Inode {
        &mut self.inodes[self.opened[self.descriptors[&fd]].inode]
    }

    fn find(&self, path: &Path) -> Option<usize> {
        path.iter().try_fold(ROOT, |dir, name| self.inodes[dir].live.entries.get(name).copied())
    }

    fn create(&mut self, path: Option<&Path>, is_dir: bool) -> usize {
        let inode = self.inodes.len();
        self.inodes.push(Inode { is_dir, ..Inode::default() });
        path.iter().for_each(|path| self.set_entries(&[(path, Some(inode))]));
        inode
    }

    fn set_entries(&mut self, entries: &[(&Path, Option<usize>)]) {
        for together in entries.chunk_by(|(left, _), (right, _)| left.parent() == right.parent()) {
            let dir = self.find(together[0].0.parent().unwrap()).unwrap();
            let named = together.iter().map(|&(path, inode)| (path.file_name().unwrap().to_owned(), inode));
            self.inodes[dir].change(Change::Entries(named.collect()));
            self.last_changed_dir = dir;
        }
    }
}

pub(crate) fn read_tree(dir: &Path) -> Tree {
    let (mut tree, mut queue) = (Tree::new(), vec![dir.to_owned()]);
    while let Some(parent) = queue.pop() {
        for path in fs::read_dir(parent).unwrap().map(|entry| entry.unwrap().path()) {
            let bytes = path.is_file().then(|| fs::read(&path).unwrap());
            queue.extend(bytes.is_none().then(|| path.clone()));
            tree.insert(path.strip_prefix(dir).unwrap().to_owned(), bytes);
        }
    }
    tree
}

/// Pages of zeros become holes.
pub(crate) fn write_tree(tree: &Tree, dir: &Path) {
    for (path, bytes) in tree {
        let Some(bytes) = bytes else {
            fs::create_dir(dir.join(path)).unwrap();
            continue;
        };
        let file = File::create_new(dir.join(path)).unwrap();
        file.set_len(bytes.len() as u64).unwrap();
        for (number, page) in bytes.chunks(PAGE).enumerate().filter(|(_, page)| **page != [0; PAGE]) {
            file.write_all_at(page, (number * PAGE) as u64).unwrap();
        }
    }
}
