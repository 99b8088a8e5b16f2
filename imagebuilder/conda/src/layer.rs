//! A tool's packages as one tar stream, to unpack at a guest's root.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use rattler_conda_types::package::{FileMode, PathsJson, PrefixPlaceholder};
use tar::{Builder, EntryType, Header};

use crate::solve::Package;
use crate::{Environment, Tool, prefix};

/// Before the base's own programs on the `PATH`.
const PROGRAMS: &str = "usr/local/bin";

const LEFT_OUT: [&str; 5] = ["info", "man", "share/doc", "share/info", "share/man"];

/// A user waits for [`Tool::Ssh`] to be unpacked. Its server and rsync need none of the paths that start like these,
/// which are most of it.
const LEFT_OUT_OF_SSH: [&str; 9] = [
    "include/",
    "share/",
    "sbin/",
    "lib/krb5/",
    "lib/libgomp",
    "lib/libitm",
    "lib/libquadmath",
    "lib/libstdc++",
    "lib/terminfo",
];

/// Go, Ruby and PHP call the compiler by the names that it had when they were built.
const COMPILER_PREFIX: &str = "x86_64-conda-linux-gnu";
const COMPILER_PROGRAMS: [&str; 12] =
    ["ar", "as", "c++", "cc", "cpp", "g++", "gcc", "ld", "nm", "objcopy", "ranlib", "strip"];

/// One of the two archives within a package.
#[derive(Clone, Copy)]
enum Part {
    Info,
    Files,
}

impl Environment {
    /// Writes the tool's folder, and links to its programs. Those of its dependencies stay off the `PATH`.
    pub fn write_layer(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut layer = Builder::new(out);
        for package in &self.packages {
            self.add_package(package, &mut layer)
                .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", package.file)))?;
        }
        for program in COMPILER_PROGRAMS.iter().filter(|_| self.tool != Tool::Ssh) {
            let name = format!("{PROGRAMS}/{COMPILER_PREFIX}-{program}");
            add_link(&mut layer, Path::new(&name), &Path::new("/usr/bin").join(program))?;
        }
        layer.finish()
    }

    fn leaves_out(&self, path: &Path) -> bool {
        let text = path.to_string_lossy();
        let is_needless =
            || text.ends_with(".a") || LEFT_OUT_OF_SSH.iter().any(|start| text.starts_with(start));
        LEFT_OUT.iter().any(|left_out| path.starts_with(left_out)) || self.tool == Tool::Ssh && is_needless()
    }

    fn add_package(&self, package: &Package, layer: &mut Builder<&mut dyn Write>) -> io::Result<()> {
        let file = self.folder.join(&package.file);
        let placeholders = with_part(&file, Part::Info, read_placeholders)?;
        let prefix = self.tool.prefix();
        let folder = Path::new(prefix.trim_start_matches('/'));
        let is_on_path = self.tool != Tool::Ssh && self.tool.packages().contains(&&*package.name);
        with_part(&file, Part::Files, |stream| {
            for entry in tar::Archive::new(stream).entries()? {
                let mut entry = entry?;
                let path = entry.path()?.into_owned();
                let kind = entry.header().entry_type();
                if kind.is_dir() || self.leaves_out(&path) {
                    continue;
                }
                let name = folder.join(&path);
                // Python trusts a compiled module only if its source has kept its time.
                let mut header =
                    new_header(kind, entry.header().mode()? & 0o755 | 0o444, entry.header().mtime()?);
                if let Some(target) = entry.link_name()? {
                    let target = if kind.is_hard_link() { folder.join(target) } else { target.into_owned() };
                    layer.append_link(&mut header, &name, target)?;
                } else if let Some(placeholder) = placeholders.get(&path) {
                    let content = with_prefix(&mut entry, placeholder, &prefix)?;
                    header.set_size(content.len() as u64);
                    layer.append_data(&mut header, &name, &*content)?;
                } else {
                    header.set_size(entry.size());
                    layer.append_data(&mut header, &name, &mut entry)?;
                }
                if is_on_path
                    && let Ok(program) = path.strip_prefix("bin")
                    && program.iter().count() == 1
                {
                    add_link(layer, &Path::new(PROGRAMS).join(program), &Path::new(&prefix).join(&path))?;
                }
            }
            Ok(())
        })
    }
}

/// Gives `read` one part of a package, as a tar stream. The older format has both in one archive.
fn with_part<T>(file: &Path, part: Part, read: impl FnOnce(&mut dyn Read) -> io::Result<T>) -> io::Result<T> {
    let opened = BufReader::new(File::open(file)?);
    if file.extension().is_some_and(|extension| extension == "bz2") {
        return read(&mut bzip2::bufread::MultiBzDecoder::new(opened));
    }
    let start = match part {
        Part::Info => "info-",
        Part::Files => "pkg-",
    };
    let mut archive = zip::ZipArchive::new(opened)?;
    for index in 0..archive.len() {
        let member = archive.by_index(index)?;
        if member.name_raw().starts_with(start.as_bytes()) {
            return read(&mut zstd::Decoder::new(member)?);
        }
    }
    Err(io::Error::other("it is not a whole package"))
}

/// By path, the files that name the package's folder.
fn read_placeholders(stream: &mut dyn Read) -> io::Result<HashMap<PathBuf, PrefixPlaceholder>> {
    for entry in tar::Archive::new(stream).entries()? {
        let entry = entry?;
        if entry.path()? == Path::new("info/paths.json") {
            let paths = serde_json::from_reader::<_, PathsJson>(BufReader::new(entry))?.paths;
            return Ok(paths
                .into_iter()
                .filter_map(|path| Some((path.relative_path, path.prefix_placeholder?)))
                .collect());
        }
    }
    Err(io::Error::other("it has no list of its files"))
}

fn with_prefix(file: &mut impl Read, placeholder: &PrefixPlaceholder, prefix: &str) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    file.read_to_end(&mut content)?;
    match placeholder.file_mode {
        FileMode::Text => content = prefix::replace_in_text(&content, &placeholder.placeholder, prefix),
        FileMode::Binary => prefix::replace_in_binary(&mut content, &placeholder.placeholder, prefix),
    }
    Ok(content)
}

fn add_link(layer: &mut Builder<&mut dyn Write>, name: &Path, target: &Path) -> io::Result<()> {
    layer.append_link(&mut new_header(EntryType::Symlink, 0o777, 0), name, target)
}

fn new_header(kind: EntryType, mode: u32, mtime: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_mtime(mtime);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(0);
    header
}
