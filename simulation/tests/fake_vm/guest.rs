//! The guest's end of the channel. It runs commands and answers calls, and keeps no command for a later client.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::process::{ChildStdin, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::{Context, Result};
use rewarm_guest::frame::{Decoder, encode};
use rewarm_guest::protocol::{
    Answer, CHUNK_BYTES, Command, GuestMessage, HostMessage, Id, Request, Response, Stream, Tool,
    WINDOW_BYTES, cost,
};
use rustix::process::{Pid, Signal, kill_process};

use crate::CHECKOUT;

struct Guest {
    to_host: Sender<GuestMessage>,
    inputs: HashMap<Id, ChildStdin>,
    processes: HashMap<Id, Pid>,
    /// Where to say how much of a command's output the host has taken.
    windows: HashMap<Id, Sender<usize>>,
}

/// How much more output the host has room for. It stops a guest that sends more.
struct Window {
    room: usize,
    taken: Receiver<usize>,
}

pub(crate) fn serve(mut stream: UnixStream) -> Result<()> {
    let ((to_host, outbox), mut writer) = (channel(), stream.try_clone()?);
    thread::spawn(move || outbox.iter().try_for_each(|message| writer.write_all(&encode(&message))));

    let mut guest =
        Guest { to_host, inputs: HashMap::new(), processes: HashMap::new(), windows: HashMap::new() };
    let (mut decoder, mut chunk) = (Decoder::default(), vec![0; CHUNK_BYTES]);
    while let length @ 1.. = stream.read(&mut chunk)? {
        decoder.push(&chunk[..length]);
        while let Some(message) = decoder.pop() {
            guest.handle(message?)?;
        }
    }
    Ok(())
}

impl Guest {
    fn handle(&mut self, message: HostMessage) -> Result<()> {
        match message {
            HostMessage::Open { epoch } => self.to_host.send(GuestMessage::Opened { epoch })?,
            HostMessage::Start { id, command, .. } => self.start(id, command)?,
            HostMessage::Input { id, bytes } => {
                // A command need not read its input.
                _ = self.inputs.get_mut(&id).map(|input| input.write_all(&bytes));
                self.to_host.send(GuestMessage::Taken { id, cost: cost(&bytes) })?;
            }
            HostMessage::CloseInput { id } => drop(self.inputs.remove(&id)),
            HostMessage::Taken { id, cost } => _ = self.windows.get(&id).map(|window| window.send(cost)),
            HostMessage::Abandon { id } => {
                self.windows.remove(&id);
                self.kill(id);
            }
            HostMessage::Signal { id, .. } => self.kill(id),
            HostMessage::Call { id, .. } => {
                self.to_host.send(GuestMessage::Reply { id, result: Ok(Answer::Done) })?
            }
            HostMessage::Request { id, request: Request::List } => {
                self.to_host
                    .send(GuestMessage::Response { id, result: Ok(Response::Commands(Vec::new())) })?;
            }
            HostMessage::Request { id, request } => {
                let result = Err(format!("the fake guest has no {request:?}"));
                self.to_host.send(GuestMessage::Response { id, result })?;
            }
            HostMessage::Wake { .. } | HostMessage::Release { .. } | HostMessage::Resize { .. } => {}
        }
        Ok(())
    }

    fn kill(&mut self, id: Id) {
        _ = self.processes.remove(&id).map(|process| kill_process(process, Signal::KILL));
    }

    fn start(&mut self, id: Id, mut command: Command) -> Result<()> {
        if command.argv == Tool::Unpack.argv().map(str::as_bytes) {
            command.argv = ["tar", "-x", "--no-same-owner"].map(Vec::from).into();
        }
        let mut argv = command.argv.into_iter().map(OsString::from_vec);
        let mut process = std::process::Command::new(argv.next().context("the command is empty")?);
        process.args(argv).envs(command.env).env("HOME", std::env::current_dir()?).current_dir(CHECKOUT);
        let mut child =
            process.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        self.inputs.extend(child.stdin.take().map(|input| (id, input)));
        self.processes.insert(id, Pid::from_child(&child));

        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).context("it has no output")?;
        let to_host = self.to_host.clone();
        let (sender, taken) = channel();
        self.windows.insert(id, sender);
        let window = Mutex::new(Window { room: WINDOW_BYTES, taken });
        thread::spawn(move || -> Result<()> {
            thread::scope(|scope| {
                scope.spawn(|| pass_on(stdout, id, Stream::Stdout, &window, &to_host));
                scope.spawn(|| pass_on(stderr, id, Stream::Stderr, &window, &to_host));
            });
            let status = child.wait()?.code().unwrap_or(137).try_into()?;
            Ok(to_host.send(GuestMessage::Exited { id, status })?)
        });
        Ok(())
    }
}

fn pass_on(
    mut output: impl Read,
    id: Id,
    stream: Stream,
    window: &Mutex<Window>,
    to_host: &Sender<GuestMessage>,
) -> Result<()> {
    let mut chunk = vec![0; CHUNK_BYTES];
    while let length @ 1.. = output.read(&mut chunk)? {
        let bytes = chunk[..length].to_vec();
        let mut window = window.lock().unwrap_or_else(PoisonError::into_inner);
        while window.room < cost(&bytes) {
            window.room += window.taken.recv()?;
        }
        window.room -= cost(&bytes);
        to_host.send(GuestMessage::Output { id, stream, bytes })?;
    }
    Ok(())
}
