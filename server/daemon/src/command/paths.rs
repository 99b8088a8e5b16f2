//! Single operations on a guest's files, through the agent's own tool.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use futures_util::{Stream, StreamExt};
use rewarm_api::{Code, Command, FileEntry};
use rewarm_guest::frame::{self, Decoder};
use rewarm_guest::protocol::{self, Change, FileFault, FileReply, FileRequest, MAX_LISTED_FILES, Tool};
use rewarm_guest::{Event, Input, Process};
use rewarm_leases::InUse;
use tokio_util::sync::CancellationToken;

use super::{ask, for_guest, printable};
use crate::{Error, Result};

const MAX_LISTING_BYTES: usize = 32 << 20;
const MAX_COMPLAINT_BYTES: usize = 4096;

/// A guest's files, as one user sees them.
pub struct Paths {
    workspace: Arc<InUse>,
    tool: protocol::Command,
}

/// The tool at work. Dropping this ends it.
pub struct Replies {
    workspace: Arc<InUse>,
    process: Process,
    decoder: Decoder,
    /// Output that the decoder has not been given.
    rest: Bytes,
    received_bytes: usize,
    complaint: Vec<u8>,
}

impl Paths {
    /// A relative path starts at `workdir`, or else at the checkout.
    pub fn new(workspace: InUse, user: Option<String>, workdir: Option<String>) -> Self {
        let argv = Tool::Files.argv().map(str::to_owned).into();
        Self {
            tool: for_guest(&workspace, &Command { argv, user, workdir, ..Command::default() }),
            workspace: Arc::new(workspace),
        }
    }

    /// Makes a request that answers with one entry.
    pub async fn entry(&self, request: FileRequest) -> Result<FileEntry> {
        self.start(request).await?.1.entry().await
    }

    /// Makes a request that answers with any number of entries.
    pub async fn entries(&self, request: FileRequest) -> Result<Vec<FileEntry>> {
        let mut replies = self.start(request).await?.1;
        let mut entries = Vec::new();
        while let Some(FileReply::Entry(entry)) = replies.patiently().await? {
            entries.push(entry);
            if entries.len() > MAX_LISTED_FILES || replies.received_bytes > MAX_LISTING_BYTES {
                return Err(Error::new(Code::BadRequest, "the listing is larger than 32 MiB, the limit"));
            }
        }
        Ok(entries.into_iter().map(Into::into).collect())
    }

    /// A failure after the first byte breaks the body off, as does `ended`.
    pub async fn read(&self, path: String, ended: CancellationToken) -> Result<Body> {
        let (_, mut replies) = self.start(FileRequest::Read { path }).await?;
        replies.entry().await?;
        Ok(Body::from_stream(futures_util::stream::try_unfold(
            (replies, ended),
            |(mut replies, ended)| async move {
                let bytes =
                    ended.run_until_cancelled(replies.bytes()).await.ok_or_else(Error::unauthorized)??;
                Ok::<_, Error>(bytes.map(|bytes| (bytes, (replies, ended))))
            },
        )))
    }

    /// Writes a file, and makes the folders above it.
    pub async fn write(&self, path: String, content: impl Stream<Item = Result<Bytes>>) -> Result<FileEntry> {
        let (mut input, mut replies) = self.start(FileRequest::Write { path }).await?;
        let feed = async move {
            let mut content = std::pin::pin!(content);
            while let Some(bytes) = content.next().await {
                input.write(&bytes?).await;
            }
            input.close();
            Ok(())
        };
        let answer = async { replies.next().await.and_then(expect_entry) };
        tokio::try_join!(feed, answer).map(|((), entry)| entry)
    }

    /// Returns once changes are being noted.
    pub async fn watch(&self, path: String, recursive: bool) -> Result<Replies> {
        let (_, mut replies) = self.start(FileRequest::Watch { path, recursive }).await?;
        replies.entry().await.map(|_| replies)
    }

    async fn start(&self, request: FileRequest) -> Result<(Input, Replies)> {
        let machine = self.workspace.machine();
        let (mut input, process) = machine.checked(machine.guest().start(self.tool.clone())).await?;
        input.write(&frame::encode(&request)).await;
        let (decoder, rest, received_bytes, complaint) = Default::default();
        Ok((
            input,
            Replies {
                workspace: Arc::clone(&self.workspace),
                process,
                decoder,
                rest,
                received_bytes,
                complaint,
            },
        ))
    }
}

impl Replies {
    /// `None` once the watched folder is gone. Safe to cancel.
    pub async fn change(&mut self) -> Result<Option<(Change, String)>> {
        Ok(match self.next().await? {
            Some(FileReply::Changed(change, path)) => Some((change, path)),
            _ => None,
        })
    }

    async fn entry(&mut self) -> Result<FileEntry> {
        self.patiently().await.and_then(expect_entry)
    }

    async fn patiently(&mut self) -> Result<Option<FileReply>> {
        let workspace = Arc::clone(&self.workspace);
        ask(workspace.machine(), async { Ok(self.next().await) }).await?
    }

    async fn next(&mut self) -> Result<Option<FileReply>> {
        while let Some(mut bytes) = self.bytes().await? {
            // A file's own bytes may follow the frame.
            let end =
                bytes.iter().position(|&byte| byte == frame::DELIMITER).map_or(bytes.len(), |at| at + 1);
            self.rest = bytes.split_off(end);
            self.decoder.push(&bytes);
            match self.decoder.pop().transpose().map_err(|error| Error::new(Code::VmFailed, error))? {
                Some(FileReply::Failed(fault, said)) => return Err(failure(fault, &said)),
                Some(reply) => return Ok(Some(reply)),
                None => {}
            }
        }
        Ok(None)
    }

    async fn bytes(&mut self) -> Result<Option<Bytes>> {
        while self.rest.is_empty() {
            match self.workspace.machine().checked(self.process.next().await).await? {
                Event::Output(protocol::Stream::Stdout, bytes) => {
                    self.received_bytes = self.received_bytes.saturating_add(bytes.len());
                    self.rest = bytes.into();
                }
                Event::Output(protocol::Stream::Stderr, bytes) => {
                    self.complaint.extend(bytes);
                    self.complaint.truncate(MAX_COMPLAINT_BYTES);
                }
                Event::Exited(0) => return Ok(None),
                Event::Exited(status) => {
                    let said = String::from_utf8_lossy(&self.complaint);
                    let said = format!("{} (status {status})", said.trim().trim_start_matches("rewarm: "));
                    return Err(failure(FileFault::Unsuitable, &said));
                }
            }
        }
        Ok(Some(std::mem::take(&mut self.rest)))
    }
}

fn expect_entry(reply: Option<FileReply>) -> Result<FileEntry> {
    match reply {
        Some(FileReply::Entry(entry)) => Ok(entry.into()),
        _ => Err(Error::new(Code::VmFailed, "the guest did not describe the file")),
    }
}

fn failure(fault: FileFault, said: &str) -> Error {
    let code = match fault {
        FileFault::NotFound => Code::NotFound,
        FileFault::Exists => Code::NameTaken,
        FileFault::Denied => Code::Forbidden,
        FileFault::Full => Code::NoSpace,
        FileFault::Unsuitable => Code::BadRequest,
    };
    Error::new(code, format!("{:.MAX_COMPLAINT_BYTES$}", printable(said)))
}
