//! The integration tests that link DataFusion, in one binary so that it is linked once.

mod accuracy;
#[cfg(all(feature = "distributed", feature = "shell"))]
mod cluster;
mod constraints;
mod continuing;
#[cfg(feature = "shell")]
mod csv_files;
mod documents;
mod embedding;
mod explaining;
mod exporting;
mod filtering;
mod generated;
mod importing;
mod joins;
mod limits;
mod memory;
mod model_choice;
mod named_models;
mod quality;
mod reproducibility;
mod session;
#[cfg(feature = "shell")]
mod shell;
mod slt;
mod split_columns;
#[cfg(feature = "cuda")]
mod stand_in;
#[cfg(feature = "cuda")]
#[path = "../devices/stand_in_driver.rs"]
mod stand_in_driver;
mod stored_models;
mod subqueries;
mod surface;
mod tables;
mod two_scans;
mod validation;
#[cfg(all(feature = "distributed", feature = "shell"))]
mod worker;
