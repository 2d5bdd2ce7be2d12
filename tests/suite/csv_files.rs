//! CSV files as people save them, read by the shell.

use chrono::{Days, NaiveDate};

use crate::shell::{Ran, printed, run};

/// Runs `sql`, in which `FILE` stands for the quoted path of a file with these contents.
fn on(name: &str, contents: impl AsRef<[u8]>, sql: &str) -> Ran {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(name);
    std::fs::write(&path, contents).unwrap();
    run(&["-q", "--format", "csv", "-c", &sql.replace("FILE", &format!("'{}'", path.display()))])
}

fn result(contents: impl AsRef<[u8]>, sql: &str) -> String {
    let ran = on("a.csv", contents, sql);
    assert_eq!((ran.status, ran.stderr.as_str()), (Some(0), ""));
    ran.stdout
}

fn error(contents: impl AsRef<[u8]>, sql: &str) -> String {
    let ran = on("a.csv", contents, sql);
    assert_eq!(ran.status, Some(1), "{}", ran.stdout);
    ran.stderr
}

fn sales(delimiter: &str, decimal: &str, date_format: &str) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let mut lines = vec![["y", "price", "count", "country", "day", "zip"].join(delimiter)];
    for _ in 0..300 {
        let (price, count, day) = (random.f64() * 100.0, random.u32(..50), random.u64(..400));
        let cells = [
            format!("{:.1}", price + f64::from(count) + day as f64).replace('.', decimal),
            if count % 9 == 0 { "NA".into() } else { format!("{price:.2}").replace('.', decimal) },
            count.to_string(),
            random.choice(["NA", "DE", "New Zealand"]).unwrap().into(),
            (NaiveDate::from_ymd_opt(2023, 1, 1).unwrap() + Days::new(day)).format(date_format).to_string(),
            random.choice(["00501", "10001"]).unwrap().into(),
        ];
        lines.push(cells.join(delimiter));
    }
    lines.join("\n") + "\n"
}

