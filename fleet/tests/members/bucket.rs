//! Blocks on their way between hosts, and freeing them.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rewarm_blockstore::{Overlay, Reader};
use rewarm_machine::blocking;

use crate::fixture::{Host, MIB, Site, assert_fails, noise};

#[tokio::test(flavor = "multi_thread")]
async fn an_empty_host_reads_a_record_and_sends_only_what_it_changes() {
    let (site, mut bytes) = (Site::new(), noise(1, 16 * MIB));
    site.host().await.put("first", bytes.clone()).await;
    let (second, before) = (site.host().await, site.bytes());
    let (read, pins) = second.get("first").await.unwrap();
    assert!(read == bytes);

    bytes[3 * MIB..4 * MIB].copy_from_slice(&noise(2, MIB));
    let (store, dir) = (Arc::clone(second.store()), tempfile::tempdir().unwrap());
    let commit = move || {
        let (path, base) =
            (dir.path().join("overlay"), Reader::open(&store.resolve(pins[0].manifest()).unwrap()).unwrap());
        let overlay = Overlay::create(&path, base, 16 << 20).unwrap();
        overlay.write_at(&noise(2, MIB), 3 << 20).and_then(|()| overlay.flush()).unwrap();
        drop(overlay);
        store.commit(&path).unwrap().pin
    };
    second.name("second", blocking(commit).await).await;
    assert!((MIB..MIB * 11 / 10).contains(&(site.bytes() - before)), "{}", site.bytes() - before);
    assert!(site.host().await.get("second").await.unwrap().0 == bytes);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_over_its_budget_drops_only_what_the_bucket_has_and_still_reads_it() {
    let site = Site::new();
    let host = site.host().await;
    let _sent = host.put("sent", noise(1, 4 * MIB)).await;
    let unsent = host.store().ingest_bytes(&noise(2, MIB)).unwrap().pin;
    assert_eq!(host.trim(6 << 20).await.unwrap(), 0);
    assert!((4 << 20..5 << 20).contains(&host.trim(0).await.unwrap()));
    assert!(host.get("sent").await.unwrap().0 == noise(1, 4 * MIB));
    assert!(host.store().read_all(unsent.manifest()).unwrap() == noise(2, MIB));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_removed_stays_for_the_delay_and_while_a_host_reads_it() {
    let site = Site::new();
    let (writer, reader) = (site.host().await, site.host().await);
    writer.put("a", noise(1, MIB)).await;
    let (_, pins) = reader.get("a").await.unwrap();
    writer.remove("a").await;
    writer.sweep().await;
    reader.sweep().await;
    assert!(site.bytes() > MIB);

    drop(pins);
    reader.store().collect(|| Ok(Vec::new()), &Default::default()).unwrap();
    reader.unpin_unneeded().await.unwrap();
    let sweep = writer.collect(Duration::from_hours(1)).await.unwrap();
    assert_eq!((sweep.live_bytes, sweep.waiting_bytes, sweep.freed_bytes), (0, site.bytes() as u64, 0));
    assert_eq!(writer.collect(Duration::ZERO).await.unwrap().freed_bytes, sweep.waiting_bytes);
    assert_eq!(site.objects(), []);
}

/// Contents come from a few pieces, so that a host often sends again what is about to be freed.
#[tokio::test(flavor = "multi_thread")]
async fn collections_beside_pushes_and_reads_lose_nothing_and_leave_nothing() {
    let site = Site::new();
    let hosts = [site.host().await, site.host().await, site.host().await];
    let churn = async |seed: u64, writer: &Host, reader: &Host| {
        let mut random = StdRng::seed_from_u64(seed);
        for round in 0..25 {
            let bytes: Vec<_> = (0..3).flat_map(|_| noise(random.random_range(0..4), 1 << 16)).collect();
            let name = format!("disk-{seed}-{round}");
            writer.put(&name, bytes.clone()).await;
            writer.sweep().await;
            assert!(reader.get(&name).await.unwrap().0 == bytes, "{name}");
            writer.remove(&name).await;
            reader.sweep().await;
        }
    };
    let [first, second, third] = &hosts;
    tokio::join!(
        churn(1, first, second),
        churn(2, second, third),
        churn(3, third, first),
        churn(4, first, third)
    );
    for host in &hosts {
        host.sweep().await;
    }
    assert_eq!(site.objects(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_or_missing_object_is_named_and_is_replaced_by_a_host_that_has_it() {
    // The smallest object is the chart, and the largest has the data.
    for (is_chart, is_deleted) in [(false, false), (false, true), (true, false), (true, true)] {
        let site = Site::new();
        let (writer, reader) = (site.host().await, site.host().await);
        let _kept = writer.put("a", noise(1, MIB)).await;
        let mut paths = site.objects().into_iter().map(|(_, path)| path);
        let path = if is_chart { paths.next() } else { paths.next_back() }.unwrap();
        let mut bytes = fs::read(&path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        if is_deleted { fs::remove_file(&path) } else { fs::write(&path, bytes) }.unwrap();

        assert_fails(reader.get("a").await, path.file_name().unwrap().to_str().unwrap());
        reader.report_damage().await.unwrap();
        writer.mend().await.unwrap();
        assert!(reader.get("a").await.unwrap().0 == noise(1, MIB), "{is_chart} {is_deleted}");
    }
}
