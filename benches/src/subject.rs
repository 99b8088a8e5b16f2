//! The `rewarm` under measurement, and the images that it is measured on.

use std::fs;
use std::path::{Path, PathBuf, absolute};
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, bail, ensure};
use rewarm_api::{Client, Context, Event, Incoming, Outcome, Run, Target, routes};
use serde_json::Value;

use crate::samples::{Samples, print_ratio, print_table};

pub(crate) const REDIS: &str = "exec redis-server --save ''";

pub(crate) const PYTEST: &str = "python3 -m pytest -q";
/// The example's tests expect this key.
pub(crate) const GREET: &str = "redis-cli set greeting 'hello from the build'";

/// The first command, where its output is awaited, and that output.
pub(crate) const FIRST_COMMAND: [&str; 2] = ["echo", "ready"];
pub(crate) const FIRST_OUTPUT: &[u8] = b"ready\n";

const SCRIPTS: [(&str, &str); 2] = [
    ("fill_disk.py", include_str!("../recipes/fill_disk.py")),
    ("fill_redis.py", include_str!("../recipes/fill_redis.py")),
];

/// Each is Debian with Python and a running Redis, on 2 vCPUs.
#[derive(Clone, Copy)]
pub(crate) struct Image {
    pub(crate) name: &'static str,
    pub(crate) memory_gib: u32,
    script: Option<&'static str>,
}

impl Image {
    pub(crate) const fn named(name: &'static str) -> Self {
        Self { name, memory_gib: 1, script: None }
    }
}

pub(crate) const SMALL: Image = Image::named("small");
pub(crate) const STANDARD: Image = Image { name: "standard", memory_gib: 4, script: None };
pub(crate) const FULL: Image = Image { name: "full", memory_gib: 4, script: Some("fill_redis.py") };
const LARGE: Image = Image { name: "large", memory_gib: 10, script: Some("fill_disk.py") };

pub(crate) struct Subject {
    program: PathBuf,
    pub(crate) work: PathBuf,
    pub(crate) engine: &'static str,
}

/// Where the daemon saw the time go.
pub(crate) struct Phases(pub(crate) [Samples; 3]);

impl Phases {
    pub(crate) fn new() -> Self {
        Self(
            ["until the vCPUs run", "until the guest init answers", "until the command ends"]
                .map(|name| Samples::new(format!("... {name}"))),
        )
    }

    pub(crate) fn push(&mut self, times: Option<[f64; 3]>) {
        self.0.iter_mut().zip(times.into_iter().flatten()).for_each(|(samples, time)| samples.push(time));
    }
}

impl Subject {
    pub(crate) fn new(program: &Path, work: &Path, engine: &'static str) -> Result<Self> {
        let work = absolute(work)?.join(engine);
        let repository = work.join("repository");
        if !repository.exists() {
            fs::create_dir_all(&repository)?;
            SCRIPTS.iter().try_for_each(|(name, text)| fs::write(repository.join(name), text))?;
            commit_all(&repository)?;
        }
        Ok(Self { program: absolute(program)?, work, engine })
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.work.join("data")
    }

    /// The same program, with a data directory of its own.
    pub(crate) fn in_folder(&self, work: &Path) -> Result<Self> {
        Self::new(&self.program, work, self.engine)
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(["--engine", self.engine, "--data-dir"]).arg(self.data_dir()).args(arguments);
        command.stdin(Stdio::null());
        command
    }

