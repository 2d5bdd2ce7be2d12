//! Sixteen clients train, score and cancel at once. Every answer must be the CPU's, and memory must level off.
//!
//! `cargo bench --bench soak --features opencl -- DEVICE SECONDS`, on Linux.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::util::display::array_value_to_string;
use datafusion::prelude::SessionContext;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const CLIENTS: u64 = 16;
const READINGS: u32 = 12;
/// The last third of the readings may exceed the middle third by this factor.
const TOLERATED_GROWTH: f64 = 1.2;
const ROWS: &str =
    "(SELECT value AS id, value * 7919 % 1009 AS a, sin(value) AS b, 'c' || (value % 90) AS c FROM range(20000))";
const ENDLESS: &str = "SELECT train_gbdt(a * b, a, b, {num_iterations: 1000000}) FROM t";

fn queries() -> Vec<String> {
    let train = |label: &str, options: &str| format!("train_gbdt({label}, a, b, c, {{num_iterations: 4, {options}}})");
    let mut queries = Vec::new();
    for (label, options) in
        [("a * b", "num_leaves: 60"), ("b > 0.3", "bagging_fraction: 0.5"), ("a", "objective: 'l1'")]
    {
        let model = train(label, options);
        queries.push(format!("SELECT max(id) FROM (SELECT gbdt_id({model}) AS id FROM t GROUP BY t.id % 3)"));
        queries.push(format!("SELECT rmse(b, predict_gbdt((SELECT {model} FROM t), t.*)) FROM t"));
    }
    queries
}

async fn answer(ctx: &SessionContext, sql: &str) -> Result<String> {
    let batches = datafusion_gbdt::sql(ctx, sql).await?.collect().await?;
    let first = batches.iter().find(|batch| batch.num_rows() > 0);
    Ok(first.map(|batch| array_value_to_string(batch.column(0), 0)).transpose()?.unwrap_or_default())
}

async fn session(device: &str) -> Result<SessionContext> {
    let ctx = SessionContext::new();
    datafusion_gbdt::register_all(&ctx)?;
    answer(&ctx, &format!("SET gbdt.device = '{}'", device.replace('\'', "''"))).await?;
    answer(&ctx, &format!("CREATE TABLE t AS {ROWS}")).await?;
    Ok(ctx)
}

/// Returns how many queries it finished and cancelled.
async fn client(ctx: SessionContext, seed: u64, cases: Arc<[(String, String)]>, end: Instant) -> Result<[usize; 2]> {
    let (mut random, mut counts) = (fastrand::Rng::with_seed(seed), [0; 2]);
    while Instant::now() < end {
        if random.u8(..4) == 0 {
            if let Ok(ended) =
                tokio::time::timeout(Duration::from_millis(random.u64(..2_000)), answer(&ctx, ENDLESS)).await
            {
                return Err(format!("an endless query ended: {ended:?}").into());
            }
            counts[1] += 1;
            continue;
        }
        let (sql, expected) = &cases[random.usize(..cases.len())];
        let actual = answer(&ctx, sql).await?;
        if actual != *expected {
            return Err(format!("{sql} gave {actual}, and not {expected}").into());
        }
        counts[0] += 1;
    }
    Ok(counts)
}

/// In MiB, on the host and on the devices.
async fn memory(ctx: &SessionContext) -> Result<[f64; 2]> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
    let on_devices: f64 = answer(ctx, "SELECT sum(resident_bytes) FROM gbdt_devices()").await?.parse()?;
    Ok([kibibytes.ok_or("no VmRSS")?.parse::<f64>()? / 1024.0, on_devices / 1024.0 / 1024.0])
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let device = arguments.first().map_or("cpu", String::as_str);
    let duration = Duration::from_secs(arguments.get(1).map_or(Ok(600), |seconds| seconds.parse())?);
    let (on_cpu, mut cases) = (session("cpu").await?, Vec::new());
    for sql in queries() {
        cases.push((sql.clone(), answer(&on_cpu, &sql).await?));
    }
    let (cases, end, mut clients) = (Arc::from(cases), Instant::now() + duration, Vec::new());
    for seed in 0..CLIENTS {
        clients.push(tokio::spawn(client(session(device).await?, seed, Arc::clone(&cases), end)));
    }
    let mut readings = Vec::new();
    for _ in 0..READINGS {
        tokio::time::sleep(duration / READINGS).await;
        let [host, devices] = memory(&on_cpu).await?;
        println!("{host:.0} MiB on the host, {devices:.1} MiB on devices");
        readings.push([host, devices]);
    }
    let mut totals = [0; 2];
    for client in clients {
        totals.iter_mut().zip(client.await??).for_each(|(total, count)| *total += count);
    }
    println!("{} right answers, {} cancelled queries", totals[0], totals[1]);
    let peak = |third: usize, place: usize| {
        readings.chunks(READINGS as usize / 3).nth(third).into_iter().flatten().map(|it| it[place]).fold(0.0, f64::max)
    };
    match (0..2).find(|&place| peak(2, place) > TOLERATED_GROWTH * peak(1, place)) {
        Some(place) => Err(format!("memory on the {} is still growing", ["host", "devices"][place]).into()),
        None => Ok(()),
    }
}
