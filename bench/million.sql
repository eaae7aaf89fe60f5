-- Adds 1,000,000 objects of the class Probe to a data file, each with a key and an alarm.
BEGIN;
CREATE TEMP TABLE new_objects AS
    WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT 1000000)
    SELECT id AS class, CAST(CAST(i AS TEXT) AS BLOB) AS name, 1000000 + i AS storage
    FROM n, classes WHERE classes.name = 'Probe';
INSERT INTO objects SELECT class, name, storage, 38, NULL, NULL, NULL FROM new_objects;
INSERT INTO keys SELECT storage, CAST('count' AS BLOB), NULL, x'01' FROM new_objects;
INSERT INTO alarms SELECT class, name, x'', NULL, 1 << 42, 1 << 42, 0, NULL FROM new_objects;
UPDATE next_id SET id = 3000000;
COMMIT;
