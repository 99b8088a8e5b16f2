//! The `kvm` engine: a small x86-64 machine on KVM.
//!
//! It has KVM's own interrupt controllers, a serial port, VMGenID and five virtio-mmio devices, and no
//! firmware, PCI bus, PIT or RTC. What is not there costs nothing to restore.

mod acpi;
mod blank;
mod boot;
mod bus;
pub(crate) mod host;
mod interrupt;
mod layout;
mod memory;
mod serial;
mod state;
mod vcpu;
mod vcpu_state;
mod versioned;
mod virtio;
mod working_set;

use std::fs::File;
use std::sync::{Arc, mpsc};

use kvm_bindings::{CpuId, KVM_CAP_EXCEPTION_PAYLOAD, kvm_enable_cap};
use kvm_ioctls::{Kvm, VcpuFd, VmFd};
use rewarm_blockstore::Resolved;
use rustix::mm::MapFlags;
use rustix::rand::GetRandomFlags;
use vm_memory::Bytes;
use vm_superio::Trigger;

pub(crate) use self::blank::Blank;
use self::bus::Bus;
use self::interrupt::Interrupt;
use self::memory::Memory;
use self::state::{Chipset, State};
use self::vcpu::Vcpu;
use self::vcpu_state::{VcpuModel, VcpuState, refusal};
use self::virtio::{Balloon, Wiring};
use self::working_set::{Recorder, WorkingSet};
use crate::cpu::{self, Vendor, Wanted, cpuid, msrs};
use crate::engine::{Backends, Running, not_lazy};
use crate::error::{Context, Error, Result};
use crate::jail::{self, Threads};
use crate::pages::{Buffer, Changes, Discarded, Lazy, Missing, Owner, Pages, Source, Userfault};
use crate::{Config, Limits, Start};

pub(crate) struct Guest {
    vm: Arc<VmFd>,
    bus: Arc<Bus>,
    vcpus: Vec<(Vcpu, VcpuModel)>,
    memory: Memory,
    lazy: Option<Lazy>,
    recorder: Option<Recorder>,
    pages: Pages,
}

/// A machine that is being put together, and does not run yet.
struct Assembly {
    kvm: Kvm,
    vm: Arc<VmFd>,
    wirings: Vec<Wiring>,
    memory: Memory,
    vcpus: Vec<(VcpuFd, VcpuModel)>,
    discarded: Discarded,
    missing: Missing,
    source: Option<Arc<Source>>,
    working_set: WorkingSet,
    recorder: Option<Recorder>,
    pages: Pages,
}

/// What a process has of KVM before it enters its jail.
enum Beginning {
    Nothing(Kvm),
    Blank(Blank),
}

/// This process has one thread until now, and enters its jail before it reads any saved state.
pub(crate) fn start_in_jail(
    blank: Option<Blank>,
    config: &Config,
    base: &Resolved,
    start: Start,
    changes: &Changes,
    backends: Backends,
) -> Result<Guest> {
    let beginning = match blank {
        Some(blank) => Beginning::Blank(blank),
        None => Beginning::Nothing(Kvm::new().context("opening /dev/kvm")?),
    };
    let memory_bytes = config.machine.memory_bytes;
    let read_working_set =
        |file: Option<File>| file.map(WorkingSet::read).transpose().map(Option::unwrap_or_default);
    match start {
        Start::Boot { memory, kernel, initramfs } => {
            jail::enter(base)?;
            let memory = memory::map(&memory, memory_bytes, MapFlags::SHARED)?;
            Assembly::new(beginning, memory)?.boot(config, kernel, initramfs, backends)
        }
        Start::Restore { memory, state, working_set, .. } => {
            jail::enter(base)?;
            let state = read_state(state, config)?;
            let memory = memory::map(&memory, memory_bytes, MapFlags::PRIVATE)?;
            let recorder = config.record_working_set.then(|| Recorder::start(&memory));
            let working_set = read_working_set(working_set)?;
            let mut assembly = Assembly { working_set, recorder, ..Assembly::new(beginning, memory)? };
            assembly.pages.apply(changes)?;
            assembly.restore(&state, &config.limits, backends)
        }
        Start::RestoreLazily { memory: stored, state, working_set } => {
            let userfault = Userfault::privileged().context("opening a userfaultfd")?;
            jail::enter(base)?;
            let state = read_state(state, config)?;
            let working_set = read_working_set(working_set)?;
            let mut assembly =
                Assembly { working_set, ..Assembly::new(beginning, memory::map_anonymous(memory_bytes)?)? };
            let regions = memory::regions(&assembly.memory);
            assembly.source =
                Some(Arc::new(Source::new(userfault, *stored, regions, Arc::clone(&assembly.missing))?));
            assembly.restore(&state, &config.limits, backends)
        }
    }
}

