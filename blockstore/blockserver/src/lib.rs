//! Serves an overlay as a block device: NBD, virtio-blk and vhost-user-blk.
//!
//! A [`Server`] exports an overlay on a listening socket. A VMM that has its own socket or its own virtio
//! transport uses [`nbd::serve`] or [`virtio_blk::Handler`]. `docs/serving.md` has the features and limits.
//!
//! The feature `vhost-user` holds that protocol.

#![forbid(unsafe_code)]

mod error;
#[cfg(fuzzing)]
pub mod fuzzing;
pub mod nbd;
mod server;
#[cfg(feature = "vhost-user")]
mod vhost_user;
pub mod virtio_blk;

pub use crate::error::{Error, Result};
pub use crate::server::{Protocol, Server};
