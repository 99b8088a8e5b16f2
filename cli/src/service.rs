//! What the commands that keep running have in common.

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};

/// Each connection, and each open pack, takes a descriptor.
pub(crate) fn raise_descriptor_limit() -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    // macOS states no hard limit, and refuses a soft one above its OPEN_MAX.
    let wanted = if cfg!(target_os = "macos") { most.min(10_240) } else { most };
    Ok(setrlimit(Resource::RLIMIT_NOFILE, wanted, most)?)
}

/// From now on SIGINT and SIGTERM do not end the process. The result waits for the next of them.
pub(crate) fn catch_signals() -> Result<impl AsyncFnMut() -> Signal> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move || {
        tokio::select! {
            _ = interrupt.recv() => Signal::SIGINT,
            _ = terminate.recv() => Signal::SIGTERM,
        }
    })
}
