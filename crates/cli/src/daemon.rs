//! Reaching the daemon, and starting one when none runs.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context as _, Result, anyhow};
use rewarm_server::api::{Context, Event};
use rewarm_server::{Client, Code, Failure, Incoming};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::progress::ProgressDisplay;

/// Long enough for an exiting daemon to finish.
const START_LIMIT: Duration = Duration::from_secs(30);

/// One command's link to the daemon.
pub(crate) struct Connection {
    pub(crate) client: Client,
    pub(crate) data_dir: PathBuf,
    pub(crate) context: Context,
    pub(crate) progress: ProgressDisplay,
}

/// How new this program is: its version, then its file's age. Later builds sort after earlier ones.
pub(crate) fn build() -> String {
    let modified = std::fs::metadata("/proc/self/exe").and_then(|metadata| metadata.modified());
    let seconds = modified.ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    let version =
        [env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR"), env!("CARGO_PKG_VERSION_PATCH")];
    format!(
        "{}-{:012}",
        version.map(|part| format!("{part:0>5}")).join("."),
        seconds.unwrap_or_default().as_secs()
    )
}

impl Connection {
    /// Makes a call, starting a daemon first if none answers.
    pub(crate) async fn call<T>(&self, call: impl AsyncFn(&Client) -> Result<T, Failure>) -> Result<T> {
        let deadline = Instant::now() + START_LIMIT;
        let mut pause = Duration::ZERO;
        loop {
            match call(&self.client).await {
                Err(failure) if failure.code == Code::NoDaemon && Instant::now() < deadline => {
                    tokio::time::sleep(pause).await;
                    pause = (pause * 2).clamp(Duration::from_millis(5), Duration::from_millis(250));
                    start(&self.data_dir)?;
                }
                result => return Ok(result?),
            }
        }
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        self.call(async |client| client.get(route).await).await
    }

    /// Opens a stream and shows its progress until the result comes.
    pub(crate) async fn follow<T: DeserializeOwned>(
        &self,
        route: &str,
        request: &impl Serialize,
    ) -> Result<T> {
        let (_writer, mut reader) = self.call(async |client| client.stream(route, request).await).await?;
        loop {
            match reader.next().await? {
                Incoming::Event(Event::Progress(progress)) => self.progress.show(progress),
                Incoming::Event(Event::Done(result)) => {
                    self.progress.finish();
                    return Ok(result);
                }
                Incoming::Event(Event::Failed(failure)) => return Err(failure.into()),
                Incoming::Event(Event::InputWanted | Event::Copied(_)) | Incoming::Data(..) => {}
            }
        }
    }
}

/// Returns once the new daemon listens, or has found that another holds the data directory. Until then
/// its standard error comes here, so the reason for a failure is shown and not just logged.
fn start(data_dir: &Path) -> Result<()> {
    let mut daemon = Command::new(std::env::current_exe().context("finding this program")?)
        .args(["serve", "--on-demand", "--data-dir"])
        .arg(data_dir)
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .context("starting the daemon")?;
    let mut complaint = String::new();
    daemon.stderr.take().context("the daemon's errors")?.read_to_string(&mut complaint)?;
    match complaint.trim_end() {
        "" => Ok(()),
        complaint => Err(anyhow!("the daemon did not start: {}", complaint.trim_start_matches("error: "))),
    }
}
