//! The client against a mock of GitHub. The tests of the API and of sessions use a real Gitea.

mod mock;
mod pulls;
mod reading;
mod tokens;

use rewarm_forge::{Account, Forge, Kind, Project};

use self::mock::{GitHub, USER_TOKEN};

struct Fixture {
    github: GitHub,
    forge: Forge,
    project: Project,
    account: Account,
}

fn start() -> Fixture {
    let github = GitHub::start();
    let forge = Forge::new(Kind::GitHub, &github.url, None).unwrap();
    let project = forge.project(&github.repository()).unwrap();
    let account = Account::new(forge.clone(), USER_TOKEN, mock::http());
    Fixture { github, forge, project, account }
}
