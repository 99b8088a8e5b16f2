//! One host's way to a server on loopback. It counts what passes, and can be slowed or cut. It needs only `std`.

#![allow(dead_code, reason = "each user needs a part")]

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

pub(crate) struct Relay {
    pub(crate) port: u16,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Traffic {
    /// The first line of all that a client sent after an answer, which in HTTP/1.1 is each request's.
    pub(crate) requests: Vec<String>,
    pub(crate) bytes_sent: usize,
    pub(crate) bytes_received: usize,
}

#[derive(Default)]
struct State {
    traffic: Traffic,
    delay: Duration,
    is_cut: bool,
    /// How many more uploads pass before it is cut.
    uploads_left: Option<usize>,
}

impl Traffic {
    pub(crate) fn count(&self, method: &str) -> usize {
        self.requests.iter().filter(|request| request.starts_with(method)).count()
    }
}

impl Relay {
    pub(crate) fn to(server: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let shared = Arc::clone(&relay.shared);
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect((Ipv4Addr::LOCALHOST, server)) else { continue };
                let is_answered = Arc::new(AtomicBool::new(true));
                for (from, to, is_outward) in [(&near, &far, true), (&far, &near, false)] {
                    let (ends, shared) =
                        ([from, to].map(|end| end.try_clone().unwrap()), Arc::clone(&shared));
                    let is_answered = Arc::clone(&is_answered);
                    thread::spawn(move || pump(ends, is_outward, &is_answered, &shared));
                }
            }
        });
        relay
    }

    /// Holds each request back for this long.
    pub(crate) fn delay(&self, delay: Duration) {
        self.shared.0.lock().unwrap().delay = delay;
    }

    /// Nothing passes while it is cut, and nothing is refused. What was sent meanwhile arrives afterwards.
    pub(crate) fn set_cut(&self, is_cut: bool) {
        self.shared.0.lock().unwrap().is_cut = is_cut;
        self.shared.1.notify_all();
    }

    pub(crate) fn cut_after_uploads(&self, count: usize) {
        self.shared.0.lock().unwrap().uploads_left = Some(count);
    }

    pub(crate) fn is_cut(&self) -> bool {
        self.shared.0.lock().unwrap().is_cut
    }

    /// All since the last call.
    pub(crate) fn take(&self) -> Traffic {
        std::mem::take(&mut self.shared.0.lock().unwrap().traffic)
    }
}

fn pump(
    [mut from, mut to]: [TcpStream; 2],
    is_outward: bool,
    is_answered: &AtomicBool,
    (state, changed): &(Mutex<State>, Condvar),
) {
    let mut buffer = vec![0; 1 << 18];
    _ = to.set_nodelay(true);
    loop {
        let len = from.read(&mut buffer).unwrap_or(0);
        let (bytes, mut state, mut delay) = (&buffer[..len], state.lock().unwrap(), Duration::ZERO);
        if is_answered.swap(!is_outward, Ordering::SeqCst) && is_outward && len > 0 {
            let line = bytes.split(|&byte| byte == b'\r').next().unwrap_or_default();
            state.traffic.requests.push(String::from_utf8_lossy(line).into_owned());
            if let Some(left) = state.uploads_left.filter(|_| line.starts_with(b"PUT ")) {
                (state.uploads_left, state.is_cut) = (left.checked_sub(1), left == 0);
            }
            delay = state.delay;
        }
        *if is_outward { &mut state.traffic.bytes_sent } else { &mut state.traffic.bytes_received } += len;
        drop(changed.wait_while(state, |state| state.is_cut));
        thread::sleep(delay);
        if len == 0 || to.write_all(bytes).is_err() {
            _ = to.shutdown(Shutdown::Both);
            return;
        }
    }
}
