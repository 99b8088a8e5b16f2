//! Every command: those that run, those that ended lately, and what they left behind.

mod job;
mod log;
mod process;
mod terminal;

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;

use nix::poll::PollFlags;
use nix::unistd::Pid;
use rewarm_guest::protocol::{
    CHUNK_BYTES, Command, CommandId, CommandStatus, Id, MAX_ENDED_COMMANDS, MAX_RUNNING_COMMANDS, Options,
    Response, TerminalSize,
};

pub(crate) use self::job::Job;
use self::process::{Idle, Process};
use crate::cgroup::{Cgroup, Workload};
use crate::channel::Channel;
use crate::poll::{Interests, Ready};

/// How much output all ended commands keep between them.
const ENDED_LOG_BYTES: usize = 8 * 1024 * 1024;

#[derive(Default)]
pub(crate) struct Commands {
    /// Those that have ended are in the order of their ends.
    jobs: Vec<Job>,
    jobs_started: u64,
    /// Forked before a snapshot, for the first command after it.
    spare: Option<Idle>,
    cgroups_made: u64,
    /// Ended commands' cgroups, until they are empty.
    lingering: Vec<(Option<CommandId>, Cgroup)>,
    /// Ended commands' outputs. They are drained, or a child in the background would die of SIGPIPE.
    orphaned_outputs: Vec<File>,
}

impl Commands {
    pub(crate) fn prepare_spare(&mut self, workload: &Workload) -> io::Result<()> {
        if self.spare.is_none() {
            self.spare = Some(self.fork(workload, None)?);
        }
        Ok(())
    }

    /// A command with no client is detached.
    pub(crate) fn start(
        &mut self,
        workload: &Workload,
        command: &Command,
        options: Options,
        client: Option<Id>,
    ) -> io::Result<()> {
        if self.jobs.iter().filter(|job| !job.has_ended()).count() >= MAX_RUNNING_COMMANDS {
            return Err(io::Error::other(format!("the VM runs {MAX_RUNNING_COMMANDS} commands, its limit")));
        }
        let spare = self.spare.take_if(|_| options.terminal.is_none());
        let process = match spare.and_then(|spare| self.run(spare, command).ok()) {
            Some(process) => process,
            None => {
                let idle = self.fork(workload, options.terminal)?;
                self.run(idle, command)?
            }
        };
        self.jobs_started += 1;
        self.jobs.push(Job::new(self.jobs_started, process, command, options, client));
        Ok(())
    }

    /// A message may cross with its command's exit, so an unknown id is no error.
    pub(crate) fn with_client(&mut self, id: Id, action: impl FnOnce(&mut Job)) {
        if let Some(job) = self.jobs.iter_mut().find(|job| job.serves(id)) {
            action(job);
        }
    }

    pub(crate) fn attach(&mut self, id: Id, name: CommandId, offset: u64) -> io::Result<Response> {
        match self.jobs.iter_mut().find(|job| job.name() == Some(name)) {
            Some(job) => job.attach(id, offset).map(Response::Attached),
            None => Ok(Response::UnknownCommand),
        }
    }

    pub(crate) fn list(&self) -> Vec<CommandStatus> {
        let mut jobs: Vec<_> = self.jobs.iter().collect();
        jobs.sort_unstable_by_key(|job| job.number);
        jobs.into_iter().filter_map(Job::describe).collect()
    }

    pub(crate) fn describe(&self, name: Option<CommandId>) -> Response {
        let job = self.jobs.iter().find(|job| job.name() == name);
        job.and_then(Job::describe).map_or(Response::UnknownCommand, Response::Command)
    }

    /// Reaches the children that an ended command left, too.
    pub(crate) fn signal(&self, name: CommandId, signal: i32) -> io::Result<()> {
        for job in self.jobs.iter().filter(|job| job.name() == Some(name)) {
            job.signal_all(signal)?;
        }
        let mut lingering = self.lingering.iter().filter(|(owner, _)| *owner == Some(name));
        lingering.try_for_each(|(_, cgroup)| cgroup.signal(signal))
    }

    pub(crate) fn end_epoch(&mut self) {
        self.jobs.iter_mut().for_each(Job::end_epoch);
    }

    pub(crate) fn reaped(&mut self, pid: Pid, status: u8, buffer: &mut [u8; CHUNK_BYTES]) {
        self.jobs.iter_mut().for_each(|job| job.reaped(pid, status, buffer));
        if let Some(spare) = self.spare.take_if(|spare| spare.pid() == pid) {
            self.lingering.push((None, spare.into_cgroup()));
        }
    }

    pub(crate) fn interests<'a>(&'a self, interests: &mut Interests<'a>) {
        self.jobs.iter().for_each(|job| job.interests(interests));
        self.orphaned_outputs.iter().for_each(|pipe| interests.add(pipe.as_fd(), PollFlags::POLLIN));
    }

    pub(crate) fn pump(&mut self, ready: &Ready, channel: &mut Channel, buffer: &mut [u8; CHUNK_BYTES]) {
        self.jobs.iter_mut().for_each(|job| job.pump(ready, channel, buffer));
        self.orphaned_outputs.retain_mut(|pipe| match ready.has(&*pipe).then(|| pipe.read(buffer)) {
            None => true,
            Some(Ok(length)) => length > 0,
            Some(Err(error)) => error.kind() == ErrorKind::WouldBlock,
        });
    }

    /// Clears up after processes have been reaped. A cgroup's last one is always the guest init's to reap, since
    /// its parent is gone.
    pub(crate) fn tidy(&mut self) {
        let ended: Vec<_> = (self.jobs)
            .extract_if(.., |job| {
                let Some(Process { cgroup, outputs, .. }) = job.take_remains() else { return false };
                self.orphaned_outputs.extend(outputs.into_iter().map(|(_, pipe)| pipe));
                self.lingering.push((job.name(), cgroup));
                true
            })
            .collect();
        self.jobs.extend(ended);
        self.lingering.retain(|(_, cgroup)| !cgroup.remove());
        self.forget_old();
    }

    /// Those that no client saw end are counted apart, so that a run of short commands does not push out a
    /// detached one's result.
    fn forget_old(&mut self) {
        let mut room = ENDED_LOG_BYTES;
        for seen in [false, true] {
            let mut count = 0;
            for index in (0..self.jobs.len()).rev() {
                let job = &mut self.jobs[index];
                if job.seen != seen || !job.has_ended() || job.has_clients() {
                    continue;
                }
                if job.name().is_none() || count == MAX_ENDED_COMMANDS {
                    self.jobs.remove(index);
                } else {
                    count += 1;
                    job.log.trim(room, u64::MAX);
                    room -= job.log.size();
                }
            }
        }
    }

    fn fork(&mut self, workload: &Workload, terminal: Option<TerminalSize>) -> io::Result<Idle> {
        self.cgroups_made += 1;
        Idle::new(workload.child(&format!("command-{}", self.cgroups_made))?, terminal)
    }

    fn run(&mut self, idle: Idle, command: &Command) -> io::Result<Process> {
        idle.run(command).map_err(|(error, cgroup)| {
            self.lingering.push((None, cgroup));
            error
        })
    }
}
