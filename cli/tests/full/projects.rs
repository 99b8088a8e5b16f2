//! Projects with no recipe, on the real registries: their toolchains, their dependencies and their servers.

use crate::sandbox::Sandbox;
use crate::{COMMIT_ALL, sandbox};

fn project(files: &[(&str, &str)]) -> Sandbox {
    let sandbox = sandbox();
    files.iter().for_each(|(name, content)| sandbox.write(format!("app/{name}"), content));
    sandbox.sh(&format!("cd app; {COMMIT_ALL}"));
    sandbox
}

#[test]
fn a_uv_workspace_gets_its_pinned_python_its_members_and_a_dependency_that_its_lock_lacks() {
    let member = "[project]\nname = 'member'\nversion = '1'\n[build-system]\nrequires = ['uv_build']\nbuild-backend = 'uv_build'";
    let sandbox = project(&[
        (".python-version", "3.12\n"),
        (
            "pyproject.toml",
            "tool.uv.workspace.members = ['packages/*']\n[project]\nname = 'root'\nversion = '1'\n",
        ),
        ("packages/member/pyproject.toml", member),
        ("packages/member/src/member/__init__.py", ""),
    ]);
    let script =
        "whoami; sudo whoami; python3 -c 'import member, ssl, sys; print(sys.version[:4])'; uv lock -q";
    let first = sandbox
        .command("sh")
        .args(["-c", r#"cd app; ../rewarm run . --copy-out uv.lock -- sh -ec "$0""#, script])
        .output();
    assert_eq!(crate::Ran(first.unwrap()).ok(), "dev\nroot\n3.12\n");
    sandbox.sh("cd app; git add .; git commit -qm lock; echo \"dependencies = ['six']\" >>pyproject.toml");
    assert_eq!(
        sandbox.run("./app", "python3 -c 'import six' && git status --porcelain").ok(),
        " M pyproject.toml\n"
    );

    sandbox.write("app/.python-version", "3.12.99");
    sandbox.run("./app", "true").says(125, &["has no python 3.12.99; it has ", "pinned in .python-version"]);
}

#[test]
fn psycopg2_builds_and_finds_postgresql_running() {
    let test = "import os, psycopg2\ndef test_it(): psycopg2.connect(os.environ['DATABASE_URL']).cursor().execute('select 1')";
    let sandbox = project(&[("requirements.txt", "psycopg2"), ("test_it.py", test)]);
    assert!(sandbox.rewarm(&["test", "./app"]).ok().contains("1 passed"));
}

#[test]
fn each_toolchain_of_conda_forge_runs_a_program() {
    let recipe = "base.packages = ['g++', 'pkgconf', 'sudo']\nmachine.memory = '2GiB'\n\
                  tools = { node = 22, go = '1.25', rust = '1.88', java = 11, maven = 3, ruby = '3.4', php = '8.5' }";
    let sandbox = project(&[
        ("rewarm.toml", recipe),
        ("a.go", "package main\nfunc main() { println(\"go\") }"),
        ("a.rs", "fn main() { println!(\"rust\") }"),
        (
            "A.java",
            "class A { public static void main(String[] a) { System.out.println(Runtime.version().feature()); } }",
        ),
    ]);
    let script = "set -e; node -p 'process.version.slice(0, 3)'; go tool compile -p main a.go; go env GOVERSION | cut -c-6
        rustc a.rs; ./a; java A.java; mvn -v | grep -c 'Java version: 11'; ruby -ropenssl -e 'puts RUBY_VERSION[..2]'
        php -r 'echo PHP_MINOR_VERSION;'";
    assert_eq!(sandbox.run("./app", script).ok(), "v22\ngo1.25\nrust\n11\n1\n3.4\n5");
}

/// Each has a login with characters that mean something to a shell, to SQL and in a URL.
fn servers(versions: [&str; 4]) -> Sandbox {
    let login = r#"user = 'my user', password = "a'b\"c\\ $d%40""#;
    let [postgres, mysql, redis, rabbitmq] = versions;
    let recipe = format!(
        "machine.memory = '2GiB'\n[services]\ndb = {{ use = 'postgres', {login}, database = 'my \"db'{postgres} }}\n\
         sql = {{ use = 'mysql', {login}, database = 'my`db'{mysql} }}\ncache = {{ use = 'redis', password = 'a b'{redis} }}\n\
         queue = {{ use = 'rabbitmq', user = 'me', password = 'x y'{rabbitmq} }}"
    );
    project(&[("rewarm.toml", &recipe)])
}

/// In the C locale, `B` would sort before `a`.
const ASK_SERVERS: &str = r#"set -e; psql -At "$DB_URL" -c 'select current_user, current_database()'; psql -h db -At -c "select 'a' < 'B'"
    $(command -v mariadb || echo mysql) -u 'my user' -BN 'my`db' -e 'select database()'; redis-cli -u "$REDIS_URL" --user default ping 2>/dev/null
    grep -c "Adding vhost\|Created user 'me'" /var/log/rewarm/queue.log"#;
const ANSWERS: &str = "my user|my \"db\nt\nmy`db\nPONG\n2\n";

#[test]
fn debians_servers_are_ready_with_their_logins() {
    assert_eq!(servers([""; 4]).run("./app", ASK_SERVERS).ok(), ANSWERS);
}

#[test]
fn conda_forges_servers_are_ready_with_their_logins() {
    let sandbox = servers([", version = 16", ", version = 8", ", version = 8", ", version = 4"]);
    assert_eq!(sandbox.run("./app", ASK_SERVERS).ok(), ANSWERS);
    assert_eq!(sandbox.run("./app", "psql -Atc 'show server_version' | cut -c-2").ok(), "16\n");
}
