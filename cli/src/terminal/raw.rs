//! The user's own terminal: its size, and raw mode while a guest's terminal stands in for it.

use std::io;

use nix::errno::Errno;
use nix::libc;
use rewarm_api::TerminalSize;

nix::ioctl_read_bad!(get_size, libc::TIOCGWINSZ, libc::winsize);

/// `None` without a terminal that knows its size.
pub(crate) fn size() -> Option<TerminalSize> {
    [libc::STDIN_FILENO, libc::STDOUT_FILENO].into_iter().find_map(|descriptor| {
        let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: the request writes one `winsize`.
        unsafe { get_size(descriptor, &mut size) }.ok()?;
        (size.ws_row > 0 && size.ws_col > 0)
            .then_some(TerminalSize { rows: size.ws_row, columns: size.ws_col })
    })
}

/// The terminal is in another mode until this is dropped.
pub(crate) struct Mode {
    original: libc::termios,
}

/// Keeps what is typed off the screen, but for the end of the line.
pub(crate) fn hide_typing() -> io::Result<Option<Mode>> {
    Mode::enter(|settings| settings.c_lflag = settings.c_lflag & !libc::ECHO | libc::ECHONL)
}

impl Mode {
    /// Every key is passed on as it is.
    pub(super) fn raw() -> io::Result<Option<Self>> {
        // SAFETY: the call changes one `termios`.
        Self::enter(|settings| unsafe { libc::cfmakeraw(settings) })
    }

    /// `None` if standard input is no terminal.
    fn enter(change: impl FnOnce(&mut libc::termios)) -> io::Result<Option<Self>> {
        // SAFETY: `termios` is integers, all valid as zeros, and each call takes one.
        unsafe {
            let mut original = std::mem::zeroed();
            if libc::tcgetattr(libc::STDIN_FILENO, &mut original) != 0 {
                return Ok(None);
            }
            let mut changed = original;
            change(&mut changed);
            Errno::result(libc::tcsetattr(libc::STDIN_FILENO, libc::TCSANOW, &changed))?;
            Ok(Some(Self { original }))
        }
    }
}

impl Drop for Mode {
    fn drop(&mut self) {
        // SAFETY: the call reads one `termios`.
        unsafe { libc::tcsetattr(libc::STDIN_FILENO, libc::TCSANOW, &self.original) };
    }
}
