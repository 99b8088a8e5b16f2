//! A private apt, which resolves and downloads packages and never installs one.

use std::collections::BTreeSet;
use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use crate::error::{Error, IoContext, Result};
use crate::{Archive, cache, tool};

/// One version of a package.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Package {
    pub(crate) name: String,
    version: String,
    architecture: String,
}

impl Package {
    /// The name under which apt stores it.
    fn file_name(&self) -> String {
        format!("{}_{}_{}.deb", self.name, self.version.replace(':', "%3a"), self.architecture)
    }
}

/// One thing that apt would have dpkg do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Unpack(Package),
    Configure(String),
    Remove(String),
}

/// The steps that install some packages, in an order that satisfies their dependencies.
#[derive(Debug)]
pub(crate) struct Plan(pub(crate) Vec<Step>);

impl Plan {
    /// Reads the output of `apt-get --simulate`.
    pub(crate) fn parse(simulation: &str) -> Self {
        let step = |line: &str| {
            let mut words = line.split(' ');
            let (verb, name) = (words.next()?, words.next()?.to_owned());
            match verb {
                "Inst" => {
                    let details = line.split_once('(')?.1.split_once("])")?.0;
                    let version = details.split_once(' ')?.0.to_owned();
                    let architecture = details.rsplit_once('[')?.1.to_owned();
                    Some(Step::Unpack(Package { name, version, architecture }))
                }
                "Conf" => Some(Step::Configure(name)),
                "Remv" => Some(Step::Remove(name)),
                _ => None,
            }
        };
        Self(simulation.lines().filter_map(step).collect())
    }

    pub(crate) fn packages(&self) -> impl Iterator<Item = &Package> {
        self.0.iter().filter_map(|step| match step {
            Step::Unpack(package) => Some(package),
            Step::Configure(_) | Step::Remove(_) => None,
        })
    }
}

/// apt with fresh, verified lists of one suite, and none of the host's sources, keys or settings.
pub(crate) struct Apt<'a> {
    suite: &'a str,
    root: PathBuf,
    debs_dir: PathBuf,
    progress: &'a dyn Fn(&str),
}

impl<'a> Apt<'a> {
    /// Sets apt up under `scratch` and fetches the package lists.
    pub(crate) fn new(
        archive: &Archive,
        suite: &'a str,
        scratch: &Path,
        progress: &'a dyn Fn(&str),
    ) -> Result<Self> {
        let sources = archive.mirror.as_deref().map(|mirror| mirror_sources(mirror, suite)).transpose()?;
        let missing = tool::missing_tools();
        if !missing.is_empty() {
            return Err(Error::MissingTools(missing));
        }
        progress(&format!("Fetching the package lists of Debian {suite}"));
        let debs_dir =
            path::absolute(archive.cache_dir.join("debs")).cannot("resolve", &archive.cache_dir)?;
        let apt = Self { suite, root: scratch.join("apt"), debs_dir, progress };
        let no_keys = scratch.join("no-keys");
        fs::create_dir(&no_keys).cannot("create", &no_keys)?;

        // Given no package, mmdebstrap only writes apt's configuration and Debian's default sources.
        tool::run(
            tool::command("mmdebstrap")
                .args(["--mode=chrootless", "--variant=extract", "--format=directory"])
                .args(["--architectures=amd64", "--skip=check/chrootless,check/qemu,check/signed-by"])
                .args(["--skip=update,cleanup", "--aptopt=Acquire::Retries \"3\""])
                .arg(r#"--setup-hook=cp "$MMDEBSTRAP_APT_CONFIG" "$1/apt.conf""#)
                // A file replaces the host's trusted.gpg, and a folder its trusted.gpg.d.
                .args(["--keyring", tool::KEYRING, "--keyring"])
                .args([no_keys.as_path(), Path::new("--"), Path::new(suite), &apt.root])
                .args(sources.into_iter().flatten())
                .current_dir(scratch),
        )?;
        tool::run_or(apt.command("apt-get").args(["update", "--error-on=any"]), |output| Error::Lists {
            suite: suite.to_owned(),
            output,
        })?;
        Ok(apt)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = tool::command(program);
        command.env("APT_CONFIG", self.root.join("apt.conf")).env("TMPDIR", self.root.join("tmp"));
        // Without Pattern-Only, an unknown name that holds '.' or '+' is tried as a regular expression.
        command.current_dir(&self.root).args(["--quiet", "-oAPT::Cmd::Pattern-Only=true"]);
        command
    }

    /// The text of `sources.list`.
    pub(crate) fn sources(&self) -> Result<Vec<u8>> {
        let path = self.root.join("etc/apt/sources.list");
        fs::read(&path).cannot("read", &path)
    }

    /// Refuses names that are neither a package nor provided by one.
    pub(crate) fn check_known(&self, names: &[&str]) -> Result<()> {
        let known = tool::run(self.command("apt-cache").args(["pkgnames", "--all-names"]))?;
        let known = String::from_utf8_lossy(&known);
        let known: BTreeSet<_> = known.lines().collect();
        let names: Vec<_> =
            names.iter().filter(|name| !known.contains(*name)).map(|name| (*name).to_owned()).collect();
        if names.is_empty() {
            Ok(())
        } else {
            Err(Error::UnknownPackages { suite: self.suite.to_owned(), names })
        }
    }

    /// Plans the installation of packages, given by name or by apt pattern.
    pub(crate) fn plan(&self, wanted: &[&str]) -> Result<Plan> {
        let simulation = tool::run_or(
            // Immediate configuration guards a running system, at the price of many more dpkg runs.
            self.command("apt-get")
                .args(["--simulate", "-oAPT::Immediate-Configure=false", "install", "--"])
                .args(wanted),
            |output| Error::Unresolvable { suite: self.suite.to_owned(), output },
        )?;
        Ok(Plan::parse(&String::from_utf8_lossy(&simulation)))
    }

    /// Makes later plans start from a system that has the packages with these control files.
    pub(crate) fn assume_installed<'c>(&self, controls: impl Iterator<Item = &'c str>) -> Result<()> {
        let status: String = controls
            .map(|control| format!("{}\nStatus: install ok installed\n\n", control.trim_end()))
            .collect();
        let path = self.root.join("var/lib/dpkg/status");
        fs::write(&path, status).cannot("write", &path)
    }

