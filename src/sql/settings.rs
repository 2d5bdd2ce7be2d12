//! `SET gbdt.device` and its kin. A bad value is refused when it is set.

use std::any::Any;

use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::{DataFusionError, Result, config_err};
use datafusion::prelude::SessionContext;

use crate::device::cpu::Isa;
use crate::engine::Placement;
use crate::error::suggest;

const KEYS: [&str; 3] = ["device", "instruction_set", "device_memory_limit"];

#[derive(Clone, Debug, Default)]
pub(super) struct Settings(Placement);

pub(super) fn placement(config: &ConfigOptions) -> Placement {
    config.extensions.get::<Settings>().map_or_else(Placement::default, |settings| settings.0)
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "gbdt";
}

impl ExtensionOptions for Settings {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let refused = |error: crate::Error| DataFusionError::Configuration(error.to_string());
        match key {
            "device" => self.0.device = value.parse().map_err(refused)?,
            "instruction_set" => self.0.isa = Isa::named(value).map_err(refused)?,
            "device_memory_limit" if value.eq_ignore_ascii_case("auto") => self.0.memory_limit = None,
            "device_memory_limit" => {
                let with_unit =
                    |_| SessionContext::parse_capacity_limit("gbdt.device_memory_limit", &value.to_uppercase());
                self.0.memory_limit = Some(value.parse().or_else(with_unit)?);
            }
            _ => return config_err!("unknown setting 'gbdt.{key}'.{}", suggest(key, KEYS)),
        }
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let Placement { device, isa, memory_limit } = self.0;
        let values = [
            (device.to_string(), "Where models train and score: auto, cpu, cuda or opencl"),
            (isa.name().into(), "The CPU's vector instructions: auto, portable, avx2 or avx512"),
            (memory_limit.map_or("auto".into(), |bytes| bytes.to_string()), "The most memory to take on a GPU"),
        ];
        let entry =
            |(key, (value, description))| ConfigEntry { key: format!("gbdt.{key}"), value: Some(value), description };
        KEYS.into_iter().zip(values).map(entry).collect()
    }
}
