//! Building a Dockerfile with Docker, in a VM of its own.

use std::io::Write;

use rewarm_guest::protocol::Stream;
use rewarm_machine::Feed;
use rewarm_project::{RecipeText, System};
use rewarm_records::BaseDefaults;

use super::Build;
use super::base::Prepared;
use super::system::Additions;
use crate::oci::{ContainerConfig, Layer};
use crate::workspace::run_reported;
use crate::{Error, Result, Workspace};

const TAG: &str = "localhost/result";
const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// Docker holds the parents, each stage, and the result.
const DISK_FACTOR: u64 = 3;
const MIN_DISK_BYTES: u64 = 16 << 30;
const MAX_DISK_BYTES: u64 = 16 << 40;
const MIN_MEMORY_BYTES: u64 = 2 << 30;

impl Build<'_> {
    /// Returns the result as one layer.
    pub(super) async fn build_dockerfile(&mut self, file: &Prepared) -> Result<(Vec<Layer>, BaseDefaults)> {
        let wanted = &self.project.recipe.recipe.machine;
        let mut pulled = Vec::new();
        for (tag, image) in &file.parents {
            pulled.push(image.pull(self.host, wanted.disk, self.report).await?.into_archive(tag));
        }
        let text = format!(
            "base = {{ debian = 'trixie', docker = true }}\nmachine = {{ cpus = {}, memory = '{}B', disk = '{}B' }}\n",
            wanted.cpus,
            wanted.memory.max(MIN_MEMORY_BYTES),
            (wanted.disk * DISK_FACTOR).clamp(MIN_DISK_BYTES, MAX_DISK_BYTES),
        );
        let builder = RecipeText::new(text.as_bytes(), "the builder of Dockerfiles".to_owned())?;
        let System::Debian(spec) = &builder.recipe.base.system else { unreachable!("it is written above") };
        let disk = self.debian(spec).await?;
        self.boot_new(&builder, &disk, BaseDefaults::default(), &Additions::default()).await?;
        self.check_out().await?;

        let workspace = self.running.as_ref().expect("it has just booted");
        let report = self.report;
        let exported = self.host.store().temp_file()?;
        let build = async {
            report.step(format!("Building {}", file.options.path));
            for archive in pulled {
                let load = workspace.command(["docker", "load", "--quiet"]);
                run_reported(&workspace.machine, "loading an image", load, Some(archive), report).await?;
            }
            let mut command = workspace.command(arguments(file, self.secrets.names()));
            command.env.extend(self.secrets.variables());
            let text = file.text.clone();
            let feed: Feed = Box::new(move |output| Ok(output.write_all(text.as_bytes())?));
            let built =
                run_reported(&workspace.machine, &file.options.path, command, Some(feed), report).await;
            workspace.report_denials(report);
            built?;

            let mut config = Vec::new();
            let inspect = format!("docker inspect --format '{{{{json .Config}}}}' {TAG}");
            fetch(workspace, &inspect, &mut config, MAX_CONFIG_BYTES, report).await?;
            let export = format!("id=$(docker create --network none {TAG} none) && docker export $id");
            fetch(workspace, &export, &mut std::io::BufWriter::new(&exported), wanted.disk, report).await?;
            Ok(config)
        };
        let config = self.clock.spend(report, build).await?;
        (self.running, self.started_services) = (None, 0);

        let unreadable =
            |error: serde_json::Error| Error::Base { name: TAG.to_owned(), problem: error.to_string() };
        let config: ContainerConfig = serde_json::from_slice(&config).map_err(unreadable)?;
        Ok((vec![Layer::plain(format!("the result of {}", file.options.path), exported)], config.into()))
    }
}

/// The VM is the build's sandbox, so its steps use the VM's own network.
fn arguments<'a>(file: &Prepared, secrets: impl Iterator<Item = &'a str>) -> Vec<String> {
    let fixed = ["docker", "build", "--progress=plain", "--network=host", "--file=-", "--tag", TAG];
    let mut arguments = Vec::from(fixed.map(str::to_owned));
    arguments.extend(file.options.target.iter().map(|target| format!("--target={target}")));
    arguments.extend(file.options.args.iter().map(|(name, value)| format!("--build-arg={name}={value}")));
    arguments.extend(secrets.map(|name| format!("--secret=id={name},env={name}")));
    arguments.push(format!("./{}", file.options.context));
    arguments
}

/// Copies a script's standard output.
async fn fetch(
    workspace: &Workspace,
    script: &str,
    to: &mut (dyn Write + Send),
    limit_bytes: u64,
    report: &crate::Reporter,
) -> Result<()> {
    let mut received = 0;
    let mut written = Ok(());
    let output = |stream, bytes: &[u8]| match stream {
        Stream::Stderr => report.output(bytes),
        Stream::Stdout => {
            received += bytes.len() as u64;
            if received <= limit_bytes && written.is_ok() {
                written = to.write_all(bytes);
            }
        }
    };
    let status = workspace.machine.run(workspace.shell(script), None, output).await?;
    let refuse = |problem| Err(Error::Base { name: "the Dockerfile's result".to_owned(), problem });
    match written.and_then(|()| to.flush()) {
        _ if status != 0 => Err(Error::Step { step: format!("`{script}`"), status, log_tail: report.tail() }),
        _ if received > limit_bytes => refuse("it is larger than `[machine] disk`".to_owned()),
        Err(error) => refuse(error.to_string()),
        Ok(()) => Ok(()),
    }
}
