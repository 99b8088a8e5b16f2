//! Reads a project's files by name.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use rewarm_types::Source;

use super::Repository;
use crate::error::{Error, IoContext, Result};
use crate::git::Objects;

/// A project's files at its commit.
pub struct Tree {
    files: Files,
    top: Vec<String>,
    /// The name of the project's folder, or of its repository.
    name: String,
    /// The working tree, if its uncommitted files count.
    edited: Option<PathBuf>,
}

enum Files {
    /// `stem`, followed by a path, names an object.
    Committed {
        objects: Objects,
        stem: String,
        id_bytes: usize,
    },
    Folder(PathBuf),
}

impl Tree {
    /// The files as they are on disk instead.
    pub(crate) fn of_folder(folder: &Path) -> Result<Self> {
        let name = name_of(&Source::Path(folder.canonicalize().cannot("read", folder)?));
        let mut tree = Self { files: Files::Folder(folder.to_owned()), top: Vec::new(), name, edited: None };
        tree.top = tree.list("")?;
        Ok(tree)
    }

    pub(super) fn new(repository: &Repository) -> Result<Self> {
        // "./" is the folder that git runs in, which a bare repository refuses.
        let stem = format!("{}:{}", repository.commit, if repository.is_subfolder() { "./" } else { "" });
        let objects = Objects::new(&repository.dir)?;
        let id_bytes = repository.commit.len() / 2;
        let mut tree = Self {
            files: Files::Committed { objects, stem, id_bytes },
            top: Vec::new(),
            name: name_of(&repository.source),
            edited: repository.follows_working_tree.then(|| repository.dir.clone()),
        };
        tree.top = tree.list("")?;
        if tree.top.is_empty() && repository.is_subfolder() {
            return Err(Error::NothingCommitted(repository.source.clone()));
        }
        Ok(tree)
    }

    pub(crate) fn is_committed(&self) -> bool {
        matches!(self.files, Files::Committed { .. })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// A file as it is in the working tree, if that counts and has it.
    pub(crate) fn read_edited(&self, name: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        self.edited.as_ref().map_or(Ok(None), |root| read_file(&root.join(name), limit))
    }

    /// The names at the top of the project.
    pub fn top(&self) -> &[String] {
        &self.top
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.top.iter().any(|entry| entry == name)
    }

    /// The first `limit` bytes of a file.
    pub fn read(&mut self, name: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        if !self.has(name.split('/').next().unwrap_or(name)) || name.contains('\n') {
            return Ok(None);
        }
        match &mut self.files {
            Files::Committed { objects, stem, .. } => {
                objects.read_start(&format!("{stem}{name}"), "blob", limit)
            }
            Files::Folder(root) => read_file(&root.join(name), limit),
        }
    }

    /// The names in a folder, or none if there is no such folder.
    pub fn list(&mut self, folder: &str) -> Result<Vec<String>> {
        let (objects, stem, id_bytes) = match &mut self.files {
            Files::Committed { objects, stem, id_bytes } => (objects, stem, *id_bytes),
            Files::Folder(root) => {
                let entries = fs::read_dir(root.join(folder)).into_iter().flatten().flatten();
                let mut names: Vec<_> =
                    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
                names.sort();
                return Ok(names);
            }
        };
        let tree = objects.read_start(&format!("{stem}{folder}"), "tree", u64::MAX)?.unwrap_or_default();
        // Each entry is `MODE NAME`, a NUL, and a binary object id.
        let mut names = Vec::new();
        let mut rest = tree.as_slice();
        while let Some(end) = rest.iter().position(|byte| *byte == 0) {
            names.extend(
                String::from_utf8_lossy(&rest[..end]).split_once(' ').map(|(_, name)| name.to_owned()),
            );
            rest = rest.get(end + 1 + id_bytes..).unwrap_or_default();
        }
        Ok(names)
    }
}

fn read_file(path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
    if !path.is_file() {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)).cannot("read", path)?;
    Ok(Some(bytes))
}

/// The folder that `git clone` would make.
fn name_of(source: &Source) -> String {
    let address = source.to_string();
    let last =
        address.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or_default().trim_end_matches(".git");
    if ["", ".", ".."].contains(&last) { source.default_name() } else { last.to_owned() }
}
