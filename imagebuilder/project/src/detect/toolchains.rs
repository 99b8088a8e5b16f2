//! Choosing a release of Debian for the tools that a project wants, and conda-forge for those that it lacks.

use rewarm_conda::{Tool, Versions};

use super::{Draft, OWN_PREFIX};
use crate::debian_versions;

/// Python's virtual environment.
pub(super) const ENVIRONMENT: &str = "/opt/venv";

/// For tools that are older than the project's range allows, or newer. The first within it is the likeliest to work.
fn series_by_preference(tool: Tool) -> &'static [&'static str] {
    match tool {
        Tool::Python => &["3.13", "3.12", "3.11", "3.14", "3.10", "3.9", "3.8", "3.7"],
        Tool::Node => &["22", "24", "20", "26", "18", "16", "14"],
        Tool::Java => &["21", "25", "17", "11", "8"],
        Tool::Ruby => &["3.3", "3.4", "3.2", "3.1"],
        _ => &[],
    }
}

fn debian_packages(tool: Tool) -> &'static [&'static str] {
    match tool {
        Tool::Python => &["python3-dev"],
        // npm comes from corepack, because Debian's `npm` is several hundred packages.
        Tool::Node => &["nodejs", "node-corepack", "libnode-dev"],
        Tool::Rust => &["cargo", "rustfmt", "rust-clippy"],
        Tool::Go => &["golang-go"],
        Tool::Java => &["default-jdk-headless"],
        Tool::Maven => &["maven"],
        Tool::Ruby => &["ruby-dev", "bundler"],
        Tool::Cmake => &["cmake"],
        // Composer needs Debian's PHP in any case.
        _ => &[],
    }
}

impl Draft {
    /// Adds the base, the tools, and the `user`'s folders for more of them.
    pub(super) fn add_system(&mut self, user: Option<&str>) {
        let suite = &*self.chosen.suite.clone().unwrap_or_else(|| self.suite().to_owned());
        let mut steps = vec![format!(
            r#"sudo install -d -o "$(id -u)" -g "$(id -g)" {OWN_PREFIX} {OWN_PREFIX}/bin {ENVIRONMENT}"#
        )];
        for tool in self.wanted.keys().copied().collect::<Vec<_>>() {
            // Debian's Maven would bring Debian's Java along.
            let is_debians =
                self.is_in(suite, tool) && (tool != Tool::Maven || self.is_in(suite, Tool::Java));
            if is_debians {
                self.add_packages(debian_packages(tool).iter().copied());
            } else {
                self.tools.insert(tool.name().to_owned(), self.versions_of(tool).into());
            }
            steps.extend(self.fit(tool, is_debians));
        }
        let languages_steps = std::mem::take(&mut self.setup);
        steps.iter().for_each(|step| self.add_setup(step));
        self.setup.extend(languages_steps);

        // Any dependency may turn out to need a compiler.
        self.add_packages(rewarm_debian::COMPILER);
        self.set_env([("PATH", &*format!("{ENVIRONMENT}/bin:{OWN_PREFIX}/bin:${{base:PATH}}"))]);
        self.machine.extend(user.map(|user| ("user".to_owned(), user.into())));
        self.base.insert("debian".to_owned(), suite.into());
        self.base.insert("packages".to_owned(), Vec::from_iter(self.packages.clone()).into());
    }

    /// The newer release, unless the older has more of what is pinned. Its Python has wheels for older lock files.
    fn suite(&self) -> &'static str {
        if self.needs_trixie {
            return "trixie";
        }
        let only_python = self.wanted.keys().all(|tool| *tool == Tool::Python);
        let preferred = if only_python { ["trixie", "bookworm"] } else { ["bookworm", "trixie"] };
        let count = |suite: &&str| self.wanted.keys().filter(|tool| self.is_in(suite, **tool)).count();
        // Of equals, this takes the last.
        preferred.into_iter().max_by_key(count).unwrap_or("trixie")
    }

    fn is_in(&self, suite: &str, tool: Tool) -> bool {
        let any = || "*".parse::<Versions>().expect("it is a range");
        let versions = self.wanted.get(&tool).cloned().flatten().map_or_else(any, |pin| pin.versions);
        !self.chosen.tools.contains_key(&tool) && debian_versions::has(suite, tool, &versions)
    }

    /// What to ask conda-forge for.
    fn versions_of(&self, tool: Tool) -> String {
        let pinned = self.wanted.get(&tool).and_then(Option::as_ref).map(|pin| &pin.versions);
        let Some(versions) = self.chosen.tools.get(&tool).or(pinned) else { return "*".to_owned() };
        let is_range = versions.to_string().contains(['<', '>', '|']);
        let series =
            series_by_preference(tool).iter().find(|series| versions.accepts(&format!("{series}.999")));
        series.filter(|_| is_range).map_or_else(|| versions.to_string(), |series| (*series).to_owned())
    }

    /// Sets what depends on where `tool` comes from, and returns a step for it if it needs one.
    fn fit(&mut self, tool: Tool, is_debians: bool) -> Option<String> {
        let prefix = if is_debians { "/usr".to_owned() } else { tool.prefix() };
        match tool {
            Tool::Node => {
                // node-gyp would fetch Node's headers from a site that package mirrors do not carry.
                self.set_env([("npm_package_config_node_gyp_nodedir", &*prefix)]);
                if !is_debians {
                    return None;
                }
                self.set_env([
                    ("npm_config_nodedir", &*prefix),
                    ("COREPACK_HOME", &format!("{OWN_PREFIX}/corepack")),
                    ("COREPACK_ENABLE_AUTO_PIN", "0"),
                    // `npm test` is to work in a project that pins another manager.
                    ("COREPACK_ENABLE_STRICT", "0"),
                    ("COREPACK_DEFAULT_TO_LATEST", "0"),
                ]);
                Some("sudo corepack enable --install-directory /usr/local/bin npm && corepack install --global npm@10".to_owned())
            }
            Tool::Java => {
                let home = if is_debians {
                    "/usr/lib/jvm/default-java".to_owned()
                } else {
                    format!("{prefix}/lib/jvm")
                };
                self.set_env([("JAVA_HOME", &*home)]);
                self.add_packages(["p11-kit"]);
                // Java keeps a list of authorities of its own, which lacks those that the host adds.
                let extract = "trust extract --overwrite --format=java-cacerts --filter=ca-anchors --purpose=server-auth";
                Some(format!("sudo {extract} \"$(readlink -f {home}/lib/security/cacerts)\""))
            }
            Tool::Php if !is_debians => Some(format!(
                r#"composer config --global platform.php "$({prefix}/bin/php -r 'echo PHP_VERSION;')""#
            )),
            _ => None,
        }
    }
}
