//! From a tool's name and versions to its packages, in the cache.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use rattler_conda_types::{GenericVirtualPackage, MatchSpec, ParseStrictness, RepoDataRecord};
use rattler_solve::{SolverImpl, SolverTask, resolvo};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::download::{is_younger, mark_used, publish};
use crate::{Channel, Error, Result, Tool, Versions};

/// Part of each solution's name in the cache. Raise it when the choice of packages changes.
const FORMAT_VERSION: u32 = 1;

/// What a guest has at least. The C library is that of Debian 10.
const SYSTEM: [(&str, &str); 3] = [("__unix", "0"), ("__linux", "5.14"), ("__glibc", "2.28")];

const SOLVER_TIMEOUT: Duration = Duration::from_secs(120);

/// A tool with all its packages, which are in the cache.
#[derive(Clone, Debug)]
pub struct Environment {
    pub(crate) tool: Tool,
    pub(crate) packages: Vec<Package>,
    pub(crate) folder: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Package {
    pub(crate) name: String,
    version: String,
    subdir: String,
    pub(crate) file: String,
    sha256: String,
}

impl Environment {
    /// The tool's exact version.
    pub fn version(&self) -> &str {
        let main = self.packages.iter().find(|package| package.name == self.tool.packages()[0]);
        main.map_or("", |package| &package.version)
    }
}

impl Channel {
    /// Gets the newest `tool` among `versions`. An earlier choice is kept, unless it is older than `max_age`.
    pub fn environment(
        &self,
        tool: Tool,
        versions: &Versions,
        max_age: Option<Duration>,
        progress: &(dyn Fn(&str) + Sync),
    ) -> Result<Environment> {
        let key = blake3::hash(format!("{FORMAT_VERSION} {versions}").as_bytes()).to_hex();
        let path = self.folder("solutions").join(format!("{}-{:.16}.json", tool.name(), key.as_str()));
        let cached =
            fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<Vec<Package>>(&bytes).ok());
        let renew = || {
            progress("Choosing packages of conda-forge");
            let environment = self.fetch(tool, self.solve(tool, versions)?, progress)?;
            publish(&path, |file| Ok(serde_json::to_writer(file, &environment.packages)?))
                .map_err(Error::at(&path))?;
            self.remove_unused_packages();
            Ok(environment)
        };
        match cached {
            None => renew(),
            Some(packages) if max_age.is_none_or(|age| is_younger(&path, age)) => {
                self.fetch(tool, packages, progress)
            }
            Some(packages) => renew().or_else(|error| {
                progress(&format!(
                    "Going on with the cached {}, which may lack updates: {error}",
                    tool.name()
                ));
                self.fetch(tool, packages, progress)
            }),
        }
    }

    fn solve(&self, tool: Tool, versions: &Versions) -> Result<Vec<Package>> {
        let names = tool.packages();
        let mut records = self.records_for(&names)?;
        let is_main = |record: &RepoDataRecord| record.package_record.name.as_normalized() == names[0];
        // Such a version as `3.15.0rc2` is for those who ask for it. OpenSSH's releases only look like that: `10.5p1`.
        let allows_previews = tool == Tool::Ssh || versions.to_string().contains(char::is_alphabetic);
        records.retain(|record| !is_main(record) || allows_previews || !is_preview(record));
        let mut available: Vec<_> = records
            .iter()
            .filter(|record| is_main(record))
            .map(|record| record.package_record.version.version())
            .collect();
        if !available.iter().any(|version| versions.spec.matches(version)) {
            available.sort();
            let available = newest_of_each_series(available.iter().map(ToString::to_string));
            return Err(Error::NoSuchVersion { tool: tool.name(), wanted: versions.to_string(), available });
        }

        let unsolvable = |problem: &dyn ToString| Error::Unsolvable {
            tool: tool.name(),
            wanted: versions.to_string(),
            problem: problem.to_string(),
        };
        let specs = names
            .iter()
            .map(|name| MatchSpec::from_str(&format!("{name} {}", versions.spec), ParseStrictness::Lenient));
        let task = SolverTask {
            specs: specs.collect::<Result<_, _>>().map_err(|error| unsolvable(&error))?,
            virtual_packages: SYSTEM.map(virtual_package).into(),
            timeout: Some(SOLVER_TIMEOUT),
            ..SolverTask::from_iter([&records])
        };
        let solution = resolvo::Solver.solve(task).map_err(|error| unsolvable(&error))?;
        let mut packages: Vec<_> = solution.records.into_iter().map(Package::from).collect();
        packages.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(packages)
    }

    fn fetch(
        &self,
        tool: Tool,
        packages: Vec<Package>,
        progress: &(dyn Fn(&str) + Sync),
    ) -> Result<Environment> {
        let folder = self.folder("packages");
        packages.par_iter().try_for_each(|Package { subdir, file, sha256, .. }| {
            let path = folder.join(file);
            if path.exists() {
                mark_used(&path);
                return Ok(());
            }
            progress(&format!("Downloading {file}"));
            self.download(&format!("{subdir}/{file}"), &path, Some(sha256))
        })?;
        Ok(Environment { tool, packages, folder })
    }
}

impl From<RepoDataRecord> for Package {
    fn from(RepoDataRecord { package_record: record, identifier, .. }: RepoDataRecord) -> Self {
        Self {
            name: record.name.as_normalized().to_owned(),
            version: record.version.to_string(),
            subdir: record.subdir,
            file: identifier.to_string().replace('/', "_"),
            sha256: record.sha256.map(hex::encode).unwrap_or_default(),
        }
    }
}

fn is_preview(record: &RepoDataRecord) -> bool {
    record.package_record.version.to_string().contains(char::is_alphabetic)
}

fn virtual_package((name, version): (&str, &str)) -> GenericVirtualPackage {
    GenericVirtualPackage {
        name: name.parse().expect("the name is a constant"),
        version: version.parse().expect("the version is a constant"),
        build_string: "0".parse().expect("the build is a constant"),
    }
}

/// Lists the last of `sorted` for each first number, or for each first two if that would leave few.
fn newest_of_each_series(sorted: impl Iterator<Item = String>) -> String {
    let all: Vec<_> = sorted.collect();
    let newest = |parts: usize| {
        let series = |version: &String| version.split('.').take(parts).map(str::to_owned).collect::<Vec<_>>();
        let groups = all.chunk_by(|left, right| series(left) == series(right));
        groups.filter_map(|group| group.last().cloned()).collect::<Vec<_>>()
    };
    let by_major = newest(1);
    if by_major.len() > 4 { by_major } else { newest(2) }.join(", ")
}
