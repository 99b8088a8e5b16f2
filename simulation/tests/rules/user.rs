//! Calls to the API that block, and short ways to the usual ones.

use std::time::Duration;

use rewarm_api::kind::{Delete, Get, Posted};
use rewarm_api::{
    Client, Code, Event, Failure, Incoming, Nothing, Page, Paging, Route, SessionId, SessionInfo, SnapshotId,
    VmId, VmInfo, VmState, routes,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::host::Host;

pub(crate) type Answer<T> = Result<T, Failure>;

pub(crate) struct User<'a> {
    pub(crate) host: &'a Host,
    pub(crate) client: Client,
}

/// A request from its JSON, which can leave out what has a default.
pub(crate) fn request<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

#[track_caller]
pub(crate) fn refusal<T>(answer: Answer<T>) -> Code {
    answer.err().expect("it should be refused").code
}

impl User<'_> {
    pub(crate) fn get<T: DeserializeOwned>(&self, route: &Route<Get, (), Nothing, T>) -> Answer<T> {
        self.host.runtime.block_on(self.client.get(route, &Nothing {}))
    }

    /// A `GET` with a query, from its JSON.
    pub(crate) fn query<Query: Serialize + DeserializeOwned, T: DeserializeOwned>(
        &self,
        route: &Route<Get, (), Query, T>,
        query: Value,
    ) -> T {
        self.host.runtime.block_on(self.client.get(route, &request(query))).unwrap()
    }

    pub(crate) fn page<Query: Serialize + From<Paging>, T: DeserializeOwned>(
        &self,
        route: &Route<Get, (), Query, Page<T>>,
        paging: Paging,
    ) -> Answer<Page<T>> {
        self.host.runtime.block_on(self.client.get(route, &paging.into()))
    }

    pub(crate) fn list<Query: Serialize + From<Paging>, T: DeserializeOwned>(
        &self,
        route: &Route<Get, (), Query, Page<T>>,
    ) -> Vec<T> {
        self.page(route, Paging::default()).unwrap().items
    }

    pub(crate) fn post<Body: Serialize, T: DeserializeOwned>(
        &self,
        route: &Route<impl Posted, (), Body, T>,
        body: &Body,
    ) -> Answer<T> {
        self.host.runtime.block_on(self.client.post(route, body))
    }

    pub(crate) fn delete<T: DeserializeOwned>(&self, route: &Route<Delete, (), Nothing, T>) -> Answer<T> {
        self.host.runtime.block_on(self.client.delete(route, &Nothing {}))
    }

    /// Leases a VM of `app`, with these fields beside its target.
    pub(crate) fn lease_with(&self, mut fields: Value) -> Answer<VmInfo> {
        fields["target"] = json!({ "image": "app" });
        self.post(&routes::LEASE, &request(fields))
    }

    pub(crate) fn lease(&self) -> Answer<VmId> {
        self.lease_with(json!({})).map(|vm| vm.id)
    }

    pub(crate) fn lease_for(&self, ttl: Duration) -> VmId {
        self.lease_with(json!({ "ttl": format!("{}s", ttl.as_secs()) })).unwrap().id
    }

    pub(crate) fn vms(&self) -> Vec<VmId> {
        self.list(&routes::LIST_VMS).iter().map(|vm| vm.id).collect()
    }

    pub(crate) fn state_of(&self, vm: VmId) -> VmState {
        self.get(&routes::GET_VM.at(vm)).unwrap().state
    }

    /// Returns what the script printed.
    pub(crate) fn exec(&self, vm: VmId, script: &str) -> Answer<String> {
        let done =
            self.post(&routes::EXEC_WHOLE.at(vm), &request(json!({ "argv": ["sh", "-c", script] })))?;
        assert_eq!(done.outcome.status, 0, "{}", done.stderr);
        Ok(done.stdout.trim_end().to_owned())
    }

    pub(crate) fn pause(&self, vm: VmId) -> Answer<VmInfo> {
        self.post(&routes::PAUSE_VM.at(vm), &Nothing {})
    }

    pub(crate) fn snapshot(&self, vm: VmId) -> Answer<SnapshotId> {
        self.post(&routes::SNAPSHOT_VM.at(vm), &Nothing {}).map(|snapshot| snapshot.id)
    }

    pub(crate) fn fork(&self, vm: VmId, count: u32) -> Answer<Vec<VmInfo>> {
        self.post(&routes::FORK_VM.at(vm), &request(json!({ "count": count })))
    }

    /// Starts a session on `app`, with these fields beside its subject and its first prompt.
    pub(crate) fn start_with(&self, mut fields: Value) -> Answer<SessionId> {
        fields["subject"] = json!({ "image": "app" });
        (fields["text"], fields["model"], fields["user"]) =
            (json!("Go"), json!("anthropic/scripted"), self.name());
        self.post(&routes::CREATE_SESSION, &request(fields)).map(|accepted| accepted.session.id)
    }

    /// Starts one, and has the model answer at once.
    pub(crate) fn idle_session(&self, is_shared: bool) -> SessionId {
        let session = self.start_with(json!({ "shared": is_shared })).unwrap();
        self.host.model.next().say("Done.");
        self.at_rest(session).id
    }

    pub(crate) fn prompt(&self, session: SessionId, text: &str) -> Answer<()> {
        self.post(&routes::PROMPT.at(session), &request(json!({ "text": text, "user": self.name() })))
            .map(drop)
    }

    pub(crate) fn session(&self, id: SessionId) -> Answer<SessionInfo> {
        self.get(&routes::GET_SESSION.at(id))
    }

    /// Waits until the session has no turn under way.
    pub(crate) fn at_rest(&self, session: SessionId) -> SessionInfo {
        self.host.runtime.block_on(async {
            let route = routes::WATCH.at(session);
            let (_writer, mut reader) = self.client.stream(&route, &request(json!({}))).await.unwrap();
            loop {
                match reader.next().await.unwrap() {
                    Incoming::Event(Event::Done(info)) => return info,
                    Incoming::Event(Event::Failed(failure)) => panic!("{failure}"),
                    _ => {}
                }
            }
        })
    }

    fn name(&self) -> Value {
        json!(
            self.get(&routes::GET_IDENTITY).unwrap().user.map_or("admin".to_owned(), |user| user.to_string())
        )
    }
}
