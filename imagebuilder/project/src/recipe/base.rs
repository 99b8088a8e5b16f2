//! `[base]`: the system that a build starts from.

use std::collections::BTreeMap;

use rewarm_conda::{Tool, Versions};
use rewarm_debian::BaseSpec;

use super::document::{Result, Schema, Table, Value};
use super::sections::input;

const DEFAULT_SUITE: &str = "bookworm";

pub(super) const SCHEMA: Schema = Schema {
    section: "base",
    keys: &["debian", "packages", "oci", "dockerfile", "context", "target", "args", "disk", "docker"],
};

/// Each kind of base, and the keys that go with it alone.
pub(super) const KINDS: [(&str, &[&str]); 4] =
    [("oci", &[]), ("dockerfile", &["context", "target", "args"]), ("disk", &[]), ("debian", &["packages"])];

/// `[base]`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BaseSection {
    /// Where the root file system comes from.
    pub system: System,
    /// Whether Docker runs in the guest. It is then the first service.
    pub docker: bool,
    /// What is added from conda-forge: `[tools]`, and the servers that the system lacks.
    pub tools: BTreeMap<Tool, Versions>,
}

/// Where a root file system comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum System {
    /// Debian's archive.
    Debian(BaseSpec),
    /// A registry's reference, or `oci:DIR:TAG`.
    Oci(String),
    /// A Dockerfile of the project.
    Dockerfile(Dockerfile),
    /// The name of a disk in the store.
    Disk(String),
}

/// How to build a Dockerfile. Paths are within the project.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dockerfile {
    /// The file.
    pub path: String,
    /// The folder that `COPY` reads.
    pub context: String,
    /// The stage to build, in place of the last.
    pub target: Option<String>,
    /// Values for its `ARG`s.
    pub args: BTreeMap<String, String>,
}

pub(super) fn read(table: &Table) -> Result<BaseSection> {
    let kind = KINDS.iter().map(|(kind, _)| *kind).find(|kind| table.has(kind)).unwrap_or("debian");
    for (other, keys) in KINDS.into_iter().filter(|(other, _)| *other != kind) {
        table
            .get::<()>(other, |value| Err(value.refuse(format!("and `{kind}` are both bases; keep one"))))?;
        for key in keys {
            table.get::<()>(key, |value| Err(value.refuse(format!("goes with a `{other}` base only"))))?;
        }
    }
    let docker = table.or_default("docker", Value::boolean)?;
    let name = |value: &Value| match value.text()?.trim() {
        "" => Err(value.refuse("is empty")),
        name => Ok(name.to_owned()),
    };
    let system = match kind {
        "oci" => System::Oci(table.or_default("oci", name)?),
        "disk" => System::Disk(table.or_default("disk", name)?),
        "dockerfile" => System::Dockerfile(Dockerfile {
            path: table.or_default("dockerfile", input)?,
            context: table.get("context", input)?.unwrap_or_else(|| ".".to_owned()),
            target: table.get("target", name)?,
            args: table.or_default("args", Value::environment)?,
        }),
        _ => System::Debian(debian(table, docker)?),
    };
    Ok(BaseSection { system, docker, tools: BTreeMap::new() })
}

/// `[tools]`
pub(super) fn tools(value: &Value) -> Result<BTreeMap<Tool, Versions>> {
    let tool = |(name, value): (&str, Value)| {
        let unknown = || value.refuse(format!("is none of {}", Tool::ALL.map(Tool::name).join(", ")));
        Ok((Tool::named(name).ok_or_else(unknown)?, value.versions()?))
    };
    value.entries()?.into_iter().map(tool).collect()
}

fn debian(table: &Table, docker: bool) -> Result<BaseSpec> {
    let checked = |value: &Value, spec: fn(String) -> BaseSpec| {
        let name = value.text()?;
        spec(name.clone()).validate().map_err(|error| value.refuse(format!("is wrong: {error}")))?;
        Ok(name)
    };
    let suite = |value: &Value| checked(value, |suite| BaseSpec { suite, packages: Vec::new() });
    let package = |value: &Value| {
        checked(value, |name| BaseSpec { suite: DEFAULT_SUITE.to_owned(), packages: vec![name] })
    };
    let suite = table.get("debian", suite)?.unwrap_or_else(|| DEFAULT_SUITE.to_owned());
    let mut packages = table.or_default("packages", |packages| packages.list(package))?;
    if docker {
        let split_off = if suite == "bookworm" { &[][..] } else { &["docker-cli", "docker-buildx"] };
        packages
            .extend(["docker.io", "docker-compose"].iter().chain(split_off).map(|name| (*name).to_owned()));
    }
    Ok(BaseSpec { suite, packages })
}
