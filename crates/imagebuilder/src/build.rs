//! One build: from a base to a snapshot that has been seen to restore.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use rewarm_blockstore::{Flushes, Pin, Reads};
use rewarm_guest::protocol::{Command, Tool};
use rewarm_machine::{Host, Machine, blocking};
use rewarm_network::Policy;
use rewarm_project::{Recipe, RecipeText, Repository};

use crate::base::{self, System};
use crate::settings::fit_guest;
use crate::workspace::{CHECKOUT, launch, run_reported, within_timeout};
use crate::{Error, Generation, Plan, Reporter, Result, Settings, Workspace};

/// Makes the checkout's folder for user `$1`, who is added if the base does not have one.
const MAKE_CHECKOUT: &str = r#"set -e
id -u -- "$1" >/dev/null 2>&1 || useradd --create-home --shell /bin/bash -- "$1"
mkdir -p "$2"
chown -- "$1:" "$2""#;

/// Does once what each restored VM would otherwise do for itself. The unpacked files have new inodes, so
/// the first `git status` would hash them all. The system's small programs go into the page cache, where
/// they add nothing to the store, since the disk has the same blocks.
const FINISH: &str = "[ ! -e .git ] || git update-index -q --refresh
find /usr/bin -type f -size -128k -readable -exec cat {} + >/dev/null";

/// A repository at one commit, with its recipe.
pub(crate) struct Project {
    pub(crate) repository: Arc<Repository>,
    pub(crate) reference: Option<String>,
    pub(crate) recipe: RecipeText,
    pub(crate) inputs_digest: String,
}

/// The pins keep the generation until it is published.
pub(crate) async fn build(
    host: &Arc<Host>,
    project: &Project,
    number: u32,
    policy: &Policy,
    settings: &Settings,
    report: &Reporter,
) -> Result<(Generation, Vec<Pin>)> {
    let started = Instant::now();
    let RecipeText { text, origin, recipe } = &project.recipe;
    let plan =
        Plan { recipe: text.clone(), origin: origin.clone(), environment: settings.guest_environment() };

    let System { machine, kernel_release, added_bytes: base_bytes } =
        base::boot(host, recipe, policy.clone(), settings, report).await?;
    let workspace = Workspace::new(machine, recipe.clone(), plan.clone());
    check_out(&workspace, &project.repository, settings, report).await?;
    fit_guest(&workspace.machine, policy, report).await?;
    let reads = within_timeout(recipe, report, follow_recipe(&workspace, report)).await?;

    report.step("Storing the snapshot");
    let typical_command = workspace.shell("echo");
    let (mut snapshot, parts) = workspace.machine.into_snapshot().await?;
    let added_bytes: u64 = parts.iter().map(|part| part.added_bytes).sum();
    let mut pins = Vec::from(parts.map(|part| part.pin));
    report.step("Restoring it, as a trial");
    let tried = async {
        pins.extend(host.record_working_set(&mut snapshot, &typical_command, &settings.limits).await?);
        let launch = launch(settings, policy.clone(), Flushes::Ignore);
        let reads = trial(host.restore(&snapshot, launch).await?, &plan, reads, report).await?;
        let host = Arc::clone(host);
        let reads = blocking(move || host.store().ingest_bytes(&reads.encode())).await?;
        snapshot.reads = Some(reads.manifest);
        pins.push(reads.pin);
        Ok(())
    };
    if let Err(error) = within_timeout(recipe, report, tried).await {
        snapshot.evict(host.store(), None)?;
        return Err(Error::Trial(Box::new(error)));
    }
    let generation = Generation {
        number,
        created: SystemTime::now(),
        commit: project.repository.commit().to_owned(),
        reference: project.reference.clone(),
        plan,
        inputs_digest: project.inputs_digest.clone(),
        kernel: kernel_release,
        snapshot,
        added_bytes: base_bytes + added_bytes,
        build_ms: started.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
    };
    Ok((generation, pins))
}

async fn check_out(
    workspace: &Workspace,
    repository: &Arc<Repository>,
    settings: &Settings,
    report: &Reporter,
) -> Result<()> {
    report.step(format!("Checking out {:.12}", repository.commit()));
    let machine = &workspace.machine;
    let step = "preparing the system";
    let (files, script) = settings.system_files()?;
    run_reported(machine, step, Command::new(Tool::Unpack.argv()), Some(files), report).await?;
    let script = [MAKE_CHECKOUT, script.as_deref().unwrap_or_default()].join("\n");
    let user = workspace.recipe.machine.user.as_deref().unwrap_or("root");
    run_reported(machine, step, Command::new(["sh", "-c", &script, "sh", user, CHECKOUT]), None, report)
        .await?;

    let repository = Arc::clone(repository);
    workspace
        .run_tool(Tool::Unpack, Box::new(move |output| Ok(repository.write_checkout(output)?)), report)
        .await
}

/// Returns what the `warm` commands read from the disk.
async fn follow_recipe(workspace: &Workspace, report: &Reporter) -> Result<Reads> {
    let Recipe { build, services, .. } = &workspace.recipe;
    workspace.run_steps("setup", &build.setup, report).await?;
    workspace.run_steps("update", &build.update, report).await?;
    for service in services {
        workspace.start_service(service, report).await?;
    }
    workspace.run_steps("migrate", &build.migrate, report).await?;
    let none = workspace.machine.add_reads(Reads::default()).await?;
    workspace.run_steps("warm", &build.warm, report).await?;
    let reads = workspace.machine.add_reads(none).await?;
    // Its status is ignored: a recipe may have changed the checkout in any way.
    workspace.machine.run(workspace.shell(FINISH), None, |_, bytes| report.output(bytes)).await?;
    Ok(reads)
}

/// Adds to `reads` what the restored machine reads. Restoring it has also filled `cache/`, so the first real
/// restore is as quick as any.
async fn trial(machine: Machine, plan: &Plan, reads: Reads, report: &Reporter) -> Result<Reads> {
    let reads = machine.add_reads(reads).await?;
    let workspace = Workspace::of(machine, plan)?;
    run_reported(&workspace.machine, "the first command", workspace.shell("true"), None, report).await?;
    workspace.run_restore_hooks(report).await?;
    for service in &workspace.recipe.services {
        workspace.wait_until_ready(service).await?;
    }
    Ok(workspace.machine.add_reads(reads).await?)
}
