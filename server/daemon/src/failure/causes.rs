//! Which error gets which code.

use rewarm_records::versioned;

use super::{Code, Failure};

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        rewarm_leases::Error::from(error).into()
    }
}

/// For calls that no client waits for, where only what may pass is worth another try.
impl From<rewarm_forge::Error> for Failure {
    fn from(error: rewarm_forge::Error) -> Self {
        use rewarm_forge::Error;
        let code = match error {
            Error::BadUrl(_) => Code::BadConfig,
            _ if error.may_pass() => Code::ForgeFailed,
            _ => Code::Forbidden,
        };
        Self::new(code, error)
    }
}

fn store_code(error: &rewarm_blockstore::Error) -> Code {
    use rewarm_blockstore::Error;
    match error {
        _ if error.is_full() => Code::NoSpace,
        Error::NewerVersion { .. } => Code::NewerFormat,
        Error::Damaged { .. } | Error::WrongFormat { .. } | Error::Unmarkable { .. } => Code::Damaged,
        Error::UnknownManifest { .. } | Error::NotIndexed { .. } => Code::Damaged,
        Error::Index { .. } => Code::IndexDamaged,
        Error::Input { .. } | Error::TooLarge { .. } => Code::BadFile,
        Error::InvalidId { .. } => Code::BadRequest,
        Error::Remote { .. } => Code::RemoteFailed,
        Error::RemoteConflict { .. } => Code::NameTaken,
        _ => Code::Internal,
    }
}

fn fleet_code(error: &rewarm_fleet::Error) -> Code {
    use rewarm_fleet::Error;
    match error {
        _ if error.is_outage() => Code::DatabaseFailed,
        Error::Store(error) => store_code(error),
        Error::Elsewhere { .. } | Error::Leaving(_) => Code::Moving,
        Error::Moved(_) | Error::Forgotten => Code::Interrupted,
        Error::Uncharted => Code::Damaged,
        Error::Newer => Code::NewerFormat,
        Error::Mismatch(_) => Code::BadConfig,
        _ => Code::Internal,
    }
}

fn record_code(error: &versioned::Error) -> Code {
    if matches!(error, versioned::Error::Newer(_)) { Code::NewerFormat } else { Code::Damaged }
}

fn catalog_code(error: &rewarm_records::Error) -> Code {
    use rewarm_records::Error;
    match error {
        Error::BadName(_) => Code::BadRequest,
        Error::UnknownImage(_) | Error::NotAnImage(_) => Code::UnknownImage,
        Error::UnknownDisk(_) | Error::NotADisk(_) => Code::UnknownDisk,
        Error::UnknownSnapshot(_) => Code::UnknownSnapshot,
        Error::Record { cause, .. } => record_code(cause),
        Error::Store(error) => store_code(error),
        Error::Fleet(error) => fleet_code(error),
        Error::File { .. } => Code::Internal,
    }
}

fn storage_code(error: &rewarm_storage::Error) -> Code {
    use rewarm_storage::Error;
    match error {
        Error::Store(error) | Error::File(rewarm_diskfile::Error::Store(error)) => store_code(error),
        Error::Catalog(error) => catalog_code(error),
        Error::Host(error) => machine_code(error),
        Error::File(rewarm_diskfile::Error::WrongBase { .. }) => Code::WrongBase,
        Error::File(rewarm_diskfile::Error::NewerVersion { .. }) => Code::NewerFormat,
        Error::File(_) => Code::BadFile,
        Error::Exists(_) | Error::Taken { .. } | Error::TakenAtRemote { .. } => Code::NameTaken,
        Error::NotAtRemote(_) => Code::UnknownDisk,
        Error::RemoteRecord { cause, .. } => record_code(cause),
        Error::Unmarkable { .. } => Code::Damaged,
        Error::BadSlot(_) => Code::BadRequest,
    }
}

