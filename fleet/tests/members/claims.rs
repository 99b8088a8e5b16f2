//! One owner at a time.

use rewarm_fleet::{Error, Holder, NameLock};
use rewarm_records::Unit;
use rewarm_types::SessionId;

use crate::fixture::{Host, Site, TIMEOUT, assert_fails, eventually};
use crate::postgres::{Postgres, sql};

async fn write(host: &Host, lock: &NameLock, text: &str) -> Result<(), Error> {
    host.publish("a", &host.store().ingest_bytes(text.as_bytes()).unwrap().pin, lock).await
}

fn unit() -> Unit {
    Unit::Name("a".parse().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_hosts_that_claim_at_once_one_wins_and_the_other_can_once_it_lets_go() {
    let site = Site::new();
    let (first, second) = (site.host().await, site.host().await);
    for round in 0..30 {
        let unit = Unit::Key(format!("unit {round}"));
        let (claim, winner, loser) = match tokio::join!(first.fleet.claim(&unit), second.fleet.claim(&unit)) {
            (Ok(claim), Err(Error::Elsewhere { .. })) => (claim, &first, &second),
            (Err(Error::Elsewhere { .. }), Ok(claim)) => (claim, &second, &first),
            (left, right) => panic!("{:?} and {:?}", left.err(), right.err()),
        };
        assert_eq!(loser.fleet.holder(&unit).await.unwrap(), Holder::Live(winner.host()));
        drop(claim);
        winner.release_dropped().await.unwrap();
        loser.fleet.claim(&unit).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_host_loses_its_claim_and_cannot_write_though_it_believes_that_it_has_it() {
    let site = Site::new();
    let (silent, other) = (site.host().await, site.host().await);
    let stale = silent.lock("a").await;
    write(&silent, &stale, "first").await.unwrap();
    let _alive = other.beat();
    let taken = other.lock("a").await;
    write(&other, &taken, "second").await.unwrap();

    assert!(silent.fleet.held(&unit()).is_some());
    assert_fails(write(&silent, &stale, "late").await, "has moved to another host");
    assert_eq!(silent.get("a").await.unwrap().0, b"second");
    assert_fails(silent.fleet.claim(&unit()).await, &format!("is on {}", other.host()));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_of_the_database_is_named_and_costs_no_host_its_claims() {
    let server = Postgres::new();
    let site = Site::on(&server);
    let (owner, other) = (site.host().await, site.host().await);
    let (claim, _alive) = (owner.lock("a").await, other.beat());
    server.control("stop");
    eventually(async || other.records().check_answers().is_err()).await;
    assert_fails(
        other.fleet.claim(&unit()).await,
        &format!("PostgreSQL at 127.0.0.1:{} does not answer", server.port),
    );
    tokio::time::sleep(TIMEOUT).await;
    server.control("start");
    // However late the test runs, the other host has then been back for less than the owner's timeout.
    sql(
        &site.database,
        &format!("UPDATE hosts SET timeout_ms = 60000, seen_ms = 0 WHERE id = '{}'", owner.host()),
    );
    other.records().answers().await;

    assert_fails(other.fleet.claim(&unit()).await, "is on");
    write(&owner, &claim, "still mine").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_stays_an_orphan_until_the_host_that_took_its_claim_has_gone_on_with_it() {
    let site = Site::new();
    let host = site.host().await;
    let [own, left, idle] = [1, 2, 3].map(SessionId);
    let _own = host.fleet.claim(&Unit::Session(own)).await.unwrap();
    for (id, state) in [(own, "working"), (left, "working"), (idle, "idle")] {
        let columns = "id, state, updated_ms, summary, context";
        sql(
            &site.database,
            &format!("INSERT INTO sessions ({columns}) VALUES ('{id}',  '{state}', 0, '{{}}', '{{}}')"),
        );
    }
    let orphans = async || host.records().orphaned_sessions(host.host()).await.unwrap();
    assert_eq!(orphans().await, [left]);
    let _taken = host.fleet.claim(&Unit::Session(left)).await.unwrap();
    assert_eq!(orphans().await, [left]);
    host.records().mark_rescued(left, host.host()).await.unwrap();
    assert_eq!(orphans().await, []);
}
