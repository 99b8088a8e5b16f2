//! What well-known dependencies need of their machine: a library to build against, or a server to talk to.

use rewarm_conda::Tool;

use super::Draft;

pub(super) struct Need {
    names: &'static [&'static str],
    packages: &'static [&'static str],
    server: Option<Tool>,
}

const fn library(names: &'static [&'static str], packages: &'static [&'static str]) -> Need {
    Need { names, packages, server: None }
}

const fn driver(server: Tool, names: &'static [&'static str], packages: &'static [&'static str]) -> Need {
    Need { names, packages, server: Some(server) }
}

const POSTGRES_CLIENT: &[&str] = &["libpq-dev"];
const MYSQL_CLIENT: &[&str] = &["default-libmysqlclient-dev"];

pub(super) const PYTHON: &[Need] = &[
    driver(Tool::Postgres, &["psycopg2", "psycopg", "psycopg-c", "psycopg2cffi"], POSTGRES_CLIENT),
    driver(Tool::Postgres, &["psycopg2-binary", "psycopg-binary", "asyncpg", "aiopg", "pg8000"], &[]),
    driver(Tool::Mysql, &["mysqlclient", "mariadb"], MYSQL_CLIENT),
    driver(Tool::Mysql, &["pymysql", "aiomysql", "asyncmy", "mysql-connector-python"], &[]),
    driver(Tool::Redis, &["redis", "aioredis", "django-redis", "rq"], &[]),
    driver(Tool::Rabbitmq, &["pika", "aio-pika", "aiormq"], &[]),
    library(&["python-ldap"], &["libldap-dev", "libsasl2-dev"]),
    library(&["pycairo", "cairocffi"], &["libcairo2-dev"]),
    library(&["pygraphviz"], &["libgraphviz-dev", "graphviz"]),
    library(&["pyodbc"], &["unixodbc-dev"]),
    library(&["python-magic"], &["libmagic1"]),
    library(&["pycurl"], &["libcurl4-openssl-dev", "libssl-dev"]),
    library(&["gssapi", "krb5"], &["libkrb5-dev"]),
    library(&["pyicu"], &["libicu-dev"]),
    library(&["weasyprint"], &["libpangoft2-1.0-0"]),
    library(&["opencv-python"], &["libgl1", "libglib2.0-0"]),
];

pub(super) const NODE: &[Need] = &[
    driver(Tool::Postgres, &["pg", "postgres", "pg-promise"], &[]),
    driver(Tool::Postgres, &["pg-native"], POSTGRES_CLIENT),
    driver(Tool::Mysql, &["mysql", "mysql2", "mariadb"], &[]),
    driver(Tool::Redis, &["redis", "ioredis", "bull", "bullmq"], &[]),
    driver(Tool::Rabbitmq, &["amqplib"], &[]),
    library(&["canvas"], &["libcairo2-dev", "libpango1.0-dev", "libjpeg-dev", "libgif-dev"]),
];

pub(super) const RUST: &[Need] = &[
    driver(Tool::Postgres, &["postgres", "tokio-postgres"], &[]),
    driver(Tool::Mysql, &["mysql", "mysql-async"], &[]),
    driver(Tool::Redis, &["redis", "fred"], &[]),
    driver(Tool::Rabbitmq, &["lapin"], &[]),
    library(&["openssl", "openssl-sys", "native-tls"], &["libssl-dev"]),
    library(&["pq-sys"], POSTGRES_CLIENT),
    library(&["mysqlclient-sys"], MYSQL_CLIENT),
    library(&["libsqlite3-sys"], &["libsqlite3-dev"]),
    library(&["bindgen"], &["libclang-dev"]),
    library(&["prost-build"], &["protobuf-compiler", "libprotobuf-dev"]),
    library(&["cmake"], &["cmake"]),
];

pub(super) const GO: &[Need] = &[
    driver(Tool::Postgres, &["lib/pq", "jackc/pgx"], &[]),
    driver(Tool::Mysql, &["go-sql-driver/mysql"], &[]),
    driver(Tool::Redis, &["redis/go-redis", "go-redis/redis", "gomodule/redigo"], &[]),
    driver(Tool::Rabbitmq, &["rabbitmq/amqp091-go", "streadway/amqp"], &[]),
];

pub(super) const JAVA: &[Need] = &[
    driver(Tool::Postgres, &["postgresql"], &[]),
    driver(Tool::Mysql, &["mysql-connector-j", "mysql-connector-java", "mariadb-java-client"], &[]),
    driver(Tool::Redis, &["jedis", "lettuce-core", "spring-boot-starter-data-redis"], &[]),
    driver(Tool::Rabbitmq, &["amqp-client", "spring-boot-starter-amqp"], &[]),
];

