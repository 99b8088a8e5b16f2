//! The process that holds one VM. `rewarm_vmm::Vm` starts and controls it.

fn main() {
    rewarm_vmm::vm_main()
}
