#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod gate;
mod layer;
mod state;
mod work;

pub use gate::{Gate, Refusal, Ticket, Totals};
pub use layer::{
    Admission, AdmissionLayer, AsExtension, ResponseBody, ResponseFuture, ShareTicket,
};
pub use state::{State, StateLayer, WithState};
pub use work::{InFlight, Work};
