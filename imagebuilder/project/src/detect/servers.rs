//! Ready-made services, in place of the containers that a project describes.

use std::collections::BTreeMap;

use rewarm_conda::Tool;
use toml::{Table, Value};

use super::Draft;
use super::draft::table_of;
use crate::recipe::default_port;

/// The names of a detected recipe's other services.
const RESERVED_NAMES: [&str; 3] = ["compose", "docker", "start"];

/// One service with `use`.
pub(crate) struct Server {
    pub(super) name: String,
    pub(super) tool: Tool,
    /// The file that describes it, unless only a driver hints at it.
    pub(super) file: Option<String>,
    version: Option<String>,
    port: Option<u16>,
    user: Option<String>,
    password: Option<String>,
    database: Option<String>,
}

/// A container, as a Compose file or a CI job has it.
#[derive(Default)]
pub(crate) struct Container {
    pub(crate) name: String,
    pub(crate) image: String,
    pub(crate) env: BTreeMap<String, String>,
    /// Each as `HOST:CONTAINER`, perhaps with an address before it.
    pub(crate) ports: Vec<String>,
    pub(crate) command: Vec<String>,
}

impl Server {
    fn plain(tool: Tool) -> Self {
        let name = tool.name().to_owned();
        Self { name, tool, file: None, version: None, port: None, user: None, password: None, database: None }
    }

    /// `None` unless the container's image is that of a known server.
    pub(crate) fn like(container: &Container, file: &str) -> Option<Self> {
        let last = container.image.split('@').next()?.rsplit('/').next()?;
        let (image, tag) = last.split_once(':').unwrap_or((last, ""));
        let tool = match image {
            "postgres" | "postgresql" => Tool::Postgres,
            "redis" | "valkey" => Tool::Redis,
            "mysql" | "mariadb" => Tool::Mysql,
            "rabbitmq" => Tool::Rabbitmq,
            _ => return None,
        };
        // A server's first number tells what it can do. MariaDB and Valkey count their own way.
        let major = tag.split(['.', '-']).next().filter(|major| major.parse::<u32>().is_ok());
        let version = match image {
            "mariadb" | "valkey" => None,
            "mysql" => major.or(Some("8")),
            _ => major,
        };
        let variable = |names: &[&str]| {
            names.iter().find_map(|name| container.env.get(*name).filter(|value| !value.is_empty()).cloned())
        };
        let [user, password, database] = match tool {
            Tool::Postgres => {
                ["POSTGRES_USER", "POSTGRES_PASSWORD", "POSTGRES_DB"].map(|name| variable(&[name]))
            }
            Tool::Mysql => [
                variable(&["MYSQL_USER", "MARIADB_USER"]),
                variable(&[
                    "MYSQL_PASSWORD",
                    "MARIADB_PASSWORD",
                    "MYSQL_ROOT_PASSWORD",
                    "MARIADB_ROOT_PASSWORD",
                ]),
                variable(&["MYSQL_DATABASE", "MARIADB_DATABASE"]),
            ],
            Tool::Redis => [
                None,
                container.command.iter().skip_while(|word| *word != "--requirepass").nth(1).cloned(),
                None,
            ],
            _ => ["RABBITMQ_DEFAULT_USER", "RABBITMQ_DEFAULT_PASS", "RABBITMQ_DEFAULT_VHOST"]
                .map(|name| variable(&[name])),
        };
        let published = |mapping: &String| {
            let host = mapping.trim_end_matches("/tcp").strip_suffix(&format!(":{}", default_port(tool)))?;
            host.rsplit(':').next()?.parse::<u16>().ok()
        };
        let port = container
            .ports
            .iter()
            .find_map(published)
            .filter(|port| *port >= 1024 && *port != default_port(tool));
        let is_name = container.name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && container.name.chars().all(|each| each.is_ascii_alphanumeric() || "._-".contains(each))
            && !RESERVED_NAMES.contains(&&*container.name);
        let name = if is_name { container.name.clone() } else { tool.name().to_owned() };
        Some(Self {
            name,
            tool,
            file: Some(file.to_owned()),
            version: version.map(str::to_owned),
            port,
            user,
            password,
            database,
        })
    }

    pub(super) fn table(&self) -> Table {
        let texts = [
            ("use", Some(self.tool.name().to_owned())),
            ("version", self.version.clone()),
            ("user", self.user.clone()),
            ("password", self.password.clone()),
            ("database", self.database.clone()),
        ];
        let keys = texts.into_iter().filter_map(|(key, text)| Some((key, Value::from(text?))));
        table_of(keys.chain(self.port.map(|port| ("port", i64::from(port).into()))))
    }
}

impl Draft {
    /// Adds `server` unless there is one of its kind or name. Returns whether it did.
    pub(crate) fn add_server(&mut self, server: Server) -> bool {
        let is_new = self.servers.iter().all(|other| other.tool != server.tool && other.name != server.name);
        if is_new {
            self.servers.push(server);
        }
        is_new
    }

    pub(super) fn add_servers_of_drivers(&mut self) {
        for tool in self.drivers.clone() {
            self.add_server(Server::plain(tool));
        }
    }
}
