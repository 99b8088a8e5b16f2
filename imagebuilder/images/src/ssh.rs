//! An SSH server for any running machine: the image's own OpenSSH, or else conda-forge's, which the host brings in.

use std::collections::BTreeMap;
use std::time::Duration;

use rewarm_conda::{Tool as CondaTool, Versions};
use rewarm_guest::protocol::{Command, Tool};
use rewarm_machine::{Feed, blocking};
use rewarm_project::DEFAULT_PATH;

use crate::workspace::{run_reported, within_timeout};
use crate::{Error, Reporter, Result, Settings, Workspace};

const SCRIPT: &str = include_str!("ssh.sh");
const SCRIPT_PATH: &str = "/opt/rewarm-ssh/server";

/// Where the script puts `rsync` and `scp`, for an image that lacks them.
const ADDED_PROGRAMS: &str = "/opt/rewarm-ssh/bin";

/// Exits with one of the two statuses below, or with 0 once the script has set the guest up.
const LOOK: &str =
    "[ ! -s /opt/rewarm-ssh/sshd ] || exit 0; command -v sshd && command -v rsync && exit 2; exit 3";
const HAS_PROGRAMS: u8 = 2;
const LACKS_PROGRAMS: u8 = 3;

/// Keeps the script `$1` at `$2`, and has it set the guest up for the user `$3`.
const INSTALL: &str = r#"mkdir -p "${2%/*}" && printf %s "$1" >"$2" && exec sh "$2" set-up "$3""#;

/// How long a choice of conda-forge's packages is kept.
const MAX_PACKAGES_AGE: Duration = Duration::from_hours(7 * 24);

impl Workspace {
    /// Gets the guest ready for [`Self::ssh_server`], unless it is. No two calls for one machine may overlap.
    pub async fn set_up_ssh(&self, settings: &Settings, report: &Reporter) -> Result<()> {
        let set_up = async {
            let added = match self.machine.run(Command::new(["sh", "-c", LOOK]), None, |_, _| {}).await? {
                0 => return Ok(()),
                HAS_PROGRAMS => Ok(()),
                _ => self.add_openssh(settings, report).await,
            };
            let install = ["sh", "-c", INSTALL, "sh", SCRIPT, SCRIPT_PATH, self.user().unwrap_or("root")];
            match run_reported(&self.machine, "setting SSH up", Command::new(install), None, report).await {
                Err(Error::Step { status: LACKS_PROGRAMS, .. }) => added.and(Err(Error::NoSshServer)),
                Err(error) => Err(error),
                Ok(()) => {
                    _ = added.inspect_err(|error| report.note(format!("the VM has no rsync: {error}")));
                    Ok(())
                }
            }
        };
        within_timeout(&self.recipe, report, set_up).await
    }

    async fn add_openssh(&self, settings: &Settings, report: &Reporter) -> Result<()> {
        report.step("Adding OpenSSH and rsync to the VM");
        let channel = settings.channel.clone();
        let progress = report.clone();
        let fetch = move || {
            let say = |line: &str| progress.output(format!("{line}\n").as_bytes());
            let any: Versions = "*".parse().expect("it is a range");
            channel.environment(CondaTool::Ssh, &any, Some(MAX_PACKAGES_AGE), &say)
        };
        let failed = |cause| Error::Tool { tool: CondaTool::Ssh.name(), cause, pinned_in: None };
        let packages = blocking(fetch).await.map_err(failed)?;
        let layer: Feed = Box::new(move |output| Ok(packages.write_layer(output)?));
        run_reported(&self.machine, "adding OpenSSH", Command::new(Tool::Layer.argv()), Some(layer), report)
            .await
    }

    /// Serves one SSH connection on its standard input and output. What that runs gets the image's environment.
    pub fn ssh_server(&self) -> Command {
        let mut variables: BTreeMap<_, _> = self.command(["sh"]).env.into_iter().collect();
        let path = format!("{}:{ADDED_PROGRAMS}", variables.get("PATH").map_or(DEFAULT_PATH, String::as_str));
        variables.insert("PATH".to_owned(), path.clone());
        variables.insert("REWARM_PATH".to_owned(), path);
        // This is the quoting of sshd_config.
        let quoted = |(name, value): (String, String)| {
            format!("\"{}\"", format!("{name}={value}").replace('\\', "\\\\").replace('"', "\\\""))
        };
        let variables = variables.into_iter().map(quoted).collect::<Vec<_>>().join(" ");
        Command {
            env: vec![("REWARM_SSH_VARIABLES".to_owned(), variables)],
            ..Command::new(["sh", SCRIPT_PATH, "serve"])
        }
    }
}
