//! `--copy-out`: putting a guest's files on the host. The guest wrote the archive, so it is unpacked
//! aside, and only the name that the user asked for is moved into place.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};

/// A tar stream as it arrives.
#[derive(Default)]
pub(crate) struct Archive(Option<File>);

impl Archive {
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let spool = match &mut self.0 {
            Some(spool) => spool,
            empty => empty.insert(tempfile::tempfile_in(".").context("writing to the current directory")?),
        };
        spool.write_all(bytes).context("receiving files")
    }

    pub(crate) fn unpack(self, guest_path: &str) -> Result<()> {
        let mut spool = self.0.context("the VM sent no archive")?;
        spool.rewind()?;
        unpack(spool, Path::new(guest_path), Path::new("."))
            .with_context(|| format!("copying out {guest_path}"))
    }
}

/// A plain relative path keeps its folders under `base`. Any other lands there by its last component.
pub(crate) fn destination(guest_path: &Path) -> Option<PathBuf> {
    let is_plain =
        guest_path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let name = guest_path.file_name()?;
    Some(if is_plain { guest_path.components().collect() } else { name.into() })
}

fn unpack(archive: impl io::Read, guest_path: &Path, base: &Path) -> Result<()> {
    let (Some(name), Some(destination)) = (guest_path.file_name(), destination(guest_path)) else {
        bail!("the path does not end in a name");
    };
    let destination = base.join(destination);
    let parent = destination.parent().unwrap_or(base);
    fs::create_dir_all(parent)?;
    let staging = tempfile::Builder::new().prefix(".rewarm-").tempdir_in(parent)?;
    tar::Archive::new(archive).unpack(staging.path())?;
    Ok(merge(&staging.path().join(name), &destination)?)
}

/// Files replace files, folders are merged, and links on either side are never followed.
fn merge(source: &Path, destination: &Path) -> io::Result<()> {
    let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
    if !(is_folder(source) && is_folder(destination)) {
        return fs::rename(source, destination);
    }
    fs::read_dir(source)?.try_for_each(|entry| {
        let name = entry?.file_name();
        merge(&source.join(&name), &destination.join(&name))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each entry is a file with this content, or a link if the content starts with `->`.
    fn archive(entries: &[(&str, &str)]) -> io::Cursor<Vec<u8>> {
        let mut builder = tar::Builder::new(Vec::new());
        for (path, content) in entries {
            let mut header = tar::Header::new_gnu();
            header.set_mode(0o644);
            header.set_size(0);
            if let Some(target) = content.strip_prefix("->") {
                header.set_entry_type(tar::EntryType::Symlink);
                builder.append_link(&mut header, path, target).unwrap();
            } else {
                header.set_size(content.len() as u64);
                builder.append_data(&mut header, path, content.as_bytes()).unwrap();
            }
        }
        io::Cursor::new(builder.into_inner().unwrap())
    }

    #[test]
    fn a_folder_is_merged_and_entries_beside_it_are_dropped() {
        let base = tempfile::tempdir().unwrap();
        fs::create_dir_all(base.path().join("a/out")).unwrap();
        fs::write(base.path().join("a/out/mine"), "kept").unwrap();
        unpack(archive(&[("out/new", "new"), (".profile", "evil")]), Path::new("a/out"), base.path())
            .unwrap();
        assert_eq!(fs::read_to_string(base.path().join("a/out/mine")).unwrap(), "kept");
        assert_eq!(fs::read_to_string(base.path().join("a/out/new")).unwrap(), "new");
        assert_eq!(fs::read_dir(base.path().join("a")).unwrap().count(), 1);
    }

    #[test]
    fn nothing_is_written_through_a_link() {
        let (base, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let link = format!("->{}", outside.path().display());
        assert!(
            unpack(archive(&[("out", &link), ("out/file", "evil")]), Path::new("out"), base.path()).is_err()
        );
        // Nor through one that an earlier copy left.
        unpack(archive(&[("out", &link)]), Path::new("out"), base.path()).unwrap();
        assert!(unpack(archive(&[("out/file", "evil")]), Path::new("out"), base.path()).is_err());
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_path_outside_the_checkout_lands_by_its_name() {
        assert_eq!(destination(Path::new("/var/log/x.log")).unwrap(), Path::new("x.log"));
        assert_eq!(destination(Path::new("../x")).unwrap(), Path::new("x"));
        assert_eq!(destination(Path::new("./a/b/")).unwrap(), Path::new("./a/b"));
        assert_eq!(destination(Path::new(".")), None);
    }
}
