use std::time::Duration;

use rewarm_project::{Recipe, Service, System};

use crate::fixture::Fixture;

const MIB: u64 = 1 << 20;

fn parse(text: &str) -> Recipe {
    Recipe::parse(text, "rewarm.toml").unwrap()
}

fn refusal(text: &str) -> String {
    Recipe::parse(text, "rewarm.toml").unwrap_err().to_string()
}

fn documented_example() -> &'static str {
    let page = include_str!("../../../../docs/recipe.md");
    page.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0
}

#[test]
fn an_empty_recipe_has_the_defaults() {
    let Recipe { base, machine, build, network, .. } = parse("");
    assert!(matches!(base.system, System::Debian(spec) if spec.suite == "bookworm") && !base.docker);
    assert_eq!((machine.cpus, machine.memory, machine.disk, machine.user), (2, 1 << 30, 16 << 30, None));
    assert_eq!((build.timeout, network.allow), (Duration::from_mins(30), None));
}

#[test]
fn the_documented_example_is_read_as_written() {
    let recipe = parse(documented_example());
    assert!(
        matches!(recipe.base.system, System::Debian(spec) if spec.packages == ["python3-pytest", "redis-server"])
    );
    assert_eq!((recipe.machine.cpus, recipe.machine.memory, recipe.machine.disk), (4, 2 << 30, 32 << 30));
    assert_eq!(recipe.env["REDIS_URL"], "redis://localhost");
    let build = recipe.build;
    assert_eq!(
        [build.setup, build.update, build.migrate, build.warm, build.inputs, recipe.hooks.restore].concat(),
        ["./scripts/install-tools", "./scripts/install-dependencies", "./manage.py migrate"]
            .into_iter()
            .chain(["pytest --collect-only -q", "scripts/install-tools", "./scripts/reseed"])
            .collect::<Vec<_>>()
    );
    assert_eq!(build.timeout, Duration::from_hours(1));
    assert!(!recipe.services[0].restart_on_sync);
    let web = Service {
        name: "web".into(),
        is_ready_made: false,
        run: "./manage.py runserver".into(),
        ready: Some("./scripts/ping".into()),
        ready_timeout: Duration::from_secs(30),
        restart_on_sync: true,
        after: vec!["redis".into()],
        user: Some("www-data".into()),
        env: [("PORT".into(), "8000".into())].into(),
    };
    assert_eq!(recipe.services[1], web);
    assert_eq!(recipe.network.allow.unwrap()[0].to_string(), "*.example.com");
    assert_eq!(recipe.checks["lint"], "ruff check .");
}

#[test]
fn crlf_and_a_byte_order_mark_change_nothing() {
    let text = format!("{}script = '''\na\nb\n'''\n", documented_example());
    assert_eq!(parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), parse(&text));
}

#[test]
fn sizes_are_rounded_up() {
    let machine = parse("[machine]\nmemory = '129 MiB'\ndisk = '1GB'").machine;
    assert_eq!((machine.memory, machine.disk), (130 * MIB, 954 * MIB));
}

#[test]
fn services_start_in_file_order_unless_they_wait() {
    let recipe = parse("[services]\nz.run = 'z'\ny = { run = 'y', after = ['a'] }\nm.run = 'm'\na.run = 'a'");
    assert_eq!(recipe.services.iter().map(|service| &service.name).collect::<Vec<_>>(), ["z", "m", "a", "y"]);
}

#[test]
fn a_misspelt_key_gets_its_line_and_the_nearest_key() {
    assert_eq!(
        refusal("\n[base]\npakages = []"),
        "rewarm.toml:3: unknown key `pakages`; did you mean `packages`?"
    );
    for (text, nearest) in [
        ("[service.a]", "services"),
        ("[environment]", "env"),
        ("machine.CPU = 1", "cpus"),
        ("machine.mem = 1", "memory"),
        ("services.a.rnu = 'x'", "run"),
        ("services.a.restart-on-sync = true", "restart_on_sync"),
    ] {
        assert!(refusal(text).ends_with(&format!("`{nearest}`?")), "{}", refusal(text));
    }
}

#[test]
fn a_bad_value_gets_its_line_and_the_remedy() {
    for (text, remedy) in [
        ("packages = []", "belongs under [base]"),
        ("base = { oci = 'a', debian = 'trixie' }", "and `oci` are both bases"),
        ("base = { disk = 'a', packages = [] }", "a `debian` base only"),
        ("base.target = 'a'", "a `dockerfile` base only"),
        ("base.dockerfile = '../a'", "inside the project"),
        ("base.oci = ' '", "is empty"),
        ("base.debian = '12'", "such as \"bookworm\""),
        ("base.packages = ['--purge']", "\"--purge\" is not a Debian package name"),
        ("machine.cpus = 0", "from 1"),
        ("machine.cpus = 300", "limit of 64 vCPUs"),
        ("machine.memory = 1024", "with a unit"),
        ("machine.memory = '64MiB'", "at least 128 MiB"),
        ("machine.memory = '513GiB'", "limit of 512 GiB"),
        ("machine.disk = '99999999999999999999TiB'", "limit of 16 TiB"),
        ("machine.user = '-r'", "needs a name"),
        ("env.PORT = 80", "in quotes"),
        ("env.'A=B' = ''", "environment variable"),
        ("build.setup = 'make'", "must be a list"),
        ("build.timeout = '0s'", "above zero"),
        ("build.timeout = '99years'", "limit of 7 days"),
        ("build.inputs = ['../a']", "inside the project"),
        ("build.inputs = ['*.sh']", "no patterns"),
        ("services.a.ready = 'x'", "needs `run`"),
        ("services.'../a'.run = 'x'", "needs a name"),
        ("services.a = { run = 'x', after = ['b'] }", "names \"b\""),
        ("services.a = { run = 'x', after = ['a'] }", "cycle"),
        ("network.allow = ['https://example.com']", "https://example.com"),
        ("[machine", "not valid TOML"),
    ] {
        let message = refusal(&format!("# A comment\n{text}"));
        assert!(message.starts_with("rewarm.toml:2: ") && message.contains(remedy), "{message}");
    }
}

#[test]
fn an_explicit_recipe_wins_and_is_bounded() {
    let fixture = Fixture::with(&[("rewarm.toml", "machine.cpus = 3"), ("other.toml", "machine.cpus = 4")]);
    let recipe = |path: &str| fixture.open(&fixture.path()).recipe(Some(&fixture.dir.join(path)));
    assert_eq!(recipe("other.toml").unwrap().recipe.machine.cpus, 4);
    assert!(recipe("absent.toml").unwrap_err().to_string().contains("absent.toml"));
    assert!(recipe("/dev/zero").unwrap_err().to_string().contains("1 MiB"));
}
