//! The checks of a host, in order, and the advice that follows from them.

use std::path::Path;

use anyhow::{Result, bail};
use rewarm_api::{Code, Failure, ModelName};
use rewarm_daemon::MachineSettings;
use rewarm_vmm::Engine;

use super::{Diagnosis, host, trial};
use crate::daemon::Connection;
use crate::output::Printer;

/// With a `model`, that is tried too: the one that is named, or else the default one.
pub(crate) fn examine_host(
    connection: &Connection,
    printer: Printer,
    with_vm: bool,
    model: Option<Option<ModelName>>,
) -> Result<u8> {
    let host = nix::sys::utsname::uname()?;
    let system = host.sysname().display();
    let machine = host.machine().display();
    if host.sysname() != "Linux" || host.machine() != "x86_64" {
        bail!(Failure::new(
            Code::BadRequest,
            format!("rewarm runs on x86-64 Linux only, and this host is {machine} {system}")
        ));
    }
    let kernel_release = host.release().to_string_lossy();

    let mut diagnosis = Diagnosis::default();
    diagnosis.describe_host(&kernel_release);
    let (settings, settings_check) =
        match rewarm_daemon::check_config(&connection.data_dir, &connection.context) {
            Ok(settings) => (settings, Ok("valid".to_owned())),
            Err(failure) => (MachineSettings::by_default(&connection.context), Err(failure.message)),
        };
    let platform = diagnosis.check_engine(connection.context.engine, &settings);
    diagnosis.check_landlock(settings.allow_no_landlock);
    diagnosis.check_tools();
    diagnosis.record("data directory", host::writable(&connection.data_dir));
    diagnosis.record("downloads", host::writable(&settings.archive.cache_dir));
    diagnosis.record("settings", settings_check);
    let problems = tokio::runtime::Runtime::new()?.block_on(rewarm_daemon::check_data(&connection.data_dir));
    if problems.is_empty() {
        diagnosis.record("records", Ok("readable".to_owned()));
    }
    problems.into_iter().for_each(|problem| diagnosis.record("records", Err(problem)));
    if rewarm_vmm::is_disk_full(&connection.data_dir) {
        diagnosis.record("space", Err("the data directory's disk is full".to_owned()));
    }
    if diagnosis.engine == Some(Engine::Kvm) {
        diagnosis.check_speed(&kernel_release, settings.limits.nested)?;
    }
    if let Some(platform) = platform.filter(|_| with_vm && diagnosis.all_hold()) {
        trial::run(&mut diagnosis, &connection.data_dir, platform, settings)?;
    }
    if let Some(named) = model {
        diagnosis.check_model(connection, named)?;
    }

    if !diagnosis.missing_packages.is_empty() {
        diagnosis.install =
            Some(install_line(&diagnosis.missing_packages, Path::new("/etc/fedora-release").exists()));
    }
    let advice = advice(&diagnosis, with_vm);
    diagnosis.print(printer, &advice)
}

fn install_line(packages: &[&str], fedora: bool) -> String {
    let packages = packages.join(" ");
    if fedora {
        format!("sudo dnf install {packages}")
    } else {
        format!("sudo apt-get install --no-install-recommends {packages}")
    }
}

fn advice(diagnosis: &Diagnosis, with_vm: bool) -> String {
    let advice = match (&diagnosis.install, diagnosis.all_hold(), with_vm) {
        (Some(line), ..) => &format!("Install what is missing:\n  {line}"),
        (None, true, false) => {
            "Ready. `rewarm doctor --vm` proves it with a guest. Then try: rewarm test ./some-repo"
        }
        (None, true, true) => "This host runs VMs. With any bug that you report, paste the lines above.",
        (None, false, false) => "Mend what failed above, then run `rewarm doctor` again.",
        (None, false, true) => "Mend what failed above, or paste all of these lines into a bug report.",
    };
    advice.to_owned()
}
