//! Starting a daemon when none runs, or doing its work in this process.

use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result};
use rewarm_api::{Code, Failure};
use rewarm_daemon::failure;
use rewarm_images::Reporter;
use serde::Deserialize;
use tokio::sync::mpsc;

use crate::daemon::Connection;

impl Connection {
    /// Does a daemon's work in this process, with the threads that a daemon has, and shows its progress.
    pub(crate) async fn without_daemon<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Reporter) -> rewarm_daemon::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, mut steps) = mpsc::unbounded_channel();
        let report = Reporter::new(move |progress| _ = sender.send(progress));
        let working = tokio::task::spawn_blocking(move || {
            Ok(tokio::runtime::Runtime::new()?.block_on(work(report)).map_err(failure)?)
        });
        while let Some(progress) = steps.recv().await {
            self.progress.show(progress);
        }
        self.progress.finish();
        working.await?
    }
}

/// Returns once the new daemon listens, or has found that another holds the data directory. Until then
/// its standard error comes here, so the reason for a failure is shown and not just logged.
pub(crate) fn start_daemon(data_dir: &Path) -> Result<()> {
    let mut result = rewarm_vmm::memory_file("rewarm-daemon-failure")?;
    let mut daemon = Command::new(std::env::current_exe().context("finding this program")?)
        .args(["serve", "--json", "--on-demand", "--data-dir"])
        .arg(data_dir)
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(result.try_clone()?)
        .stderr(Stdio::piped())
        .spawn()
        .context("starting the daemon")?;
    let mut complaint = String::new();
    daemon.stderr.take().context("the daemon's errors")?.read_to_string(&mut complaint)?;
    if complaint.trim_end().is_empty() {
        return Ok(());
    }
    // A daemon that could not even report its failure as JSON has still said something.
    result.rewind()?;
    let failure = serde_json::from_reader(result).map(|Failed { error }| error);
    let Failure { code, message } =
        failure.unwrap_or_else(|_| Failure::new(Code::Internal, complaint.trim_end()));
    Err(Failure::new(code, format!("the daemon did not start: {message}")).into())
}

#[derive(Deserialize)]
struct Failed {
    error: Failure,
}
