//! Decompresses a package on the host, where that is many times faster than on an emulated CPU.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::iter::Sum;
use std::path::{Path, PathBuf};

use crate::error::{IoContext, Result};
use crate::tool;

/// The room that packages take once installed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint {
    pub(crate) bytes: u64,
    pub(crate) files: u64,
}

impl Sum for Footprint {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self { bytes: a.bytes + b.bytes, files: a.files + b.files })
    }
}

/// A package file with uncompressed members.
#[derive(Debug)]
pub(crate) struct Deb {
    path: PathBuf,
    pub(crate) control: String,
    pub(crate) footprint: Footprint,
}

impl Deb {
    /// Writes the package `original` to `path`, uncompressed.
    pub(crate) fn decompress(original: &Path, path: PathBuf) -> Result<Self> {
        let control_tar = tool::run(tool::command("dpkg-deb").arg("--ctrl-tarfile").arg(original))?;
        let data_path = path.with_added_extension("tar");
        let data = File::create_new(&data_path).cannot("create", &data_path)?;
        std::fs::remove_file(&data_path).cannot("remove", &data_path)?;
        let output = data.try_clone().cannot("open", &data_path)?;
        tool::run(tool::command("dpkg-deb").arg("--fsys-tarfile").arg(original).stdout(output))?;

        let control = read_control(&control_tar).cannot("read", original)?;
        let footprint = measure(&data).cannot("read", original)?;
        write(&path, &control_tar, &data, footprint.bytes).cannot("write", &path)?;
        Ok(Self { path, control, footprint })
    }

    /// Unpacks what lies inside the given top-level folders of `root`, without owners or special mode bits.
    pub(crate) fn extract(&self, root: &Path, folders: &[&str]) -> Result<()> {
        let extract = || -> io::Result<()> {
            let mut members = ar::Archive::new(File::open(&self.path)?);
            let mut archive = tar::Archive::new(members.jump_to_entry(2)?);
            for entry in archive.entries()? {
                let mut entry = entry?;
                let path = entry.path()?;
                let parent = path.strip_prefix(".").unwrap_or(&path).parent();
                if parent.is_some_and(|parent| folders.iter().any(|folder| parent.starts_with(folder))) {
                    entry.unpack_in(root)?;
                }
            }
            Ok(())
        };
        extract().cannot("extract", &self.path)
    }
}

fn read_control(control_tar: &[u8]) -> io::Result<String> {
    for entry in tar::Archive::new(control_tar).entries()? {
        let mut entry = entry?;
        if entry.path()?.ends_with("control") {
            let mut control = Vec::new();
            entry.read_to_end(&mut control)?;
            return Ok(String::from_utf8_lossy(&control).into_owned());
        }
    }
    Err(io::Error::new(io::ErrorKind::InvalidData, "it has no control file"))
}

fn measure(mut data: &File) -> io::Result<Footprint> {
    data.rewind()?;
    let files =
        tar::Archive::new(data).entries_with_seek()?.try_fold(0, |count, entry| entry.map(|_| count + 1))?;
    Ok(Footprint { bytes: data.metadata()?.len(), files })
}

fn write(path: &Path, control_tar: &[u8], mut data: &File, data_bytes: u64) -> io::Result<()> {
    let mut members = ar::Builder::new(File::create_new(path)?);
    for (name, content) in [("debian-binary", b"2.0\n".as_slice()), ("control.tar", control_tar)] {
        members.append(&ar::Header::new(name.into(), content.len() as u64), content)?;
    }
    data.rewind()?;
    members.append(&ar::Header::new("data.tar".into(), data_bytes), data)
}
