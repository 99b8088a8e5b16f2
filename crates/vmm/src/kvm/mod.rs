//! The `kvm` engine: a small x86-64 machine on KVM.
//!
//! It has KVM's own interrupt controllers, a serial port, VMGenID and five virtio-mmio devices, and no
//! firmware, PCI bus, PIT or RTC. What is not there costs nothing to restore.

mod acpi;
mod boot;
mod bus;
mod cpuid;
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
use std::sync::Arc;

use kvm_bindings::CpuId;
use kvm_ioctls::{Kvm, VcpuFd, VmFd};
use rustix::rand::GetRandomFlags;
use vm_memory::Bytes;
use vm_superio::Trigger;

use self::bus::Bus;
pub(crate) use self::cpuid::feature_words;
use self::interrupt::Interrupt;
use self::memory::Memory;
use self::state::{Chipset, State};
use self::vcpu::Vcpu;
use self::vcpu_state::VcpuState;
use self::working_set::WorkingSet;
use crate::engine::{Backends, Running};
use crate::error::{Context, Error, Result};
use crate::jail::Threads;
use crate::pages::{Buffer, Changes, Discarded, Owner, Pages, Protection};
use crate::{Config, Limits, Start};

pub(crate) struct Guest {
    kvm: Kvm,
    vm: Arc<VmFd>,
    bus: Arc<Bus>,
    vcpus: Vec<(Vcpu, CpuId)>,
    memory: Memory,
    recorder: Option<Protection>,
    pages: Pages,
}

/// A machine that is being put together, and does not run yet.
struct Assembly {
    kvm: Kvm,
    vm: Arc<VmFd>,
    memory: Memory,
    vcpus: Vec<(VcpuFd, CpuId)>,
    discarded: Discarded,
    working_set: WorkingSet,
    recorder: Option<Protection>,
    pages: Pages,
}

pub(crate) fn start(config: &Config, start: Start, changes: &Changes, backends: Backends) -> Result<Guest> {
    let machine = config.machine;
    match start {
        Start::Boot { memory, kernel, initramfs } => {
            let assembly = Assembly::new(memory::map(memory, machine.memory_bytes, libc::MAP_SHARED)?)?;
            assembly.boot(config, kernel, initramfs, backends)
        }
        Start::Restore { memory, state, working_set, .. } => {
            let state = State::read(state)?;
            if state.vcpus.len() != usize::from(machine.cpus) {
                return Err(Error::State(format!(
                    "it has {} vCPUs, not {}",
                    state.vcpus.len(),
                    machine.cpus
                )));
            }
            if !config.limits.nested && state.vcpus.iter().any(|vcpu| cpuid::offers_nesting(vcpu.cpuid())) {
                return Err(Error::State("its guest needs `nested = true` under [limits]".to_owned()));
            }
            let memory = memory::map(memory, machine.memory_bytes, libc::MAP_PRIVATE)?;
            let recorder = config.record_working_set.then(|| working_set::record(&memory).ok()).flatten();
            let working_set = working_set.map(WorkingSet::read).transpose()?.unwrap_or_default();
            let mut assembly = Assembly { working_set, recorder, ..Assembly::new(memory)? };
            assembly.pages.apply(changes)?;
            assembly.restore(&state, &config.limits, backends)
        }
    }
}

impl Assembly {
    fn new(memory: Memory) -> Result<Self> {
        let kvm = Kvm::new().context("opening /dev/kvm")?;
        let vm = Arc::new(kvm.create_vm().context("creating the VM")?);
        // Memory comes first. Creating the interrupt controllers starts a grace period in the kernel,
        // and a later change of memory slots would wait for it.
        memory::register(&vm, &memory)?;
        vm.set_tss_address(layout::TASK_STATE).context("placing the task state segment")?;
        vm.create_irq_chip().context("creating the interrupt controllers")?;
        let (discarded, working_set) = (Discarded::default(), WorkingSet::default());
        let pages = Pages::new(Owner::Own, memory::regions(&memory), Arc::clone(&discarded));
        Ok(Self { kvm, vm, memory, vcpus: Vec::new(), discarded, working_set, recorder: None, pages })
    }

