//! `rewarm doctor`: what this host or a server has, what it lacks, and how to mend that.

#[cfg(feature = "host")]
mod examination;
#[cfg(feature = "host")]
mod host;
#[cfg(feature = "host")]
mod model;
mod server;
#[cfg(feature = "host")]
mod speed;
#[cfg(feature = "host")]
mod trial;

use anyhow::Result;
use serde::Serialize;

#[cfg(feature = "host")]
pub(super) use self::examination::examine_host;
pub(super) use self::server::examine_server;
use crate::output::{Printer, table};
use crate::percentiles::Percentiles;

#[derive(Default, Serialize)]
struct Diagnosis {
    ok: bool,
    /// The engine that would be used.
    #[cfg(feature = "host")]
    engine: Option<rewarm_vmm::Engine>,
    checks: Vec<Check>,
    /// As Debian and Ubuntu name them.
    missing_packages: Vec<&'static str>,
    install: Option<String>,
    /// Of the tiny guest, with `--vm`.
    #[serde(skip_serializing_if = "Option::is_none")]
    restore: Option<Percentiles>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    /// False only if it keeps rewarm from working.
    ok: bool,
    /// True for something that this host lacks, and that rewarm works without.
    note: bool,
    detail: String,
}

impl Diagnosis {
    fn record(&mut self, name: &'static str, result: Result<String, String>) {
        let ok = result.is_ok();
        self.checks.push(Check { name, ok, note: false, detail: result.unwrap_or_else(|problem| problem) });
    }

    fn note(&mut self, name: &'static str, detail: impl Into<String>) {
        self.checks.push(Check { name, ok: true, note: true, detail: detail.into() });
    }

    fn all_hold(&self) -> bool {
        self.checks.iter().all(|check| check.ok)
    }

    /// Returns the status to exit with.
    fn print(mut self, printer: Printer, advice: &str) -> Result<u8> {
        self.ok = self.all_hold();
        let rows = table(self.checks.iter().map(Check::row));
        printer.print(&self, |_| format!("{rows}\n{advice}"))?;
        Ok(u8::from(!self.ok))
    }
}

impl Check {
    fn row(&self) -> [String; 3] {
        let verdict = match self {
            Self { ok: false, .. } => "FAIL",
            Self { note: true, .. } => "note",
            Self { .. } => "ok",
        };
        [verdict.to_owned(), self.name.to_owned(), self.detail.clone()]
    }
}
