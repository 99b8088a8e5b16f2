//! A full disk on the host. Guests' writes wait for room, so nothing that depends on them may be given up meanwhile.

use std::time::Duration;

use crate::{Error, Host, Result};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Host {
    /// Whether the data directory's disk is full.
    pub fn is_full(&self) -> bool {
        rewarm_vmm::is_disk_full(self.data_dir())
    }

    /// Refuses work that a full disk would hold up or undo.
    pub fn require_room(&self) -> Result<()> {
        if self.is_full() { Err(Error::DiskFull(self.data_dir().to_owned())) } else { Ok(()) }
    }

    /// Returns once the disk is not full.
    pub async fn wait_for_room(&self) {
        while self.is_full() {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    /// A timeout whose clock stands still while the disk is full. `None` if `work` took longer than `limit`.
    pub async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        let mut left = limit;
        while !left.is_zero() {
            let step = left.min(CHECK_INTERVAL);
            if let Some(result) = self.clock().timeout(step, &mut work).await {
                return Some(result);
            } else if !self.is_full() {
                left -= step;
            }
        }
        None
    }

    /// Does `work`, and meanwhile calls `tell` whenever the disk becomes full, and whenever it has room again.
    pub async fn telling_of_room<T>(&self, tell: impl Fn(&str), work: impl Future<Output = T>) -> T {
        let watch = async {
            loop {
                tokio::time::sleep(CHECK_INTERVAL).await;
                if self.is_full() {
                    tell("The host's disk is full. Work is held, and goes on when there is room");
                    self.wait_for_room().await;
                    tell("The host's disk has room again");
                }
            }
        };
        tokio::select! {
            result = work => result,
            never = watch => never,
        }
    }
}
