//! Reading an upload, which may be hostile, on the server.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use rewarm_guest::tree::Limited;
use rewarm_types::tree::{MAX_TREE_BYTES, WorkingTree};
use tar::EntryType;

use super::patch::{self, Originals};
use super::{INTENDED, MAX_PATHS, MAX_UNPACKED_BYTES, PACK, PATCHES, REMOVED, STAGED, too_large};
use crate::error::{Error, Result};
use crate::git;
use crate::repository::archive::Archive;
use crate::repository::git_state::Staged;
use crate::repository::{Changes, Repository};

/// What may come between two files' contents. `tar` reads long names into memory, whatever their size.
const MAX_HEADER_BYTES: u64 = 16 << 10;

/// What is kept in memory beside the upload itself: its names, and the entries under `.git` but for the patches.
const MAX_KEPT_BYTES: u64 = MAX_TREE_BYTES + (32 << 20);

/// Bounds the memory that decompressing takes.
const MAX_WINDOW_LOG: u32 = 25;

/// An upload whose size and paths have been checked.
pub struct Upload {
    tree: WorkingTree,
    bytes: Vec<u8>,
    removed: BTreeSet<PathBuf>,
    written: BTreeMap<PathBuf, EntryType>,
    pub(in crate::repository) staged: Staged,
    pub(in crate::repository) pack: Vec<u8>,
}

impl std::fmt::Debug for Upload {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Upload").field("tree", &self.tree).finish_non_exhaustive()
    }
}

type Entry<'a, 'b> = tar::Entry<'a, &'b mut dyn Read>;

impl Upload {
    /// Checks the `bytes` that a client has sent for `tree`.
    pub fn new(tree: WorkingTree, bytes: Vec<u8>) -> Result<Self> {
        if !git::is_object_id(&tree.base) || !git::is_object_id(&tree.head) {
            return Err(refusal("its base and its head must be the full ids of commits"));
        } else if let Some(branch) = tree.branch.as_ref().filter(|branch| !is_branch_name(branch)) {
            return Err(refusal(format!("{branch:?} cannot be the name of a branch")));
        }
        let mut own = BTreeMap::<PathBuf, Vec<u8>>::new();
        let mut written = BTreeMap::new();
        let mut kept_bytes = 0;
        for_each_entry(&bytes, |name, entry| {
            let is_own = [REMOVED, PACK, STAGED, INTENDED].iter().any(|own| name == Path::new(own));
            kept_bytes += name.as_os_str().len() as u64 + if is_own { entry.size() } else { 0 };
            if kept_bytes > MAX_KEPT_BYTES {
                return Err(too_large(format!(
                    "{} of commits and names, the limit",
                    ByteSize(MAX_KEPT_BYTES)
                )));
            } else if is_own {
                return entry.read_to_end(own.entry(name.to_owned()).or_default()).map(drop).map_err(refusal);
            }
            let path = within_tree(name.strip_prefix(PATCHES).unwrap_or(name))?;
            if written.insert(path.to_owned(), entry.header().entry_type()).is_some() {
                return Err(refusal(format!("it has {path:?} twice")));
            }
            check_count(written.len())
        })?;
        let mut take = |name: &str| own.remove(Path::new(name)).unwrap_or_default();
        let mut removed = BTreeSet::new();
        for name in git::fields(&take(REMOVED)) {
            removed.insert(within_tree(Path::new(OsStr::from_bytes(name)))?.to_owned());
            check_count(written.len() + removed.len())?;
        }
        // A path below a link would lead wherever that does.
        let is_no_folder = |path: &Path| written.get(path).is_some_and(|kind| !kind.is_dir());
        if let Some(path) = written.keys().find(|path| path.ancestors().skip(1).any(is_no_folder)) {
            return Err(refusal(format!("the path {path:?} leaves the tree, through a link or a file")));
        }
        let staged = Staged { records: take(STAGED), intended: take(INTENDED), blobs: Vec::new() };
        Ok(Self { pack: take(PACK), tree, bytes, removed, written, staged })
    }

    /// What the client has said of it.
    pub fn tree(&self) -> &WorkingTree {
        &self.tree
    }

    /// What the client has sent.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether the base's file at `path` gives way.
    fn replaces(&self, path: &Path) -> bool {
        path.ancestors().any(|path| self.removed.contains(path) || self.written.contains_key(path))
    }

