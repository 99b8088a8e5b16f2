//! Which error gets which code.

use rewarm_api::Code;
use rewarm_records::versioned;

use crate::Error;

/// For calls that no client waits for, where only what may pass is worth another try.
impl From<rewarm_forge::Error> for Error {
    fn from(error: rewarm_forge::Error) -> Self {
        use rewarm_forge::Error as Cause;
        let code = match error {
            Cause::BadUrl(_) | Cause::BadKey { .. } | Cause::UnknownApp { .. } => Code::BadConfig,
            _ if error.may_pass() => Code::ForgeFailed,
            _ => Code::Forbidden,
        };
        Self::new(code, error)
    }
}

fn store_code(error: &rewarm_blockstore::Error) -> Code {
    use rewarm_blockstore::Error as Cause;
    match error {
        _ if error.is_full() => Code::NoSpace,
        Cause::NewerVersion { .. } => Code::NewerFormat,
        Cause::Damaged { .. } | Cause::WrongFormat { .. } | Cause::Unmarkable { .. } => Code::Damaged,
        Cause::UnknownManifest { .. } | Cause::NotIndexed { .. } => Code::Damaged,
        Cause::Index { .. } => Code::IndexDamaged,
        Cause::Input { .. } | Cause::TooLarge { .. } => Code::BadFile,
        Cause::InvalidId { .. } => Code::BadRequest,
        Cause::Remote { .. } | Cause::RemoteCollected { .. } => Code::RemoteFailed,
        Cause::RemoteConflict { .. } => Code::NameTaken,
        _ => Code::Internal,
    }
}

fn fleet_code(error: &rewarm_fleet::Error) -> Code {
    use rewarm_fleet::Error as Cause;
    match error {
        Cause::Records(error) => records_code(error),
        Cause::Store(error) => store_code(error),
        Cause::Elsewhere { .. } | Cause::Leaving(_) => Code::Moving,
        Cause::Forgotten => Code::Interrupted,
        Cause::NotInBucket => Code::Damaged,
        Cause::Mismatch(_) => Code::BadConfig,
        Cause::File { .. } => Code::Internal,
    }
}

fn record_code(error: &versioned::Error) -> Code {
    if matches!(error, versioned::Error::Newer(_)) { Code::NewerFormat } else { Code::Damaged }
}

fn records_code(error: &rewarm_records::Error) -> Code {
    use rewarm_records::Error as Cause;
    match error {
        Cause::BadName(_) => Code::BadRequest,
        Cause::UnknownImage(_) | Cause::NotAnImage(_) => Code::UnknownImage,
        Cause::UnknownDisk(_) | Cause::NotADisk(_) => Code::UnknownDisk,
        Cause::UnknownSnapshot(_) => Code::UnknownSnapshot,
        Cause::Record { cause, .. } => record_code(cause),
        Cause::Row(_) | Cause::DamagedDatabase(_) => Code::Damaged,
        Cause::NewerDatabase => Code::NewerFormat,
        Cause::Moved(_) => Code::Interrupted,
        Cause::EarlierHosts(_) | Cause::MemoryChanged(_) => Code::WrongState,
        Cause::BadUrl => Code::BadConfig,
        _ if error.is_full() => Code::NoSpace,
        _ if error.is_outage() => Code::DatabaseFailed,
        Cause::Database(_) | Cause::Outage { .. } | Cause::File { .. } => Code::Internal,
    }
}

fn storage_code(error: &rewarm_storage::Error) -> Code {
    use rewarm_storage::Error as Cause;
    match error {
        Cause::Store(error) | Cause::File(rewarm_diskfile::Error::Store(error)) => store_code(error),
        Cause::Records(error) => records_code(error),
        Cause::Fleet(error) => fleet_code(error),
        Cause::Host(error) => machine_code(error),
        Cause::File(rewarm_diskfile::Error::WrongBase { .. }) => Code::WrongBase,
        Cause::File(rewarm_diskfile::Error::NewerVersion { .. }) => Code::NewerFormat,
        Cause::File(_) => Code::BadFile,
        Cause::Exists(_) | Cause::Taken { .. } | Cause::TakenAtRemote { .. } => Code::NameTaken,
        Cause::NotAtRemote(_) => Code::UnknownDisk,
        Cause::RemoteRecord { cause, .. } => record_code(cause),
        Cause::Backup(_) => Code::BadRequest,
        Cause::Unmarkable { .. } => Code::Damaged,
    }
}

