//! The services that `use` names: what each installs, how it starts, and the variables that lead to it.
//!
//! A recipe's text reaches a script only through variables, and a database only as quoted SQL.

use std::collections::BTreeMap;
use std::time::Duration;

use rewarm_conda::{Tool, Versions};
use url::Url;

use super::document::{Result, Table, Value};
use super::{Recipe, Service, System};
use crate::debian_versions;

/// The tools that are servers.
pub const SERVERS: [Tool; 4] = [Tool::Postgres, Tool::Redis, Tool::Mysql, Tool::Rabbitmq];

const COMMON_SCRIPT: &str = include_str!("common.sh");
const PORT_IS_OPEN: &str = r#"bash -c 'exec 3<>"/dev/tcp/127.0.0.1/$SERVER_PORT"'"#;
const POSTGRES_IS_READY: &str =
    r#"PATH=$PATH:$(echo /usr/lib/postgresql/*/bin | tr ' ' :) pg_isready -h 127.0.0.1 -p "$SERVER_PORT""#;

const PORT_VARIABLE: &str = "SERVER_PORT";

struct Server {
    tool: Tool,
    port: u16,
    user: String,
    password: String,
    /// A number for Redis, and a virtual host for RabbitMQ.
    database: String,
}

/// Where one of the [`SERVERS`] listens, unless its recipe names a port.
pub fn default_port(tool: Tool) -> u16 {
    match tool {
        Tool::Postgres => 5432,
        Tool::Mysql => 3306,
        Tool::Redis => 6379,
        _ => 5672,
    }
}

/// Reads `use`.
pub(super) fn kind(value: &Value) -> Result<Tool> {
    let tool = Tool::named(&value.text()?).filter(|tool| SERVERS.contains(tool));
    tool.ok_or_else(|| value.refuse(format!("is none of {}", SERVERS.map(Tool::name).join(", "))))
}

/// Adds a service to `recipe`, with its package and its variables. The recipe's own variables win.
pub(super) fn add(name: &str, value: &Value, table: &Table, recipe: &mut Recipe) -> Result<()> {
    let server = Server::read(table)?;
    let port = server.port.to_string();
    if let Some(other) = recipe.services.iter().find(|other| other.env.get(PORT_VARIABLE) == Some(&port)) {
        return Err(value.refuse(format!("and `{}` both listen on {port}; give one a `port`", other.name)));
    }
    install(server.tool, table.get("version", Value::versions)?, recipe)
        .map_err(|problem| value.refuse(problem))?;

    let own_url = format!("{}_URL", name.to_uppercase().replace(['-', '.'], "_"));
    let variables = server.client_variables().into_iter().map(|(name, value)| (name.to_owned(), value));
    for (name, value) in variables.chain([(own_url, server.url())]) {
        recipe.env.entry(name).or_insert(value);
    }
    let mut env = table.or_default("env", Value::environment)?;
    env.extend(server.script_variables(name));
    recipe.services.push(Service {
        name: name.to_owned(),
        run: [COMMON_SCRIPT, server.script()].concat(),
        ready: Some(if server.tool == Tool::Postgres { POSTGRES_IS_READY } else { PORT_IS_OPEN }.to_owned()),
        ready_timeout: table.get("ready_timeout", Value::duration)?.unwrap_or(Duration::from_mins(10)),
        restart_on_sync: false,
        after: Vec::new(),
        user: Some("root".to_owned()),
        env,
        is_ready_made: true,
    });
    Ok(())
}

/// A server is Debian's if that will do, and otherwise conda-forge's.
fn install(tool: Tool, versions: Option<Versions>, recipe: &mut Recipe) -> std::result::Result<(), String> {
    let base = &mut recipe.base;
    match (base.tools.get(&tool), &versions) {
        (Some(present), Some(wanted)) if present != wanted => {
            return Err(format!("needs {} {wanted}, and the recipe has {present} already", tool.name()));
        }
        (Some(_), _) => return Ok(()),
        (None, _) => {}
    }
    if let System::Debian(spec) = &mut base.system
        && versions.as_ref().is_none_or(|versions| debian_versions::has(&spec.suite, tool, versions))
    {
        let package = match tool {
            Tool::Postgres => "postgresql",
            Tool::Mysql => "mariadb-server",
            Tool::Redis => "redis-server",
            _ => "rabbitmq-server",
        };
        spec.packages.push(package.to_owned());
    } else {
        if let (System::Debian(spec), Tool::Postgres) = (&mut base.system, tool) {
            // The source of the server's locale, on which Debian's own server depends.
            spec.packages.push("locales".to_owned());
        }
        base.tools.insert(tool, versions.map_or_else(|| "*".parse(), Ok)?);
    }
    Ok(())
}

