//! Leases from the pool, and sessions whose model answers at once.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use rewarm_api::kind::Streamed;
use rewarm_api::{
    Client, Event, Incoming, Nothing, Outcome, Route, SessionId, SessionInfo, SessionState, TurnOutcome,
    VmId, routes,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::samples::{Samples, milliseconds_since, print_fine_table};
use crate::scripted::{Request, Server};
use crate::subject::{SMALL, Subject};

const POOL_SIZE: usize = 10;
/// Of a long conversation. Every fifth reads a picture.
const STEPS: usize = 200;

struct Bench<'a> {
    subject: &'a Subject,
    client: Client,
    model: Server,
}

pub(crate) async fn run(subject: &Subject, count: usize) -> Result<()> {
    subject.prepare(SMALL)?;
    let bench =
        Bench { subject, client: Client::new(&subject.data_dir(), String::new()), model: Server::start() };
    let result = async {
        let (cold, pooled) =
            (bench.first_requests(0, count.min(20)).await?, bench.first_requests(1, count.min(20)).await?);
        let (leases, [calls, commands]) =
            (bench.leases(count.min(100)).await?, bench.tool_calls(count.min(100)).await?);
        let [shown, listed, watched] = bench.long_session().await?;
        let outputs = bench.outputs(count.min(50)).await?;
        print_fine_table([&cold, &pooled, &leases, &calls, &commands, &outputs, &shown, &listed, &watched]);
        println!(
            "\nOverhead of a tool call at p50: {:.1} ms",
            calls.percentile(50) - commands.percentile(50)
        );
        for model in ["anthropic/scripted", "openai/current", "openai/scripted"] {
            bench.prefixes(model).await?;
        }
        bench.many_at_once(20).await
    };
    let result = result.await;
    bench.fill_pool(0).await.and(result)
}

