use rewarm_project::Recipe;

use crate::fixture::{detect, packages, system};

const PYTHON: (&str, &str) = ("requirements.txt", "");

fn names(recipe: &Recipe) -> Vec<&str> {
    recipe.services.iter().map(|service| &*service.name).collect()
}

#[test]
fn a_ready_made_service_brings_its_server_and_its_url_and_starts_first() {
    let text = "env.PGUSER = 'mine'\nservices.web = { run = 'x', after = ['db'] }\nservices.cache = { use = 'redis', version = 8 }\n\
                services.db = { use = 'postgres', user = 'a@b', password = '100%/x', database = 'my app' }";
    let recipe = Recipe::parse(text, "rewarm.toml").unwrap();
    assert_eq!(names(&recipe), ["cache", "db", "web"]);
    assert_eq!(
        (system(&recipe), packages(&recipe)),
        ("bookworm redis=8".to_owned(), &["postgresql".to_owned()][..])
    );
    assert_eq!(recipe.env["DATABASE_URL"], "postgresql://a%40b:100%25%2Fx@127.0.0.1:5432/my%20app");
    assert_eq!([&recipe.env["CACHE_URL"], &recipe.env["PGUSER"]], ["redis://127.0.0.1:6379/0", "mine"]);
}

#[test]
fn a_mistake_in_one_is_named() {
    for (text, part) in [
        ("services.a.use = 'mongo'", "is none of postgres, redis, mysql, rabbitmq"),
        ("services.a = { use = 'redis', run = 'x' }", "`services.a.run` does not go with `use`"),
        ("services.a = { run = 'x', password = 'y' }", "goes with `use` only"),
        ("services = { a.use = 'redis', b.use = 'redis' }", "both listen on 6379"),
        ("services.a = { use = 'postgres', version = 'newest' }", "is neither a version"),
        ("tools.python = 3.10", "takes text in quotes"),
        ("tools.perl = '5'", "is none of python, node"),
    ] {
        let message = Recipe::parse(text, "rewarm.toml").unwrap_err().to_string();
        assert!(message.starts_with("rewarm.toml:1: ") && message.contains(part), "{message}");
    }
}

#[test]
fn a_driver_brings_its_server_and_what_it_is_built_with() {
    for (file, server, package) in [
        (("requirements.txt", "six\r\nPsycopg2==2.9 # why"), "postgres", "libpq-dev"),
        (("pyproject.toml", "project.dependencies = ['mysqlclient']"), "mysql", "default-libmysqlclient-dev"),
        (("package.json", r#"{"devDependencies": {"ioredis": "5"}}"#), "redis", "redis-server"),
        (("go.mod", "require github.com/jackc/pgx/v5 v5.1.0"), "postgres", "postgresql"),
        (("Gemfile", "gem 'bunny'"), "rabbitmq", "rabbitmq-server"),
    ] {
        let recipe = detect(&[file]).recipe;
        assert!(
            names(&recipe) == [server] && packages(&recipe).iter().any(|name| name == package),
            "{recipe:?}"
        );
    }
    let unused = "[project]\nkeywords = ['redis']\noptional-dependencies.pg = ['psycopg2']";
    assert!(detect(&[("pyproject.toml", unused)]).recipe.services.is_empty());
}

#[test]
fn a_compose_files_servers_keep_their_names_versions_and_logins() {
    let compose = "x-login: &login {POSTGRES_USER: app, POSTGRES_PASSWORD: '${PASSWORD:-secret}'}
services:
  web: {build: .}
  other: {image: 'postgres:13', profiles: [old]}
  db: {image: 'postgres:16.2-alpine', environment: {<<: *login, POSTGRES_DB: shop}, ports: ['127.0.0.1:5433:5432']}
  queue: {image: 'rabbitmq:3-management', environment: [RABBITMQ_DEFAULT_PASS=1234]}";
    let recipe = detect(&[("requirements.txt", "asyncpg"), ("compose.yaml", compose)]).recipe;
    assert_eq!((names(&recipe), system(&recipe)), (vec!["db", "queue"], "bookworm postgres=16".to_owned()));
    assert_eq!(recipe.env["DB_URL"], "postgresql://app:secret@127.0.0.1:5433/shop");
    assert_eq!(recipe.env["AMQP_URL"], "amqp://guest:1234@127.0.0.1:5672/%2F");
}

#[test]
fn a_ci_jobs_services_come_with_the_variables_that_lead_to_them() {
    let github = "jobs:
  test:
    services:
      mysql: {image: 'mariadb:${{ matrix.version }}', env: {MYSQL_ROOT_PASSWORD: root}, ports: ['3306:3306']}
    env: {TOKEN: abc, DB_PORT: '${{ job.services.mysql.ports[3306] }}'}
    steps: [{run: test, env: {DATABASE_URL: 'mysql2://root:root@localhost/test'}}]";
    let gitlab = "test: {services: [{name: 'redis:7', alias: cache}], variables: {REDIS_HOST: cache}}";
    let detected = detect(&[
        PYTHON,
        (".github/workflows/ci.yml", github),
        (".github/workflows/old.yml", "services: ["),
        (".gitlab-ci.yml", gitlab),
    ]);
    let env = &detected.recipe.env;
    assert_eq!(names(&detected.recipe), ["mysql", "cache"]);
    assert_eq!(
        [&env["DATABASE_URL"], &env["MYSQL_PWD"], &env["REDIS_HOST"]],
        ["mysql2://root:root@localhost/test", "root", "cache"]
    );
    assert!(!env.contains_key("TOKEN") && !env.contains_key("DB_PORT"));
    assert!(detected.warnings[0].contains(".github/workflows/old.yml:"), "{:?}", detected.warnings);
}
