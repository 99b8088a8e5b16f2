//! The tools that a recipe can name.

/// A toolchain or a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "each is named after its program")]
pub enum Tool {
    Python,
    Node,
    Rust,
    Go,
    Java,
    Maven,
    Gradle,
    Ruby,
    Php,
    Cmake,
    Postgres,
    Redis,
    Mysql,
    Rabbitmq,
    /// OpenSSH and rsync, for a running guest. No recipe names it, and it stays off the `PATH`.
    Ssh,
}

impl Tool {
    /// Every tool that a recipe can name.
    pub const ALL: [Self; 14] = [
        Self::Python,
        Self::Node,
        Self::Rust,
        Self::Go,
        Self::Java,
        Self::Maven,
        Self::Gradle,
        Self::Ruby,
        Self::Php,
        Self::Cmake,
        Self::Postgres,
        Self::Redis,
        Self::Mysql,
        Self::Rabbitmq,
    ];

    /// What a recipe calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Node => "node",
            Self::Rust => "rust",
            Self::Go => "go",
            Self::Java => "java",
            Self::Maven => "maven",
            Self::Gradle => "gradle",
            Self::Ruby => "ruby",
            Self::Php => "php",
            Self::Cmake => "cmake",
            Self::Postgres => "postgres",
            Self::Redis => "redis",
            Self::Mysql => "mysql",
            Self::Rabbitmq => "rabbitmq",
            Self::Ssh => "ssh",
        }
    }

    /// The tool with this [name](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.name() == name)
    }

    /// Its folder in a guest.
    pub fn prefix(self) -> String {
        format!("/opt/tools/{}", self.name())
    }

    /// The packages whose programs go on the `PATH`. The first has the tool's version.
    pub(crate) fn packages(self) -> Vec<&'static str> {
        match self {
            Self::Node => vec!["nodejs"],
            Self::Java => vec!["openjdk"],
            Self::Postgres => vec!["postgresql"],
            Self::Redis => vec!["redis-server"],
            Self::Mysql => vec!["mysql-server", "mysql-client"],
            Self::Rabbitmq => vec!["rabbitmq-server"],
            Self::Ssh => vec!["openssh", "rsync"],
            other => vec![other.name()],
        }
    }
}
