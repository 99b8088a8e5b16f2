//! One build, from its definition to its snapshot.
//!
//! A **layer** is a snapshot of the build's VM after the base or after a step. It has the memory too, so a build that
//! finds one restores it and boots nothing. A layer's key is made from the id of the layer before it and from the steps
//! since. So once a layer is made anew, none that came after the old one is found.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rewarm_api::{Code, Name, SnapshotId, Target, VmId};
use rewarm_daemon::access::Call;
use rewarm_daemon::{Error, Result, base_image};
use rewarm_images::Settings;
use rewarm_machine::Locks;
use rewarm_records::{BuildState, Owned, OwnedKind, Terms};

use super::base::Base;
use super::journal::Journal;
use super::shell::Shell;
use super::steps::{Action, Definition};
use super::{Build, Failure, Size, Traits, cache, tags};
use crate::record::LEASE_MARGIN;

const TIME_LIMIT: Duration = Duration::from_hours(2);

/// Each person has one OCI image unpacked at a time, since the machines that do so count against no limit.
#[derive(Default)]
struct Unpacking(Locks<String>);

struct Work<'a> {
    call: &'a Call,
    build_id: &'a str,
    definition: &'a Definition,
    size: Size,
    journal: &'a Journal,
    vm: OnceLock<VmId>,
}

/// The last layer that a build can reuse.
struct Reused {
    layer: SnapshotId,
    /// How many steps it stands for.
    steps: usize,
}

/// Builds, and records how that ended.
pub(super) async fn carry_out(call: Call, mut build: Build, definition: Definition) {
    let journal = Journal::default();
    let id = build.id.clone();
    let size = build.body.size;
    let work = Work {
        call: &call,
        build_id: &id,
        definition: &definition,
        size,
        journal: &journal,
        vm: OnceLock::new(),
    };
    let result = tokio::select! {
        result = work.within_limits() => result,
        never = journal.keep_saving(&call, &id) => match never {},
    };
    match result {
        Ok((snapshot, traits)) => {
            journal.say("info", "The template is ready");
            build.state = BuildState::Ready;
            build.snapshot = Some(snapshot);
            build.body.traits = traits;
        }
        Err(failure) => {
            journal.say("error", &failure.message);
            build.state = BuildState::Error;
            build.body.failure = Some(Failure { message: failure.message, step: journal.step() });
        }
    }
    // The client may make a sandbox the moment that it learns of the end, and the VM counts against its quota.
    if let Some(&vm) = work.vm.get()
        && let Err(error) = call.runtime.remove(vm).await
    {
        tracing::warn!("cannot remove {vm}, of the build {id}: {error}");
    }
    if let Err(error) = publish(&call, &build, &journal).await {
        tracing::warn!("cannot record the end of the build {id}: {error}");
    }
}

/// The log goes first, so that it is whole once the status says that the build has ended.
async fn publish(call: &Call, build: &Build, journal: &Journal) -> Result<()> {
    journal.save(call, &build.id).await?;
    let tags = if build.state == BuildState::Ready { &build.body.tags[..] } else { &[] };
    call.records.update_template_build(build, tags).await?;
    if tags.iter().any(|tag| tag.to_string() == tags::DEFAULT) {
        // A snapshot of that name would be found first.
        call.records.unname_sandbox_snapshot(&build.person, &build.template).await?;
    }
    Ok(())
}

