//! Running SQL on a device.

use std::process::Command;

use crate::stand_in_driver::STAND_IN;
use crate::worker::{Worker, shell_path};

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Cpu,
    StandIn,
    Pocl,
    /// Three devices, which split the rows of a training and the columns of a scoring.
    StandIns,
    Pocls,
    Oclgrind,
    Real(&'static str),
    /// `cuda:0` under one of compute-sanitizer's tools.
    Sanitized(&'static str),
}

/// A table `t` with every form of column that a device bins, missing values, and labels of each kind.
pub fn table(rows: usize) -> String {
    format!(
        "CREATE OR REPLACE TABLE t AS
         WITH r AS (
           SELECT value AS id, value * 7919 % 1009 AS a, value * value % 997 * 31 % 997 AS b,
                  (value * 104729 + value / 7) % 601 AS c, value * value % 10007 % 100 AS noise
           FROM range({rows})),
         s AS (SELECT *, a / 100.0 + b % 7 + c % 3 * 2 + noise / 25.0 AS signal FROM r)
         SELECT id, signal AS amount, signal > 12 AS flag, 'class ' || (CAST(signal / 3 AS INT) % 3) AS kind,
                0.25 + noise % 9 AS w,
                CAST(nullif(a % 400, 3) - 200.5 AS FLOAT) AS single,
                CASE WHEN a % 13 = 0 THEN 'NaN'::DOUBLE WHEN a = 5 THEN 'inf'::DOUBLE ELSE a / -7.0 END AS twice,
                CAST(b AS INT) AS small, 9007199254740992 + noise % 5 AS big, CAST(c AS DECIMAL(30, 4)) AS long,
                'few ' || (b % 7) AS few, nullif('many ' || (c % 300), 'many 8') AS many, c % 3 = 0 AS bit
         FROM s;"
    )
}

pub const FEATURES: &str = "single, twice, small, big, long, few, many, bit";

impl Target {
    pub fn device(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::StandIn | Self::StandIns | Self::Sanitized(_) => "cuda:0",
            Self::Pocl | Self::Pocls | Self::Oclgrind => "opencl:0",
            Self::Real(device) => device,
        }
    }

    /// Two workers, each of which has this device.
    pub fn workers(self) -> [Worker; 2] {
        [(); 2].map(|()| {
            Worker::start(|command| match self {
                Self::StandIn => command.env("LD_LIBRARY_PATH", &*STAND_IN),
                Self::Pocl => command.env("OCL_ICD_VENDORS", "pocl.icd"),
                _ => command,
            })
        })
    }

    pub fn run(self, sql: &str) -> String {
        self.try_run(sql, &[]).unwrap_or_else(|error| panic!("{error}"))
    }

    /// The results as CSV, or the error.
    pub fn try_run(self, sql: &str, environment: &[(&str, &str)]) -> Result<String, String> {
        let scratch = tempfile::tempdir().unwrap();
        let log = scratch.path().join("findings");
        let shell = shell_path();
        let mut command = Command::new(&shell);
        match self {
            Self::Cpu | Self::Real(_) => {}
            Self::StandIn => _ = command.env("LD_LIBRARY_PATH", &*STAND_IN),
            Self::Pocl => _ = command.env("OCL_ICD_VENDORS", "pocl.icd"),
            Self::StandIns => _ = command.env("LD_LIBRARY_PATH", &*STAND_IN).env("STAND_IN_DEVICES", "3"),
            Self::Pocls => {
                _ = command.env("OCL_ICD_VENDORS", "pocl.icd").env("POCL_DEVICES", "pthread pthread pthread")
            }
            Self::Oclgrind => {
                command = Command::new("oclgrind");
                // Its interpreter lacks an intrinsic that the optimiser emits.
                command
                    .args(["--data-races", "--check-api", "--build-options", "-cl-opt-disable", "--log"])
                    .arg(&log)
                    .arg(&shell);
            }
            Self::Sanitized(tool) => {
                command = Command::new("compute-sanitizer");
                command.args(["--tool", tool, "--error-exitcode", "9", "--log-file"]).arg(&log).arg(&shell);
            }
        }
        let is_shared = matches!(self, Self::StandIns | Self::Pocls);
        let sharing = if is_shared { "SET gbdt.num_gpu = 3; SET gbdt.split = 'columns';" } else { "" };
        let script = format!("SET gbdt.device = '{}'; {sharing} {sql}", self.device());
        let output =
            command.args(["-q", "--format", "csv", "-c", &script]).envs(environment.iter().copied()).output().unwrap();
        let findings = std::fs::read_to_string(log).unwrap_or_default();
        // Oclgrind exits with 0 whatever it finds.
        if output.status.success() && (self != Self::Oclgrind || findings.is_empty()) {
            return Ok(String::from_utf8(output.stdout).unwrap());
        }
        let findings: String = findings.chars().take(4_000).collect();
        Err(format!("{}: {}{findings}", output.status, String::from_utf8_lossy(&output.stderr)))
    }

    /// How much each step raises the columns `counters` of `gbdt_devices()`.
    pub fn costs<const N: usize>(self, setup: &str, steps: &[&str], counters: [&str; N]) -> Vec<[i64; N]> {
        let read =
            format!("SELECT 'now', {} FROM gbdt_devices() WHERE device = '{}';", counters.join(", "), self.device());
        let output = self.run(&format!("{setup} {read} {}; {read}", steps.join(&format!("; {read}"))));
        let lines = output.lines().filter_map(|line| line.strip_prefix("now,"));
        let readings: Vec<Vec<i64>> =
            lines.map(|line| line.split(',').map(|it| it.parse().unwrap()).collect()).collect();
        assert_eq!(readings.len(), steps.len() + 1);
        readings.windows(2).map(|pair| std::array::from_fn(|index| pair[1][index] - pair[0][index])).collect()
    }
}
