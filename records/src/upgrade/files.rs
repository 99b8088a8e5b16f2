//! The files in which the first release kept a single host's records, and a member's copies of the fleet's.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// Each file's contents, by its path from the data directory.
pub(super) type Files = Vec<(String, Vec<u8>)>;

/// Where they go once the database has them. Nothing reads them there.
const RETIRED: &str = "backup/before-upgrade";

/// Folders that are plain files in every data directory, new ones too. That keeps the earlier release from starting,
/// finding no names and freeing everything. It also fails a program that would write a memory where none is read.
const BLOCKED: [(&str, &str); 2] = [
    ("names", "Disks and images are in the database: see `rewarm disk list` and `rewarm image list`.\n"),
    ("memories", "Memories are in the database: see `rewarm memory --help`.\n"),
];

/// Whether the earlier release was the last to use `data_dir`. It needed no database.
pub(crate) fn is_of_files(data_dir: &Path) -> bool {
    data_dir.join("names").is_dir()
}

/// Whether `data_dir` has any record as a file. It may, if it cannot be read.
pub(crate) fn has_files(data_dir: &Path) -> bool {
    !read_all(data_dir).is_ok_and(|files| files.is_empty())
}

pub(super) fn read_all(data_dir: &Path) -> Result<Files> {
    let mut paths = vm_files(data_dir)?;
    for folder in ["names", "upkeep", "snapshots"] {
        paths.extend(entries(&data_dir.join(folder))?);
    }
    let mut files = read(data_dir, paths)?;
    files.extend(read_memories(data_dir)?);
    Ok(files)
}

pub(super) fn read_memories(data_dir: &Path) -> Result<Files> {
    let root = data_dir.join("memories");
    let mut paths = entries(&root.join("everyone"))?;
    for folder in [entries(&root.join("user"))?, entries(&root.join("repository"))?].concat() {
        paths.extend(entries(&folder)?);
    }
    paths.retain(|path| path.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("md")));
    read(data_dir, paths)
}

/// Call it once the database has all their records, durably. It can be repeated after a kill.
pub(crate) fn retire_files(data_dir: &Path) -> Result<()> {
    let retired = data_dir.join(RETIRED);
    let retire = |name: &str| {
        let path = data_dir.join(name);
        if !path.is_dir() {
            return Ok(());
        }
        // An empty one may be back, made by a daemon of the earlier release that then failed to start.
        fs::remove_dir(&path).or_else(|_| fs::rename(&path, retired.join(name))).map_err(Error::file(&path))
    };
    if !["names", "memories", "upkeep", "snapshots"].iter().any(|name| data_dir.join(name).is_dir()) {
        return block_earlier_release(data_dir);
    }
    // It marks the work as unfinished, and goes last.
    fs::create_dir_all(data_dir.join("upkeep"))
        .and_then(|()| fs::create_dir_all(&retired))
        .map_err(Error::file(&retired))?;
    for (name, _) in BLOCKED {
        retire(name)?;
        block_earlier_release(data_dir)?;
    }
    for path in vm_files(data_dir)? {
        let vm = path.parent().and_then(Path::file_name).unwrap_or_default();
        fs::rename(&path, retired.join(vm).with_extension("json")).map_err(Error::file(&path))?;
    }
    retire("snapshots")?;
    retire("upkeep")
}

/// Writes those of the [`BLOCKED`] files that are missing.
pub(crate) fn block_earlier_release(data_dir: &Path) -> Result<()> {
    for (name, notice) in BLOCKED {
        let path = data_dir.join(name);
        if !path.exists() {
            fs::write(&path, notice)
                .and_then(|()| File::open(data_dir)?.sync_all())
                .map_err(Error::file(&path))?;
        }
    }
    Ok(())
}

fn vm_files(data_dir: &Path) -> Result<Vec<PathBuf>> {
    let files = entries(&data_dir.join("vms"))?.into_iter().map(|folder| folder.join("vm.json"));
    Ok(files.filter(|file| file.exists()).collect())
}

fn read(data_dir: &Path, paths: Vec<PathBuf>) -> Result<Files> {
    let mut files = Vec::new();
    for path in paths.into_iter().filter(|path| !path.is_dir()) {
        if let Some(relative) = path.strip_prefix(data_dir).ok().and_then(Path::to_str) {
            files.push((relative.to_owned(), fs::read(&path).map_err(Error::file(&path))?));
        }
    }
    Ok(files)
}

/// What is in a folder, without the hidden files that editors and unfinished writes leave.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    match fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Vec::new())
        }
        listed => {
            let entries = listed.map_err(Error::file(folder))?.into_iter();
            let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
            Ok(visible.map(|entry| entry.path()).collect())
        }
    }
}