impl Work<'_> {
    async fn within_limits(&self) -> Result<(SnapshotId, Traits)> {
        let rules = self.call.config()?.images.clone();
        let work = self
            .call
            .runtime
            .images()
            .while_there_is_room(&rules, async { Ok(Box::pin(self.build()).await) });
        let limit = humantime::format_duration(TIME_LIMIT);
        let too_slow =
            |_| Error::new(Code::Timeout, format!("the build took longer than {limit}, the limit"));
        self.call.attend(async { tokio::time::timeout(TIME_LIMIT, work).await.map_err(too_slow)?? }).await
    }

    async fn build(&self) -> Result<(SnapshotId, Traits)> {
        let Self { call, definition, journal, .. } = *self;
        journal.begin("base");
        let base = Base::find(call, &definition.origin, self.size, &journal.reporter()).await?;
        let inherited = base.traits.clone();
        let is_bare = base.is_bare();
        let mut key = cache::key(call, "layer", &base.identity);
        let reused = self.last_layer(key.clone(), &base.settings).await?;
        let vm = self.lease(base, reused.as_ref()).await?;
        let is_built_in = base_image::is_source(&call.runtime.record(vm).await?.lineage.source);
        let mut shell =
            Shell::new(call, journal, call.runtime.use_vm(vm).await?.1, inherited.defaults, is_built_in);

        let reused_steps = reused.as_ref().map_or(0, |reused| reused.steps);
        match reused {
            Some(Reused { layer, .. }) => {
                journal.say("info", "CACHED [base]");
                key = self.after(layer);
            }
            None => {
                if is_bare {
                    shell.provision().await?;
                }
                key = self.keep_layer(vm, key).await?;
            }
        }
        for (number, step) in (1..).zip(&definition.steps) {
            journal.begin(number);
            let cached = if number <= reused_steps { "CACHED " } else { "" };
            journal.say("info", &format!("{cached}[{number}/{}] {}", definition.steps.len(), step.action));
            if number > reused_steps {
                shell.carry_out(&step.action).await?;
                key = cache::key(call, "layer", &(key, &step.action));
                if has_layer(&step.action) {
                    key = self.keep_layer(vm, key).await?;
                }
            }
            shell.take_on(&step.action)?;
        }

        journal.begin("finalize");
        if !definition.steps.is_empty() {
            // The interpreter, for one, has imported libraries that a step may have replaced.
            shell.workspace.restart_for_changes(&journal.reporter()).await?;
        }
        let start_command = definition.start_command.clone().or(inherited.start_command);
        let ready_command = definition.ready_command.clone().or(inherited.ready_command);
        shell.start(start_command.as_deref(), ready_command.as_deref()).await?;
        journal.say("info", "Storing the snapshot");
        // A VM that runs on would be made ready for its next snapshot, and there is none.
        call.runtime.pause(vm).await?;
        Ok((self.snapshot(vm).await?, Traits { defaults: shell.defaults, start_command, ready_command }))
    }

    /// What the keys of the steps after `layer` are made from.
    fn after(&self, layer: SnapshotId) -> Name {
        cache::key(self.call, "layer", &layer)
    }

    /// Follows the cache from the base's `key` as far as it goes.
    async fn last_layer(&self, key: Name, settings: &Settings) -> Result<Option<Reused>> {
        let base = if self.definition.skips_cache { None } else { self.layer(&key, settings).await? };
        let Some(layer) = base else { return Ok(None) };
        let mut reused = Reused { layer, steps: 0 };
        let mut key = self.after(layer);
        for (steps, step) in (1..).zip(&self.definition.steps).take_while(|(_, step)| !step.skips_cache) {
            key = cache::key(self.call, "layer", &(key, &step.action));
            if has_layer(&step.action) {
                let Some(layer) = self.layer(&key, settings).await? else { break };
                reused = Reused { layer, steps };
                key = self.after(layer);
            }
        }
        Ok(Some(reused))
    }

    /// One that cannot resume on this host, as after a change of its engine, is as good as none.
    async fn layer(&self, key: &Name, settings: &Settings) -> Result<Option<SnapshotId>> {
        let records = &self.call.records;
        let Some(id) = records.use_cache_entry(key).await?.and_then(|entry| entry.snapshot) else {
            return Ok(None);
        };
        Ok(records.snapshot(id).await?.snapshot.obstacle(&settings.platform).is_none().then_some(id))
    }

    /// Returns what the next keys are made from.
    async fn keep_layer(&self, vm: VmId, key: Name) -> Result<Name> {
        match self.snapshot(vm).await {
            Ok(layer) => cache::add_layer(self.call, key, layer).await.map(|()| self.after(layer)),
            Err(failure) if failure.code == Code::QuotaExceeded => {
                self.journal.say("warn", &format!("This step is not cached: {failure}"));
                Ok(self.after(SnapshotId::random()))
            }
            Err(failure) => Err(failure),
        }
    }

    async fn snapshot(&self, vm: VmId) -> Result<SnapshotId> {
        let take = async move |call: Call| Ok(call.runtime.snapshot(vm).await?.id);
        self.call.create(OwnedKind::Snapshot, 1, take, |id| vec![Owned::Snapshot(*id)]).await
    }

    /// The VM is the caller's, and counts against their quota from before its base is made.
    async fn lease(&self, base: Base, reused: Option<&Reused>) -> Result<VmId> {
        let report = self.journal.reporter();
        let layer = reused.map(|reused| reused.layer);
        let build_id = self.build_id.to_owned();
        let lease = async move |call: Call| {
            let settings = base.settings.clone();
            let found = match layer {
                Some(layer) => {
                    call.runtime.images().find(Target::Snapshot(layer), &settings, &report).await?
                }
                None => {
                    let unpacking: Arc<Unpacking> = call.part();
                    let _turn = unpacking.0.take(call.who.scope()).await;
                    call.attend(Box::pin(base.make(&call, &report))).await?
                }
            };
            let terms = Terms { ttl: TIME_LIMIT + LEASE_MARGIN, idle: None };
            let vm = Box::pin(call.runtime.lease_found(found, terms, &settings, &report)).await?.id;
            call.records.set_template_build_vm(&build_id, vm).await?;
            Ok(vm)
        };
        let vm = self.call.create(OwnedKind::Vm, 1, lease, |id| vec![Owned::Vm(*id)]).await?;
        Ok(*self.vm.get_or_init(|| vm))
    }
}

/// Variables are not in the machine, so they only go into the next step's key.
fn has_layer(action: &Action) -> bool {
    !matches!(action, Action::Env(_))
}
