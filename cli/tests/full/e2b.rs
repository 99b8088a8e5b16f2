//! E2B's code interpreter and its templates, through its SDKs.

use crate::sandbox;
use crate::sandbox::Ran;
use crate::sandbox::oci::Layer;
use crate::served::Served;

#[test]
fn e2bs_code_interpreter_works_from_both_sdks() {
    let sandbox = sandbox();
    let served = Served::start(&sandbox, &[]);
    served.pytest("test_interpreter.py");
    Ran(served.client("node").args(["--test", "interpreter.test.js"]).output().unwrap()).ok();
}

#[test]
fn e2bs_templates_are_built_cached_and_each_members_own() {
    let sandbox = sandbox();
    let bash = b"#!/bin/sh\nexec sh \"$@\"\n";
    let layer = Layer::busybox(&sandbox).entry(tar::EntryType::Regular, "bin/bash", 0o755, 0, bash);
    let image = sandbox.make_image("small", [layer], "--config.env OWN=of-image");
    let mut served = Served::start(&sandbox, &[]);
    served.variables = vec![("OCI_IMAGE", image)];
    served.pytest("test_templates.py");
}
