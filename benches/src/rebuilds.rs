//! Keeping images fresh. Each figure starts from an empty data directory and copies of the examples.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use rewarm_api::{Client, Context, Event, Incoming, Progress, Refresh, routes};

use crate::samples::{Samples, milliseconds_since, print_ratio, print_table};
use crate::subject::Subject;

pub(crate) const ONE_SERVICE: &str = "redis-counter";
const FULL_STACK: &str = "full-stack";
const COMMITS_A_DAY: usize = 48;
const REPOSITORIES: usize = 30;
pub(crate) const MIB: f64 = 1024.0 * 1024.0;

/// A data directory that starts empty, with repositories beside it.
pub(crate) struct Bench(pub(crate) Subject);

impl Bench {
    pub(crate) fn new(subject: &Subject, name: &str) -> Result<Self> {
        let work = subject.work.join(name);
        _ = fs::remove_dir_all(&work);
        subject.in_folder(&work).map(Self)
    }

    fn shell(&self, script: &str) -> Result<String> {
        let git = "git() { command git -c user.name=bench -c user.email=bench@example.com \"$@\"; }";
        let mut command = Command::new("sh");
        let output = command.args(["-ec", &format!("{git}\n{script}")]).current_dir(&self.0.work).output()?;
        ensure!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }

    /// Builds a repository that is a copy of an example, and returns the MiB that this added.
    pub(crate) fn add(&self, example: &str, name: &str) -> Result<f64> {
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(example);
        let copy = format!("cp -r '{}' {name}; cd {name}; echo {name} >notes", example.display());
        self.shell(&format!("{copy}; git init -q; git add .; git commit -qm first"))?;
        self.0.rewarm(&["image", "build", &self.0.work.join(name).to_string_lossy()])?;
        self.added(name)
    }

    pub(crate) fn added(&self, name: &str) -> Result<f64> {
        Ok(self.0.json(&["image", "show", name])?["added_bytes"].as_f64().unwrap_or(f64::NAN) / MIB)
    }

    fn stored(&self) -> Result<f64> {
        Ok(self.0.json(&["store", "stats"])?["stored_bytes"].as_f64().unwrap_or(f64::NAN) / MIB)
    }

    pub(crate) fn commit(&self, name: &str) -> Result<()> {
        self.shell(&format!("cd {name}; date +%N >>notes; git commit -qam next")).map(drop)
    }

    /// Returns the pass's milliseconds, its collection included, and those of them in the recipe's own commands.
    async fn refresh(&self) -> Result<(f64, f64)> {
        let context = Context { engine: serde_json::from_value(self.0.engine.into())?, ..Context::default() };
        let (start, client) = (Instant::now(), Client::new(&self.0.data_dir(), String::new()));
        let (_writer, mut reader) =
            client.stream(&routes::REFRESH, &Refresh { context, names: Vec::new() }).await?;
        let (mut in_recipe, mut own) = (None, 0.0);
        loop {
            match reader.next().await? {
                Incoming::Event(Event::Progress(Progress::Step(step))) => {
                    own += in_recipe.map_or(0.0, milliseconds_since);
                    in_recipe =
                        [": Running ", " service "].iter().any(|part| step.contains(part)).then(Instant::now);
                }
                Incoming::Event(Event::Done(results)) => {
                    ensure!(results.iter().all(|result| result.error.is_none()), "{results:?}");
                    return Ok((milliseconds_since(start), own));
                }
                Incoming::Event(Event::Failed(failure)) => bail!(failure),
                _ => {}
            }
        }
    }

    /// Returns the MiB that each rebuild added.
    async fn rebuild(&self, name: &str, count: usize) -> Result<Vec<f64>> {
        let [mut whole, mut beyond] =
            ["a refresh after a small commit", "... beyond the recipe's commands"].map(Samples::new);
        let mut added = Vec::new();
        for _ in 0..count {
            self.commit(name)?;
            let (total, own) = self.refresh().await?;
            whole.push(total);
            beyond.push(total - own);
            added.push(self.added(name)?);
        }
        print_table([&whole, &beyond]);
        println!("\nMiB added by each rebuild: {added:.1?}");
        Ok(added)
    }

    async fn run(&self, samples: &mut Samples, image: &str, argv: &[&str]) {
        samples.time(async { self.0.rewarm(&[&["run", image, "--"], argv].concat()) }).await;
    }
}

