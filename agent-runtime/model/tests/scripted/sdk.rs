//! Holds requests and scripted replies against the types of the providers' official SDKs.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

use serde_json::Value;

/// `scripts/peers` makes it.
const FOLDER: &str = "/var/tmp/rewarm-test-peers/models";

/// It ends when this process does, and closes its input.
static CHECKER: LazyLock<Mutex<Child>> = LazyLock::new(|| {
    let mut python = Command::new(format!("{FOLDER}/bin/python"));
    python.args([
        "-B",
        "-X",
        "utf8",
        "-c",
        include_str!("sdk_types.py"),
        "check",
        &format!("{FOLDER}/types.json"),
    ]);
    Mutex::new(
        python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("`scripts/peers` has been run"),
    )
});

/// Says where the first of `values` that is not of the type `name` departs from it.
pub(crate) fn check<'a>(name: &str, values: impl IntoIterator<Item = &'a Value>) -> Result<(), String> {
    // The benchmarks use the same server, and would time this.
    if !cfg!(test) {
        return Ok(());
    }
    let mut checker = CHECKER.lock().unwrap_or_else(PoisonError::into_inner);
    for value in values {
        checker.stdin.as_mut().unwrap().write_all(format!("{name} {value}\n").as_bytes()).unwrap();
        let verdict =
            BufReader::new(checker.stdout.as_mut().unwrap()).lines().next().expect("the checker failed");
        match verdict.unwrap() {
            problem if problem.is_empty() => {}
            problem => return Err(format!("it is no {name} of the SDK's: {problem}")),
        }
    }
    Ok(())
}
