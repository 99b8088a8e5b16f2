//! The channel's list of packages. It has hundreds of megabytes, so only the records that are needed get parsed.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::time::Duration;

use rattler_conda_types::{PackageRecord, RepoDataRecord};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::download::is_younger;
use crate::{Channel, Error, Result};

const SUBDIRS: [&str; 2] = ["linux-64", "noarch"];

/// How long one download serves, so that the tools of one recipe share it.
const MAX_AGE: Duration = Duration::from_mins(10);

/// Dependencies that are left out. The base's own compiler is used, with the base's libraries. The project's `java`
/// runs Maven and Gradle, and a virtual environment brings its own pip.
const LEFT_OUT: [&str; 9] = [
    "binutils_linux-64",
    "gcc_impl_linux-64",
    "gcc_linux-64",
    "gfortran_linux-64",
    "gxx_impl_linux-64",
    "gxx_linux-64",
    "openjdk",
    "pip",
    "sysroot_linux-64",
];

/// `repodata.json`, by file name.
#[derive(Deserialize)]
struct RepoData<'a> {
    #[serde(borrow, default)]
    packages: HashMap<&'a str, &'a RawValue>,
    #[serde(borrow, default, rename = "packages.conda")]
    conda_packages: HashMap<&'a str, &'a RawValue>,
}

/// One file of the channel, whose record is not parsed yet.
struct Entry<'a> {
    subdir: &'static str,
    file: &'a str,
    record: &'a RawValue,
}

impl Channel {
    /// Every version of the packages `names`, and of all that they may depend on.
    pub(crate) fn records_for(&self, names: &[&str]) -> Result<Vec<RepoDataRecord>> {
        let texts = SUBDIRS.map(|subdir| self.repodata(subdir)).into_iter().collect::<Result<Vec<_>>>()?;
        let mut by_name: HashMap<&str, Vec<Entry>> = HashMap::new();
        for (subdir, text) in SUBDIRS.into_iter().zip(&texts) {
            let RepoData { packages, conda_packages } = serde_json::from_slice(text).map_err(|error| {
                Error::Download { file: format!("{subdir}/repodata.json"), problem: error.to_string() }
            })?;
            let has_newer_format =
                |file: &str| conda_packages.contains_key(&*file.replace(".tar.bz2", ".conda"));
            let older = packages.iter().filter(|(file, _)| !has_newer_format(file));
            for (&file, &record) in older.chain(&conda_packages) {
                // A file is called NAME-VERSION-BUILD.
                let name = file.rsplitn(3, '-').last().unwrap_or(file);
                by_name.entry(name).or_default().push(Entry { subdir, file, record });
            }
        }

        let mut records = Vec::new();
        let mut wanted: BTreeSet<String> = names.iter().map(|name| (*name).to_owned()).collect();
        while let Some(name) = wanted.pop_first() {
            for entry in by_name.remove(&*name).unwrap_or_default() {
                let Some(record) = self.parse(&entry)? else { continue };
                wanted.extend(record.package_record.depends.iter().map(|spec| name_in(spec).to_owned()));
                records.push(record);
            }
        }
        Ok(records)
    }

    fn repodata(&self, subdir: &str) -> Result<Vec<u8>> {
        let path = self.folder("index").join(format!("{subdir}.json.zst"));
        if !is_younger(&path, MAX_AGE) {
            self.download(&format!("{subdir}/repodata.json.zst"), &path, None)?;
        }
        File::open(&path).and_then(zstd::decode_all).map_err(Error::at(&path))
    }

    /// `None` for a record that cannot be read, or whose file could not be verified.
    fn parse(&self, Entry { subdir, file, record }: &Entry) -> Result<Option<RepoDataRecord>> {
        let package_record = serde_json::from_str::<PackageRecord>(record.get()).ok();
        let Some((mut package_record, identifier)) =
            package_record.filter(|record| record.sha256.is_some()).zip(file.parse().ok())
        else {
            return Ok(None);
        };
        package_record.subdir = (*subdir).to_owned();
        package_record.depends.retain(|spec| !LEFT_OUT.contains(&name_in(spec)));
        let url = self.url(&format!("{subdir}/{file}"))?;
        Ok(Some(RepoDataRecord { package_record, identifier, url, channel: None }))
    }
}

/// The package that a dependency such as `openssl >=3.3` names.
fn name_in(spec: &str) -> &str {
    spec.split([' ', '<', '>', '=', '[']).next().unwrap_or(spec)
}