/// A day of rebuilds. A VM keeps the first generation, so that restores of it can alternate with those of the last.
pub(crate) async fn day(subject: &Subject, count: usize) -> Result<()> {
    let bench = Bench::new(subject, "day")?;
    bench.add(ONE_SERVICE, "app")?;
    // A host's first build also stores the disk that installs the base, which no image keeps.
    bench.0.rewarm(&["store", "gc"])?;
    let (first, mut unchanged) = (bench.stored()?, Samples::new("`image refresh` with nothing changed"));
    for _ in 0..count {
        unchanged.time(async { bench.0.rewarm(&["image", "refresh"]) }).await;
    }
    print_table([&unchanged]);
    println!("\nThose added {} MiB", bench.stored()? - first);

    let vm = String::from_utf8(bench.0.rewarm(&["vm", "start", "app"])?)?;
    bench.0.rewarm(&["vm", "pause", vm.trim()])?;
    let added = bench.rebuild("app", COMMITS_A_DAY).await?;
    println!("The last added {:.2} times what the first did", added[COMMITS_A_DAY - 1] / added[0]);
    println!(
        "They added {:.0} MiB in all, and the store grew by {:.0} MiB",
        added.iter().sum::<f64>(),
        bench.stored()? - first
    );
    let mut restores = [("app@1", "the first generation"), ("app", "the last generation")]
        .map(|(image, name)| (image, Samples::new(name)));
    bench.0.rewarm(&["run", "app@1", "--", "true"])?;
    for _ in 0..count {
        for (image, samples) in &mut restores {
            bench.run(samples, image, &["true"]).await;
        }
    }
    print_table(restores.iter().map(|(_, samples)| samples));
    print_ratio(&restores[1].1, &restores[0].1);

    let second = bench.add(ONE_SERVICE, "second")?;
    println!(
        "\nA second repository added {second:.1} MiB, {:.2} times the first's {first:.1} MiB",
        second / first
    );
    Ok(())
}

/// One image is restored again and again while all are rebuilt.
pub(crate) async fn many(subject: &Subject, count: usize) -> Result<()> {
    let (bench, names) = (Bench::new(subject, "many")?, (0..REPOSITORIES).map(|index| format!("app{index}")));
    names.clone().try_for_each(|name| bench.add(ONE_SERVICE, &name).map(drop))?;
    let [mut idle, mut busy] =
        ["a restore on an idle host", "a restore during the refresh"].map(Samples::new);
    for _ in 0..count {
        bench.run(&mut idle, "app0", &["true"]).await;
    }
    names.clone().try_for_each(|name| bench.commit(&name))?;
    let start = Instant::now();
    let mut refresh = bench.0.command(&["image", "refresh", "--quiet"]).spawn()?;
    while refresh.try_wait()?.is_none() {
        bench.run(&mut busy, "app0", &["true"]).await;
    }
    ensure!(refresh.wait()?.success(), "the refresh failed");
    println!("\n{REPOSITORIES} images were rebuilt in {:.0} s", start.elapsed().as_secs_f64());
    print_table([&idle, &busy]);
    print_ratio(&busy, &idle);
    let pid = &bench.0.json(&["status"])?["pid"];
    println!(
        "\n{}",
        bench.shell(&format!(
            "cd {:?}; du -sk store cache logs; grep VmHWM /proc/{pid}/status",
            bench.0.data_dir()
        ))?
    );
    Ok(())
}

/// The cold boot is `vm start --reboot` of the same disk, which also stores the booted machine and restores it.
pub(crate) async fn full_stack(subject: &Subject, count: usize) -> Result<()> {
    let bench = Bench::new(subject, "stack")?;
    bench.add(FULL_STACK, "app")?;
    let text = |arguments: &[&str]| {
        Ok::<_, anyhow::Error>(String::from_utf8(bench.0.rewarm(arguments)?)?.trim().to_owned())
    };
    let vm = text(&["vm", "start", "app"])?;
    let snapshot = text(&["vm", "snapshot", &vm])?;
    text(&["vm", "rm", &vm])?;
    let [mut restored, mut booted] =
        ["restored, until `./check` has passed", "booted, likewise"].map(Samples::new);
    for _ in 0..count {
        bench.run(&mut restored, "app", &["./check"]).await;
        let boot = async {
            let vm = text(&["vm", "start", &snapshot, "--reboot"])?;
            text(&["vm", "exec", &vm, "--", "./check"]).map(|_| vm)
        };
        if let Some(vm) = booted.time(boot).await {
            text(&["vm", "rm", &vm])?;
        }
    }
    print_table([&restored, &booted]);
    print_ratio(&booted, &restored);
    bench.rebuild("app", count).await.map(drop)
}
