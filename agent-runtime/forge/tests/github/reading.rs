//! Reading comments, reviews, patches and CI.

use rewarm_forge::Error;
use serde_json::{Value, json};

use crate::mock::{Reply, changed};
use crate::{Fixture, start};

const COMMIT: &str = "6dcb09b5b57875f334f61aebed695e2e4193db5e";

/// A list of `count` items like the first of the `example`, each with its own id and `changes`.
fn many(example: &Value, count: u64, changes: impl Fn(u64) -> Value) -> Value {
    (1..=count).map(|id| changed(&changed(&example[0], json!({ "id": id })), changes(id))).collect()
}

#[tokio::test]
async fn every_page_of_comments_is_read_and_outsiders_are_told_apart_in_public() {
    let Fixture { github, project, account, .. } = start();
    github.on("issues/list-comments", |_, example| {
        let association = |id| if id == 250 { "CONTRIBUTOR" } else { "MEMBER" };
        Reply::ok(many(
            &example,
            250,
            |id| json!({ "body": format!("{id}<!-- hidden -->"), "author_association": association(id) }),
        ))
    });
    for is_private in [true, false] {
        github.state().is_private = is_private;
        let comments = account.discussion(&project, 1).await.unwrap().comments;
        assert!(comments.iter().map(|comment| comment.text.parse::<u64>().unwrap()).eq(1..=250));
        assert_eq!([comments[0].is_by_outsider, comments[249].is_by_outsider], [false, !is_private]);
    }

    github.on("issues/get", |_, example| {
        Reply::ok(changed(
            &example,
            json!({ "repository_url": "https://api.github.com/repos/octocat/vault" }),
        ))
    });
    assert!(matches!(account.discussion(&project, 1).await, Err(Error::Transferred { .. })));
}

#[tokio::test]
async fn replies_join_their_thread_across_pages_and_an_unsent_review_is_left_out() {
    let Fixture { github, project, account, .. } = start();
    github.on("pulls/list-reviews", |_, example| {
        Reply::ok(many(
            &example,
            2,
            |id| json!({ "state": if id == 1 { "CHANGES_REQUESTED" } else { "PENDING" } }),
        ))
    });
    github.on("pulls/list-review-comments", |_, example| {
        Reply::ok(many(&example, 122, |id| {
            let review = if id == 122 { 2 } else { 1 };
            json!({ "body": id.to_string(), "pull_request_review_id": review, "in_reply_to_id": (id == 121).then_some(1) })
        }))
    });
    let found = account.reviews(&project, 1).await.unwrap();
    assert_eq!(
        (found.reviews.len(), &*found.reviews[0].state, found.threads.len()),
        (1, "CHANGES_REQUESTED", 120)
    );
    assert!(found.threads[0].remarks.iter().map(|remark| &remark.text).eq(["1", "121"]));

    github.on("pulls/list-comments-for-review", |_, example| Reply::ok(many(&example, 101, |_| json!({}))));
    assert_eq!(account.line_comments((&project, 1), Some(1), 1).await.unwrap().len(), 101);
}

#[tokio::test]
async fn a_diff_that_github_will_not_make_is_put_together_from_its_files() {
    let Fixture { github, project, account, .. } = start();
    github.on("pulls/get", |_, _| Reply::ok("é".repeat(200_000).into()));
    assert!(account.patch(&project, 1).await.unwrap().ends_with("é\n[The rest is left out.]"));

    github.on("pulls/get", |_, _| {
        Reply::refusal(406, "Sorry, the diff exceeded the maximum number of files (300).")
    });
    github.on("pulls/list-files", |_, example| {
        Reply::ok(many(
            &example,
            301,
            |id| json!({ "filename": format!("f{id}"), "patch": (id < 301).then_some("+a") }),
        ))
    });
    let patch = account.patch(&project, 1).await.unwrap();
    assert!(patch.starts_with("diff --git a/f1 b/f1\n+a\n"), "{patch}");
    assert!(patch.ends_with("b/f301\n[GitHub shows no patch of this file.]\n"), "{patch}");

    github.take("pulls/list-files");
    github.on("pulls/list-files", |_, example| {
        Reply::ok(many(&example, 900, |_| json!({ "patch": "+a\n".repeat(500) })))
    });
    assert!(account.patch(&project, 1).await.unwrap().ends_with("[The rest is left out.]"));
    assert_eq!(github.take("pulls/list-files").len(), 2);
}

#[tokio::test]
async fn a_failed_job_brings_its_annotations_and_the_end_of_its_log() {
    let Fixture { github, project, account, .. } = start();
    github.state().log =
        "2026-03-01T10:00:00.1Z FAILED test_add\n2026-03-01T10:00:01.1Z ##[error]exit code 1\ncleanup\n"
            .into();
    github.on("checks/list-for-ref", |_, example| {
        let failed = json!({
            "name": "test", "conclusion": "failure", "app": { "slug": "github-actions" },
            "output": { "title": null, "summary": null, "text": null },
        });
        let runs = many(&example["check_runs"], 101, |id| if id == 101 { failed.clone() } else { json!({}) });
        Reply::ok(json!({ "total_count": 101, "check_runs": runs }))
    });
    github.on("checks/list-annotations", |_, example| {
        let failure = json!({ "annotation_level": "failure", "path": "calc.py", "title": "", "message": "3 is not -1" });
        Reply::ok(many(&example, 30, |id| if id == 30 { failure.clone() } else { json!({}) }))
    });
    let checks = account.checks(&project, COMMIT).await.unwrap();
    let failed: Vec<_> = checks.iter().filter(|check| check.has_failed()).collect();
    assert_eq!((checks.len(), failed.len()), (103, 1));
    let report = account.report(&project, failed[0]).await.unwrap();
    assert!(
        report.contains("Its annotations:\ncalc.py:2: failure: 3 is not -1\nREADME.md:2: warning"),
        "{report}"
    );
    assert!(
        report.ends_with(
            "[10 more are left out.]\n\nThe end of its log:\nFAILED test_add\n##[error]exit code 1"
        )
    );
    let logs = "actions/download-job-logs-for-workflow-run";
    assert!(github.take(logs)[0].path.ends_with("/actions/jobs/101/logs"));

    assert!(account.report(&project, &checks[0]).await.unwrap().contains("Mighty Readme report"));
    assert!(github.take(logs).is_empty(), "another app's check run is no job");

    github.on(logs, |_, _| Reply::refusal(403, "Must have admin rights"));
    let report = account.report(&project, failed[0]).await.unwrap();
    assert!(
        report.contains("3 is not -1") && report.ends_with("answered 403: Must have admin rights"),
        "{report}"
    );
    github.on(logs, |_, _| Reply::refusal(429, ""));
    assert!(matches!(account.report(&project, failed[0]).await, Err(Error::RateLimited { .. })));
}
