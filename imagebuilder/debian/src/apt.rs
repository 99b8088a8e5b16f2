//! A private apt, which resolves and downloads packages and never installs one.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::debs::Debs;
use crate::error::{Error, IoContext, Result};
use crate::{Archive, cache, keys, sources, tool};

/// The folders that apt expects under its root.
const FOLDERS: [&str; 8] = [
    "etc/apt/apt.conf.d",
    "etc/apt/preferences.d",
    "etc/apt/sources.list.d",
    "etc/apt/trusted.gpg.d",
    "tmp",
    "var/cache/apt",
    "var/lib/apt/lists/partial",
    "var/lib/dpkg",
];

/// - `Sandbox::User`: run by root, apt would become `_apt`, who cannot read the keys in this private folder.
/// - `ForceEssential`: apt would count itself as essential.
const SETTINGS: &str = r#"
APT::Architecture "amd64";
APT::Architectures { "amd64"; };
APT::Install-Recommends "false";
APT::Sandbox::User "root";
APT::Update::Error-Mode "any";
Acquire::Languages "none";
Acquire::Retries "3";
pkgCacheGen::ForceEssential ",";
"#;

const STATUS_FILE: &str = "var/lib/dpkg/status";

/// One version of a package.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Package {
    pub(crate) name: String,
    version: String,
    architecture: String,
}

impl Package {
    /// The name under which apt stores it.
    pub(crate) fn file_name(&self) -> String {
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
            let verb = words.next()?;
            let name = words.next()?.to_owned();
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
    debs: Debs,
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
        let sources = sources::list(archive.mirror.as_deref(), suite)?;
        let missing = tool::missing_tools();
        if !missing.is_empty() {
            return Err(Error::MissingTools(missing));
        }
        progress(&format!("Fetching the package lists of Debian {suite}"));
        let root = scratch.join(format!("apt-{suite}"));
        let apt = Self { suite, root, debs: Debs::open(&archive.cache_dir)?, progress };
        for folder in FOLDERS.map(|folder| apt.root.join(folder)) {
            fs::create_dir_all(&folder).cannot("create", &folder)?;
        }
        // With `Dir` set in the first file that it reads, apt looks for all others under that.
        let root = apt.root.display();
        apt.write(
            "apt.conf",
            format!("Dir \"{root}\";\nDir::State::Status \"{root}/{STATUS_FILE}\";{SETTINGS}"),
        )?;
        apt.write("etc/apt/sources.list", sources)?;
        apt.write(STATUS_FILE, "")?;
        keys::write(&apt.root.join("etc/apt/trusted.gpg.d"))?;
        tool::run_or(apt.command("apt-get").arg("update"), |output| Error::Lists {
            suite: suite.to_owned(),
            output,
        })?;
        Ok(apt)
    }

    fn write(&self, file: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let path = self.root.join(file);
        fs::write(&path, content).cannot("write", &path)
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
        self.simulate("install", wanted)
    }

    /// Also plans the updates of the packages that are installed.
    pub(crate) fn plan_with_updates(&self, wanted: &[&str]) -> Result<Plan> {
        self.simulate("dist-upgrade", wanted)
    }

    fn simulate(&self, action: &str, wanted: &[&str]) -> Result<Plan> {
        let simulation = tool::run_or(
            // Immediate configuration guards a running system, at the price of many more dpkg runs.
            self.command("apt-get")
                .args(["--simulate", "-oAPT::Immediate-Configure=false", action, "--"])
                .args(wanted),
            |output| Error::Unresolvable { suite: self.suite.to_owned(), output },
        )?;
        Ok(Plan::parse(&String::from_utf8_lossy(&simulation)))
    }

    /// Makes later plans start from a system whose dpkg has this status file.
    pub(crate) fn assume_status(&self, status: &[u8]) -> Result<()> {
        self.write(STATUS_FILE, status)
    }

