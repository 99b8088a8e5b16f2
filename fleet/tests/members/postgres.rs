//! A real PostgreSQL on loopback. It needs only `std` and `tempfile`.

#![allow(dead_code, reason = "each user needs a part")]

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};

pub(crate) const PASSWORD: &str = "canary-database-password";
pub(crate) const NOBODY: u32 = 65_534;

/// It takes verbs for `pg_ctl` until its input ends, as that does with the test process. Text sorts as it does on most
/// servers, and so not by its bytes.
const SUPERVISOR: &str = r#"echo "$1" >password
    initdb --no-sync -U rewarm -A scram-sha-256 --pwfile password -E UTF8 --locale-provider icu --icu-locale en data >log 2>&1
    while read -r verb; do
        pg_ctl -D data -l log -m immediate -o "-p $2 -k '' -h 127.0.0.1 -N 200" "$verb" >>log 2>&1 </dev/null; echo $?
    done
    pg_ctl -D data -m immediate stop >log 2>&1; rm -rf "$PWD""#;

pub(crate) struct Postgres {
    pub(crate) port: u16,
    dir: PathBuf,
    supervisor: Mutex<Child>,
}

fn programs() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("postgresql is missing: run scripts/setup");
    versions.map(|version| version.unwrap().path().join("bin")).max().unwrap()
}

impl Postgres {
    /// One for all the tests of a binary that do not stop it.
    pub(crate) fn shared() -> &'static Self {
        static SERVER: LazyLock<Postgres> = LazyLock::new(Postgres::new);
        &SERVER
    }

    pub(crate) fn new() -> Self {
        // It lies below the ports that the kernel hands out, so no connection takes it while the server is stopped.
        let first = 30_000 + u16::try_from(RandomState::new().hash_one(0) % 2_000).unwrap();
        let port = (first..).find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()).unwrap();
        let (dir, mut supervisor) = (tempfile::tempdir().unwrap().keep(), Command::new("/bin/sh"));
        if fs::metadata(&dir).unwrap().uid() == 0 {
            std::os::unix::fs::chown(&dir, Some(NOBODY), None).unwrap();
            supervisor.uid(NOBODY).gid(NOBODY);
        }
        supervisor
            .args(["-c", SUPERVISOR, "sh", PASSWORD, &port.to_string()])
            .current_dir(&dir)
            .process_group(0);
        supervisor.env_clear().env("PATH", format!("{}:/usr/bin:/bin", programs().display()));
        let supervisor =
            supervisor.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        let server = Self { port, dir, supervisor: Mutex::new(supervisor.unwrap()) };
        server.control("start");
        server
    }

    /// `start`, or `stop`, which is as sudden as a crash.
    pub(crate) fn control(&self, verb: &str) {
        let (mut supervisor, mut status) = (self.supervisor.lock().unwrap(), String::new());
        writeln!(supervisor.stdin.as_ref().unwrap(), "{verb}").unwrap();
        BufReader::new(supervisor.stdout.as_mut().unwrap()).read_line(&mut status).unwrap();
        assert_eq!(status, "0\n", "{}", fs::read_to_string(self.dir.join("log")).unwrap());
    }

    /// Makes an empty database, and returns its URL.
    pub(crate) fn database(&self) -> String {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let server = format!("postgres://rewarm:{PASSWORD}@127.0.0.1:{}", self.port);
        let name = format!("fleet{}", NEXT.fetch_add(1, Ordering::Relaxed));
        sql(&format!("{server}/postgres"), &format!("CREATE DATABASE {name}"));
        format!("{server}/{name}")
    }
}

/// Runs one of PostgreSQL's clients, and returns what it printed.
#[track_caller]
pub(crate) fn client(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(programs().join(program)).args(arguments).env_clear().output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

/// Returns the rows, with `|` between their columns.
#[track_caller]
pub(crate) fn sql(url: &str, statements: &str) -> String {
    client("psql", &["--quiet", "--no-align", "--tuples-only", "--command", statements, url])
}
