//! The logs of builds. Each is a file on the host that built it, and the database has its end for all hosts.
//!
//! A build writes `running.log`. At its end that becomes `latest.log` and, if the build made generation N, `N.log` too.
//! The log of a check that found nothing to do is dropped.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use rewarm_machine::blocking;
use rewarm_types::{Name, Reference};
use tokio::fs;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{Error, Images, Result};

const MAX_KEPT_BYTES: usize = 1 << 20;
const FOLLOWED_AT_ONCE_BYTES: usize = 64 << 10;

/// The log of a build that is under way.
#[derive(Clone)]
pub(crate) struct LiveLog {
    file: Arc<File>,
    has_grown: watch::Sender<()>,
}

impl LiveLog {
    /// A log that cannot be written does not fail a build.
    pub(crate) fn append(&self, bytes: &[u8]) {
        _ = (&*self.file).write_all(bytes);
        self.has_grown.send_replace(());
    }

    /// Reads it from its start, until `ended` is cancelled and all is read.
    pub(crate) fn follow(&self, ended: CancellationToken) -> LogFollower {
        LogFollower {
            file: Arc::clone(&self.file),
            has_grown: self.has_grown.subscribe(),
            ended,
            position: 0,
        }
    }
}

/// Reads a build's log as it grows. A slow reader loses nothing, and does not hold the build up.
pub struct LogFollower {
    file: Arc<File>,
    has_grown: watch::Receiver<()>,
    ended: CancellationToken,
    position: u64,
}

impl LogFollower {
    /// The next piece of the log, or `None` after its last.
    pub async fn next(&mut self) -> Option<String> {
        loop {
            let has_ended = self.ended.is_cancelled();
            self.has_grown.mark_unchanged();
            let mut bytes = self.read().await?;
            bytes.truncate(whole_characters(&bytes));
            if !bytes.is_empty() {
                self.position += bytes.len() as u64;
                return Some(String::from_utf8_lossy(&bytes).into_owned());
            } else if has_ended {
                return None;
            }
            self.ended.run_until_cancelled(self.has_grown.changed()).await;
        }
    }

    async fn read(&self) -> Option<Vec<u8>> {
        let file = Arc::clone(&self.file);
        let position = self.position;
        blocking(move || {
            let mut bytes = vec![0; FOLLOWED_AT_ONCE_BYTES];
            let length = file.read_at(&mut bytes, position).ok()?;
            bytes.truncate(length);
            Some(bytes)
        })
        .await
    }
}

/// The length of `bytes` without an end that more bytes could make a character of.
fn whole_characters(bytes: &[u8]) -> usize {
    let end = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let is_cut_off = str::from_utf8(end).is_err_and(|error| error.error_len().is_none());
    bytes.len() - if is_cut_off { end.len() } else { 0 }
}

impl Images {
    /// The log of a generation's build or, with none named, of the latest build, even if it failed or is under way.
    pub async fn log(&self, image: &Reference) -> Result<String> {
        let Reference { name, generation } = image;
        if generation.is_none()
            && self.is_building_here(name)
            && let Ok(bytes) = fs::read(self.running_log_path(name)).await
        {
            return Ok(String::from_utf8_lossy(&bytes).into_owned());
        }
        let kept = self.records().build_log(name, *generation).await?;
        // This host's file may be that of an earlier build.
        let is_current = |file: &Vec<u8>| kept.as_ref().is_none_or(|end| file.ends_with(end));
        let file = fs::read(self.log_path(name, *generation)).await.ok().filter(is_current);
        let Some(bytes) = file.or(kept) else {
            self.get(name)?.generation(*generation)?;
            return Err(Error::NoLog(image.clone()));
        };
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Whether this host has the log of a generation, and so built it.
    pub async fn has_built(&self, name: &Name, generation: u32) -> bool {
        fs::try_exists(self.log_path(name, Some(generation))).await.unwrap_or(false)
    }

    /// Opens `running.log`, to add to what it has.
    pub(crate) async fn open_running_log(&self, name: &Name) -> Result<LiveLog> {
        let path = self.running_log_path(name);
        blocking(move || {
            let file = std::fs::create_dir_all(path.with_file_name(""))
                .and_then(|()| File::options().read(true).append(true).create(true).open(&path))
                .map_err(rewarm_machine::Error::file(&path))?;
            Ok(LiveLog { file: Arc::new(file), has_grown: watch::Sender::default() })
        })
        .await
    }

    pub(crate) async fn drop_running_log(&self, name: &Name) {
        _ = fs::remove_file(self.running_log_path(name)).await;
    }

    /// Makes the running log the latest, and that of `generation` too if the build made one. No build fails for its log.
    pub(crate) async fn keep_running_log(&self, name: &Name, generation: Option<u32>) {
        let latest = self.log_path(name, None);
        if fs::rename(self.running_log_path(name), &latest).await.is_err() {
            // An earlier build's log must not pass for this one's.
            _ = fs::remove_file(&latest).await;
        }
        let log = fs::read(&latest).await.unwrap_or_default();
        let end = &log[log.len().saturating_sub(MAX_KEPT_BYTES)..];
        _ = self.records().keep_build_log(name, None, end.to_vec()).await;
        if generation.is_some() {
            _ = fs::hard_link(&latest, self.log_path(name, generation)).await;
            _ = self.records().keep_build_log(name, generation, end.to_vec()).await;
        }
    }

    /// Removes that of one generation, or all.
    pub(crate) async fn remove_logs(&self, name: &Name, generation: Option<u32>) {
        let path = self.log_path(name, generation);
        _ = if generation.is_some() {
            fs::remove_file(path).await
        } else {
            fs::remove_dir_all(path.with_file_name("")).await
        };
        _ = self.records().remove_build_logs(name, generation).await;
    }

    fn log_path(&self, name: &Name, generation: Option<u32>) -> PathBuf {
        let file = generation.map_or("latest".to_owned(), |number| number.to_string());
        self.host.data_dir().join(format!("logs/images/{name}/{file}.log"))
    }

    fn running_log_path(&self, name: &Name) -> PathBuf {
        self.log_path(name, None).with_file_name("running.log")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_follower_gets_all_from_the_start_and_no_half_of_a_character() {
        let log = LiveLog { file: Arc::new(tempfile::tempfile().unwrap()), has_grown: Default::default() };
        let ended = CancellationToken::new();
        log.append(b"caf\xc3");
        let mut follower = log.follow(ended.clone());
        assert_eq!(follower.next().await.unwrap(), "caf");

        let long = "€".repeat(FOLLOWED_AT_ONCE_BYTES);
        log.append(b"\xa9 \xff ");
        log.append(long.as_bytes());
        ended.cancel();
        let mut rest = String::new();
        while let Some(text) = follower.next().await {
            rest += &text;
        }
        assert_eq!(rest, format!("é \u{fffd} {long}"));
    }
}
