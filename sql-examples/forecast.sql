-- Each airport's mean delay for the day, with a band that should hold eight days in ten. The day's weather stands in for
-- a weather forecast. Run from the repository's root.

CREATE TABLE days AS
SELECT *, lag(delay) OVER (PARTITION BY origin ORDER BY flight_date) AS delay_yesterday
FROM (
    SELECT origin, flight_date, avg(arr_delay) AS delay, min(day_of_week) AS day_of_week, count(*) AS departures,
        avg(precip) AS rain, avg(humid) AS humidity, max(wind_speed) AS wind, min(visib) AS visibility
    FROM 'sql-examples/data/flights.parquet'
    GROUP BY origin, flight_date
);

CREATE VIEW past AS SELECT * EXCEPT (flight_date) FROM days WHERE flight_date < '2013-10-01';

-- Three models for each airport, from one pass over the rows.
CREATE TABLE bands AS
SELECT
    origin,
    train_gbdt(delay, *, {objective: 'quantile', alpha: 0.1}) AS low,
    train_gbdt(delay, *, {objective: 'quantile', alpha: 0.5}) AS middle,
    train_gbdt(delay, *, {objective: 'quantile', alpha: 0.9}) AS high
FROM past
GROUP BY origin;

CREATE TABLE forecast AS
SELECT d.origin, flight_date, delay, predict_gbdt(low, d.*) AS low, predict_gbdt(middle, d.*) AS middle, predict_gbdt(high, d.*) AS high
FROM days d JOIN bands b ON b.origin = d.origin
WHERE flight_date >= '2013-10-01';

SELECT origin, flight_date, round(low) AS low, round(middle) AS middle, round(high) AS high, round(delay) AS actual
FROM forecast
WHERE flight_date BETWEEN '2013-10-06' AND '2013-10-08'
ORDER BY origin, flight_date;

SELECT round(avg(CAST(delay BETWEEN low AND high AS INT)), 3) AS share_in_band, round(mae(delay, middle), 1) AS test_mae FROM forecast;
