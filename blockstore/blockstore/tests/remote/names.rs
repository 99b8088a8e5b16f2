//! Publishing names.

use rewarm_blockstore::Error;
use serde_json::json;

use crate::fixture::{Far, Near, assert_fails, flip_middle};

contract![
    a_name_changes_only_from_what_was_seen,
    one_of_several_publishers_wins,
    a_name_needs_its_manifests,
    a_bad_name_or_record_is_refused,
];

fn a_name_changes_only_from_what_was_seen(far: &Far) {
    let (remote, id) = (&far.remote, far.seed(b"one"));
    let conflicts =
        |seen| matches!(remote.publish("a", &json!(0), &[], seen), Err(Error::RemoteConflict { .. }));
    assert_eq!(remote.record("a").unwrap(), None);
    remote.publish("a", &json!({"kind": "disk"}), &[id], None).unwrap();
    let first = remote.record("a").unwrap().unwrap();
    assert_eq!((&first.body, &first.manifests), (&json!({"kind": "disk"}), &vec![id]));
    assert!(conflicts(None));

    for number in 2..12 {
        remote.publish("a", &json!(number), &[], remote.record("a").unwrap().as_ref()).unwrap();
    }
    assert!(conflicts(Some(&first)));
    far.delete("names/a/0000000000000002");
    assert!(conflicts(Some(&first)));
    assert_eq!(remote.record("a").unwrap().unwrap().body, json!(11));
    assert_eq!(remote.record("a.b").unwrap(), None);
}

fn one_of_several_publishers_wins(far: &Far) {
    for round in 0..5 {
        let seen = &far.remote.record("a").unwrap();
        let results = std::thread::scope(|scope| {
            let publish = |racer| {
                scope.spawn(move || far.remote.publish("a", &json!([round, racer]), &[], seen.as_ref()))
            };
            [0, 1, 2, 3, 4, 5].map(publish).map(|racer| racer.join().unwrap())
        });
        let lost = results.iter().filter(|result| matches!(result, Err(Error::RemoteConflict { .. })));
        assert_eq!(lost.count(), 5, "{results:?}");
        let winner = results.iter().position(Result::is_ok).unwrap();
        assert_eq!(far.remote.record("a").unwrap().unwrap().body, json!([round, winner]));
    }
}

fn a_name_needs_its_manifests(far: &Far) {
    let id = Near::new().put(b"never pushed").manifest();
    assert_fails(far.remote.publish("a", &json!(1), &[id], None), &[&id.to_string(), "missing"]);
    assert_eq!(far.remote.record("a").unwrap(), None);
}

fn a_bad_name_or_record_is_refused(far: &Far) {
    for name in ["", "..", "a/../b", "a b"] {
        assert_fails(far.remote.publish(name, &json!(1), &[], None), &["is not a name"]);
    }
    assert_fails(far.remote.publish("a", &json!("x".repeat(5 << 20)), &[], None), &["4 MiB"]);
    far.remote.publish("a", &json!(1), &[], None).unwrap();
    let record = far.change("names/a/0000000000000001", |bytes| flip_middle(bytes));
    assert_fails(far.remote.record("a"), &["names/a/0000000000000001", "damaged"]);
    far.put("names/b/0000000000000001", record);
    assert_fails(far.remote.record("b"), &["names/b/0000000000000001", "damaged"]);
}
