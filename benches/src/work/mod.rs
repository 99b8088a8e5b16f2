//! What a restored guest then does: tests, memory, disk, network and copies. Firecracker's guest does the same.
//!
//! Each sample is from a new VM, and the two sides take turns.

pub(crate) mod link;

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use self::link::{OUR_GATEWAY, TAP_GATEWAY, Tap};
use crate::firecracker::{Equipment, Snapshot};
use crate::samples::{Samples, milliseconds_since, print_comparisons};
use crate::subject::{Image, PYTEST, Subject};

const WORK: &str = include_str!("../../recipes/work.py");

/// The image of the project whose tests are run.
const PROJECT: Image = Image::named("project");

pub(crate) const FIGURES: [&str; 6] = ["test", "pytest", "memory", "disk", "tcp", "cp"];

pub(crate) struct Bench<'a> {
    subject: &'a Subject,
    peer: Option<(Snapshot, Tap)>,
    rounds: usize,
}

impl<'a> Bench<'a> {
    pub(crate) async fn new(
        subject: &'a Subject,
        project: &Path,
        firecracker: Option<&Path>,
        rounds: usize,
    ) -> Result<Self> {
        subject.prepare_project(PROJECT, project)?;
        let mut peer = None;
        if let Some(program) = firecracker {
            let tap = Tap::create()?;
            peer = Some((Snapshot::of(subject, PROJECT, program, Equipment::Full).await?, tap));
            subject.prepare_project(PROJECT, project)?;
        }
        Ok(Self { subject, peer, rounds })
    }

    /// Measures those of the [`FIGURES`] that are `wanted`.
    pub(crate) async fn run(&self, wanted: impl Fn(&str) -> bool) -> Result<()> {
        for figure in FIGURES.into_iter().filter(|figure| wanted(figure)) {
            match figure {
                "test" => self.tests().await?,
                "pytest" => self.first_and_second(figure, "`vm exec` of pytest").await?,
                "memory" => self.first_and_second(figure, "touching 256 MiB").await?,
                "disk" => self.disk().await?,
                "tcp" => self.tcp().await?,
                _ => self.copies()?,
            }
        }
        Ok(())
    }

    /// From the request to the result of the project's tests.
    pub(crate) async fn tests(&self) -> Result<()> {
        let mut warm = Samples::new("`rewarm test`");
        let mut cold = Samples::new("`rewarm test --cold`");
        let mut theirs = Samples::new("Firecracker");
        for _ in 0..self.rounds {
            warm.time(self.subject.test(PROJECT, false)).await;
            cold.time(self.subject.test(PROJECT, true)).await;
            if let Some((snapshot, _)) = &self.peer {
                snapshot.reset_disk()?;
                if let Some((vm, _)) = theirs.time(snapshot.run(PYTEST)).await {
                    vm.end().await?;
                }
            }
        }
        print_comparisons([(&warm, &theirs), (&cold, &theirs), (&warm, &cold)]);
        Ok(())
    }

    /// Work that a guest does twice.
    async fn first_and_second(&self, work: &str, label: &str) -> Result<()> {
        let labels = ["first", "second"].map(|which| format!("{label}, the {which} time"));
        let ([first, second], [their_first, their_second]) = self.measure(work, work, labels).await?;
        print_comparisons([(&first, &second), (&their_first, &their_second), (&first, &their_first)]);
        Ok(())
    }

    async fn disk(&self) -> Result<()> {
        for (work, label) in [
            ("files", "reading /usr, uncached"),
            ("random_reads", "2,000 random reads of 4 KiB"),
            ("synced_writes", "300 synced writes of 4 KiB"),
        ] {
            // Firecracker's disk is in the page cache, and this leaves ours in the decoded cache.
            let mut undecoded = Samples::new(format!("{label}, by the host's first VM to do so"));
            self.subject.forget_decoded_blocks()?;
            undecoded.push(self.in_ours(work)?[0]);
            let ([ours], [theirs]) = self.measure(work, work, [label.to_owned()]).await?;
            print_comparisons([(&ours, &theirs), (&undecoded, &theirs)]);
        }
        Ok(())
    }

