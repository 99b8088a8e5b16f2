//! The operator's programs that see each tool call, and may block it.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::redact::abridged;
use crate::work::Work;
use crate::{Error, Result};

const MAX_REASON_BYTES: usize = 4096;

/// `[[hooks]]`
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    /// A program and its arguments.
    pub command: Vec<String>,
    /// How long it may take; by default 30 seconds.
    #[serde(default, with = "humantime_serde")]
    pub timeout: Option<Duration>,
    /// Where it runs.
    #[serde(skip)]
    pub folder: PathBuf,
}

impl Work {
    /// A hook that fails in any way blocks the call, so that a broken guard is not an open one.
    pub(crate) async fn pass_hooks(&self, tool: &str, arguments: &Value) -> Result<()> {
        for hook in &self.environment.options.hooks {
            let call = json!({
                "session": self.log.id,
                "user": self.asked.user,
                "repository": self.origin.source.to_string(),
                "tool": tool,
                "arguments": arguments,
            });
            let limit = hook.timeout.unwrap_or(Duration::from_secs(30));
            let reason = match tokio::time::timeout(limit, hook.run(format!("{call}\n"))).await {
                Ok(Ok(output)) if output.status.success() => continue,
                Ok(Ok(output)) if output.stderr.trim_ascii().is_empty() => output.status.to_string(),
                Ok(Ok(output)) => abridged(String::from_utf8_lossy(&output.stderr).trim(), MAX_REASON_BYTES),
                Ok(Err(error)) => format!("it cannot be run: {error}"),
                Err(_) => format!("it did not answer within {}", humantime::format_duration(limit)),
            };
            return Err(Error::Invalid(format!("the operator's hook blocked this call: {reason}")));
        }
        Ok(())
    }
}

impl Hook {
    async fn run(&self, input: String) -> std::io::Result<std::process::Output> {
        let (program, arguments) = self.command.split_first().ok_or(std::io::ErrorKind::NotFound)?;
        let mut command = crate::host_command(program, arguments);
        command.current_dir(&self.folder).kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let mut stdin = child.stdin.take().ok_or(std::io::ErrorKind::BrokenPipe)?;
        // A hook need not read its input.
        let feed = async move { _ = stdin.write_all(input.as_bytes()).await };
        tokio::join!(feed, child.wait_with_output()).1
    }
}
