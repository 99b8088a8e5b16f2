//! Measures the figures in `docs/performance.md`, and prints them as that page's tables.

mod cold;
mod emulated;
mod firecracker;
mod fleet;
mod hardware;
mod rebuilds;
mod samples;
#[path = "../../agent-runtime/model/tests/scripted/mod.rs"]
mod scripted;
mod serving;
mod sessions;
mod snapshots;
mod store;
mod subject;
mod work;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::subject::{SMALL, STANDARD, Subject};
use crate::work::Bench;

/// Measures restores. Run it on an otherwise idle host
#[derive(Parser)]
struct Arguments {
    /// The binary to measure
    #[arg(long, value_name = "PATH")]
    rewarm: PathBuf,
    /// A folder for the images, which a later run reuses
    #[arg(long, value_name = "DIR")]
    work: PathBuf,
    /// Restores for each figure
    #[arg(long, default_value_t = 300)]
    count: usize,
    /// Measure only these [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
    /// The project whose tests are timed. They need no more than Debian's pytest and Redis
    #[arg(long, value_name = "DIR", default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/redis-counter"))]
    project: PathBuf,
    #[command(subcommand)]
    engine: Engine,
}

#[derive(Subcommand)]
enum Engine {
    /// The figures `run`, `test`, `scale`, `redis`, `cold`, `snapshot`, `fork`, `chain`, `clones`, `sessions`, `day`, `many` and `stack`
    Qemu,
    /// The figures `peer`, `crowd`, `test`, `pytest`, `memory`, `disk`, `tcp`, `cp`, `cold`, `scale`, `idle`, `snapshot`, `fork` and `chain`
    Kvm {
        /// A Firecracker binary to compare with. Its TAP device needs root
        #[arg(long, value_name = "PATH")]
        firecracker: Option<PathBuf>,
    },
    /// The figures `prefetched`, `spreading`, `failover` and `costs`, on `qemu`
    Fleet,
    /// The figures `nbd` and `vhost-user`
    Serving(serving::Options),
    /// The figures `series`, `diffs`, `scale` and `empty`; making their disks needs root
    Store(store::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments { rewarm, work, count, only, project, engine } = Arguments::parse();
    let wanted = |name: &str| only.is_empty() || only.iter().any(|only| only == name);
    if let Engine::Serving(options) = &engine {
        return serving::run(&rewarm, &work, options, wanted);
    }
    if let Engine::Store(options) = &engine {
        return store::run(&rewarm, &work, options, wanted);
    }
    if let Engine::Fleet = engine {
        return fleet::run(&Subject::new(&rewarm, &work, "qemu")?, count, wanted).await;
    }
    let subject = Subject::new(&rewarm, &work, if matches!(engine, Engine::Qemu) { "qemu" } else { "kvm" })?;
    // Firecracker takes minutes in the lab to save a larger guest for the first time.
    let image = if matches!(engine, Engine::Qemu) { STANDARD } else { SMALL };
    match engine {
        Engine::Qemu => {
            if wanted("run") {
                emulated::run(&subject, count).await?;
            }
            if wanted("test") {
                Bench::new(&subject, &project, None, count.min(15)).await?.tests().await?;
            }
            if wanted("redis") {
                emulated::redis(&subject, count).await?;
            }
            if wanted("snapshot") {
                snapshots::take(&subject, image, None, count.min(9)).await?;
            }
            if wanted("sessions") {
                sessions::run(&subject, count).await?;
            }
            if wanted("day") {
                rebuilds::day(&subject, count.min(20)).await?;
            }
            if wanted("many") {
                rebuilds::many(&subject, count.min(20)).await?;
            }
            if wanted("stack") {
                rebuilds::full_stack(&subject, count.min(3)).await?;
            }
            if wanted("clones") {
                snapshots::clones(&subject, image)?;
            }
        }
        Engine::Kvm { firecracker } => {
            if wanted("peer") {
                hardware::peer(&subject, firecracker.as_deref(), count).await?;
            }
            if wanted("crowd") {
                hardware::crowd(&subject, firecracker.as_deref(), count.min(3)).await?;
            }
            if work::FIGURES.into_iter().any(wanted) {
                Bench::new(&subject, &project, firecracker.as_deref(), count.min(5))
                    .await?
                    .run(wanted)
                    .await?;
            }
            if wanted("snapshot") {
                snapshots::take(&subject, image, firecracker.as_deref(), count.min(5)).await?;
            }
            if wanted("idle") {
                hardware::idle(&subject)?;
            }
        }
        Engine::Fleet | Engine::Serving(_) | Engine::Store(_) => {}
    }
    if wanted("cold") {
        cold::run(&subject, count.min(20))?;
    }
    if wanted("fork") {
        snapshots::fork(&subject, image, count.min(30)).await?;
    }
    if wanted("chain") {
        snapshots::chain(&subject, image, count.min(30)).await?;
    }
    if wanted("scale") {
        subject.scale(count).await?;
    }
    Ok(())
}
