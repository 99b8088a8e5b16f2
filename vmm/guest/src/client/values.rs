//! Conversions between the protocol's values and the API's. They are apart so that each can change alone.

use rewarm_types::vm;

use crate::protocol::{CommandId, FileEntry, TerminalSize};

impl From<rewarm_types::CommandId> for CommandId {
    fn from(id: rewarm_types::CommandId) -> Self {
        Self(id.0)
    }
}

impl From<CommandId> for rewarm_types::CommandId {
    fn from(id: CommandId) -> Self {
        Self(id.0)
    }
}

impl From<vm::TerminalSize> for TerminalSize {
    fn from(size: vm::TerminalSize) -> Self {
        Self { rows: size.rows, columns: size.columns }
    }
}

impl From<FileEntry> for vm::FileEntry {
    fn from(entry: FileEntry) -> Self {
        let FileEntry { path, is_folder, size, mode, owner, group, modified_unix_ms, link } = entry;
        Self { path, is_folder, size, mode, owner, group, modified_unix_ms, link }
    }
}
