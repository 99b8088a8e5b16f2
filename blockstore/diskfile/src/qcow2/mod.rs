//! Reading a qcow2 image and its backing files as one disk, as QEMU would.

mod backing;
mod header;
mod image;

use std::io;
use std::ops::Range;
use std::path::Path;

use rewarm_blockstore::{Contents, Meter};

use self::backing::{Follower, Opened};
use self::image::{Image, Place};
use crate::decoded::Decoded;
use crate::error::{Error, Result};
use crate::narrow;
use crate::source::Source;

pub(crate) const MAGIC: &[u8] = b"QFI\xFB";

pub(crate) fn check_magic(head: &[u8], file: &str) -> Result<()> {
    if !head.starts_with(MAGIC) {
        return Err(Error::WrongFormat { file: file.to_owned(), expected: "a qcow2 image" });
    }
    Ok(())
}

pub(crate) struct Chain {
    /// From the top down. There is at least one.
    images: Vec<Image>,
    /// The backing file of the last image.
    raw: Option<Source>,
    decoded: Decoded,
}

impl Chain {
    /// `path` is where `top` was opened, unless it was a stream.
    pub(crate) fn open(top: Source, path: Option<&Path>, allow_outside: bool) -> Result<Self> {
        let mut follower = Follower::new(path, allow_outside).map_err(|cause| top.unreadable(cause))?;
        let mut chain = Self::alone(top)?;
        while let Some(Image { source, header }) = chain.images.last()
            && let (Some(backing), None) = (&header.backing, &chain.raw)
        {
            match follower.follow(source, backing)? {
                Opened::Qcow2(source) => chain.images.push(Image::open(source)?),
                Opened::Raw(source) => chain.raw = Some(source),
            }
        }
        Ok(chain)
    }

    /// One image, with zeros in place of any backing file.
    pub(crate) fn alone(top: Source) -> Result<Self> {
        Ok(Self { images: vec![Image::open(top)?], raw: None, decoded: Decoded::default() })
    }

    pub(crate) fn len(&self) -> u64 {
        self.images[0].header.len
    }

    /// Checks every table, and visits ranges outside which the disk is zeros. They may overlap.
    pub(crate) fn for_each_allocated(&self, meter: &Meter, visit: &mut dyn FnMut(Range<u64>)) -> Result<()> {
        // Nothing shows through past the end of any image above.
        let mut len = self.len();
        for image in &self.images {
            len = len.min(image.header.len);
            image.for_each_allocated(len, meter, visit)?;
        }
        let extents = self.raw.as_ref().map_or(Ok(Vec::new()), Source::extents)?;
        for extent in extents.into_iter().take_while(|extent| extent.start < len) {
            visit(extent.start..extent.end.min(len));
        }
        Ok(())
    }

    /// Reads the disk as the file at `depth` shows it, with zeros past that file's end.
    fn read(&self, depth: usize, buf: &mut [u8], offset: u64) -> Result<()> {
        let image = self.images.get(depth);
        let len = image.map(|image| image.header.len).or(self.raw.as_ref().map(|raw| raw.len)).unwrap_or(0);
        let (buf, past_end) = buf.split_at_mut(narrow(len.saturating_sub(offset).min(buf.len() as u64)));
        past_end.fill(0);
        if buf.is_empty() {
            return Ok(());
        }
        let Some(image) = image else {
            return self.raw.as_ref().map_or(Ok(()), |raw| raw.read(buf, offset, "its data"));
        };
        let cluster_bytes = image.header.cluster_bytes();
        image.map(offset..offset + buf.len() as u64, &mut |Range { start, end }, place| {
            let part = &mut buf[narrow(start - offset)..narrow(end - offset)];
            match place {
                Place::Below => self.read(depth + 1, part, start),
                Place::Zeros => {
                    part.fill(0);
                    Ok(())
                }
                Place::Plain(at) => image.source.read(part, at, "a data cluster"),
                Place::Compressed(stored) => {
                    let (key, within) = ((depth, start / cluster_bytes), narrow(start % cluster_bytes));
                    let decode = |cluster: &mut [u8]| image.decompress(stored, cluster);
                    self.decoded.read(key, narrow(cluster_bytes), part, within, decode)
                }
            }
        })
    }
}

impl Contents for Chain {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<()> {
        self.read(0, buf, offset).map_err(io::Error::other)
    }
}
