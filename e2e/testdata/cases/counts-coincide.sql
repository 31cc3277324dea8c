-- An update while the table has no key is not published, and a truncate makes the count of updates look unchanged.
-- setup
CREATE TABLE anchor (id int PRIMARY KEY);
-- changes
BEGIN;
CREATE TABLE t (id int PRIMARY KEY, v text);
INSERT INTO t VALUES (1, 'a');
UPDATE t SET v = 'b';
ALTER TABLE t DROP CONSTRAINT t_pkey;
TRUNCATE t;
INSERT INTO t VALUES (1, 'old');
UPDATE t SET v = 'new';
ALTER TABLE t ADD PRIMARY KEY (id);
COMMIT;
