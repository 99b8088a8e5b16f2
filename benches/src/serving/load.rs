//! The clients: fio for NBD, and libblkio for vhost-user.

use std::mem::MaybeUninit;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use blkio::{Blkio, Blkioq, ReqFlags};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngCore, SeedableRng};
use serde_json::Value;

const REQUEST_BYTES: usize = 4096;
const DEPTH: usize = 16;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Read,
    Write,
}

/// Requests for every block of a disk in random order. Each way to run it returns how many it made, and how
/// long they took.
pub(super) struct Load {
    pub(super) direction: Direction,
    pub(super) disk_len: u64,
    /// Go round for this long, instead of once.
    pub(super) time: Option<Duration>,
}

impl Load {
    pub(super) fn over_nbd(&self, socket: &Path) -> Result<(u64, Duration)> {
        let direction = match self.direction {
            Direction::Read => "read",
            Direction::Write => "write",
        };
        let report = socket.with_extension("json");
        let mut fio = Command::new("fio");
        fio.args(["--name=load", "--ioengine=nbd", "--output-format=json", "--gtod_reduce=1"]).args([
            format!("--uri=nbd+unix:///?socket={}", socket.display()),
            format!("--output={}", report.display()),
            format!("--rw=rand{direction}"),
            format!("--bs={REQUEST_BYTES}"),
            format!("--iodepth={DEPTH}"),
        ]);
        if let Some(time) = self.time {
            fio.arg("--time_based").arg(format!("--runtime={}ms", time.as_millis()));
        }
        let output = fio.output().context("cannot run fio")?;
        ensure!(output.status.success(), "fio: {}", String::from_utf8_lossy(&output.stderr));
        let report: Value = serde_json::from_slice(&std::fs::read(report)?)?;
        let field =
            |name| report["jobs"][0][direction][name].as_u64().with_context(|| format!("fio gave no {name}"));
        Ok((field("total_ios")?, Duration::from_millis(field("runtime")?)))
    }

    pub(super) fn over_vhost_user(&self, socket: &Path) -> Result<(u64, Duration)> {
        let mut blkio = Blkio::new("virtio-blk-vhost-user")?;
        blkio.set_str("path", &socket.to_string_lossy())?;
        blkio.connect()?;
        let mut queue = blkio.start()?.queues.pop().context("there is no queue")?;
        let region = blkio.alloc_mem_region(DEPTH * REQUEST_BYTES)?;
        blkio.map_mem_region(&region)?;
        let mut random = SmallRng::seed_from_u64(2);
        // SAFETY: the region is mapped until `blkio` is dropped, and no request refers to it yet.
        random.fill_bytes(unsafe { std::slice::from_raw_parts_mut(region.addr as *mut u8, region.len) });

        let mut blocks: Vec<_> = (0..self.disk_len / REQUEST_BYTES as u64).collect();
        blocks.shuffle(&mut random);
        let start = Instant::now();
        let limit = if self.time.is_some() { usize::MAX } else { blocks.len() };
        let mut blocks = blocks.iter().cycle().take(limit);
        let mut submit = |queue: &mut Blkioq, slot: usize| {
            let Some(block) = blocks.next() else { return 0 };
            let (offset, buffer) =
                (block * REQUEST_BYTES as u64, (region.addr + slot * REQUEST_BYTES) as *mut u8);
            match self.direction {
                Direction::Read => queue.read(offset, buffer, REQUEST_BYTES, slot, ReqFlags::empty()),
                Direction::Write => queue.write(offset, buffer, REQUEST_BYTES, slot, ReqFlags::empty()),
            }
            1
        };

        let mut submitted: u64 = (0..DEPTH).map(|slot| submit(&mut queue, slot)).sum();
        let mut completed = 0;
        let mut completions = [const { MaybeUninit::uninit() }; DEPTH];
        while completed < submitted {
            let count = queue.do_io(&mut completions, 1, Some(&mut { PATIENCE }), None)?;
            let goes_on = self.time.is_none_or(|time| start.elapsed() < time);
            for completion in &completions[..count] {
                // SAFETY: `do_io` has filled in as many as it returned.
                let completion = unsafe { completion.assume_init_ref() };
                ensure!(completion.ret == 0, "a request failed with {}", completion.ret);
                completed += 1;
                if goes_on {
                    submitted += submit(&mut queue, completion.user_data);
                }
            }
        }
        Ok((completed, start.elapsed()))
    }
}