    /// Runs the whole program, and returns its standard output.
    pub(crate) fn rewarm(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let output = self.command(arguments).output().with_context(|| self.program.display().to_string())?;
        ensure!(output.status.success(), "rewarm {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(output.stdout)
    }

    pub(crate) fn json(&self, arguments: &[&str]) -> Result<Value> {
        Ok(serde_json::from_slice(&self.rewarm(&[&["--json"], arguments].concat())?)?)
    }

    pub(crate) fn shell(&self, image: Image, script: &str) -> Result<String> {
        Ok(String::from_utf8(self.rewarm(&["run", image.name, "--", "sh", "-c", script])?)?.trim().to_owned())
    }

    /// Builds the image if it is not there, and leaves it in the cache with a daemon running.
    pub(crate) fn prepare(&self, image: Image) -> Result<()> {
        let warm = image.script.map_or_else(String::new, |script| format!("'python3 {script}'"));
        self.prepare_from(image, &self.work.join("repository"), &format!("build.warm = [{warm}]"))
    }

    /// The same for a copy of the folder `project`, whose tests need no more than Debian's pytest and Redis.
    pub(crate) fn prepare_project(&self, image: Image, project: &Path) -> Result<()> {
        let repository = self.work.join(image.name);
        if !repository.exists() {
            ensure!(
                Command::new("cp").arg("-r").args([project, &repository]).status()?.success(),
                "cp failed"
            );
            commit_all(&repository)?;
        }
        self.prepare_from(
            image,
            &repository,
            &format!("build.warm = [{GREET:?}, {PYTEST:?}]\ntest.run = {PYTEST:?}"),
        )
    }

    fn prepare_from(&self, image: Image, repository: &Path, more_recipe: &str) -> Result<()> {
        if self.rewarm(&["image", "show", image.name]).is_err() {
            eprintln!("Building the image `{}`", image.name);
            let recipe = format!(
                "base.packages = ['python3-pytest', 'python3-redis', 'redis-server']\n\
                 machine = {{ cpus = 2, memory = '{}GiB' }}\n{more_recipe}\n\
                 services.redis = {{ run = {REDIS:?}, ready = 'redis-cli ping' }}\n",
                image.memory_gib
            );
            let file = self.work.join("recipe.toml").display().to_string();
            fs::write(&file, recipe)?;
            self.rewarm(&[
                "image",
                "build",
                &repository.to_string_lossy(),
                "--name",
                image.name,
                "--recipe",
                &file,
            ])?;
        }
        self.shell(image, "true")?;
        // Writing out what the build left would otherwise go on during the measurement.
        nix::unistd::sync();
        Ok(())
    }

    /// Replaces the daemon's settings. It would keep the last ones if the file were empty.
    pub(crate) fn configure(&self, settings: &str) -> Result<()> {
        Ok(fs::write(self.data_dir().join("config.toml"), format!("# For a benchmark.\n{settings}"))?)
    }

    /// Empties the decoded cache, and leaves the rest of `cache/`.
    pub(crate) fn forget_decoded_blocks(&self) -> Result<()> {
        let mut find = Command::new("find");
        find.arg(self.data_dir().join("cache")).args(["-name", "*.blocks", "-delete"]);
        ensure!(find.status()?.success(), "find failed");
        Ok(())
    }

    /// One restore through the daemon's API. Returns its phases.
    pub(crate) async fn request(&self, image: Image, argv: &[&str], expected: &[u8]) -> Result<[f64; 3]> {
        let (output, phases) = self.send(&self.run_of(image, argv)?).await?;
        ensure!(output == expected, "it printed {}", String::from_utf8_lossy(&output));
        Ok(phases)
    }

    /// The same for the image's tests, which must pass.
    pub(crate) async fn test(&self, image: Image, cold: bool) -> Result<()> {
        self.send(&Run { test: true, cold, ..self.run_of(image, &[])? }).await.map(drop)
    }

    fn run_of(&self, image: Image, argv: &[&str]) -> Result<Run> {
        Ok(Run {
            test: false,
            cold: false,
            copy_in: Vec::new(),
            tree: None,
            context: Context { engine: serde_json::from_value(self.engine.into())?, ..Context::default() },
            target: Target::Image(image.name.parse()?),
            command: rewarm_api::Command {
                argv: argv.iter().map(|&word| word.to_owned()).collect(),
                ..Default::default()
            },
        })
    }

    /// Returns the output and the phases of a command that succeeds.
    async fn send(&self, run: &Run) -> Result<(Vec<u8>, [f64; 3])> {
        let (_writer, mut reader) =
            Client::new(&self.data_dir(), String::new()).stream(&routes::RUN, run).await?;
        let mut output = Vec::new();
        loop {
            match reader.next().await? {
                Incoming::Data(_, bytes) => output.extend_from_slice(&bytes),
                Incoming::Event(Event::Done(Outcome { status, phases, .. })) => {
                    ensure!(status == 0, "status {status}: {}", String::from_utf8_lossy(&output));
                    return Ok((output, [phases.restore_ms, phases.wake_ms, phases.command_ms]));
                }
                Incoming::Event(Event::Failed(failure)) => bail!(failure),
                Incoming::Event(_) => {}
            }
        }
    }

    /// Ten times the disk contents and ten times the memory, alternating with the small image.
    pub(crate) async fn scale(&self, count: usize) -> Result<()> {
        let mut rows = Vec::new();
        for image in [SMALL, LARGE] {
            self.prepare(image)?;
            let used = self.shell(image, "df -BM --output=used / | tail -n 1 | tr -d M")?;
            rows.push((
                image,
                Samples::new(format!("{} GiB of memory, {used} MiB on disk", image.memory_gib)),
            ));
        }
        for _ in 0..count {
            for (image, samples) in &mut rows {
                samples.time(self.request(*image, &FIRST_COMMAND, FIRST_OUTPUT)).await;
            }
        }
        print_table(rows.iter().map(|(_, samples)| samples));
        print_ratio(&rows[1].1, &rows[0].1);
        Ok(())
    }
}

fn commit_all(folder: &Path) -> Result<()> {
    let script = "git init -q && git add . && git -c user.name=bench -c user.email=bench@example.com commit -qm files --allow-empty";
    ensure!(Command::new("sh").args(["-c", script]).current_dir(folder).status()?.success(), "git failed");
    Ok(())
}

impl Drop for Subject {
    fn drop(&mut self) {
        _ = self.rewarm(&["shutdown", "--force"]);
    }
}