    fn add_vcpu(&mut self, cpuid: CpuId) -> Result<&VcpuFd> {
        let vcpu = self.vm.create_vcpu(self.vcpus.len() as u64).context("creating a vCPU")?;
        vcpu.set_cpuid2(&cpuid).context("setting a vCPU's features")?;
        Ok(&self.vcpus.push_mut((vcpu, cpuid)).0)
    }

    fn boot(mut self, config: &Config, kernel: File, initramfs: File, backends: Backends) -> Result<Guest> {
        let cpus = config.machine.cpus;
        let entry = boot::load(&self.memory, kernel, initramfs)?;
        acpi::write(&self.memory, cpus)?;
        self.write_generation_id()?;
        let supported = cpuid::supported(&self.kvm, config.limits.nested)?;
        for index in 0..cpus {
            let vcpu = self.add_vcpu(cpuid::for_vcpu(&supported, index, cpus)?)?;
            boot::prepare(vcpu)?;
            if index == 0 {
                boot::enter(vcpu, entry)?;
            }
        }
        let bus = Bus::new(&self.vm, &self.memory, backends, &self.discarded, None)?;
        self.run(bus, &config.limits)
    }

    fn restore(mut self, state: &State, limits: &Limits, backends: Backends) -> Result<Guest> {
        for saved in &state.vcpus {
            self.add_vcpu(saved.cpuid().clone())?;
        }
        // All vCPUs exist before any gets its TSC, so that KVM sees the writes as one and keeps them in step.
        for (saved, (vcpu, _)) in state.vcpus.iter().zip(&self.vcpus) {
            saved.restore(vcpu)?;
        }
        // After the local APICs, which receive what the I/O APIC has pending, and before any device can
        // raise an interrupt.
        state.chipset.restore(&self.vm)?;
        let bus = Bus::new(&self.vm, &self.memory, backends, &self.discarded, Some(&state.devices))?;
        self.write_generation_id()?;
        Interrupt::new(&self.vm, layout::GENERATION_IRQ)
            .trigger()
            .context("announcing the new generation")?;
        self.run(bus, limits)
    }

    fn write_generation_id(&self) -> Result<()> {
        let mut id = [0; 16];
        rustix::rand::getrandom(&mut id, GetRandomFlags::empty()).context("making a generation id")?;
        self.memory.write_slice(&id, layout::GENERATION_ID).context("writing the generation id")
    }

    fn run(self, bus: Bus, limits: &Limits) -> Result<Guest> {
        vcpu::install_kick_handler()?;
        let (bus, threads) = (Arc::new(bus), Threads::default());
        let (working_set, count) = (Arc::new(self.working_set), self.vcpus.len());
        let spawn = |(index, (fd, cpuid))| {
            let (working_set, memory) = (Arc::clone(&working_set), self.memory.clone());
            let threads = threads.clone();
            let first = move |fd: &VcpuFd| {
                working_set.map_ahead(&memory, fd, index, count);
                threads.add_current();
            };
            Ok((Vcpu::spawn(fd, Arc::clone(&bus), first)?, cpuid))
        };
        let vcpus = self.vcpus.into_iter().enumerate().map(spawn).collect::<Result<_>>()?;
        bus.start()?;
        limits.cpus.map(|cpus| threads.throttle(cpus)).transpose()?;
        let Self { kvm, vm, memory, recorder, pages, .. } = self;
        Ok(Guest { kvm, vm, bus, vcpus, memory, recorder, pages })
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
        let msrs = vcpu_state::saved_msrs(&self.kvm)?;
        let save = |(vcpu, cpuid): &(Vcpu, CpuId)| VcpuState::save(&vcpu.wait_until_paused(), cpuid, &msrs);
        let vcpus = self.vcpus.iter().map(save).collect::<Result<_>>()?;
        State { vcpus, chipset: Chipset::save(&self.vm)?, devices: self.bus.save() }.write(file)?;
        buffer.map_or(Ok(()), |buffer| self.pages.capture(buffer))
    }

    fn pages(&mut self) -> Result<&mut Pages> {
        Ok(&mut self.pages)
    }

    fn save_working_set(&mut self, file: File) -> Result<()> {
        self.recorder.as_ref().map_or(Ok(()), |_| WorkingSet::scan(&self.memory)?.write(file))
    }

    fn stop(&mut self) {}
}
