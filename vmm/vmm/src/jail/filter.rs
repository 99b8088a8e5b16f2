//! Turning a list of system calls into a seccomp filter.

use std::collections::BTreeMap;
use std::io;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch, sock_filter,
};

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
/// In `seccomp_data`.
const NUMBER_OFFSET: u32 = 0;
const ARCH_OFFSET: u32 = 4;
const SECOND_ARGUMENT_OFFSET: u32 = 24;

/// A condition on the argument with that index.
#[derive(Clone, Copy)]
pub(super) enum Argument {
    /// An `int` with this value.
    Is(u8, i64),
    /// An `int` that, under the mask, has the value.
    Masked(u8, i64, i64),
    /// A null pointer.
    Null(u8),
}

/// A set of system calls.
#[derive(Default)]
pub(super) struct Calls {
    always: Vec<c_long>,
    /// Each entry is one way of making its call.
    sometimes: Vec<(c_long, Argument)>,
}

impl Calls {
    pub(super) fn with(mut self, calls: &[c_long]) -> Self {
        self.always.extend(calls);
        self
    }

    /// Adds `call` where any one of `conditions` holds.
    pub(super) fn with_if(mut self, call: c_long, conditions: impl IntoIterator<Item = Argument>) -> Self {
        self.sometimes.extend(conditions.into_iter().map(|condition| (call, condition)));
        self
    }

    /// Makes all other calls fail with `ENOSYS`. Libraries then fall back as on an older kernel, for example
    /// from `clone3`, whose flags no filter can read.
    pub(super) fn install(&self) -> io::Result<()> {
        self.apply(SeccompAction::Allow, SeccompAction::Errno(libc::ENOSYS.cast_unsigned()))
    }

    /// Makes these calls do nothing and return 0.
    pub(super) fn answer_with_zero(&self) -> io::Result<()> {
        self.apply(SeccompAction::Errno(0), SeccompAction::Allow)
    }

    fn apply(&self, listed: SeccompAction, others: SeccompAction) -> io::Result<()> {
        let mut program = self.match_always(listed.clone());
        program.extend(self.match_sometimes(listed, others).map_err(io::Error::other)?);
        seccompiler::apply_filter(&program).map_err(io::Error::other)
    }

    /// Takes one instruction a call, where `seccompiler` takes five. Each restore waits while the kernel
    /// compiles the filter and tries it on every call's number.
    fn match_always(&self, action: SeccompAction) -> BpfProgram {
        let count = self.always.len();
        if count == 0 {
            return Vec::new();
        }
        let mut program = vec![load(ARCH_OFFSET), skip(AUDIT_ARCH_X86_64, 0, count + 2), load(NUMBER_OFFSET)];
        for (&call, following) in self.always.iter().zip((0..count).rev()) {
            program.push(skip(number(call), following, usize::from(following == 0)));
        }
        program.push(answer(action));
        program
    }

    /// This part also ends a process that makes the calls of another architecture.
    fn match_sometimes(
        &self,
        listed: SeccompAction,
        others: SeccompAction,
    ) -> Result<BpfProgram, BackendError> {
        use {SeccompCmpArgLen::*, SeccompCmpOp::*};
        let mut rules = BTreeMap::<_, Vec<_>>::new();
        for &(call, argument) in &self.sometimes {
            let condition = match argument {
                Argument::Is(index, value) => SeccompCondition::new(index, Dword, Eq, value.cast_unsigned()),
                Argument::Masked(index, mask, value) => {
                    SeccompCondition::new(index, Dword, MaskedEq(mask.cast_unsigned()), value.cast_unsigned())
                }
                Argument::Null(index) => SeccompCondition::new(index, Qword, Eq, 0),
            };
            rules.entry(call).or_default().push(SeccompRule::new(vec![condition?])?);
        }
        SeccompFilter::new(rules, others, listed, TargetArch::x86_64)?.try_into()
    }
}

/// Adds a filter that refuses those ioctls of type `kind` that are not among `requests`, and any further filter. The
/// first filter has already seen to other architectures.
pub(super) fn keep_only_ioctls(kind: u8, requests: &[u8]) -> io::Result<()> {
    let mask = |bits| instruction(BPF_ALU | BPF_AND | BPF_K, bits, 0, 0);
    let count = requests.len();
    // The program ends with the refusal, and then the permission.
    let mut program = vec![
        load(NUMBER_OFFSET),
        skip(number(libc::SYS_seccomp), count + 6, 0),
        skip(number(libc::SYS_ioctl), 0, count + 6),
        load(SECOND_ARGUMENT_OFFSET),
        mask(0xff00),
        skip(u32::from(kind) << 8, 0, count + 3),
        load(SECOND_ARGUMENT_OFFSET),
        mask(0xff),
    ];
    for (&request, following) in requests.iter().zip((0..count).rev()) {
        program.push(skip(request.into(), following + 1, 0));
    }
    program
        .extend([answer(SeccompAction::Errno(libc::ENOSYS.cast_unsigned())), answer(SeccompAction::Allow)]);
    seccompiler::apply_filter(&program).map_err(io::Error::other)
}

fn number(call: c_long) -> u32 {
    u32::try_from(call).expect("a call's number is small")
}

fn load(offset: u32) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
}

/// Skips that many instructions, by whether what was loaded equals `value`.
fn skip(value: u32, if_equal: usize, otherwise: usize) -> sock_filter {
    let short = |count| u8::try_from(count).expect("the lists have fewer than 250 entries");
    instruction(BPF_JMP | BPF_JEQ | BPF_K, value, short(if_equal), short(otherwise))
}

fn answer(action: SeccompAction) -> sock_filter {
    instruction(BPF_RET | BPF_K, action.into(), 0, 0)
}

fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: u16::try_from(code).expect("an instruction's code is small"), jt, jf, k }
}
