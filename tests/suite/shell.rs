//! The `gbdt-sql` program, run as a user runs it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Output, Stdio};

fn start(args: &[&str]) -> Child {
    Command::new(env!("CARGO_BIN_EXE_gbdt-sql"))
        .args(args)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env_remove("RUST_LOG")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

fn finish(child: Child) -> Ran {
    let Output { status, stdout, stderr } = child.wait_with_output().unwrap();
    Ran {
        status: status.code(),
        stdout: String::from_utf8(stdout).unwrap(),
        stderr: String::from_utf8(stderr).unwrap(),
    }
}

pub fn run(args: &[&str]) -> Ran {
    finish(start(args))
}

/// The standard output of a quiet script that must succeed.
pub fn printed(format: &str, sql: &str) -> String {
    let ran = run(&["-q", "--format", format, "-c", sql]);
    assert_eq!((ran.status, ran.stderr.as_str()), (Some(0), ""));
    ran.stdout
}

#[test]
fn each_format_prints_rows() {
    let sql = "SELECT * FROM (VALUES (1, 'a,b'), (2, NULL)) t(n, s)";
    assert_eq!(printed("csv", sql), "n,s\n1,\"a,b\"\n2,\n");
    assert_eq!(printed("json", sql), "[{\"n\":1,\"s\":\"a,b\"},{\"n\":2,\"s\":null}]\n");
    assert_eq!(
        printed("table", sql),
        "+---+------+\n| n | s    |\n+---+------+\n| 1 | a,b  |\n| 2 | NULL |\n+---+------+\n"
    );
}

#[test]
fn an_empty_result_keeps_its_header() {
    let sql = "SELECT 1 AS n WHERE false";
    assert_eq!(printed("csv", sql), "n\n");
    assert_eq!(printed("json", sql), "[]\n");
    assert!(printed("table", sql).contains("| n |"));
}

#[test]
fn many_batches_make_one_result() {
    let sql = "SET datafusion.execution.batch_size = 1; SELECT value AS n FROM generate_series(1, 3)";
    assert_eq!(printed("csv", sql), "n\n1\n2\n3\n");
    assert_eq!(printed("json", sql), "[{\"n\":1},{\"n\":2},{\"n\":3}]\n");
}

#[test]
fn nested_values_print_in_each_format() {
    let sql = "SELECT [1, NULL] AS l, MAP {'k': 2} AS m, {x: 3} AS s, CAST(NULL AS INT[]) AS n";
    assert_eq!(printed("csv", sql), "l,m,s,n\n\"[1, NULL]\",{k: 2},{x: 3},\n");
    assert_eq!(printed("json", sql), "[{\"l\":[1,null],\"m\":{\"k\":2},\"s\":{\"x\":3},\"n\":null}]\n");
    assert!(printed("table", sql).contains("| [1, NULL] | {k: 2} | {x: 3} | NULL |"));
}

#[test]
fn a_table_shows_a_model_as_its_size() {
    let sql = "SELECT m, [m] FROM (SELECT {bytes: arrow_cast(repeat('x', 2048), 'BinaryView')} AS m)";
    let table = printed("table", sql);
    assert!(table.contains("| <model, 2.00 KiB> | [<model, 2.00 KiB>] |"), "{table}");
    assert!(printed("csv", sql).contains(&"78".repeat(2048)));
}

#[test]
fn only_queries_print() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("t.parquet");
    let path = path.display();
    let sql = format!(
        "SET datafusion.execution.batch_size = 7; CREATE TABLE t AS SELECT 1 AS n; INSERT INTO t VALUES (2);
         PREPARE more(BIGINT) AS INSERT INTO t VALUES ($1); EXECUTE more(4); COPY t TO '{path}'; DROP TABLE t;
         PREPARE total AS SELECT sum(n) AS total FROM '{path}'; EXECUTE total"
    );
    assert_eq!(printed("csv", &sql), "total\n7\n");
}

