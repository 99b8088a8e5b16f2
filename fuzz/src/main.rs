//! Every fuzz target, in one libFuzzer program. `scripts/fuzz` builds it and picks the target.

#![no_main]

mod seeds;
mod targets;

use std::path::PathBuf;
use std::sync::OnceLock;
use std::{env, fs};

use crate::targets::Target;

static TARGET: OnceLock<Target> = OnceLock::new();

fn start() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("scripts/fuzz sets {name}"));
    let name = variable("REWARM_FUZZ_TARGET");
    let [corpus, scratch] = ["REWARM_FUZZ_CORPUS", "REWARM_FUZZ_SCRATCH"].map(variable).map(PathBuf::from);
    let (target, seeds) = targets::named(&name, scratch);
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus is writable");
    }
    TARGET.get_or_init(|| target);
}

libfuzzer_sys::fuzz_target!(init: start(), |bytes: &[u8]| TARGET.get().expect("it was started")(bytes));
