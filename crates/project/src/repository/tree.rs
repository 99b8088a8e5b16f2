//! Reads a project's committed files by name.

use super::Repository;
use crate::error::{Error, Result};
use crate::git::Objects;

/// A project's files at its commit.
pub struct Tree {
    objects: Objects,
    /// Followed by a path, this names an object.
    stem: String,
    id_bytes: usize,
    top: Vec<String>,
}

impl Tree {
    pub(super) fn new(repository: &Repository) -> Result<Self> {
        // "./" is the folder that git runs in, which a bare repository refuses.
        let stem = format!("{}:{}", repository.commit, if repository.is_subfolder() { "./" } else { "" });
        let objects = Objects::new(&repository.dir)?;
        let mut tree = Self { objects, stem, id_bytes: repository.commit.len() / 2, top: Vec::new() };
        tree.top = tree.list("")?;
        if tree.top.is_empty() && repository.is_subfolder() {
            return Err(Error::NothingCommitted(repository.source.clone()));
        }
        Ok(tree)
    }

    /// The names at the top of the project.
    pub(crate) fn top(&self) -> &[String] {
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
        self.objects.read_start(&format!("{}{name}", self.stem), "blob", limit)
    }

    /// The names in a folder, or none if there is no such folder.
    pub fn list(&mut self, folder: &str) -> Result<Vec<String>> {
        let tree =
            self.objects.read_start(&format!("{}{folder}", self.stem), "tree", u64::MAX)?.unwrap_or_default();
        // Each entry is `MODE NAME`, a NUL, and a binary object id.
        let mut names = Vec::new();
        let mut rest = tree.as_slice();
        while let Some(end) = rest.iter().position(|byte| *byte == 0) {
            names.extend(
                String::from_utf8_lossy(&rest[..end]).split_once(' ').map(|(_, name)| name.to_owned()),
            );
            rest = rest.get(end + 1 + self.id_bytes..).unwrap_or_default();
        }
        Ok(names)
    }
}