fn machine_code(error: &rewarm_machine::Error) -> Code {
    use rewarm_machine::Error as Cause;
    match error {
        Cause::Vm(rewarm_vmm::Error::Kvm(_) | rewarm_vmm::Error::QemuMissing) => Code::EngineUnavailable,
        Cause::Vm(rewarm_vmm::Error::Baseline { .. }) | Cause::NoLandlock => Code::BadConfig,
        Cause::Guest(rewarm_guest::Error::TooLarge) => Code::TooLarge,
        Cause::Vm(rewarm_vmm::Error::Stopped(_)) | Cause::Guest(_) | Cause::Silent { .. } => Code::VmFailed,
        Cause::NotReady => Code::VmFailed,
        Cause::DiskFull(_) => Code::NoSpace,
        Cause::Paused => Code::Paused,
        Cause::Incompatible(_) => Code::Incompatible,
        Cause::Feed(_) => Code::BadRepository,
        Cause::Store(error) => store_code(error),
        Cause::Vm(_) | Cause::File { .. } => Code::Internal,
    }
}

fn image_code(error: &rewarm_images::Error) -> Code {
    use rewarm_images::Error as Cause;
    match error {
        Cause::Machine(error) => machine_code(error),
        Cause::Debian(_) | Cause::Tool { .. } | Cause::Base { .. } => Code::BaseUnavailable,
        Cause::Recipe(_) | Cause::Project(rewarm_project::Error::Recipe(_)) | Cause::DiskTooSmall { .. } => {
            Code::BadRecipe
        }
        Cause::Unapproved(_) | Cause::TooLarge { .. } => Code::Forbidden,
        Cause::Project(rewarm_project::Error::UploadTooLarge(_)) => Code::TooLarge,
        Cause::Project(rewarm_project::Error::BadUpload(_)) => Code::BadRequest,
        Cause::NoSshServer => Code::BadRecipe,
        Cause::Project(_) | Cause::Moved => Code::BadRepository,
        Cause::Records(error) => records_code(error),
        Cause::Fleet(error) => fleet_code(error),
        Cause::NoLog(_) | Cause::NothingEarlier(_) => Code::UnknownImage,
        Cause::NotScheduled(_) => Code::NotFound,
        Cause::Building(_) | Cause::NotBuilding(_) => Code::WrongState,
        Cause::Cancelled | Cause::Interrupted => Code::BuildFailed,
        Cause::Setting(_) => Code::BadConfig,
        Cause::NoRoom { .. } => Code::NoSpace,
        Cause::Kept(kept) => image_code(&kept.cause),
        Cause::Build { cause, .. } => image_code(cause),
        Cause::NameTaken { .. } => Code::NameTaken,
        Cause::Step { .. }
        | Cause::Service { .. }
        | Cause::Timeout { .. }
        | Cause::Trial(_)
        | Cause::Leak { .. } => Code::BuildFailed,
        Cause::Store(error) => store_code(error),
    }
}

fn runtime_code(error: &rewarm_leases::Error) -> Code {
    use rewarm_leases::Error as Cause;
    match error {
        Cause::Image(error) => image_code(error),
        Cause::Unknown(_) => Code::UnknownVm,
        Cause::Stopped(_) => Code::VmFailed,
        Cause::Lost(_) => Code::WrongState,
        Cause::Stranded(..) => Code::Incompatible,
        Cause::NotLeased(_) | Cause::OtherImage(..) | Cause::TtlTooLong | Cause::ForkCount => {
            Code::BadRequest
        }
        Cause::Full { .. } => Code::HostFull,

        Cause::Silent(_) => Code::Busy,
    }
}

fn session_code(error: &rewarm_sessions::Error) -> Code {
    use rewarm_sessions::Error as Cause;
    match error {
        Cause::Runtime(error) => runtime_code(error),
        Cause::Model(_) | Cause::NoModel | Cause::NoPrices(_) | Cause::NoSummary => Code::BadModel,
        Cause::Forge(_) | Cause::SignIn { .. } | Cause::NoAccess { .. } => Code::ForgeFailed,
        Cause::Setting(_) => Code::BadConfig,
        Cause::Unknown(_) => Code::UnknownSession,
        Cause::Missing(_) => Code::NotFound,
        Cause::Closed(_) | Cause::Working(_) | Cause::NotQueued { .. } | Cause::NothingToRetry(_) => {
            Code::WrongState
        }
        Cause::NotTheirs => Code::Forbidden,
        Cause::Invalid(_) => Code::BadRequest,
        Cause::Guest { .. } | Cause::Unresponsive | Cause::Unprepared(_) => Code::VmFailed,
        Cause::Record(_) | Cause::DamagedLog { .. } => Code::Damaged,
        Cause::HeldUp(_) => Code::Busy,
        Cause::Tls(_) => Code::Internal,
    }
}

fn bad_request<E>(_: &E) -> Code {
    Code::BadRequest
}

macro_rules! coded {
    ($($error:ty => $code:ident),*) => {$(
        impl From<$error> for Error {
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
    rewarm_records::Error => records_code,
    rewarm_fleet::Error => fleet_code,
    rewarm_images::Error => image_code,
    rewarm_machine::Error => machine_code,
    rewarm_storage::Error => storage_code,
    rewarm_types::BadName => bad_request,
    rewarm_types::BadUser => bad_request
);
