//! Stages a root file system that installs itself, or the packages to add to one.
//!
//! The essential packages are unpacked far enough to run a shell and dpkg. `/.installer` holds every package and
//! the list of dpkg runs that install them properly, which is what gives files their owners and mode bits.

use std::fs::{self, Permissions};
use std::mem::discriminant;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use rayon::prelude::*;

use crate::apt::{Apt, Plan, Step};
use crate::deb::{Deb, Footprint};
use crate::error::{IoContext, Result};

/// `usr-is-merged` stands in for `usrmerge`, which would convert a system that is merged from the start.
const ESSENTIAL: &str = "?or(?essential,?exact-name(usr-is-merged))";

const MERGED: [&str; 4] = ["bin", "lib", "lib64", "sbin"];

/// dpkg keeps the owner and mode of a folder that exists. In these, essential packages have only root's.
const EXTRACTED: [&str; 7] = ["bin", "etc", "lib", "lib64", "sbin", "usr", "var/cache"];

/// Where the packages are, within the root.
pub(crate) const FOLDER: &str = ".installer";
pub(crate) const STATUS_FILE: &str = "/var/lib/dpkg/status";

const SCRIPT: &str = include_str!("../files/install.sh");

const FILES: [(&str, u32, &str); 6] = [
    // Its presence tells the script that the system is new.
    (".installer/is-new", 0o644, ""),
    // A login through `su` or `sudo` would otherwise get a limit of 1,024.
    ("etc/security/limits.d/rewarm.conf", 0o644, "* - nofile 1048576\nroot - nofile 1048576\n"),
    ("etc/apt/apt.conf.d/50rewarm", 0o644, include_str!("../files/apt.conf")),
    ("etc/dpkg/dpkg.cfg.d/rewarm", 0o644, include_str!("../files/dpkg.cfg")),
    ("usr/sbin/policy-rc.d", 0o755, include_str!("../files/policy-rc.d")),
    ("var/lib/dpkg/status", 0o644, ""),
];

/// Fills `root` with an installer of the essential set and `packages`.
pub(crate) fn stage(apt: &Apt, packages: &[&str], root: &Path) -> Result<Footprint> {
    for folder in ["tmp", "var/cache"] {
        create_folder(&root.join(folder))?;
    }
    for folder in MERGED {
        let target = Path::new("usr").join(folder);
        create_folder(&root.join(&target))?;
        symlink(target, root.join(folder)).cannot("create", &root.join(folder))?;
    }
    for (path, mode, content) in FILES {
        create_file(&root.join(path), mode, content.as_bytes())?;
    }
    create_file(&root.join("etc/apt/sources.list"), 0o644, &apt.sources()?)?;

    let essential_plan = apt.plan(&[ESSENTIAL])?;
    let essential = fetch(apt, &essential_plan, root)?;
    for deb in &essential {
        deb.extract(root, &EXTRACTED)?;
    }
    apt.assume_installed(essential.iter().map(|deb| deb.control.as_str()))?;
    let plan = apt.plan(packages)?;
    let rest = fetch(apt, &plan, root)?;

    write_script(root, &(essential_step(&essential_plan) + &steps(&plan)))?;
    Ok(essential.iter().chain(&rest).map(|deb| deb.footprint).sum())
}

/// Fills `root` with an installer of what `packages` add to the system that `apt` assumes.
pub(crate) fn stage_addition(apt: &Apt, packages: &[&str], root: &Path) -> Result<Footprint> {
    let plan = apt.plan_with_updates(packages)?;
    write_script(root, &steps(&plan))?;
    Ok(fetch(apt, &plan, root)?.iter().map(|deb| deb.footprint).sum())
}

fn write_script(root: &Path, steps: &str) -> Result<()> {
    create_file(&root.join(FOLDER).join("install.sh"), 0o644, SCRIPT.as_bytes())?;
    create_file(&root.join(FOLDER).join("steps"), 0o644, steps.as_bytes())
}

fn fetch(apt: &Apt, plan: &Plan, root: &Path) -> Result<Vec<Deb>> {
    let packages: Vec<_> = plan.packages().collect();
    let originals = apt.download(&packages)?;
    (packages, originals)
        .into_par_iter()
        .map(|(package, original)| {
            Deb::decompress(&original, root.join(format!(".installer/{}.deb", package.name)))
        })
        .collect()
}

/// The essential packages depend on each other in circles, and already work.
fn essential_step(essential: &Plan) -> String {
    let files: String = essential.packages().map(|package| format!(" {}.deb", package.name)).collect();
    format!("--force-depends --install{files}\n")
}

/// One line of arguments for each dpkg run.
fn steps(plan: &Plan) -> String {
    let mut text = String::new();
    for run in plan.0.chunk_by(|a, b| discriminant(a) == discriminant(b)) {
        text.push_str(match run[0] {
            Step::Unpack(_) => "--auto-deconfigure --unpack",
            Step::Configure(_) => "--configure",
            Step::Remove(_) => "--force-depends --remove",
        });
        text.extend(run.iter().map(|step| match step {
            Step::Unpack(package) => format!(" {}.deb", package.name),
            Step::Configure(name) | Step::Remove(name) => format!(" {name}"),
        }));
        text.push('\n');
    }
    text
}

/// Creates a folder and its parents with modes that owe nothing to the caller's umask.
fn create_folder(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    path.parent().map(create_folder).transpose()?;
    fs::create_dir(path)
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o755)))
        .cannot("create", path)
}

fn create_file(path: &Path, mode: u32, content: &[u8]) -> Result<()> {
    path.parent().map(create_folder).transpose()?;
    fs::write(path, content)
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
        .cannot("write", path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_steps_of_one_kind_share_a_dpkg_run() {
        let rest = Plan::parse(
            "Inst a (1 Debian [all])\nInst b (1 Debian [all])\nConf a (1 Debian [all])\n\
             Inst c (1 Debian [all])\nConf b (1 Debian [all])\nConf c (1 Debian [all])",
        );
        assert_eq!(
            steps(&rest),
            "--auto-deconfigure --unpack a.deb b.deb\n--configure a\n--auto-deconfigure --unpack c.deb\n--configure b c\n"
        );
        assert_eq!(essential_step(&rest), "--force-depends --install a.deb b.deb c.deb\n");
    }
}