fn machine_code(error: &rewarm_machine::Error) -> Code {
    use rewarm_machine::Error;
    match error {
        Error::Vm(rewarm_vmm::Error::Kvm(_) | rewarm_vmm::Error::QemuMissing) => Code::EngineUnavailable,
        Error::Vm(rewarm_vmm::Error::Baseline { .. }) | Error::NoLandlock => Code::BadConfig,
        Error::Vm(rewarm_vmm::Error::Stopped(_)) | Error::Guest(_) | Error::Silent { .. } => Code::VmFailed,
        Error::NotReady => Code::VmFailed,
        Error::DiskFull(_) => Code::NoSpace,
        Error::Paused => Code::Paused,
        Error::Incompatible(_) => Code::Incompatible,
        Error::Feed(_) => Code::BadRepository,
        Error::Store(error) => store_code(error),
        Error::Fleet(error) => fleet_code(error),
        Error::Vm(_) | Error::File { .. } => Code::Internal,
    }
}

fn image_code(error: &rewarm_images::Error) -> Code {
    use rewarm_images::Error;
    match error {
        Error::Machine(error) => machine_code(error),
        Error::Debian(_) | Error::Base { .. } => Code::BaseUnavailable,
        Error::Recipe(_) | Error::Project(rewarm_project::Error::Recipe(_)) | Error::DiskTooSmall { .. } => {
            Code::BadRecipe
        }
        Error::Unapproved(_) | Error::TooLarge { .. } => Code::Forbidden,
        Error::Project(_) | Error::Moved => Code::BadRepository,
        Error::Catalog(error) => catalog_code(error),
        Error::NoLog(_) | Error::NothingEarlier(_) => Code::UnknownImage,
        Error::NotScheduled(_) => Code::NotFound,
        Error::Setting(_) => Code::BadConfig,
        Error::NoRoom { .. } => Code::NoSpace,
        Error::Kept(kept) => image_code(&kept.cause),
        Error::NameTaken { .. } => Code::NameTaken,
        Error::Step { .. }
        | Error::Service { .. }
        | Error::Timeout { .. }
        | Error::Trial(_)
        | Error::Leak { .. } => Code::BuildFailed,
        Error::Store(error) => store_code(error),
    }
}

fn runtime_code(error: &rewarm_leases::Error) -> Code {
    use rewarm_leases::Error;
    match error {
        Error::Image(error) => image_code(error),
        Error::Unknown(_) => Code::UnknownVm,
        Error::Stopped(_) => Code::VmFailed,
        Error::Lost(_) => Code::WrongState,
        Error::Stranded(..) => Code::Incompatible,
        Error::NotLeased(_) | Error::OtherImage(..) | Error::TtlTooLong | Error::ForkCount => {
            Code::BadRequest
        }
        Error::Full { .. } => Code::HostFull,
        Error::NewerDatabase(_) => Code::NewerFormat,
        Error::DamagedDatabase(_) => Code::Damaged,
        Error::Silent(_) => Code::Busy,
        Error::Database(_) if error.is_database_full() => Code::NoSpace,
        Error::Database(_) if error.is_outage() => Code::DatabaseFailed,
        Error::Database(_) => Code::Internal,
    }
}

fn session_code(error: &rewarm_sessions::Error) -> Code {
    use rewarm_sessions::Error;
    match error {
        Error::Runtime(error) => runtime_code(error),
        Error::Model(_) | Error::NoModel | Error::NoPrices(_) => Code::BadModel,
        Error::Forge(_) | Error::SignIn { .. } | Error::NoAccess { .. } => Code::ForgeFailed,
        Error::Setting(_) => Code::BadConfig,
        Error::Unknown(_) => Code::UnknownSession,
        Error::UnknownProposal(_) | Error::Missing(_) => Code::NotFound,
        Error::Closed(_) | Error::Working(_) => Code::WrongState,
        Error::Invalid(_) => Code::BadRequest,
        Error::Guest { .. } | Error::Unresponsive | Error::Unprepared(_) => Code::VmFailed,
        Error::Record(_) | Error::DamagedLog { .. } => Code::Damaged,
        Error::HeldUp(_) => Code::Busy,
        Error::Tls(_) => Code::Internal,
    }
}

macro_rules! coded {
    ($($error:ty => $code:ident),*) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                Self::new($code(&error), error)
            }
        }
    )*};
}

coded!(
    rewarm_leases::Error => runtime_code,
    rewarm_sessions::Error => session_code,
    rewarm_blockstore::Error => store_code,
    rewarm_records::Error => catalog_code,
    rewarm_fleet::Error => fleet_code,
    rewarm_images::Error => image_code,
    rewarm_machine::Error => machine_code,
    rewarm_storage::Error => storage_code
);
