//! `SET gbdt.device` and its kin. A bad value is refused when it is set.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::{DataFusionError, Result, config_err};
use datafusion::object_store::memory::InMemory;
use datafusion::prelude::SessionContext;

use super::store::Location;
use crate::device::MAX_GPUS;
use crate::device::cpu::Isa;
use crate::engine::Placement;
use crate::error::suggest;

const KEYS: [&str; 7] =
    ["device", "num_gpu", "split", "instruction_set", "device_memory_limit", "model_store", "scan_twice"];

#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    placement: Placement,
    /// The session's own models, which outlast a spell at another store.
    own_models: Arc<InMemory>,
    model_store: Option<Location>,
    scans_twice: Option<bool>,
    /// It has no key, so SQL cannot set it.
    pub allows_files: bool,
}

pub(super) fn placement(config: &ConfigOptions) -> Placement {
    config.extensions.get::<Settings>().map_or_else(Placement::default, |settings| settings.placement)
}

/// `None` for `'auto'`.
pub(super) fn scans_twice(config: &ConfigOptions) -> Option<bool> {
    config.extensions.get::<Settings>()?.scans_twice
}

pub(super) fn model_store(config: &ConfigOptions) -> Location {
    let settings = config.extensions.get::<Settings>().cloned().unwrap_or_default();
    settings.model_store.unwrap_or(Location::Session(settings.own_models))
}

/// `user` is the function that needs files.
pub(super) fn check_file_access(config: &ConfigOptions, user: &str) -> Result<()> {
    config.extensions.get::<Settings>().cloned().unwrap_or_default().check_file_access(user)
}

/// What `RESET` gives a setting, if `variable` is in our namespace. `SET` refuses an unknown one.
pub(super) fn default_value(variable: &str) -> Option<String> {
    let key = variable.strip_prefix("gbdt.")?;
    let value = match key {
        "model_store" => "",
        "num_gpu" => "1",
        "split" => "rows",
        _ => "auto",
    };
    Some(value.into())
}

impl Settings {
    /// `user` is the setting or function that needs files.
    pub fn check_file_access(&self, user: &str) -> Result<()> {
        if !self.allows_files {
            return config_err!(
                "{user} needs file access, which is off in this session. The host program turns it on with \
                 datafusion_gbdt::allow_file_access(&ctx), or in Python with register(ctx, allow_file_access=True)"
            );
        }
        Ok(())
    }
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
            "device" => self.placement.device = value.parse().map_err(refused)?,
            "num_gpu" => match value.trim().parse() {
                Ok(count @ 1..=MAX_GPUS) => self.placement.gpus = count,
                _ => return config_err!("gbdt.num_gpu must be a whole number from 1 to {MAX_GPUS}, not '{value}'"),
            },
            "split" => match value.trim().to_lowercase().as_str() {
                "rows" => self.placement.splits_columns = false,
                "columns" => self.placement.splits_columns = true,
                _ => return config_err!("gbdt.split must be 'rows' or 'columns', not '{value}'"),
            },
            "instruction_set" => self.placement.isa = Isa::named(value).map_err(refused)?,
            "device_memory_limit" if value.eq_ignore_ascii_case("auto") => self.placement.memory_limit = None,
            "device_memory_limit" => {
                let with_unit =
                    |_| SessionContext::parse_capacity_limit("gbdt.device_memory_limit", &value.to_uppercase());
                self.placement.memory_limit = Some(value.parse().or_else(with_unit)?);
            }
            "model_store" if value.is_empty() => self.model_store = None,
            "model_store" => {
                self.check_file_access("gbdt.model_store")?;
                self.model_store = Some(Location::parse(value)?);
            }
            "scan_twice" => match value.trim().to_lowercase().as_str() {
                "auto" => self.scans_twice = None,
                "true" => self.scans_twice = Some(true),
                "false" => self.scans_twice = Some(false),
                _ => return config_err!("gbdt.scan_twice must be 'auto', true or false, not '{value}'"),
            },
            _ => return config_err!("unknown setting 'gbdt.{key}'.{}", suggest(key, KEYS)),
        }
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let Placement { device, gpus, splits_columns, isa, memory_limit } = self.placement;
        let model_store = if let Some(Location::Shared(url)) = &self.model_store { url.as_str() } else { "" };
        let values = [
            (device.to_string(), "Where models train and score: auto, cpu, cuda or opencl"),
            (gpus.to_string(), "How many GPUs to use, counting from gbdt.device"),
            (
                if splits_columns { "columns" } else { "rows" }.into(),
                "What scoring deals to the devices: rows or columns",
            ),
            (isa.name().into(), "The CPU's vector instructions: auto, portable, avx2 or avx512"),
            (memory_limit.map_or("auto".into(), |bytes| bytes.to_string()), "The most memory to take on a GPU"),
            (model_store.into(), "The directory or URL that holds named models. If empty, the session holds them"),
            (
                self.scans_twice.map_or("auto".into(), |scans_twice| scans_twice.to_string()),
                "Whether training reads Parquet twice, to save memory: auto, true or false",
            ),
        ];
        let entry =
            |(key, (value, description))| ConfigEntry { key: format!("gbdt.{key}"), value: Some(value), description };
        KEYS.into_iter().zip(values).map(entry).collect()
    }
}
