//! The `qemu` engine's figures. Each times the whole `rewarm run` process.

use anyhow::{Result, ensure};

use crate::samples::{Samples, print_table};
use crate::subject::{FULL, Image, Phases, STANDARD, Subject};

pub(crate) async fn run(subject: &Subject, count: usize) -> Result<()> {
    subject.prepare(STANDARD)?;
    whole_process(subject, STANDARD, &["true"], "", count).await
}

pub(crate) async fn redis(subject: &Subject, count: usize) -> Result<()> {
    subject.prepare(FULL)?;
    println!("\nRedis reports {}", subject.shell(FULL, "redis-cli info memory | grep used_memory_human")?);
    whole_process(subject, FULL, &["redis-cli", "getrange", "key:12345", "0", "8"], "key:12345\n", count)
        .await
}

async fn whole_process(
    subject: &Subject,
    image: Image,
    argv: &[&str],
    expected: &str,
    count: usize,
) -> Result<()> {
    let mut total = Samples::new(format!("`rewarm run IMAGE -- {}`", argv.join(" ")));
    let mut phases = Phases::new();
    for _ in 0..count {
        phases.push(total.time(async { once(subject, image, argv, expected) }).await);
    }
    print_table([&total].into_iter().chain(&phases.0));
    Ok(())
}

fn once(subject: &Subject, image: Image, argv: &[&str], expected: &str) -> Result<[f64; 3]> {
    let result = subject.json(&[&["run", image.name, "--"], argv].concat())?;
    ensure!(result["stdout"] == expected, "the command printed {}", result["stdout"]);
    Ok(["restore_ms", "wake_ms", "command_ms"]
        .map(|phase| result["phases"][phase].as_f64().unwrap_or(f64::NAN)))
}
