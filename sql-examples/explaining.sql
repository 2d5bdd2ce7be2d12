-- Why does the model expect a flight to be late? Run from the repository's root.

CREATE TABLE flights AS SELECT * FROM 'sql-examples/data/flights.parquet' WHERE flight_date >= '2013-12-01';

CREATE TABLE m AS
SELECT train_gbdt(delayed, *, {
    exclude: ['arr_delay', 'time_hour', 'tailnum'], validation: is_test, num_iterations: 30
}) AS model
FROM flights;

-- How training went, on its own rows and on those held out.
SELECT * FROM gbdt_history((SELECT model FROM m)) WHERE round % 10 = 0;

-- What the model leans on overall, and the first questions that it asks.
SELECT * FROM gbdt_importance((SELECT model FROM m)) LIMIT 5;

SELECT node, feature, threshold, categories, missing, left_child, right_child, rows
FROM gbdt_trees((SELECT model FROM m))
WHERE tree = 0 AND depth < 2
ORDER BY node;

-- What pushed the riskiest flight's log odds up or down. The row with no feature is where every flight starts.
WITH riskiest AS (SELECT * FROM flights f ORDER BY predict_gbdt((SELECT model FROM m), f.*) DESC LIMIT 1)
SELECT part['feature'] AS feature, round(part['contribution'], 3) AS contribution
FROM (SELECT unnest(gbdt_shap((SELECT model FROM m), r.*)) AS part FROM riskiest r)
ORDER BY abs(contribution) DESC
LIMIT 6;

-- The mean risk if all the test flights to Boston had been flown by one carrier.
SELECT point['value'] AS carrier, round(point['prediction'], 3) AS risk
FROM (
    SELECT unnest(gbdt_partial_dependence((SELECT model FROM m), 'carrier', f.*)) AS point
    FROM flights f
    WHERE is_test AND dest = 'BOS'
)
ORDER BY risk DESC
LIMIT 5;

-- The shell saves a report with: --format raw -o report.html -c "...; SELECT gbdt_report(model) FROM m"
SELECT length(gbdt_report(model)) AS report_characters FROM m;
