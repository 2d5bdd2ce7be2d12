//! A device proves itself before it is trusted: a few tiny jobs, which between them run every kernel, must give the
//! CPU's bytes.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, Float64Array, Int64Array, StringArray};
use serde_json::json;

use crate::data::identity::draw;
use crate::data::{PerRow, RowSchema};
use crate::device::cpu::{Cpu, Isa};
use crate::device::gpu::{Gpus, OnGpu};
use crate::device::{Backend, ByColumns, Holder, Staged};
use crate::error::{Error, Result};
use crate::learn::{self, Machine, Options, Rows, TrainingSet};
use crate::predict::{Arguments, Scorer};

const ROWS: u64 = 300;

pub(super) fn run(device: &OnGpu) -> Result<()> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build();
    let pool = pool.map_err(|error| Error::Device(format!("cannot start its self-test: {error}")))?;
    pool.install(|| compare(device))
}

fn compare(device: &OnGpu) -> Result<()> {
    let cpu = Cpu { isa: Isa::best() };
    for own in [
        json!({"objective": "binary", "precision": "narrow", "num_iterations": 2, "bagging_fraction": 0.8, "path_smooth": 0}),
        json!({"objective": "multiclass", "precision": "wide", "num_iterations": 1, "path_smooth": 3}),
        json!({"objective": "quantile", "num_iterations": 1, "monotone_constraints": {"x": 1}}),
        json!({"objective": "lambdarank", "num_iterations": 1}),
    ] {
        let common = [("num_leaves", 3.0), ("min_data_in_leaf", 5.0), ("learning_rate", 0.7)];
        let own = own.as_object().cloned().into_iter().flatten();
        let options = Options::parse(&own.chain(common.map(|(name, value)| (name.into(), value.into()))).collect())?;
        if job(&Gpus(vec![*device]), device, &options)? != job(&cpu, &cpu, &options)? {
            return Err(Error::Device("it failed its self-test: its results differ from the CPU's".into()));
        }
    }
    Ok(())
}

/// A model's bytes, and the bits of its predictions.
fn job(backend: &dyn Backend, holder: &dyn Holder, options: &Options) -> Result<(Vec<u8>, Vec<u64>)> {
    let random = |stream: u64, range: u64| (0..ROWS).map(move |row| draw(stream, row) % range);
    let labels = random(0, 90).zip(random(1, 9)).zip(random(2, 50)).map(|((x, c), noise)| x + c % 3 * 30 + noise > 100);
    let arrays: Vec<ArrayRef> = vec![
        Arc::new(labels.map(i64::from).collect::<Int64Array>()),
        Arc::new(random(0, 90).map(|x| (x % 11 != 0).then_some(x as f32 - 40.5)).collect::<Float32Array>()),
        Arc::new(random(1, 9).map(|category| Some(category.to_string())).collect::<StringArray>()),
        Arc::new(random(3, 40).map(|weight| 0.1 + weight as f64 / 7.0).collect::<Float64Array>()),
    ];
    let features = [("x", arrays[1].data_type()), ("c", arrays[2].data_type())];
    let per_row = PerRow { weight: Some(&arrays[3]), init_score: None, query_id: Some(&arrays[2]) };
    let schema = RowSchema::new(
        arrays[0].data_type(),
        &features,
        &[],
        PerRow { weight: None, init_score: None, query_id: None },
    )?;
    let training = vec![Staged { chunk: schema.read(&arrays[0], &arrays[1..3], per_row)?, parcel: None }];
    let set = TrainingSet { rows: Rows { training, validation: None }, ..TrainingSet::default() };
    let machine = Machine { backend, fallbacks: &[], isa: Isa::best(), monitor: &() };
    let bytes = learn::train(machine, &schema, options, set)?.encode()?;

    let scorer = Scorer::decode(&bytes)?;
    let names = features.map(|(name, _)| name.to_owned()).into();
    let arguments = Arguments::by_name(names, arrays[1..3].into(), ROWS as usize);
    let mut scores = scorer.predict(holder, &arguments)?;
    scores.extend(scorer.predict(&ByColumns(&[holder]), &arguments)?);
    Ok((bytes, scores.into_iter().map(f64::to_bits).collect()))
}

#[cfg(all(test, feature = "opencl"))]
mod tests {
    use crate::device::gpu::{Api, Gpu, OnGpu};

    /// Oclgrind's tracking of uninitialised values crashes unless one thread makes every call, which rules out the
    /// shell. So this test runs itself again under Oclgrind, and there works in a pool of one thread.
    #[test]
    #[ignore = "needs Oclgrind"]
    fn oclgrind_sees_no_uninitialised_value() {
        if std::env::var_os("OCLGRIND_UNINITIALIZED").is_some() {
            return rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| {
                let gpu = Gpu::open(&Api::OpenCl.find_devices().unwrap()[0], Default::default()).unwrap();
                super::compare(&OnGpu::new(Box::leak(Box::new(gpu)), None)).unwrap();
            });
        }
        let log = tempfile::NamedTempFile::new().unwrap();
        let output = std::process::Command::new("oclgrind")
            .args(["--uninitialized", "--build-options", "-cl-opt-disable", "--log"])
            .args([log.path(), &std::env::current_exe().unwrap()])
            .args(["--ignored", "oclgrind_sees_no_uninitialised_value"])
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
        assert_eq!(std::fs::read_to_string(log.path()).unwrap().chars().take(4_000).collect::<String>(), "");
    }
}