    async fn tcp(&self) -> Result<()> {
        let port = link::serve(Ipv4Addr::LOCALHOST)?;
        self.subject.configure(&format!("network.allow_private = ['{OUR_GATEWAY}:{port}']"))?;
        let their_port = if self.peer.is_some() { link::serve(TAP_GATEWAY)? } else { 0 };
        let labels = ["128 MiB of TCP from the guest", "128 MiB of TCP to the guest"].map(str::to_owned);
        let ours = format!("tcp {OUR_GATEWAY} {port}");
        let measured = self.measure(&ours, &format!("tcp {TAP_GATEWAY} {their_port}"), labels).await;
        self.subject.configure("")?;
        let (ours, theirs) = measured?;
        print_comparisons(ours.iter().zip(&theirs));
        Ok(())
    }

    /// `vm cp` of 64 MiB of noise, against `cp` on the host.
    fn copies(&self) -> Result<()> {
        let [source, copy] =
            ["source", "copy"].map(|name| self.subject.work.join(name).display().to_string());
        let mut noise = vec![0_u8; 64 << 20];
        rand::fill(&mut noise[..]);
        fs::write(&source, &noise)?;
        let mut rows = ["`vm cp` of 64 MiB, in", "`vm cp` of 64 MiB, out", "`cp`"].map(Samples::new);
        let [inward, outward, plain] = &mut rows;
        for _ in 0..self.rounds {
            self.with_vm(|id| {
                let in_vm = format!("{id}:/var/tmp/copy");
                for (samples, [from, to]) in
                    [(&mut *inward, [&source, &in_vm]), (&mut *outward, [&in_vm, &copy])]
                {
                    let start = Instant::now();
                    self.subject.rewarm(&["vm", "cp", from, to])?;
                    samples.push(milliseconds_since(start));
                }
                Ok(())
            })?;
            ensure!(fs::read(&copy)? == noise, "the copy differs");
            fs::remove_file(&copy)?;
            let start = Instant::now();
            ensure!(
                Command::new("cp").args(["--reflink=never", &source, &copy]).status()?.success(),
                "cp failed"
            );
            plain.push(milliseconds_since(start));
            fs::remove_file(&copy)?;
        }
        print_comparisons([(&*inward, &*plain), (&*outward, &*plain)]);
        Ok(fs::remove_file(source)?)
    }

    /// Runs `work.py` with these arguments on each side. It prints one time for each of `labels`.
    async fn measure<const PARTS: usize>(
        &self,
        our_arguments: &str,
        their_arguments: &str,
        labels: [String; PARTS],
    ) -> Result<([Samples; PARTS], [Samples; PARTS])> {
        let mut theirs = labels.each_ref().map(|label| Samples::new(format!("Firecracker: {label}")));
        let mut ours = labels.map(Samples::new);
        let push = |rows: &mut [Samples], times: Vec<f64>| {
            rows.iter_mut().zip(times).for_each(|(row, time)| row.push(time))
        };
        for _ in 0..self.rounds {
            push(&mut ours, self.in_ours(our_arguments)?);
            if let Some((snapshot, _)) = &self.peer {
                snapshot.reset_disk()?;
                let (vm, output) = snapshot.run(&script(their_arguments)).await?;
                vm.end().await?;
                push(&mut theirs, times_in(&output)?);
            }
        }
        Ok((ours, theirs))
    }

    /// A leased VM honours its guest's flushes.
    fn in_ours(&self, arguments: &str) -> Result<Vec<f64>> {
        self.with_vm(|id| {
            times_in(&self.subject.rewarm(&["vm", "exec", id, "--", "sh", "-c", &script(arguments)])?)
        })
    }

    fn with_vm<T>(&self, work: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        nix::unistd::sync();
        let vm = self.subject.json(&["vm", "start", PROJECT.name])?;
        let id = vm["id"].as_str().context("the VM has no id")?;
        let result = work(id);
        self.subject.rewarm(&["vm", "rm", id]).and(result)
    }
}

fn script(arguments: &str) -> String {
    format!("python3 - {arguments} <<'END'\n{WORK}END")
}

fn times_in(output: &[u8]) -> Result<Vec<f64>> {
    Ok(str::from_utf8(output)?.lines().map(str::parse).collect::<Result<_, _>>()?)
}
