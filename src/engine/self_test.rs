//! A device proves itself before it is trusted: two tiny jobs, which between them run every kernel, must give the
//! CPU's bytes.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, Float64Array, Int64Array, StringArray};

use crate::data::RowSchema;
use crate::data::identity::draw;
use crate::device::cpu::{Cpu, Isa};
use crate::device::{Backend, Staged};
use crate::error::{Error, Result};
use crate::learn::{self, Options, Prepared, TrainingSet};
use crate::objective::fixed::Precision;
use crate::objective::{Objective, Task};
use crate::predict::{Arguments, Scorer};

const ROWS: u64 = 300;

pub(super) fn run(device: &dyn Backend) -> Result<()> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build();
    let pool = pool.map_err(|error| Error::Device(format!("cannot start its self-test: {error}")))?;
    pool.install(|| compare(device))
}

fn compare(device: &dyn Backend) -> Result<()> {
    let base = Options { num_leaves: 3, min_data_in_leaf: 5, learning_rate: 0.7, ..Options::default() };
    let narrow = Options { precision: Precision::Narrow, num_iterations: 2, bagging_fraction: 0.8, ..base.clone() };
    let task = Task { objective: Some(Objective::Softmax), ..Task::default() };
    let wide = Options { precision: Precision::Wide, num_iterations: 1, path_smooth: 3.0, task, ..base };
    for options in [narrow, wide] {
        if job(device, &options)? != job(&Cpu { isa: Isa::best() }, &options)? {
            return Err(Error::Device("it failed its self-test: its results differ from the CPU's".into()));
        }
    }
    Ok(())
}

/// A model's bytes, and the bits of its predictions.
fn job(backend: &dyn Backend, options: &Options) -> Result<(Vec<u8>, Vec<u64>)> {
    let random = |stream: u64, range: u64| (0..ROWS).map(move |row| draw(stream, row) % range);
    let labels = random(0, 90).zip(random(1, 9)).zip(random(2, 50)).map(|((x, c), noise)| x + c % 3 * 30 + noise > 100);
    let arrays: Vec<ArrayRef> = vec![
        Arc::new(labels.map(i64::from).collect::<Int64Array>()),
        Arc::new(random(0, 90).map(|x| (x % 11 != 0).then_some(x as f32 - 40.5)).collect::<Float32Array>()),
        Arc::new(random(1, 9).map(|category| Some(category.to_string())).collect::<StringArray>()),
        Arc::new(random(3, 40).map(|weight| 0.1 + weight as f64 / 7.0).collect::<Float64Array>()),
    ];
    let features = [("x", arrays[1].data_type()), ("c", arrays[2].data_type())];
    let schema = RowSchema::new(arrays[0].data_type(), &features, &[], Some(arrays[3].data_type()), None)?;
    let chunks = vec![Staged { chunk: schema.read(&arrays)?, parcel: None }];
    let mut set = TrainingSet { chunks, ..TrainingSet::default() };
    let prepared = Prepared::new(&schema, options, &set)?;
    let bytes = learn::train(&prepared, backend, &mut set.chunks, &())?.encode()?;

    let scorer = Scorer::decode(&bytes)?;
    let names = features.map(|(name, _)| name.to_owned()).into();
    let arguments = Arguments { names, arrays: arrays[1..3].into(), rows: ROWS as usize, may_bind_by_position: false };
    let scores = scorer.score(backend, &arguments, scorer.ensemble.link)?;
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
