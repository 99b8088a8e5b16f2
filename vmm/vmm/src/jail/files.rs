//! The files that a VM's processes may open, by Landlock.
//!
//! Landlock also keeps a process from the memory, environment and descriptors of all outside its jail.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetStatus, Scope, make_bitflags,
};
use rewarm_blockstore::Resolved;
use rustix::fs::{Mode, OFlags};

use crate::error::{Context, Result};
use crate::process::OVERLAY_NAME;

/// What an older host lacks of this is left out.
const NEWEST: ABI = ABI::V9;

type Rights = BitFlags<AccessFs>;
const READ: Rights = make_bitflags!(AccessFs::{ReadFile});
const RUN: Rights = make_bitflags!(AccessFs::{ReadFile | Execute});
/// No links, sockets or pipes, which would mislead the controller when it reads the overlay.
const KEEP_FILES: Rights = make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate | MakeReg | RemoveFile});

/// Where the dynamic loader and libraries are.
const LIBRARIES: [&str; 7] =
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/nix/store", "/etc/ld.so.cache"];
/// Beside the `bin` that holds QEMU: its own libraries, modules and firmware. All of `share` could hold a
/// data directory.
const INSTALLED: [&str; 5] = ["lib", "lib64", "share/qemu", "share/seabios", "share/qemu-firmware"];

/// A list of what is allowed.
pub(super) struct Files(RulesetCreated);

impl Files {
    /// No file, no TCP port, no named socket, and no signal to the outside.
    pub(super) fn none() -> Result<Self> {
        let create = || {
            let ruleset = Ruleset::default().handle_access(AccessFs::from_all(NEWEST))?;
            ruleset.handle_access(AccessNet::from_all(NEWEST))?.scope(Scope::from_all(NEWEST))?.create()
        };
        create().map(Self).context("creating the Landlock rules")
    }

    /// The overlay and the stored data. The store's directories cannot be listed, and their files have random
    /// names or hashes, so the process finds only those that it was told of.
    pub(super) fn of_vm(base: &Resolved) -> Result<Self> {
        let mut files = Self::none()?;
        // A directory is opened to be flushed. The other files in this one, the lease among them, stay shut.
        files.allow(&open(Path::new("."))?, AccessFs::ReadDir.into())?;
        files.allow(&open(Path::new(OVERLAY_NAME))?, KEEP_FILES)?;
        files.allow(&open(&base.pack_dir)?, READ)?;
        // After a repair of its packs, a reader takes up a new block map and that map's pack list.
        let pack_lists = base.pack_dir.with_file_name("pins");
        for directory in base.boot_cache_dir.parent().into_iter().chain([&*pack_lists]) {
            if let Some(directory) = open_if_present(directory)? {
                files.allow(&directory, READ)?;
            }
        }
        Ok(files)
    }

    pub(super) fn allow_own_pagemap(&mut self) -> Result<()> {
        let pagemap = open(Path::new("/proc/self/pagemap"))?;
        self.allow(&pagemap, READ)?;
        // A rule names an inode, and `/proc` makes a new one for a file that nobody holds.
        std::mem::forget(pagemap);
        Ok(())
    }

    /// A child's cannot be named before the child exists, and by then the rules must be in force. What `/proc`
    /// guards like a process's memory stays out of reach.
    pub(super) fn allow_pagemaps(&mut self) -> Result<()> {
        self.allow(&open(Path::new("/proc"))?, READ)
    }

    /// What `program` needs to start. A child gets nothing that its parent lacks, so both `lists` get it.
    pub(super) fn allow_program(
        mut lists: [&mut Self; 2],
        program: &Path,
        input: Option<&File>,
    ) -> Result<()> {
        let program = program.canonicalize().context(program.display())?;
        let prefix = program.ancestors().nth(2).unwrap_or(Path::new("/"));
        let installed = INSTALLED.map(|part| prefix.join(part));
        let paths = LIBRARIES.iter().map(Path::new).chain(installed.iter().map(|path| &**path));
        for path in paths.chain([&*program]) {
            if let Some(file) = open_if_present(path)? {
                lists.iter_mut().try_for_each(|files| files.allow(&file, RUN))?;
            }
        }
        if let Some(input) = input {
            // Landlock neither guards a file in memory nor takes a rule for one.
            lists.iter_mut().for_each(|files| _ = files.allow(input, READ));
        }
        Ok(())
    }

    fn allow(&mut self, file: &impl AsFd, rights: Rights) -> Result<()> {
        (&mut self.0).add_rule(PathBeneath::new(file, rights)).map(drop).context("adding a Landlock rule")
    }

    /// Puts the list in force, or says in the log that this host cannot.
    pub(super) fn enforce(self) -> Result<()> {
        if !self.restrict().context("enforcing the Landlock rules")? {
            eprintln!(
                "rewarm-vm: this host has no Landlock, so this process can open any file of its user's"
            );
        }
        Ok(())
    }

    /// Returns whether the host has Landlock.
    pub(super) fn restrict(self) -> io::Result<bool> {
        Ok(self.0.restrict_self().map_err(io::Error::other)?.ruleset != RulesetStatus::NotEnforced)
    }
}

fn locate(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

fn open(path: &Path) -> Result<OwnedFd> {
    locate(path).context(format_args!("reaching {} without privileges", path.display()))
}

fn open_if_present(path: &Path) -> Result<Option<OwnedFd>> {
    match locate(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => Ok(None),
        located => located.map(Some).context(path.display()),
    }
}
