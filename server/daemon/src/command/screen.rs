//! A terminal that is emulated here, so that a page gets styled text and never a guest's escape sequences.

use std::num::NonZero;
use std::time::Duration;

use axum::extract::ws::Message;
use rewarm_api::{Control, Event, Outcome, Screen, StyledText, TerminalSize};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use vt100::{Color, Parser};

use crate::Result;
use crate::http::stream::{Peer, Sender};

const FRAME: Duration = Duration::from_millis(25);
const MAX_SCROLLED_ROWS: usize = 1000;

/// The sixteen named colours, for a dark ground.
const PALETTE: [u32; 16] = [
    0x2a2623, 0xf07171, 0x6bd695, 0xf3c25b, 0x7aa9f7, 0xc0a3fb, 0x62cfd6, 0xd9d4cf, 0x7d756e, 0xfb9c9c,
    0x9ae8b8, 0xf8d98e, 0xa3c4fa, 0xd6c3fc, 0x97e3e8, 0xffffff,
];

/// Runs `command` in a terminal of `size`, and sends the client what that shows.
pub(crate) async fn show<Work: Future<Output = Result<Outcome>>>(
    size: TerminalSize,
    mut peer: Peer,
    command: impl FnOnce(TerminalSize, Peer) -> Work,
) -> Result<Outcome> {
    let (sender, mut messages) = Sender::new();
    let (resizes, controls) = mpsc::channel(16);
    let client = std::mem::replace(&mut peer.sender, sender);
    let mut controls = std::mem::replace(&mut peer.controls, controls);
    let (size, rows, columns) = bounded(size);
    let emulate = async {
        let mut terminal = Parser::new(rows, columns, MAX_SCROLLED_ROWS);
        let mut is_changed = false;
        let mut next = Instant::now();
        loop {
            tokio::select! {
                message = messages.recv() => match message {
                    Some(Message::Binary(bytes)) => {
                        terminal.process(&bytes[1..]);
                        is_changed = true;
                    }
                    Some(other) => client.send(other).await,
                    None => break,
                },
                Some(Control::Resize(size)) = controls.recv() => {
                    let (size, rows, columns) = bounded(size);
                    terminal.set_size(rows, columns);
                    is_changed = true;
                    _ = resizes.try_send(Control::Resize(size));
                }
                () = sleep_until(next), if is_changed => {
                    client.event(Event::Screen(take(terminal.screen_mut()))).await;
                    (is_changed, next) = (false, Instant::now() + FRAME);
                }
            }
        }
        client.event(Event::Screen(take(terminal.screen_mut()))).await;
    };
    tokio::join!(command(size, peer), emulate).0
}

fn bounded(TerminalSize { rows, columns }: TerminalSize) -> (TerminalSize, NonZero<u16>, NonZero<u16>) {
    let [rows, columns] =
        [rows.clamp(2, 200), columns.clamp(10, 500)].map(|count| NonZero::new(count).expect("it is clamped"));
    (TerminalSize { rows: rows.get(), columns: columns.get() }, rows, columns)
}

fn take(screen: &mut vt100::Screen) -> Screen {
    let mut scrolled = Vec::new();
    for back in (1..=screen.scrollback_len()).rev() {
        screen.set_scrollback(back);
        scrolled.push(row(screen, 0, None));
    }
    screen.set_scrollback(0);
    screen.clear_scrollback();
    let cursor = Some(screen.cursor_position()).filter(|_| !screen.hide_cursor());
    Screen {
        scrolled,
        rows: (0..screen.size().0.get()).map(|index| row(screen, index, cursor)).collect(),
        application_cursor: screen.application_cursor(),
        bracketed_paste: screen.bracketed_paste(),
    }
}

fn row(screen: &vt100::Screen, index: u16, cursor: Option<(u16, u16)>) -> Vec<StyledText> {
    let mut runs: Vec<(StyledText, String)> = Vec::new();
    let cells = (0..screen.size().1.get()).filter_map(|column| Some((column, screen.cell(index, column)?)));
    for (column, cell) in cells.filter(|(_, cell)| !cell.is_wide_continuation()) {
        let style = StyledText {
            text: String::new(),
            color: css(cell.fgcolor()),
            background: css(cell.bgcolor()),
            bold: cell.bold(),
            italic: cell.italic(),
            underline: cell.underline(),
            inverse: cell.inverse(),
            cursor: cursor == Some((index, column)),
        };
        let text = if cell.has_contents() { cell.contents() } else { " " };
        match runs.last_mut() {
            Some((last, run)) if *last == style => *run += text,
            _ => runs.push((style, text.to_owned())),
        }
    }
    if let Some((_, run)) = runs.last_mut().filter(|(style, _)| *style == StyledText::default()) {
        run.truncate(run.trim_end().len());
    }
    runs.into_iter().map(|(style, text)| StyledText { text, ..style }).collect()
}

fn css(color: Color) -> Option<String> {
    let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
    let [red, green, blue] = match color {
        Color::Default => return None,
        Color::Rgb(red, green, blue) => [red, green, blue],
        Color::Idx(index @ ..16) => return Some(format!("#{:06x}", PALETTE[usize::from(index)])),
        Color::Idx(index @ 16..232) => [36, 6, 1].map(|place| level((index - 16) / place % 6)),
        Color::Idx(index) => [8 + 10 * (index - 232); 3],
    };
    Some(format!("#{red:02x}{green:02x}{blue:02x}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_that_scrolls_away_is_sent_once_with_its_colours() {
        let (_, rows, columns) = bounded(TerminalSize { rows: 0, columns: 0 });
        let mut terminal = Parser::new(rows, columns, MAX_SCROLLED_ROWS);
        terminal.process(b"one\r\n\x1b[38;5;196mtwo\x1b[m\r\n\x1b]0;title\x073\r\n4\r\n5");
        let Screen { scrolled, rows, .. } = take(terminal.screen_mut());
        let texts: Vec<_> = scrolled.iter().chain(&rows).map(|row| &*row[0].text).collect();
        assert_eq!(texts, ["one", "two", "3", "4", "5"]);
        assert_eq!(scrolled[1][0].color.as_deref(), Some("#ff0000"));
        assert!(rows[1][1].cursor && take(terminal.screen_mut()).scrolled.is_empty());
    }
}
