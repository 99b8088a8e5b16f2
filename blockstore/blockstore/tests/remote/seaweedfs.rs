//! A real S3 server on loopback. It needs only `std` and `tempfile`.

#![allow(dead_code, reason = "each user needs a part")]

use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

pub(crate) const BUCKET: &str = "rewarm-tests";
pub(crate) const ACCESS_KEY: &str = "test-access-key";
pub(crate) const SECRET_KEY: &str = "test-secret-key";

const PORT_FLAGS: [&str; 8] = [
    "s3.port",
    "filer.port",
    "master.port",
    "volume.port",
    "s3.port.grpc",
    "filer.port.grpc",
    "master.port.grpc",
    "volume.port.grpc",
];

/// It takes verbs until its input ends, as that does with the test process. The server puts its sockets in /tmp.
const SUPERVISOR: &str = r#"while read -r verb; do
        if [ "$verb" = start ]; then "$@" >>log 2>&1 </dev/null & else kill -9 $!; wait; fi
    done
    kill -9 $!; wait; rm -rf "$PWD" $SOCKETS"#;

pub(crate) struct Seaweedfs {
    pub(crate) port: u16,
    pub(crate) filer_port: u16,
    dir: PathBuf,
    supervisor: Child,
}

impl Seaweedfs {
    /// One for all the tests of a binary that do not stop it.
    pub(crate) fn shared() -> &'static Self {
        static SERVER: LazyLock<Seaweedfs> = LazyLock::new(Seaweedfs::new);
        &SERVER
    }

    /// The environment of a client.
    pub(crate) fn variables(&self) -> [(&'static str, String); 3] {
        [
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY.to_owned()),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY.to_owned()),
            ("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", self.port)),
        ]
    }

    /// It has the empty bucket [`BUCKET`].
    pub(crate) fn new() -> Self {
        let cache = env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
        let cache = cache.unwrap_or_else(|| env::home_dir().unwrap().join(".cache"));
        let weed = cache.join("rewarm-dev/seaweedfs/bin/weed");
        assert!(weed.exists(), "{} is missing: run scripts/seaweedfs", weed.display());

        let dir = tempfile::tempdir().unwrap().keep();
        let keys = format!(r#"[{{"accessKey": "{ACCESS_KEY}", "secretKey": "{SECRET_KEY}"}}]"#);
        let identity =
            format!(r#"{{"name": "test", "credentials": {keys}, "actions": ["Read", "Write", "List"]}}"#);
        fs::write(dir.join("s3.json"), format!(r#"{{"identities": [{identity}]}}"#)).unwrap();
        let ports = free_ports();
        let sockets = ["s3", "filer", "master", "volume"].iter().zip(&ports[4..]);
        let sockets: Vec<_> =
            sockets.map(|(part, port)| format!("/tmp/seaweedfs-{part}-grpc-{port}.sock")).collect();
        let supervisor = Command::new("/bin/sh")
            .args(["-c", SUPERVISOR, "sh"])
            .arg(weed)
            .args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"])
            .args(["-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=32"])
            .args(["-volume.minFreeSpace=0", "-filer", "-filer.localSocket=filer.sock"])
            .args(["-s3", "-s3.config=s3.json", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0"])
            .args(PORT_FLAGS.iter().zip(&ports).map(|(flag, port)| format!("-{flag}={port}")))
            .env_clear()
            .envs([("PATH", "/usr/bin:/bin"), ("SOCKETS", &sockets.join(" "))])
            .env("HOME", &dir)
            .current_dir(&dir)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let server = Self { port: ports[0], filer_port: ports[1], dir, supervisor };
        server.start();
        server
    }

    /// As suddenly as a crash.
    pub(crate) fn stop(&self) {
        writeln!(self.supervisor.stdin.as_ref().unwrap(), "stop").unwrap();
        while status(self.port, "GET /").is_some() {
            thread::sleep(Duration::from_millis(20));
        }
    }

    pub(crate) fn start(&self) {
        writeln!(self.supervisor.stdin.as_ref().unwrap(), "start").unwrap();
        // A bucket is a folder of the filer, which asks for no signature.
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let bucket = status(self.port, "GET /")
                .and_then(|_| status(self.filer_port, &format!("POST /buckets/{BUCKET}/")));
            // 409 says that an earlier attempt made it after all.
            if matches!(bucket, Some(201 | 409)) {
                break;
            }
            let log = || fs::read_to_string(self.dir.join("log")).unwrap_or_default();
            assert!(Instant::now() < deadline, "seaweedfs did not start, and answers {bucket:?}:\n{}", log());
            thread::sleep(Duration::from_millis(100));
        }
    }
}

/// They lie below the ports that the kernel hands out, so no connection takes one before the server does.
fn free_ports() -> Vec<u16> {
    let first = 10_000 + u16::try_from(RandomState::new().hash_one(0) % 20_000).unwrap();
    (first..)
        .filter(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .take(PORT_FLAGS.len())
        .collect()
}

fn status(port: u16, request: &str) -> Option<u16> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(30))).ok()?;
    write!(stream, "{request} HTTP/1.0\r\nHost: 127.0.0.1\r\nContent-Length: 0\r\n\r\n").ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).ok()?;
    response.split(' ').nth(1)?.parse().ok()
}
