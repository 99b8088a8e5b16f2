//! Reading and changing files, and fetching a page, in a real guest.

use serde_json::json;

use crate::fixture::built;
use crate::session::{Session, has, lacks};

const PATCH: &str = "*** Begin Patch
*** Update File: calc.py
@@ def add(a, b):
-    return a + b
+    return sum([a, b])
*** Update File: run.sh
*** Move to: bin/run
@@
-echo old
+echo new
*** Add File: docs/new.md
+New.
*** Delete File: requirements.txt
*** End Patch";

#[test]
fn an_openai_model_edits_patches_looks_and_fetches_and_goes_on_under_the_prompt_that_it_began_with() {
    let sandbox = built();
    sandbox.configure("network.allow = ['allowed.invalid']");
    sandbox.write("app/web/CLAUDE.md", "Use spaces here.");
    sandbox.sh("cd app; printf '\\211PNG' >web/logo.png; echo 'echo old' >run.sh; chmod +x run.sh; git add .; git commit -qm more");
    let session = Session::with(&sandbox, "openai/current").started(&["app", "Go"]);
    has(session.news(), &["Running services", "- app: echo", "- style: ! grep"]);
    lacks(session.peek(|request| request.tools().join(" ")), &["browser", "mcp"]);

    let edit =
        |old: &str| session.call("edit", json!({ "path": "calc.py", "old": old, "new": "return a + b" }));
    has(edit("return a-b"), &["Error: `old` is not in", "nearest match", "2\t    return a - b"]);
    has(edit("return a - b"), &["1\tdef add(a, b):\n2\t    return a + b"]);
    let patch = |input: &str| session.call("apply_patch", json!({ "input": input }));
    has(patch(&PATCH.replace("-echo old", "-echo odd")), &["Error: nothing was changed", "1\techo old"]);
    has(
        patch(PATCH),
        &["2\t    return sum([a, b])", "Wrote /workspace/bin/run", "Removed /workspace/requirements.txt"],
    );
    has(
        session.shell("cd bin; ./run; cat ../docs/new.md; ls .."),
        &["new\nNew.\nbin\nbuilt.txt\ncalc.py\ndocs\nrewarm.toml\ntest_calc.py\nweb\n"],
    );

    has(session.shell(r"printf '\033[32m2 passed\033[0m in 1 s'"), &["2 passed in 1 s"]);
    has(session.call("read", json!({ "path": "web/logo.png" })), &["[image]", "Use spaces here."]);
    has(session.call("search", json!({ "pattern": r"^root:x:\d", "path": "/etc" })), &["/etc/passwd:1:root"]);
    has(
        session.call("fetch", json!({ "url": "http://refused.invalid/" })),
        &["Error: curl", "[", "refused.invalid", "allow"],
    );
    session.finish("Done.", "delivered");

    // As if an earlier release had begun it.
    sandbox.kill_daemon();
    let reword = "UPDATE events SET body = replace(body, 'You are a software engineer', 'An older wording')";
    sandbox.own_sql(reword, reword);
    session.prompt("Again");
    has(session.peek(|request| request.body["instructions"].clone()), &["An older wording"]);
    has(session.shell("pwd"), &["/workspace/bin\n"]);
    session.finish("Done.", "answered");
}
