//! What belongs together, and what a host that was forgotten keeps.

use rewarm_records::Records;

use crate::fixture::{MIB, Site, assert_fails, eventually, noise};
use crate::postgres::{PASSWORD, Postgres, sql};

#[tokio::test(flavor = "multi_thread")]
async fn a_host_refuses_the_database_or_the_bucket_of_another_fleet_and_an_empty_database() {
    let (mut ours, mut theirs) = (Site::new(), Site::new());
    let (dir, _other) = (ours.host().await.into_dir(), theirs.host().await);
    assert_fails(theirs.enter(dir.path()).await, "belongs to another fleet");
    let own = std::mem::replace(&mut ours.database, Postgres::shared().database());
    assert_fails(ours.enter(dir.path()).await, "names another fleet's database");
    theirs.database.clone_from(&own);
    assert_fails(theirs.enter(tempfile::tempdir().unwrap().path()).await, "names another fleet's database");

    assert_fails(
        Records::of_fleet(&own.replace(PASSWORD, "wrong")).await.map_err(Into::into),
        "password authentication failed",
    );
    ours.database = own;
    ours.enter(dir.path()).await.unwrap();
    sql(&ours.database, "INSERT INTO _fleet_migrations VALUES (999, '', now(), TRUE, '', 0)");
    assert_fails(ours.enter(dir.path()).await, "upgrade this one");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_host_that_was_forgotten_comes_back_empty_and_sends_again_what_was_collected() {
    let site = Site::new();
    let (gone, other) = (site.host().await, site.host().await);
    let (id, _alive) = (gone.host(), other.beat());
    drop(gone.put("a", noise(1, MIB)).await);
    let dir = gone.into_dir();
    other.remove("a").await;
    other.sweep().await;
    assert!(site.bytes() > MIB, "the host's store counts on it");
    eventually(async || other.records().forget_host(id, other.host()).await.unwrap()).await;
    other.sweep().await;
    assert_eq!(site.bytes(), 0);

    let back = site.host_in(dir).await;
    assert_ne!(back.host(), id);
    back.put("a", noise(1, MIB)).await;
    assert!(other.get("a").await.unwrap().0 == noise(1, MIB));
}
