//! Boots the lab once and checks what a command sees there.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

#[test]
fn a_command_gets_kvm_and_its_arguments_and_changes_only_the_out_folder() {
    let dir = TempDir::new().unwrap();
    let large = "0123456789\n".repeat(300_000);
    fs::write(dir.path().join("large"), &large).unwrap();
    let script = r#"sleep 1000 & cat large && rm large && : <>/dev/kvm && printf '[%s]' "$REWARM_LAB" "$@" >o,ut/seen
                    echo problem >/dev/stderr; exit 3"#;
    let output = Command::new(env!("CARGO_BIN_EXE_xtask"))
        .current_dir(&dir)
        .args(["lab", "--memory", "1G", "--out", "o,ut", "--", "sh", "-c", script, "sh", "a  '$b'", "", "--"])
        .output()
        .unwrap();

    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.ends_with("problem\n"), "{stderr}");
    assert_eq!(output.status.code(), Some(3));
    assert!(output.stdout == large.as_bytes(), "standard output differs");
    assert_eq!(fs::read_to_string(dir.path().join("o,ut/seen")).unwrap(), "[1][a  '$b'][][--]");
    assert!(dir.path().join("large").exists());
}