    /// Makes later plans start from a system that has the packages with these control files.
    pub(crate) fn assume_installed<'c>(&self, controls: impl Iterator<Item = &'c str>) -> Result<()> {
        let status: String = controls
            .map(|control| format!("{}\nStatus: install ok installed\n\n", control.trim_end()))
            .collect();
        self.write(STATUS_FILE, status)
    }

    /// Names the installed packages that have newer versions.
    pub(crate) fn upgrades(&self) -> Result<Vec<String>> {
        let simulation = tool::run(self.command("apt-get").args(["--simulate", "dist-upgrade"]))?;
        Ok(upgraded(&String::from_utf8_lossy(&simulation)))
    }

    /// A kernel's package, and the packages of the kernel that it depends on at one exact version. Those that only
    /// point at others are left out.
    pub(crate) fn with_own_parts(&self, name: &str) -> Result<Vec<Package>> {
        let mut packages = Vec::new();
        let mut seen = BTreeSet::new();
        let mut wanted = vec![name.to_owned()];
        while let Some(request) = wanted.pop() {
            let record =
                tool::run(self.command("apt-cache").args(["show", "--no-all-versions", "--", &request]))?;
            let record = String::from_utf8_lossy(&record);
            // A name that is only provided by other packages has no record.
            let (package, parts) = parse_record(&record).ok_or_else(|| Error::UnknownPackages {
                suite: self.suite.to_owned(),
                names: vec![request],
            })?;
            wanted.extend(parts.into_iter().filter(|part| seen.insert(part.clone())));
            if !record.contains("(meta-package)") {
                packages.push(package);
            }
        }
        Ok(packages)
    }

    /// Returns each package's verified file, downloading those that the cache lacks.
    pub(crate) fn download(&self, packages: &[&Package]) -> Result<Vec<PathBuf>> {
        let cached = |package: &Package| self.debs.path(&package.file_name());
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
            // Writers that race on a name bring the same bytes, so no lock is needed.
            for package in missing {
                cache::publish(&self.root.join(package.file_name()), &cached(package))?;
            }
        }
        Ok(packages.iter().map(|package| self.debs.take(&package.file_name())).collect())
    }
}

/// The packages that a simulation replaces with another version, from lines such as `Inst a [1] (2 ...`.
fn upgraded(simulation: &str) -> Vec<String> {
    let upgrade = |line: &str| {
        let (name, versions) = line.strip_prefix("Inst ")?.split_once(' ')?;
        let (installed, rest) = versions.strip_prefix('[')?.split_once("] (")?;
        (rest.split(' ').next()? != installed).then(|| name.to_owned())
    };
    simulation.lines().filter_map(upgrade).collect()
}

/// Reads the output of `apt-cache show`. Also returns each `linux-` dependency on one version, as `NAME=VERSION`.
fn parse_record(record: &str) -> Option<(Package, Vec<String>)> {
    let field = |name: &str| record.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    let part = |dependency: &str| {
        let (name, version) = dependency.strip_suffix(')')?.split_once(" (= ")?;
        (name.starts_with("linux-") && !dependency.contains('|')).then(|| format!("{name}={version}"))
    };
    let package = Package {
        name: field("Package")?.to_owned(),
        version: field("Version")?.to_owned(),
        architecture: field("Architecture")?.to_owned(),
    };
    Some((package, field("Depends").unwrap_or_default().split(", ").filter_map(part).collect()))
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
    fn the_carried_keys_verify_the_archive_without_the_hosts() {
        let cache = tempfile::tempdir().unwrap();
        let apt =
            Apt::new(&Archive::new(cache.path().into()), "trixie-backports", cache.path(), &|_| {}).unwrap();
        let verifies_without = |keys: &str| {
            _ = fs::remove_file(apt.root.join("etc/apt/trusted.gpg.d").join(keys));
            tool::run(apt.command("apt-get").arg("update"))
        };
        verifies_without("host.gpg").unwrap();
        verifies_without("carried.gpg").unwrap_err();
    }

    #[test]
    fn only_another_version_of_an_installed_package_is_an_upgrade() {
        let simulation = "Inst new (1 Debian [all]) [git:amd64 ]\n\
                          Inst same [1] (1 Debian [all])\n\
                          Inst tzdata [2024a-1] (2025b-1 Debian [all]) [git:amd64 ]\n\
                          Conf tzdata (2025b-1 Debian [all])\n";
        assert_eq!(upgraded(simulation), ["tzdata"]);
    }
}
