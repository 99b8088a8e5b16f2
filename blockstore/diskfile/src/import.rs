//! Storing a disk image.

use std::io::Read;
use std::path::Path;

use rewarm_blockstore::{Ingested, Meter, Patch, Store};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::qcow2::{self, Chain};
use crate::sniff::{self, Kind};
use crate::source::{Input, STREAM_NAME, Source, read_head};

/// The format of a disk image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DiskFormat {
    /// The disk's bytes as they are.
    Raw,
    /// QEMU's format, version 2 or 3.
    Qcow2,
}

/// How [`import`] treats its input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ImportOptions {
    /// With none, the first bytes decide, and other well-known formats are refused. A guest chooses the first
    /// bytes of its own raw disk, so name the format of such a disk.
    pub format: Option<DiskFormat>,
    /// Follows a qcow2 backing file that is a device, or lies outside the image's folder. The image then
    /// chooses which of this host's files become part of the disk.
    pub allow_backing_outside: bool,
}

/// Stores the disk that a raw or qcow2 image holds. Holes and unallocated clusters are not read.
pub fn import(store: &Store, input: Input<'_>, options: ImportOptions, meter: &Meter) -> Result<Ingested> {
    let named = options.format.map(|format| match format {
        DiskFormat::Raw => Kind::Raw,
        DiskFormat::Qcow2 => Kind::Qcow2,
    });
    match input {
        Input::Path(path) => {
            let source = Source::open(path)?;
            match named.map_or_else(|| sniff::by_both_ends(&source), Ok)? {
                Kind::Raw => Ok(store.ingest_sparse(&source.file, meter)?),
                Kind::Qcow2 => import_qcow2(store, source, Some(path), options, meter),
                Kind::Foreign(format) => Err(format.refusal(&source.name)),
            }
        }
        Input::Stream(stream) => {
            let head = read_head(stream)?;
            match named.unwrap_or_else(|| sniff::by_head(&head)) {
                Kind::Raw => Ok(store.ingest_stream(&mut head.as_slice().chain(stream), meter)?),
                Kind::Qcow2 => {
                    qcow2::check_magic(&head, STREAM_NAME)?;
                    import_qcow2(store, Source::spool(store, &head, stream, meter)?, None, options, meter)
                }
                Kind::Foreign(format) => Err(format.refusal(STREAM_NAME)),
            }
        }
    }
}

fn import_qcow2(
    store: &Store,
    source: Source,
    path: Option<&Path>,
    options: ImportOptions,
    meter: &Meter,
) -> Result<Ingested> {
    let chain = Chain::open(source, path, options.allow_backing_outside)?;
    let mut patch = Patch::new(chain.len())?;
    chain.for_each_allocated(meter, &mut |bytes| patch.write(bytes))?;
    Ok(store.ingest_patch(patch, &chain, meter)?)
}
