//! How imports and the daemon's memory grow with a disk's data, and with its size.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::host::{finish, is_installed, time};
use super::keepers::Keeper;
use super::rewarm::{Rewarm, disk_name};
use super::series::Series;
use super::sparse::{self, BLOCK_BYTES};
use super::{Bench, mebibytes, median, verdict};

/// Ten times the data may take twelve times as long.
const SLOWDOWN_TARGET: f64 = 1.2;
const MEMORY_TARGET_MIB: f64 = 512.0;
/// The longest file on ext4.
const VAST_BYTES: u64 = (16 << 40) - 4096;

pub(super) fn more_data(bench: &Bench, series: &Series, times: u32) -> Result<()> {
    let dir = bench.folder()?;
    let disks = [dir.path().join("small.raw"), dir.path().join("large.raw")];
    let data_bytes =
        [multiply(&series.disks[0], 1, &disks[0])?, multiply(&series.disks[0], times, &disks[1])?];
    let mut seconds = [Vec::new(), Vec::new()];
    let mut import_peaks = [0; 2];
    let mut later_peaks = Vec::new();
    for round in 1..=bench.rounds {
        eprintln!("Round {round} of {}: scale", bench.rounds);
        for (index, disk) in disks.iter().enumerate() {
            let rewarm = Rewarm::new(bench)?;
            seconds[index].push(time(&[disk], || rewarm.import(0, disk))?);
            import_peaks[index] = import_peaks[index].max(rewarm.peak_memory_bytes()?);
            if round == bench.rounds {
                later_peaks.push(use_and_collect(bench, &rewarm, disk)?);
            }
        }
    }

    let seconds = seconds.map(median);
    println!(
        "\n| Data | import | daemon's peak | after export | after verify | after gc | after rm and gc |"
    );
    println!("|---|---|---|---|---|---|---|");
    let mut peak_mib = 0.0_f64;
    for (index, factor) in [1, times].into_iter().enumerate() {
        let (data, import) = (mebibytes(data_bytes[index]), seconds[index]);
        print!("| {factor}×, {data:.0} MiB | {import:.2} s |");
        for peak in [import_peaks[index]].into_iter().chain(later_peaks[index]).map(mebibytes) {
            print!(" {peak:.0} MiB |");
            peak_mib = peak_mib.max(peak);
        }
        println!();
    }
    let (ratio, target) = (seconds[1] / seconds[0], SLOWDOWN_TARGET * f64::from(times));
    println!("\nTimes are medians of {} rounds.", bench.rounds);
    println!("Import takes {ratio:.1}× as long; the target is {target:.1}×: {}.", verdict(ratio <= target));
    println!(
        "The daemon peaks at {peak_mib:.0} MiB; the target is {MEMORY_TARGET_MIB} MiB: {}.",
        verdict(peak_mib < MEMORY_TARGET_MIB)
    );
    Ok(())
}

/// Writes `source` so many times over, with a serial number in each block that holds data, so that the
/// blocks all differ and compress as before. Returns the bytes in those blocks.
fn multiply(source: &Path, times: u32, target: &Path) -> Result<u64> {
    let (source, target) = (File::open(source)?, File::create(target)?);
    let len = source.metadata()?.len();
    target.set_len(len * u64::from(times))?;
    let mut serial = 0_u64;
    for copy in 0..u64::from(times) {
        sparse::read_data(&source, |offset, piece| {
            for block in piece.chunks_exact_mut(BLOCK_BYTES).filter(|block| **block != [0; BLOCK_BYTES]) {
                serial += 1;
                block[..8].copy_from_slice(&serial.to_le_bytes());
            }
            Ok(target.write_all_at(piece, copy * len + offset)?)
        })?;
    }
    Ok(serial * BLOCK_BYTES as u64)
}

/// Returns the daemon's peak memory so far after each step.
fn use_and_collect(bench: &Bench, rewarm: &Rewarm, source: &Path) -> Result<[u64; 4]> {
    let peak_after = |arguments: &[&str]| {
        finish(&mut rewarm.command(arguments))?;
        rewarm.peak_memory_bytes()
    };
    rewarm.check(bench, 0, source)?;
    let exported = rewarm.peak_memory_bytes()?;
    let verified = peak_after(&["store", "verify"])?;
    let collected = peak_after(&["store", "gc"])?;
    finish(&mut rewarm.command(&["disk", "rm", &disk_name(0)]))?;
    Ok([exported, verified, collected, peak_after(&["store", "gc"])?])
}

pub(super) fn almost_empty(bench: &Bench) -> Result<()> {
    let dir = bench.folder()?;
    let (raw, qcow2) = (dir.path().join("vast.raw"), dir.path().join("vast.qcow2"));
    let file = File::create(&raw)?;
    file.set_len(VAST_BYTES)?;
    let mut data = vec![0_u8; 1 << 20];
    for offset in [0, 8 << 40, VAST_BYTES - data.len() as u64] {
        rand::fill(&mut data[..]);
        file.write_all_at(&data, offset)?;
    }

    println!("\n| 16 TiB less a block, holding 3 MiB | import |\n|---|---|");
    let measure = |format: &str, image: &Path| {
        let turn = |_| {
            let rewarm = Rewarm::new(bench)?;
            let seconds = time(&[image], || rewarm.import(0, image))?;
            rewarm.check(bench, 0, &raw).map(|()| seconds)
        };
        println!("| {format} | {:.2} s |", median((0..bench.rounds).map(turn).collect::<Result<Vec<_>>>()?));
        anyhow::Ok(())
    };
    measure("raw", &raw)?;
    if is_installed("qemu-img") {
        finish(Command::new("qemu-img").args(["convert", "-f", "raw", "-O", "qcow2"]).args([&raw, &qcow2]))?;
        measure("qcow2", &qcow2)?;
    } else {
        println!("| qcow2 | missing: qemu-img is not installed |");
    }
    Ok(())
}