/// Refuses a state that does not fit `config`.
fn read_state(file: File, config: &Config) -> Result<State> {
    let state = State::read(file)?;
    let cpus = config.machine.cpus;
    if state.vcpus.len() != usize::from(cpus) {
        return Err(Error::State(format!("it has {} vCPUs, not {cpus}", state.vcpus.len())));
    }
    if !config.limits.nested && state.vcpus.iter().any(|vcpu| vcpu.model().features().has_nesting()) {
        return Err(Error::State("its guest needs `nested = true` under [limits]".to_owned()));
    }
    Ok(state)
}

impl Assembly {
    fn new(beginning: Beginning, memory: Memory) -> Result<Self> {
        let Blank { kvm, vm, wirings } = match beginning {
            Beginning::Nothing(kvm) => Blank::new(kvm, Some(&memory))?,
            Beginning::Blank(blank) => memory::register(&blank.vm, &memory).map(|()| blank)?,
        };
        let (discarded, working_set) = (Discarded::default(), WorkingSet::default());
        let pages = Pages::new(Owner::Own, memory::regions(&memory), Arc::clone(&discarded));
        Ok(Self {
            kvm,
            vm,
            wirings,
            memory,
            vcpus: Vec::new(),
            discarded,
            missing: Missing::default(),
            source: None,
            working_set,
            recorder: None,
            pages,
        })
    }

    fn add_vcpu(&mut self, model: VcpuModel) -> Result<&VcpuFd> {
        if self.vcpus.is_empty() && model.features().has_nesting() {
            self.prepare_for_nesting()?;
        }
        let vcpu = self.vm.create_vcpu(self.vcpus.len() as u64).context("creating a vCPU")?;
        vcpu.set_cpuid2(&model.cpuid).map_err(refusal("a vCPU's features"))?;
        Ok(&self.vcpus.push_mut((vcpu, model)).0)
    }

    fn prepare_for_nesting(&mut self) -> Result<()> {
        // The CPU writes to an inner guest's APIC pages by their physical address, past any write protection.
        self.pages.forgo_protection();
        // Without this, an inner guest's pending exception would be restored as delivered, and so not be intercepted.
        let payloads =
            kvm_enable_cap { cap: KVM_CAP_EXCEPTION_PAYLOAD, args: [1, 0, 0, 0], ..Default::default() };
        self.vm.enable_cap(&payloads).context("preparing for nested virtualization")
    }

    fn boot(mut self, config: &Config, kernel: File, initramfs: File, backends: Backends) -> Result<Guest> {
        let cpus = config.machine.cpus;
        let entry = boot::load(&self.memory, kernel, initramfs)?;
        acpi::write(&self.memory, cpus)?;
        self.write_generation_id()?;

        let host = host::Cpu::ask(&self.kvm)?;
        let vendor = Vendor::named(&host.vendor_name());
        let baseline = config.platform.baseline();
        let features =
            cpu::choose(vendor, &host.supported, Wanted { baseline, nested: config.limits.nested })?;
        let brand = baseline.map_or_else(host::brand, |baseline| format!("rewarm baseline {baseline}"));
        let leaves =
            cpuid::for_guest(&host.leaves, &cpuid::Model { features: &features, baseline, brand: &brand });
        for index in 0..cpus {
            let cpuid =
                CpuId::from_entries(&cpuid::for_vcpu(&leaves, index, cpus)).context("describing a vCPU")?;
            let vcpu = self.add_vcpu(VcpuModel { cpuid, saved_msrs: msrs::to_save(vendor, &features) })?;
            vcpu_state::write_msrs(vcpu, &msrs::at_boot(&features, &host.supported, baseline))?;
            if index == 0 {
                boot::enter(vcpu, entry)?;
            }
        }
        let bus = self.bus(backends, None)?;
        self.run(bus, &config.limits)
    }

