//! `[images]` in the settings, and keeping room on the disk.

use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytesize::{ByteSize, GIB};
use rewarm_machine::{Host, blocking};
use serde::Deserialize;

use crate::{Error, Images, Result};

const ROOM_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// How images are kept.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ImageRules {
    pub(crate) keep: NonZero<usize>,
    #[serde(with = "humantime_serde")]
    pub(crate) clean_every: Duration,
    pub(crate) debian_updates: bool,
    pub(crate) follow_paths: bool,
    pub(crate) max_builds: NonZero<usize>,
    min_free: Option<ByteSize>,
    pub(crate) http_registries: Vec<String>,
}

impl Default for ImageRules {
    fn default() -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            keep: NonZero::new(5).expect("it is not zero"),
            clean_every: Duration::from_hours(24),
            debian_updates: true,
            follow_paths: true,
            max_builds: NonZero::new(cpus / 4).unwrap_or(NonZero::<usize>::MIN),
            min_free: None,
            http_registries: Vec::new(),
        }
    }
}

impl ImageRules {
    pub(crate) fn is_due_for_cleaning(&self, set_up: SystemTime) -> bool {
        set_up.elapsed().is_ok_and(|age| age >= self.clean_every)
    }
}

impl Images {
    /// Whether the disk has less free than `min_free`.
    pub fn is_low_on_room(&self, rules: &ImageRules) -> bool {
        measure_room(&self.host, rules.min_free).is_ok_and(|(free, wanted)| free < wanted)
    }

    /// If the disk is low, evicts from `cache/`. Fails if it is still low.
    pub async fn make_room(&self, rules: &ImageRules) -> Result<()> {
        let host = Arc::clone(&self.host);
        let min_free = rules.min_free;
        blocking(move || {
            let (free, wanted) = measure_room(&host, min_free)?;
            if free >= wanted {
                return Ok(());
            }
            // Space comes back only when the last VM that maps a file has ended.
            host.store().shrink_cache(wanted - free)?;
            match measure_room(&host, min_free)? {
                (free, wanted) if free < wanted => {
                    Err(Error::NoRoom { free: ByteSize(free), wanted: ByteSize(wanted) })
                }
                _ => Ok(()),
            }
        })
        .await
    }

    /// Gives `work` up if the disk runs low, which leaves the rest to the VMs that people are using.
    pub async fn while_there_is_room<T>(
        &self,
        rules: &ImageRules,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.make_room(rules).await?;
        let watch = async {
            loop {
                tokio::time::sleep(ROOM_CHECK_INTERVAL).await;
                self.make_room(rules).await?;
            }
        };
        tokio::select! {
            result = work => result,
            result = watch => result,
        }
    }
}

/// The bytes that are free, and those that should be.
fn measure_room(host: &Host, min_free: Option<ByteSize>) -> Result<(u64, u64)> {
    let disk = nix::sys::statvfs::statvfs(host.data_dir());
    let disk = disk.map_err(|error| rewarm_machine::Error::file(host.data_dir())(error.into()))?;
    let default = (disk.blocks() * disk.fragment_size() / 20).min(4 * GIB);
    Ok((disk.blocks_available() * disk.fragment_size(), min_free.map_or(default, |size| size.0)))
}
