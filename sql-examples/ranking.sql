-- Of a day's flights to one city, which are the likeliest to arrive on time? Run from the repository's root.

-- A query is a day and a destination, and a higher grade is a better flight. One with no arrival time gets 0.
CREATE TABLE choices AS
SELECT
    concat(flight_date, ' ', dest) AS search,
    CASE WHEN arr_delay <= 0 THEN 3 WHEN arr_delay <= 15 THEN 2 WHEN arr_delay <= 60 THEN 1 ELSE 0 END AS grade,
    month, carrier, origin, dest, sched_dep_time, day_of_week, visib, wind_speed, precip
FROM 'sql-examples/data/flights.parquet'
WHERE dest IN ('ATL', 'BOS', 'LAX', 'ORD');

-- query_id implies the objective lambdarank. October decides when to stop.
CREATE MODEL punctual OPTIONS (label = 'grade', query_id = 'search', validation = month = 10, exclude = ['month']) AS
SELECT * FROM choices WHERE month <= 10;

CREATE TABLE scored AS SELECT *, predict_gbdt('punctual', c.*) AS score FROM choices c WHERE month > 10;

SELECT carrier, origin, sched_dep_time, round(score, 2) AS score, grade
FROM scored
WHERE search = '2013-12-20 BOS'
ORDER BY score DESC
LIMIT 5;

-- Equal scores stand for a random order.
SELECT round(avg(ranked), 3) AS test_ndcg, round(avg(unranked), 3) AS random_ndcg
FROM (SELECT ndcg(grade, score, k => 10) AS ranked, ndcg(grade, 0, k => 10) AS unranked FROM scored GROUP BY search);