impl Server {
    /// The defaults are those of each server's usual container.
    fn read(table: &Table) -> Result<Self> {
        let tool = table.get("use", kind)?.expect("the caller has seen it");
        let port = |value: &Value| {
            let port = u16::try_from(value.integer()?).ok().filter(|port| *port >= 1024);
            port.ok_or_else(|| value.refuse("must be from 1024 to 65535"))
        };
        let line = |value: &Value| match value.text()? {
            text if text.contains(char::is_control) => Err(value.refuse("cannot hold a control character")),
            text => Ok(text),
        };
        let name = |value: &Value| match line(value)? {
            text if text.is_empty() => Err(value.refuse("is empty")),
            text => Ok(text),
        };
        let (default_user, default_password) = match tool {
            Tool::Postgres => ("postgres", "postgres"),
            Tool::Mysql => ("root", ""),
            Tool::Redis => ("", ""),
            _ => ("guest", "guest"),
        };
        let user = table.get("user", name)?.unwrap_or_else(|| default_user.to_owned());
        let default_database = match tool {
            Tool::Postgres => &user,
            Tool::Mysql => "test",
            Tool::Redis => "0",
            _ => "/",
        };
        Ok(Self {
            tool,
            port: table.get("port", port)?.unwrap_or(default_port(tool)),
            password: table.get("password", line)?.unwrap_or_else(|| default_password.to_owned()),
            database: table.get("database", name)?.unwrap_or_else(|| default_database.to_owned()),
            user,
        })
    }

    fn script(&self) -> &'static str {
        match self.tool {
            Tool::Postgres => include_str!("postgres.sh"),
            Tool::Mysql => include_str!("mysql.sh"),
            Tool::Redis => include_str!("redis.sh"),
            _ => include_str!("rabbitmq.sh"),
        }
    }

    fn url(&self) -> String {
        let scheme = match self.tool {
            Tool::Postgres => "postgresql",
            Tool::Rabbitmq => "amqp",
            other => other.name(),
        };
        let mut url =
            Url::parse(&format!("{scheme}://127.0.0.1:{}", self.port)).expect("it has a host and a port");
        // These fail only for a URL without a host. They leave a `%` as it is.
        _ = url.set_username(&self.user.replace('%', "%25"));
        _ = url
            .set_password(Some(&*self.password.replace('%', "%25")).filter(|password| !password.is_empty()));
        _ = url.path_segments_mut().map(|mut path| _ = path.push(&self.database));
        url.into()
    }

    /// What each server's own clients read, and the usual name of its URL.
    fn client_variables(&self) -> Vec<(&'static str, String)> {
        let host = || "127.0.0.1".to_owned();
        match self.tool {
            Tool::Postgres => {
                let mut variables = vec![
                    ("DATABASE_URL", self.url()),
                    ("PGHOST", host()),
                    ("PGPORT", self.port.to_string()),
                    ("PGUSER", self.user.clone()),
                    ("PGPASSWORD", self.password.clone()),
                ];
                // Tests often take this one for the name of the database that they are to make.
                variables.extend((self.database != self.user).then(|| ("PGDATABASE", self.database.clone())));
                variables
            }
            Tool::Mysql => vec![
                ("DATABASE_URL", self.url()),
                ("MYSQL_URL", self.url()),
                ("MYSQL_HOST", host()),
                ("MYSQL_TCP_PORT", self.port.to_string()),
                ("MYSQL_PWD", self.password.clone()),
            ],
            Tool::Redis => vec![("REDIS_URL", self.url())],
            _ => vec![("AMQP_URL", self.url())],
        }
    }

    fn script_variables(&self, name: &str) -> BTreeMap<String, String> {
        let variables = [
            ("SERVER_NAME", name.to_owned()),
            (PORT_VARIABLE, self.port.to_string()),
            ("SERVER_USER", self.user.clone()),
            ("SERVER_PASSWORD", self.password.clone()),
            ("SERVER_DATABASE", self.database.clone()),
            ("SERVER_SQL", self.first_statements().join("\n")),
        ];
        variables.map(|(name, value)| (name.to_owned(), value)).into()
    }

    /// The SQL that makes the user and the database, with one statement on each line.
    fn first_statements(&self) -> Vec<String> {
        let quote = |text: &str, mark: &str| format!("{mark}{}{mark}", text.replace(mark, &mark.repeat(2)));
        let mut statements = Vec::new();
        if self.tool == Tool::Postgres {
            let user = quote(&self.user, "\"");
            let verb = if self.user == "postgres" { "ALTER" } else { "CREATE" };
            statements
                .push(format!("{verb} ROLE {user} SUPERUSER LOGIN PASSWORD {};", quote(&self.password, "'")));
            if self.database != "postgres" {
                statements.push(format!("CREATE DATABASE {} OWNER {user};", quote(&self.database, "\"")));
            }
        } else if self.tool == Tool::Mysql {
            let text = |text: &str| quote(&text.replace('\\', "\\\\"), "'");
            statements.push(format!("CREATE DATABASE IF NOT EXISTS {};", quote(&self.database, "`")));
            for host in ["localhost", "127.0.0.1", "::1", "%"] {
                let account = format!("{}@'{host}'", text(&self.user));
                statements.push(format!("CREATE USER IF NOT EXISTS {account};"));
                statements.push(format!("ALTER USER {account} IDENTIFIED BY {};", text(&self.password)));
                statements.push(format!("GRANT ALL ON *.* TO {account} WITH GRANT OPTION;"));
            }
        }
        statements
    }
}