pub(super) const RUBY: &[Need] = &[
    driver(Tool::Postgres, &["pg"], POSTGRES_CLIENT),
    driver(Tool::Mysql, &["mysql2", "trilogy"], MYSQL_CLIENT),
    driver(Tool::Redis, &["redis", "redis-client", "sidekiq", "resque"], &[]),
    driver(Tool::Rabbitmq, &["bunny"], &[]),
    library(&["sqlite3"], &["libsqlite3-dev"]),
    library(&["ffi"], &["libffi-dev"]),
    library(&["ruby-vips", "image-processing"], &["libvips42"]),
];

pub(super) const PHP: &[Need] = &[
    driver(Tool::Postgres, &["ext-pgsql", "ext-pdo-pgsql"], &["php-pgsql"]),
    driver(Tool::Mysql, &["ext-mysqli", "ext-pdo-mysql"], &["php-mysql"]),
    driver(Tool::Redis, &["ext-redis"], &["php-redis"]),
    driver(Tool::Redis, &["predis/predis"], &[]),
    driver(Tool::Rabbitmq, &["php-amqplib/php-amqplib"], &[]),
    library(&["ext-bcmath"], &["php-bcmath"]),
    library(&["ext-gd"], &["php-gd"]),
    library(&["ext-gmp"], &["php-gmp"]),
    library(&["ext-intl"], &["php-intl"]),
    library(&["ext-ldap"], &["php-ldap"]),
    library(&["ext-soap"], &["php-soap"]),
];

/// By the names that CMake and pkg-config have for them.
pub(super) const NATIVE: &[Need] = &[
    library(&["gtest"], &["libgtest-dev", "libgmock-dev"]),
    library(&["catch2"], &["catch2"]),
    library(&["doctest"], &["doctest-dev"]),
    library(&["cmocka"], &["libcmocka-dev"]),
    library(&["check"], &["check"]),
    library(
        &["boost"],
        &["libboost-dev", "libboost-filesystem-dev", "libboost-program-options-dev", "libboost-test-dev"],
    ),
    library(&["openssl"], &["libssl-dev"]),
    library(&["zlib"], &["zlib1g-dev"]),
    library(&["curl", "libcurl"], &["libcurl4-openssl-dev"]),
    library(&["sqlite3"], &["libsqlite3-dev"]),
    library(&["libxml2", "libxml-2-0"], &["libxml2-dev"]),
    library(&["png", "libpng"], &["libpng-dev"]),
    library(&["fmt"], &["libfmt-dev"]),
    library(&["eigen3"], &["libeigen3-dev"]),
    library(&["nlohmann-json"], &["nlohmann-json3-dev"]),
    library(&["glib-2-0"], &["libglib2.0-dev"]),
    library(&["protobuf"], &["libprotobuf-dev", "protobuf-compiler"]),
    library(&["bison"], &["bison"]),
    library(&["flex"], &["flex"]),
    library(&["python", "python3", "pythoninterp"], &["python3"]),
];

impl Draft {
    /// Adds what the project's own `dependencies` need.
    pub(super) fn add_needs(
        &mut self,
        table: &[Need],
        dependencies: impl IntoIterator<Item = impl AsRef<str>>,
    ) {
        for dependency in dependencies {
            let name = dependency.as_ref().to_lowercase().replace(['_', '.'], "-");
            for need in table.iter().filter(|need| need.names.contains(&&*name)) {
                self.add_packages(need.packages.iter().copied());
                self.drivers.extend(need.server);
            }
        }
    }

    /// Adds the libraries for all that a lock file in TOML names. A driver there may be one that nothing uses.
    pub(super) fn add_locked_needs(&mut self, table: &[Need], lock: &str) {
        let drivers = self.drivers.clone();
        self.add_needs(
            table,
            lock.lines().filter_map(|line| line.trim_end().strip_prefix("name = \"")?.strip_suffix('"')),
        );
        self.drivers = drivers;
    }
}

/// The name at the start of each quoted text, for manifests that are programs.
pub(super) fn quoted_names(source: &str) -> impl Iterator<Item = &str> {
    source.lines().flat_map(|line| line.split(['"', '\'']).skip(1).step_by(2)).map(leading_name)
}

/// The name in a requirement such as `psycopg[binary]>=3`.
pub(super) fn leading_name(requirement: &str) -> &str {
    requirement
        .trim_start()
        .split(|each: char| !each.is_alphanumeric() && !"-_.".contains(each))
        .next()
        .unwrap_or_default()
}
