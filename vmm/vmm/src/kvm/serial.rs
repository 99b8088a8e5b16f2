//! The 16550 UART behind the console log. It has no input.

use serde::{Deserialize, Serialize};
use vm_superio::SerialState;
use vm_superio::serial::NoEvents;

use super::interrupt::Interrupt;
use crate::console_log::ConsoleLog;
use crate::error::{Error, Result};

pub(super) type Serial = vm_superio::Serial<Interrupt, NoEvents, ConsoleLog>;

#[derive(Serialize, Deserialize)]
#[serde(remote = "SerialState")]
struct Registers {
    baud_divisor_low: u8,
    baud_divisor_high: u8,
    interrupt_enable: u8,
    interrupt_identification: u8,
    line_control: u8,
    line_status: u8,
    modem_control: u8,
    modem_status: u8,
    scratch: u8,
    in_buffer: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct State(#[serde(with = "Registers")] pub(super) SerialState);

pub(super) fn create(state: &State, interrupt: Interrupt) -> Result<Serial> {
    Serial::from_state(&state.0, interrupt, NoEvents, ConsoleLog::default())
        .map_err(|error| Error::State(format!("the serial port: {error}")))
}