#[test]
fn a_model_in_a_store_outlives_its_shell() {
    let directory = tempfile::tempdir().unwrap();
    let store = format!("SET gbdt.model_store = '{}'", directory.path().display());
    let create = "CREATE MODEL m OPTIONS (label = 'y', num_iterations = 1) AS SELECT 1 AS x, 7 AS y";
    assert_eq!(printed("csv", &format!("{store}; {create}")), "");
    assert_eq!(printed("csv", &format!("{store}; SELECT predict_gbdt('m', x => 1) AS p")), "p\n7.0\n");
    assert!(printed("csv", &format!("{store}; SHOW MODELS; DROP MODEL m")).contains("\nm,1,"));
    assert_eq!(printed("json", &format!("{store}; SHOW MODELS")), "[]\n");
}

#[test]
fn the_information_schema_is_on() {
    let sql = "CREATE TABLE t(n INT); SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'";
    assert_eq!(printed("csv", sql), "table_name\nt\n");
}

#[test]
fn commands_and_files_run_in_the_order_given() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all("\u{feff}SELECT ';' AS b;; -- the end;".as_bytes()).unwrap();
    let path = file.path().to_str().unwrap();
    let ran = run(&["--format", "csv", "-c", "-- first\nSELECT 1 AS a", "-f", path, "-c", "SELECT 3 AS c", "-f", path]);
    assert_eq!((ran.status, ran.stdout.as_str()), (Some(0), "a\n1\nb\n;\nc\n3\nb\n;\n"));
}

#[test]
fn piped_input_is_a_script() {
    let mut child = start(&["--format", "csv"]);
    child.stdin.take().unwrap().write_all(b"SELECT\n1 AS a;\nSELECT nothing;\nSELECT 2 AS b").unwrap();
    let ran = finish(child);
    assert_eq!((ran.status, ran.stdout.as_str()), (Some(1), "a\n1\n"));
}

#[test]
fn each_statement_reports_its_time() {
    let ran = run(&["-c", "CREATE TABLE t(n INT); SELECT * FROM t"]);
    assert_eq!(ran.stderr.lines().count(), 2, "{}", ran.stderr);
    for line in ran.stderr.lines() {
        let seconds = line.strip_suffix(" seconds.").unwrap().rsplit_once("Elapsed ").unwrap().1;
        assert_eq!(format!("{:.3}", seconds.parse::<f64>().unwrap()), seconds);
    }
}

#[test]
fn the_first_failure_ends_a_script_and_prints_once() {
    for (bad, cause) in [
        ("SELEC 2", "found: SELEC"),
        ("SELECT 'open", "Syntax error: Unterminated string"),
        ("SELECT * FROM 'absent.parquet'", "absent.parquet"),
        ("SELECT 1 / (value - 1) FROM generate_series(1, 2)", "Divide by zero"),
    ] {
        let ran = run(&["-q", "--format", "csv", "-c", &format!("SELECT 1 AS a; {bad}; SELECT 3")]);
        assert_eq!((ran.status, ran.stdout.as_str()), (Some(1), "a\n1\n"), "{bad}");
        assert_eq!(ran.stderr.matches(cause).count(), 1, "{}", ran.stderr);
    }
}

#[test]
fn an_error_in_a_file_gives_the_line() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(b"SELECT 1;\n-- a note\nSELECT nothing;").unwrap();
    let path = file.path().to_str().unwrap();
    let ran = run(&["-q", "-f", path]);
    assert!(ran.stderr.starts_with(&format!("{path}:3: ")), "{}", ran.stderr);
}

#[test]
fn a_missing_script_fails_before_anything_runs() {
    let ran = run(&["-c", "SELECT 1", "-f", "absent.sql"]);
    assert_eq!((ran.status, ran.stdout.as_str()), (Some(1), ""));
    assert!(ran.stderr.starts_with("Cannot read the script absent.sql"), "{}", ran.stderr);
}