    fn restore(mut self, state: &State, limits: &Limits, backends: Backends) -> Result<Guest> {
        // Restoring a vCPU can touch guest memory. This thread ends before the jail is narrowed, which it would escape.
        let lazy = self.source.clone().map(Lazy::start).transpose()?;
        for saved in &state.vcpus {
            self.add_vcpu(saved.model())?;
        }
        // All vCPUs exist before any gets its TSC, so that KVM sees the writes as one and keeps them in step.
        for (index, (saved, (vcpu, _))) in state.vcpus.iter().zip(&self.vcpus).enumerate() {
            saved.restore(vcpu, state.nested.get(index))?;
        }
        // After the local APICs, which receive what the I/O APIC has pending, and before any device can
        // raise an interrupt.
        state.chipset.restore(&self.vm)?;
        let bus = self.bus(backends, Some(&state.devices))?;
        self.write_generation_id()?;
        Interrupt::new(&self.vm, layout::GENERATION_IRQ)
            .trigger()
            .context("announcing the new generation")?;
        if let Some(lazy) = lazy {
            lazy.stop();
        }
        self.run(bus, limits)
    }

    fn bus(&mut self, backends: Backends, saved: Option<&bus::State>) -> Result<Bus> {
        let balloon = Balloon::new(&self.discarded, &self.missing);
        Bus::new(&self.vm, std::mem::take(&mut self.wirings), &self.memory, backends, balloon, saved)
    }

    fn write_generation_id(&self) -> Result<()> {
        let mut id = [0; 16];
        rustix::rand::getrandom(&mut id, GetRandomFlags::empty()).context("making a generation id")?;
        self.memory.write_slice(&id, layout::GENERATION_ID).context("writing the generation id")
    }

    fn run(self, bus: Bus, limits: &Limits) -> Result<Guest> {
        vcpu::install_kick_handler()?;
        jail::narrow_to_running()?;
        let lazy = self.source.clone().map(Lazy::start).transpose()?;
        let bus = Arc::new(bus);
        let threads = Threads::default();
        let mapper = Arc::new(self.working_set.mapper(&self.memory, self.source));
        let (mapping, mapped) = mpsc::channel();
        bus.start(mapped)?;
        let spawn = |(fd, model)| {
            let mapper = Arc::clone(&mapper);
            let mapping = mapping.clone();
            let threads = threads.clone();
            let first = move |fd: &VcpuFd| {
                mapper.map_ahead(fd);
                drop(mapping);
                threads.add_current();
            };
            Ok((Vcpu::spawn(fd, Arc::clone(&bus), first)?, model))
        };
        let vcpus = self.vcpus.into_iter().map(spawn).collect::<Result<_>>()?;
        limits.cpus.map(|cpus| threads.throttle(cpus)).transpose()?;
        let Self { vm, memory, recorder, pages, .. } = self;
        Ok(Guest { vm, bus, vcpus, memory, lazy, recorder, pages })
    }
}

impl Running for Guest {
    /// The vCPUs stop first, so that the devices get no new work.
    fn pause(&mut self) -> Result<()> {
        self.vcpus.iter().for_each(|(vcpu, _)| vcpu.request_pause());
        for (vcpu, _) in &self.vcpus {
            // Tells the guest's watchdogs that the gap is no lockup. It fails before the guest has a clock.
            _ = vcpu.wait_until_paused().kvmclock_ctrl();
        }
        self.bus.set_paused(true);
        Ok(())
    }

    fn resume(&mut self) -> Result<()> {
        self.bus.set_paused(false);
        self.vcpus.iter().for_each(|(vcpu, _)| vcpu.resume());
        Ok(())
    }

    fn save(&mut self, file: File, buffer: Option<&mut Buffer>) -> Result<()> {
        let mut vcpus = Vec::new();
        let mut nested = Vec::new();
        for (vcpu, model) in &self.vcpus {
            let fd = vcpu.wait_until_paused();
            vcpus.push(VcpuState::save(&fd, model)?);
            if model.features().has_nesting() {
                nested.push(vcpu_state::save_nested(&fd)?);
            }
        }
        State { vcpus, nested, chipset: Chipset::save(&self.vm)?, devices: self.bus.save() }.write(file)?;
        buffer.map_or(Ok(()), |buffer| self.pages.capture(buffer))
    }

    fn pages(&mut self) -> Result<&mut Pages> {
        Ok(&mut self.pages)
    }

    fn map_memory(&mut self, flat: &File) -> Result<()> {
        self.lazy.as_ref().ok_or_else(not_lazy)?.map(flat)?;
        self.lazy.take().map(Lazy::stop).ok_or_else(not_lazy)
    }

    fn save_working_set(&mut self, file: File, max_bytes: usize) -> Result<()> {
        self.recorder.as_ref().map_or(Ok(()), |recorder| recorder.scan(&self.memory, max_bytes)?.write(file))
    }

    fn stop(&mut self) {}
}
