//! A sandbox with two related disks.

use std::path::Path;

use crate::sandbox::Sandbox;

pub(crate) fn empty() -> Sandbox {
    Sandbox::new(Path::new(env!("CARGO_BIN_EXE_rewarm")))
}

/// `a.raw` and `b.raw`, imported as `a` and `b`. `a` has 8 MiB of data in 64 MiB. `b` is longer, changes 1 MiB
/// of that data and zeroes another.
pub(crate) fn two_disks() -> Sandbox {
    let sandbox = empty();
    sandbox.sh("put() { dd if=$1 of=$2 bs=1M seek=$3 count=$4 conv=notrunc iflag=fullblock status=none; }
        truncate -s 64M a.raw; put /dev/urandom a.raw 16 8; cp a.raw b.raw; truncate -s +513 b.raw
        put /dev/urandom b.raw 17 1; put /dev/zero b.raw 20 1
        ./rewarm disk import a.raw a; ./rewarm disk import b.raw b");
    sandbox
}

impl Sandbox {
    #[track_caller]
    pub(crate) fn assert_disk(&self, name: &str, file: &str) {
        self.sh(&format!(
            "./rewarm disk export {name} exported.raw; cmp exported.raw {file}; rm exported.raw"
        ));
    }

    pub(crate) fn disk_names(&self) -> Vec<String> {
        let disks = self.json(&["disk", "list"]);
        disks.as_array().unwrap().iter().map(|disk| disk["name"].as_str().unwrap().to_owned()).collect()
    }

    pub(crate) fn stored_bytes(&self) -> u64 {
        self.json(&["store", "stats"])["stored_bytes"].as_u64().unwrap()
    }

    /// The command must fail with this code, say all of `parts`, and change neither a name nor a pack.
    #[track_caller]
    pub(crate) fn refuses(&self, command: &str, code: &str, parts: &[&str]) {
        let state = r#"cd "$REWARM_DATA_DIR"; find names store/packs -type f -exec cksum {} + | sort"#;
        let before = self.sh(state);
        let arguments: Vec<_> = ["--json"].into_iter().chain(command.split(' ')).collect();
        let (stdout, stderr) = self.rewarm(&arguments).exits(1);
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&stdout).unwrap()["error"]["code"],
            code,
            "{stderr}"
        );
        parts.iter().for_each(|part| assert!(stderr.contains(part), "`{part}` is not in:\n{stderr}"));
        assert_eq!(self.sh(state), before);
    }
}
