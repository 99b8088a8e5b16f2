//! virtio-blk on the overlay.

use std::io::{Read, Write};
use std::sync::Arc;

use rewarm_blockstore::{BLOCK_SIZE, Flushes, Overlay};
use rustix::event::PollFlags;
use virtio_bindings::virtio_blk::*;
use virtio_bindings::virtio_ids::VIRTIO_ID_BLOCK;
use virtio_queue::{Reader, Writer};

use super::{Description, Device, Fault, Ring};
use crate::console_log::ConsoleLog;

const SECTOR_BYTES: u64 = 512;
const QUEUE_SIZE: u16 = 256;
/// Requests pass through a buffer of this size, however large the guest makes them.
const PIECE_BYTES: usize = 128 * 1024;
const MAX_ZEROED_SECTORS: u32 = 1 << 22;

const STATUS_OK: u8 = 0;
const STATUS_IO_ERROR: u8 = 1;
const STATUS_UNSUPPORTED: u8 = 2;

pub(super) struct Block {
    overlay: Arc<Overlay>,
    flushes: Flushes,
    piece: Vec<u8>,
    log: ConsoleLog,
}

/// Why a request was not carried out.
enum Failure {
    Guest(Fault),
    Disk(rewarm_blockstore::Error),
    Unsupported,
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Guest(error.into())
    }
}

impl From<rewarm_blockstore::Error> for Failure {
    fn from(error: rewarm_blockstore::Error) -> Self {
        Self::Disk(error)
    }
}

impl Block {
    pub(super) fn new(overlay: Arc<Overlay>, flushes: Flushes) -> Self {
        Self { overlay, flushes, piece: Vec::new(), log: ConsoleLog::default() }
    }

    fn request(&mut self, mut input: Reader<'_>, mut output: Writer<'_>) -> Result<usize, Fault> {
        let data_bytes =
            output.available_bytes().checked_sub(1).ok_or(Fault::Malformed("a request has no status"))?;
        let mut status = output.split_at(data_bytes)?;
        status.write_obj(match self.execute(&mut input, &mut output) {
            Ok(()) => STATUS_OK,
            Err(Failure::Unsupported) => STATUS_UNSUPPORTED,
            Err(Failure::Guest(fault)) => return Err(fault),
            Err(Failure::Disk(error)) => {
                _ = writeln!(self.log, "rewarm-vm: the disk: {error}");
                STATUS_IO_ERROR
            }
        })?;
        Ok(output.bytes_written() + 1)
    }

    fn execute(&mut self, input: &mut Reader<'_>, output: &mut Writer<'_>) -> Result<(), Failure> {
        let [kind, _priority] = input.read_obj::<[u32; 2]>()?;
        // An offset that overflows is out of range, which the overlay reports.
        let mut offset = input.read_obj::<u64>()?.saturating_mul(SECTOR_BYTES);
        match kind {
            VIRTIO_BLK_T_IN => {
                while output.available_bytes() > 0 {
                    self.piece.resize(output.available_bytes().min(PIECE_BYTES), 0);
                    self.overlay.read_at(&mut self.piece, offset)?;
                    output.write_all(&self.piece)?;
                    offset += self.piece.len() as u64;
                }
            }
            VIRTIO_BLK_T_OUT => {
                while input.available_bytes() > 0 {
                    self.piece.resize(input.available_bytes().min(PIECE_BYTES), 0);
                    input.read_exact(&mut self.piece)?;
                    self.overlay.write_at(&self.piece, offset)?;
                    offset += self.piece.len() as u64;
                }
            }
            VIRTIO_BLK_T_DISCARD | VIRTIO_BLK_T_WRITE_ZEROES => {
                let start = input.read_obj::<u64>()?.saturating_mul(SECTOR_BYTES);
                let [sectors, _flags] = input.read_obj::<[u32; 2]>()?;
                if input.available_bytes() > 0 {
                    return Err(Failure::Unsupported);
                }
                self.overlay.write_zeroes(start, u64::from(sectors) * SECTOR_BYTES)?;
            }
            VIRTIO_BLK_T_FLUSH => match self.flushes {
                Flushes::Honour => self.overlay.flush()?,
                Flushes::Ignore => {}
            },
            _ => return Err(Failure::Unsupported),
        }
        Ok(())
    }
}

impl Device for Block {
    fn describe(&self) -> Description {
        let mut config = vec![0; size_of::<virtio_blk_config>()];
        let mut set = |offset: usize, bytes: &[u8]| config[offset..][..bytes.len()].copy_from_slice(bytes);
        macro_rules! set {
            ($($field:ident = $value:expr),*) => {
                $(set(std::mem::offset_of!(virtio_blk_config, $field), &$value.to_le_bytes());)*
            };
        }
        set!(
            capacity = self.overlay.len() / SECTOR_BYTES,
            seg_max = u32::from(QUEUE_SIZE - 2),
            max_discard_sectors = MAX_ZEROED_SECTORS,
            max_discard_seg = 1_u32,
            discard_sector_alignment = u32::try_from(BLOCK_SIZE as u64 / SECTOR_BYTES).unwrap_or(1),
            max_write_zeroes_sectors = MAX_ZEROED_SECTORS,
            max_write_zeroes_seg = 1_u32,
            write_zeroes_may_unmap = 1_u8
        );
        Description {
            name: "virtio-blk",
            id: VIRTIO_ID_BLOCK,
            features: 1 << VIRTIO_BLK_F_SEG_MAX
                | 1 << VIRTIO_BLK_F_FLUSH
                | 1 << VIRTIO_BLK_F_DISCARD
                | 1 << VIRTIO_BLK_F_WRITE_ZEROES,
            queue_sizes: &[QUEUE_SIZE],
            config,
            backend: None,
        }
    }

    fn process(&mut self, rings: &mut [Ring]) -> Result<PollFlags, Fault> {
        while rings[0].serve(|input, output| self.request(input, output))? {}
        Ok(PollFlags::empty())
    }

    fn save(&self) -> Vec<u8> {
        Vec::new()
    }

    fn load(&mut self, _: &[u8]) -> Result<(), Fault> {
        Ok(())
    }
}
