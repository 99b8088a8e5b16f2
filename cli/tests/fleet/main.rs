//! Several daemons on loopback, with real VMs, PostgreSQL and SeaweedFS. `make test-full` runs these.

mod building;
mod deploying;
mod faults;
#[path = "../sessions/fixture.rs"]
mod fixture;
mod following;
mod hosts;
mod joining;
mod moving;
mod outages;
mod relay;
mod routing;
#[path = "../sandbox/mod.rs"]
mod sandbox;
#[path = "../../../agent-runtime/model/tests/scripted/mod.rs"]
mod scripted;
#[path = "../../../blockstore/blockstore/tests/remote/seaweedfs.rs"]
mod seaweedfs;
#[allow(dead_code, reason = "the suite of sessions uses the rest")]
#[path = "../sessions/session.rs"]
mod session;
mod spreading;
mod storing;
