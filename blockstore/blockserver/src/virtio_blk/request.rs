//! Carries out one request.

use std::io::{self, Read, Write};

use rewarm_blockstore::{Flushes, Overlay};
use virtio_bindings::virtio_blk::*;
use virtio_queue::{Reader, Writer};

use super::SECTOR_BYTES;

/// Requests pass through a buffer of this size, however large the guest makes them.
const PIECE_BYTES: usize = 128 * 1024;

const STATUS_OK: u8 = 0;
const STATUS_IO_ERROR: u8 = 1;
const STATUS_UNSUPPORTED: u8 = 2;

/// Carries out requests, one at a time.
#[derive(Debug)]
pub struct Handler {
    flushes: Flushes,
    /// The answer to `GET_ID`, which is unsupported without one.
    pub(crate) serial: Option<&'static [u8; VIRTIO_BLK_ID_BYTES as usize]>,
    /// Flush after every change, as is owed to a driver that declined `VIRTIO_BLK_F_FLUSH`.
    writes_through: bool,
    piece: Vec<u8>,
}

/// A request that has its status.
#[derive(Debug)]
pub struct Completed {
    /// How many bytes were written to the guest, for the used ring.
    pub written_bytes: usize,
    /// Why the status is an I/O error, if it is.
    pub failure: Option<rewarm_blockstore::Error>,
}

/// A request that no correct driver makes, and that cannot be answered.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub(crate) &'static str);

/// Why a request was not carried out.
enum Failure {
    Short,
    Disk(rewarm_blockstore::Error),
    Unsupported,
}

impl From<io::Error> for Failure {
    fn from(_: io::Error) -> Self {
        Self::Short
    }
}

impl From<rewarm_blockstore::Error> for Failure {
    fn from(error: rewarm_blockstore::Error) -> Self {
        Self::Disk(error)
    }
}

impl Handler {
    /// Allocates nothing until the first request.
    pub fn new(flushes: Flushes) -> Self {
        Self { flushes, serial: None, writes_through: false, piece: Vec::new() }
    }

    /// Takes the feature bits that the driver has accepted. Until then it is taken to send flushes.
    pub fn negotiate(&mut self, features: u64) {
        self.writes_through = features & 1 << VIRTIO_BLK_F_FLUSH == 0;
    }

    /// Carries out the request whose readable and writable buffers are given, and writes its status.
    pub fn serve(
        &mut self,
        overlay: &Overlay,
        mut input: Reader<'_>,
        mut output: Writer<'_>,
    ) -> Result<Completed, Malformed> {
        const NO_STATUS: Malformed = Malformed("a request has no status");
        let data_bytes = output.available_bytes().checked_sub(1).ok_or(NO_STATUS)?;
        let mut status_byte = output.split_at(data_bytes).map_err(|_| NO_STATUS)?;
        let (status, failure) = match self.execute(overlay, &mut input, &mut output) {
            Ok(()) => (STATUS_OK, None),
            Err(Failure::Unsupported) => (STATUS_UNSUPPORTED, None),
            Err(Failure::Disk(error)) => (STATUS_IO_ERROR, Some(error)),
            Err(Failure::Short) => return Err(Malformed("a request is shorter than its header")),
        };
        status_byte.write_obj(status).map_err(|_| NO_STATUS)?;
        // The count is of bytes from the buffers' start on, so a status behind unwritten data is not part of it.
        let written_bytes = output.bytes_written() + usize::from(output.available_bytes() == 0);
        Ok(Completed { written_bytes, failure })
    }

    fn execute(
        &mut self,
        overlay: &Overlay,
        input: &mut Reader<'_>,
        output: &mut Writer<'_>,
    ) -> Result<(), Failure> {
        let [kind, _priority, low, high] = input.read_obj::<[u32; 4]>()?;
        let mut offset = offset_of_sector(low, high);
        match kind {
            VIRTIO_BLK_T_IN => {
                while output.available_bytes() > 0 {
                    let piece = self.piece(output.available_bytes());
                    overlay.read_at(piece, offset)?;
                    output.write_all(piece)?;
                    offset += piece.len() as u64;
                }
                return Ok(());
            }
            VIRTIO_BLK_T_GET_ID => {
                let serial = self.serial.ok_or(Failure::Unsupported)?;
                return Ok(output.write_all(&serial[..serial.len().min(output.available_bytes())])?);
            }
            VIRTIO_BLK_T_OUT => {
                while input.available_bytes() > 0 {
                    let piece = self.piece(input.available_bytes());
                    input.read_exact(piece)?;
                    overlay.write_at(piece, offset)?;
                    offset += piece.len() as u64;
                }
            }
            VIRTIO_BLK_T_DISCARD | VIRTIO_BLK_T_WRITE_ZEROES => {
                let [low, high, sectors, flags] = input.read_obj::<[u32; 4]>()?;
                let known_flags =
                    if kind == VIRTIO_BLK_T_DISCARD { 0 } else { VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP };
                if input.available_bytes() > 0 || flags & !known_flags != 0 {
                    return Err(Failure::Unsupported);
                }
                overlay.write_zeroes(offset_of_sector(low, high), u64::from(sectors) * SECTOR_BYTES)?;
            }
            VIRTIO_BLK_T_FLUSH => {}
            _ => return Err(Failure::Unsupported),
        }
        if self.flushes == Flushes::Honour && (kind == VIRTIO_BLK_T_FLUSH || self.writes_through) {
            overlay.flush()?;
        }
        Ok(())
    }

    fn piece(&mut self, remaining_bytes: usize) -> &mut [u8] {
        let len = remaining_bytes.min(PIECE_BYTES);
        self.piece.resize(self.piece.len().max(len), 0);
        &mut self.piece[..len]
    }
}

/// An offset that overflows is out of range, which the overlay reports.
fn offset_of_sector(low: u32, high: u32) -> u64 {
    (u64::from(high) << 32 | u64::from(low)).saturating_mul(SECTOR_BYTES)
}
