//! The system calls that each of a VM's processes may make.
//!
//! None may make or connect a socket, start a process, link a file, or change a file's mode, owner or
//! attributes. A call that names a process names one of the VM's own.

use libc::*;
use rustix::process::Pid;

use super::filter::Argument::{self, Is, Masked, Null};
use super::filter::Calls;

const PAGEMAP_SCAN: i64 = 0xc060_6610;
const UFFDIO_API: i64 = 0xc018_aa3f;
const UFFDIO_REGISTER: i64 = 0xc020_aa00;
const UFFDIO_WAKE: i64 = 0x8010_aa02;
const UFFDIO_COPY: i64 = 0xc028_aa03;
const UFFD_USER_MODE_ONLY: c_int = 1;

/// An ioctl's number has its driver's type in its second byte, and the request in its first.
pub(super) const KVM_IOCTL_TYPE: u8 = 0xae;

/// The requests that run a vCPU, interrupt it and save it. None creates anything, or sets any state.
pub(super) const KVM_WHILE_RUNNING: [u8; 17] = [
    0x80, // RUN
    0x61, // IRQ_LINE
    0xd5, // PRE_FAULT_MEMORY
    0xad, // KVMCLOCK_CTRL
    0x62, // GET_IRQCHIP
    0x7c, // GET_CLOCK
    0x81, // GET_REGS
    0x83, // GET_SREGS
    0x88, // GET_MSRS
    0x8e, // GET_LAPIC
    0x98, // GET_MP_STATE
    0x9f, // GET_VCPU_EVENTS
    0xa1, // GET_DEBUGREGS
    0xa3, // GET_TSC_KHZ
    0xa4, // GET_XSAVE
    0xa6, // GET_XCRS
    0xbe, // GET_NESTED_STATE
];

/// `rewarm-vm` on the `kvm` engine, while it builds its machine. A second filter then narrows this one.
pub(super) fn of_vmm(own: Pid) -> Calls {
    let requests = [UFFDIO_API, UFFDIO_REGISTER, UFFDIO_WAKE, UFFDIO_COPY, FIONBIO.cast_signed()]
        .map(|request| Is(1, request));
    of_vm(own)
        .with(&[SYS_eventfd2, SYS_seccomp])
        .with_if(SYS_prctl, [is(0, PR_SET_NO_NEW_PRIVS)])
        .with_if(SYS_ioctl, [Masked(1, 0xff00, i64::from(KVM_IOCTL_TYPE) << 8)])
        .with_if(SYS_ioctl, requests)
        .with_if(SYS_fadvise64, [is(3, POSIX_FADV_RANDOM)])
        .with_if(SYS_userfaultfd, [masked(0, UFFD_USER_MODE_ONLY, UFFD_USER_MODE_ONLY)])
}

/// `rewarm-vm` on the `qemu` engine.
pub(super) fn of_parent(own: Pid, child: Pid) -> Calls {
    let calls = [SYS_process_vm_readv, SYS_process_vm_writev, SYS_kill];
    calls
        .into_iter()
        .fold(of_vm(own).with(&[SYS_wait4]), |calls, call| calls.with_if(call, [is_process(child)]))
}

/// QEMU, from before it is loaded. It writes the code that it runs.
pub(super) fn of_emulator(own: Pid) -> Calls {
    of_any(own)
        .with(&[SYS_execve, SYS_arch_prctl, SYS_set_tid_address, SYS_access, SYS_readlink, SYS_readlinkat])
        .with(&[SYS_mmap, SYS_mprotect, SYS_readv, SYS_eventfd2, SYS_signalfd4, SYS_pipe2, SYS_dup])
        .with(&[SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_wait, SYS_epoll_pwait, SYS_membarrier])
        .with(&[SYS_getsockname, SYS_getpeername, SYS_getsockopt, SYS_setsockopt, SYS_shutdown])
        .with(&[SYS_fstatfs, SYS_sysinfo, SYS_uname, SYS_gettimeofday, SYS_time, SYS_clock_getres])
        // Older releases use the first form of `signalfd`, and sync their memory after loading a state.
        .with(&[SYS_signalfd, SYS_msync])
        .with(&[SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid])
        .with_if(SYS_prctl, [is(0, PR_SET_TIMERSLACK)])
}

/// How QEMU opens its memory file, and no other.
pub(super) fn opening_for_update() -> Calls {
    Calls::default().with_if(SYS_openat, [is(2, O_RDWR)])
}

fn of_vm(own: Pid) -> Calls {
    let is_data = [masked(2, PROT_EXEC, 0)];
    of_any(own)
        .with(&[SYS_pwrite64, SYS_fsync, SYS_fdatasync, SYS_ftruncate, SYS_getcwd])
        .with(&[SYS_rename, SYS_renameat, SYS_unlink, SYS_unlinkat, SYS_listen, SYS_accept4])
        .with_if(SYS_mmap, is_data)
        .with_if(SYS_mprotect, is_data)
        .with_if(SYS_fallocate, [is(1, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)])
        // An exclusive lock on a pack list would hold up the store.
        .with_if(SYS_flock, [masked(1, LOCK_EX, 0)])
        .with_if(SYS_ioctl, [Is(1, PAGEMAP_SCAN)])
        .with_if(SYS_setsockopt, [is(2, SO_RCVTIMEO)])
}

fn of_any(own: Pid) -> Calls {
    let namespaces =
        CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWNET;
    // Before Linux 6.2, Landlock lets whoever may read a file truncate it.
    let opening = [
        masked(2, O_ACCMODE | O_TRUNC, O_RDONLY),
        masked(2, O_ACCMODE, O_WRONLY),
        masked(2, O_ACCMODE, O_RDWR),
    ];
    // Not `F_SETOWN`, which aims signals, nor the locks and leases that would hold up others.
    let controls = [F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_DUPFD_CLOEXEC].map(|command| is(1, command));
    Calls::default()
        .with(&[SYS_read, SYS_write, SYS_writev, SYS_pread64, SYS_lseek, SYS_close, SYS_poll, SYS_ppoll])
        .with(&[SYS_recvfrom, SYS_recvmsg, SYS_sendmsg, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_getdents64])
        .with(&[SYS_brk, SYS_munmap, SYS_mremap, SYS_madvise, SYS_getrandom])
        .with(&[SYS_futex, SYS_set_robust_list, SYS_rseq, SYS_sched_yield, SYS_sched_getaffinity])
        .with(&[SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall])
        .with(&[SYS_clock_gettime, SYS_clock_nanosleep, SYS_nanosleep])
        .with(&[SYS_getpid, SYS_gettid, SYS_exit, SYS_exit_group])
        .with_if(SYS_openat, opening)
        .with_if(SYS_fcntl, controls)
        .with_if(SYS_sendto, [Null(4)])
        .with_if(SYS_clone, [masked(0, CLONE_THREAD | namespaces, CLONE_THREAD)])
        .with_if(SYS_tgkill, [is_process(own)])
        .with_if(SYS_prctl, [is(0, PR_SET_NAME)])
        .with_if(SYS_prlimit64, [Null(2)])
}

fn is(index: u8, value: c_int) -> Argument {
    Is(index, value.into())
}

fn masked(index: u8, mask: c_int, value: c_int) -> Argument {
    Masked(index, mask.into(), value.into())
}

fn is_process(pid: Pid) -> Argument {
    is(0, pid.as_raw_pid())
}
