//! A development container that is one service of a Compose project.
//!
//! That service is the VM. The servers beside it run in the VM as ready-made services, under their own host names.

use toml::Table;

use super::file::project_path;
use super::keys::{Keys, folder_of, within_project};
use crate::detect::compose::{Project, Service};
use crate::detect::servers::Server;
use crate::detect::{Draft, Edition, Folder};
use crate::error::Result;

/// Adds the base and the servers. Returns where the service mounts the project, if it does.
pub(super) fn add(
    keys: &mut Keys,
    root: &mut Folder,
    draft: &mut Draft,
    section: &mut Table,
) -> Result<Option<String>> {
    let mut files = Vec::new();
    for name in keys.texts("dockerComposeFile") {
        let file = project_path(keys, &name)?;
        root.bytes(&file, Edition::Committed)?
            .ok_or_else(|| keys.refuse(format!("its Compose file {file} is not committed")))?;
        files.push(file);
    }
    let mut project = Project::read(root, &files)?;
    let name =
        keys.text(&["service"])?.ok_or_else(|| keys.refuse("`dockerComposeFile` needs a `service`"))?;
    let index = project.services.iter().position(|service| service.container.name == name);
    let index = index.ok_or_else(|| keys.refuse(format!("its Compose file has no service {name:?}")))?;
    let own = project.services.remove(index);
    // Paths in all the files are relative to the first.
    let folder = folder_of(&files[0]);

    add_base(&project, &own, folder, draft).ok_or_else(|| {
        keys.refuse(format!("the service {name:?} has no image, or is built outside the project"))
    })?;
    draft.env.extend(own.container.env.clone());
    section.extend(own.user.clone().map(|user| ("container_user".to_owned(), user.into())));

    let wanted = keys.texts("runServices");
    for Service { mut container, is_optional, .. } in project.services {
        let is_wanted = if wanted.is_empty() { !is_optional } else { wanted.contains(&container.name) };
        if !is_wanted && !own.depends_on.contains(&container.name) {
            continue;
        }
        // Other containers reach it on its own port.
        container.ports.clear();
        if !Server::like(&container, &files[0]).is_some_and(|server| draft.add_server(server)) {
            let name = container.name.escape_debug();
            draft.warnings.push(format!(
                "the service {name} of {} does not run; add it under [services] in rewarm.toml",
                files[0]
            ));
        }
    }
    Ok(own.volumes.iter().find_map(|volume| mount_of_project(volume, folder, &keys.checkout)))
}

fn add_base(project: &Project, service: &Service, folder: &str, draft: &mut Draft) -> Option<()> {
    let mut set = |key: &str, value: toml::Value| _ = draft.base.insert(key.to_owned(), value);
    let build = &service.build;
    if build.is_null() {
        let image = Some(service.container.image.clone()).filter(|image| !image.is_empty())?;
        set("oci", image.into());
        return Some(());
    }
    let context = project.text(build).or_else(|| project.text(&build["context"])).unwrap_or_default();
    let context = within_project(folder, &context)?;
    let dockerfile = project.text(&build["dockerfile"]).unwrap_or_else(|| "Dockerfile".to_owned());
    set("dockerfile", within_project(&context, &dockerfile)?.into());
    set("context", context.into());
    project.text(&build["target"]).into_iter().for_each(|target| set("target", target.into()));
    let args = project.variables_in(&build["args"]);
    if !args.is_empty() {
        set("args", args.into());
    }
    Some(())
}

/// Where `volume` puts the project, which it may do by mounting the folder above it.
fn mount_of_project(volume: &str, folder: &str, default_checkout: &str) -> Option<String> {
    let mut parts = volume.split(':');
    let source = parts.next().filter(|source| source.starts_with('.'))?;
    let target = parts.next()?.trim_end_matches('/');
    let name = default_checkout.rsplit('/').next()?;
    match &*within_project(&format!("{name}/{folder}"), source)? {
        "." => Some(format!("{target}/{name}")),
        path => (path == name).then(|| target.to_owned()),
    }
}
