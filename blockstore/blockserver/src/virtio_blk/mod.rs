//! The virtio block device, apart from any transport: its features, its configuration and its requests.

#[cfg(any(feature = "vhost-user", fuzzing))]
pub(crate) mod queue;
mod request;

use std::mem::offset_of;

use rewarm_blockstore::BLOCK_SIZE;
use virtio_bindings::virtio_blk::*;

pub use self::request::{Completed, Handler, Malformed};

/// The feature bits that [`Handler`] and [`config`] implement.
pub const FEATURES: u64 = 1 << VIRTIO_BLK_F_SEG_MAX
    | 1 << VIRTIO_BLK_F_FLUSH
    | 1 << VIRTIO_BLK_F_DISCARD
    | 1 << VIRTIO_BLK_F_WRITE_ZEROES;

const SECTOR_BYTES: u64 = 512;
const MAX_ZEROED_SECTORS: u32 = 1 << 22;

/// The configuration space of a disk whose requests must fit a queue of `queue_size`. The capacity is in
/// whole sectors, so it leaves out a tail of under 512 bytes. `queues` is 0 unless `VIRTIO_BLK_F_MQ` is offered.
pub fn config(disk_len: u64, queue_size: u16, queues: u16) -> Vec<u8> {
    let mut config = vec![0; size_of::<virtio_blk_config>()];
    let mut set = |offset: usize, bytes: &[u8]| config[offset..][..bytes.len()].copy_from_slice(bytes);
    macro_rules! set {
        ($($field:ident = $value:expr),*) => {
            $(set(offset_of!(virtio_blk_config, $field), &$value.to_le_bytes());)*
        };
    }
    set!(
        capacity = disk_len / SECTOR_BYTES,
        // The header and the status take a descriptor each.
        seg_max = u32::from(queue_size.saturating_sub(2)),
        num_queues = queues,
        max_discard_sectors = MAX_ZEROED_SECTORS,
        max_discard_seg = 1_u32,
        discard_sector_alignment = u32::try_from(BLOCK_SIZE as u64 / SECTOR_BYTES).unwrap_or(1),
        max_write_zeroes_sectors = MAX_ZEROED_SECTORS,
        max_write_zeroes_seg = 1_u32,
        write_zeroes_may_unmap = 1_u8
    );
    config
}
