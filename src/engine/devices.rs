//! Finding, opening and remembering GPUs. Each step happens once, on first need, and a failure is remembered too.

use std::sync::{Arc, OnceLock};

use super::{DeviceChoice, Limits, self_test};
use crate::device::cpu::Isa;
use crate::device::gpu::{Api, Counters, Found, Gpu, OnGpu};
use crate::error::{Error, Result};

#[derive(Default)]
pub(super) struct Devices {
    /// In the order of `Api::ALL`.
    by_api: [OnceLock<Result<Vec<Device>, String>>; 2],
    automatic: OnceLock<Option<&'static Gpu>>,
}

struct Device {
    found: Found,
    counters: Arc<Counters>,
    gpu: OnceLock<Result<&'static Gpu, String>>,
}

#[derive(Default)]
pub(crate) struct DeviceReport {
    pub device: String,
    pub name: Option<String>,
    /// Why it cannot be used.
    pub fault: Option<String>,
    pub resident_bytes: usize,
    pub counters: Arc<Counters>,
}

impl Device {
    fn open(&self) -> Result<&'static Gpu, &str> {
        let prove = || -> Result<&'static Gpu> {
            let gpu = &*Box::leak(Box::new(Gpu::open(&self.found, Arc::clone(&self.counters))?));
            self_test::run(&OnGpu::new(gpu, None)).map(|()| gpu)
        };
        // On a thread of its own, because a rayon thread that waits takes other work, which could come back here.
        let open = || {
            let outcome =
                std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, prove).map(|it| it.join()));
            let opened = match outcome {
                Ok(Ok(opened)) => opened.map_err(|error| error.to_string()),
                Ok(Err(_)) => Err("its driver binding panicked".into()),
                Err(error) => Err(format!("no thread could be started to open it: {error}")),
            };
            opened.inspect_err(|reason| log::warn!("{} cannot be used: {reason}", self.found.name))
        };
        self.gpu.get_or_init(open).as_ref().copied().map_err(String::as_str)
    }
}

impl Devices {
    fn of(&self, api: Api) -> Result<&[Device], &str> {
        let device = |found| Device { found, counters: Arc::default(), gpu: OnceLock::new() };
        let find = || match Limits::in_force().gpus.unwrap_or(usize::MAX) {
            0 => Err("the host program allows no GPU".into()),
            most => Ok(api.find_devices().map_err(|it| it.to_string())?.into_iter().take(most).map(device).collect()),
        };
        self.by_api[api as usize].get_or_init(find).as_deref().map_err(String::as_str)
    }

    pub fn named(&self, api: Api, ordinal: usize) -> Result<&'static Gpu> {
        let unusable = |reason: &str| {
            let name = DeviceChoice::Gpu(api, ordinal);
            Error::Device(format!("device '{name}' is not available: {reason}. See gbdt_devices(), or use 'auto'"))
        };
        let devices = self.of(api).map_err(unusable)?;
        let absent = || unusable(&format!("the last one is '{}'", DeviceChoice::Gpu(api, devices.len() - 1)));
        devices.get(ordinal).ok_or_else(absent)?.open().map_err(unusable)
    }

    /// The first sound GPU.
    pub fn automatic(&self) -> Option<&'static Gpu> {
        *self.automatic.get_or_init(|| {
            let devices = Api::ALL.into_iter().flat_map(|api| self.of(api).unwrap_or_default());
            devices.filter(|device| device.found.is_gpu).find_map(|device| device.open().ok())
        })
    }

    /// `count` GPUs of one kind, from `device` on. None for the CPU.
    pub fn several(&self, device: DeviceChoice, count: usize) -> Result<Vec<&'static Gpu>> {
        let too_few = |reason: String| {
            Error::Device(format!("num_gpu is {count}, but {reason}. Lower it, or see gbdt_devices()"))
        };
        match device {
            DeviceChoice::Cpu => Ok(Vec::new()),
            DeviceChoice::Gpu(api, first) => {
                self.named(api, first)?;
                let found = self.of(api).unwrap_or_default().len() - first;
                if found < count {
                    return Err(too_few(format!("there are {found} device(s) from '{device}' on")));
                }
                (first..first + count).map(|ordinal| self.named(api, ordinal)).collect()
            }
            DeviceChoice::Auto => {
                // One card can show under both APIs.
                let sound = |api| -> Vec<_> {
                    let gpus = self.of(api).unwrap_or_default().iter().filter(|device| device.found.is_gpu);
                    gpus.filter_map(|device| device.open().ok()).take(count).collect()
                };
                let gpus = Api::ALL.into_iter().map(sound).find(|gpus| !gpus.is_empty()).unwrap_or_default();
                if gpus.len() < count {
                    return Err(too_few(format!("there are {} sound GPU(s)", gpus.len())));
                }
                Ok(gpus)
            }
        }
    }

    /// Whether `automatic` would answer at once.
    pub fn has_chosen(&self) -> bool {
        self.automatic.get().is_some()
    }

    pub fn report(&self) -> Vec<DeviceReport> {
        let name = Some(format!("{} ({})", std::env::consts::ARCH, Isa::best().name()));
        let mut reports = vec![DeviceReport { device: "cpu".into(), name, ..DeviceReport::default() }];
        for api in Api::ALL {
            match self.of(api) {
                Ok(devices) => reports.extend(devices.iter().enumerate().map(|(ordinal, device)| DeviceReport {
                    device: DeviceChoice::Gpu(api, ordinal).to_string(),
                    name: Some(device.found.name.clone()),
                    fault: device.open().err().map(String::from),
                    resident_bytes: device.open().map_or(0, Gpu::resident_bytes),
                    counters: Arc::clone(&device.counters),
                })),
                Err(reason) => {
                    let (device, fault) = (api.name().into(), Some(reason.into()));
                    reports.push(DeviceReport { device, fault, ..DeviceReport::default() });
                }
            }
        }
        reports
    }
}
