//! The guest init: PID 1 of every VM, and the file tools that it runs as commands.
//!
//! It is one thread around one `poll`, which makes it safe to fork. It is also all the code that a
//! restored guest runs before the first command, so that path makes few system calls.

mod boot;
mod cgroup;
mod channel;
mod command;
mod connection;
mod decoy;
mod disk;
mod files;
mod flow;
mod init;
mod layer;
mod link;
mod poll;
mod probe;
mod scout;
mod service;
mod spawn;
mod tools;
mod wake;

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

fn main() -> ExitCode {
    let result = if std::process::id() == 1 {
        boot::mount_system().and_then(|()| init::Init::new()?.run())
    } else {
        tools::run(&std::env::args_os().skip(1).collect::<Vec<_>>())
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // For PID 1 this reaches the serial log, and the kernel's panic then ends the VM.
        Err(error) => {
            eprintln!("rewarm: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Names what was being done when a system call failed.
trait Context<T> {
    fn context(self, action: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("{action}: {error}"))
        })
    }
}
