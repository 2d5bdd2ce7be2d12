-- Which aircraft will stop coming to New York? Customer churn has the same shape: summarise each one's history up to a
-- cut-off, and label it by what happened afterwards. Run from the repository's root.

CREATE TABLE aircraft AS
SELECT
    tailnum,
    max(flight_date) < '2013-10-01' AS churned,
    min(carrier) FILTER (WHERE is_history) AS carrier,
    count(*) FILTER (WHERE is_history) AS flights,
    count(*) FILTER (WHERE is_history AND month = 9) AS flights_last_month,
    min(flight_date) AS first_seen,
    max(flight_date) FILTER (WHERE is_history) AS last_seen,
    count(DISTINCT dest) FILTER (WHERE is_history) AS destinations,
    avg(distance) FILTER (WHERE is_history) AS mean_distance,
    row_number() OVER (ORDER BY tailnum) % 4 = 0 AS is_test
FROM (SELECT *, flight_date < '2013-10-01' AS is_history FROM 'sql-examples/data/flights.parquet')
WHERE tailnum IS NOT NULL
GROUP BY tailnum
HAVING bool_or(is_history);

-- The constraint makes sure that a more recent visit never raises the risk.
CREATE MODEL churn OPTIONS (label = 'churned', monotone_constraints = {last_seen: -1}) AS
SELECT * EXCEPT (tailnum, is_test) FROM aircraft WHERE NOT is_test;

SELECT feature, round(gain) AS gain FROM gbdt_importance('churn') LIMIT 3;

CREATE TABLE scored AS SELECT tailnum, churned, predict_gbdt('churn', a.*) AS risk FROM aircraft a WHERE is_test;

-- In each fifth of the aircraft by risk, the share that the model expected to leave, and the share that did.
SELECT fifth, round(avg(risk), 3) AS expected, round(avg(CAST(churned AS INT)), 3) AS observed
FROM (SELECT *, ntile(5) OVER (ORDER BY risk DESC, tailnum) AS fifth FROM scored)
GROUP BY fifth
ORDER BY fifth;

SELECT round(roc_auc(churned, risk), 3) AS test_auc, round(average_precision(churned, risk), 3) AS test_precision FROM scored;
