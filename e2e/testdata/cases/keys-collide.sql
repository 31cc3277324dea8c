-- Under a deferrable key two rows have one key for a moment, and a keyless table's rows gain and lose columns.
-- setup
CREATE TABLE slot (pos int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, who text);
ALTER TABLE slot REPLICA IDENTITY FULL;
INSERT INTO slot VALUES (1, 'a'), (2, 'b'), (3, 'b');
CREATE TABLE bag (a int, b int);
ALTER TABLE bag REPLICA IDENTITY FULL;
INSERT INTO bag VALUES (1, 1), (1, 2), (1, 3), (2, 1);
-- changes
UPDATE slot SET pos = pos + 1;
UPDATE slot SET pos = 6 - pos;
ALTER TABLE bag DROP b;
DELETE FROM bag WHERE ctid = (SELECT min(ctid) FROM bag WHERE a = 1);
ALTER TABLE bag ADD c text DEFAULT 'old';
UPDATE bag SET c = 'new' WHERE ctid = (SELECT min(ctid) FROM bag WHERE a = 1);
