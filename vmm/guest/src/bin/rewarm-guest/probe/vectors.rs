//! Holds a pattern in every vector register of the widest kind that the CPU has.

use std::arch::asm;
use std::io;

use super::holder::Signals;

/// Room for 32 registers of 64 bytes, and then AVX-512's masks.
const AREA_BYTES: usize = 32 * 64 + 8 * 2;

/// Loads the registers from `$pattern`, spins, and stores them to `$found`. `\n` stands for each register's number.
macro_rules! spin {
    ($signals:expr, $pattern:expr, $found:expr, $($numbers:literal: $move:literal $register:literal at $offset:literal),+) => {
        // SAFETY: the caller has checked for the instructions, and both areas have room for every offset.
        unsafe {
            asm!(
                $(concat!(".irp n, ", $numbers), concat!($move, " ", $register, ", [rsi + ", $offset, "]"), ".endr",)+
                "mov byte ptr [rdx], 1",
                "2: cmp byte ptr [rcx], 0",
                "je 2b",
                $(concat!(".irp n, ", $numbers), concat!($move, " [rdi + ", $offset, "], ", $register), ".endr",)+
                in("rsi") $pattern.as_ptr(),
                in("rdi") $found.as_mut_ptr(),
                in("rdx") $signals.is_holding.as_ptr(),
                in("rcx") $signals.must_stop.as_ptr(),
                clobber_abi("C"),
            )
        }
    };
}

pub(super) fn hold(signals: &Signals) -> io::Result<String> {
    // No byte is zero, which is what a lost register holds, and no two registers are alike.
    let pattern: Vec<u8> = (1..=251).cycle().take(AREA_BYTES).collect();
    let mut found = vec![0; AREA_BYTES];
    let (name, held_bytes) = if is_x86_feature_detected!("avx512f") {
        spin!(
            signals, pattern, found,
            "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15": "vmovdqu64" "zmm\\n" at "64 * \\n",
            "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31": "vmovdqu64" "zmm\\n" at "64 * \\n",
            "0,1,2,3,4,5,6,7": "kmovw" "k\\n" at "2048 + 2 * \\n"
        );
        ("AVX-512", AREA_BYTES)
    } else if is_x86_feature_detected!("avx") {
        spin!(signals, pattern, found, "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15": "vmovdqu" "ymm\\n" at "32 * \\n");
        ("AVX", 16 * 32)
    } else {
        spin!(signals, pattern, found, "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15": "movdqu" "xmm\\n" at "16 * \\n");
        ("SSE", 16 * 16)
    };
    match (0..held_bytes).find(|&index| found[index] != pattern[index]) {
        Some(index) => Err(io::Error::other(format!("byte {index} of the {name} registers has changed"))),
        None => Ok(name.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;

    #[test]
    fn the_pattern_comes_back_from_this_cpus_registers() {
        let signals = Signals { is_holding: AtomicBool::new(false), must_stop: AtomicBool::new(true) };
        assert!(["SSE", "AVX", "AVX-512"].contains(&&*hold(&signals).unwrap()));
        assert!(signals.is_holding.into_inner());
    }
}