    /// Returns each package's verified file, downloading those that the cache lacks.
    pub(crate) fn download(&self, packages: &[&Package]) -> Result<Vec<PathBuf>> {
        let cached = |package: &Package| self.debs_dir.join(package.file_name());
        let missing: Vec<_> = packages.iter().filter(|package| !cached(package).exists()).collect();
        if !missing.is_empty() {
            (self.progress)(&match missing[..] {
                [package] => format!("Downloading {}", package.name),
                _ => format!("Downloading {} packages", missing.len()),
            });
            tool::run_or(
                self.command("apt-get")
                    .args(["download", "--"])
                    .args(missing.iter().map(|package| format!("{}={}", package.name, package.version))),
                |output| Error::Download { output },
            )?;
            fs::create_dir_all(&self.debs_dir).cannot("create", &self.debs_dir)?;
            // Writers that race on a name bring the same bytes, so no lock is needed.
            for package in missing {
                cache::publish(&self.root.join(package.file_name()), &cached(package))?;
            }
        }
        Ok(packages.iter().map(|package| cached(package)).collect())
    }
}

fn mirror_sources(mirror: &str, suite: &str) -> Result<Vec<String>> {
    if !mirror.contains("://") || mirror.starts_with('[') || mirror.contains(char::is_whitespace) {
        return Err(Error::InvalidMirror);
    }
    let mirror = mirror.trim_end_matches('/');
    let mut sources = vec![format!("deb {mirror} {suite} main")];
    if !matches!(suite, "sid" | "unstable") {
        sources.push(format!("deb {mirror} {suite}-updates main"));
        sources.push(format!("deb {mirror}-security {suite}-security main"));
    }
    Ok(sources)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_simulation_gives_the_names_that_apt_stores_files_under() {
        let plan = Plan::parse(
            "Reading package lists...\n\
             Inst git (1:2.39.5-0+deb12u2 Debian:12.9/stable, Debian-Security:12/stable-security [amd64]) []\n\
             Inst tzdata [2024a-1] (2025b-1 Debian:12.9/stable [all]) [git:amd64 ]\n\
             Conf git (1:2.39.5-0+deb12u2 Debian:12.9/stable [amd64])\n",
        );
        let files: Vec<_> = plan.packages().map(Package::file_name).collect();
        assert_eq!(files, ["git_1%3a2.39.5-0+deb12u2_amd64.deb", "tzdata_2025b-1_all.deb"]);
        assert_eq!(plan.0[2], Step::Configure("git".into()));
    }

    #[test]
    fn a_mirror_brings_its_security_updates() {
        let sources = mirror_sources("https://example.com/debian/", "bookworm").unwrap();
        assert_eq!(sources[2], "deb https://example.com/debian-security bookworm-security main");
    }
}
