//! A stored model opens in every later release, and damaged bytes never do harm.

use arrow::array::RecordBatch;
use datafusion_gbdt::Model;

use crate::session::{numbers, query, session};

const ROWS: &str = "SELECT nullif(value % 50, 7) * 0.5 AS x, CAST(value % 9 AS DECIMAL(30, 2)) AS d, 'c' || (value % 7) AS c,
                      DATE '2020-01-01' + CAST(value % 11 AS INT) AS day, arrow_cast([value % 3, value % 5], 'FixedSizeList(2, Int32)') AS l,
                      value FROM range(600)";

/// These were trained on `ROWS`, and their predictions for the first rows were recorded beside them.
const VERSION_1: &[u8] = include_bytes!("../models/version-1.gbdt");
/// It also has the feature `'m' || (value % 40)`, with rankings, and a history.
const VERSION_2: &[u8] = include_bytes!("../models/version-2.gbdt");

async fn rows() -> RecordBatch {
    query(&session(), &format!("SELECT *, 'm' || (value % 40) AS many FROM ({ROWS}) ORDER BY value LIMIT 150")).await
}

async fn open_and_score(bytes: &[u8], recorded: &str) -> serde_json::Value {
    let model = Model::from_bytes(bytes).unwrap();
    let recorded: Vec<f64> = recorded.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(model.predict(&rows().await.slice(0, 40)).unwrap().values(), &recorded[..]);
    serde_json::from_str(&model.describe()).unwrap()
}

#[tokio::test]
async fn version_1_opens_and_scores_as_it_did() {
    let summary = open_and_score(VERSION_1, include_str!("../models/version-1.txt")).await;
    assert_eq!(summary["classes"], serde_json::json!(["no", "yes"]));
    assert_eq!(
        (&summary["rows_used"], &summary["trees"], &summary["options"]["num_leaves"]),
        (&600.into(), &4.into(), &12.into())
    );
}

#[tokio::test]
async fn version_2_opens_and_scores_as_it_did() {
    let summary = open_and_score(VERSION_2, include_str!("../models/version-2.txt")).await;
    assert_eq!((&summary["objective"], &summary["trees"]), (&"poisson".into(), &4.into()));
    let hex: String = VERSION_2.iter().map(|byte| format!("{byte:02x}")).collect();
    let rounds = format!("SELECT round FROM gbdt_history((SELECT X'{hex}')) WHERE validation IS NOT NULL");
    assert_eq!(numbers(&session(), &rounds).await, [1.0, 2.0, 3.0, 4.0]);
}

#[test]
fn any_truncation_or_flipped_bit_is_refused() {
    for position in 0..VERSION_1.len() {
        assert!(Model::from_bytes(&VERSION_1[..position]).is_err());
        let mut flipped = VERSION_1.to_vec();
        flipped[position] ^= 1 << (position % 8);
        let expected = match position {
            0..6 => "not a GBDT model",
            6..8 => "Upgrade datafusion-gbdt",
            _ => "checksum does not match",
        };
        assert!(Model::from_bytes(&flipped).unwrap_err().to_string().contains(expected), "at {position}");
    }
}

/// The checksum is no secret, so the body itself has to be checked.
#[tokio::test]
async fn a_changed_body_with_a_valid_checksum_is_refused_or_harmless() {
    let rows = rows().await;
    let mut random = fastrand::Rng::with_seed(8);
    let (mut refused, mut scored) = (0, 0);
    for stored in [VERSION_1, VERSION_2].into_iter().cycle().take(16_000) {
        let mut bytes = stored.to_vec();
        let position = random.usize(40..bytes.len());
        bytes[position] = if random.bool() { random.u8(..) } else { bytes[position].wrapping_add(random.u8(1..4)) };
        let hash = blake3::Hasher::new().update(&bytes[6..8]).update(&bytes[40..]).finalize();
        bytes[8..40].copy_from_slice(hash.as_bytes());
        match Model::from_bytes(&bytes) {
            Ok(model) => {
                scored += usize::from(
                    model.predict_raw(&rows).is_ok()
                        && (model.predict_proba(&rows).is_ok() || model.predict(&rows).is_ok())
                        && !model.describe().is_empty(),
                )
            }
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 1_000 && scored > 1_000, "{refused} refused and {scored} scored");
}
