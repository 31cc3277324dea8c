-- An untouched large value follows its row through key changes, a swap of keys, a dropped column and a large key.
-- setup
CREATE TABLE doc (id int PRIMARY KEY, junk int, body text);
ALTER TABLE doc ALTER body SET STORAGE EXTERNAL;
INSERT INTO doc SELECT g, 0, repeat(md5(g::text), 300) FROM generate_series(1, 3) g;
CREATE TABLE long_key (k text, n int);
ALTER TABLE long_key ALTER k SET STORAGE EXTERNAL, ADD PRIMARY KEY (k);
INSERT INTO long_key VALUES (repeat('a', 2400), 0), (repeat('b', 2400), 0);
-- changes
BEGIN;
UPDATE doc SET id = 0 WHERE id = 1;
UPDATE doc SET id = 1 WHERE id = 2;
UPDATE doc SET id = 2 WHERE id = 0;
COMMIT;
ALTER TABLE doc DROP junk;
UPDATE doc SET id = 30 WHERE id = 3;
INSERT INTO doc VALUES (3, 'short');
UPDATE long_key SET n = 1;
DELETE FROM long_key WHERE k LIKE 'a%';
