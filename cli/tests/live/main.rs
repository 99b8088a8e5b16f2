//! A real model fixes a real bug. It spends tokens, so it runs only when asked for by name:
//!
//!     REWARM_MODEL=anthropic/NAME ANTHROPIC_API_KEY=… cargo test --workspace --test live

#[path = "../sessions/fixture.rs"]
mod fixture;
#[path = "../sandbox/mod.rs"]
mod sandbox;

#[test]
fn a_real_model_makes_the_failing_test_pass() {
    let model =
        std::env::var("REWARM_MODEL").expect("REWARM_MODEL names a model, and its provider's key is set");
    let sandbox = fixture::built();
    let mut new = sandbox.rewarm_command(&[
        "session",
        "new",
        "app",
        "Make the failing test pass",
        "--wait",
        "--max-steps",
        "30",
    ]);
    let is_for_the_provider = |name: &str| {
        ["ANTHROPIC_", "OPENAI_", "HTTPS_PROXY", "SSL_"].iter().any(|start| name.starts_with(start))
    };
    new.env("REWARM_MODEL", model).envs(std::env::vars().filter(|(name, _)| is_for_the_provider(name)));
    let id = sandbox::Ran(new.output().unwrap()).ok();
    sandbox.sh(&format!("cd app; git checkout -q rewarm/{}; git checkout main -- test_calc.py", id.trim()));
    assert!(sandbox.run("./app", "python3 -m pytest -q").ok().contains("1 passed"));
}
