//! Incremental rebuilds, which start from a restored machine and so depend on the engine.

use crate::fixture::built;

mod engine {
    use super::*;

    #[test]
    fn a_rebuild_follows_a_force_push_and_a_renamed_branch_and_outlasts_its_remote() {
        let sandbox = built();
        sandbox.move_image_to(&format!("file://{}", sandbox.path("app").display()));
        let state = "git log --format=%s; git branch --show-current; git status --porcelain; cat /var/app
        tail -n +5 /var/steps | xargs; redis-cli get built | grep -c $(redis-cli info server | grep run_id)";
        assert_eq!(sandbox.rewarm(&["image", "refresh"]).ok(), "app@1  unchanged\n");

        sandbox.sh("cd app; echo two >code.txt; git rm -qr folder; git commit -qam second");
        assert_eq!(sandbox.rewarm(&["image", "refresh"]).ok(), "app@2  built\n");
        assert_eq!(sandbox.run("app", state).ok(), "second\nfirst\nmain\none\ntwo\nupdate migrate warm\n1\n");

        sandbox.sh("cd app; echo three >code.txt; git commit -qam rewritten --amend; git branch -m trunk");
        assert_eq!(sandbox.rewarm(&["image", "refresh"]).ok(), "app@3  built\n");
        sandbox.sh("mv app away; mv \"$REWARM_DATA_DIR/cache\" gone");
        sandbox.rewarm(&["image", "refresh"]).says(1, &["app failed: cannot fetch"]);
        let steps = "update migrate warm update migrate warm";
        assert_eq!(
            sandbox.run("app", state).ok(),
            format!("rewritten\nfirst\ntrunk\none\ntwo\nthree\n{steps}\n1\n")
        );
    }
}
