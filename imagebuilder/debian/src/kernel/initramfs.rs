//! Packs an init program and the kernel modules that it loads.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use cpio::NewcBuilder;
use elf::ElfBytes;
use elf::endian::LittleEndian;

use super::{Kernel, image};
use crate::compression;
use crate::error::{Error, IoContext, Result};

const PAGE_BYTES: usize = 4096;

const DIRECTORY: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;
const DATA: u32 = 0o100_644;
const CHARACTER_DEVICE: u32 = 0o020_600;

impl Kernel {
    /// Returns an uncompressed cpio archive of `/init`, `/dev/console`, the `extra` programs and `modules`.
    ///
    /// The modules and their dependencies are decompressed to `/modules/NN-name.ko`, so that loading them in name
    /// order works. Those built into the kernel are left out.
    pub fn initramfs(&self, init: &[u8], modules: &[&str], extra: &[(&str, &[u8])]) -> Result<Vec<u8>> {
        let modules = match &self.modules_dir {
            Some(dir) => {
                let mut order = LoadOrder::new(self, dir)?;
                modules.iter().try_for_each(|name| order.add(name))?;
                order.modules
            }
            None => self.check_built_in(modules).map(|()| Vec::new())?,
        };
        pack(init, &modules, extra).cannot("pack", Path::new("the initramfs"))
    }

    /// Those of `names` that this kernel has as modules to load.
    pub fn loadable<'a>(&self, names: &[&'a str]) -> Result<Vec<&'a str>> {
        let Some(dir) = &self.modules_dir else { return Ok(Vec::new()) };
        let loadable = read_list(&dir.join("modules.order"))?;
        Ok(names.iter().copied().filter(|name| loadable.contains_key(&canonical(name))).collect())
    }

    /// A kernel's file does not list what is built in, but the virtio drivers can be found in it.
    fn check_built_in(&self, modules: &[&str]) -> Result<()> {
        let elf = fs::read(&self.vmlinux).cannot("read", &self.vmlinux)?;
        let drivers = modules.iter().copied().filter(|name| name.starts_with("virtio"));
        let absent: Vec<_> = drivers.filter(|name| !image::has_driver(&elf, name)).collect();
        if absent.is_empty() {
            return Ok(());
        }
        let absent = absent.join(", ");
        Err(self.unusable(format!("it lacks {absent}; build them in, or name its folder of `modules`")))
    }

    fn unusable(&self, problem: String) -> Error {
        Error::UnusableKernel { name: self.release.clone(), problem }
    }
}

fn pack(init: &[u8], modules: &[Module], extra: &[(&str, &[u8])]) -> io::Result<Vec<u8>> {
    let mut archive = Cpio::default();
    archive.add("dev/console", |entry| entry.mode(CHARACTER_DEVICE).rdev_major(5).rdev_minor(1), &[])?;
    archive.add_directory("modules")?;
    for (path, content) in [("init", init)].iter().chain(extra) {
        archive.add(path.trim_start_matches('/'), |entry| entry.mode(PROGRAM), content)?;
    }
    let width = modules.len().to_string().len().max(2);
    for (index, Module { name, elf }) in modules.iter().enumerate() {
        archive.add(&format!("modules/{index:0width$}-{name}.ko"), |entry| entry.mode(DATA), elf)?;
    }
    let mut bytes = cpio::newc::trailer(archive.bytes)?;
    // QEMU's `microvm` loads the archive as high as it fits, and a last part of a page would lie over the ACPI tables in
    // memory's last page. Whole pages end below that one.
    bytes.resize(bytes.len().next_multiple_of(PAGE_BYTES), 0);
    Ok(bytes)
}

#[derive(Default)]
struct Cpio {
    bytes: Vec<u8>,
    directories: HashSet<String>,
}

