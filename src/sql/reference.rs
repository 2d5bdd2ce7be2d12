//! Generates `docs/functions.md` from each function's `#[user_doc]`.
//!
//! `UPDATE_DOCS=1 cargo test --lib reference` writes it.

use std::collections::BTreeMap;

use datafusion::logical_expr::{Documentation, ScalarUDFImpl};
use datafusion::prelude::SessionContext;

use super::explain::ModelTable;
use super::markers::Marker;
use super::{devices, register_all};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/functions.md");

const OPENING: &str = "\
<!-- Generated from each function's #[user_doc]. To rewrite it: UPDATE_DOCS=1 cargo test --lib reference -->

# Functions

The examples use these two tables, and run from the repository's root.

```sql
CREATE TABLE flights AS SELECT * FROM 'sql-examples/data/flights.parquet' LIMIT 5000;

CREATE TABLE m AS
SELECT train_gbdt(delayed, carrier, origin, dest, distance, flight_date, {num_iterations: 20}) AS model FROM flights;
```
";

/// Each section's title, and what holds for all its functions.
const SECTIONS: [(&str, &str); 8] = [
    ("Training", ""),
    ("Predicting", "A string in a model's place names a [stored model](statements.md)."),
    ("Predicting from split columns", "[split-columns.md](split-columns.md) says what the bits reveal."),
    ("Explaining", "[explaining.md](explaining.md) says more about these."),
    ("Importing", "[importing.md](importing.md) says more about these."),
    ("Exporting", "[exporting.md](exporting.md) says what each format holds."),
    (
        "Metrics",
        "These are aggregates, which give the same bits in any row order. A row with a NULL or NaN in any argument, or \
         with a weight of 0, is skipped, and no rows give NULL. A weight must be finite and not negative. A metric \
         never replaces a function that the host program has under the same name.",
    ),
    ("Devices", ""),
];

/// DataFusion does not ask a table function for its documentation.
fn of_table_function(name: &str) -> Option<&'static Documentation> {
    match name {
        "gbdt_devices" => devices::documentation(),
        "read_gbdt" => super::import::documentation(),
        _ => ModelTable::ALL.into_iter().find(|table| table.name() == name)?.doc(),
    }
}

fn functions(ctx: &SessionContext) -> BTreeMap<String, Option<Documentation>> {
    let state = ctx.state();
    let scalars = state.scalar_functions().values().map(|it| (it.name(), it.documentation()));
    let aggregates = state.aggregate_functions().values().map(|it| (it.name(), it.documentation()));
    let tables = state.table_functions().keys().map(|name| (name.as_str(), of_table_function(name)));
    scalars.chain(aggregates).chain(tables).map(|(name, manual)| (name.into(), manual.cloned())).collect()
}

/// What `register_all` adds for users to call, by name.
fn our_functions() -> Vec<(String, Documentation)> {
    let ctx = SessionContext::new();
    let built_in = functions(&ctx);
    register_all(&ctx).unwrap();
    let mut ours = functions(&ctx);
    ours.retain(|name, _| !built_in.contains_key(name) && Marker::ALL.iter().all(|marker| marker.name() != name));

    let documented = |(name, manual): (String, Option<Documentation>)| {
        let manual =
            manual.unwrap_or_else(|| panic!("{name} needs a #[user_doc]; of_table_function lists those of tables"));
        let section = manual.doc_section.label;
        assert!(SECTIONS.iter().any(|(title, _)| *title == section), "{name} is in the unknown section {section}");
        (name, manual)
    };
    ours.into_iter().map(documented).collect()
}

fn entry(name: &str, manual: &Documentation) -> Vec<String> {
    let syntax: Vec<_> =
        [&manual.syntax_example].into_iter().chain(manual.alternative_syntax.iter().flatten()).collect();
    let arguments = manual.arguments.iter().flatten().map(|(name, meaning)| format!("- `{name}`: {meaning}\n"));
    let example = manual.sql_example.as_deref().unwrap_or_else(|| panic!("{name} needs an example")).trim();
    vec![
        format!("### `{name}`"),
        format!("```text\n{}```", syntax.into_iter().map(|form| format!("{form}\n")).collect::<String>()),
        manual.description.clone(),
        arguments.collect(),
        if example.contains("```sql") { example.into() } else { format!("```sql\n{example}\n```") },
    ]
}

fn page() -> String {
    let ours = our_functions();
    let (mut contents, mut body) = (String::from("| Section | Functions |\n| --- | --- |\n"), Vec::new());
    for (title, introduction) in SECTIONS {
        let members: Vec<_> = ours.iter().filter(|(_, manual)| manual.doc_section.label == title).collect();
        if members.is_empty() {
            continue;
        }
        let links: Vec<_> = members.iter().map(|(name, _)| format!("[`{name}`](#{name})")).collect();
        contents += &format!("| {title} | {} |\n", links.join(", "));
        body.extend([format!("## {title}"), introduction.into()]);
        body.extend(members.iter().flat_map(|(name, manual)| entry(name, manual)));
    }
    let paragraphs = [OPENING, &contents].into_iter().chain(body.iter().map(String::as_str)).map(str::trim);
    paragraphs.filter(|paragraph| !paragraph.is_empty()).collect::<Vec<_>>().join("\n\n") + "\n"
}

#[test]
fn the_page_is_current() {
    let page = page();
    if std::env::var("UPDATE_DOCS").is_ok_and(|value| value == "1") {
        std::fs::write(PAGE, &page).unwrap();
    }
    let stored = std::fs::read_to_string(PAGE).unwrap_or_default();
    assert!(stored.lines().eq(page.lines()), "{PAGE} is stale. Run: UPDATE_DOCS=1 cargo test --lib reference");
}