#[test]
fn a_file_saved_another_way_gives_the_same_model() {
    const TRAIN: &str = "SELECT gbdt_id(train_gbdt(y, *, {num_iterations: 5})) AS id FROM FILE";
    let clean = sales(",", ".", "%F");
    let (header, body) = clean.split_once('\n').unwrap();
    let expected = result(&clean, TRAIN);
    let texts = [
        ("semicolons", sales(";", ".", "%F")),
        ("tabs", sales("\t", ".", "%F")),
        ("decimal commas", sales(";", ",", "%d.%m.%Y")),
        ("padding", sales(" , ", ".", "%F")),
        ("day first", sales(",", ".", "%d/%m/%Y")),
        ("month first", sales(",", ".", "%-m/%-d/%y")),
        ("month names", sales(",", ".", "%d %b %Y")),
        ("Windows", format!("\u{feff}{}", clean.replace('\n', "\r\n"))),
        ("empty rows", format!("\n{header}\n\n,,,,,\n  \n{body},,,,,\n\n")),
        ("a title", format!("Sales in 2023\n\n{clean}")),
        ("a padded title", format!("Sales, 2023;;;;;\n;;;;;\n{}", sales(";", ",", "%F"))),
        ("capitals", format!("{}\n{body}", header.to_uppercase())),
        ("a last delimiter", clean.replace('\n', ",\n")),
    ];
    for (change, text) in texts {
        assert_eq!(result(text, TRAIN), expected, "{change}");
    }
    let utf16: Vec<_> =
        format!("\u{feff}{}", sales("\t", ".", "%F")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(result(utf16, TRAIN), expected);
    assert_eq!(on("A [1].TSV", sales("\t", ".", "%F"), TRAIN).stdout, expected);
}

#[test]
fn markers_are_missing_among_numbers_and_text_among_text() {
    let types = "SELECT arrow_typeof(bill_length_mm) AS a, arrow_typeof(body_mass_g) AS b, count(body_mass_g) AS n, \
                 count(sex) AS s FROM 'sql-examples/data/penguins.csv' GROUP BY a, b";
    assert_eq!(printed("csv", types), "a,b,n,s\nFloat64,Int64,342,344\n");
    let file = "code,zip,n\nNA,00501,NA\nDE,10001,2\n";
    assert_eq!(result(file, "SELECT * FROM FILE"), "code,zip,n\nNA,00501,\nDE,10001,2\n");
    assert_eq!(result(file, "SELECT count(code) AS n FROM read_csv(FILE, {missing: ['NA']})"), "n\n1\n");
}

#[test]
fn the_last_row_counts_towards_a_type() {
    let file = format!("a,b,c\n{}2.5,7,2024-01-31 12:00:00.25\n", "1,,2024-01-31\n".repeat(20_000));
    let sql = "SELECT sum(a) AS a, sum(b) AS b, max(c) AS c, count(*) AS n FROM FILE";
    assert_eq!(result(&file, sql), "a,b,c,n\n20002.5,7,2024-01-31T12:00:00.250,20001\n");
    assert_eq!(result(&file, "SELECT count(*) AS n FROM (SELECT 1 FROM FILE LIMIT 9000)"), "n\n9000\n");
}

#[test]
fn a_long_wide_file_keeps_its_order_and_its_row_numbers() {
    let line = |cell: &dyn Fn(usize) -> String| Vec::from_iter((0..19).map(cell)).join(",") + "\n";
    let rows = (0..9_000).map(|row| line(&|column| format!("{row}.{column}5")));
    let file = line(&|column| format!("c{column}")) + &rows.collect::<String>();
    assert!(result(&file, "SELECT * FROM FILE") == file);
    let message = error(file.replace(",8500.175,", ",x,"), "SELECT * FROM FILE");
    assert!(message.contains("column 'c17' holds numbers, but row 8501 has 'x'"), "{message}");
    let message = error(file.replace(",8500.175,", ","), "SELECT * FROM FILE");
    assert!(message.contains("row 8501, which starts with '8500.05', has 18 cells"), "{message}");
}

#[test]
fn what_is_ambiguous_names_an_option_that_settles_it() {
    let cases = [
        ("day,n\n01/02/2024,1\n", "date_order: 'dmy'", "day,n\n2024-02-01,1\n"),
        ("a;b\n1,234;x\n", "decimal: ','", "a,b\n1.234,x\n"),
        ("a;b\n1.234;x\n", "decimal: ','", "a,b\n1234,x\n"),
    ];
    for (file, option, expected) in cases {
        let message = error(file, "SELECT * FROM FILE");
        assert!(message.contains("is ambiguous") && message.contains("row 1") && message.contains(option), "{message}");
        assert_eq!(result(file, &format!("SELECT * FROM read_csv(FILE, {{{option}}})")), expected);
    }
    assert_eq!(result("a;b\n1.234;0,5\n", "SELECT * FROM FILE"), "a,b\n1234,0.5\n");
    assert_eq!(result("a,b\n1.234,\"0,5\"\n", "SELECT * FROM FILE"), "a,b\n1.234,0.5\n");
    assert_eq!(result("a,b\n01/02/2024,1/31/2024\n", "SELECT * FROM FILE"), "a,b\n2024-01-02,2024-01-31\n");
}

#[test]
fn numbers_never_turn_into_categories_unnoticed() {
    let file = format!("a,b\n{}#DIV/0!,x\n", "1.5,x\n".repeat(30));
    let message = error(&file, "SELECT * FROM FILE");
    assert!(message.contains("column 'a' holds numbers, but row 31 has '#DIV/0!'"), "{message}");
    assert_eq!(result(&file, "SELECT sum(a) AS a FROM read_csv(FILE, {missing: ['#DIV/0!']})"), "a\n45.0\n");
    assert_eq!(result(&file, "SELECT min(a) AS a FROM read_csv(FILE, {text: ['a']})"), "a\n#DIV/0!\n");
    for file in [file.replace("1.5", "1"), "a,b\n12 kg,x\n3.5 kg,y\n".into(), "a,b\n$12,x\n($3.50),y\n".into()] {
        let ran = on("a.csv", file, "SELECT DISTINCT arrow_typeof(a) AS a FROM FILE");
        assert_eq!(ran.stdout, "a\nUtf8\n");
        assert!(
            ran.stderr.contains("column 'a' holds numbers") && ran.stderr.contains("text: ['a']"),
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn names_keep_their_case_spaces_dots_and_script() {
    let rows: String = (0..100).map(|n| format!("{n},{},{},{}\n", n % 7, n % 3, n / 10)).collect();
    let file = format!("Label,Body Mass,a.b,年齢\n{rows}");
    let sql = "CREATE TABLE m AS SELECT train_gbdt(\"Label\", *, {num_iterations: 5}) AS model FROM FILE; \
               SELECT feature FROM gbdt_importance((SELECT model FROM m)) ORDER BY 1; \
               SELECT count(predict_gbdt((SELECT model FROM m), f.*)) AS n FROM FILE f WHERE label >= 0";
    assert_eq!(result(file, sql), "feature\nBody Mass\na.b\n年齢\nn\n100\n");
    assert_eq!(result(",a,a\n0,1,2\n", "SELECT * FROM FILE"), "column_1,a,a_3\n0,1,2\n");
    assert_eq!(result("full name\nAda B\nCy D\n", "SELECT * FROM FILE"), "full name\nAda B\nCy D\n");
    assert_eq!(
        result("x\n1,2\n", "SELECT * FROM read_csv(FILE, {skip: 1, header: false})"),
        "column_1,column_2\n1,2\n"
    );
}

#[test]
fn a_glob_is_one_table() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(directory.path().join(name), text).unwrap();
    write("1.csv", "a,b\n1,x\n");
    write("2.csv", "A;B\n2.5;y\n");
    let sql = format!("SELECT * FROM '{}/*.csv'", directory.path().display());
    assert_eq!(printed("csv", &sql), "a,b\n1.0,x\n2.5,y\n");
    write("3.csv", "b,a\nz,3\n");
    assert!(run(&["-c", &sql]).stderr.contains("3.csv': its header is not that of"));
}

#[test]
fn a_broken_file_or_option_names_the_cause() {
    let cases: [(&[u8], &str, &str); 8] = [
        (b"", "FILE", "the file holds no table"),
        (b"a,b,c\n1,2,3\n4,5\n", "FILE", "row 2, which starts with '4', has 2 cells"),
        (b"a,b\n1,2\n3,4,5\n", "FILE", "has 3 cells between ',' signs, but the header has 2"),
        (b"a,b\n1,Z\xfcrich\n", "FILE", "is not UTF-8 text"),
        (b"a\n1\n", "read_csv(FILE, {sep: ';'})", "unknown field `sep`, expected one of `delimiter`"),
        (b"a\n1\n", "read_csv(FILE, {delimiter: 'é'})", "delimiter is one ASCII character"),
        (b"a\n1\n", "read_csv(FILE, {text: ['b']})", "text names 'b', but the columns are a"),
        (b"a\n1\n", "read_csv('no/such.csv')", "no file matches 'no/such.csv'"),
    ];
    for (file, table, cause) in cases {
        let message = error(file, &format!("SELECT * FROM {table}"));
        assert!(message.contains(cause), "{message}");
    }
}
