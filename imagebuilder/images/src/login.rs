//! The variables that a development container's user has in a terminal. Every command gets them, with no shell to start.

use std::collections::BTreeMap;
use std::time::Duration;

use rewarm_guest::protocol::Stream;
use rewarm_project::DEFAULT_PATH;

use crate::{Reporter, Result, Workspace};

/// Runs the user's shell with the options `$1`. Its profile may print anything, so the variables come after a mark.
const PROBE: &str = r#"shell=$(awk -F: -v id="$(id -u)" '$3 == id { print $7; exit }' /etc/passwd)
case $shell in */nologin | */false | '') shell=/bin/sh ;; esac
exec "$shell" "$1" "/bin/sh -c 'printf \"\\0variables\\0\"; cat /proc/\$\$/environ'""#;
const MARK: &[u8] = b"variables";

const PATIENCE: Duration = Duration::from_mins(2);
const MAX_OUTPUT_BYTES: usize = 1 << 20;

/// These describe that one shell.
const LEFT_OUT: [&str; 8] = ["HOME", "LOGNAME", "OLDPWD", "PS1", "PWD", "SHLVL", "USER", "_"];

impl Workspace {
    /// Takes on the variables of the user's shell, if the recipe is for a development container.
    pub(crate) async fn probe_login(&mut self, report: &Reporter) -> Result<()> {
        let probe =
            self.recipe.devcontainer.as_ref().map(|section| section.user_env_probe.unwrap_or_default());
        let Some(options) = probe.and_then(|probe| probe.shell_options()) else { return Ok(()) };
        self.plan.base.login.clear();
        let command = self.command(["sh", "-c", PROBE, "sh", options]);
        let given: BTreeMap<_, _> = command.env.iter().cloned().collect();
        let mut output = Vec::new();
        let keep = |stream, bytes: &[u8]| {
            if stream == Stream::Stdout && output.len() < MAX_OUTPUT_BYTES {
                output.extend_from_slice(bytes);
            }
        };
        tokio::time::timeout(PATIENCE, self.machine.run(command, None, keep)).await.ok().transpose()?;

        let mut fields = output.split(|byte| *byte == 0).skip_while(|field| *field != MARK).peekable();
        if fields.peek().is_none() {
            report.note(
                "the user's shell did not print its variables, so commands run without those of its profile",
            );
        }
        for (name, value) in fields.filter_map(|field| str::from_utf8(field).ok()?.split_once('=')) {
            if name == "PATH" {
                let path = merged_path(given.get(name).map_or(DEFAULT_PATH, String::as_str), value);
                self.plan.base.login.insert(name.to_owned(), path);
            } else if !LEFT_OUT.contains(&name)
                && !self.recipe.env.contains_key(name)
                && given.get(name).is_none_or(|given| given != value)
            {
                self.plan.base.login.insert(name.to_owned(), value.to_owned());
            }
        }
        Ok(())
    }
}

/// Debian's profile replaces the `PATH`, which would lose the image's folders. So the shell's own are added to it: in
/// front if the shell has them before any of the image's.
fn merged_path(given: &str, of_shell: &str) -> String {
    let given: Vec<_> = given.split(':').collect();
    let of_shell: Vec<_> = of_shell.split(':').collect();
    let first_common = of_shell.iter().position(|folder| given.contains(folder)).unwrap_or(of_shell.len());
    let (before, after) = of_shell.split_at(first_common);
    let after = after.iter().filter(|folder| !given.contains(folder));
    before.iter().chain(&given).chain(after).copied().collect::<Vec<_>>().join(":")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_adds_to_the_images_path_and_takes_nothing_from_it() {
        assert_eq!(
            merged_path("/opt/go:/bin:/sbin", "/home/me/bin:/bin:/games"),
            "/home/me/bin:/opt/go:/bin:/sbin:/games"
        );
    }
}