#[test]
fn the_memory_limit_binds() {
    let sql = "SELECT roc_auc(value % 2, value) FROM generate_series(1, 200000)";
    assert_eq!(run(&["-m", "1g", "-c", sql]).status, Some(0));
    let ran = run(&["-m", "100k", "-c", sql]);
    assert_eq!(ran.status, Some(1));
    assert!(ran.stderr.contains("Resources exhausted"), "{}", ran.stderr);
}

#[test]
fn a_closed_pipe_ends_the_script_silently() {
    let mut child = start(&["--format", "csv", "-c", "SELECT * FROM generate_series(1, 1000000000)"]);
    drop(child.stdout.take());
    let ran = finish(child);
    assert_eq!((ran.status, ran.stderr.as_str()), (Some(141), ""));
}

/// Sends SIGINT during a statement that would otherwise run for hours.
#[cfg(unix)]
fn assert_interruptible(endless: &str) {
    use std::thread::sleep;
    use std::time::{Duration, Instant};

    let mut child = start(&["-q", "--format", "csv", "-c", "SELECT 1 AS ready", "-c", endless, "-c", "SELECT 2"]);
    // Output shows that the shell is listening for the signal.
    let mut stdout = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(stdout.by_ref().take(2).collect::<Vec<_>>(), ["ready", "1"]);
    // Lets the statement get going. The outcome is the same if it has not.
    sleep(Duration::from_secs(1));
    assert!(Command::new("kill").args(["-INT", &child.id().to_string()]).status().unwrap().success());

    // Not a measure of speed: it turns a hang into a failure.
    let give_up = Instant::now() + Duration::from_secs(60);
    while child.try_wait().unwrap().is_none() && Instant::now() < give_up {
        sleep(Duration::from_millis(20));
    }
    child.kill().unwrap();
    let ran = finish(child);
    assert_eq!((ran.status, ran.stderr.as_str()), (Some(130), "Cancelled.\n"));
    assert_eq!(stdout.next(), None);
}

#[cfg(unix)]
#[test]
fn ctrl_c_cancels_a_query() {
    assert_interruptible("SELECT max(value) FROM generate_series(1, 1000000000000000)");
}

#[cfg(unix)]
#[test]
fn ctrl_c_cancels_training() {
    assert_interruptible(
        "SELECT train_gbdt(sin(value), value % 101, value % 103, value % 107,
                           {num_iterations: 100000, num_leaves: 255, learning_rate: 0.001})
         FROM generate_series(1, 200000)",
    );
}

#[test]
fn raw_values_have_no_header_or_quotes() {
    let sql = "SELECT * FROM (VALUES ('a,\"b\"', [1, NULL]), (NULL, NULL)) t(s, l)";
    assert_eq!(printed("raw", sql), "a,\"b\"\t[1, NULL]\n\t\n");
    assert_eq!(printed("raw", "SELECT X'4142'"), "AB");
    assert_eq!(printed("raw", "SELECT 1 WHERE false"), "");
}

#[test]
fn a_report_replaces_a_file_only_once_it_is_made() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("report.html");
    let save = |sql| run(&["-q", "--format", "raw", "-o", path.to_str().unwrap(), "-c", sql]);
    let saved = || std::fs::read_to_string(&path).unwrap();

    let ran = save("SELECT gbdt_report(train_gbdt(value, {x: value}, {num_iterations: 1})) FROM range(99)");
    assert_eq!((ran.status, ran.stdout.as_str()), (Some(0), ""));
    assert_eq!(save("SELECT nothing").status, Some(1));
    assert!(saved().starts_with("<!DOCTYPE html>") && saved().ends_with("</html>\n"));
    save("SELECT 1; SELECT 2");
    assert_eq!(saved(), "1\n2\n");

    let ran = run(&["-o", scratch.path().to_str().unwrap(), "-c", "SELECT 1"]);
    assert!(ran.status == Some(1) && ran.stderr.starts_with("Cannot write to"), "{}", ran.stderr);
}
