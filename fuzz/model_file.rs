//! Opens any bytes as a model file, and uses whatever opens. The seeds decide which reader is reached: see `fuzz/run`.
//!
//! It compiles the modules below `sql` itself, since instrumenting DataFusion would take ten times as long.
#![no_main]
#![allow(dead_code, unused_imports, unexpected_cfgs)]

#[path = "../src"]
mod product {
    pub mod cache;
    pub mod data;
    pub mod device;
    pub mod error;
    pub mod exercise;
    pub mod explain;
    pub mod export;
    pub mod import;
    pub mod model;
    pub mod objective;
    pub mod pages;
    pub mod predict;
    pub mod team;
}

use product::*;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut bytes = bytes.to_vec();
    exercise::mend_checksum(&mut bytes);
    if let Ok(stored) = import::import(&bytes, &import::Options::default()) {
        exercise::exercise(&predict::Scorer::decode(&stored).expect("an imported model opens"));
    }
});
