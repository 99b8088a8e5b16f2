//! What can go wrong while fetching from Debian.

use std::io;
use std::path::{Path, PathBuf};

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to provide a kernel or a base.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant and fields")]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("fetching from Debian needs packages that this host lacks; install {}", .0.join(" "))]
    MissingTools(Vec<&'static str>),
    #[error("{program} failed:\n{output}")]
    Tool { program: String, output: String },
    #[error("{0:?} is not the name of a Debian release; use one such as \"bookworm\"")]
    InvalidSuite(String),
    #[error("{0:?} is not a Debian package name, which holds only a-z, 0-9, '+', '-' and '.'")]
    InvalidPackage(String),
    #[error("the Debian mirror is not a URL; give one such as https://mirror.example.com/debian")]
    InvalidMirror,
    #[error(
        "cannot fetch the package lists of Debian {suite:?}; check that name, the network and the mirror:\n{output}"
    )]
    Lists { suite: String, output: String },
    #[error("Debian {suite} has no package named {}; check the spelling", names.join(" or "))]
    UnknownPackages { suite: String, names: Vec<String> },
    #[error("these packages cannot be installed together on Debian {suite}; change the list:\n{output}")]
    Unresolvable { suite: String, output: String },
    #[error("cannot download from Debian; check the network and the mirror, then try again:\n{output}")]
    Download { output: String },
    #[error("cannot use the kernel {name}: {problem}")]
    UnusableKernel { name: String, problem: String },
    #[error("kernel {release} has no module named {name:?}")]
    UnknownModule { release: String, name: String },
}

impl Error {
    /// Whether the archive answered and could not provide a suite or a package, so that another may be worth a try.
    pub(crate) fn is_absence(&self) -> bool {
        const UNREACHABLE: [&str; 4] =
            ["failure resolving", "Could not resolve", "Could not connect", "Unable to connect"];
        match self {
            Self::Lists { output, .. } => !UNREACHABLE.iter().any(|words| output.contains(words)),
            Self::UnknownPackages { .. } => true,
            _ => false,
        }
    }
}

/// Names the file and the action in an I/O error.
pub(crate) trait IoContext<T> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause })
    }
}
