//! Stages a root file system that installs itself.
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

const FILES: [(&str, u32, &str); 5] = [
    (".installer/install.sh", 0o644, include_str!("../files/install.sh")),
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

    create_file(&root.join(".installer/steps"), 0o644, steps(&essential_plan, &plan).as_bytes())?;
    Ok(essential.iter().chain(&rest).map(|deb| deb.footprint).sum())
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

/// One line of arguments for each dpkg run.
fn steps(essential: &Plan, rest: &Plan) -> String {
    // The essential packages depend on each other in circles, and already work.
    let mut text = String::from("--force-depends --install");
    text.extend(essential.packages().map(|package| format!(" {}.deb", package.name)));
    for run in rest.0.chunk_by(|a, b| discriminant(a) == discriminant(b)) {
        text.push_str(match run[0] {
            Step::Unpack(_) => "\n--unpack",
            Step::Configure(_) => "\n--configure",
            Step::Remove(_) => "\n--force-depends --remove",
        });
        text.extend(run.iter().map(|step| match step {
            Step::Unpack(package) => format!(" {}.deb", package.name),
            Step::Configure(name) | Step::Remove(name) => format!(" {name}"),
        }));
    }
    text + "\n"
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
        let essential = Plan::parse("Inst dash (1 Debian [amd64])\nConf dash (1 Debian [amd64])");
        let rest = Plan::parse(
            "Inst a (1 Debian [all])\nInst b (1 Debian [all])\nConf a (1 Debian [all])\n\
             Inst c (1 Debian [all])\nConf b (1 Debian [all])\nConf c (1 Debian [all])",
        );
        assert_eq!(
            steps(&essential, &rest),
            "--force-depends --install dash.deb\n--unpack a.deb b.deb\n--configure a\n--unpack c.deb\n\
             --configure b c\n"
        );
    }
}
