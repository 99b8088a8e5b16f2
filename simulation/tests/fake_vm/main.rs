//! Stands in for the VM process, and starts in a millisecond.
//!
//! Its guest is one folder, which stands for `/workspace`. Commands run on the host, in that folder, and the saved state
//! is a tar of it. The overlay is real, and nothing writes to it or to the memory.

mod control;
mod guest;

use std::fs::File;
use std::io::stdin;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::Path;

use anyhow::{Context, Result, bail};
use rewarm_blockstore::{Delta, Overlay, Reader};

use crate::control::{Controller, Request};

const CHECKOUT: &str = "checkout";

fn main() -> Result<()> {
    let controller = Controller(stdin().as_fd().try_clone_to_owned()?);
    let overlay = restore(&controller)?;

    let (channel, guests_channel) = UnixStream::pair()?;
    let [(link, _guests_link), (relay, _fetching)] = [UnixDatagram::pair()?, UnixDatagram::pair()?];
    std::thread::spawn(move || guest::serve(guests_channel));
    controller.answer(None, &[channel.as_fd(), link.as_fd(), relay.as_fd()])?;

    // Unlike a real VM, it ends with its controller even if it is detached.
    while let Ok((request, mut files)) = controller.receive() {
        let mut file = || files.pop().context("a file was not passed");
        let mut frozen = None;
        match request {
            Request::Detach | Request::Pause | Request::Resume => {}
            Request::PrepareCapture => Delta::finish(&file()?, &[], &[])?,
            Request::Capture { resume } => {
                save(file()?)?;
                frozen = resume.then(|| overlay.freeze()).transpose()?;
            }
            Request::Flush => overlay.flush_now()?,
            Request::Settle(frozen, base) => {
                let (pack_list, map) = (file()?, file()?);
                overlay.rebase(&frozen, Reader::inherit(&base, [map, pack_list])?)?;
            }
            Request::Stop => break,
            Request::Restore(..) => bail!("it runs already"),
        }
        controller.answer(frozen, &[])?;
    }
    // The commands are in this process's group.
    Ok(rustix::process::kill_current_process_group(rustix::process::Signal::KILL)?)
}

fn restore(controller: &Controller) -> Result<Overlay> {
    let (Request::Restore(config, base, [_, _, is_fork]), files) = controller.receive()? else {
        bail!("it can only be restored");
    };
    let mut files = files.into_iter();
    let mut file = || files.next().context("a file was not passed");
    let base = Reader::inherit(&base, [file()?, file()?])?;
    let (_memory, state) = (file()?, file()?);

    // A VM that is resumed has its folder from before.
    _ = std::fs::remove_dir_all(CHECKOUT);
    tar::Archive::new(state).unpack(CHECKOUT)?;

    let path = Path::new("overlay");
    let disk_bytes = config["disk"]["bytes"].as_u64().context("the disk has no size")?;
    Ok(if is_fork { Overlay::open(path, base)? } else { Overlay::create(path, base, disk_bytes)? })
}

fn save(state: File) -> Result<()> {
    let mut archive = tar::Builder::new(state);
    archive.append_dir_all(".", CHECKOUT)?;
    Ok(archive.finish()?)
}
