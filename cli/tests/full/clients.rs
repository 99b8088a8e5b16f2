//! Our Python client, installed as its users install it.

use std::path::Path;

use crate::sandbox::PEERS;
use crate::served::Served;
use crate::{as_developer, copy_example, sandbox};

#[test]
fn the_python_client_installs_from_the_checkout_and_works() {
    let sandbox = sandbox();
    let installed = sandbox.path("site-packages").display().to_string();
    let pip = format!("REWARM='{}' {PEERS}/python/bin/pip", env!("CARGO_BIN_EXE_rewarm"));
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    as_developer(&checkout, &format!("{pip} install --quiet --target '{installed}' ./clients/python"));

    copy_example(&sandbox, "redis-counter");
    sandbox.rewarm(&["image", "build", "./example", "--name", "app"]).ok();
    sandbox.rewarm(&["shutdown"]).ok();
    let mut served = Served::start(&sandbox, &[]);
    served.variables = vec![("PYTHONPATH", installed)];
    served.pytest("test_client.py");
}
