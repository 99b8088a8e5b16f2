//! virtio-rng on the host's generator.

use std::io::Write;

use rustix::event::PollFlags;
use rustix::rand::{GetRandomFlags, getrandom};
use virtio_bindings::virtio_ids::VIRTIO_ID_RNG;

use super::{Description, Device, Fault, Ring};

pub(super) struct Rng;

impl Device for Rng {
    fn describe(&self) -> Description {
        let config = Vec::new();
        Description {
            name: "virtio-rng",
            id: VIRTIO_ID_RNG,
            features: 0,
            queue_sizes: &[8],
            config,
            backend: None,
        }
    }

    /// A device may fill less than it is given, which bounds the work for a request.
    fn process(&mut self, rings: &mut [Ring]) -> Result<PollFlags, Fault> {
        let mut bytes = [0; 256];
        while rings[0].serve(|_, mut output| {
            let length = getrandom(&mut bytes, GetRandomFlags::empty()).unwrap_or(0);
            Ok(output.write(&bytes[..length])?)
        })? {}
        Ok(PollFlags::empty())
    }

    fn save(&self) -> Vec<u8> {
        Vec::new()
    }

    fn load(&mut self, _: &[u8]) -> Result<(), Fault> {
        Ok(())
    }
}
