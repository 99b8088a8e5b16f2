//! A push and a collection with no grace, one of them held up before each of its requests in turn.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use rewarm_blockstore::remote::Remote;
use rewarm_blockstore::{Error, Meter, Pin, Result};
use serde_json::json;

use crate::fixture::{Far, Near};
use crate::seaweedfs::Seaweedfs;

/// Counts down the requests that pass a relay, and stops all of them at zero.
struct Gate {
    requests_left: Option<usize>,
    reached: mpsc::Sender<bool>,
    resume: mpsc::Receiver<()>,
}

impl Gate {
    fn pass(&mut self) {
        if self.requests_left == Some(0) {
            _ = self.reached.send(true);
            _ = self.resume.recv();
        }
        self.requests_left = self.requests_left.and_then(|left| left.checked_sub(1));
    }
}

fn relay(mut client: TcpStream, gate: Arc<Mutex<Gate>>) -> io::Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, Seaweedfs::shared().port))?;
    let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
    server.set_nodelay(true).and(back.set_nodelay(true))?;
    thread::spawn(move || io::copy(&mut answers, &mut back));
    let mut buffer = vec![0; 1 << 16];
    while let Ok(len @ 1..) = client.read(&mut buffer) {
        if buffer[..len].windows(11).any(|bytes| bytes == b" HTTP/1.1\r\n") {
            gate.lock().unwrap().pass();
        }
        server.write_all(&buffer[..len])?;
    }
    server.shutdown(Shutdown::Both)
}

/// Runs `slow`, and after so many of its `requests` all of `meanwhile`. Returns false if it made no more than those.
fn interleave(
    far: &Far,
    requests: usize,
    slow: impl FnOnce(&Remote) + Send,
    meanwhile: impl FnOnce(),
) -> bool {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = ("AWS_ENDPOINT_URL", format!("http://{}", listener.local_addr().unwrap()));
    let credentials = Seaweedfs::shared().variables().into_iter().chain([endpoint]).collect();
    let remote = Remote::open(&far.url, &credentials).unwrap();
    let (reached, was_reached) = mpsc::channel();
    let (release, resume) = mpsc::channel::<()>();
    let gate = Arc::new(Mutex::new(Gate { requests_left: Some(requests), reached: reached.clone(), resume }));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let gate = Arc::clone(&gate);
            thread::spawn(move || relay(client, gate));
        }
    });
    thread::scope(|scope| {
        let slow = scope.spawn(move || slow(&remote));
        scope.spawn(move || {
            let ended = slow.join();
            _ = reached.send(false);
            ended.unwrap();
        });
        let is_held = was_reached.recv().unwrap();
        if is_held {
            meanwhile();
        }
        drop(release);
        is_held
    })
}

/// A remote with a name, and with a manifest that has none, on which a push would build.
struct Scene {
    far: Far,
    near: Near,
    pin: Pin,
}

impl Scene {
    fn new() -> Self {
        let (far, near) = (Far::s3(), Near::new());
        far.remote.publish("a", &json!(0), &[], None).unwrap();
        let pin = near.put(b"contents");
        Self { far, near, pin }
    }

    fn reset(&self) {
        self.near.send(&self.far, &self.pin);
        let seen = self.far.remote.record("a").unwrap();
        self.far.remote.publish("a", &json!(0), &[], seen.as_ref()).unwrap();
    }

    /// As `store push` does it.
    fn push(&self, remote: &Remote) {
        let manifests = [self.pin.manifest()];
        loop {
            let seen = remote.record("a").unwrap().unwrap();
            self.near.push(remote, std::slice::from_ref(&self.pin), &Meter::default()).unwrap();
            if seen.manifests == manifests {
                return;
            }
            match remote.publish("a", &json!(0), &manifests, Some(&seen)) {
                Err(Error::RemoteCollected { .. }) => {}
                published => return published.unwrap(),
            }
        }
    }

    fn collect(&self, remote: &Remote, meter: &Meter) -> Result<()> {
        self.near.collect_remote(remote, Duration::ZERO, meter).map(drop)
    }

    /// Once more collected, the remote must have the name's two packs, with their listings, and no others.
    #[track_caller]
    fn assert_whole(&self, step: usize) {
        self.collect(&self.far.remote, &Meter::default()).unwrap();
        assert_eq!(self.far.list("packs", "").len(), 4, "at step {step}");
        let near = Near::new();
        near.fetch(&self.far, self.pin.manifest()).unwrap_or_else(|error| panic!("at step {step}: {error}"));
        near.assert_holds(self.pin.manifest(), b"contents");
    }

    /// Tries each step until `race` has no more.
    fn at_each_step(&self, race: impl Fn(usize) -> bool) {
        for step in 0.. {
            self.reset();
            if !race(step) {
                return assert!(step > 10, "the relay saw only {step} requests");
            }
            self.assert_whole(step);
        }
    }
}

#[test]
fn a_push_is_whole_wherever_a_collection_falls_within_it() {
    let scene = Scene::new();
    let collect = || scene.collect(&scene.far.remote, &Meter::default()).unwrap();
    scene.at_each_step(|step| interleave(&scene.far, step, |remote| scene.push(remote), collect));
}

#[test]
fn a_push_is_whole_wherever_it_falls_within_a_collection() {
    let scene = Scene::new();
    let collect = |remote: &Remote| scene.collect(remote, &Meter::default()).unwrap();
    scene.at_each_step(|step| interleave(&scene.far, step, collect, || scene.push(&scene.far.remote)));
}