    /// Adds its files. `repository` has the originals of its patches.
    pub(in crate::repository) fn add_files(
        &self,
        repository: &Repository,
        archive: &mut Archive,
    ) -> Result<()> {
        let mut originals = Originals::new(repository, &self.tree.base);
        let mut patched_bytes = 0;
        for_each_entry(&self.bytes, |name, entry| {
            let Ok(path) = name.strip_prefix(PATCHES) else {
                return if self.written.contains_key(name) { archive.add_entry(name, entry) } else { Ok(()) };
            };
            let mode = entry.header().mode().map_err(refusal)? & 0o777;
            let mut patch = Vec::new();
            entry.take(MAX_TREE_BYTES).read_to_end(&mut patch).map_err(refusal)?;
            let unusable = || refusal(format!("the patch for {path:?} is of no file in the base"));
            let (original, frame) = patch::split(&patch).ok_or_else(unusable)?;
            within_tree(Path::new(original))?;
            let original = originals.read(original)?.ok_or_else(unusable)?;
            let content = patch::apply(&original, frame).map_err(refusal)?;
            patched_bytes += original.len().max(content.len()) as u64;
            if patched_bytes > MAX_UNPACKED_BYTES {
                return Err(unpacks_too_large());
            }
            archive.add_file(path, mode, content.len() as u64, &mut &*content)
        })
    }
}

impl Repository {
    /// [`Self::changes_since`], for the working tree that `upload` describes. Any commit of the repository will do.
    pub fn changes_for(
        &self,
        upload: &Arc<Upload>,
        image_commit: &str,
        image_git_digest: &str,
    ) -> Result<Option<Changes>> {
        let WorkingTree { base, branch, .. } = &upload.tree;
        if self.is_subfolder() {
            return Err(refusal("its image is of a folder, not of a whole repository"));
        }
        let Some(base) = self.first_published(std::slice::from_ref(base), image_commit)? else {
            return Err(Error::UnknownReference { repository: self.source.clone(), reference: base.clone() });
        };
        let at_base = Self {
            commit: base,
            branch: branch.clone(),
            follows_working_tree: false,
            git_state: Default::default(),
            upload: Some(Arc::clone(upload)),
            ..self.clone()
        };
        let Some(mut changes) = at_base.changes_since(image_commit, image_git_digest)? else {
            return Ok(None);
        };
        changes.retain_written(|path| !upload.replaces(path));
        changes.written.extend(upload.written.keys().cloned());
        let removed: BTreeSet<_> =
            changes.removed.into_iter().chain(upload.removed.iter().cloned()).collect();
        changes.removed = removed.into_iter().rev().collect();
        Ok(Some(changes))
    }
}

/// Visits files, links and folders, and refuses all else.
fn for_each_entry(
    bytes: &[u8],
    mut visit: impl FnMut(&Path, &mut Entry<'_, '_>) -> Result<()>,
) -> Result<()> {
    let mut decoder = zstd::Decoder::with_buffer(bytes).map_err(refusal)?;
    decoder.window_log_max(MAX_WINDOW_LOG).map_err(refusal)?;
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut input = Limited { input: decoder, allowance: &allowance };
    let mut archive = tar::Archive::new(&mut input as &mut dyn Read);
    let mut unpacked_bytes = 0_u64;
    for entry in archive.entries().map_err(refusal)? {
        let mut entry = entry.map_err(refusal)?;
        let name = entry.path().map_err(refusal)?.into_owned();
        let kind = entry.header().entry_type();
        if ![EntryType::Regular, EntryType::Symlink, EntryType::Directory].contains(&kind) {
            return Err(refusal(format!("{name:?} is not a file, a symbolic link or a folder")));
        }
        unpacked_bytes = unpacked_bytes.saturating_add(entry.size());
        if unpacked_bytes > MAX_UNPACKED_BYTES {
            return Err(unpacks_too_large());
        }
        allowance.set(entry.size());
        visit(&name, &mut entry)?;
        io::copy(&mut entry, &mut io::sink()).map_err(refusal)?;
        allowance.set(MAX_HEADER_BYTES);
    }
    Ok(())
}

/// A submodule brings a `.git` of its own, but the checkout's is not the upload's to write.
fn within_tree(path: &Path) -> Result<&Path> {
    let bytes = path.as_os_str().as_bytes();
    let is_plain = |part: &[u8]| !matches!(part, b"" | b"." | b"..") && !part.contains(&0);
    let mut parts = bytes.strip_suffix(b"/").unwrap_or(bytes).split(|byte| *byte == b'/');
    if parts.all(is_plain) && !path.starts_with(".git") {
        Ok(path)
    } else {
        Err(refusal(format!("the path {path:?} leaves the tree")))
    }
}

/// Enough of git's rules for the name to stay one word. The guest's git applies the rest.
fn is_branch_name(name: &str) -> bool {
    (1..=1024).contains(&name.len())
        && !name.contains(|each: char| each.is_ascii_control() || " ~^:?*[\\".contains(each))
}

fn check_count(paths: usize) -> Result<()> {
    if paths > MAX_PATHS { Err(too_large(format!("{MAX_PATHS} files, the limit"))) } else { Ok(()) }
}

fn unpacks_too_large() -> Error {
    too_large(format!("{}, the limit", ByteSize(MAX_UNPACKED_BYTES)))
}

fn refusal(cause: impl ToString) -> Error {
    Error::BadUpload(cause.to_string().replace(char::is_control, " "))
}
