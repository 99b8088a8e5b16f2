//! `--copy-out`: putting a guest's files on the host. The guest wrote each archive, so only the path that the
//! user asked for says where it lands.

use std::fs::{self, File};
use std::io::{BufReader, Seek, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rewarm_guest::tree;

/// One command's tar streams, as they arrive.
#[derive(Default)]
pub(crate) struct CopyOut {
    spool: Option<File>,
    copied: Vec<PathBuf>,
}

impl CopyOut {
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let spool = match &mut self.spool {
            Some(spool) => spool,
            empty => empty.insert(tempfile::tempfile_in(".").context("writing to the current directory")?),
        };
        spool.write_all(bytes).context("receiving files")
    }

    pub(crate) fn unpack(&mut self, guest_path: &str) -> Result<()> {
        let mut unpack = || {
            let mut spool = self.spool.take().context("the VM sent no archive")?;
            spool.rewind()?;
            let target = destination(Path::new(guest_path)).context("the path does not end in a name")?;
            self.make_way(&target)?;
            anyhow::Ok(tree::unpack(BufReader::new(spool), &target)?)
        };
        unpack().with_context(|| format!("copying out {guest_path}"))
    }

    /// Makes the folders above `target`. Links among them are the user's, unless an earlier copy brought them.
    fn make_way(&mut self, target: &Path) -> Result<()> {
        for folder in target.ancestors().skip(1).filter(|folder| folder.is_symlink()) {
            let is_guests = self.copied.iter().any(|copied| folder.starts_with(copied));
            ensure!(!is_guests, "{} is a link from the VM", folder.display());
        }
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        self.copied.push(target.to_owned());
        Ok(())
    }
}

/// A plain relative path keeps its folders. Any other lands in the current directory by its last component.
pub(crate) fn destination(guest_path: &Path) -> Option<PathBuf> {
    let name = guest_path.file_name()?;
    let parts = guest_path.components().filter(|part| *part != Component::CurDir);
    let is_plain = parts.clone().all(|part| matches!(part, Component::Normal(_)));
    Some(if is_plain { parts.collect() } else { name.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_that_one_copy_brought_does_not_lead_the_next_away() {
        let (base, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (out, mut copies) = (base.path().join("out"), CopyOut::default());
        copies.make_way(&out).unwrap();
        fs::create_dir(&out).unwrap();
        std::os::unix::fs::symlink(outside.path(), out.join("link")).unwrap();
        assert!(copies.make_way(&out.join("link/deep/file")).is_err());
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_path_outside_the_checkout_lands_by_its_name() {
        assert_eq!(destination(Path::new("/var/log/x.log")).unwrap(), Path::new("x.log"));
        assert_eq!(destination(Path::new("../x")).unwrap(), Path::new("x"));
        assert_eq!(destination(Path::new("./a/b/")).unwrap(), Path::new("a/b"));
        assert_eq!(destination(Path::new(".")), None);
    }
}