impl Cpio {
    fn add(
        &mut self,
        path: &str,
        describe: fn(NewcBuilder) -> NewcBuilder,
        content: &[u8],
    ) -> io::Result<()> {
        // The kernel silently drops an entry whose folder has not come before it.
        if let Some((parent, _)) = path.rsplit_once('/') {
            self.add_directory(parent)?;
        }
        let length = u32::try_from(content.len()).map_err(io::Error::other)?;
        let mut writer = describe(NewcBuilder::new(path)).write(&mut self.bytes, length);
        writer.write_all(content)?;
        writer.finish().map(drop)
    }

    fn add_directory(&mut self, path: &str) -> io::Result<()> {
        if self.directories.insert(path.to_owned()) {
            self.add(path, |entry| entry.mode(DIRECTORY), &[])?;
        }
        Ok(())
    }
}

struct Module {
    name: String,
    elf: Vec<u8>,
}

/// Collects modules, each after those that it depends on.
struct LoadOrder<'a> {
    kernel: &'a Kernel,
    dir: &'a Path,
    loadable: HashMap<String, PathBuf>,
    /// Built in, or already collected.
    present: HashSet<String>,
    modules: Vec<Module>,
}

impl<'a> LoadOrder<'a> {
    fn new(kernel: &'a Kernel, dir: &'a Path) -> Result<Self> {
        let loadable = read_list(&dir.join("modules.order"))?;
        let present = read_list(&dir.join("modules.builtin"))?.into_keys().collect();
        Ok(Self { kernel, dir, loadable, present, modules: Vec::new() })
    }

    fn add(&mut self, name: &str) -> Result<()> {
        let name = canonical(name);
        if !self.present.insert(name.clone()) {
            return Ok(());
        }
        let Some(path) = self.loadable.get(&name) else {
            return Err(Error::UnknownModule { release: self.kernel.release.clone(), name });
        };
        // The list leaves out the extension of a compressed module.
        let plain = self.dir.join(path);
        let mut compressed = ["xz", "zst", "gz"].into_iter().map(|format| plain.with_added_extension(format));
        let path = compressed.find(|path| path.exists()).unwrap_or(plain);
        let elf = compression::to_elf(&fs::read(&path).cannot("read", &path)?).cannot("decompress", &path)?;
        let unusable = |problem: &str| self.kernel.unusable(format!("{} {problem}", path.display()));
        let (dependencies, magic) =
            field(&elf, "depends").zip(field(&elf, "vermagic")).ok_or_else(|| unusable("is not a module"))?;
        let built_for = magic.split(' ').next().unwrap_or_default();
        if built_for != self.kernel.release {
            return Err(unusable(&format!("is a module of {built_for}")));
        }
        for dependency in dependencies.split_terminator(',') {
            self.add(dependency)?;
        }
        self.modules.push(Module { name, elf });
        Ok(())
    }
}

/// The kernel treats '-' and '_' in a module's name alike.
fn canonical(name: &str) -> String {
    name.replace('-', "_")
}

/// Reads a list of module paths, by module name.
fn read_list(path: &Path) -> Result<HashMap<String, PathBuf>> {
    let list = fs::read_to_string(path).cannot("read", path)?;
    let entry = |line: &str| Some((canonical(line.rsplit('/').next()?.strip_suffix(".ko")?), line.into()));
    Ok(list.lines().filter_map(entry).collect())
}

/// A field of a module's description. `depends` has the names of the modules that it needs, separated by commas.
pub(crate) fn field<'a>(module: &'a [u8], name: &str) -> Option<&'a str> {
    let elf = ElfBytes::<LittleEndian>::minimal_parse(module).ok()?;
    let (fields, _) = elf.section_data(&elf.section_header_by_name(".modinfo").ok()??).ok()?;
    let value = |field: &'a [u8]| field.strip_prefix(name.as_bytes())?.strip_prefix(b"=");
    str::from_utf8(fields.split(|byte| *byte == 0).find_map(value)?).ok()
}
