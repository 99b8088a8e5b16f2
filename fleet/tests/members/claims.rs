//! One owner at a time.

use rewarm_fleet::{Claim, Error, Holder};

use crate::fixture::{Host, Site, TIMEOUT, assert_fails, eventually};
use crate::postgres::{Postgres, sql};

async fn write(host: &Host, claim: &Claim, text: &str) -> Result<(), Error> {
    host.change("names/a.json", (&[], Some(claim)), |_| Ok(Some(text.into()))).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_hosts_that_claim_at_once_one_wins_and_the_other_can_once_it_lets_go() {
    let site = Site::new();
    let (first, second) = (site.host().await, site.host().await);
    for round in 0..30 {
        let unit = format!("unit {round}");
        let (claim, winner, loser) = match tokio::join!(first.claim(&unit), second.claim(&unit)) {
            (Ok(claim), Err(Error::Elsewhere { .. })) => (claim, &first, &second),
            (Err(Error::Elsewhere { .. }), Ok(claim)) => (claim, &second, &first),
            (left, right) => panic!("{:?} and {:?}", left.err(), right.err()),
        };
        assert_eq!(loser.holder(&unit).await.unwrap(), Holder::Live(winner.host().to_owned()));
        drop(claim);
        winner.release_dropped().await.unwrap();
        loser.claim(&unit).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_host_loses_its_claim_and_cannot_write_though_it_believes_that_it_has_it() {
    let site = Site::new();
    let (silent, other) = (site.host().await, site.host().await);
    let stale = silent.claim("unit").await.unwrap();
    write(&silent, &stale, "first").await.unwrap();
    let _alive = other.beat();
    let taken = other.wait_for("unit", || {}).await.unwrap();
    write(&other, &taken, "second").await.unwrap();

    assert!(silent.held("unit").is_some());
    assert_fails(write(&silent, &stale, "late").await, "unit has moved to another host");
    assert_eq!(silent.read("names/a.json").await.unwrap().unwrap(), b"second");
    assert_fails(silent.claim("unit").await, &format!("unit is on {}", other.host()));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_of_the_database_is_named_and_costs_no_host_its_claims() {
    let server = Postgres::new();
    let site = Site::on(&server);
    let (owner, other) = (site.host().await, site.host().await);
    let (claim, _alive) = (owner.claim("unit").await.unwrap(), other.beat());
    server.control("stop");
    eventually(async || other.link().pool().is_err()).await;
    assert_fails(
        other.claim("unit").await,
        &format!("PostgreSQL at 127.0.0.1:{} does not answer", server.port),
    );
    tokio::time::sleep(TIMEOUT).await;
    server.control("start");
    // However late the test runs, the other host has then been back for less than the owner's timeout.
    sql(
        &site.database,
        &format!("UPDATE hosts SET timeout_ms = 60000, seen_ms = 0 WHERE id = '{}'", owner.host()),
    );
    other.link().answers().await;

    assert_fails(other.claim("unit").await, "unit is on");
    write(&owner, &claim, "still mine").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_stays_an_orphan_until_the_host_that_took_its_claim_has_gone_on_with_it() {
    let site = Site::new();
    let host = site.host().await;
    let _own = host.claim("own").await.unwrap();
    sql(
        &site.database,
        "INSERT INTO sessions VALUES ('own', 'working'), ('left', 'working'), ('idle', 'idle')",
    );
    assert_eq!(host.orphaned_sessions().await.unwrap(), ["left"]);
    let _taken = host.claim("left").await.unwrap();
    assert_eq!(host.orphaned_sessions().await.unwrap(), ["left"]);
    host.mark_rescued("left").await.unwrap();
    assert!(host.orphaned_sessions().await.unwrap().is_empty());
}