impl Bench<'_> {
    fn context(&self) -> Value {
        json!({ "engine": self.subject.engine })
    }

    fn keys(&self) -> Value {
        json!(BTreeMap::from(self.model.variables()))
    }

    async fn fill_pool(&self, size: usize) -> Result<()> {
        std::fs::write(self.subject.data_dir().join("config.toml"), format!("pool.{} = {size}", SMALL.name))?;
        let deadline = Instant::now() + Duration::from_secs(300);
        while self.client.get(&routes::GET_STATUS, &Nothing {}).await?.warm_vms != size {
            ensure!(Instant::now() < deadline, "the pool does not fill");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    async fn stream<Body: Serialize + DeserializeOwned, T: DeserializeOwned>(
        &self,
        route: &Route<impl Streamed, (), Body, T>,
        request: Value,
    ) -> Result<T> {
        let (_writer, mut reader) = self.client.stream(route, &serde_json::from_value(request)?).await?;
        loop {
            match reader.next().await? {
                Incoming::Event(Event::Done(result)) => return Ok(result),
                Incoming::Event(Event::Failed(failure)) => bail!(failure),
                _ => {}
            }
        }
    }

    async fn remove(&self, id: SessionId) -> Result<()> {
        Ok(self.client.delete(&routes::REMOVE_SESSION.at(id), &Nothing {}).await.map(drop)?)
    }

    async fn start(&self) -> Result<SessionId> {
        self.start_with("anthropic/scripted").await
    }

    async fn start_with(&self, model: &str) -> Result<SessionId> {
        let request = json!({
            "subject": { "image": SMALL.name },
            "context": self.context(),
            "keys": self.keys(),
            "user": "bench",
            "text": "Go",
            "model": model,
            "budget": { "steps": 10_000 },
        });
        Ok(self.client.post(&routes::CREATE_SESSION, &serde_json::from_value(request)?).await?.session.id)
    }

    async fn vm_of(&self, id: SessionId) -> Result<VmId> {
        let session = self.client.get(&routes::GET_SESSION.at(id), &Nothing {}).await?;
        session.vm.context("the session has no VM")
    }

    async fn wait(&self, id: SessionId) -> Result<SessionInfo> {
        self.stream(&routes::WATCH.at(id), json!({ "after": 1_000_000 })).await
    }

    async fn finish(&self, id: SessionId, request: Request) -> Result<()> {
        request.say("Done.");
        let info = self.wait(id).await?;
        ensure!(info.outcome == Some(TurnOutcome::Answered), "{info:?}");
        self.remove(id).await
    }

    async fn first_requests(&self, pool: usize, count: usize) -> Result<Samples> {
        let mut samples = Samples::new(format!(
            "a new session's prompt until the model has it, {} a pool",
            ["without", "with"][pool]
        ));
        for _ in 0..count {
            self.fill_pool(pool).await?;
            let start = Instant::now();
            let (id, request) = (self.start().await?, self.model.next());
            samples.push((request.arrived - start).as_secs_f64() * 1000.0);
            self.finish(id, request).await?;
        }
        Ok(samples)
    }

    async fn leases(&self, count: usize) -> Result<Samples> {
        let mut samples = Samples::new("a lease from the pool");
        for _ in 0..count.div_ceil(POOL_SIZE) {
            self.fill_pool(POOL_SIZE).await?;
            let mut vms = Vec::new();
            for _ in 0..POOL_SIZE {
                let (start, request) = (
                    Instant::now(),
                    json!({ "target": { "image": SMALL.name }, "ttl": "1h", "context": self.context() }),
                );
                vms.extend(samples.record(start, self.stream(&routes::LEASE, request).await));
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            for vm in vms {
                self.client.delete(&routes::REMOVE_VM.at(vm.id), &Nothing {}).await?;
            }
        }
        self.fill_pool(0).await.map(|()| samples)
    }

    /// From the model's call until it has the result, alternating with the same command as the daemon times it.
    async fn tool_calls(&self, count: usize) -> Result<[Samples; 2]> {
        let (mut calls, mut commands) =
            (Samples::new("a call of `shell` with `true`"), Samples::new("... that command alone"));
        let id = self.start().await?;
        self.model.next().call("shell", json!({ "command": "true" }));
        let mut request = self.model.next();
        let vm = self.vm_of(id).await?;
        for _ in 0..count {
            let start = Instant::now();
            request.call("shell", json!({ "command": "true" }));
            request = self.model.next();
            calls.push((request.arrived - start).as_secs_f64() * 1000.0);
            let alone: Outcome =
                self.stream(&routes::EXEC.at(vm), json!({ "argv": ["bash", "-c", "true"] })).await?;
            commands.push(alone.phases.wake_ms + alone.phases.command_ms);
        }
        self.finish(id, request).await.map(|()| [calls, commands])
    }

    /// The guest cannot read this host's clock. So a line is written to a pipe that the model's command reads, and the time
    /// includes the whole command that writes it.
    async fn outputs(&self, count: usize) -> Result<Samples> {
        let mut samples = Samples::new("a line of a running command's output until a watching client has it");
        let id = self.start().await?;
        self.model.next().call("shell", json!({ "command": "mkfifo /tmp/lines" }));
        let request = self.model.next();
        let vm = self.vm_of(id).await?;
        let watch = serde_json::from_value(json!({}))?;
        let (_writer, mut reader) = self.client.stream(&routes::WATCH.at(id), &watch).await?;
        let echo = format!(
            "{{ for _ in $(seq {count}); do read -r line; echo $line; done; read -r _; }} <>/tmp/lines"
        );
        request.call("shell", json!({ "command": echo }));
        let route = routes::EXEC.at(vm);
        let write_line =
            || self.stream::<_, Outcome>(&route, json!({ "argv": ["sh", "-c", "echo line >/tmp/lines"] }));
        for _ in 0..count {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let start = Instant::now();
            let receive = async {
                while !matches!(reader.next().await?, Incoming::Event(Event::Printing(_))) {}
                Ok(milliseconds_since(start))
            };
            samples.push(tokio::try_join!(receive, write_line())?.0);
        }
        write_line().await?;
        self.finish(id, self.model.next()).await.map(|()| samples)
    }

    /// How many requests of a long conversation start with the one before.
    async fn prefixes(&self, model: &str) -> Result<()> {
        let id = self.start_with(model).await?;
        let mut request = self.model.next();
        let mut continued = 0;
        for step in 0..STEPS {
            let earlier = request.bytes.clone();
            let draw = r"(printf '\211PNG'; head -c 50000 /dev/urandom) >/tmp/picture.png";
            match step % 5 {
                0 => request.call("shell", json!({ "command": draw })),
                1 => request.call("read", json!({ "path": "/tmp/picture.png" })),
                2 => {
                    request.say("Seen.");
                    let prompt = json!({ "text": "Go on", "user": "bench", "context": self.context(), "keys": self.keys() });
                    self.wait(id).await?;
                    self.client.post(&routes::PROMPT.at(id), &serde_json::from_value(prompt)?).await?;
                }
                _ => request.reply("Planning.", &[("plan", r#"{"steps":[]}"#); 2], false),
            }
            request = self.model.next();
            continued += usize::from(request.continues(&earlier));
        }
        let pictures = request.history().matches("iVBOR").count();
        println!(
            "{continued} of {STEPS} requests in {:?} started with the one before; the last had {pictures} pictures",
            request.protocol
        );
        self.finish(id, request).await
    }

    /// Whole commands on a session of over 10,000 events, which the daemon does not have in memory.
    async fn long_session(&self) -> Result<[Samples; 3]> {
        let (id, plan) = (
            self.start().await?,
            json!({ "steps": [{ "text": "Look at each file in turn, and note what it does" }] }).to_string(),
        );
        (0..20).for_each(|_| self.model.next().reply("", &[("plan", &*plan); 500], false));
        self.model.next().say("Done.");
        self.wait(id).await?;
        let mut rows = ["show", "events", "watch"]
            .map(|verb| (verb, Samples::new(format!("`session {verb}` of 10,000 events"))));
        for (verb, samples) in &mut rows {
            for _ in 0..10 {
                samples.time(async { self.subject.rewarm(&["session", verb, &id.to_string()]) }).await;
            }
        }
        self.remove(id).await?;
        Ok(rows.map(|(_, samples)| samples))
    }

    /// Each writes a file, and has it committed and pushed.
    async fn many_at_once(&self, count: usize) -> Result<()> {
        let (start, mut sessions) = (Instant::now(), Vec::new());
        for _ in 0..count {
            sessions.push(self.start().await?);
        }
        for _ in 0..2 * count {
            match self.model.next() {
                request if request.news().ends_with("Go") => {
                    request.call("shell", json!({ "command": "uname -n >NAME" }))
                }
                request => request.say("Done."),
            }
        }
        let mut delivered = 0;
        for &id in &sessions {
            let info = self.wait(id).await?;
            delivered +=
                usize::from(info.state == SessionState::Idle && info.outcome == Some(TurnOutcome::Delivered));
        }
        println!(
            "\n{delivered} of {count} sessions at once delivered their work, in {:.0} s",
            milliseconds_since(start) / 1000.0
        );
        for &id in &sessions {
            self.remove(id).await?;
        }
        Ok(())
    }
}
