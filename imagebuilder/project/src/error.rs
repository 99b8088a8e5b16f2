//! What can go wrong while reading a project.

use std::io;
use std::path::{Path, PathBuf};

use rewarm_types::Source;

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to read a project. No message holds a URL's credentials.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant and fields")]
pub enum Error {
    #[cfg(feature = "recipes")]
    #[error(transparent)]
    Recipe(#[from] crate::RecipeError),
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("cannot send the project's files: {0}")]
    Send(io::Error),
    #[error("cannot run git: {0}; install the package git")]
    NoGit(io::Error),
    #[error("git {subcommand} failed: {message}")]
    Git { subcommand: &'static str, message: String },
    #[error(transparent)]
    Source(#[from] rewarm_types::BadSource),
    #[error("{0} is not in a git repository; run `git init && git add . && git commit` there")]
    NotARepository(Source),
    #[error("{0} has no committed files, and images hold commits only; run `git add . && git commit` there")]
    NothingCommitted(Source),
    #[error("{repository} has no branch, tag or commit named {reference:?}")]
    UnknownReference { repository: Source, reference: String },
    #[error("cannot fetch {repository}; check the URL, and that git reaches it without a prompt:\n{message}")]
    Fetch { repository: Source, message: String },
    #[error("cannot push to {repository}: {message}")]
    Push { repository: Source, message: String },
    #[error("{repository} rejects the push: {reason}")]
    Rejected { repository: Source, reason: String },
    #[error("the Dockerfile {0} is not committed in the project")]
    NoDockerfile(String),
    #[error("submodule {}: {cause}", path.display())]
    Submodule { path: PathBuf, cause: Box<Error> },
    #[error(
        "no admin's build of this repository has used {0}, and it cannot be read without the host's credentials; an admin can allow it with a clean build, as `rewarm image build --clean` makes"
    )]
    Unapproved(Source),
    #[error("what the working tree has beyond its pushed commits is over {0}")]
    UploadTooLarge(String),
    #[error("the working tree's upload is refused: {0}")]
    BadUpload(String),
    #[error("{0}")]
    Refused(String),
    #[error("cannot get {} from Git LFS: {said}", path.display())]
    LargeFile { path: PathBuf, said: String },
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

/// What git and git-lfs say when a server is down, busy or out of reach.
const SIGNS_OF_AN_OUTAGE: [&str; 11] = [
    "(internal server error)",
    "could not resolve host",
    "failed to connect",
    "connection refused",
    "connection reset",
    "timed out",
    "empty reply from server",
    "early eof",
    "returned error: 429",
    "returned error: 5",
    "http 5",
];

impl Error {
    /// Whether the server answered a fetch or a push with a redirect, which git does not follow with a token.
    pub fn is_redirect(&self) -> bool {
        matches!(self, Self::Fetch { message, .. } | Self::Push { message, .. } if message.contains("returned error: 30"))
    }

    /// Whether the same fetch or push may succeed later.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Fetch { message, .. } | Self::Push { message, .. } => {
                let message = message.to_lowercase();
                SIGNS_OF_AN_OUTAGE.iter().any(|sign| message.contains(sign))
            }
            Self::Submodule { cause, .. } => cause.may_pass(),
            _ => false,
        }
    }
}
