//! Single operations on files, as the command's user: see [`FileRequest`].

mod entry;
mod watch;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rewarm_guest::frame;
use rewarm_guest::protocol::{CHUNK_BYTES, FileFault, FileReply, FileRequest, MAX_LISTED_FILES};

use self::entry::Accounts;
use crate::Context;

struct Replies {
    output: BufWriter<File>,
    accounts: Accounts,
    /// Once a file's bytes have begun, only the exit status can tell of a failure.
    is_raw: bool,
}

impl Replies {
    fn send(&mut self, reply: &FileReply) -> io::Result<()> {
        self.output.write_all(&frame::encode(reply))
    }

    fn entry(&mut self, path: &Path) -> io::Result<()> {
        let entry = self.accounts.describe(path).context(path.display())?;
        self.send(&FileReply::Entry(entry))
    }
}

pub(crate) fn run() -> io::Result<()> {
    let (mut input, mut first) = (BufReader::with_capacity(CHUNK_BYTES, io::stdin().lock()), Vec::new());
    input.read_until(frame::DELIMITER, &mut first)?;
    let request = postcard::from_bytes_cobs(&mut first).map_err(io::Error::other)?;
    // The standard library's own handle would look for the ends of lines.
    let output = BufWriter::with_capacity(CHUNK_BYTES, io::stdout().as_fd().try_clone_to_owned()?.into());
    let mut replies = Replies { output, accounts: Accounts::read(), is_raw: false };
    let result = serve(request, input, &mut replies);
    if let Err(error) = &result
        && !replies.is_raw
    {
        replies.send(&FileReply::Failed(fault(error), error.to_string()))?;
    }
    replies.output.flush().and(result)
}

fn serve(request: FileRequest, mut input: impl BufRead, replies: &mut Replies) -> io::Result<()> {
    match request {
        FileRequest::Stat { path } => replies.entry(&resolve(&path)?),
        FileRequest::List { path, depth } => list(&resolve(&path)?, depth, &mut 0, replies),
        FileRequest::MakeFolder { path } => {
            let path = with_parents(&path)?;
            match fs::create_dir(&path) {
                Err(_) if path.is_file() => Err(ErrorKind::NotADirectory.into()),
                result => result,
            }
            .context(path.display())?;
            replies.entry(&path)
        }
        FileRequest::Move { from, to } => {
            let from = resolve(&from)?;
            fs::symlink_metadata(&from).context(from.display())?;
            let to = with_parents(&to)?;
            fs::rename(&from, &to).context(to.display())?;
            replies.entry(&to)
        }
        FileRequest::Remove { path } => crate::tools::delete(&resolve(&path)?),
        FileRequest::Read { path } => {
            let path = resolve(&path)?;
            let mut file = open(&path, File::options().read(true))?;
            replies.entry(&path)?;
            replies.is_raw = true;
            io::copy(&mut file, &mut replies.output).map(drop)
        }
        FileRequest::Write { path } => {
            let path = with_parents(&path)?;
            let mut file = open(&path, File::options().write(true).create(true).truncate(true))?;
            // A watcher at E2B sees a change of attributes before each write, and programs count those events.
            _ = file.metadata().and_then(|metadata| file.set_permissions(metadata.permissions()));
            io::copy(&mut input, &mut file).context(path.display())?;
            replies.entry(&path)
        }
        FileRequest::Watch { path, recursive } => watch::watch(&resolve(&path)?, recursive, replies),
    }
}

fn list(folder: &Path, depth: u32, count: &mut usize, replies: &mut Replies) -> io::Result<()> {
    let mut entries = fs::read_dir(folder).context(folder.display())?.collect::<io::Result<Vec<_>>>()?;
    *count += entries.len();
    if *count > MAX_LISTED_FILES {
        return Err(io::Error::other(format!("there are more than {MAX_LISTED_FILES} entries, the limit")));
    }
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    for entry in entries {
        let descends = depth > 1 && entry.file_type().is_ok_and(|kind| kind.is_dir());
        let listed = replies.entry(&entry.path());
        match listed
            .and_then(|()| if descends { list(&entry.path(), depth - 1, count, replies) } else { Ok(()) })
        {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {}
            result => result?,
        }
    }
    Ok(())
}

/// Opening a pipe would wait for its other end, and a device may have no end.
fn open(path: &Path, options: &mut fs::OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(libc::O_NONBLOCK).open(path).context(path.display())?;
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(io::Error::other(format!("{} is a directory", path.display()))),
        _ => Err(io::Error::other(format!("{} is not a regular file", path.display()))),
    }
}

fn resolve(path: &str) -> io::Result<PathBuf> {
    let path = match Path::new(path).strip_prefix("~") {
        Ok(rest) => std::env::home_dir().unwrap_or_default().join(rest),
        Err(_) => std::env::current_dir()?.join(path),
    };
    Ok(path.components().collect())
}

fn with_parents(path: &str) -> io::Result<PathBuf> {
    let path = resolve(path)?;
    match path.parent().map_or(Ok(()), fs::create_dir_all) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(ErrorKind::NotADirectory.into()),
        result => result,
    }
    .context(path.display())?;
    Ok(path)
}

fn fault(error: &io::Error) -> FileFault {
    match error.kind() {
        ErrorKind::NotFound => FileFault::NotFound,
        ErrorKind::AlreadyExists => FileFault::Exists,
        ErrorKind::PermissionDenied => FileFault::Denied,
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => FileFault::Full,
        _ => FileFault::Unsuitable,
    }
}
