//! `--copy-in`: the user's files, packed before any VM is restored for them.

use std::fs::File;
use std::io::{self, BufWriter, Seek};
use std::path::Path;

use anyhow::Result;
use rewarm_api::{Code, CopyIn, Failure};
use rewarm_guest::tree;

use crate::copy_out;
use crate::progress::say;

/// Reads `PATH` or `PATH:DEST`. Returns where it goes, and its tar stream.
pub(crate) fn pack(argument: &str) -> Result<(CopyIn, File)> {
    let failed =
        |problem: String| Failure::new(Code::CopyFailed, format!("cannot copy {argument} in: {problem}"));
    // A file's own name may have a colon.
    let (source, path, name) = match argument.rsplit_once(':').filter(|_| !Path::new(argument).exists()) {
        Some((source, destination)) => (source, destination.to_owned(), tree::name(source)),
        None => {
            let same = copy_out::destination(Path::new(argument));
            (argument, same.ok_or_else(|| failed("it needs a :DEST".to_owned()))?.display().to_string(), None)
        }
    };
    let write = || -> io::Result<(File, u64)> {
        let mut stream = tempfile::tempfile()?;
        let skipped =
            |path: &Path| say(&format!("left out {}, which is a socket, a pipe or a device", path.display()));
        // A link that the user names stands for what it leads to, which the VM does not have.
        tree::pack(&[&Path::new(source).canonicalize()?], BufWriter::new(&stream), skipped)?;
        let bytes = stream.stream_position()?;
        stream.rewind().map(|()| (stream, bytes))
    };
    let (stream, bytes) = write().map_err(|error| failed(error.to_string()))?;
    Ok((CopyIn { path, name: name.map(str::to_owned), bytes }, stream))
}
