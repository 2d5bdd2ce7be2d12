//! The GPU back end, through the shell, on each device that can run it.
//!
//! These tests need more than Rust, so they run on request: `cargo test --all-features --test devices -- --ignored`,
//! followed by the names of the devices. `docs/gpu.md` says what each needs. Every query gets a process of its own,
//! which keeps the counters apart, and keeps this binary small enough to copy to a machine with a GPU.

mod faults;
mod residency;
mod same_bytes;
mod several;
mod stand_in_driver;
mod target;
#[path = "../suite/worker.rs"]
mod worker;

use target::Target;

macro_rules! on {
    ($module:ident, $target:expr, $needs:literal, [$($file:ident::$test:ident),* $(,)?]) => {
        mod $module {
            $(
                #[test]
                #[ignore = $needs]
                fn $test() {
                    use super::Target::*;
                    super::$file::$test($target);
                }
            )*
        }
    };
}

macro_rules! all_tests_on {
    ($module:ident, $target:expr, $needs:literal, [$($file:ident::$test:ident),*]) => {
        on!($module, $target, $needs, [
            same_bytes::every_kernel,
            same_bytes::objectives_and_options,
            same_bytes::further_objectives_and_constraints,
            same_bytes::searches,
            same_bytes::imported_models,
            same_bytes::awkward_sizes,
            same_bytes::sampled_features,
            same_bytes::split_columns,
            same_bytes::sums_too_large_for_one_block,
            same_bytes::rows_that_no_stamp_holds,
            same_bytes::batches_that_go_late,
            same_bytes::many_leaves_at_once,
            same_bytes::scoring_by_many_inputs,
            same_bytes::concurrent_queries,
            same_bytes::ever_wider_launches_at_once,
            same_bytes::on_a_cluster,
            residency::traffic_per_round_does_not_grow_with_the_rows,
            residency::a_constant_hessian_takes_no_buffer,
            residency::a_second_query_builds_and_uploads_nothing,
            residency::copies_are_not_waited_for_one_by_one,
            faults::a_job_over_the_limit_says_what_it_needs,
            faults::an_absent_ordinal_is_named,
            $($file::$test),*
        ]);
    };
}

all_tests_on!(
    stand_in,
    StandIn,
    "needs g++",
    [faults::auto_leaves_a_full_device_and_comes_back, faults::a_device_that_computes_wrongly_is_refused]
);
all_tests_on!(
    pocl,
    Pocl,
    "needs PoCL",
    [faults::no_platform_is_an_error_and_a_row, residency::a_large_tree_takes_few_waits]
);
all_tests_on!(real_cuda, Real("cuda:0"), "needs an NVIDIA GPU", []);
all_tests_on!(real_opencl, Real("opencl:0"), "needs a GPU with OpenCL", []);
on!(
    several_stand_ins,
    StandIns,
    "needs g++",
    [
        same_bytes::every_kernel,
        same_bytes::uneven_shards,
        several::every_device_takes_a_share,
        several::too_many_devices_are_refused
    ]
);
on!(
    several_pocl,
    Pocls,
    "needs PoCL",
    [
        same_bytes::objectives_and_options,
        same_bytes::further_objectives_and_constraints,
        same_bytes::uneven_shards,
        same_bytes::imported_models,
        same_bytes::concurrent_queries,
        several::every_device_takes_a_share,
        several::too_many_devices_are_refused,
    ]
);
on!(oclgrind, Oclgrind, "needs Oclgrind", [same_bytes::every_kernel, same_bytes::linear_leaves]);
on!(
    sanitizer_memory,
    Sanitized("memcheck"),
    "needs compute-sanitizer",
    [same_bytes::every_kernel, same_bytes::awkward_sizes, same_bytes::linear_leaves]
);
on!(sanitizer_races, Sanitized("racecheck"), "needs compute-sanitizer", [same_bytes::every_kernel]);
on!(sanitizer_barriers, Sanitized("synccheck"), "needs compute-sanitizer", [same_bytes::every_kernel]);
on!(sanitizer_uninitialised, Sanitized("initcheck"), "needs compute-sanitizer", [same_bytes::every_kernel]);
