//! `vm shell`, on a terminal of the test's own.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use nix::libc;
use nix::sys::signal::Signal;

use crate::fixture::built;
use crate::sandbox::{Ran, Sandbox, signal};

struct Terminal<'a> {
    sandbox: &'a Sandbox,
    keyboard: File,
    device: File,
    screen: mpsc::Receiver<u8>,
}

impl<'a> Terminal<'a> {
    fn new(sandbox: &'a Sandbox) -> Self {
        let keyboard = File::options().read(true).write(true).open("/dev/ptmx").unwrap();
        // SAFETY: both calls take numbers, and the second returns a new descriptor.
        let device = unsafe {
            assert_eq!(libc::unlockpt(keyboard.as_raw_fd()), 0);
            let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
            File::from_raw_fd(libc::ioctl(keyboard.as_raw_fd(), libc::TIOCGPTPEER, flags))
        };
        let (output, (shown, screen)) =
            (std::io::BufReader::new(keyboard.try_clone().unwrap()), mpsc::channel());
        std::thread::spawn(move || {
            output.bytes().map_while(Result::ok).try_for_each(|byte| shown.send(byte))
        });
        Self { sandbox, keyboard, device, screen }
    }

    fn stdio(&self) -> File {
        self.device.try_clone().unwrap()
    }

    fn stty(&self, arguments: &str) -> String {
        Ran(self.sandbox.command("stty").args(arguments.split(' ')).stdin(self.stdio()).output().unwrap())
            .ok()
    }

    fn rewarm(&self, arguments: &[&str]) -> Child {
        let mut command = self.sandbox.command("setsid");
        command.args(["--ctty", "./rewarm"]).args(arguments).env("TERM", "vt220");
        command.stdin(self.stdio()).stdout(self.stdio()).stderr(self.stdio()).spawn().unwrap()
    }

    fn press(&self, keys: &str) {
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
    }

    /// The limit only keeps a failure from hanging.
    #[track_caller]
    fn shows(&self, text: &str) {
        let mut seen = Vec::new();
        while !seen.ends_with(text.as_bytes()) {
            let Ok(byte) = self.screen.recv_timeout(Duration::from_secs(180)) else {
                panic!("{text:?} is not in {:?}", String::from_utf8_lossy(&seen));
            };
            seen.push(byte);
        }
    }
}

#[test]
fn a_shell_has_a_terminal_that_resizes_and_the_local_one_is_always_restored() {
    let sandbox = built();
    let id = &sandbox.start();
    let terminal = Terminal::new(&sandbox);
    terminal.stty("rows 30 cols 100");
    let cooked = terminal.stty("-g");

    let mut shell = terminal.rewarm(&["vm", "shell", id, "--user", "nobody"]);
    terminal.shows("$ ");
    assert!(terminal.stty("-a").contains("-icanon"));
    terminal.press("echo $TERM $(stty size) $(stat -c %U $(tty)) $PWD >/dev/tty\r");
    terminal.shows("vt220 30 100 nobody /workspace\r\n");
    terminal.press("sh -c 'trap \"stty size\" WINCH; echo wait$((1+1)); while :; do sleep 0.1; done'\r");
    terminal.shows("wait2");
    terminal.stty("rows 50 cols 132");
    terminal.shows("50 132");
    terminal.press("\x03");
    terminal.shows("$ ");
    terminal.press("exit $?\r");
    assert_eq!(shell.wait().unwrap().code(), Some(130));
    assert_eq!(terminal.stty("-g"), cooked);

    let script = "trap '' HUP; setsid sleep 999 & echo ready; wait";
    for (sent, status) in [(Signal::SIGTERM, 143), (Signal::SIGHUP, 129)] {
        let mut shell = terminal.rewarm(&["vm", "shell", id, "--", "sh", "-c", script]);
        terminal.shows("ready\r\n");
        signal(shell.id(), sent);
        assert_eq!(shell.wait().unwrap().code(), Some(status));
        assert_eq!(terminal.stty("-g"), cooked);
    }
    sandbox.wait_until_no_command_is_left(id);

    // Without a terminal here there is still one there, and the end of input ends the shell.
    let mut piped = sandbox.rewarm_command(&["vm", "shell", id]).stdin(Stdio::piped()).spawn().unwrap();
    piped.stdin.take().unwrap().write_all(b"stty size; (exit 4)\n").unwrap();
    assert!(Ran(piped.wait_with_output().unwrap()).exits(4).0.contains("24 80\r\n"));
    let numbers = sandbox.rewarm(&["vm", "shell", id, "--", "seq", "20000"]).ok();
    assert!(numbers == (1..=20_000).map(|number| format!("{number}\r\n")).collect::<String>());

    let mut shell = terminal.rewarm(&["vm", "shell", id, "--", "sh", "-c", script]);
    terminal.shows("ready\r\n");
    sandbox.rewarm(&["vm", "rm", id]).ok();
    assert_eq!(shell.wait().unwrap().code(), Some(125));
    assert_eq!(terminal.stty("-g"), cooked);
}
