//! One layer, on its way into a guest.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};

use oci_client::manifest::OciDescriptor;
use rewarm_machine::Feed;

use super::Problem;

pub(crate) struct Layer {
    /// What errors call it.
    pub(crate) name: String,
    pub(super) file: File,
    compression: Compression,
}

enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Layer {
    pub(super) fn new(
        OciDescriptor { digest, media_type, .. }: &OciDescriptor,
        file: File,
    ) -> Result<Self, Problem> {
        let compression = match media_type.rsplit(['.', '+']).next() {
            Some("tar") => Compression::None,
            Some("gzip") => Compression::Gzip,
            Some("zstd") => Compression::Zstd,
            _ => return Err(format!("{digest} is {media_type}, not a layer of a file system").into()),
        };
        Ok(Self { name: format!("layer {digest}"), file, compression })
    }

    pub(crate) fn plain(name: String, file: File) -> Self {
        Self { name, file, compression: Compression::None }
    }

    /// The tar stream, from its start.
    fn open(&self) -> io::Result<Box<dyn Read + '_>> {
        (&self.file).rewind()?;
        let file = BufReader::new(&self.file);
        Ok(match self.compression {
            Compression::None => Box::new(file),
            Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
            Compression::Zstd => Box::new(zstd::Decoder::with_buffer(file)?),
        })
    }

    pub(crate) fn into_feed(self) -> Feed {
        Box::new(move |output: &mut dyn Write| Ok(io::copy(&mut self.open()?, output).map(drop)?))
    }

    /// Refuses it if it expands past `limit_bytes`, far sooner than a guest would find that out.
    pub(super) fn check_size(&self, limit_bytes: u64) -> Result<(), Problem> {
        let size =
            self.open().and_then(|stream| io::copy(&mut stream.take(limit_bytes + 1), &mut io::sink()));
        if size.map_err(|error| format!("{}: {error}", self.name))? > limit_bytes {
            return Err(format!("{} expands to more than `[machine] disk`", self.name).into());
        }
        (&self.file).rewind().map_err(Into::into)
    }
}
