//! Where a query runs. Nothing here can change a model or a prediction.

use std::fmt;
use std::str::FromStr;

use crate::device::cpu::Isa;
use crate::device::gpu::Api;
use crate::error::{Error, Result, input_err};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeviceChoice {
    Auto,
    Cpu,
    Gpu(Api, usize),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    pub device: DeviceChoice,
    /// How many GPUs to use, counting from `device`.
    pub gpus: usize,
    /// Whether scoring deals columns to the devices, and not rows.
    pub splits_columns: bool,
    pub isa: Isa,
    /// In bytes, on a GPU.
    pub memory_limit: Option<usize>,
}

impl Default for Placement {
    fn default() -> Self {
        Self { device: DeviceChoice::Auto, gpus: 1, splits_columns: false, isa: Isa::best(), memory_limit: None }
    }
}

impl FromStr for DeviceChoice {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self> {
        let text = given.trim().to_lowercase();
        let (kind, ordinal) = text.split_once(':').unwrap_or((&text, "0"));
        match (kind, Api::ALL.into_iter().find(|api| api.name() == kind), ordinal.parse()) {
            ("auto", _, Ok(0)) => Ok(Self::Auto),
            ("cpu", _, Ok(0)) => Ok(Self::Cpu),
            (_, Some(api), Ok(ordinal)) => Ok(Self::Gpu(api, ordinal)),
            _ => input_err!("unknown device '{given}'. Use 'auto', 'cpu', 'cuda' or 'opencl', or one like 'cuda:1'"),
        }
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Auto => formatter.write_str("auto"),
            Self::Cpu => formatter.write_str("cpu"),
            Self::Gpu(api, ordinal) => write!(formatter, "{}:{ordinal}", api.name()),
        }
    }
}
