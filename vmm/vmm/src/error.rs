//! What can go wrong with a VM.

use std::fmt::Display;
use std::io::ErrorKind;

/// The result of an operation on a VM.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on a VM failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A call to the host failed.
    #[error("{action}: {cause}")]
    Host {
        /// What was being done.
        action: String,
        /// What the host said.
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
    /// The `kvm` engine cannot run here.
    #[error("the kvm engine cannot run here: {0}")]
    Kvm(#[from] crate::KvmProblem),
    /// The host's CPU cannot stand for the baseline that was asked for.
    #[error("this host cannot run a `{baseline}` baseline: {problem}")]
    Baseline {
        /// What was asked for.
        baseline: crate::Baseline,
        /// Why not.
        problem: String,
    },
    /// QEMU is not installed.
    #[error("the qemu engine needs `{}`, which is not on the PATH", crate::QEMU_PROGRAM)]
    QemuMissing,
    /// The disk could not be opened or flushed.
    #[error(transparent)]
    Disk(#[from] rewarm_blockstore::Error),
    /// Saved state does not describe this machine, or the host refuses it.
    #[error("the saved machine state is unusable: {0}")]
    State(String),
    /// The VM process refused a request, and goes on.
    #[error("{0}")]
    Refused(String),
    /// The VM process has ended. This holds the end of its log.
    #[error("the VM stopped; its log says:\n{0}")]
    Stopped(String),
}

impl Error {
    /// For a failure of [`Vm::attach`](crate::Vm::attach): whether it proves that the VM has no process.
    pub fn is_process_gone(&self) -> bool {
        let Self::Host { cause, .. } = self else { return false };
        let kind = cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
        matches!(kind, Some(ErrorKind::NotFound | ErrorKind::ConnectionRefused))
    }
}

/// Names what was being done when a call to the host failed.
pub(crate) trait Context<T> {
    fn context(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<Box<dyn std::error::Error + Send + Sync>>> Context<T> for Result<T, E> {
    fn context(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::Host { action: action.to_string(), cause: cause.into() })
    }
}
