//! The block store beside other ways to keep disks: sizes, imports, exports and diffs.

mod blockdiff;
mod diffs;
mod host;
mod keepers;
mod rewarm;
mod scale;
mod series;
mod sparse;
mod table;

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf, absolute};

use anyhow::Result;

use self::series::Series;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How often each tool takes its turn
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// A blockdiff binary to compare with
    #[arg(long, value_name = "PATH")]
    blockdiff: Option<PathBuf>,
    /// How many times the data the larger disk of `scale` holds
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(2..))]
    times: u32,
}

/// What every figure needs.
struct Bench {
    rewarm: PathBuf,
    /// Emptied before and after a run.
    scratch: PathBuf,
    rounds: usize,
}

impl Bench {
    /// An empty folder, which is removed when it is dropped.
    fn folder(&self) -> Result<tempfile::TempDir> {
        Ok(tempfile::tempdir_in(&self.scratch)?)
    }
}

/// Measures the figures `series`, `diffs`, `scale` and `empty`.
pub(crate) fn run(
    rewarm: &Path,
    work: &Path,
    options: &Options,
    wanted: impl Fn(&str) -> bool,
) -> Result<()> {
    let work = absolute(work)?.join("store");
    let bench =
        Bench { rewarm: absolute(rewarm)?, scratch: work.join("scratch"), rounds: options.rounds.get() };
    host::make_empty(&bench.scratch)?;
    if wanted("series") || wanted("diffs") {
        let series = Series::open(&work)?;
        let blockdiff = options.blockdiff.as_ref();
        let blockdiff = blockdiff.map(|path| blockdiff::measure(&bench, &absolute(path)?, &series));
        let blockdiff = blockdiff.transpose()?;
        if wanted("series") {
            table::compare(&bench, &series, blockdiff.as_ref())?;
        }
        if wanted("diffs") {
            diffs::compare(&bench, &series, blockdiff.as_ref())?;
        }
    }
    if wanted("scale") {
        scale::more_data(&bench, &Series::open(&work)?, options.times)?;
    }
    if wanted("empty") {
        scale::almost_empty(&bench)?;
    }
    Ok(fs::remove_dir_all(&bench.scratch)?)
}

/// By nearest rank, and NaN if there are no values.
fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples = crate::samples::Samples::new("");
    values.into_iter().for_each(|value| samples.push(value));
    samples.percentile(50)
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "missed" }
}
