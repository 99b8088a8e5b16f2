//! Taking new Git LFS objects out of the guest, and pushing them before the commits that point to them.

use std::collections::BTreeSet;
use std::sync::Arc;

use rewarm_forge::Purpose;
use rewarm_guest::Event;
use rewarm_guest::protocol::{Options, Stream};
use rewarm_machine::{Error as HostError, blocking};
use rewarm_project::Repository;
use rewarm_types::Source;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::fs::{self, File};
use tokio::io::AsyncWriteExt;

use super::{Vm, Work};
use crate::redact::MAX_SECRET_BYTES;
use crate::{Error, Result};

/// The limit for all objects of one push together.
const MAX_BYTES: u64 = 2 << 30;
const ABSENT: u8 = 4;
/// A pointer whose object the guest lacks came from the repository, which has the object.
const READ: &str = r#"[ -f "$0" ] || exit 4; exec cat "$0""#;

/// Objects that have been copied to the host and checked.
pub(crate) struct LargeFiles {
    storage: TempDir,
    ids: Vec<String>,
    total_bytes: u64,
}

/// What came of copying them.
pub(crate) enum Taken {
    All(LargeFiles),
    /// Why they cannot be pushed.
    Refused(String),
}

impl Work {
    /// Copies the objects with these `ids` that the guest has.
    pub(crate) async fn take_large_files(&self, vm: &Vm, ids: BTreeSet<String>) -> Result<Taken> {
        let scratch = self.sessions.runtime.images().mirrors_dir();
        fs::create_dir_all(&scratch).await.map_err(HostError::file(&scratch))?;
        let storage =
            blocking(move || tempfile::tempdir_in(&scratch).map_err(HostError::file(&scratch))).await?;
        let mut taken = LargeFiles { storage, ids: Vec::new(), total_bytes: 0 };
        for id in ids {
            if let Some(reason) = self.take_object(vm, id, &mut taken).await? {
                return Ok(Taken::Refused(reason));
            }
        }
        Ok(Taken::All(taken))
    }

    /// Returns why the object cannot be pushed, if that is so.
    async fn take_object(&self, vm: &Vm, id: String, taken: &mut LargeFiles) -> Result<Option<String>> {
        let path = Repository::large_file_in(taken.storage.path(), &id);
        let folder = path.parent().expect("an object lies in a folder");
        fs::create_dir_all(folder).await.map_err(HostError::file(folder))?;
        let mut file = File::create(&path).await.map_err(HostError::file(&path))?;
        let in_guest = Repository::large_file_in(".git/lfs".as_ref(), &id).display().to_string();
        let mut process = vm.start(["sh", "-c", READ, &in_guest], Options::default()).await?;
        // A secret may lie across two pieces of output.
        let redactor = self.log.redactor();
        let mut hasher = Sha256::new();
        let mut window = Vec::new();
        let status = loop {
            let bytes = match vm.ask(process.next()).await? {
                Event::Output(Stream::Stdout, bytes) => bytes,
                Event::Output(Stream::Stderr, _) => continue,
                Event::Exited(status) => break status,
            };
            taken.total_bytes += bytes.len() as u64;
            window.drain(..window.len().saturating_sub(MAX_SECRET_BYTES));
            window.extend_from_slice(&bytes);
            if taken.total_bytes > MAX_BYTES {
                return Ok(Some(
                    "its new files in Git LFS are larger than 2 GiB together, the limit".to_owned(),
                ));
            } else if let Some(secret) = redactor.find(&window) {
                return Ok(Some(format!("a file in Git LFS holds the value of {secret}")));
            }
            hasher.update(&bytes);
            file.write_all(&bytes).await.map_err(HostError::file(&path))?;
        };
        file.flush().await.map_err(HostError::file(&path))?;
        let digest = hex::encode(hasher.finalize());
        match status {
            ABSENT => {}
            0 if digest == id => taken.ids.push(id),
            _ => {
                return Err(Error::Guest {
                    what: "reading from Git LFS",
                    said: format!("{in_guest} is damaged"),
                });
            }
        }
        Ok(None)
    }

    pub(crate) async fn push_large_files(
        &self,
        repository: Arc<Repository>,
        files: LargeFiles,
    ) -> Result<()> {
        if files.ids.is_empty() {
            return Ok(());
        }
        let push = move |address: &Source, token: Option<&str>| {
            repository.push_large_files((address, token), files.storage.path(), &files.ids)
        };
        self.with_credentials(Purpose::Push, Arc::new(push)).await
    }
}
